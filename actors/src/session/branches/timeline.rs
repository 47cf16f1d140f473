//! A session's events, after those that it was forked from. History numbers its items along this line, so a fork
//! has its source's numbers for the items that they share. Everything here blocks on the disk.

use relume_journal::Journal;
use serde::{Deserialize, Serialize};

use super::Recalled;
use crate::runtime::{Entity, Stamp, stream_of};
use crate::session::{Event, PYTHON, Session, history};
use crate::{Error, ErrorKind, HistoryItem};

const PAGE_RECORDS: usize = 512;
const MOST_GENERATIONS: usize = 100;

/// A run of one stream's events. It is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub session: String,
    pub first: u64,
    pub through: u64,
    /// Added to a number in the stream, it gives that on the line.
    offset: u64,
}

#[derive(Clone)]
pub struct Timeline {
    journal: Journal,
    parts: Vec<Part>,
}

pub struct Moment {
    /// On the line.
    pub seq: u64,
    /// In its stream.
    pub stamp: Stamp,
    pub bytes: usize,
    pub event: Event,
}

impl Part {
    /// What a session with these ancestors adds to its own numbers.
    pub fn offset_after(ancestry: &[Self]) -> u64 {
        ancestry.last().map_or(0, |last| last.through + last.offset)
    }
}

impl Moment {
    pub fn into_item(self) -> Option<HistoryItem> {
        history::item_of(self.event, self.stamp, self.seq - self.stamp.seq)
    }
}

impl Timeline {
    pub fn of(journal: &Journal, session: &str, created_seq: u64, ancestry: &[Part]) -> Self {
        let offset = Part::offset_after(ancestry);
        let own = Part { session: session.into(), first: created_seq, through: u64::MAX - offset, offset };
        Self { journal: journal.clone(), parts: ancestry.iter().cloned().chain([own]).collect() }
    }

    pub fn of_ancestors(journal: &Journal, ancestry: &[Part]) -> Self {
        Self { journal: journal.clone(), parts: ancestry.to_vec() }
    }

    /// The end of the millisecond in which the event `seq` came, or 0 for the start.
    pub fn time_ms_at(&self, seq: u64) -> Result<u64, Error> {
        let Some(before) = seq.checked_sub(1) else { return Ok(0) };
        Ok(self.read(before, 1)?.pop().map_or(0, |moment| moment.stamp.time_ms + 1))
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// For each session that this one was forked from, the events that came after the fork.
    pub fn continuations(&self) -> impl Iterator<Item = Self> {
        let ancestors = self.parts.iter().filter(|part| part.through < u64::MAX - part.offset);
        ancestors.map(|part| {
            let rest = Part { first: part.through + 1, through: u64::MAX - part.offset, ..part.clone() };
            Self { journal: self.journal.clone(), parts: vec![rest] }
        })
    }

    pub fn offset(&self) -> u64 {
        self.parts.last().map_or(0, |own| own.offset)
    }

    /// Up to `limit` of those after `after_seq`. None only at the end.
    pub fn read(&self, after_seq: u64, limit: usize) -> Result<Vec<Moment>, Error> {
        for part in self.parts.iter().filter(|part| after_seq < part.through + part.offset) {
            let after = after_seq.saturating_sub(part.offset).max(part.first.saturating_sub(1));
            let limit = part.through.saturating_sub(after).min(limit as u64) as usize;
            let records = self.journal.read(&stream_of::<Session>(&part.session), after, limit)?;
            let moment = |record: &relume_journal::Record| {
                let stamp = Stamp { seq: record.seq, time_ms: record.time_ms };
                Ok(Moment {
                    seq: record.seq + part.offset,
                    stamp,
                    bytes: record.payload.len(),
                    event: record.decode()?,
                })
            };
            if !records.is_empty() {
                return records.iter().map(moment).collect();
            }
        }
        Ok(Vec::new())
    }

    pub fn each_through(&self, last_seq: u64, visit: impl FnMut(Moment)) -> Result<(), Error> {
        self.each_between(0, last_seq, visit)
    }

    pub fn each_between(
        &self,
        mut after: u64,
        last_seq: u64,
        mut visit: impl FnMut(Moment),
    ) -> Result<(), Error> {
        while after < last_seq {
            let page = self.read(after, (last_seq - after).min(PAGE_RECORDS as u64) as usize)?;
            after = page.last().map_or(u64::MAX, |last| last.seq);
            page.into_iter().filter(|moment| moment.seq <= last_seq).for_each(&mut visit);
        }
        Ok(())
    }

    /// 0 is the point before the first item.
    pub fn check_point(&self, seq: u64) -> Result<(), Error> {
        let is_item = |moment: Moment| moment.seq == seq && moment.into_item().is_some();
        match seq == 0 || self.read(seq - 1, 1)?.pop().is_some_and(is_item) {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::Invalid,
                format!("the history has no item {seq}; `relume history` shows the items' numbers"),
            )),
        }
    }

    pub fn last_item(&self) -> Result<u64, Error> {
        Ok(history::page_before(self, u64::MAX, 1)?.items.pop().map_or(0, |item| item.seq))
    }

    /// No moment is after this.
    pub fn end(&self) -> Result<u64, Error> {
        let Some(last) = self.parts.last() else { return Ok(0) };
        Ok(self.journal.last_seq(&stream_of::<Session>(&last.session))?.min(last.through) + last.offset)
    }

    /// The session in whose stream the moment `seq` is.
    pub fn owner_of(&self, seq: u64) -> Option<&str> {
        self.parts.iter().find(|part| seq <= part.through + part.offset).map(|part| part.session.as_str())
    }

    /// The ancestry of a fork at `seq`.
    pub fn up_to(&self, seq: u64) -> Result<Vec<Part>, Error> {
        let begun = self.parts.iter().filter(|part| part.first + part.offset <= seq);
        let parts: Vec<_> =
            begun.map(|part| Part { through: part.through.min(seq - part.offset), ..part.clone() }).collect();
        match parts.len() <= MOST_GENERATIONS {
            true => Ok(parts),
            false => {
                Err(Error::new(ErrorKind::TooLarge, format!("forks of forks may go {MOST_GENERATIONS} deep")))
            }
        }
    }

    /// The conversation at `seq`, and how many bytes were read for it. It takes two passes, however many rewinds there were.
    pub fn recall(&self, seq: u64) -> Result<(Recalled, usize), Error> {
        let (mut rewinds, mut bytes) = (Vec::new(), 0);
        self.each_through(seq, |moment| {
            bytes += moment.bytes;
            if let Event::Rewound { to, .. } = moment.event {
                rewinds.push((moment.seq, to));
            }
        })?;
        // Only the rewinds that no later one has undone, the first last.
        let mut limit = seq;
        let counts = |&(at, to): &(u64, u64)| (at <= limit).then(|| limit = to).is_some();
        let mut wanted: Vec<_> = rewinds.into_iter().rev().filter(counts).collect();

        let (mut session, mut held, mut has_cells) = (Session::Absent, None, false);
        self.each_through(seq, |Moment { seq, stamp, mut event, .. }| {
            if wanted.last().is_some_and(|&(_, to)| seq > to) && held.is_none() {
                held = Some(recalled_from(&session, has_cells));
            }
            match &mut event {
                Event::Forked(fork) => fork.recalled = recalled_from(&session, has_cells),
                Event::Rewound { recalled, .. } if wanted.pop_if(|(at, _)| *at == seq).is_some() => {
                    *recalled = held.take().unwrap_or_default()
                }
                Event::ToolCalled { call, .. } => has_cells |= call.name == PYTHON,
                _ => {}
            }
            session.apply(event, stamp);
        })?;
        Ok((recalled_from(&session, has_cells), 2 * bytes))
    }
}

fn recalled_from(session: &Session, has_cells: bool) -> Recalled {
    session.open().map(|open| open.recalled(has_cells)).unwrap_or_default()
}
