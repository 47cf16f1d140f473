//! What can be read of a damaged journal.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;

use crate::folder::{Format, format_of};
use crate::layout::{BLOBS, blob_key, record_key};
use crate::reader::assemble_record;
use crate::storage::recovery::{LOG, NEW_LOG};
use crate::{BlobId, Error, Record, format1, storage};

/// The records that a search of a journal's files finds intact. The files are only read.
///
/// A stream is kept up to the last whole append before its first missing record, since what follows a hole
/// cannot be folded.
pub struct Remains {
    found: Found,
    /// Stream and sequence number, by position.
    kept: BTreeMap<u64, (String, u64)>,
    lost: Vec<(String, RangeInclusive<u64>)>,
    missing: Vec<RangeInclusive<u64>>,
    knows_its_end: bool,
}

impl Remains {
    /// Searches the journal in `folder`.
    pub fn search(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        if let Err(newer @ Error::NewerFormat(_)) = format_of(folder) {
            return Err(newer);
        }
        // The format file may be the damaged one, so the other files decide.
        let is_migrated = folder.join(NEW_LOG).exists() && format_of(folder) == Ok(Some(Format::Two));
        let is_format_1 = !folder.join(LOG).exists()
            && !is_migrated
            && (format1::FILES.iter().any(|name| folder.join(name).exists())
                || format_of(folder) != Ok(Some(Format::Two)));
        let (found, watermark) = if is_format_1 {
            (Found::Format1(format1::search::Found::in_folder(folder)?), format1::watermark(folder)?)
        } else {
            let found = storage::search::Found::in_folder(folder)?;
            let last_position = found.last_position;
            (Found::Format2(Box::new(found)), last_position)
        };
        let (mut kept, mut lost, mut seen) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
        for (stream, last_seq) in found.streams() {
            let (mut whole_through, mut open_append) = (0, Vec::new());
            for seq in 1..=last_seq {
                let Ok(Some((record, ends_append))) = found.record(&stream, seq) else { continue };
                seen.insert(record.position);
                if seq == whole_through + open_append.len() as u64 + 1 {
                    open_append.push((record.position, (stream.clone(), seq)));
                    if ends_append {
                        kept.extend(open_append.drain(..));
                        whole_through = seq;
                    }
                }
            }
            if whole_through < last_seq {
                lost.push((stream, whole_through + 1..=last_seq));
            }
        }
        let end = watermark.unwrap_or(0).max(seen.last().copied().unwrap_or(0)) + 1;
        let neighbours =
            std::iter::once(0).chain(seen.iter().copied()).zip(seen.iter().copied().chain([end]));
        let missing =
            neighbours.map(|(before, after)| before + 1..=after - 1).filter(|gap| !gap.is_empty()).collect();
        Ok(Self { found, kept, lost, missing, knows_its_end: watermark.is_some() })
    }

    /// The records that are kept, in the order of their positions.
    pub fn records(&self) -> impl ExactSizeIterator<Item = Result<Record, Error>> {
        self.kept.values().map(|(stream, seq)| {
            let record = self.found.record(stream, *seq)?.map(|(record, _)| record);
            record.ok_or_else(|| Error::Storage("the files changed while they were read".into()))
        })
    }

    /// The streams that are cut, each with the sequence numbers that it is known to lose.
    pub fn lost(&self) -> &[(String, RangeInclusive<u64>)] {
        &self.lost
    }

    /// The positions at which no intact record was found.
    pub fn missing_positions(&self) -> &[RangeInclusive<u64>] {
        &self.missing
    }

    /// False if the watermark is gone, so that any number of the last records may be, with no trace.
    pub fn knows_its_end(&self) -> bool {
        self.knows_its_end
    }

    /// The content stored under `id`, if it is intact.
    pub fn blob(&self, id: BlobId) -> Option<Vec<u8>> {
        self.found.get(&blob_key(BLOBS, id)).ok()?
    }
}

enum Found {
    Format1(format1::search::Found),
    Format2(Box<storage::search::Found>),
}

impl Found {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::Format1(found) => found.get(key),
            Self::Format2(found) => found.get(key),
        }
    }

    /// One record, and whether it is the last of its append.
    fn record(&self, stream: &str, seq: u64) -> Result<Option<(Record, bool)>, Error> {
        let Some(value) = self.get(&record_key(stream, seq))? else { return Ok(None) };
        assemble_record(stream, seq, &value, |id| self.get(&blob_key(BLOBS, id))).map(Some)
    }

    /// Each stream, with the highest sequence number that it is known to have had.
    fn streams(&self) -> BTreeMap<String, u64> {
        let mut streams = BTreeMap::new();
        let mut note = |(stream, seq): (String, u64)| {
            let last = streams.entry(stream).or_insert(seq);
            *last = seq.max(*last);
        };
        match self {
            Self::Format1(found) => found.seqs().for_each(&mut note),
            Self::Format2(found) => found.seqs().for_each(&mut note),
        }
        streams
    }
}
