//! Reads that check what they return: checksums, contiguous numbers, and that a stream reaches its head.

use crate::codec::decode_prefix;
use crate::layout::{self, HEADS, Header, INDEX, RECORDS, RUNS, Run};
use crate::storage::Storage;
use crate::{BlobId, Error, FORMAT, Record};

/// A page ends once it holds this much, whatever its limit in records.
const PAGE_BYTES: usize = 4 << 20;

pub struct Reader<'a> {
    pub storage: &'a dyn Storage,
    /// Records past this position may be in the store, but are not synced.
    pub durable: u64,
}

impl Reader<'_> {
    /// The last sequence number stored for `stream`, synced or not.
    pub fn head(&self, stream: &str) -> Result<u64, Error> {
        let stored = layout::get(self.storage, &layout::named(HEADS, stream))?;
        stored.map_or(Ok(0), |bytes| crate::decode(&bytes))
    }

    pub fn stream(&self, stream: &str, after_seq: u64, limit: usize) -> Result<Vec<Record>, Error> {
        let head = self.head(stream)?;
        let mut seq = after_seq.saturating_add(1);
        let mut entries =
            layout::scan(self.storage, layout::named(RECORDS, stream), &layout::record_key(stream, seq));
        let mut page = Page::new(limit);
        while !page.is_full() {
            let record = match entries.next().transpose()? {
                Some((key, value)) if layout::number_in(&key) == seq => self.record(stream, seq, &value)?.0,
                None if seq > head => break,
                Some(_) | None => return Err(Error::Damaged(format!("record {seq} of {stream} is missing"))),
            };
            if record.position > self.durable {
                break;
            }
            if seq > head {
                return Err(Error::Damaged(format!(
                    "the head of {stream} is at {head}, before its record {seq}"
                )));
            }
            page.push(record);
            seq += 1;
        }
        Ok(page.records)
    }

    pub fn all(&self, after_position: u64, limit: usize) -> Result<Vec<Record>, Error> {
        let mut position = after_position.saturating_add(1);
        let mut runs = layout::scan(self.storage, vec![RUNS], &layout::run_key(position));
        let mut page = Page::new(limit);
        while position <= self.durable && !page.is_full() {
            let missing = |position| Error::Damaged(format!("position {position} is missing"));
            let (key, value) = runs.next().transpose()?.ok_or_else(|| missing(position))?;
            let (group, last) = (crate::decode::<Vec<Run>>(&value)?, layout::number_in(&key));
            let mut first = (last + 1).saturating_sub(group.iter().map(|run| run.count).sum());
            if first > position {
                return Err(missing(position));
            }
            for run in group {
                while position < first + run.count && !page.is_full() {
                    page.push(self.record_at(&run.stream, run.first_seq + position - first, position)?);
                    position += 1;
                }
                first += run.count;
            }
        }
        Ok(page.records)
    }

    /// The last position stored, which must have reached the watermark.
    pub fn last_position(&self) -> Result<u64, Error> {
        let key = self.storage.last_key_in(RUNS)?;
        let last = key.map_or(0, |key| layout::number_in(layout::without_chunk_number(&key)));
        match self.storage.watermark() {
            watermark if last < watermark => Err(Error::Damaged(format!(
                "positions {} to {watermark} were committed and are gone",
                last + 1
            ))),
            _ => Ok(last),
        }
    }

    /// One record, and whether it is the last of its append.
    pub fn one(&self, stream: &str, seq: u64) -> Result<Option<(Record, bool)>, Error> {
        let value = layout::get(self.storage, &layout::record_key(stream, seq))?;
        value.map(|value| self.record(stream, seq, &value)).transpose()
    }

    pub fn blob(&self, id: BlobId) -> Result<Option<Vec<u8>>, Error> {
        layout::get(self.storage, &layout::blob_key(id))
    }

    pub fn index_entry(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        layout::get(self.storage, &layout::named(INDEX, key))
    }

    /// Names in `space` with their values: those that start with `prefix` and sort after `after`.
    pub fn names(
        &self,
        space: u8,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let prefix = [&[space], prefix.as_bytes()].concat();
        let from = [&[space], after.as_bytes(), &[1]].concat().max(prefix.clone());
        layout::scan(self.storage, prefix, &from)
            .take(limit)
            .map(|entry| entry.map(|(key, value)| (layout::name_in(&key), value)))
            .collect()
    }

    fn record_at(&self, stream: &str, seq: u64, position: u64) -> Result<Record, Error> {
        let record = self.one(stream, seq)?.map(|(record, _)| record);
        record.filter(|record| record.position == position).ok_or_else(|| {
            Error::Damaged(format!("record {seq} of {stream} (position {position}) is missing"))
        })
    }

    fn record(&self, stream: &str, seq: u64, value: &[u8]) -> Result<(Record, bool), Error> {
        if let Some(&format) = value.first().filter(|&&format| format > FORMAT) {
            return Err(Error::NewerFormat(format.into()));
        }
        let damaged = |what: String| Error::Damaged(format!("record {seq} of {stream} {what}"));
        let (header, inline) = decode_prefix::<Header>(value).map_err(|_| damaged("has no header".into()))?;
        let mut payload = Vec::with_capacity(inline.len());
        let mut copied = 0;
        for (offset, id) in header.blobs {
            let before =
                inline.get(copied..offset as usize).ok_or_else(|| damaged("misplaces a blob".into()))?;
            payload.extend_from_slice(before);
            payload
                .extend(self.blob(id)?.ok_or_else(|| damaged(format!("needs blob {id}, which is missing")))?);
            copied += before.len();
        }
        payload.extend_from_slice(&inline[copied..]);
        let Header { position, time_ms, ends_append, .. } = header;
        Ok((Record { stream: stream.to_owned(), seq, position, time_ms, payload }, ends_append))
    }
}

struct Page {
    records: Vec<Record>,
    bytes: usize,
    limit: usize,
}

impl Page {
    fn new(limit: usize) -> Self {
        Self { records: Vec::new(), bytes: 0, limit }
    }

    fn push(&mut self, record: Record) {
        self.bytes += record.payload.len();
        self.records.push(record);
    }

    fn is_full(&self) -> bool {
        self.records.len() >= self.limit || self.bytes >= PAGE_BYTES
    }
}
