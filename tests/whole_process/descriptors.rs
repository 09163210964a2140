//! Running out of descriptors, and leaving none behind.

use std::fs::{self, File};
use std::io::Write;

use aeloop::net::TcpListener;
use aeloop::spawn;

use crate::common::*;

fn open_descriptors() -> usize {
    fs::read_dir("/dev/fd").unwrap().count()
}

#[test]
fn at_the_descriptor_limit_a_listener_pauses_and_resumes_by_itself() {
    in_child_process(|| {
        let limit = libc::rlimit { rlim_cur: 64, rlim_max: 64 };
        // SAFETY: the pointer is valid for the call.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        for from_a_task in [false, true] {
            each_builder(move |builder| {
                let ((el, reports), accepted) = (with_reports(builder), Log::new());
                let (established, mut peer) = local_stream();
                established.on_data(|_, conn, data| conn.write_all(data).map(|()| data.len()));
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                let connect = with!(accepted => move |_| accepted.push(()));
                let address = listener.local_addr().unwrap();
                // macOS drops the connection that it could not accept, so there are spares.
                let _clients = [(); 8].map(|()| std::net::TcpStream::connect(address).unwrap());
                if from_a_task {
                    spawn(async move { connect(listener.accept().await.unwrap().0) });
                } else {
                    listener.on_accept(move |_, stream, _| connect(stream)).unwrap();
                }

                let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
                run_until(&el, || reports.len() > 0);
                assert!(reports.take()[0].contains("Too many open files"));
                assert_sleeps(&el);
                peer.write_all(b"ping").unwrap();
                assert_eq!((receive(&el, &peer, 4), accepted.len()), (b"ping".to_vec(), 0));
                drop(hoard);
                run_until(&el, || accepted.len() > 0);
            });
        }
    });
}

#[test]
fn a_dropped_loop_leaves_no_descriptor_behind() {
    in_child_process(|| {
        each_builder(|builder| {
            let before = open_descriptors();
            let el = builder.build().unwrap();
            let ((stream, peer), handle) = (local_stream(), el.handle());
            let conn = stream.on_data(with!(handle => move |_, _, _| (_ = &handle, Ok(0)).1));
            let watch = el.watch(peer).unwrap();
            watch.on_readable(with!(watch => move |_, _, _| _ = &watch)).unwrap();
            let (listener, (lingering, peer)) =
                (TcpListener::bind("127.0.0.1:0").unwrap(), tcp_stream());
            spawn(async move { (listener.accept().await, handle, peer) });
            lingering.writer().write_all(b"bye").unwrap();
            drop((lingering, watch));
            el.turn().unwrap();
            drop(el);
            assert_eq!(open_descriptors(), before);
            assert!(conn.writer().is_closed());
        });
    });
}
