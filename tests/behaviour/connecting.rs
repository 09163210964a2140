//! Making connections, from either end.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::net::{self, SocketAddr};

use aeloop::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use aeloop::spawn;
use futures::FutureExt;

use crate::common::*;

fn server(address: &str) -> (net::TcpListener, SocketAddr) {
    let listener = net::TcpListener::bind(address).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

#[cfg(not(target_os = "openbsd"))]
fn has_ipv6() -> bool {
    net::TcpListener::bind("[::1]:0").is_ok()
}

/// A listener whose backlog is full, so that it ignores handshakes until it accepts.
#[cfg(target_os = "linux")]
fn stalled() -> (net::TcpListener, SocketAddr) {
    let (listener, address) = server("127.0.0.1:0");
    socket2::SockRef::from(&listener).listen(0).unwrap();
    net::TcpStream::connect(address).unwrap();
    aeloop::wait(&listener, aeloop::Ready::READABLE, LATE).unwrap();
    (listener, address)
}

#[cfg(target_os = "linux")]
#[test]
fn the_next_address_starts_after_a_head_start_and_is_of_the_other_family() {
    each_loop(|el| {
        let ((_stalled, silent), (_second, v4)) = (stalled(), server("127.0.0.1:0"));
        let (_third, v6) = server(if has_ipv6() { "[::1]:0" } else { "127.0.0.1:0" });
        let start = std::time::Instant::now();
        let stream = el.block_on(TcpStream::connect(&[silent, v4, v6][..])).unwrap();
        assert!(start.elapsed() >= ms(250));
        assert_eq!(stream.peer_addr().unwrap(), if has_ipv6() { v6 } else { v4 });
        assert_eq!((el.stats().watches, el.stats().timers), (1, 0));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn an_earlier_attempt_goes_on_after_later_ones_have_failed() {
    each_loop(|el| {
        let ((listener, slow), (_accepted, bound)) = (stalled(), tcp_pair());
        let addresses = [slow, bound.local_addr().unwrap()];
        let other = listener.try_clone().unwrap();
        after(&el, ms(400), move |_| drop(other.accept()));
        let stream = el.block_on(TcpStream::connect(&addresses[..])).unwrap();
        assert_eq!(stream.peer_addr().unwrap(), slow);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_connection_that_was_made_and_then_reset_gives_its_input_and_then_the_error() {
    use std::io::Write;

    use futures::AsyncReadExt;

    each_loop(|el| {
        // The stall keeps the attempt waiting while the server greets and resets.
        let (listener, address) = stalled();
        let mut connect = Box::pin(TcpStream::connect(address));
        assert!((&mut connect).now_or_never().is_none());
        listener.accept().unwrap();
        let (mut server, _) = listener.accept().unwrap();
        server.write_all(b"busy").unwrap();
        reset(server);
        let mut greeting = Vec::new();
        let end = el.block_on(async { connect.await.unwrap().read_to_end(&mut greeting).await });
        assert_eq!(
            (&*greeting, end.unwrap_err().kind()),
            (&b"busy"[..], ErrorKind::ConnectionReset)
        );
    });
}

#[test]
fn a_connect_handler_is_called_later_with_the_stream_or_the_error() {
    each_loop(|el| {
        let ((_listener, address), log) = (server("127.0.0.1:0"), Log::new());
        for target in [address.to_string(), "no port".to_owned()] {
            TcpStream::connect_then(
                &target,
                with!(log => move |_, result| {
                    log.push(result.map(|stream| assert!(stream.nodelay().unwrap())).map_err(|error| error.kind()));
                }),
            );
            assert_eq!(log.len(), 0);
            el.run().unwrap();
            let expected = if target == "no port" { Err(ErrorKind::InvalidInput) } else { Ok(()) };
            assert_eq!(log.take(), [expected]);
        }
        TcpStream::connect_then(address, with!(log => move |_, _| log.push(Ok(())))).abort();
        let missing = std::env::temp_dir().join(format!("aeloop-{}", fastrand::u64(..)));
        UnixStream::connect_then(
            missing,
            with!(log => move |_, result| {
                log.push(result.map(drop).map_err(|error| error.kind()));
            }),
        );
        assert_eq!(log.len(), 0);
        el.run().unwrap();
        assert_eq!(log.take(), [Err(ErrorKind::NotFound)]);
    });
}

#[test]
fn poll_accept_has_the_bound_and_the_back_off_of_accept() {
    each_builder(|builder| {
        let ((el, reports), log) = (with_reports(builder.accepts_per_turn(2)), Log::new());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let _clients = [(); 7].map(|()| net::TcpStream::connect(address).unwrap());
        el.set_max_watches(Some(6)).unwrap();
        spawn(with!(log => async move {
            while let Ok((stream, _)) = poll_fn(|cx| listener.poll_accept(cx)).await {
                log.push((aeloop::Handle::current().stats().turns, stream));
            }
        }));
        run_until(&el, || reports.len() > 0);
        assert_sleeps(&el);
        let turns: Vec<_> = log.take().into_iter().map(|(turn, _)| turn).collect();
        assert_eq!(turns.chunk_by(u64::eq).map(<[u64]>::len).collect::<Vec<_>>(), [2, 2, 1]);
        run_until(&el, || log.len() == 2);
    });
}

#[test]
fn accepted_streams_have_their_options_even_if_they_were_queued_before_from_std() {
    use rustix::fs::{OFlags, fcntl_getfl};
    use rustix::io::{FdFlags, fcntl_getfd};
    each_loop(|el| {
        let (listener, address) = server("127.0.0.1:0");
        let _early = net::TcpStream::connect(address).unwrap();
        aeloop::wait(&listener, aeloop::Ready::READABLE, LATE).unwrap();
        let listener = TcpListener::from_std(listener).unwrap();
        let (early, _) = el.block_on(listener.accept()).unwrap();
        assert!(listener.accept().now_or_never().is_none());
        let _late = net::TcpStream::connect(address).unwrap();
        for stream in [early, el.block_on(listener.accept()).unwrap().0] {
            assert!(stream.nodelay().unwrap());
            assert!(fcntl_getfl(&stream).unwrap().contains(OFlags::NONBLOCK));
            assert!(fcntl_getfd(&stream).unwrap().contains(FdFlags::CLOEXEC));
        }
    });
}

/// OpenBSD has no dual-stack sockets.
#[cfg(not(target_os = "openbsd"))]
#[test]
fn an_ipv6_socket_takes_ipv4_only_if_it_is_not_only_v6() {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use aeloop::net::TcpSocket;

    if !has_ipv6() {
        // The test harness would capture `eprintln!`, but does not capture a direct write.
        let notice = b"skipped the dual-stack test: this machine has no IPv6 loopback address\n";
        std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
        return;
    }
    each_loop(|el| {
        let socket = |only_v6| {
            let socket = TcpSocket::new_v6().unwrap();
            socket.set_only_v6(only_v6).unwrap();
            socket
        };
        let (_listener, v4) = server("127.0.0.1:0");
        let mapped = SocketAddr::from((Ipv4Addr::LOCALHOST.to_ipv6_mapped(), v4.port()));
        assert_eq!(
            el.block_on(socket(false).connect(mapped)).unwrap().peer_addr().unwrap(),
            mapped
        );
        el.block_on(socket(true).connect(mapped)).unwrap_err();

        let server = socket(true);
        server.bind((Ipv6Addr::LOCALHOST, 0).into()).unwrap();
        let listener = server.listen(1).unwrap();
        let client = el.block_on(socket(true).connect(listener.local_addr().unwrap())).unwrap();
        assert_eq!(el.block_on(listener.accept()).unwrap().1, client.local_addr().unwrap());
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_leading_nul_is_an_abstract_name_to_bind_and_to_connect() {
    use std::os::linux::net::SocketAddrExt;
    each_loop(|el| {
        let name = format!("\0aeloop-{}", fastrand::u64(..));
        let listener = UnixListener::bind(&name).unwrap();
        let client = el.block_on(UnixStream::connect(&name)).unwrap();
        el.block_on(poll_fn(|cx| listener.poll_accept(cx))).unwrap();
        assert_eq!(client.peer_addr().unwrap().as_abstract_name(), Some(&name.as_bytes()[1..]));
    });
}

#[test]
fn a_nul_inside_a_path_is_an_error() {
    each_loop(|el| {
        let path = format!("{}/aeloop-{}", std::env::temp_dir().display(), fastrand::u64(..));
        let _listener = UnixListener::bind(&path).unwrap();
        let _remove = on_drop(|| std::fs::remove_file(&path).unwrap());
        let longer = format!("{path}\0other");
        let connected = el.block_on(UnixStream::connect(&longer));
        for error in [connected.unwrap_err(), UnixListener::bind(&longer).unwrap_err()] {
            assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("NUL"));
        }
    });
}
