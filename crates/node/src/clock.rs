//! Wall-clock times as `DateTime` columns and stored records hold them.

use std::time::{SystemTime, UNIX_EPOCH};

pub fn unix_seconds(time: SystemTime) -> u32 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as u32)
}

pub fn unix_now() -> u32 {
    unix_seconds(SystemTime::now())
}
