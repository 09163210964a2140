//! What it costs to close connections under `Builder::max_buffered`.

use std::io::Write;
use std::os::unix::net::UnixStream as StdStream;

use aeloop::EventLoop;
use aeloop::net::UnixStream;
use rustix::net::sockopt;

use crate::charge;

const FEW: usize = 250;
pub const MANY: usize = 8000;
/// What each connection comes to hold. The bound has room for a quarter of them.
const HELD: [u8; 1024] = [0; 1024];

#[derive(Clone, Copy, Debug)]
enum Direction {
    Input,
    Output,
}

/// Fails unless an eviction costs about the same among many connections as among few.
pub fn check() {
    for direction in [Direction::Output, Direction::Input] {
        let best = |count| (0..3).map(|_| cost_each(count, direction)).fold(f64::MAX, f64::min);
        let (few, many) = (best(FEW), best(MANY));
        println!(
            "eviction for {direction:?}: {few:.0} ns each among {FEW} connections, \
             {many:.0} ns among {MANY}: {:.2}x",
            many / few
        );
        assert!(many < 3.0 * few, "an eviction costs more among more connections");
    }
}

/// Returns the CPU time, in nanoseconds for each connection, of going far over the bound.
fn cost_each(count: usize, direction: Direction) -> f64 {
    let bound = count * HELD.len() / 4;
    let el = EventLoop::builder().max_buffered(bound).on_report(|_| {}).build().unwrap();
    let (mut connections, mut peers) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let (ours, mut peer) = StdStream::pair().unwrap();
        match direction {
            Direction::Input => peer.write_all(&HELD).unwrap(),
            Direction::Output => fill(&ours),
        }
        connections.push(UnixStream::from_std(ours).unwrap().on_data(|_, _, _| Ok(0)));
        peers.push(peer);
    }

    let mut cost = 0.0;
    charge(&mut cost, || match direction {
        // One poll reports only so many descriptors.
        Direction::Input => el.run_until_idle().unwrap(),
        Direction::Output => {
            for connection in &connections {
                // The write fails if this connection is the one that has to go.
                let _ = connection.write_all(&HELD);
            }
        }
    });
    let closed = connections.iter().filter(|connection| connection.is_closed()).count();
    assert!(closed >= count / 2, "only {closed} of {count} connections were closed");
    cost / count as f64
}

/// Writes until the kernel takes no more, so that the loop has to hold what follows.
fn fill(mut stream: &StdStream) {
    sockopt::set_socket_send_buffer_size(stream, 1).unwrap();
    stream.set_nonblocking(true).unwrap();
    while stream.write(&HELD).is_ok() {}
}
