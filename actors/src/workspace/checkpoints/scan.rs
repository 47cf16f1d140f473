//! Takes a checkpoint. Only files whose inode has changed since the last are read.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{fs, io, thread};

use parking_lot::Mutex;
use relume_base::files::read_in;
use relume_journal::BlobId;
use rustix::fs::{FileType, Stat, readlinkat};

use super::cache::{CachedFile, Fingerprint, ScanCache, fingerprint};
use super::store::{CACHE_FILE, encode_listing};
use super::{Checkpoints, Listing, MAX_FILE_BYTES, Node, Store};
use crate::runtime::now_ms;
use crate::workspace::walk::{Entry, Folder};

const MOST_ENTRIES: usize = 100_000;
const MOST_LEVELS: usize = 64;
/// A file this new could change again with no change to its times.
const SETTLED_AFTER_SECONDS: i64 = 2;
const MOST_THREADS: usize = 4;
/// Starting a thread costs more than scanning a small workspace.
const THREADS_FROM_ENTRIES: usize = 500;

/// With more than there are cores, one is often held up while it has the heap's lock.
static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS));

struct Scan<'a> {
    /// Without a store, the scan only checks the limits, and its ids mean nothing.
    store: Option<&'a Mutex<Store>>,
    known: &'a HashMap<&'a Fingerprint, BlobId>,
    entries: AtomicUsize,
    bytes: AtomicU64,
    most_bytes: u64,
    spare_threads: AtomicUsize,
    began_seconds: i64,
}

/// A folder's node, and the files below it that the next scan need not read.
type Scanned = (Node, Vec<CachedFile>);

impl Checkpoints {
    pub fn take(&self) -> io::Result<BlobId> {
        if self.most_bytes == 0 {
            return Err(io::Error::other("\"checkpointMb\" is 0"));
        }
        let store = Mutex::new(Store::open(&self.store)?);
        let cache_file = self.store.join(CACHE_FILE);
        let known = ScanCache::read(&cache_file).unwrap_or_default();
        let by_fingerprint = known.by_fingerprint();
        let top = Folder::top(&self.workspace, &self.hidden)?;
        let scan = |store| {
            let scan = Scan {
                store,
                known: &by_fingerprint,
                entries: 0.into(),
                bytes: 0.into(),
                most_bytes: self.most_bytes,
                spare_threads: (*THREADS - 1).into(),
                began_seconds: (now_ms() / 1000) as i64,
            };
            scan.folder(&top, MOST_LEVELS)
        };
        // A workspace that is past the limits is refused before any file is read.
        if known.files.is_empty() {
            scan(None)?;
        }
        let (root, files) = scan(Some(&store)).inspect_err(|_| _ = fs::remove_file(&cache_file))?;

        let mut store = store.into_inner();
        store.commit(root)?;
        store.adopt_edits(&self.output, &self.session)?;
        let mut found =
            ScanCache { files, bytes_since_collection: known.bytes_since_collection + store.added_bytes };
        if found.bytes_since_collection > self.most_bytes {
            let _ = fs::remove_file(&cache_file);
            let forgotten = store.forget_old_edits(self.most_bytes / 2);
            if let Err(error) = forgotten.and(store.collect_garbage(2 * self.most_bytes)) {
                tracing::warn!(%error, "the checkpoint is taken, but old ones could not be dropped");
            }
            found.bytes_since_collection = 0;
        }
        if found != known {
            found.write(&cache_file)?;
        }
        Ok(root)
    }
}

impl Scan<'_> {
    /// Returns the id of its listing, and the files below it that the next scan need not read.
    fn folder(&self, folder: &Folder<'_>, levels: usize) -> io::Result<(BlobId, Vec<CachedFile>)> {
        let too_many = || {
            io::Error::other(format!("the workspace has over {MOST_ENTRIES} files that git does not ignore"))
        };
        let entries = folder.entries(MOST_ENTRIES).map_err(|error| match error.kind() {
            io::ErrorKind::QuotaExceeded => too_many(),
            _ => error,
        })?;
        if self.entries.fetch_add(entries.len(), Relaxed) + entries.len() > MOST_ENTRIES {
            return Err(too_many());
        }
        let (mut listing, mut files, mut subfolders) = (Listing::new(), Vec::new(), Vec::new());
        for (name, entry) in entries {
            let node = match entry {
                Entry::Folder if levels > 0 => {
                    subfolders.push(name);
                    continue;
                }
                Entry::File => {
                    let Some(stat) = folder.stat(&name) else { continue };
                    self.file(folder, &name, &stat, &mut files)?
                }
                Entry::Link => {
                    readlinkat(&folder.handle, &name, []).ok().map(|target| Node::Link(target.into_bytes()))
                }
                Entry::Folder | Entry::LeftOut => None,
            };
            listing.insert(name.into_vec(), node.unwrap_or(Node::LeftOut));
        }
        let scanned = self.subfolders(folder, &subfolders, levels.saturating_sub(1))?;
        for (name, (node, files_below)) in subfolders.into_iter().zip(scanned) {
            listing.insert(name.into_vec(), node);
            files.extend(files_below);
        }
        let Some(store) = self.store else { return Ok((BlobId::of(b""), files)) };
        Ok((put(store, &encode_listing(&listing)?)?, files))
    }

    /// Scans them in order. Whenever a thread is to spare, it gets half of those that are left.
    fn subfolders(&self, parent: &Folder<'_>, names: &[OsString], levels: usize) -> io::Result<Vec<Scanned>> {
        let mut scanned = Vec::new();
        for (done, name) in names.iter().enumerate() {
            let left = &names[done..];
            if left.len() > 1 && self.take_thread() {
                let (first, second) = left.split_at(left.len() / 2);
                return thread::scope(|scope| {
                    let scan_second = || {
                        let second = self.subfolders(parent, second, levels);
                        self.spare_threads.fetch_add(1, Relaxed);
                        second
                    };
                    let helper = thread::Builder::new().spawn_scoped(scope, scan_second);
                    scanned.extend(self.subfolders(parent, first, levels)?);
                    scanned.extend(match helper {
                        Ok(helper) => helper.join().unwrap_or_else(|panic| resume_unwind(panic))?,
                        Err(_) => scan_second()?,
                    });
                    Ok(scanned)
                });
            }
            scanned.push(match parent.enter(name) {
                Ok(inner) => self.folder(&inner, levels).map(|(id, files)| (Node::Folder(id), files))?,
                Err(_) => (Node::LeftOut, Vec::new()),
            });
        }
        Ok(scanned)
    }

    fn take_thread(&self) -> bool {
        self.entries.load(Relaxed) >= THREADS_FROM_ENTRIES
            && self.spare_threads.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).is_ok()
    }

    // The widths of the fields of `Stat` differ between systems.
    #[allow(clippy::unnecessary_cast)]
    fn file(
        &self,
        folder: &Folder<'_>,
        name: &OsStr,
        stat: &Stat,
        settled: &mut Vec<CachedFile>,
    ) -> io::Result<Option<Node>> {
        // Something else may have taken its place since the folder was listed.
        if !FileType::from_raw_mode(stat.st_mode).is_file() || stat.st_size as u64 > MAX_FILE_BYTES {
            return Ok(None);
        }
        if self.bytes.fetch_add(stat.st_size as u64, Relaxed) + stat.st_size as u64 > self.most_bytes {
            let limit = self.most_bytes >> 20;
            let why = format!("the files that git does not ignore are over the \"checkpointMb\" of {limit}");
            return Err(io::Error::other(why));
        }
        let Some(store) = self.store else { return Ok(None) };
        let fingerprint = fingerprint(folder.path.as_os_str().as_bytes(), name.as_bytes(), stat);
        let content = match self.known.get(&fingerprint) {
            Some(content) => *content,
            None => match read_in(&folder.handle, name, MAX_FILE_BYTES) {
                Ok(bytes) => put(store, &bytes)?,
                Err(_) => return Ok(None),
            },
        };
        if stat.st_ctime as i64 + SETTLED_AFTER_SECONDS < self.began_seconds {
            settled.push([fingerprint, content.0]);
        }
        Ok(Some(Node::File { content, mode: stat.st_mode as u32 & 0o777 }))
    }
}

/// Hashes before it locks, so that the threads of a scan seldom wait for each other.
fn put(store: &Mutex<Store>, bytes: &[u8]) -> io::Result<BlobId> {
    let id = BlobId::of(bytes);
    store.lock().put_hashed(id, bytes)?;
    Ok(id)
}
