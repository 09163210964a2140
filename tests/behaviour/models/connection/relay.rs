//! `copy_bidirectional` between two random peers, cancelled and begun again at any point.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use aeloop::net::copy_bidirectional;
use aeloop::{Builder, EventLoop, Limits};
use fastrand::Rng;
use futures::future::{Either, select};
use futures::{StreamExt, channel::mpsc};

use super::peer::{Family, Peer, Stream, any_size, either};
use crate::common::{LATE, Log, ms, with_losses};
use crate::models::each_seed;

#[test]
fn a_relay_passes_on_every_byte_and_each_end() {
    each_seed(60, |builder, mut rng| {
        let relay = Relay::start(builder, &mut rng);
        for _ in 0..rng.usize(..80) {
            let peer = &relay.peers[rng.usize(..2)];
            match rng.usize(..100) {
                0 | 1 => peer.finish(),
                2 => peer.close(true),
                _ => relay.step(peer, &mut rng),
            }
        }
        let outcome = relay.wind_down(usize::MAX);
        let peers = &relay.peers;
        if peers.iter().all(Peer::is_open) {
            let [there, back] = peers.each_ref().map(|peer| peer.sent.get());
            assert_eq!([peers[1].arrived(), peers[0].arrived()], [there, back]);
            assert!(peers.iter().all(Peer::has_seen_clean_end) && relay.losses.len() == 0);
            let counts = outcome.unwrap();
            let has_restarted = relay.has_restarted.get();
            assert!(has_restarted || counts == (there as u64, back as u64), "{counts:?}");
        }
    });
}

/// Linux keeps the input that came before a reset. Other systems may discard it.
#[cfg(target_os = "linux")]
#[test]
fn a_relay_delivers_what_came_before_a_reset_and_never_passes_a_part_for_the_whole() {
    each_seed(60, |builder, mut rng| {
        let relay = Relay::start(builder, &mut rng);
        let side = rng.usize(..2);
        let (server, client) = (&relay.peers[side], &relay.peers[1 - side]);
        for _ in 0..rng.usize(..30) {
            relay.step(&relay.peers[rng.usize(..2)], &mut rng);
        }
        // A reply that the client is slow to read.
        for _ in 0..rng.usize(..10) {
            server.send(rng.usize(..200_000));
            relay.el.turn().unwrap();
        }
        if rng.usize(..4) == 0 {
            server.finish();
        }
        let delivered = server.delivered();
        server.close(true);
        for _ in 0..rng.usize(..20) {
            relay.step(client, &mut rng);
        }

        let outcome = relay.wind_down(rng.usize(4_000..30_000));
        let (arrived, sent) = (client.arrived(), server.sent.get());
        assert!(arrived >= delivered, "{arrived} of {delivered} bytes arrived: {outcome:?}");
        // Only TCP can show the client a reset.
        let looks_whole = relay.families[1 - side] == Family::Tcp && client.has_seen_clean_end();
        if looks_whole || outcome.is_ok() {
            assert_eq!(arrived, sent, "{outcome:?}");
        }
    });
}

type Outcome = io::Result<(u64, u64)>;

struct Relay {
    el: EventLoop,
    losses: Log<usize>,
    peers: [Peer; 2],
    #[cfg(target_os = "linux")]
    families: [Family; 2],
    restart: mpsc::UnboundedSender<()>,
    has_restarted: Cell<bool>,
    outcome: Rc<Cell<Option<Outcome>>>,
}

impl Relay {
    /// After an error the relay resets both streams, as the docs ask.
    fn start(builder: Builder, rng: &mut Rng) -> Self {
        let high = any_size(rng) + 2_000;
        let limits = Limits::new().marks(high / 4, high).bytes_per_turn(any_size(rng) + 10_000);
        // The manual clock runs ahead of TCP, and must not cut a delivery short.
        let builder = builder.limits(limits.drain_timeout(LATE));
        let builder = builder.output_barrier(rng.usize(..4) == 0);
        let (el, losses) = with_losses(builder.manual_clock(true).propagate_panics(true));
        let families = [(); 2].map(|()| if rng.bool() { Family::Unix } else { Family::Tcp });
        let [(mut a, peer_a), (mut b, peer_b)] = families.map(|family| Peer::connect(family, rng));

        let (restart, mut restarts) = mpsc::unbounded();
        let outcome = Rc::new(Cell::new(None));
        el.spawn(with!(outcome => async move {
            let result = loop {
                let copy = async {
                    either!(&mut a, a => either!(&mut b, b => copy_bidirectional(a, b).await))
                };
                if let Either::Left((result, _)) = select(Box::pin(copy), restarts.next()).await {
                    break result;
                }
            };
            if result.is_err() {
                for stream in [&a, &b] {
                    either!(stream, stream => stream.writer().reset());
                }
            }
            outcome.set(Some(result));
        }));
        Self {
            el,
            losses,
            peers: [peer_a, peer_b],
            #[cfg(target_os = "linux")]
            families,
            restart,
            has_restarted: Cell::new(false),
            outcome,
        }
    }

    /// Takes one random step that ends neither connection.
    fn step(&self, peer: &Peer, rng: &mut Rng) {
        match rng.usize(..97) {
            0..30 => _ = peer.send(any_size(rng) * 5 / 4),
            30..50 => _ = peer.read(any_size(rng) * 4),
            50..92 => _ = self.el.turn().unwrap(),
            92..95 => self.el.advance(ms(10)),
            _ => {
                if self.restart.unbounded_send(()).is_ok() {
                    self.has_restarted.set(true);
                }
            }
        }
    }

    /// Both peers finish, and read all that there is, `pace` bytes a turn. Returns the result of
    /// the copy.
    fn wind_down(&self, pace: usize) -> Outcome {
        self.peers.iter().for_each(Peer::finish);
        while self.el.stats().tasks + self.el.stats().watches > 0 {
            let has_read = self.peers.each_ref().map(|peer| peer.read(pace)).contains(&true);
            if self.el.turn().unwrap() == 0 && !has_read {
                self.peers.iter().for_each(Peer::acknowledge);
                self.el.advance(ms(1));
                std::thread::yield_now();
            }
        }
        self.peers.iter().for_each(Peer::read_to_end);
        self.outcome.take().unwrap()
    }
}
