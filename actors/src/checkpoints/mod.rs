//! Copies of a workspace's files, kept by content in relume's home. Everything here blocks on the disk.
//!
//! A checkpoint is the hash of its top folder's [`Listing`]. The journal holds only that hash.

mod diff;
pub mod edits;
mod plan;
mod restore;
mod revert;
mod scan;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use relume_journal::BlobId;
use serde::{Deserialize, Serialize};

pub use diff::{Diff, FileChange, FileStatus};
pub use plan::{FileAction, PlannedFile};
pub use restore::Restored;
pub use revert::{OwnChanges, Reverted, TurnFiles};

use self::store::Store;

const MAX_FILE_BYTES: u64 = 8 << 20;

/// One workspace's.
pub struct Checkpoints {
    pub store: PathBuf,
    pub workspace: PathBuf,
    /// The session that asks, and its folder of output.
    pub session: (String, PathBuf),
    /// Neither copied nor restored.
    pub hidden: Vec<PathBuf>,
    /// Of all the files in one checkpoint.
    pub most_bytes: u64,
}

/// A folder's entries, by name. It is stored.
type Listing = BTreeMap<Vec<u8>, Node>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    File {
        content: BlobId,
        mode: u32,
    },
    Link(Vec<u8>),
    Folder(BlobId),
    /// It was there, and was not copied. So a restore leaves that name alone.
    LeftOut,
}

/// One name whose two nodes differ.
struct Difference {
    name: Vec<u8>,
    old: Option<Node>,
    new: Option<Node>,
}

impl Checkpoints {
    pub fn take(&self) -> Result<BlobId, String> {
        if self.most_bytes == 0 {
            return Err("\"checkpointMb\" is 0".into());
        }
        self.with_store(|store| scan::take(self, store))
    }

    fn with_store<T>(&self, work: impl FnOnce(&mut Store) -> std::io::Result<T>) -> Result<T, String> {
        Store::open(&self.store).and_then(|mut store| work(&mut store)).map_err(|error| error.to_string())
    }
}

impl Store {
    fn differences(&self, old: Option<BlobId>, new: Option<BlobId>) -> std::io::Result<Vec<Difference>> {
        let listing = |id: Option<BlobId>| id.map_or(Ok(Listing::new()), |id| self.listing(id));
        let (mut old, mut new) = (listing(old)?, listing(new)?);
        let names: BTreeSet<_> = old.keys().chain(new.keys()).cloned().collect();
        let all =
            names.into_iter().map(|name| Difference { old: old.remove(&name), new: new.remove(&name), name });
        // What is ignored comes and goes all the time.
        let counts = |one: &Difference| {
            one.old != one.new && !(one.is_unknown() && (one.old.is_none() || one.new.is_none()))
        };
        Ok(all.filter(counts).collect())
    }
}

impl Difference {
    fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.name)
    }

    /// It was copied on one side alone.
    fn is_unknown(&self) -> bool {
        [&self.old, &self.new].contains(&&Some(Node::LeftOut))
    }

    fn known(&self) -> [Option<&Node>; 2] {
        [&self.old, &self.new].map(|node| node.as_ref().filter(|_| !self.is_unknown()))
    }

    fn folders(&self) -> [Option<BlobId>; 2] {
        self.known().map(|node| if let Some(Node::Folder(id)) = node { Some(*id) } else { None })
    }

    /// The files or links.
    fn leaves(&self) -> [Option<&Node>; 2] {
        self.known().map(|node| node.filter(|node| !matches!(node, Node::Folder(_))))
    }
}
