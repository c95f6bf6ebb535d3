//! Numbers, dates and times, one kind at a time, for loops that know their type.

mod read;
mod write;

pub use read::*;
pub use write::*;

/// Eight of the digit 0.
const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

static POWERS_OF_TEN: [i128; 39] = {
    let (mut powers, mut at) = ([1; 39], 1);
    while at < powers.len() {
        powers[at] = 10 * powers[at - 1];
        at += 1;
    }
    powers
};

/// Turns a UUID's bytes as written into its bytes as held, and back.
pub fn swap_uuid_halves(bytes: [u8; 16]) -> [u8; 16] {
    u128::from_be_bytes(bytes).rotate_left(64).to_be_bytes()
}
