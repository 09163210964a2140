//! Large messages to many subscribers, who share each through an `Rc`.

use std::cell::RefCell;
use std::net::TcpListener;
use std::rc::Rc;

use futures::StreamExt;
use futures::channel::mpsc;

use super::{BLOCK, GREETING};
use crate::runtimes::{Aeloop, Runtime, Stream};

async fn accept_and_greet<R: Runtime>(listener: &R::Listener) -> R::Stream {
    let mut stream = R::accept(listener).await;
    stream.send(GREETING, &mut Vec::new()).await.unwrap();
    stream
}

async fn for_each_message(mut publisher: impl Stream, publish: impl Fn(Rc<[u8]>)) {
    let (mut input, mut pending) = (vec![0; 64 << 10], Vec::new());
    while let (Ok(length @ 1..), filled) = publisher.read(input).await {
        pending.extend_from_slice(&filled[..length]);
        if pending.len() >= BLOCK {
            publish(pending[..BLOCK].into());
            pending.drain(..BLOCK);
        }
        input = filled;
    }
}

pub fn through_writers(listener: TcpListener) {
    Aeloop::run(async move {
        let listener = Aeloop::listen(listener);
        let subscribers = Rc::new(RefCell::new(Vec::<(_, aeloop::net::Writer)>::new()));
        let (publisher, readers) =
            (accept_and_greet::<Aeloop>(&listener).await, Rc::clone(&subscribers));
        Aeloop::detach(for_each_message(publisher, move |message| {
            for (_, writer) in readers.borrow().iter() {
                writer.write_shared(Rc::clone(&message)).unwrap();
            }
        }));
        loop {
            let stream = accept_and_greet::<Aeloop>(&listener).await;
            let writer = stream.writer();
            subscribers.borrow_mut().push((stream, writer));
        }
    });
}

pub fn through_channels<R: Runtime>(listener: TcpListener) {
    R::run(async move {
        let listener = R::listen(listener);
        let subscribers = Rc::new(RefCell::new(Vec::<mpsc::UnboundedSender<Rc<[u8]>>>::new()));
        let (publisher, readers) =
            (accept_and_greet::<R>(&listener).await, Rc::clone(&subscribers));
        R::detach(for_each_message(publisher, move |message| {
            for sender in readers.borrow().iter() {
                sender.unbounded_send(Rc::clone(&message)).unwrap();
            }
        }));
        loop {
            let mut stream = accept_and_greet::<R>(&listener).await;
            let (sender, mut messages) = mpsc::unbounded();
            subscribers.borrow_mut().push(sender);
            R::detach(async move {
                while let Some(message) = messages.next().await {
                    stream.send(&message, &mut Vec::new()).await.unwrap();
                }
            });
        }
    });
}
