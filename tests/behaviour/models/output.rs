//! The output path against a byte string: the peer gets exactly what was accepted,
//! in order, but for a tail whose loss is reported. Under the barrier it never gets
//! more than was committed.

use std::cell::Cell;
use std::io::{IoSlice, Read};
use std::rc::Rc;
use std::sync::LazyLock;

use aeloop::Limits;
use aeloop::net::UnixStream;
use fastrand::Rng;
use futures::{AsyncWriteExt, FutureExt};
use socket2::SockRef;

use crate::common::*;

const STEPS: usize = 80;
const LARGEST_WRITE: usize = 70_000;
static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(STEPS * LARGEST_WRITE));

fn size(rng: &mut Rng) -> usize {
    let largest = [10, 2000, LARGEST_WRITE][rng.usize(0..3)];
    rng.usize(0..largest)
}

fn random_limits(rng: &mut Rng) -> Limits {
    let low = size(rng);
    let limits = Limits::new().marks(low, low + 1 + size(rng)).bytes_per_turn(500 + size(rng));
    if rng.u8(0..4) == 0 { limits.hard(100_000) } else { limits }
}

/// Returns how many bytes were accepted.
fn write(rng: &mut Rng, stream: &mut UnixStream, bytes: &[u8]) -> usize {
    let (front, back) = bytes.split_at(rng.usize(0..=bytes.len()));
    let slices = [front, &[], back].map(IoSlice::new);
    let result = match rng.u8(0..4) {
        0 => stream.write(bytes).now_or_never(),
        1 => stream.write_vectored(&slices).now_or_never(),
        2 => Some(stream.writer().write_all(bytes).map(|()| bytes.len())),
        _ => Some(stream.writer().write_all_vectored(&slices).map(|()| bytes.len())),
    };
    result.and_then(Result::ok).unwrap_or(0)
}

#[test]
fn the_peer_gets_the_accepted_bytes_in_order_or_the_loss_is_reported() {
    super::each_seed(150, |builder, mut rng| {
        let has_barrier = rng.bool();
        let builder =
            builder.manual_clock(true).output_barrier(has_barrier).limits(random_limits(&mut rng));
        let (el, losses) = with_losses(builder);
        let [accepted, committed] = [(); 2].map(|()| Rc::new(Cell::new(0)));
        let mut commit_rng = rng.fork();
        el.before_sleep(
            with!(accepted, committed => move |el| match has_barrier && commit_rng.u8(0..3) == 0 {
                true => el.hold_output(),
                false => committed.set(accepted.get()),
            }),
        );
        let (ours, mut peer) = unix_pair();
        SockRef::from(&ours).set_send_buffer_size(1 + size(&mut rng)).unwrap();
        let mut stream = UnixStream::from_std(ours).unwrap();
        let (writer, mut received) = (stream.writer(), Vec::new());
        let mut read = |limit: usize| {
            let _ = (&mut peer).take(limit as u64).read_to_end(&mut received);
            assert!(!has_barrier || received.len() <= committed.get());
        };

        for _ in 0..rng.usize(0..STEPS) {
            match rng.u8(0..100) {
                0..45 => {
                    let bytes = &BYTES[accepted.get()..][..size(&mut rng)];
                    accepted.set(accepted.get() + write(&mut rng, &mut stream, bytes));
                }
                45..65 => drop(el.turn()),
                65..85 => read(size(&mut rng)),
                85..93 => {
                    assert!(stream.flush().now_or_never().is_none() || writer.buffered() == 0)
                }
                93..96 => writer.set_corked(rng.bool()),
                96..99 => writer.set_limits(random_limits(&mut rng)),
                _ if rng.bool() => writer.close(),
                _ => drop(stream.close().now_or_never()),
            }
            assert_eq!(el.stats().buffered_bytes, writer.buffered());
        }

        let is_cut_short = rng.u8(0..4) == 0;
        match is_cut_short {
            true if rng.bool() => writer.abort(),
            true => (writer.close(), el.advance(LATE)).1,
            false => {}
        }
        drop(stream);
        while el.stats().buffered_bytes > 0 {
            el.turn().unwrap();
            read(usize::MAX);
        }
        drop(el);
        read(usize::MAX);
        assert!(BYTES.starts_with(&received));
        assert_eq!(received.len() + losses.take().iter().sum::<usize>(), accepted.get());
    });
}
