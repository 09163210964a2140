//! The queue of a batched socket: its order, its bounds, and what the barrier holds of it.

use std::mem;
use std::net::SocketAddr;

use crate::stream::Held;
use crate::sys::datagram::Datagram;
use crate::tables::totals::Tally;

/// Senders wait once this much is queued.
const MOST_BYTES: usize = 256 << 10;
const MOST_DATAGRAMS: usize = 1024;

pub(super) struct Batch {
    buffer: Vec<u8>,
    datagrams: Vec<Datagram>,
    /// How many datagrams at the front have their final place. Later ones cannot overtake them.
    placed: usize,
    /// How many datagrams have ever been removed from the front.
    removed: u64,
    /// How many datagrams at the back the barrier holds.
    pub(super) held: Held,
    /// The length of `buffer`, as part of the loop's total.
    bytes: Tally,
}

impl Batch {
    pub(super) fn new(bytes: Tally) -> Self {
        let (buffer, datagrams) = (Vec::new(), Vec::new());
        Self { buffer, datagrams, placed: 0, removed: 0, held: Held::default(), bytes }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.datagrams.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.buffer.len() >= MOST_BYTES || self.datagrams.len() >= MOST_DATAGRAMS
    }

    pub(super) fn push(&mut self, bytes: &[u8], peer: Option<SocketAddr>) {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(bytes);
        self.datagrams.push(Datagram { peer, bytes: start..self.buffer.len() });
        self.bytes.set(self.buffer.len());
    }

    /// Returns a mark that is [reached](Self::has_reached) once all that is queued now has gone.
    pub(super) fn mark(&mut self) -> u64 {
        self.placed = self.datagrams.len();
        self.removed + self.placed as u64
    }

    pub(super) fn has_reached(&self, mark: u64) -> bool {
        self.removed >= mark
    }

    /// The datagrams that the barrier does not hold, and the buffer that they point into.
    pub(super) fn released(&self) -> (&[u8], &[Datagram]) {
        (&self.buffer, &self.datagrams[..self.datagrams.len() - self.held.count()])
    }

    /// Brings each peer's datagrams together, so that they form longer runs.
    ///
    /// Each datagram is sorted only once, among those that were released with it. Otherwise,
    /// while the kernel pushes back, new datagrams to a low port would pass old ones for ever.
    pub(super) fn group_by_peer(&mut self) {
        let released = self.datagrams.len() - self.held.count();
        let Some(new) = self.datagrams.get_mut(self.placed..released) else { return };
        self.placed = released;
        // A datagram to the connected peer has no address, and that peer could be any of the
        // others. Sorting could then reorder one peer's datagrams, so it is skipped.
        if new.iter().all(|datagram| datagram.peer.is_some()) {
            // One peer may have several addresses, so only the port tells peers apart. The position
            // in the buffer keeps each peer's order. The key has both `start` and `end`, because an
            // empty datagram starts where the next one does.
            new.sort_unstable_by_key(|Datagram { peer, bytes }| {
                (peer.map(|peer| peer.port()), bytes.start, bytes.end)
            });
        }
    }

    pub(super) fn remove_first(&mut self, count: usize) {
        self.datagrams.drain(..count);
        self.placed = self.placed.saturating_sub(count);
        self.removed += count as u64;
        if self.is_empty() {
            self.buffer.clear();
            self.buffer.shrink_to(2 * MOST_BYTES);
        } else {
            self.compact();
        }
        self.bytes.set(self.buffer.len());
    }

    /// Drops every datagram, held ones too, and returns their length in bytes.
    pub(super) fn discard(&mut self) -> usize {
        let bytes = self.buffer.len();
        self.held = Held::default();
        self.remove_first(self.datagrams.len());
        bytes
    }

    /// Copies the remaining datagrams to a new buffer, without the gaps between them.
    fn compact(&mut self) {
        let old = mem::take(&mut self.buffer);
        self.buffer.reserve(old.len());
        for Datagram { bytes, .. } in &mut self.datagrams {
            let start = self.buffer.len();
            self.buffer.extend_from_slice(&old[bytes.clone()]);
            *bytes = start..self.buffer.len();
        }
    }
}
