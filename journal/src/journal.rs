use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use futures::{Stream, TryStreamExt, stream};

use crate::copy::CopyOf;
use crate::folder::Folder;
use crate::layout::{HEADS, INDEX};
use crate::record::check_size;
use crate::storage::Medium;
use crate::writer::{Progress, Write, Writer};
use crate::{Append, BlobId, Error, MemoryDisk, Record};

/// Past this many queued bytes, an append first waits for the queue to be committed.
const QUEUE_BYTES: usize = 32 << 20;
/// Counted for each write beside its content, so that the bound holds for small ones too.
const WRITE_OVERHEAD_BYTES: usize = 256;
const FOLLOW_PAGE_RECORDS: usize = 256;

/// A handle to an open journal. Clones share it, and it closes when the last is dropped.
///
/// Reads block on the disk and return a page: up to `limit` records, fewer if they are large, and none
/// only at the end.
#[derive(Clone)]
pub struct Journal(Arc<Open>);

struct Open {
    writer: Arc<Writer>,
    thread: Mutex<Option<JoinHandle<()>>>,
    medium: Mutex<Option<Arc<dyn Medium>>>,
}

impl Journal {
    /// Opens the journal in `folder`, or creates it. One process at a time may have it open.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::on(Arc::new(Folder::lock(folder.as_ref())?), false)
    }

    /// Opens a temporary copy of the journal as it is at one instant, for reading. The original is never
    /// written, and may be open: its commits then wait while the copy is brought up to date.
    pub fn open_copy(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::on(Arc::new(CopyOf(folder.as_ref().to_owned())), false)
    }

    /// Opens the journal on a disk in memory.
    pub fn in_memory(disk: &MemoryDisk) -> Result<Self, Error> {
        Self::on(Arc::new(disk.clone()), false)
    }

    /// Closes this handle and its clones and opens the journal anew, without letting go of the lock.
    /// This is the way on after a failed commit: whether that commit was stored shows only then.
    pub fn reopen(&self) -> Result<Self, Error> {
        self.0.stop();
        let medium = self.0.medium.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Self::on(medium.ok_or(Error::Closed)?, true)
    }

    /// Commits what is queued, then closes this handle and its clones and lets go of the lock.
    pub fn close(&self) {
        self.0.stop();
        self.0.medium.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    fn on(medium: Arc<dyn Medium>, after_failure: bool) -> Result<Self, Error> {
        let writer = Arc::new(Writer::new(medium.open(after_failure)?)?);
        let thread = std::thread::Builder::new().name("journal".into()).spawn({
            let (writer, medium) = (Arc::clone(&writer), Arc::clone(&medium));
            move || writer.run(&*medium)
        })?;
        Ok(Self(Arc::new(Open {
            writer,
            thread: Mutex::new(Some(thread)),
            medium: Mutex::new(Some(medium)),
        })))
    }

    /// Queues `append` and returns the position of its last record. It is not durable yet: pass the
    /// position to [`sync`](Self::sync). If it is lost, so is everything queued after it.
    pub async fn append(&self, append: Append) -> Result<u64, Error> {
        let bytes = append.measure()?;
        self.enqueue(Write::Append(append), bytes).await
    }

    /// Queues content that records will refer to by id. It is durable no later than they are.
    pub async fn append_blob(&self, content: Vec<u8>) -> Result<BlobId, Error> {
        let (id, bytes) = (BlobId::of(&content), check_size(content.len())?);
        self.enqueue(Write::Blob(id, content), bytes).await?;
        Ok(id)
    }

    async fn enqueue(&self, write: Write, bytes: usize) -> Result<u64, Error> {
        while self.0.writer.queue().waiting_bytes > QUEUE_BYTES {
            self.sync_all().await?;
        }
        self.0.writer.enqueue(write, bytes + WRITE_OVERHEAD_BYTES)
    }

    /// Commits now, and returns once every record through `position` is on disk.
    pub async fn sync(&self, position: u64) -> Result<(), Error> {
        self.0.writer.urge(position);
        self.synced(position).await
    }

    /// Waits as [`sync`](Self::sync) does, but causes no commit of its own. What is queued is committed
    /// within a few milliseconds in any case.
    pub async fn synced(&self, position: u64) -> Result<(), Error> {
        self.wait(|progress| progress.durable >= position).await
    }

    /// Commits now, and returns once all that has been queued, blobs and index entries too, is on disk.
    pub async fn sync_all(&self) -> Result<(), Error> {
        let writes = self.0.writer.queue().writes;
        self.0.writer.urge(u64::MAX);
        self.wait(|progress| progress.writes >= writes).await
    }

    /// Returns when a commit has failed or the handle is closed.
    pub async fn ended(&self) -> Error {
        self.wait(|_| false).await.err().unwrap_or(Error::Closed)
    }

    async fn wait(&self, reached: impl Fn(&Progress) -> bool) -> Result<(), Error> {
        let mut progress = self.0.writer.progress.subscribe();
        let seen = progress.wait_for(|progress| reached(progress) || progress.ended.is_some()).await;
        let seen = seen.map_err(|_| Error::Closed)?;
        seen.ended.clone().filter(|_| !reached(&seen)).map_or(Ok(()), Err)
    }

    /// Fails with the reason if an append would be refused whatever it held.
    pub fn writable(&self) -> Result<(), Error> {
        self.0.writer.queue().refusal.clone().map_or(Ok(()), Err)
    }

    /// Whether the disk has room enough for [`reopen`](Self::reopen) to give a journal that takes writes.
    pub fn has_room(&self) -> bool {
        self.0
            .medium
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_ref()
            .is_some_and(|medium| medium.has_room())
    }

    /// The position of the last synced record.
    pub fn position(&self) -> u64 {
        self.0.writer.progress.borrow().durable
    }

    /// A page of one stream's records after `after_seq`.
    pub fn read(&self, stream: &str, after_seq: u64, limit: usize) -> Result<Vec<Record>, Error> {
        self.0.writer.read(|reader| reader.stream(stream, after_seq, limit))
    }

    /// A number that no record of `stream` is beyond. Those that are not synced yet count too.
    pub fn last_seq(&self, stream: &str) -> Result<u64, Error> {
        self.0.writer.read(|reader| reader.head(stream))
    }

    /// A page of all streams' records after `after_position`, in the order they were appended.
    pub fn read_all(&self, after_position: u64, limit: usize) -> Result<Vec<Record>, Error> {
        self.0.writer.read(|reader| reader.all(after_position, limit))
    }

    /// Every record after `after_position`, and then each new one as it is synced. Ends with an error.
    pub fn follow(&self, after_position: u64) -> impl Stream<Item = Result<Record, Error>> + Send + use<> {
        stream::try_unfold((self.clone(), after_position), |(journal, after)| async move {
            journal.synced(after + 1).await?;
            let page = journal.read_all(after, FOLLOW_PAGE_RECORDS)?;
            let after = after + page.len() as u64;
            Ok::<_, Error>(Some((stream::iter(page.into_iter().map(Ok)), (journal, after))))
        })
        .try_flatten()
    }

    /// Up to `limit` names of streams, in order, after the name `after`.
    pub fn streams(&self, after: &str, limit: usize) -> Result<Vec<String>, Error> {
        let heads = self.0.writer.read(|reader| reader.names(HEADS, "", after, limit))?;
        Ok(heads.into_iter().map(|(stream, _)| stream).collect())
    }

    /// The content stored under `id`.
    pub fn blob(&self, id: BlobId) -> Result<Option<Vec<u8>>, Error> {
        self.0.writer.read(|reader| reader.blob(id))
    }

    /// An index entry, at least as new as the appends queued before the call, and synced.
    pub async fn index_entry(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        self.settled(|| self.0.writer.read(|reader| reader.index_entry(key))).await
    }

    /// Up to `limit` index entries whose keys start with `prefix`, in order, after the key `after`.
    /// They are as new and as durable as those of [`index_entry`](Self::index_entry).
    pub async fn index_entries(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>, Error> {
        self.settled(|| self.0.writer.read(|reader| reader.names(INDEX, prefix, after, limit))).await
    }

    /// Index entries carry no position and are replaced in place, so a read that overlaps a commit is
    /// returned only after that commit's sync, and repeated if it caught a value between its chunks.
    async fn settled<T>(&self, read: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
        self.sync_all().await?;
        let mut found = read();
        if found.is_err() {
            self.sync_all().await?;
            found = read();
        }
        self.sync_all().await?;
        found
    }
}

impl Open {
    fn stop(&self) {
        self.writer.close();
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        if thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the journal's writer panicked");
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.stop();
    }
}
