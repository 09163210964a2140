//! Accept, answer one message, and close.

use std::net::TcpListener;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags};

use crate::runtimes::{Runtime, Stream};

const READ_BUFFER: usize = 512;

pub fn with_tasks<R: Runtime>(listener: TcpListener) {
    R::run(async move {
        let listener = R::listen(listener);
        loop {
            let mut stream = R::accept(&listener).await;
            R::detach(async move {
                let (length, buffer) = stream.read(vec![0; READ_BUFFER]).await;
                stream.send_front(buffer, length.unwrap()).await;
            });
        }
    });
}

pub fn with_callbacks(listener: TcpListener) {
    let el = crate::mode::builder().build().unwrap();
    let on_accept = |_: &_, stream: aeloop::net::TcpStream, _| {
        stream.on_data(|_, conn, data| {
            conn.write_all(data)?;
            conn.close();
            Ok(data.len())
        });
    };
    aeloop::net::TcpListener::from_std(listener).unwrap().on_accept(on_accept).unwrap();
    el.run().unwrap();
}

/// Closing a socket takes it out of the queue, so that needs no call.
pub fn on_epoll(listener: TcpListener) {
    const LISTENER: u64 = u64::MAX;
    let (mut sockets, mut input) = (slab::Slab::new(), [0; READ_BUFFER]);
    let mut events = Vec::with_capacity(1024);
    let queue = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    epoll::add(&queue, &listener, EventData::new_u64(LISTENER), EventFlags::IN).unwrap();
    loop {
        epoll::wait(&queue, spare_capacity(&mut events), None).unwrap();
        for event in events.drain(..) {
            if event.data.u64() == LISTENER {
                let socket = net::accept_with(&listener, SocketFlags::NONBLOCK).unwrap();
                let data = EventData::new_u64(sockets.vacant_key() as u64);
                epoll::add(&queue, &socket, data, EventFlags::IN).unwrap();
                sockets.insert(socket);
            } else {
                let socket = sockets.remove(event.data.u64() as usize);
                let (length, _) = net::recv(&socket, &mut input, RecvFlags::empty()).unwrap();
                net::send(&socket, &input[..length], SendFlags::NOSIGNAL).unwrap();
            }
        }
    }
}
