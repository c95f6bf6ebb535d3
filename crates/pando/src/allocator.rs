//! How long freed memory stays with the process.
//!
//! Faulting memory in again can cost a large query more than its own work, so it is kept for a while. But the system
//! counts it against the limit all the same, so near the limit it goes back at once.

use std::sync::Once;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Freed memory is kept for a few times this long.
const PURGE_DELAY_MILLISECONDS: std::ffi::c_long = 5000;
const WATCH_PERIOD: Duration = Duration::from_millis(100);
/// About what the process can take between two looks.
const SUDDEN_BYTES: usize = 512 << 20;

/// Only the first call counts, since the nodes of `pando cluster` share one process.
pub fn keep_within(limit: usize) {
    static WATCHING: Once = Once::new();
    let watch = move || {
        let mut was_tight = None;
        loop {
            let is_tight = pando_node::resident_bytes().unwrap_or(0) + SUDDEN_BYTES > limit / 3 * 2;
            if was_tight.replace(is_tight) != Some(is_tight) {
                let delay = if is_tight { 0 } else { PURGE_DELAY_MILLISECONDS };
                mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, delay);
                mimalloc::collect(is_tight);
            }
            std::thread::sleep(WATCH_PERIOD);
        }
    };
    WATCHING.call_once(|| drop(std::thread::spawn(watch)));
}
