//! aeloop where the plain future does not apply: on callbacks, and with its `Writer`
//! and shared read buffer. Each message still gets a write of its own.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use aeloop::net::{Connection, TcpListener, TcpStream, Writer};

use super::{GREETING, MESSAGE, bulk_block, is_large_echo};
use crate::load::Traffic;
use crate::mode;

/// Everyone who has connected, the publisher first.
#[derive(Clone, Default)]
struct Channel(Rc<RefCell<Vec<Writer>>>);

impl Channel {
    fn join(&self, stream: &TcpStream) -> Self {
        stream.writer().write_all(GREETING).unwrap();
        self.0.borrow_mut().push(stream.writer());
        self.clone()
    }

    fn publish(&self, data: &[u8]) -> io::Result<usize> {
        for message in data.chunks(MESSAGE) {
            self.0.borrow()[1..]
                .iter()
                .for_each(|subscriber| subscriber.write_all(message).unwrap());
        }
        Ok(data.len())
    }
}

fn echo(data: &[u8], write: impl Fn(&[u8]) -> io::Result<()>) -> io::Result<usize> {
    data.chunks(MESSAGE).try_for_each(write).map(|()| data.len())
}

pub fn with_tasks(traffic: Traffic, listener: std::net::TcpListener) {
    mode::builder().build().unwrap().block_on(async {
        let (listener, channel) = (TcpListener::from_std(listener).unwrap(), Channel::default());
        while let Ok((mut stream, _)) = listener.accept().await {
            if traffic == Traffic::FanOut {
                let channel = channel.join(&stream);
                aeloop::spawn(async move {
                    while let Ok(1..) = stream.consume_with(|data| channel.publish(data)).await {}
                });
            } else {
                aeloop::spawn(async move {
                    let writer = stream.writer();
                    while let Ok(1..) = stream
                        .consume_with(|data| echo(data, |reply| writer.write_all(reply)))
                        .await
                    {
                        stream.drained().await.unwrap();
                    }
                });
            }
        }
    });
}

pub fn with_callbacks(traffic: Traffic, listener: std::net::TcpListener) {
    let (el, channel) = (mode::builder().build().unwrap(), Channel::default());
    let on_accept = move |_: &_, stream: TcpStream, _| match traffic {
        Traffic::FanOut => {
            let channel = channel.join(&stream);
            stream.on_data(move |_, _, data| channel.publish(data));
        }
        Traffic::Bulk => {
            let (conn, block) = (stream.on_data(|_, _, data| Ok(data.len())), bulk_block());
            let fill = move |conn: &Connection| {
                while !conn.is_full() && conn.write_all(&block).is_ok() {}
            };
            fill(&conn);
            conn.on_drain(move |_, conn| fill(conn));
        }
        _ if is_large_echo(traffic) => {
            stream.on_data(|_, conn, data| conn.write_all(data).map(|()| data.len()));
        }
        _ => drop(stream.on_data(|_, conn, data| echo(data, |reply| conn.write_all(reply)))),
    };
    TcpListener::from_std(listener).unwrap().on_accept(on_accept).unwrap();
    el.run().unwrap();
}
