//! `max_buffered` among healthy and stalled peers. A healthy peer's socket has room for each write,
//! so it is never reset and gets every byte. Of the stalled ones, the largest holder goes first.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream as Peer;
use std::rc::Rc;

use aeloop::Limits;
use aeloop::net::UnixStream;
use fastrand::Rng;
use futures::{AsyncWriteExt, FutureExt};

use super::connection::peer::{check_sequence, sequence};
use crate::common::*;

/// A healthy peer reads before it is this far behind, so its kernel takes whatever it is offered.
const MOST_UNREAD: usize = 40_000;
/// Each send also costs the kernel's buffer an overhead, so their number is limited too.
const MOST_UNREAD_WRITES: usize = 8;

struct Client {
    stream: UnixStream,
    peer: Peer,
    is_stalled: bool,
    accepted: usize,
    received: usize,
    unread_writes: usize,
}

impl Client {
    fn new(rng: &mut Rng) -> Self {
        let ((stream, peer), is_stalled) = (local_stream(), rng.bool());
        if is_stalled {
            fill(&*socket2::SockRef::from(&stream));
        }
        stream.writer().set_corked(rng.usize(..4) > 0);
        if rng.usize(..4) == 0 {
            stream.writer().set_limits(Limits::new().bytes_per_turn(rng.usize(5_000..30_000)));
        }
        Self { stream, peer, is_stalled, accepted: 0, received: 0, unread_writes: 0 }
    }

    fn catch_up(&mut self, el: &aeloop::Handle) {
        let bytes = receive(el, &self.peer, self.accepted - self.received);
        check_sequence(self.received, &bytes);
        self.received += bytes.len();
        self.unread_writes = 0;
    }

    fn write(&mut self, rng: &mut Rng, length: usize) -> std::io::Result<()> {
        let (writer, bytes) = (self.stream.writer(), sequence(self.accepted, length));
        self.unread_writes += 1;
        self.accepted += match rng.usize(..3) {
            0 => writer.write_all(bytes).map(|()| length)?,
            1 => writer.write_shared(Rc::<[u8]>::from(bytes)).map(|()| length)?,
            _ => self.stream.write(bytes).now_or_never().unwrap_or(Ok(0))?,
        };
        Ok(())
    }
}

#[test]
fn the_bound_spares_healthy_peers_and_evicts_the_largest_holder() {
    super::each_seed(150, |builder, mut rng| {
        let bound = rng.usize(1_000..150_000);
        let (el, _) = with_losses(builder.manual_clock(true).max_buffered(bound));
        let mut clients: Vec<_> = (0..rng.usize(2..8)).map(|_| Client::new(&mut rng)).collect();
        for _ in 0..rng.usize(..100) {
            let index = rng.usize(..clients.len());
            let most = [20, 500, 5_000, MOST_UNREAD][rng.usize(..4)];
            let length = rng.usize(1..=most);
            let client = &mut clients[index];
            let is_behind = client.accepted - client.received + length > MOST_UNREAD
                || client.unread_writes == MOST_UNREAD_WRITES;
            if is_behind && !client.is_stalled {
                client.catch_up(&el);
            }

            let held_before: Vec<_> =
                clients.iter().map(|it| it.stream.writer().buffered()).collect();
            if let Err(error) = clients[index].write(&mut rng, length) {
                assert!(clients[index].is_stalled && error.kind() == ErrorKind::QuotaExceeded);
            }
            assert!(el.stats().buffered_bytes <= bound);
            check_evictions(&clients, &held_before, index);
        }
        for client in &mut clients {
            if !client.is_stalled {
                client.catch_up(&el);
            }
            client.stream.writer().abort();
        }
    });
}

fn check_evictions(clients: &[Client], held_before: &[usize], writer: usize) {
    let held_by_survivors = clients.iter().zip(held_before).filter_map(|(client, &held)| {
        (client.is_stalled && !client.stream.writer().is_closed()).then_some(held)
    });
    let most_kept = held_by_survivors.max().unwrap_or(0);
    for (index, client) in clients.iter().enumerate() {
        if client.stream.writer().is_closed() {
            assert!(client.is_stalled, "a healthy connection was reset");
            let was_evicted_for_another = held_before[index] > 0 && index != writer;
            assert!(!was_evicted_for_another || held_before[index] >= most_kept, "a larger stayed");
        }
    }
}
