//! Connecting to whichever of several addresses answers first (RFC 8305).

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use crate::net::{TcpSocket, TcpStream, addr};
use crate::time::timeout;

/// How long an attempt runs alone before the next one starts beside it.
const HEAD_START: Duration = Duration::from_millis(250);

/// Makes IPv6 and IPv4 addresses alternate, keeping the order within each family.
fn interleave(addresses: &mut [SocketAddr]) {
    for next in 1..addresses.len() {
        let was_ipv6 = addresses[next - 1].is_ipv6();
        let rest = &mut addresses[next..];
        let Some(other) = rest.iter().position(|address| address.is_ipv6() != was_ipv6) else {
            return;
        };
        rest[..=other].rotate_right(1);
    }
}

async fn attempt(address: SocketAddr) -> io::Result<TcpStream> {
    TcpSocket::for_address(address)?.connect(address).await
}

pub(super) async fn connect(mut addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    interleave(&mut addresses);
    let (mut waiting, mut running) = (addresses.iter(), Vec::new());
    let mut last_error = None;
    loop {
        if let Some(&address) = waiting.next() {
            let is_last = waiting.len() == 0;
            running.push((is_last, Box::pin(attempt(address))));
        }
        if running.is_empty() {
            return Err(last_error.unwrap_or_else(addr::no_address));
        }
        let first_to_end = poll_fn(|cx| {
            for (index, (_, attempt)) in running.iter_mut().enumerate() {
                if let Poll::Ready(result) = attempt.as_mut().poll(cx) {
                    return Poll::Ready((index, result));
                }
            }
            Poll::Pending
        });
        let ended = match waiting.len() {
            0 => Some(first_to_end.await),
            _ => timeout(HEAD_START, first_to_end).await.ok(),
        };
        match ended {
            Some((_, Ok(stream))) => return Ok(stream),
            Some((index, Err(error))) => {
                let (is_last, _) = running.remove(index);
                if is_last {
                    last_error = Some(error);
                }
            }
            None => {}
        }
    }
}
