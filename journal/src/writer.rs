//! The queue of appends, and the thread that commits it in groups.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Duration;

use tokio::sync::watch;

use crate::layout::{self, HEADS, Header, INDEX, Run};
use crate::reader::Reader;
use crate::storage::{Batch, Medium, Storage};
use crate::{Append, BlobId, Error, FORMAT};

/// How long an append that no one waits for stays queued, so that a chain of appends shares one sync.
const LINGER: Duration = Duration::from_millis(2);
const REMEMBERED_HEADS: usize = 1024;
const RUNS_PER_ENTRY: usize = 64;

pub struct Writer {
    storage: RwLock<Option<Box<dyn Storage>>>,
    queue: Mutex<Queue>,
    wake: Condvar,
    pub progress: watch::Sender<Progress>,
}

#[derive(Clone, Default)]
pub struct Progress {
    /// The last synced position.
    pub durable: u64,
    /// How many writes are synced. Unlike the position, it counts those that hold no record.
    pub writes: u64,
    /// Why nothing more will be.
    pub ended: Option<Error>,
}

pub enum Write {
    Append(Append),
    Blob(BlobId, Vec<u8>),
}

#[derive(Default)]
pub struct Queue {
    /// Each write, with the position that precedes it.
    waiting: Vec<(u64, Write)>,
    pub waiting_bytes: usize,
    /// Heads of the streams that have appends not yet in the store, and of some that had lately.
    heads: HashMap<String, u64>,
    pub position: u64,
    pub writes: u64,
    urgent: bool,
    /// The writer will look at the queue by itself in a moment.
    is_napping: bool,
    pub refusal: Option<Error>,
    closing: bool,
}

impl Writer {
    pub fn new(storage: Box<dyn Storage>) -> Result<Self, Error> {
        let position = Reader { storage: &*storage, durable: 0 }.last_position()?;
        Ok(Self {
            queue: Mutex::new(Queue {
                position,
                refusal: storage.read_only().map(Error::ReadOnly),
                ..Queue::default()
            }),
            storage: RwLock::new(Some(storage)),
            wake: Condvar::new(),
            progress: watch::Sender::new(Progress { durable: position, ..Progress::default() }),
        })
    }

    pub fn read<T>(&self, read: impl FnOnce(Reader<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let durable = self.progress.borrow().durable;
        let storage = self.storage.read().unwrap_or_else(PoisonError::into_inner);
        read(Reader { storage: storage.as_deref().ok_or(Error::Closed)?, durable })
    }

    pub fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues `write`, and returns the journal's position after it.
    pub fn enqueue(&self, write: Write, bytes: usize) -> Result<u64, Error> {
        let mut queue = self.queue();
        if let Some(refusal) = &queue.refusal {
            return Err(refusal.clone());
        }
        let before = queue.position;
        if let Write::Append(Append { stream, first_seq, payloads, .. }) = &write
            && !payloads.is_empty()
        {
            let head = match queue.heads.get(stream) {
                Some(&head) => head,
                None => self.read(|reader| reader.head(stream))?,
            };
            if *first_seq != head + 1 {
                return Err(Error::Conflict {
                    stream: stream.clone(),
                    expected: head + 1,
                    given: *first_seq,
                });
            }
            queue.heads.insert(stream.clone(), head + payloads.len() as u64);
            queue.position += payloads.len() as u64;
        }
        if queue.waiting.is_empty() && !queue.is_napping {
            self.wake.notify_one();
        }
        queue.waiting.push((before, write));
        queue.waiting_bytes += bytes;
        queue.writes += 1;
        Ok(queue.position)
    }

    /// Ends the lingering of the queue, unless all that the caller needs has left it.
    pub fn urge(&self, through_position: u64) {
        let mut queue = self.queue();
        if !queue.urgent && queue.waiting.first().is_some_and(|(before, _)| *before < through_position) {
            queue.urgent = true;
            self.wake.notify_one();
        }
    }

    /// Makes [`run`](Self::run) commit what is queued, release the store and return.
    pub fn close(&self) {
        let mut queue = self.queue();
        queue.closing = true;
        queue.refusal = Some(Error::Closed);
        self.wake.notify_one();
    }

    pub fn run(&self, medium: &dyn Medium) {
        // sled panics if it cannot sync as it closes.
        let ended = catch_unwind(AssertUnwindSafe(|| self.commit_until_closed(medium)));
        if let Err(error) = ended.unwrap_or_else(|_| Err(Error::Storage("the writer panicked".into()))) {
            tracing::error!(%error, "a commit failed; it and every later append are discarded");
            self.queue().refusal = Some(error.clone());
            self.progress.send_modify(|progress| progress.ended = Some(error));
            drop(self.wake.wait_while(self.queue(), |queue| !queue.closing));
        }
        let storage = self.storage.write().unwrap_or_else(PoisonError::into_inner).take();
        let _ = catch_unwind(AssertUnwindSafe(|| drop(storage)));
        self.progress.send_modify(|progress| _ = progress.ended.get_or_insert(Error::Closed));
    }

    fn commit_until_closed(&self, medium: &dyn Medium) -> Result<(), Error> {
        while let Some(Group { writes, position, count }) = self.next_group() {
            self.read(|reader| commit(reader.storage, &writes, position))?;
            self.progress.send_modify(|progress| (progress.durable, progress.writes) = (position, count));
            self.queue().forget_stored_heads();
            if self.read(|reader| reader.storage.tidy().map(|()| reader.storage.is_due_for_reopening()))? {
                self.reopen_storage(medium)?;
            }
        }
        if let Err(error) = self.read(|reader| reader.storage.finish()) {
            tracing::warn!(%error, "the journal's last commits stay in its tail");
        }
        Ok(())
    }

    /// Readers wait meanwhile.
    fn reopen_storage(&self, medium: &dyn Medium) -> Result<(), Error> {
        let mut storage = self.storage.write().unwrap_or_else(PoisonError::into_inner);
        storage.take();
        storage.insert(medium.open(false)?).read_only().map_or(Ok(()), |why| Err(Error::Storage(why)))
    }

    fn next_group(&self) -> Option<Group> {
        let mut queue = self.queue();
        // Commits come in runs, and waking this thread costs an appender more than the append.
        if queue.waiting.is_empty() {
            queue.is_napping = true;
            queue = self.linger(queue);
            queue.is_napping = false;
        }
        let queue = self.wake.wait_while(queue, |queue| queue.waiting.is_empty() && !queue.closing);
        let mut queue = self.linger(queue.unwrap_or_else(PoisonError::into_inner));
        (queue.urgent, queue.waiting_bytes) = (false, 0);
        let writes = std::mem::take(&mut queue.waiting);
        (!writes.is_empty()).then(|| Group { writes, position: queue.position, count: queue.writes })
    }

    fn linger<'a>(&self, queue: MutexGuard<'a, Queue>) -> MutexGuard<'a, Queue> {
        let waited = self.wake.wait_timeout_while(queue, LINGER, |queue| !queue.urgent && !queue.closing);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl Queue {
    fn forget_stored_heads(&mut self) {
        if self.heads.len() > REMEMBERED_HEADS {
            let unstored: HashSet<_> = self.waiting.iter().filter_map(|(_, write)| write.stream()).collect();
            self.heads.retain(|stream, _| unstored.contains(stream.as_str()));
        }
    }
}

impl Write {
    fn stream(&self) -> Option<&str> {
        match self {
            Self::Append(append) => Some(&append.stream),
            Self::Blob(..) => None,
        }
    }
}

struct Group {
    writes: Vec<(u64, Write)>,
    position: u64,
    count: u64,
}

/// Stores a group as one batch.
fn commit(storage: &dyn Storage, writes: &[(u64, Write)], position: u64) -> Result<(), Error> {
    let mut batch = Batch::new();
    let (mut blobs, mut heads, mut index) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let mut runs = Vec::new();
    for (before, write) in writes {
        match write {
            Write::Blob(id, content) => _ = blobs.insert(*id, content),
            Write::Append(append) => {
                if !append.payloads.is_empty() {
                    put_records(&mut batch, append, *before)?;
                    let (first_seq, count) = (append.first_seq, append.payloads.len() as u64);
                    heads.insert(append.stream.as_str(), first_seq + count - 1);
                    runs.push((before + count, Run { stream: append.stream.clone(), first_seq, count }));
                }
                let large = append.payloads.iter().flat_map(|payload| &payload.large);
                blobs.extend(large.map(|large| (large.id, &large.content)));
                index.extend(append.index.iter().map(|(key, value)| (key, value)));
            }
        }
    }
    for group in runs.chunks(RUNS_PER_ENTRY) {
        let (ends, runs): (Vec<u64>, Vec<_>) = group.iter().map(|(end, run)| (*end, run)).unzip();
        layout::put(&mut batch, &layout::run_key(ends[ends.len() - 1]), &crate::encode(&runs)?);
    }
    for (id, content) in blobs {
        if !layout::contains(storage, &layout::blob_key(id))? {
            layout::put(&mut batch, &layout::blob_key(id), content);
        }
    }
    for (stream, head) in &heads {
        layout::put(&mut batch, &layout::named(HEADS, stream), &crate::encode(head)?);
    }
    for (key, value) in index {
        layout::replace(storage, &mut batch, &layout::named(INDEX, key), value.as_deref())?;
    }
    storage.commit(batch, position)
}

fn put_records(batch: &mut Batch, append: &Append, position_before: u64) -> Result<(), Error> {
    for (payload, offset) in append.payloads.iter().zip(0..) {
        let mut value = crate::encode(&Header {
            format: FORMAT,
            position: position_before + offset + 1,
            time_ms: append.time_ms,
            ends_append: offset + 1 == append.payloads.len() as u64,
            blobs: payload.large.iter().map(|large| (large.offset, large.id)).collect(),
        })?;
        value.extend_from_slice(&payload.inline);
        layout::put(batch, &layout::record_key(&append.stream, append.first_seq + offset), &value);
    }
    Ok(())
}
