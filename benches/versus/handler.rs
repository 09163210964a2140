//! The handler of the latency rows, which every server of theirs calls.

use std::time::{Duration, Instant};

/// The length of a request. Its first four bytes say for how many microseconds the handler
/// computes. The reply is a copy of it.
pub const REQUEST: usize = 16;

/// Keeps the processor busy for as long as `request` says.
pub fn compute(request: &[u8]) {
    let micros = u32::from_le_bytes(*request.first_chunk().unwrap());
    if micros > 0 {
        let end = Instant::now() + Duration::from_micros(micros.into());
        while Instant::now() < end {}
    }
}
