//! Bytes on their way out, and all their accounting.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem;

use super::Held;
use crate::event_loop::Handle;
use crate::tables::totals::Tally;

/// The first block is small, so that a short reply costs little.
const BLOCK_SIZES: [usize; 5] = [1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10];
/// The most memory that a loop's spares may keep between them.
const SPARE_BYTES: usize = 4 << 20;
/// A buffer that has held more has had a backlog.
const LARGEST_STEADY: usize = 256 << 10;

/// Bytes that the user handed over. Dropping them runs the user's code.
pub(crate) type Shared = Box<dyn AsRef<[u8]>>;

enum Chunk {
    Block(Vec<u8>),
    Shared(Shared, usize),
}

impl Chunk {
    fn len(&self) -> usize {
        match self {
            Self::Block(block) => block.len(),
            Self::Shared(_, length) => *length,
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Block(block) => block,
            Self::Shared(shared, length) => &(**shared).as_ref()[..*length],
        }
    }
}

/// A queue of chunks. A backlog is never copied to grow, and memory follows the contents.
/// A connection has one only while there is something in it.
pub(super) struct OutBuf {
    chunks: VecDeque<Chunk>,
    /// The block that writes go to, behind `chunks`.
    tail: Vec<u8>,
    /// How much of the first chunk has been sent.
    start: usize,
    length: Tally,
    held: Held,
    /// How much more can be appended without anything else changing.
    quick_room: usize,
    /// The kernel left a remainder.
    is_blocked: bool,
    /// Has reached the high mark, and not yet fallen to the low one.
    is_full: bool,
    /// A backlog is not the steady state, so its memory does not go to the spares.
    had_backlog: bool,
}

impl OutBuf {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.length.get()
    }

    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub(super) fn set_blocked(&mut self, is_blocked: bool) {
        self.is_blocked = is_blocked;
        self.had_backlog |= is_blocked;
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    /// Returns whether that changed `is_full`.
    #[inline]
    pub(super) fn check_marks(&mut self, low: usize, high: usize) -> bool {
        let is_full = self.len() >= high || (self.is_full && self.len() > low);
        mem::replace(&mut self.is_full, is_full) != is_full
    }

    /// Lets `append_quickly` fill the last block, up to a length just under `limit`.
    #[inline]
    pub(super) fn allow_quick_appends(&mut self, limit: usize) {
        let in_block = self.tail.capacity() - self.tail.len();
        let room = if self.is_full { 0 } else { limit.saturating_sub(self.len() + 1) };
        self.quick_room = in_block.min(room);
    }

    /// The common write, which reaches no limit. Returns whether this was one.
    #[inline]
    pub(super) fn append_quickly(&mut self, bytes: &[u8]) -> bool {
        let fits = (1..=self.quick_room).contains(&bytes.len());
        if fits {
            self.quick_room -= bytes.len();
            self.length.set(self.len() + bytes.len());
            self.tail.extend_from_slice(bytes);
        }
        fits
    }

    #[inline]
    pub(super) fn append(&mut self, mut bytes: &[u8], spares: &Spares) {
        self.length.set(self.len() + bytes.len());
        while let room = self.tail.capacity() - self.tail.len()
            && room < bytes.len()
        {
            let (head, rest) = bytes.split_at(room);
            self.tail.extend_from_slice(head);
            let block = spares.take_block(self.tail.len() + rest.len());
            self.replace_tail(block);
            bytes = rest;
        }
        self.tail.extend_from_slice(bytes);
    }

    /// Only a buffer that is empty may be given bytes of which some were `sent`.
    pub(super) fn append_shared(&mut self, shared: Shared, length: usize, sent: usize) {
        self.replace_tail(Vec::new());
        self.chunks.push_back(Chunk::Shared(shared, length));
        self.start += sent;
        self.length.set(self.len() + length - sent);
    }

    fn replace_tail(&mut self, block: Vec<u8>) {
        let old = mem::replace(&mut self.tail, block);
        if !old.is_empty() {
            self.chunks.push_back(Chunk::Block(old));
        }
    }

    pub(super) fn held(&mut self) -> &mut Held {
        &mut self.held
    }

    #[inline]
    pub(super) fn sendable(&self) -> usize {
        self.len() - self.held.count()
    }

    /// Takes the contents out of the loop's total, and returns their length.
    pub(super) fn give_up(&mut self) -> usize {
        let length = self.len();
        self.length.set(0);
        length
    }

    #[inline]
    pub(super) fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = self.start;
        let chunks = self.chunks.iter().map(Chunk::bytes).chain([&self.tail[..]]);
        chunks.map(move |bytes| &bytes[mem::take(&mut start)..])
    }

    /// Forgets bytes that were sent. Returns the shared ones, to be dropped outside the borrow.
    #[inline]
    pub(super) fn advance(&mut self, sent: usize, spares: &Spares) -> Vec<Shared> {
        self.had_backlog |= self.len() > LARGEST_STEADY;
        self.length.set(self.len() - sent);
        (self.start, self.quick_room) = (self.start + sent, 0);
        let mut finished = Vec::new();
        while let Some(length) = self.chunks.front().map(Chunk::len).filter(|&n| n <= self.start) {
            self.start -= length;
            match self.chunks.pop_front() {
                Some(Chunk::Shared(shared, _)) => finished.push(shared),
                Some(Chunk::Block(block)) if !self.had_backlog => spares.keep_block(block),
                _ => {}
            }
        }
        if self.had_backlog && self.chunks.len() < self.chunks.capacity() / 8 {
            self.chunks.shrink_to_fit();
        }
        finished
    }

    fn footprint(&self) -> usize {
        size_of::<Self>() + self.tail.capacity() + self.chunks.capacity() * size_of::<Chunk>()
    }
}

/// A loop's emptied buffers and blocks, so that a steady exchange allocates nothing.
#[derive(Default)]
pub(super) struct Spares {
    #[expect(clippy::vec_box, reason = "connections hold the boxes")]
    buffers: RefCell<Vec<Box<OutBuf>>>,
    blocks: [RefCell<Vec<Vec<u8>>>; BLOCK_SIZES.len()],
    bytes: Cell<usize>,
    #[cfg(target_os = "linux")]
    pub(super) pipe: super::splice::SharedPipe,
}

impl Spares {
    #[inline]
    pub(super) fn take_buffer(&self, el: &Handle) -> Box<OutBuf> {
        if let Some(buffer) = self.buffers.borrow_mut().pop() {
            self.bytes.update(|bytes| bytes - buffer.footprint());
            return buffer;
        }
        Box::new(OutBuf {
            chunks: VecDeque::new(),
            tail: Vec::new(),
            start: 0,
            length: el.outbox().output_tally(),
            held: Default::default(),
            quick_room: 0,
            is_blocked: false,
            is_full: false,
            had_backlog: false,
        })
    }

    /// The buffer must be empty.
    #[inline]
    pub(super) fn keep_buffer(&self, mut buffer: Box<OutBuf>) {
        if buffer.had_backlog {
            return;
        }
        if buffer.tail.capacity() > BLOCK_SIZES[0] {
            self.keep_block(mem::take(&mut buffer.tail));
        }
        buffer.tail.clear();
        (buffer.start, buffer.is_full) = (0, false);
        if self.add(buffer.footprint()) {
            self.buffers.borrow_mut().push(buffer);
        }
    }

    fn take_block(&self, wanted: usize) -> Vec<u8> {
        let class = size_class(wanted);
        let spare = self.blocks[class].borrow_mut().pop();
        spare
            .inspect(|block| self.bytes.update(|bytes| bytes - block.capacity()))
            .unwrap_or_else(|| Vec::with_capacity(BLOCK_SIZES[class]))
    }

    fn keep_block(&self, mut block: Vec<u8>) {
        if self.add(block.capacity()) {
            block.clear();
            self.blocks[size_class(block.capacity())].borrow_mut().push(block);
        }
    }

    #[inline]
    fn add(&self, bytes: usize) -> bool {
        let total = self.bytes.get() + bytes;
        if total <= SPARE_BYTES {
            self.bytes.set(total);
        }
        total <= SPARE_BYTES
    }
}

/// The largest size is only for what would fill it.
fn size_class(bytes: usize) -> usize {
    let largest = BLOCK_SIZES.len() - 1;
    let most = largest - usize::from(bytes < BLOCK_SIZES[largest]);
    BLOCK_SIZES.partition_point(|&size| size < bytes).min(most)
}
