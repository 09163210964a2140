//! A write to a peer that has gone raises no SIGPIPE.

use std::io::ErrorKind;

use futures::AsyncWriteExt;

use crate::common::*;

#[test]
fn a_flush_to_a_closed_peer_is_an_error_even_with_sigpipe_at_its_default() {
    in_child_process(|| {
        // SAFETY: restoring a default action installs no handler.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        each_loop(|el| {
            for parts in [1, 2] {
                let ((mut stream, _), bytes) = (local_stream(), pattern(MIB));
                let slices: Vec<_> =
                    bytes.chunks(MIB / parts / 4).take(parts).map(std::io::IoSlice::new).collect();
                assert_eq!(
                    el.block_on(stream.write_vectored(&slices)).unwrap_err().kind(),
                    ErrorKind::BrokenPipe
                );
            }
            let (mut stream, _) = local_stream();
            let flushed =
                el.block_on(async { (stream.write_all(b"x").await, stream.flush().await).1 });
            assert_eq!(flushed.unwrap_err().kind(), ErrorKind::BrokenPipe);
        });
    });
}
