//! The queue of appends, and the thread that commits it in groups.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Duration;

use tokio::sync::watch;

use crate::commit::{Write, commit};
use crate::layout::{self, HEADS, INDEX};
use crate::reader::Reader;
use crate::storage::Storage;
use crate::{Append, Error};

/// How long an append that no one waits for stays queued, so that a chain of appends shares one sync.
const LINGER: Duration = Duration::from_millis(2);
const REMEMBERED_HEADS: usize = 1024;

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

#[derive(Default)]
pub struct Queue {
    /// Each write, with the position that precedes it.
    waiting: Vec<(u64, Write)>,
    pub waiting_bytes: usize,
    /// Heads of the streams that have appends not yet in the store, and of some that had lately.
    heads: HashMap<String, u64>,
    /// How often heads were forgotten.
    prunings: u64,
    /// The heads and index entries that unsynced writes change, each with the number of the last such write.
    unsynced_keys: BTreeMap<Vec<u8>, u64>,
    pub position: u64,
    pub writes: u64,
    urgent: bool,
    /// The writer will look at the queue by itself in a moment.
    is_napping: bool,
    pub refusal: Option<Error>,
    closing: bool,
    /// Why the store's background work has ended.
    upkeep_failure: Option<Error>,
}

impl Writer {
    pub fn new(storage: Box<dyn Storage>) -> Self {
        let position = storage.position();
        Self {
            queue: Mutex::new(Queue {
                position,
                refusal: storage.read_only().map(Error::ReadOnly),
                ..Queue::default()
            }),
            storage: RwLock::new(Some(storage)),
            wake: Condvar::new(),
            progress: watch::Sender::new(Progress { durable: position, ..Progress::default() }),
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(Reader<'_>) -> Result<T, Error>) -> Result<T, Error> {
        self.with_storage(|storage| read(Reader::new(storage)))
    }

    pub fn with_storage<T>(&self, job: impl FnOnce(&dyn Storage) -> Result<T, Error>) -> Result<T, Error> {
        job(self.storage.read().unwrap_or_else(PoisonError::into_inner).as_deref().ok_or(Error::Closed)?)
    }

    pub fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues `write`, and returns the journal's position after it.
    pub fn enqueue(&self, write: Write, bytes: usize) -> Result<u64, Error> {
        let with_records = match &write {
            Write::Append(append) if !append.payloads.is_empty() => Some(append),
            _ => None,
        };
        let mut queue = match with_records {
            Some(append) => self.queue_with_head_of(&append.stream)?,
            None => self.queue(),
        };
        if let Some(refusal) = &queue.refusal {
            return Err(refusal.clone());
        }
        let before = queue.position;
        if let Some(Append { stream, first_seq, payloads, .. }) = with_records {
            let head = queue.heads[stream];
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
        queue.writes += 1;
        if let Write::Append(append) = &write {
            queue.note_keys_of(append);
        }
        queue.waiting.push((before, write));
        queue.waiting_bytes += bytes;
        Ok(queue.position)
    }

    /// The store is read with the queue unlocked, so that a slow read holds up no other append.
    fn queue_with_head_of(&self, stream: &str) -> Result<MutexGuard<'_, Queue>, Error> {
        let mut queue = self.queue();
        while queue.refusal.is_none() && !queue.heads.contains_key(stream) {
            let prunings = queue.prunings;
            drop(queue);
            let head = self.read(|reader| reader.head(stream))?;
            queue = self.queue();
            // Meanwhile a later head may have come and been forgotten.
            if queue.prunings == prunings {
                queue.heads.entry(stream.to_owned()).or_insert(head);
            }
        }
        Ok(queue)
    }

    /// Ends the lingering of the queue, unless all that the caller needs has left it.
    pub fn urge(&self, through_position: u64) {
        let mut queue = self.queue();
        if !queue.urgent && queue.waiting.first().is_some_and(|(before, _)| *before < through_position) {
            queue.urgent = true;
            self.wake.notify_one();
        }
    }

    /// The same for a caller that needs the first `writes` writes.
    pub fn urge_writes(&self, writes: u64) {
        let mut queue = self.queue();
        if !queue.urgent && queue.writes - (queue.waiting.len() as u64) < writes {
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

    pub fn run(&self) {
        let ended = self.with_storage(|storage| self.commit_beside_upkeep(storage));
        if let Err(error) = &ended {
            tracing::error!(%error, "a commit failed; it and every later append are discarded");
            self.queue().refusal = Some(error.clone());
            self.progress.send_modify(|progress| progress.ended = Some(error.clone()));
            drop(self.wake.wait_while(self.queue(), |queue| !queue.closing));
        }
        let storage = self.storage.write().unwrap_or_else(PoisonError::into_inner).take();
        // A gap in the log is mended from sled, so sled must stay believable.
        if let Some(storage) = storage.filter(|_| matches!(ended, Ok(()) | Err(Error::Damaged(_))))
            && let Err(error) = storage.close()
        {
            tracing::warn!(%error, "sled was not closed cleanly; the log has every commit");
        }
        self.progress.send_modify(|progress| _ = progress.ended.get_or_insert(Error::Closed));
    }

    fn commit_beside_upkeep(&self, storage: &dyn Storage) -> Result<(), Error> {
        std::thread::scope(|scope| {
            std::thread::Builder::new().name("journal-upkeep".into()).spawn_scoped(scope, || {
                if let Err(error) = unless_it_panics(|| storage.run_upkeep()) {
                    storage.stop_upkeep();
                    self.queue().upkeep_failure = Some(error);
                    self.wake.notify_one();
                }
            })?;
            let ended = unless_it_panics(|| self.commit_until_closed(storage));
            storage.stop_upkeep();
            ended
        })
    }

    fn commit_until_closed(&self, storage: &dyn Storage) -> Result<(), Error> {
        while let Some(Group { writes, position, count }) = self.next_group()? {
            commit(storage, writes, position)?;
            self.progress.send_modify(|progress| (progress.durable, progress.writes) = (position, count));
            self.queue().forget_synced(count);
        }
        Ok(())
    }

    fn next_group(&self) -> Result<Option<Group>, Error> {
        let mut queue = self.queue();
        // Commits come in runs, and waking this thread costs an appender more than the append.
        if queue.waiting.is_empty() {
            queue.is_napping = true;
            queue = self.linger(queue);
            queue.is_napping = false;
        }
        let queue = self.wake.wait_while(queue, |queue| {
            queue.waiting.is_empty() && !queue.closing && queue.upkeep_failure.is_none()
        });
        let mut queue = self.linger(queue.unwrap_or_else(PoisonError::into_inner));
        if let Some(failure) = queue.upkeep_failure.take() {
            return Err(failure);
        }
        (queue.urgent, queue.waiting_bytes) = (false, 0);
        let writes = std::mem::take(&mut queue.waiting);
        Ok((!writes.is_empty()).then(|| Group { writes, position: queue.position, count: queue.writes }))
    }

    fn linger<'a>(&self, queue: MutexGuard<'a, Queue>) -> MutexGuard<'a, Queue> {
        let waited = self.wake.wait_timeout_while(queue, LINGER, |queue| !queue.urgent && !queue.closing);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl Queue {
    /// The number of the last unsynced write that changes a key which starts with `prefix`, or 0.
    pub fn last_write_to(&self, prefix: &[u8]) -> u64 {
        let changed =
            self.unsynced_keys.range(prefix.to_vec()..).take_while(|(key, _)| key.starts_with(prefix));
        changed.map(|(_, &write)| write).max().unwrap_or(0)
    }

    fn note_keys_of(&mut self, append: &Append) {
        self.unsynced_keys.insert(layout::named(HEADS, &append.stream), self.writes);
        for (key, _) in &append.index {
            self.unsynced_keys.insert(layout::named(INDEX, key), self.writes);
        }
    }

    fn forget_synced(&mut self, synced_writes: u64) {
        self.unsynced_keys.retain(|_, write| *write > synced_writes);
        if self.heads.len() > REMEMBERED_HEADS {
            self.prunings += 1;
            self.heads.retain(|stream, _| self.unsynced_keys.contains_key(&layout::named(HEADS, stream)));
        }
    }
}

struct Group {
    writes: Vec<(u64, Write)>,
    position: u64,
    count: u64,
}

/// A thread that died in silence would leave every caller waiting.
fn unless_it_panics(job: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| Err(Error::Storage("the writer panicked".into())))
}
