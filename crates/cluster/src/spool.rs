//! Rows that wait on the sender's disk for a shard that is down.
//!
//! What a Distributed insert sends to one shard is a [`Parcel`] of frames. It is kept until the shard has confirmed it,
//! so that it can be sent again to another replica or, failing that, left in the [`Spool`].
//!
//! | path | holds |
//! |---|---|
//! | `drafts/` | Large parcels on their first way out. It is emptied at each start. |
//! | `DESTINATION/N.bin` | A magic number, the version and its complement, then frames, each after its length and CRC-32, then an empty one. |
//! | `DESTINATION/N.expected` | Nothing. It shows that `N.bin` existed, so that its loss does not pass in silence. |
//! | `DESTINATION/N.answered` | The same, once the client has been told of its success. |
//! | `DESTINATION/broken/` | Files that cannot be delivered. They are never deleted. |

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use pando_coordination::{escape, unescape};
use pando_types::{Error, Result, error, fail};
use parking_lot::Mutex;

const MAGIC: &[u8; 8] = b"PandoSpl";
const VERSION: u8 = 1;
const DRAFTS: &str = "drafts";
const BROKEN: &str = "broken";
/// A parcel that outgrows this moves from memory to a draft, which is not synced.
const MEMORY_BYTES: u64 = 64 << 20;

pub type FrameIter = Box<dyn Iterator<Item = Result<Bytes>> + Send>;

/// All methods block on the disk, except those that only look at the lists.
pub struct Spool {
    folder: PathBuf,
    lists: Mutex<Lists>,
}

#[derive(Default)]
struct Lists {
    next: u64,
    waiting: BTreeMap<u64, Spooled>,
    /// The number of files and their bytes, by destination.
    broken: BTreeMap<String, (u64, u64)>,
}

#[derive(Clone, Debug)]
pub struct Spooled {
    pub number: u64,
    pub destination: String,
    pub bytes: u64,
    pub answered: bool,
}

/// Frames that are not empty, in order.
pub struct Parcel {
    frames: Vec<Bytes>,
    bytes: u64,
    draft_path: PathBuf,
    draft: Option<File>,
}

impl Spool {
    pub fn open(folder: PathBuf) -> Result<Arc<Spool>> {
        let spool = Spool { folder, lists: Mutex::default() };
        if spool.folder.join(DRAFTS).exists() {
            fs::remove_dir_all(spool.folder.join(DRAFTS))?;
        }
        for name in names_in(&spool.folder)? {
            spool.load(&unescape(&name))?;
        }
        Ok(Arc::new(spool))
    }

    fn load(&self, destination: &str) -> Result<()> {
        let folder = self.folder_of(destination);
        let numbered = |name: &String| name.split_once('.')?.0.parse::<u64>().ok();
        let (names, broken) = (names_in(&folder)?, names_in(&folder.join(BROKEN))?);
        for name in &broken {
            self.count_broken(destination, fs::metadata(folder.join(BROKEN).join(name))?.len());
        }
        let numbers = std::collections::BTreeSet::from_iter(names.iter().filter_map(numbered));
        let highest = numbers.iter().copied().chain(broken.iter().filter_map(numbered)).max();
        let next = self.lists.lock().next.max(highest.map_or(0, |highest| highest + 1));
        self.lists.lock().next = next;
        for number in numbers {
            let mut file = Spooled { number, destination: destination.to_owned(), bytes: 0, answered: false };
            file.answered = self.path(&file, "answered").exists();
            // One that is missing stays on the list, to be reported like any other that cannot be read.
            file.bytes = fs::metadata(self.path(&file, "bin")).map_or(0, |found| found.len());
            self.lists.lock().waiting.insert(number, file);
        }
        Ok(())
    }

    pub fn folder_of(&self, destination: &str) -> PathBuf {
        self.folder.join(escape(destination))
    }

    fn path(&self, file: &Spooled, extension: &str) -> PathBuf {
        self.folder_of(&file.destination).join(format!("{}.{extension}", file.number))
    }

    fn take_number(&self) -> u64 {
        let mut lists = self.lists.lock();
        lists.next += 1;
        lists.next - 1
    }

    pub fn new_parcel(&self) -> Parcel {
        let draft_path = self.folder.join(DRAFTS).join(self.take_number().to_string());
        Parcel { frames: Vec::new(), bytes: 0, draft_path, draft: None }
    }

    /// Stores a parcel durably, unless the spool would then hold more than `limit` bytes.
    pub fn keep(&self, parcel: &Parcel, destination: &str, limit: u64) -> Result<Spooled> {
        let held: u64 = self.lists.lock().waiting.values().map(|file| file.bytes).sum();
        if held + parcel.bytes > limit {
            fail!(
                DISTRIBUTED_TOO_MANY_PENDING_BYTES,
                "{destination} is down, and {held} bytes already wait on this disk. The table's bytes_to_throw_insert is {limit}"
            )
        }
        let mut file =
            Spooled { number: self.take_number(), destination: destination.to_owned(), bytes: 0, answered: false };
        let (folder, draft) = (self.folder_of(destination), self.new_parcel());
        fs::create_dir_all(&folder)?;
        let mut out = draft.create_draft()?;
        parcel
            .frames()
            .try_for_each(|frame| Ok::<_, Error>(write_frame(&mut out, &frame?)?))
            .and_then(|()| {
                write_frame(&mut out, &[])?;
                out.sync_all()?;
                Ok(fs::rename(&draft.draft_path, self.path(&file, "bin"))?)
            })
            .inspect_err(|_| drop(fs::remove_file(&draft.draft_path)))?;
        file.bytes = out.metadata()?.len();
        File::create(self.path(&file, "expected"))?;
        // The folders above may be new as well.
        folder
            .ancestors()
            .take(4)
            .filter(|above| above.is_dir())
            .try_for_each(|above| File::open(above)?.sync_all())?;
        self.lists.lock().waiting.insert(file.number, file.clone());
        Ok(file)
    }

    /// Not synced: a power cut within moments of the answer may leave it in doubt, as for any insert.
    pub fn mark_answered(&self, file: &Spooled) {
        if fs::rename(self.path(file, "expected"), self.path(file, "answered")).is_ok() {
            self.lists.lock().waiting.entry(file.number).and_modify(|file| file.answered = true);
        }
    }

    /// Oldest first.
    pub fn waiting(&self) -> Vec<Spooled> {
        self.lists.lock().waiting.values().cloned().collect()
    }

    /// The number of files that were set aside and their bytes, by destination.
    pub fn broken(&self) -> BTreeMap<String, (u64, u64)> {
        self.lists.lock().broken.clone()
    }

    /// A file that is missing, cut short or changed gives an error of the kind `Damaged`.
    pub fn frames(&self, file: &Spooled) -> FrameIter {
        read_frames(self.path(file, "bin"), true)
    }

    pub fn remove(&self, file: &Spooled) -> Result<()> {
        self.remove_markers(file)?;
        remove_if_present(&self.path(file, "bin"))?;
        self.lists.lock().waiting.remove(&file.number);
        Ok(())
    }

    /// Moves a file to `broken/`. One that is missing is stood in for by an empty one.
    pub fn set_aside(&self, file: &Spooled) -> Result<PathBuf> {
        let folder = self.folder_of(&file.destination).join(BROKEN);
        let (from, to) = (self.path(file, "bin"), folder.join(format!("{}.bin", file.number)));
        fs::create_dir_all(&folder)?;
        if from.exists() { fs::rename(from, &to) } else { File::create(&to).map(drop) }?;
        self.count_broken(&file.destination, file.bytes);
        self.remove(file).map(|()| to)
    }

    fn remove_markers(&self, file: &Spooled) -> io::Result<()> {
        ["expected", "answered"].iter().try_for_each(|marker| remove_if_present(&self.path(file, marker)))
    }

    fn count_broken(&self, destination: &str, bytes: u64) {
        let mut lists = self.lists.lock();
        let (files, total) = lists.broken.entry(destination.to_owned()).or_default();
        (*files, *total) = (*files + 1, *total + bytes);
    }
}

impl Parcel {
    /// Whether adding a frame of this size would wait for the disk.
    pub fn spills_at(&self, bytes: usize) -> bool {
        self.bytes + bytes as u64 > MEMORY_BYTES
    }

    pub fn push(&mut self, frame: Bytes) -> Result<()> {
        if self.draft.is_none() && self.spills_at(frame.len()) {
            self.draft = Some(self.create_draft()?);
        }
        self.bytes += frame.len() as u64;
        self.frames.push(frame);
        match &mut self.draft {
            Some(draft) => Ok(self.frames.drain(..).try_for_each(|frame| write_frame(draft, &frame))?),
            None => Ok(()),
        }
    }

    pub fn frames(&self) -> FrameIter {
        match self.draft {
            Some(_) => read_frames(self.draft_path.clone(), false),
            None => Box::new(self.frames.clone().into_iter().map(Ok)),
        }
    }

    fn create_draft(&self) -> io::Result<File> {
        self.draft_path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut draft = File::create(&self.draft_path)?;
        draft.write_all(&[&MAGIC[..], &[VERSION, !VERSION]].concat()).map(|()| draft)
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if self.draft.is_some() {
            drop(fs::remove_file(&self.draft_path));
        }
    }
}

fn write_frame(file: &mut File, frame: &[u8]) -> io::Result<()> {
    let length = u32::try_from(frame.len()).map_err(io::Error::other)?;
    file.write_all(&[length.to_le_bytes(), crc32fast::hash(frame).to_le_bytes()].concat())?;
    file.write_all(frame)
}

/// A `sealed` file ends with an empty frame; a draft just ends.
fn read_frames(path: PathBuf, sealed: bool) -> FrameIter {
    let mut reader: Option<BufReader<File>> = None;
    let mut next = move || -> io::Result<Option<Bytes>> {
        let invalid = |problem| io::Error::new(io::ErrorKind::InvalidData, problem);
        let reader = match &mut reader {
            Some(reader) => reader,
            None => {
                let (reader, mut start) = (reader.insert(BufReader::new(File::open(&path)?)), [0; MAGIC.len() + 2]);
                reader.read_exact(&mut start)?;
                match start {
                    [magic @ .., version, complement] if magic != *MAGIC || version != !complement => {
                        return Err(invalid("it does not start as a spool file does"));
                    }
                    [.., VERSION, _] => reader,
                    [.., version, _] => fail!(
                        UNKNOWN_FORMAT_VERSION,
                        "{} has format version {version}, and this Pando reads {VERSION}",
                        path.display()
                    ),
                }
            }
        };
        let mut head = [[0; 4]; 2];
        match reader.read_exact(head.as_flattened_mut()) {
            Err(error) if !sealed && error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            other => other?,
        }
        let [length, checksum] = head.map(u32::from_le_bytes);
        let mut frame = Vec::new();
        if reader.take(length.into()).read_to_end(&mut frame)? < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if crc32fast::hash(&frame) != checksum {
            return Err(invalid("it fails its checksum"));
        }
        Ok((length > 0).then(|| frame.into()))
    };
    Box::new(
        std::iter::from_fn(move || {
            let damage = |cause: io::Error| match cause.kind() {
                io::ErrorKind::NotFound => error!(CORRUPTED_DATA, "The file is missing"),
                io::ErrorKind::UnexpectedEof => error!(CORRUPTED_DATA, "The file is cut short"),
                io::ErrorKind::InvalidData => error!(CHECKSUM_DOESNT_MATCH, "The file is damaged: {cause}"),
                _ => cause.into(),
            };
            next().map_err(damage).transpose()
        })
        .fuse(),
    )
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
