//! A disk in memory that can crash, forgetting all that was not synced.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Component, Path};
use std::sync::Arc;

use arrow::buffer::Buffer;
use parking_lot::Mutex;

use super::{Disk, Entry};

#[derive(Debug, Default)]
pub struct MemoryDisk {
    root: Arc<Mutex<Folder>>,
}

#[derive(Clone, Debug)]
enum Node {
    File(Arc<Mutex<File>>),
    Folder(Arc<Mutex<Folder>>),
}

#[derive(Debug, Default)]
struct File {
    bytes: Vec<u8>,
    synced: usize,
}

#[derive(Debug, Default)]
struct Folder {
    names: BTreeMap<String, Node>,
    synced: BTreeMap<String, Node>,
}

impl MemoryDisk {
    pub fn new() -> Self {
        Self::default()
    }

    /// The disk as it is found after a power cut. It shares nothing with `self`, so whatever the dead process still
    /// does to the old disk has no effect on it.
    pub fn after_crash(&self) -> Self {
        Self { root: survivors(&self.root.lock()) }
    }

    /// Flips a bit of the byte at `offset`, modulo the file's length, behind the back of every reader.
    pub fn corrupt(&self, path: &Path, offset: usize) -> io::Result<()> {
        let file = self.file(path)?;
        let bytes = &mut file.lock().bytes;
        let at = offset.checked_rem(bytes.len()).ok_or(ErrorKind::UnexpectedEof)?;
        bytes[at] ^= 1;
        Ok(())
    }

    fn node(&self, path: &Path) -> io::Result<Node> {
        names(path).try_fold(Node::Folder(self.root.clone()), |node, name| match node {
            Node::Folder(folder) => folder.lock().names.get(&name).cloned().ok_or(ErrorKind::NotFound.into()),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        })
    }

    fn file(&self, path: &Path) -> io::Result<Arc<Mutex<File>>> {
        match self.node(path)? {
            Node::File(file) => Ok(file),
            Node::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn folder(&self, path: &Path) -> io::Result<Arc<Mutex<Folder>>> {
        match self.node(path)? {
            Node::Folder(folder) => Ok(folder),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// The folder that holds `path`, and the name within it.
    fn place(&self, path: &Path) -> io::Result<(Arc<Mutex<Folder>>, String)> {
        let (parent, name) = path.parent().zip(names(path).last()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.folder(parent)?, name))
    }

    fn add(&self, path: &Path, node: Node) -> io::Result<()> {
        let (folder, name) = self.place(path)?;
        let names = &mut folder.lock().names;
        if names.contains_key(&name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        names.insert(name, node);
        Ok(())
    }
}

fn names(path: &Path) -> impl Iterator<Item = String> {
    path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(name.to_string_lossy().into_owned()),
        _ => None,
    })
}

fn survivors(folder: &Folder) -> Arc<Mutex<Folder>> {
    let copy = |node: &Node| match node {
        Node::Folder(folder) => Node::Folder(survivors(&folder.lock())),
        Node::File(file) => {
            let file = file.lock();
            Node::File(Arc::new(Mutex::new(File { bytes: file.bytes[..file.synced].to_vec(), synced: file.synced })))
        }
    };
    let names: BTreeMap<_, _> = folder.synced.iter().map(|(name, node)| (name.clone(), copy(node))).collect();
    Arc::new(Mutex::new(Folder { synced: names.clone(), names }))
}

impl Disk for MemoryDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        if self.exists(path)? {
            return self.folder(path).map(drop);
        }
        self.create_dir(path.parent().ok_or(ErrorKind::InvalidInput)?)?;
        self.add(path, Node::Folder(Arc::default()))?;
        self.sync_parent(path)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn Write + Send>> {
        let file = Arc::<Mutex<File>>::default();
        self.add(path, Node::File(file.clone()))?;
        Ok(Box::new(MemoryFile(file)))
    }

    fn read_range(&self, path: &Path, range: Range<u64>) -> io::Result<Buffer> {
        let file = self.file(path)?;
        let bytes = &file.lock().bytes;
        Ok(Buffer::from(bytes.get(range.start as usize..range.end as usize).ok_or(ErrorKind::UnexpectedEof)?))
    }

    fn entry(&self, path: &Path) -> io::Result<Option<Entry>> {
        Ok(self.node(path).ok().map(|node| match node {
            Node::File(file) => Entry::File { bytes: file.lock().bytes.len() as u64 },
            Node::Folder(_) => Entry::Folder,
        }))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        Ok(self.folder(path)?.lock().names.keys().cloned().collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (node, (source, old), (target, new)) = (self.node(from)?, self.place(from)?, self.place(to)?);
        match (&node, self.node(to)) {
            (_, Err(_)) | (Node::File(_), Ok(Node::File(_))) => {}
            _ => return Err(ErrorKind::AlreadyExists.into()),
        }
        source.lock().names.remove(&old);
        target.lock().names.insert(new, node);
        Ok(())
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.add(to, Node::File(self.file(from)?))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if let Ok((folder, name)) = self.place(path) {
            folder.lock().names.remove(&name);
        }
        Ok(())
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        match self.node(path)? {
            Node::Folder(folder) => {
                let folder = &mut *folder.lock();
                folder.synced = folder.names.clone();
            }
            Node::File(file) => {
                let file = &mut *file.lock();
                file.synced = file.bytes.len();
            }
        }
        Ok(())
    }
}

struct MemoryFile(Arc<Mutex<File>>);

impl Write for MemoryFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
