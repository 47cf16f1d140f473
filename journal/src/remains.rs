//! What can be read of a damaged journal. sled is not opened: one bad byte can make it drop all that follows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::codec::decode_prefix;
use crate::folder::{BEFORE_OPEN, has_format};
use crate::layout::{self, BLOBS, HEADS, Header, RECORDS};
use crate::reader::Reader;
use crate::storage::sled::SEGMENT_BYTES;
use crate::storage::{Batch, Entries, Storage, tail};
use crate::watermark::Watermark;
use crate::{BlobId, Error, Record};

/// Each file, and the size of the pieces in which it is read. No value that sled writes crosses the end of a segment.
const SOURCES: [(&str, usize); 3] =
    [("sled/db", SEGMENT_BYTES), (tail::FILE, usize::MAX), (BEFORE_OPEN, SEGMENT_BYTES)];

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
        if let Err(newer @ Error::NewerFormat(_)) = has_format(folder) {
            return Err(newer);
        }
        let open = |(name, piece_bytes)| Some((File::open(folder.join(name)).ok()?, piece_bytes));
        let files: Vec<_> = SOURCES.into_iter().filter_map(open).collect();
        if files.is_empty() && Watermark::read(folder).is_err() {
            return Err(Error::Missing(folder.to_owned()));
        }
        let found = Found::in_files(files)?;
        let (mut kept, mut lost, mut seen) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
        for (stream, last_seq) in found.streams() {
            let (mut whole_through, mut open_append) = (0, Vec::new());
            for seq in 1..=last_seq {
                let Ok(Some((record, ends_append))) = found.reader().one(&stream, seq) else { continue };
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
        let watermark = Watermark::read(folder).ok();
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
            let record = self.found.reader().one(stream, *seq)?.map(|(record, _)| record);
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
        self.found.reader().blob(id).ok()?
    }
}

/// Chunks by key, each where it lies in a file.
struct Found {
    files: Vec<File>,
    places: BTreeMap<Vec<u8>, Place>,
}

struct Place {
    file: usize,
    offset: u64,
    length: usize,
    rank: u64,
}

impl Found {
    fn in_files(files: Vec<(File, usize)>) -> Result<Self, Error> {
        let mut places = BTreeMap::<Vec<u8>, Place>::new();
        for (index, (file, piece_bytes)) in files.iter().enumerate() {
            let (mut segment, mut base) = (Vec::new(), 0);
            while file.take(*piece_bytes as u64).read_to_end(&mut segment)? > 0 {
                for (range, key, data) in layout::chunks_in(&segment) {
                    let Some(rank) = rank(key, data) else { continue };
                    if places.get(key).is_none_or(|known| known.rank < rank) {
                        let place = Place {
                            file: index,
                            offset: base + range.start as u64,
                            length: range.len(),
                            rank,
                        };
                        places.insert(key.to_vec(), place);
                    }
                }
                base += segment.len() as u64;
                segment.clear();
            }
        }
        Ok(Self { files: files.into_iter().map(|(file, _)| file).collect(), places })
    }

    /// Each stream, with the highest sequence number that a head or a record shows it to have had.
    fn streams(&self) -> BTreeMap<String, u64> {
        let mut streams = BTreeMap::<String, u64>::new();
        for (key, place) in &self.places {
            let key = layout::without_chunk_number(key);
            let (name, seq) = match key.first() {
                Some(&HEADS) => (layout::name_in(key), place.rank),
                Some(&RECORDS) => (layout::stream_in(key), layout::number_in(key)),
                _ => continue,
            };
            streams.entry(name).and_modify(|last| *last = seq.max(*last)).or_insert(seq);
        }
        streams
    }

    fn reader(&self) -> Reader<'_> {
        Reader { storage: self, durable: u64::MAX }
    }
}

/// Old versions of a key lie in the files too. The highest head wins, and the record written last: another
/// under its number belongs to a commit that failed.
fn rank(chunk_key: &[u8], data: &[u8]) -> Option<u64> {
    let value = || layout::unseal(layout::without_chunk_number(chunk_key), data);
    match *chunk_key.first()? {
        HEADS => crate::decode(&value()?).ok(),
        RECORDS => {
            Some(value().and_then(|value| Some(decode_prefix::<Header>(&value).ok()?.0.time_ms)).unwrap_or(0))
        }
        BLOBS => Some(0),
        _ => None,
    }
}

impl Storage for Found {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let Some(place) = self.places.get(key) else { return Ok(None) };
        let mut chunk = vec![0; place.length];
        self.files[place.file].read_exact_at(&mut chunk, place.offset)?;
        Ok(Some(chunk))
    }

    fn scan(&self, from: &[u8]) -> Entries<'_> {
        let keys = self.places.range(from.to_vec()..).map(|(key, _)| key);
        Box::new(keys.map(|key| Ok((key.clone(), self.get(key)?.unwrap_or_default()))))
    }

    fn last_key_in(&self, space: u8) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.places.range(vec![space]..vec![space + 1]).next_back().map(|(key, _)| key.clone()))
    }

    fn commit(&self, _: Batch, _: u64) -> Result<(), Error> {
        Err(Error::ReadOnly(self.read_only().unwrap_or_default()))
    }

    fn watermark(&self) -> u64 {
        0
    }

    fn read_only(&self) -> Option<String> {
        Some("these are the remains of a journal".into())
    }
}
