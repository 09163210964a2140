//! The process's loops by number, so that any thread can reach their inboxes.

mod inbox;

/// The primitives that `inbox` uses. The loom test replaces this module with loom's.
mod sync {
    pub(super) use crate::sys::PollWaker;
    pub(super) use std::sync::atomic::AtomicUsize;
    pub(super) use std::sync::{Mutex, MutexGuard};

    pub(super) fn wake_poll(poll_waker: &PollWaker) {
        if let Err(error) = poll_waker.wake() {
            log::error!("could not wake the event loop: {error}");
        }
    }
}

use std::collections::btree_map::{BTreeMap, Entry};
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

pub(crate) use inbox::trim;

/// How many bits of a task's waker hold the number of its loop.
pub(crate) const LOOP_BITS: u32 = usize::BITS / 4;
pub(crate) const MAX_LOOPS: usize = 1 << LOOP_BITS;

/// A closure from another thread, and where it was posted.
pub(crate) type Posted = (Box<dyn FnOnce() + Send>, &'static Location<'static>);
pub(crate) type Inbox = inbox::Inbox<Posted>;

/// Loops are spread over many locks, on cache lines of their own, so that threads which wake
/// different loops do not contend.
#[repr(align(128))]
struct Shard(RwLock<BTreeMap<usize, Arc<Inbox>>>);

static SHARDS: [Shard; 64] = [const { Shard(RwLock::new(BTreeMap::new())) }; 64];
/// An id is used again only after all the others, so that a dropped loop's wakers do not reach
/// the next loop.
static NEXT_ID: AtomicUsize = AtomicUsize::new(0);

fn shard(loop_id: usize) -> &'static RwLock<BTreeMap<usize, Arc<Inbox>>> {
    &SHARDS[loop_id % SHARDS.len()].0
}

pub(crate) fn register(inbox: Arc<Inbox>) -> io::Result<usize> {
    for _ in 0..MAX_LOOPS {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed) % MAX_LOOPS;
        let mut inboxes = shard(id).write().unwrap_or_else(PoisonError::into_inner);
        if let Entry::Vacant(entry) = inboxes.entry(id) {
            entry.insert(inbox);
            return Ok(id);
        }
    }
    let message = format!("a process can have {MAX_LOOPS} event loops at a time");
    Err(io::Error::new(ErrorKind::QuotaExceeded, message))
}

pub(crate) fn unregister(loop_id: usize) {
    shard(loop_id).write().unwrap_or_else(PoisonError::into_inner).remove(&loop_id);
}

#[cold]
pub(crate) fn wake(loop_id: usize, slot: usize) {
    let inboxes = shard(loop_id).read().unwrap_or_else(PoisonError::into_inner);
    if let Some(inbox) = inboxes.get(&loop_id) {
        inbox.wake(slot);
    }
}
