//! What a part says about itself: its blocks, their checksums, and its indexes.
//!
//! A small part is one file: blocks, then this description, then a footer. A large part is a folder with a file of
//! blocks for each column and skip index, named by its id, and a file `meta` with the description and the footer.
//!
//! | Footer bytes | Content |
//! |---|---|
//! | 0..8 | the description's length |
//! | 8..12 | the description's CRC-32, starting from the format version |
//! | 12..16 | the format version |
//! | 16..24 | `PANDOPRT` |

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use pando_types::{DataType, Result, Value, error, fail};
use serde::{Deserialize, Serialize};

use crate::index::Stats;
use crate::ttl::Expiry;
use crate::{ColumnId, Disk, Entry};

pub const META_FILE: &str = "meta";
const MAGIC: [u8; 8] = *b"PANDOPRT";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Footer {
    length: u64,
    checksum: u32,
    version: u32,
    magic: [u8; 8],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Meta {
    pub partition_id: String,
    pub partition_value: Vec<Value>,
    pub file_per_column: bool,
    /// The first row of each granule, then the number of rows.
    pub granule_starts: Vec<u64>,
    /// The first granule of each block, then the number of granules. Every column is cut in the same places.
    pub block_starts: Vec<u32>,
    /// The primary index: the sorting key of each granule's first row, then that of the part's last row.
    pub marks: Vec<Vec<Value>>,
    pub columns: BTreeMap<ColumnId, StoredColumn>,
    /// A skip index has one extent for each block.
    pub indexes: BTreeMap<ColumnId, Vec<Extent>>,
    pub expiry: Expiry,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredColumn {
    pub ty: DataType,
    pub blocks: Vec<Extent>,
    pub granules: Vec<Stats>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub length: u32,
    pub checksum: u32,
    /// The size of the values before encoding.
    pub plain_bytes: u64,
}

impl Meta {
    pub fn rows(&self) -> u64 {
        self.granule_starts[self.granules()]
    }

    pub fn granules(&self) -> usize {
        self.granule_starts.len() - 1
    }

    pub fn granules_of(&self, block: usize) -> Range<usize> {
        self.block_starts[block] as usize..self.block_starts[block + 1] as usize
    }

    pub fn block_of(&self, granule: usize) -> usize {
        self.block_starts.partition_point(|&start| start as usize <= granule) - 1
    }

    pub fn rows_in(&self, granules: Range<usize>) -> usize {
        (self.granule_starts[granules.end] - self.granule_starts[granules.start]) as usize
    }

    /// The extents of each column and skip index.
    pub fn streams(&self) -> impl Iterator<Item = (ColumnId, &[Extent])> {
        let columns = self.columns.iter().map(|(id, column)| (id, &column.blocks));
        columns.chain(&self.indexes).map(|(id, extents)| (*id, extents.as_slice()))
    }

    /// Whether its lists fit one another, as readers take for granted.
    fn is_consistent(&self) -> bool {
        let (Some(0), Some(0), Some(&granules)) =
            (self.granule_starts.first(), self.block_starts.first(), self.block_starts.last())
        else {
            return false;
        };
        let (granules, blocks) = (granules as usize, self.block_starts.len() - 1);
        self.granules() == granules
            && self.granule_starts.is_sorted()
            && self.block_starts.is_sorted()
            && self.marks.len() == granules + usize::from(granules > 0)
            && self.marks.iter().all(|mark| mark.len() == self.marks[0].len())
            && self.columns.values().all(|column| column.granules.len() == granules)
            && self.streams().all(|(_, extents)| extents.len() == blocks)
            && self
                .streams()
                .flat_map(|(_, extents)| extents)
                .all(|it| it.offset.checked_add(it.length.into()).is_some())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = postcard::to_vec(self).expect("a part's description can be serialised");
        let footer =
            Footer { length: bytes.len() as u64, checksum: checksum(VERSION, &bytes), version: VERSION, magic: MAGIC };
        bytes.extend_from_slice(bytemuck::bytes_of(&footer));
        bytes
    }

    /// Reads the description at the end of a file, and says how many bytes it takes there.
    pub fn read(disk: &dyn Disk, path: &Path) -> Result<(Self, u64)> {
        let damaged = |problem| error!(CORRUPTED_DATA, "Part {} is damaged: {problem}", path.display());
        let Some(Entry::File { bytes: size }) = disk.entry(path)? else { return Err(damaged("it has no description")) };
        let end = size.checked_sub(size_of::<Footer>() as u64).ok_or_else(|| damaged("it is cut short"))?;
        let footer: Footer = bytemuck::pod_read_unaligned(&disk.read_range(path, end..size)?);
        if footer.magic != MAGIC {
            return Err(damaged("it does not end as a Pando part does"));
        }
        let start = end.checked_sub(footer.length).ok_or_else(|| damaged("it is cut short"))?;
        let bytes = disk.read_range(path, start..end)?;
        if checksum(footer.version, &bytes) != footer.checksum {
            fail!(CHECKSUM_DOESNT_MATCH, "Part {} is damaged: its description fails its checksum", path.display());
        }
        if footer.version != VERSION {
            fail!(
                UNKNOWN_FORMAT_VERSION,
                "Part {} has format version {}; this build reads {VERSION}",
                path.display(),
                footer.version
            );
        }
        let meta = postcard::from_bytes(&bytes).ok().filter(Self::is_consistent);
        Ok((meta.ok_or_else(|| damaged("its description cannot be read"))?, size - start))
    }
}

/// It covers the version, so that a flipped bit there is repaired as damage, and not refused as a newer format.
pub fn checksum(version: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(version);
    hasher.update(bytes);
    hasher.finalize()
}

pub fn stream_file(id: ColumnId) -> String {
    format!("{}.blocks", id.0)
}
