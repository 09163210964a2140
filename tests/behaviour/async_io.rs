//! `Async<T>` on descriptors of any kind.

use std::io::{self, ErrorKind, Read, Write};
use std::rc::Rc;

use aeloop::io::Async;
use aeloop::net::UdpSocket;
use aeloop::spawn;
use aeloop::time::timeout;
use futures::{AsyncReadExt, AsyncWriteExt};

use crate::common::*;

#[test]
fn a_pipe_carries_more_than_it_holds() {
    each_loop(|el| {
        let (reader, writer) = io::pipe().unwrap();
        let (mut reader, mut writer) = (Async::new(reader).unwrap(), Async::new(writer).unwrap());
        spawn(async move { writer.write_all(&pattern(MIB)).await });
        let mut received = Vec::new();
        el.block_on(reader.read_to_end(&mut received)).unwrap();
        assert!(received == pattern(MIB));
    });
}

#[test]
fn an_error_alone_wakes_both_directions() {
    each_loop(|el| {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        // This port stays ours, but takes datagrams only from itself.
        let deaf = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        deaf.connect(deaf.local_addr().unwrap()).unwrap();
        el.block_on(socket.connect(deaf.local_addr().unwrap())).unwrap();
        let (received, sent) =
            el.block_on(async { futures::join!(socket.recv(&mut []), socket.send(b"x")) });
        assert_eq!(
            (received.unwrap_err().kind(), sent.unwrap()),
            (ErrorKind::ConnectionRefused, 1)
        );

        let (reader, writer) = io::pipe().unwrap();
        let writer = Rc::new(Async::new(writer).unwrap());
        fill(writer.get_ref());
        let writing = spawn(
            with!(writer => async move { writer.write_with(|mut pipe| pipe.write(b"x")).await }),
        );
        let reading = spawn(async move { writer.readable().await });
        el.run_until_idle().unwrap();
        drop(reader);
        assert_eq!(el.block_on(writing).unwrap().unwrap_err().kind(), ErrorKind::BrokenPipe);
        el.block_on(reading).unwrap().unwrap();
    });
}

#[test]
fn every_task_that_waits_on_one_descriptor_wakes() {
    each_loop(|el| {
        let (ours, theirs) = unix_pair();
        fill(&ours);
        let io = Rc::new(Async::new(ours).unwrap());
        let write = |_| {
            spawn(with!(io => async move { io.write_with(|mut socket| socket.write(b"x")).await }))
        };
        let writers: Vec<_> = (0..3).map(write).collect();
        el.run_until_idle().unwrap();
        available(&theirs);
        let written = el.block_on(futures::future::try_join_all(writers)).unwrap();
        assert_eq!(written.into_iter().map(Result::unwrap).sum::<usize>(), 3);
    });
}

#[test]
fn a_future_that_moves_between_tasks_wakes_the_latest() {
    each_loop(|el| {
        let ((ours, mut theirs), (mut stream, mut peer)) = (unix_pair(), local_stream());
        let io = Async::new(ours).unwrap();
        let mut waits = Box::pin(async move {
            let (ready, read, ()) = futures::join!(
                io.readable(),
                stream.consume_with(|data| Ok(data.len())),
                aeloop::time::sleep(ms(20))
            );
            ready.and(read)
        });
        assert!(el.block_on(async { futures::poll!(&mut waits).is_pending() }));
        el.spawn(std::future::pending::<()>());
        let moved = el.spawn(waits);
        el.turn().unwrap();
        theirs.write_all(b"x").unwrap();
        peer.write_all(b"x").unwrap();
        assert_eq!(el.block_on(moved).unwrap().unwrap(), 1);
    });
}

#[test]
fn readable_is_level_triggered_and_unread_input_does_not_spin() {
    each_loop(|el| {
        let (ours, mut theirs) = unix_pair();
        theirs.write_all(b"abc").unwrap();
        let io = Async::new(ours).unwrap();
        for _ in 0..3 {
            assert_sleeps(&el);
            el.block_on(io.readable()).unwrap();
            io.get_ref().read_exact(&mut [0]).unwrap();
        }
        el.block_on(timeout(ms(5), io.readable())).unwrap_err();
        drop(io.into_inner());
        assert_eq!(el.stats().watches, 0);
    });
}

#[test]
fn a_terminal_that_closes_at_once_loses_no_byte() {
    use std::os::fd::{FromRawFd, OwnedFd};
    each_loop(|el| {
        let (mut master, mut slave) = (0, 0);
        // SAFETY: the pointers are valid or null, and both descriptors are new.
        let [master, slave] = unsafe {
            use std::ptr::null_mut;
            assert_eq!(
                libc::openpty(&mut master, &mut slave, null_mut(), null_mut(), null_mut()),
                0
            );
            [master, slave].map(|fd| std::fs::File::from(OwnedFd::from_raw_fd(fd)))
        };
        let writer = std::thread::spawn(move || (&slave).write_all(&[b'x'; 64 << 10]));
        let mut received = Vec::new();
        let end = el.block_on(Async::new(master).unwrap().read_to_end(&mut received));
        // Linux ends a terminal with EIO.
        assert!(end.is_ok() || end.unwrap_err().raw_os_error() == Some(libc::EIO));
        assert_eq!(received.len(), 64 << 10);
        writer.join().unwrap().unwrap();
    });
}
