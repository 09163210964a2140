//! `Async<T>` on descriptors of any kind.

use std::cell::Cell;
use std::fs::File;
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::rc::Rc;

use aeloop::io::Async;
use aeloop::net::UdpSocket;
use aeloop::time::timeout;
use aeloop::{Flags, spawn};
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

/// Fails its first read with EIO, as Linux now and then does before a terminal's last bytes.
struct EndsEarly {
    file: File,
    reads: Cell<usize>,
}

impl EndsEarly {
    fn new(file: File) -> Async<Self> {
        Async::new(Self { file, reads: Cell::new(0) }).unwrap()
    }

    fn read_shared(&self, buf: &mut [u8]) -> io::Result<usize> {
        match self.reads.replace(self.reads.get() + 1) {
            0 => Err(io::Error::from_raw_os_error(libc::EIO)),
            _ => (&self.file).read(buf),
        }
    }
}

impl Read for EndsEarly {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.read_shared(buf)
    }
}

impl AsFd for EndsEarly {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[test]
fn a_terminals_last_bytes_come_before_an_end_that_was_told_early() {
    each_loop(|el| {
        for is_shared in [false, true] {
            let (mut master, mut slave, none) = (0, 0, std::ptr::null_mut::<u8>());
            // SAFETY: the pointers are valid or null, and both descriptors are new.
            let [master, mut slave] = unsafe {
                let (name, modes, size) = (none.cast(), none.cast(), none.cast());
                assert_eq!(libc::openpty(&mut master, &mut slave, name, modes, size), 0);
                [master, slave].map(|fd| File::from_raw_fd(fd))
            };
            slave.write_all(b"x").unwrap();
            let (mut io, mut buf) = (EndsEarly::new(master), [0; 8]);
            let length = match is_shared {
                true => el.block_on(io.read_with(|io| io.read_shared(&mut buf))),
                false => el.block_on(io.read(&mut buf)),
            };
            assert_eq!(&buf[..length.unwrap()], b"x");

            // An end that stays is told, after one more look.
            let mut calls = 0;
            let end = el.block_on(io.read_with(|_| {
                calls += 1;
                Err::<(), _>(io::Error::from_raw_os_error(libc::EIO))
            }));
            assert_eq!((end.unwrap_err().raw_os_error(), calls), (Some(libc::EIO), 2));
        }
    });
}

#[test]
fn an_error_of_another_descriptor_is_told_though_input_follows() {
    each_loop(|el| {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"x").unwrap();
        let mut io = EndsEarly::new(std::os::fd::OwnedFd::from(reader).into());
        let error = el.block_on(io.read(&mut [0; 8])).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EIO));
    });
}

#[test]
fn one_report_wakes_everyone_in_readable_and_poll_readable() {
    each_loop(|el| {
        let ((ours, mut theirs), woken) = (unix_pair(), Log::new());
        let io = Rc::new(Async::new(ours).unwrap());
        for is_polled in [false, false, false, true] {
            spawn(with!(io, woken => async move {
                match is_polled {
                    true => poll_fn(|cx| io.poll_readable(cx)).await.unwrap(),
                    false => io.readable().await.unwrap(),
                }
                woken.push(());
            }));
        }
        el.run_until_idle().unwrap();
        assert_eq!(woken.len(), 0);
        theirs.write_all(b"x").unwrap();
        el.process_events(Flags::FILES).unwrap();
        // With the input gone, no further report can come.
        available(io.get_ref());
        el.run().unwrap();
        assert_eq!(woken.len(), 4);

        fill(io.get_ref());
        el.block_on(timeout(ms(5), poll_fn(|cx| io.poll_writable(cx)))).unwrap_err();
        available(&theirs);
        el.block_on(poll_fn(|cx| io.poll_writable(cx))).unwrap();
    });
}

#[test]
fn an_operation_that_declines_lets_the_others_try_and_does_not_spin() {
    each_loop(|el| {
        let ((ours, mut theirs), is_willing) = (unix_pair(), Rc::new(Cell::new(false)));
        let io = Rc::new(Async::new(ours).unwrap());
        let choosy = spawn(with!(io, is_willing => async move {
            let decline = || Err(ErrorKind::WouldBlock.into());
            io.read_with(|mut socket| if is_willing.get() { socket.read(&mut [0]) } else { decline() }).await
        }));
        let plain = spawn(
            with!(io => async move { io.read_with(|mut socket| socket.read(&mut [0])).await }),
        );
        el.run_until_idle().unwrap();
        theirs.write_all(b"ab").unwrap();
        assert_eq!(el.block_on(plain).unwrap().unwrap(), 1);
        assert_rests(&el);

        // The other direction, and those who only watch, stay level-triggered.
        for _ in 0..2 {
            el.block_on(io.writable()).unwrap();
            el.block_on(io.readable()).unwrap();
        }
        assert_rests(&el);
        is_willing.set(true);
        assert_eq!(el.block_on(choosy).unwrap().unwrap(), 1);
        assert_eq!(el.stats().timers, 0);
    });
}

#[test]
fn an_operation_that_takes_a_little_at_a_time_is_not_held_back() {
    each_loop(|el| {
        let ((ours, mut theirs), mut count) = (unix_pair(), 0);
        let io = Async::new(ours).unwrap();
        theirs.write_all(&[0; 1000]).unwrap();
        // Held back, this would outlast the time limit.
        let gather = io.read_with(|mut socket| {
            count += socket.read(&mut [0])?;
            if count < 1000 { Err(ErrorKind::WouldBlock.into()) } else { Ok(count) }
        });
        assert_eq!(el.block_on(gather).unwrap(), 1000);
    });
}

/// For a loop with a stuck descriptor. poll(2) cannot report changes only.
#[track_caller]
fn assert_rests(el: &aeloop::Handle) {
    let turns = turns_during(el, || el.block_on(aeloop::time::sleep(ms(50))));
    assert!(turns < 60 || cfg!(mio_unsupported_force_poll_poll), "{turns} turns");
}

/// An entry in the error queue keeps a socket reported while its calls would block.
#[cfg(target_os = "linux")]
#[test]
fn an_unread_error_queue_makes_no_spin_and_no_deafness() {
    use std::os::fd::AsRawFd;

    use rustix::net::{RecvFlags, recv};
    type Socket = std::net::UdpSocket;

    fn check(receive: impl AsyncFn(&Async<Socket>) + Copy + Send + 'static) {
        each_builder(move |builder| {
            let el = builder.build().unwrap();
            let [ours, peer] = [(); 2].map(|()| Socket::bind("127.0.0.1:0").unwrap());
            let (fd, on) = (ours.as_raw_fd(), 1);
            // SAFETY: the option is an `int`.
            let set = unsafe {
                libc::setsockopt(fd, libc::IPPROTO_IP, libc::IP_RECVERR, (&raw const on).cast(), 4)
            };
            assert_eq!(set, 0);
            // The port stays ours, but takes datagrams only from itself.
            peer.connect(peer.local_addr().unwrap()).unwrap();
            ours.send_to(b"x", peer.local_addr().unwrap()).unwrap();
            aeloop::wait(&ours, aeloop::Ready::READABLE, LATE).unwrap();
            ours.take_error().unwrap().unwrap();

            let (io, received) = (Rc::new(Async::new(ours).unwrap()), Log::new());
            spawn(with!(io, received => async move {
                loop {
                    receive(&io).await;
                    received.push(());
                }
            }));
            let sender = Socket::bind("127.0.0.1:0").unwrap();
            for round in 1..=2 {
                assert_rests(&el);
                (0..200)
                    .for_each(|_| drop(sender.send_to(b"y", io.get_ref().local_addr().unwrap())));
                run_until(&el, || received.len() == 200 * round);
            }
            recv(io.get_ref(), &mut [0; 8], RecvFlags::ERRQUEUE).expect("the entry is the user's");
        });
    }

    check(async |io| drop(io.read_with(|socket| socket.recv(&mut [0; 8])).await));
    check(async |io| {
        loop {
            io.readable().await.unwrap();
            if io.get_ref().recv(&mut [0; 8]).is_ok() {
                break;
            }
        }
    });
}

#[cfg(not(mio_unsupported_force_poll_poll))]
#[test]
fn a_reader_that_always_declines_does_not_spin_beside_a_blocked_writer() {
    each_loop(|el| {
        let (ours, _peer) = readable_pair();
        fill(&ours);
        let ours = Async::new(ours).unwrap();
        let read = ours.read_with(|_| Err::<(), _>(ErrorKind::WouldBlock.into()));
        let both = futures::future::join(read, ours.write_with(|mut socket| socket.write(b"y")));
        let turns = turns_during(&el, || assert!(el.block_on(timeout(ms(200), both)).is_err()));
        assert!(turns < 200, "{turns} turns");
    });
}

/// Linux calls an unconnected sender writable whatever its receiver holds, and raises a new edge
/// for each send that fails.
#[cfg(target_os = "linux")]
#[test]
fn a_send_to_a_stalled_unix_datagram_receiver_does_not_spin_and_recovers() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    each_loop(|el| {
        let name = format!("aeloop-stalled-{}-{}", std::process::id(), el.backend_name());
        let address = SocketAddr::from_abstract_name(name).unwrap();
        let receiver = UnixDatagram::bind_addr(&address).unwrap();
        // One sender's own buffer may fill first, so go on until a new sender gets nothing in.
        let fill_from_a_new_sender = || {
            let other = UnixDatagram::unbound().unwrap();
            other.set_nonblocking(true).unwrap();
            (0..100_000).take_while(|_| other.send_to_addr(b"x", &address).is_ok()).count()
        };
        while fill_from_a_new_sender() > 0 {}

        let sender = Async::new(UnixDatagram::unbound().unwrap()).unwrap();
        let calls = Cell::new(0);
        let send = || {
            sender.write_with(|socket| {
                calls.set(calls.get() + 1);
                socket.send_to_addr(b"y", &address)
            })
        };
        el.block_on(timeout(ms(200), send())).unwrap_err();
        assert!(calls.get() < 150, "{} calls", calls.get());
        assert_eq!(el.stats().timers, 0);

        // No event tells the sender of this.
        after(&el, ms(20), move |el| {
            receiver.recv(&mut [0]).unwrap();
            after(el, LATE, move |_| drop(receiver));
        });
        assert_eq!(el.block_on(send()).unwrap(), 1);
    });
}
