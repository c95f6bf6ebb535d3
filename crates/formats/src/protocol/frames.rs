//! ClickHouse's compressed frames, which the native protocol and HTTP's `compress=1` share.
//!
//! | Bytes | Content |
//! |---|---|
//! | 0..16 | CityHash128 (version 1.0.2) of all that follows |
//! | 16 | the method |
//! | 17..21 | the size from byte 16 on |
//! | 21..25 | the size once decompressed |

use std::io::{self, BufRead, Read};

use pando_types::{Result, error, fail};
use rayon::prelude::*;

use crate::Limits;
use crate::binary::ReadExt;
use crate::blocking::read_buffered;

const HEADER_BYTES: usize = 9;
const WRITTEN_FRAME_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    None = 0x02,
    Lz4 = 0x82,
    Zstd = 0x90,
}

fn checksum(frame: &[u8]) -> [u8; 16] {
    cityhash_rs::cityhash_102_128(frame).rotate_left(64).to_le_bytes()
}

pub fn write_frames(bytes: &[u8], method: Method, out: &mut Vec<u8>) -> Result<()> {
    let frame = |plain: &[u8]| -> Result<Vec<u8>> {
        let payload = match method {
            Method::None => plain.to_vec(),
            Method::Lz4 => lz4_flex::block::compress(plain),
            Method::Zstd => zstd::bulk::compress(plain, 1)?,
        };
        let sizes = [HEADER_BYTES + payload.len(), plain.len()].map(|size| (size as u32).to_le_bytes());
        Ok([&[method as u8][..], sizes.as_flattened(), &payload].concat())
    };
    // A single frame is made on this thread.
    for frame in bytes.par_chunks(WRITTEN_FRAME_BYTES).map(frame).collect::<Result<Vec<_>>>()? {
        out.extend(checksum(&frame));
        out.extend_from_slice(&frame);
    }
    Ok(())
}

/// Reads the next frame only when asked for a byte beyond the last, so other data may follow the frames.
pub struct FrameReader<R> {
    input: R,
    plain: Vec<u8>,
    position: usize,
    limits: Limits,
}

impl<R: BufRead> FrameReader<R> {
    pub fn new(input: R, limits: &Limits) -> Self {
        Self { input, plain: Vec::new(), position: 0, limits: *limits }
    }

    pub fn is_between_frames(&self) -> bool {
        self.position == self.plain.len()
    }

    fn next_frame(&mut self) -> Result<Vec<u8>> {
        let (expected, method) = (self.input.array::<16>()?, self.input.byte()?);
        let Some(method) = [Method::None, Method::Lz4, Method::Zstd].into_iter().find(|known| *known as u8 == method)
        else {
            fail!(UNKNOWN_COMPRESSION_METHOD, "A compressed frame has the unknown method {method:#04x}");
        };
        let sizes = [self.input.array::<4>()?, self.input.array()?];
        let [size, plain_size] = sizes.map(|size| u32::from_le_bytes(size) as usize);
        if size < HEADER_BYTES {
            fail!(CANNOT_DECOMPRESS, "A compressed frame is shorter than its header");
        }
        self.limits.check_frame(size.max(plain_size))?;
        let frame = [&[method as u8][..], sizes.as_flattened(), &self.input.exactly(size - HEADER_BYTES)?].concat();
        if checksum(&frame) != expected {
            fail!(CHECKSUM_DOESNT_MATCH, "A compressed frame fails its checksum");
        }
        let payload = &frame[HEADER_BYTES..];
        let plain = match method {
            Method::None => Some(payload.to_vec()),
            Method::Lz4 => lz4_flex::block::decompress(payload, plain_size).ok(),
            Method::Zstd => zstd::bulk::decompress(payload, plain_size).ok(),
        };
        plain
            .filter(|plain| plain.len() == plain_size)
            .ok_or_else(|| error!(CANNOT_DECOMPRESS, "A frame cannot be decompressed"))
    }
}

impl<R: BufRead> BufRead for FrameReader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.is_between_frames() && !self.input.at_end()? {
            (self.plain, self.position) = (self.next_frame()?, 0);
        }
        Ok(&self.plain[self.position..])
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount;
    }
}

impl<R: BufRead> Read for FrameReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        read_buffered(self, out)
    }
}
