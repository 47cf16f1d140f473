//! All that happens in every session, as one stream. It is read from the journal, so a slow reader holds nothing up.

use std::collections::{BTreeSet, HashMap, VecDeque};

use futures::Stream;
use relume_journal::{Journal, Record};
use tokio::sync::broadcast::error::RecvError;

use super::{Tree, Update, info, summary};
use crate::kernel::Kernel;
use crate::live::{Signal, Signals};
use crate::model::Chunk;
use crate::runtime::{Stamp, id_in};
use crate::session::{Session, history};
use crate::{Error, ErrorKind, SessionInfo};

const PAGE_RECORDS: usize = 256;
/// Further behind than this, a client does better to load what it shows again.
const MOST_BEHIND: u64 = 20_000;
const MOST_REMEMBERED: usize = 1024;

pub enum News {
    /// The first. With `is_fresh`, nothing from before is coming.
    Ready {
        is_fresh: bool,
    },
    /// All up to this position of the journal has been told.
    Through(u64),
    Changed(Box<SessionInfo>),
    Removed(String),
    Update(String, Update),
    /// Deltas were lost, in any session.
    Lagged,
}

struct Feed {
    journal: Journal,
    /// With this, only that session's changes of state are told.
    only: Option<String>,
    signals: Option<Signals<(String, Signal)>>,
    ready: VecDeque<News>,
    position: u64,
    told: HashMap<String, Told>,
    /// For one page: the event that made each session, and its offset.
    offsets: HashMap<String, (u64, u64)>,
}

#[derive(Default)]
struct Told {
    info: Option<SessionInfo>,
    /// In the session's own stream.
    last_item: u64,
}

impl Tree {
    /// What has happened since `after_position`, or from now on. It ends when the tree shuts down or reloads.
    #[doc(hidden)]
    pub fn feed(
        &self,
        after_position: Option<u64>,
    ) -> Result<impl Stream<Item = News> + Send + use<>, Error> {
        let (mut feed, permit) = self.feed_of(None)?;
        let after = after_position
            .filter(|after| feed.position.checked_sub(*after).is_some_and(|gap| gap <= MOST_BEHIND));
        feed.position = after.unwrap_or(feed.position);
        feed.ready.extend([News::Ready { is_fresh: after.is_none() }, News::Through(feed.position)]);
        Ok(feed.into_stream(permit))
    }

    /// One session as it is now, and after each change.
    #[doc(hidden)]
    pub async fn states(&self, id: &str) -> Result<impl Stream<Item = News> + Send + use<>, Error> {
        let (mut feed, permit) = self.feed_of(Some(id.into()))?;
        feed.tell_state(id).await?;
        Ok(feed.into_stream(permit))
    }

    fn feed_of(&self, only: Option<String>) -> Result<(Feed, impl Send + use<>), Error> {
        let (generation, permit) = self.generation()?;
        let signals = only.is_none().then(|| self.0.services.live.subscribe_to_all());
        let (position, journal) = (generation.journal.position(), generation.journal);
        Ok((
            Feed {
                journal,
                only,
                signals,
                ready: VecDeque::new(),
                position,
                told: HashMap::new(),
                offsets: HashMap::new(),
            },
            permit,
        ))
    }
}

impl Feed {
    fn into_stream(self, held: impl Send) -> impl Stream<Item = News> + Send {
        futures::stream::unfold((self, held), |(mut feed, held)| async move {
            let next = feed.next().await.inspect_err(|error| tracing::debug!(%error, "a feed ended"));
            Some((next.ok()?, (feed, held)))
        })
    }

    /// Items come first, so that no delta is told before what led to it.
    async fn next(&mut self) -> Result<News, Error> {
        loop {
            if let Some(news) = self.ready.pop_front() {
                return Ok(news);
            }
            if self.position < self.journal.position() {
                self.read_page().await?;
                tokio::task::yield_now().await;
                continue;
            }
            let signal = async {
                let Some(signals) = &mut self.signals else { return std::future::pending().await };
                signals.recv().await
            };
            tokio::select! {
                biased;
                synced = self.journal.synced(self.position + 1) => synced?,
                signal = signal => match signal {
                    Ok((session, signal)) => self.take(session, signal).await?,
                    Err(RecvError::Lagged(_)) => return Ok(News::Lagged),
                    Err(RecvError::Closed) => return Err(Error::unavailable()),
                },
            }
        }
    }

    /// A delta is dropped if the item that it led to has been told.
    async fn take(&mut self, session: String, signal: Signal) -> Result<(), Error> {
        let last_item = self.told.get(&session).map_or(0, |told| told.last_item);
        let update = match signal {
            Signal::Chunk { since, .. } if since < last_item => return Ok(()),
            Signal::Chunk { chunk: Chunk::Text(text), .. } => Update::Text(text),
            Signal::Chunk { chunk: Chunk::Reasoning(text), .. } => Update::Reasoning(text),
            Signal::Output { call, text } => {
                Update::Output { call: call + self.offset_at(&session, call).await?.unwrap_or(0), text }
            }
            Signal::Discard => Update::Discard,
            Signal::Appended { .. } => return Ok(()),
        };
        self.ready.push_back(News::Update(session, update));
        Ok(())
    }

    async fn read_page(&mut self) -> Result<(), Error> {
        if self.told.len() > MOST_REMEMBERED {
            self.told.clear();
        }
        self.offsets.clear();
        let mut touched = BTreeSet::new();
        for record in self.journal.read_all(self.position, PAGE_RECORDS)? {
            self.position = record.position;
            let of_session = id_in::<Session>(&record.stream);
            let id = of_session.or(id_in::<Kernel>(&record.stream));
            touched
                .extend(id.filter(|id| self.only.as_ref().is_none_or(|only| only == id)).map(str::to_owned));
            if let Some(id) = of_session.filter(|_| self.only.is_none()) {
                self.tell_item(id, &record).await?;
            }
        }
        for id in touched {
            self.tell_state(&id).await?;
        }
        self.ready.extend((!self.ready.is_empty()).then_some(News::Through(self.position)));
        Ok(())
    }

    async fn tell_item(&mut self, id: &str, record: &Record) -> Result<(), Error> {
        let stamp = Stamp { seq: record.seq, time_ms: record.time_ms };
        let Some(offset) = self.offset_at(id, record.seq).await? else { return Ok(()) };
        if let Some(item) = history::item_of(record.decode()?, stamp, offset) {
            self.told.entry(id.into()).or_default().last_item = record.seq;
            self.ready.push_back(News::Update(id.into(), Update::Item(Box::new(item))));
        }
        Ok(())
    }

    async fn tell_state(&mut self, id: &str) -> Result<(), Error> {
        match info(&self.journal, id).await {
            Ok(info) => {
                let before = self.told.entry(id.into()).or_default().info.replace(info.clone());
                self.ready.extend((before.as_ref() != Some(&info)).then(|| News::Changed(Box::new(info))));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.told.remove(id);
                self.ready.push_back(News::Removed(id.into()));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// What turns a number in the stream into one in the history. `None` if that event's session is deleted.
    async fn offset_at(&mut self, id: &str, seq: u64) -> Result<Option<u64>, Error> {
        if let Some(offset) = self.offsets.get(id).filter(|(created, _)| *created <= seq) {
            return Ok(Some(offset.1));
        }
        let summary = match summary(&self.journal, id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        let offset = summary.timeline(&self.journal, id).offset();
        self.offsets.insert(id.into(), (summary.created.seq, offset));
        Ok((summary.created.seq <= seq).then_some(offset))
    }
}
