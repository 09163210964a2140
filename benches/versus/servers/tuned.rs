//! tokio as an expert writes it: one write per batch, and no buffer while idle.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::{GREETING, MESSAGE, READ_BUFFER};
use crate::load::Traffic;
use crate::runtimes::{Runtime, Tokio};

type Subscribers = Rc<RefCell<Vec<mpsc::UnboundedSender<[u8; MESSAGE]>>>>;

pub fn serve(traffic: Traffic, listener: std::net::TcpListener) {
    Tokio::run(async move {
        let (listener, subscribers) = (Tokio::listen(listener), Subscribers::default());
        if traffic == Traffic::FanOut {
            Tokio::detach(publish(Tokio::accept(&listener).await, Rc::clone(&subscribers)));
        }
        loop {
            let stream = Tokio::accept(&listener).await;
            if traffic == Traffic::FanOut {
                let (sender, messages) = mpsc::unbounded_channel();
                subscribers.borrow_mut().push(sender);
                Tokio::detach(subscribe(stream, messages));
            } else {
                Tokio::detach(echo(stream));
            }
        }
    });
}

/// Returns what the kernel would not take. Unlike `try_read`, `poll_read` skips the
/// EAGAIN after a short read.
fn poll_echo(stream: &mut TcpStream, cx: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
    thread_local!(static REPLIES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    let mut space = [MaybeUninit::uninit(); READ_BUFFER];
    let mut input = ReadBuf::uninit(&mut space);
    ready!(Pin::new(&mut *stream).poll_read(cx, &mut input))?;
    if input.filled().is_empty() {
        return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
    }
    REPLIES.with_borrow_mut(|replies| {
        replies.clear();
        input.filled().chunks(MESSAGE).for_each(|message| replies.extend_from_slice(message));
        Poll::Ready(Ok(replies[stream.try_write(replies).unwrap_or(0)..].to_vec()))
    })
}

async fn echo(mut stream: TcpStream) {
    while let Ok(rest) = poll_fn(|cx| poll_echo(&mut stream, cx)).await {
        stream.write_all(&rest).await.unwrap();
    }
}

async fn publish(mut stream: TcpStream, subscribers: Subscribers) {
    stream.write_all(GREETING).await.unwrap();
    let mut input = vec![0; READ_BUFFER];
    while let Ok(length @ 1..) = stream.read(&mut input).await {
        for message in input[..length].chunks(MESSAGE) {
            let message = message.try_into().unwrap();
            subscribers.borrow().iter().for_each(|subscriber| subscriber.send(message).unwrap());
        }
    }
}

async fn subscribe(mut stream: TcpStream, mut messages: mpsc::UnboundedReceiver<[u8; MESSAGE]>) {
    stream.write_all(GREETING).await.unwrap();
    let mut batch = Vec::new();
    while messages.recv_many(&mut batch, 256).await > 0 {
        stream.write_all(batch.as_flattened()).await.unwrap();
        batch.clear();
    }
}
