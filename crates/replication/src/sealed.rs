//! Values at rest: a replica's saved state, the log's snapshot, a node's answers.
//!
//! | bytes | field |
//! |---|---|
//! | 8 | magic, which names what is inside |
//! | 1 | format version |
//! | 4 | CRC-32 of the rest, starting from the version |
//! | … | the value in postcard, compressed with LZ4 |

use pando_storage::checksum;
use pando_types::{Result, error, fail};
use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u8 = 1;

pub fn seal(magic: &[u8; 8], value: &impl Serialize) -> Result<Vec<u8>> {
    let plain = postcard::to_vec(value).map_err(|cause| error!(LOGICAL_ERROR, "Cannot encode a value: {cause}"))?;
    let body = lz4_flex::block::compress_prepend_size(&plain);
    Ok([magic.as_slice(), &[VERSION], &checksum(VERSION.into(), &body).to_le_bytes(), &body].concat())
}

pub fn unseal<T: DeserializeOwned>(magic: &[u8; 8], bytes: &[u8]) -> Result<T> {
    let kind = magic.escape_ascii();
    let Some(&[version, a, b, c, d, ref body @ ..]) = bytes.strip_prefix(magic) else {
        fail!(CORRUPTED_DATA, "The data does not start with {kind}")
    };
    if checksum(version.into(), body).to_le_bytes() != [a, b, c, d] {
        fail!(CHECKSUM_DOESNT_MATCH, "{kind} fails its checksum")
    }
    if version != VERSION {
        fail!(UNKNOWN_FORMAT_VERSION, "{kind} has format version {version}, and this Pando reads {VERSION}")
    }
    let value =
        lz4_flex::block::decompress_size_prepended(body).ok().and_then(|plain| postcard::from_bytes(&plain).ok());
    value.ok_or_else(|| error!(CORRUPTED_DATA, "{kind} cannot be decoded"))
}
