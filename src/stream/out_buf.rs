//! A connection's output buffer, and the spare buffers that a loop keeps for reuse.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem;

use super::Held;
use crate::event_loop::Outbox;
use crate::tables::totals::Tally;

/// The first block is small, so that a short reply costs little.
const BLOCK_SIZES: [usize; 5] = [1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10];
/// The most memory that a loop's spares may keep between them.
const SPARE_BYTES: usize = 4 << 20;
/// A buffer that has held more than this counts as having had a backlog.
const LARGEST_STEADY: usize = 256 << 10;

/// A value given to `write_shared`. Its `as_ref` and its destructor are user code.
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

    /// Returns `None` if a shared value has shrunk since it was accepted.
    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Block(block) => Some(block),
            Self::Shared(shared, length) => (**shared).as_ref().get(..*length),
        }
    }
}

/// The bytes of a buffer. They are in pieces, so that a backlog is never copied to grow, and
/// its memory is freed as it is sent.
#[derive(Default)]
pub(super) struct Chunks {
    queue: VecDeque<Chunk>,
    /// The block that writes are appended to. It comes after `queue`.
    tail: Vec<u8>,
    /// How much of the first piece has been sent.
    start: usize,
}

impl Chunks {
    /// The unsent bytes, in order. `None` stands for a shared value that has shrunk.
    #[inline]
    pub(super) fn parts(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut start = self.start;
        let pieces = self.queue.iter().map(Chunk::bytes).chain([Some(&self.tail[..])]);
        pieces.map(move |bytes| {
            let skip = mem::take(&mut start);
            Some(&bytes?[skip..])
        })
    }

    fn replace_tail(&mut self, block: Vec<u8>) {
        let old = mem::replace(&mut self.tail, block);
        if !old.is_empty() {
            self.queue.push_back(Chunk::Block(old));
        }
    }
}

/// Why the kernel did not take all that it was offered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stall {
    /// A writable event will say when the socket has room.
    SocketFull,
    /// `ENOBUFS`. No event says when that is over.
    NoMemory,
}

/// The output that the kernel has yet to take. A connection has a buffer only while there is some.
pub(super) struct OutBuf {
    chunks: Chunks,
    /// How many bytes are unsent.
    length: Tally,
    /// The sent part of the first piece, which stays in memory until the whole piece has gone.
    sent_but_kept: Tally,
    held: Held,
    /// How many more bytes `append_quickly` may take: they fit in `tail`, and reach no limit.
    quick_room: usize,
    stall: Option<Stall>,
    /// A send has the older chunks right now. `chunks` has only what was written since.
    is_lent: bool,
    /// The socket has been full, or the buffer has held more than `LARGEST_STEADY`. Such a peak is
    /// unlikely to recur soon, so the buffer's memory is freed instead of going to the spares.
    had_backlog: bool,
}

impl OutBuf {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.length.get()
    }

    /// How many bytes the buffer keeps in memory, sent or not.
    pub(super) fn kept(&self) -> usize {
        self.len() + self.sent_but_kept.get()
    }

    #[inline]
    pub(super) fn stall(&self) -> Option<Stall> {
        self.stall
    }

    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.stall == Some(Stall::SocketFull)
    }

    #[inline]
    pub(super) fn set_stall(&mut self, stall: Option<Stall>) {
        self.stall = stall;
        self.had_backlog |= self.is_blocked();
    }

    /// Lets `append_quickly` fill the last block, while the length stays below `limit`.
    #[inline]
    pub(super) fn allow_quick_appends(&mut self, limit: usize) {
        let in_block = self.chunks.tail.capacity() - self.chunks.tail.len();
        self.quick_room = in_block.min(limit.saturating_sub(self.len() + 1));
    }

    /// Appends `bytes` if they fit in what `allow_quick_appends` allowed. Returns whether they did.
    #[inline]
    pub(super) fn append_quickly(&mut self, bytes: &[u8]) -> bool {
        let fits = (1..=self.quick_room).contains(&bytes.len());
        if fits {
            self.quick_room -= bytes.len();
            self.length.set(self.len() + bytes.len());
            self.chunks.tail.extend_from_slice(bytes);
        }
        fits
    }

    #[inline]
    pub(super) fn append(&mut self, mut bytes: &[u8], spares: &Spares) {
        self.length.set(self.len() + bytes.len());
        let chunks = &mut self.chunks;
        while let room = chunks.tail.capacity() - chunks.tail.len()
            && room < bytes.len()
        {
            let (head, rest) = bytes.split_at(room);
            chunks.tail.extend_from_slice(head);
            let block = spares.take_block(chunks.tail.len() + rest.len());
            chunks.replace_tail(block);
            bytes = rest;
        }
        chunks.tail.extend_from_slice(bytes);
    }

    /// `sent` is how much of the value has been sent already. It must be zero unless the buffer
    /// is empty.
    pub(super) fn append_shared(&mut self, shared: Shared, length: usize, sent: usize) {
        self.chunks.replace_tail(Vec::new());
        self.chunks.queue.push_back(Chunk::Shared(shared, length));
        self.length.set(self.len() + length - sent);
        if sent > 0 {
            self.chunks.start = sent;
            self.sent_but_kept.set(sent);
        }
    }

    pub(super) fn held(&mut self) -> &mut Held {
        &mut self.held
    }

    /// How many bytes the barrier does not hold.
    #[inline]
    pub(super) fn sendable(&self) -> usize {
        self.len() - self.held.count()
    }

    /// Takes the contents out of the loop's totals, and returns how many bytes were unsent.
    pub(super) fn give_up(&mut self) -> usize {
        let length = self.len();
        self.length.set(0);
        self.sent_but_kept.set(0);
        length
    }

    /// The unsent bytes, if they are all in one block, as they usually are.
    #[inline]
    pub(super) fn as_one_block(&self) -> Option<&[u8]> {
        self.chunks.queue.is_empty().then(|| &self.chunks.tail[self.chunks.start..])
    }

    /// Hands out the chunks until `restore_chunks`. Their bytes still count in `len`, and writes
    /// made meanwhile are queued after them.
    pub(super) fn lend_chunks(&mut self) -> Chunks {
        self.is_lent = true;
        self.quick_room = 0;
        mem::take(&mut self.chunks)
    }

    #[inline]
    pub(super) fn is_lent(&self) -> bool {
        self.is_lent
    }

    pub(super) fn restore_chunks(&mut self, older: Chunks) {
        self.is_lent = false;
        let newer = mem::replace(&mut self.chunks, older);
        if !newer.queue.is_empty() || !newer.tail.is_empty() {
            self.chunks.replace_tail(newer.tail);
            self.chunks.queue.extend(newer.queue);
        }
    }

    /// Removes bytes that were sent. Returns the shared values that are finished, because their
    /// destructors must not run here.
    #[inline]
    pub(super) fn advance(&mut self, sent: usize, spares: &Spares) -> Vec<Shared> {
        self.had_backlog |= self.len() > LARGEST_STEADY;
        self.length.set(self.len() - sent);
        self.quick_room = 0;
        let Chunks { queue, start, .. } = &mut self.chunks;
        *start += sent;
        let mut finished = Vec::new();
        while let Some(length) = queue.front().map(Chunk::len)
            && length <= *start
        {
            *start -= length;
            match queue.pop_front() {
                Some(Chunk::Shared(shared, _)) => finished.push(shared),
                Some(Chunk::Block(block)) if !self.had_backlog => spares.keep_block(block),
                _ => {}
            }
        }
        if self.had_backlog && queue.len() < queue.capacity() / 8 {
            queue.shrink_to_fit();
        }
        let sent_but_kept = if self.length.get() == 0 { 0 } else { *start };
        if sent_but_kept != self.sent_but_kept.get() {
            self.sent_but_kept.set(sent_but_kept);
        }
        finished
    }

    /// The memory that an empty buffer takes.
    fn footprint(&self) -> usize {
        let Chunks { queue, tail, .. } = &self.chunks;
        size_of::<Self>() + tail.capacity() + queue.capacity() * size_of::<Chunk>()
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
    pub(super) fn take_buffer(&self, outbox: &Outbox) -> Box<OutBuf> {
        if let Some(buffer) = self.buffers.borrow_mut().pop() {
            self.bytes.update(|bytes| bytes - buffer.footprint());
            return buffer;
        }
        Box::new(OutBuf {
            chunks: Chunks::default(),
            length: outbox.output_tally(),
            sent_but_kept: outbox.sent_but_kept_tally(),
            held: Held::default(),
            quick_room: 0,
            stall: None,
            is_lent: false,
            had_backlog: false,
        })
    }

    /// The buffer must be empty.
    #[inline]
    pub(super) fn keep_buffer(&self, mut buffer: Box<OutBuf>) {
        if buffer.had_backlog {
            return;
        }
        if buffer.chunks.tail.capacity() > BLOCK_SIZES[0] {
            self.keep_block(mem::take(&mut buffer.chunks.tail));
        }
        buffer.chunks.tail.clear();
        buffer.chunks.start = 0;
        if self.reserve(buffer.footprint()) {
            self.buffers.borrow_mut().push(buffer);
        }
    }

    fn take_block(&self, wanted: usize) -> Vec<u8> {
        let class = size_class(wanted);
        let spare = self.blocks[class].borrow_mut().pop();
        let Some(block) = spare else { return Vec::with_capacity(BLOCK_SIZES[class]) };
        self.bytes.update(|bytes| bytes - block.capacity());
        block
    }

    fn keep_block(&self, mut block: Vec<u8>) {
        if self.reserve(block.capacity()) {
            block.clear();
            self.blocks[size_class(block.capacity())].borrow_mut().push(block);
        }
    }

    /// Counts `bytes` more of spares, unless that is too much. Returns whether it did.
    #[inline]
    fn reserve(&self, bytes: usize) -> bool {
        let total = self.bytes.get() + bytes;
        if total <= SPARE_BYTES {
            self.bytes.set(total);
        }
        total <= SPARE_BYTES
    }
}

/// The index of the smallest block size that holds `bytes`. The largest size is chosen only if
/// `bytes` would fill it, so that little of such a block is wasted.
fn size_class(bytes: usize) -> usize {
    let largest = BLOCK_SIZES.len() - 1;
    let most = largest - usize::from(bytes < BLOCK_SIZES[largest]);
    BLOCK_SIZES.partition_point(|&size| size < bytes).min(most)
}
