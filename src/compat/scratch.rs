//! Initialised room for readers that take only `&mut [u8]`.
//!
//! tokio and hyper read into memory that is not initialised. Copying what has arrived is cheaper
//! than zeroing all of their buffer for each read, most of which find little or nothing.

use std::cell::Cell;

use crate::event_loop::Handle;

/// The most that one read returns. hyper's buffers stay below this by default.
const LARGEST: usize = 1 << 20;

thread_local! {
    /// For reads with more room than the loop's read buffer has.
    static LARGE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Calls `read` with a buffer of `room` bytes, or of `LARGEST` if that is less.
#[inline]
pub(super) fn with_buffer<R>(el: &Handle, room: usize, read: impl FnOnce(&mut [u8]) -> R) -> R {
    el.outbox().with_read_buffer(|buffer| match buffer.get_mut(..room) {
        Some(buffer) => read(buffer),
        None => with_large_buffer(room.min(LARGEST), read),
    })
}

fn with_large_buffer<R>(room: usize, read: impl FnOnce(&mut [u8]) -> R) -> R {
    // A nested call finds the buffer taken, and makes one of its own.
    let mut buffer = LARGE.take();
    if buffer.is_empty() {
        // The system maps zeroed pages only when they are first written.
        buffer = vec![0; LARGEST];
    }
    let result = read(&mut buffer[..room]);
    LARGE.set(buffer);
    result
}
