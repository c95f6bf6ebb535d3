//! The two layers of compression that a body can have: HTTP's own, and within it, ClickHouse's frames.

use std::io::{BufRead, Read, Write};

use bytes::Bytes;
use flate2::write::{GzEncoder, ZlibEncoder};
use futures::StreamExt;
use pando_formats::protocol::{FrameReader, Method, write_frames};
use pando_formats::{ByteStream, Limits, read_on_thread};
use pando_types::{Error, ErrorCode, Result, fail};

const CHUNK_BYTES: usize = 256 << 10;

/// A request's body as it was before compression.
pub fn decoded(body: ByteStream, encoding: Option<&str>, framed: bool, limits: Limits) -> Result<ByteStream> {
    let encoding = encoding.unwrap_or("identity").to_ascii_lowercase();
    match encoding.as_str() {
        "identity" | "" if !framed => return Ok(body),
        "identity" | "" | "gzip" | "deflate" | "zstd" | "lz4" => {}
        other => fail!(NOT_IMPLEMENTED, "Content-Encoding {other} is not supported. Use gzip, deflate, zstd or lz4"),
    }
    let chunks = read_on_thread(body, move |mut body, emit| {
        if body.fill_buf()?.is_empty() {
            return Ok(());
        }
        let mut input: Box<dyn Read> = match encoding.as_str() {
            "gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
            "deflate" => Box::new(flate2::bufread::ZlibDecoder::new(body)),
            "zstd" => Box::new(zstd::Decoder::with_buffer(body)?),
            "lz4" => Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(body))),
            _ => Box::new(body),
        };
        if framed {
            input = Box::new(FrameReader::new(std::io::BufReader::new(input), &limits));
        }
        loop {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            match input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk).map_err(Error::from) {
                Ok(0) => return Ok(()),
                Ok(_) => emit(Bytes::from(chunk))?,
                Err(error) if error.code != ErrorCode::SYSTEM_ERROR => return Err(error),
                Err(error) => {
                    fail!(CANNOT_DECOMPRESS, "Cannot decompress the request as {encoding}: {}", error.message)
                }
            }
        }
    });
    Ok(chunks.fuse().boxed())
}

/// Clients send a frame for each block, and the decoder reports the end of each as the end of its input.
struct Lz4Frames<R: BufRead>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let length = self.0.read(out)?;
            if length > 0 || out.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
        }
    }
}

/// Compresses a reply, chunk by chunk.
#[derive(Default)]
pub struct Compressor {
    pub framed: bool,
    encoder: Option<Encoder>,
}

enum Encoder {
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Gzip(GzEncoder<Vec<u8>>),
    Deflate(ZlibEncoder<Vec<u8>>),
}

impl Compressor {
    /// Picks the best encoding that the client accepts, and gives its name.
    pub fn choose(&mut self, accepted: &str) -> Option<&'static str> {
        let accepts = |name: &&str| {
            accepted.split(',').any(|entry| entry.trim().split(';').next() == Some(name) && !entry.ends_with("q=0"))
        };
        let (name, level) = (["zstd", "gzip", "deflate"].into_iter().find(accepts)?, flate2::Compression::fast());
        self.encoder = Some(match name {
            "zstd" => Encoder::Zstd(zstd::Encoder::new(Vec::new(), 1).ok()?),
            "gzip" => Encoder::Gzip(GzEncoder::new(Vec::new(), level)),
            _ => Encoder::Deflate(ZlibEncoder::new(Vec::new(), level)),
        });
        Some(name)
    }

    /// What to send for `bytes`. The client can decode all of them from it.
    pub fn compress(&mut self, mut bytes: Vec<u8>, is_last: bool) -> Result<Bytes> {
        if self.framed {
            write_frames(&std::mem::take(&mut bytes), Method::Lz4, &mut bytes)?;
        }
        macro_rules! pass_through {
            ($encoder:ident, $finish:ident) => {{
                $encoder.write_all(&bytes)?;
                if is_last { $encoder.$finish() } else { $encoder.flush() }?;
                std::mem::take($encoder.get_mut())
            }};
        }
        Ok(Bytes::from(match &mut self.encoder {
            None => bytes,
            Some(Encoder::Zstd(encoder)) => pass_through!(encoder, do_finish),
            Some(Encoder::Gzip(encoder)) => pass_through!(encoder, try_finish),
            Some(Encoder::Deflate(encoder)) => pass_through!(encoder, try_finish),
        }))
    }
}
