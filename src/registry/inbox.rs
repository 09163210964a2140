//! What other threads leave for a loop, and the protocol that wakes it.
//!
//! A sender adds its item and sets `PENDING`, both under the lock. If neither flag was set, it
//! then wakes the loop's poll. The loop never sleeps while `PENDING` is set, and clears it only
//! under the lock, as it takes the items.
//!
//! A loop that takes the items may set `AWAKE`, which saves senders the system call. It clears
//! that in `listen` before it sleeps, and wakes its own poll if an item came meanwhile. So each
//! item is either seen before a sleep, or followed by a wake-up. `tests/loom.rs` compiles this
//! file, and checks that.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicUsize, Mutex, MutexGuard, PollWaker, wake_poll};

const PENDING: usize = 1;
const AWAKE: usize = 2;

/// How many items a queue keeps room for after a peak.
const KEPT_CAPACITY: usize = 1024;

/// Gives back most of the room that a queue no longer uses.
#[inline]
pub(crate) fn trim<T>(queue: &mut VecDeque<T>) {
    if queue.capacity() > 4 * KEPT_CAPACITY.max(queue.len()) {
        queue.shrink_to(KEPT_CAPACITY.max(2 * queue.len()));
    }
}

pub(crate) struct Inbox<P> {
    items: Mutex<Items<P>>,
    flags: AtomicUsize,
    /// How many handles could still post.
    senders: AtomicUsize,
    poll_waker: PollWaker,
}

struct Items<P> {
    /// The slots of the tasks that were woken.
    woken: VecDeque<usize>,
    /// `woken[positions[slot]] == slot` if and only if the slot is listed, so the
    /// list has no duplicates and emptying it needs no second pass.
    positions: Vec<u32>,
    posted: VecDeque<P>,
    closed: bool,
}

impl<P> Inbox<P> {
    pub(crate) fn new(poll_waker: PollWaker) -> Self {
        let items = Items {
            woken: VecDeque::new(),
            positions: Vec::new(),
            posted: VecDeque::new(),
            closed: false,
        };
        Self {
            items: Mutex::new(items),
            flags: AtomicUsize::new(0),
            senders: AtomicUsize::new(0),
            poll_waker,
        }
    }

    fn lock(&self) -> MutexGuard<'_, Items<P>> {
        self.items.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets `PENDING` while the lock is held, and wakes the poll if that is needed.
    fn announce(&self, items: MutexGuard<'_, Items<P>>) {
        let flags = self.flags.fetch_or(PENDING, Release);
        drop(items);
        if flags == 0 {
            wake_poll(&self.poll_waker);
        }
    }

    /// Makes senders wake the poll again. The loop calls this before it sleeps or returns.
    #[inline]
    pub(crate) fn listen(&self) {
        let is_awake = self.flags.load(Relaxed) & AWAKE != 0;
        if is_awake && self.flags.fetch_and(!AWAKE, Relaxed) & PENDING != 0 {
            wake_poll(&self.poll_waker);
        }
    }

    /// Makes the loop take a turn.
    #[cold]
    pub(crate) fn interrupt(&self) {
        self.announce(self.lock());
    }

    pub(crate) fn wake(&self, slot: usize) {
        let mut items = self.lock();
        if items.positions.len() <= slot {
            items.positions.resize(slot + 1, 0);
        }
        if items.woken.get(items.positions[slot] as usize) != Some(&slot) {
            items.positions[slot] = items.woken.len() as u32;
            items.woken.push_back(slot);
        }
        self.announce(items);
    }

    /// Hands the item back if the loop has closed.
    pub(crate) fn post(&self, item: P) -> Result<(), P> {
        let mut items = self.lock();
        if items.closed {
            return Err(item);
        }
        items.posted.push_back(item);
        self.announce(items);
        Ok(())
    }

    pub(crate) fn add_sender(&self) {
        self.senders.fetch_add(1, Relaxed);
    }

    pub(crate) fn remove_sender(&self) {
        if self.senders.fetch_sub(1, Release) == 1 {
            self.interrupt();
        }
    }

    #[inline]
    pub(crate) fn is_pending(&self) -> bool {
        self.flags.load(Acquire) & PENDING != 0
    }

    /// Whether an item is waiting, or a sender could still post one.
    pub(crate) fn is_expecting(&self) -> bool {
        // Read the senders first. A sender posts before it is dropped, so its item cannot be
        // missed.
        self.senders.load(Acquire) > 0 || self.is_pending()
    }

    /// Calls `wake` for each woken slot, and moves the posted items to `posted`. A loop that
    /// `stays_awake` must call `listen` before it sleeps.
    pub(crate) fn take(
        &self,
        mut wake: impl FnMut(usize),
        posted: &mut VecDeque<P>,
        stays_awake: bool,
    ) {
        let mut items = self.lock();
        self.flags.store(if stays_awake { AWAKE } else { 0 }, Relaxed);
        for slot in items.woken.drain(..) {
            wake(slot);
        }
        posted.append(&mut items.posted);
        trim(&mut items.woken);
        trim(&mut items.posted);
    }

    /// Refuses further posts, and returns those that were never taken.
    pub(crate) fn close(&self) -> VecDeque<P> {
        let mut items = self.lock();
        items.closed = true;
        std::mem::take(&mut items.posted)
    }
}
