//! Bounds on what input can make a reader hold. With compression, a few bytes that are sent can stand for many.

use pando_types::{Error, Result, error, fail};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For one value of a binary format, or one row of a text format.
    pub value_bytes: usize,
    /// For one compressed frame, before and after it is decompressed. Clients frame at most a block at a time.
    pub frame_bytes: usize,
    /// For one block whose size the sender chose.
    pub block_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { value_bytes: 512 << 20, frame_bytes: 512 << 20, block_bytes: usize::MAX }
    }
}

impl Limits {
    pub(crate) fn check_frame(&self, bytes: usize) -> Result<()> {
        if bytes > self.frame_bytes {
            fail!(
                TOO_MANY_BYTES,
                "A compressed frame holds more than {} bytes, which is max_frame_size",
                self.frame_bytes
            );
        }
        Ok(())
    }

    pub(crate) fn value_is_too_large(&self) -> Error {
        error!(TOO_LARGE_STRING_SIZE, "A value takes more than {} bytes, which is max_value_size", self.value_bytes)
    }

    pub(crate) fn block_is_too_large(&self) -> Error {
        error!(
            MEMORY_LIMIT_EXCEEDED,
            "A block takes more than {} bytes, which is all that max_server_memory_usage leaves for one. \
             Send fewer rows in each block",
            self.block_bytes
        )
    }
}
