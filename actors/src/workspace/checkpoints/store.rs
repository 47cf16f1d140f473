//! One workspace's objects, each in LZ4, in `packs/`. An empty `roots/HASH` says by its time when that checkpoint was last taken.
//! The first release wrote each object as `objects/HASH`, and those are still read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use relume_base::files::{create_private_folder, ignore_missing, names_in, remove_tree};
use relume_journal::BlobId;
use serde::{Deserialize, Serialize};

use super::pack::{Draft, Extent, Pack, read_extent};

pub const MAX_FILE_BYTES: u64 = 8 << 20;
/// What the last scan found. It is true only while the store has all that it names.
pub const CACHE_FILE: &str = "memo";
pub const PACKS: &str = "packs";
pub const LOOSE_OBJECTS: &str = "objects";
/// A kill could leave objects of the first release here.
const LOOSE_DRAFTS: &str = "incoming";
pub const ROOTS: &str = "roots";
/// Every checkpoint reads each pack's index, so small packs are merged once there are more than this many.
const MOST_SMALL_PACKS: usize = 16;
const SMALL_PACK_BYTES: u64 = 4 << 20;
/// The least that a file takes on disk.
const BLOCK_BYTES: u64 = 4096;

/// A folder's entries, by name. It is stored.
pub type Listing = BTreeMap<Vec<u8>, Node>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    File {
        content: BlobId,
        mode: u32,
    },
    Link(Vec<u8>),
    Folder(BlobId),
    /// It was there and was not copied, so a restore leaves that name alone.
    LeftOut,
}

impl Node {
    pub fn folder(&self) -> Option<BlobId> {
        if let Self::Folder(id) = self { Some(*id) } else { None }
    }
}

pub struct Store {
    pub folder: PathBuf,
    packs: Vec<Pack>,
    has_loose_objects: bool,
    /// The objects that are not yet durable.
    draft: Draft,
    pub added_bytes: u64,
    _lock: Lock,
}

struct Lock(File);

impl Store {
    pub fn open(folder: &Path) -> io::Result<Self> {
        create_private_folder(&folder.join(ROOTS))?;
        let lock = Lock(File::options().append(true).create(true).open(folder.join("lock"))?);
        lock.0.lock()?;
        Ok(Self {
            folder: folder.into(),
            packs: open_packs(folder)?,
            has_loose_objects: folder.join(LOOSE_OBJECTS).exists(),
            draft: Draft::new(&folder.join(PACKS)),
            added_bytes: 0,
            _lock: lock,
        })
    }

    pub fn put(&mut self, bytes: &[u8]) -> io::Result<BlobId> {
        let id = BlobId::of(bytes);
        self.put_hashed(id, bytes)?;
        Ok(id)
    }

    /// `id` must be the hash of `bytes`.
    pub fn put_hashed(&mut self, id: BlobId, bytes: &[u8]) -> io::Result<()> {
        let is_loose = || self.has_loose_objects && self.path(LOOSE_OBJECTS, id).exists();
        if !self.draft.has(id) && self.find(id).is_none() && !is_loose() {
            let compressed = lz4_flex::compress_prepend_size(bytes);
            self.draft.add(id, &compressed)?;
            self.added_bytes += compressed.len() as u64;
        }
        Ok(())
    }

    pub fn put_listing(&mut self, listing: &Listing) -> io::Result<BlobId> {
        self.put(&encode_listing(listing)?)
    }

    pub fn get(&self, id: BlobId) -> io::Result<Vec<u8>> {
        let compressed = match (self.draft.get(id)?, self.find(id)) {
            (Some(compressed), _) => compressed,
            (None, Some((pack, extent))) => read_extent(&File::open(&pack.path)?, extent)?,
            (None, None) => fs::read(self.path(LOOSE_OBJECTS, id)).map_err(|error| match error.kind() {
                ErrorKind::NotFound => io::Error::other("that checkpoint is no longer kept"),
                _ => error,
            })?,
        };
        let size = compressed.first_chunk().map(|size| u64::from(u32::from_le_bytes(*size)));
        if size.is_some_and(|size| size <= 4 * MAX_FILE_BYTES)
            && let Ok(bytes) = lz4_flex::decompress_size_prepended(&compressed)
            && BlobId::of(&bytes) == id
        {
            return Ok(bytes);
        }
        let path = self.find(id).map_or_else(|| self.path(LOOSE_OBJECTS, id), |(pack, _)| pack.path.clone());
        Err(io::Error::other(format!("{} is damaged", path.display())))
    }

    /// A folder that does not exist has an empty listing.
    pub fn listing(&self, id: Option<BlobId>) -> io::Result<Listing> {
        let Some(id) = id else { return Ok(Listing::new()) };
        relume_journal::decode(&self.get(id)?).map_err(io::Error::other)
    }

    /// Makes all that was put durable, and notes that the checkpoint `root` was taken now.
    pub fn commit(&mut self, root: BlobId) -> io::Result<()> {
        let draft = std::mem::replace(&mut self.draft, Draft::new(&self.folder.join(PACKS)));
        let (new_pack, root_file) = (draft.finish()?, self.path(ROOTS, root));
        if new_pack.is_some() || !root_file.exists() {
            // A kill may have come between the naming of its pack and the sync of that name.
            if new_pack.is_none() && !self.packs.is_empty() {
                File::open(self.folder.join(PACKS))?.sync_all()?;
            }
            File::open(&self.folder)?.sync_all()?;
        }
        self.packs.extend(new_pack);
        File::options().append(true).create(true).open(root_file)?.set_modified(SystemTime::now())?;
        let is_small = |pack: &Pack| pack.bytes < SMALL_PACK_BYTES;
        if self.packs.iter().filter(|pack| is_small(pack)).count() > MOST_SMALL_PACKS
            && let Err(error) = self.repack(is_small, |_| true)
        {
            tracing::warn!(%error, "the checkpoint is taken, but its packs could not be merged");
        }
        Ok(())
    }

    /// Keeps the newest checkpoints that fit in `room_bytes`, and the newest two in any case.
    pub fn collect_garbage(&mut self, room_bytes: u64) -> io::Result<()> {
        let taken_at = |id| fs::metadata(self.path(ROOTS, id)).ok()?.modified().ok();
        let mut roots: Vec<_> = self.ids_in(ROOTS).filter_map(|id| Some((taken_at(id)?, id))).collect();
        roots.sort_by_key(|(time, _)| Reverse(*time));
        let (mut kept, mut bytes) = (HashSet::new(), 0);
        for (index, (_, root)) in roots.into_iter().enumerate() {
            if index < 2 || bytes < room_bytes {
                bytes += self.mark(&Node::Folder(root), &mut kept);
            } else {
                fs::remove_file(self.path(ROOTS, root))?;
            }
        }
        let kept: HashSet<_> = kept.into_iter().map(|(id, _)| id).collect();
        for id in self.ids_in(LOOSE_OBJECTS).filter(|id| !kept.contains(id)) {
            fs::remove_file(self.path(LOOSE_OBJECTS, id))?;
        }
        remove_tree(&self.folder.join(LOOSE_DRAFTS))?;
        // These go first, since that needs no room on the disk.
        self.repack(|pack| pack.objects().all(|(id, _)| !kept.contains(&id)), |_| false)?;
        self.repack(|pack| pack.objects().any(|(id, _)| !kept.contains(&id)), |id| kept.contains(&id))
    }

    /// Replaces some packs with one that has the wanted objects of them. They are removed only once it is durable.
    fn repack(
        &mut self,
        is_replaced: impl Fn(&Pack) -> bool,
        is_wanted: impl Fn(BlobId) -> bool,
    ) -> io::Result<()> {
        let mut draft = Draft::new(&self.folder.join(PACKS));
        let mut replaced = Vec::new();
        for pack in self.packs.iter().filter(|pack| is_replaced(pack)) {
            let file = File::open(&pack.path)?;
            for (id, extent) in pack.objects() {
                if is_wanted(id) && !draft.has(id) {
                    draft.add(id, &read_extent(&file, extent)?)?;
                }
            }
            replaced.push(pack.path.clone());
        }
        if replaced.is_empty() {
            return Ok(());
        }
        // If a kill came before the removals last time, the new pack can have the name of an old one.
        let new_path = draft.finish()?.map(|pack| pack.path);
        for path in replaced.iter().filter(|path| Some(*path) != new_path.as_ref()) {
            fs::remove_file(path)?;
        }
        self.packs = open_packs(&self.folder)?;
        Ok(())
    }

    fn find(&self, id: BlobId) -> Option<(&Pack, Extent)> {
        self.packs.iter().find_map(|pack| Some((pack, pack.find(id)?)))
    }

    /// Returns the bytes that were not marked before. A file can have the same id as a listing, so `kept` says which it is.
    fn mark(&self, node: &Node, kept: &mut HashSet<(BlobId, bool)>) -> u64 {
        let (id, is_folder) = match node {
            Node::File { content, .. } => (*content, false),
            Node::Folder(id) => (*id, true),
            Node::Link(_) | Node::LeftOut => return 0,
        };
        if !kept.insert((id, is_folder)) {
            return 0;
        }
        let inside = self.listing(node.folder()).unwrap_or_default();
        let bytes_inside: u64 = inside.values().map(|node| self.mark(node, kept)).sum();
        match self.find(id) {
            Some((_, extent)) => extent.length + bytes_inside,
            None => bytes_on_disk(&self.path(LOOSE_OBJECTS, id)) + bytes_inside,
        }
    }

    fn ids_in(&self, kind: &str) -> impl Iterator<Item = BlobId> {
        names_in(&self.folder.join(kind)).filter_map(|name| name.parse().ok())
    }

    fn path(&self, kind: &str, id: BlobId) -> PathBuf {
        self.folder.join(kind).join(id.to_string())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A child between fork and exec may share the descriptor.
        let _ = self.0.unlock();
    }
}

/// A pack whose index is damaged is of no use. It is removed, so that the next checkpoint copies its files again.
fn open_packs(store: &Path) -> io::Result<Vec<Pack>> {
    let mut packs = Vec::new();
    let entries = match fs::read_dir(store.join(PACKS)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(packs),
        listed => listed?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_name().to_string_lossy().parse::<BlobId>().is_err() {
            continue;
        }
        match Pack::open(entry.path()) {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                tracing::error!(
                    "{} is damaged, and the checkpoints that need it are lost",
                    entry.path().display()
                );
                ignore_missing(fs::remove_file(store.join(CACHE_FILE)))?;
                fs::remove_file(entry.path())?;
            }
            opened => packs.push(opened?),
        }
    }
    Ok(packs)
}

pub fn encode_listing(listing: &Listing) -> io::Result<Vec<u8>> {
    relume_journal::encode(listing).map_err(io::Error::other)
}

pub fn bytes_on_disk(path: &Path) -> u64 {
    path.symlink_metadata().map_or(0, |file| file.len().next_multiple_of(BLOCK_BYTES))
}
