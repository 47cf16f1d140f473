//! The write-ahead file, which holds the batches that sled had not taken yet.
//!
//! An entry is `checksum(8) length(4)` and a batch. The checksum covers the batch and the checksum before it. For
//! the first entry the round stands in for that, so that the entries of an earlier round do not pass.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::chunks;
use crate::Error;
use crate::batch::{self, Batch};
use crate::files::at;
use crate::layout::{self, RUNS};

type Checksum = [u8; 8];

pub struct Tail {
    /// The sum of the entries up to the first that is broken or stale.
    pub batch: Batch,
    /// The last position in the entry after that one, if that is intact, and else 0. An entry was written only
    /// after the one before was synced, so a position past the journal's end proves damage and not a torn write.
    pub later_position: u64,
}

pub fn read(path: &Path, round: u64) -> Result<Tail, Error> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.map_err(at(path))?,
    };
    let (mut batch, mut rest, mut before) = (Batch::new(), bytes.as_slice(), round.to_le_bytes());
    while let Some(entry) = Entry::at(rest).filter(|entry| entry.follows(before)) {
        batch::decode_into(entry.body, &mut batch)
            .ok_or_else(|| Error::Damaged("the tail does not decode".into()))?;
        (rest, before) = (entry.rest, entry.checksum);
    }
    let mut later = Batch::new();
    if let Some(broken) = Entry::at(rest)
        && let Some(next) = Entry::at(broken.rest)
        && (next.follows(broken.checksum) || next.follows(broken.checksum_after(before)))
    {
        batch::decode_into(next.body, &mut later);
    }
    let last_run = later.range(vec![RUNS]..vec![RUNS + 1]).next_back();
    Ok(Tail { batch, later_position: last_run.map_or(0, |(key, _)| layout::number_in(chunks::key_of(key))) })
}

struct Entry<'a> {
    checksum: Checksum,
    body: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Entry<'a> {
    fn at(bytes: &'a [u8]) -> Option<Self> {
        let (&checksum, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(Self { checksum, body, rest })
    }

    fn follows(&self, before: Checksum) -> bool {
        self.checksum == self.checksum_after(before)
    }

    fn checksum_after(&self, before: Checksum) -> Checksum {
        let mut checksum = Checksum::default();
        blake3::Hasher::new().update(&before).update(self.body).finalize_xof().fill(&mut checksum);
        checksum
    }
}
