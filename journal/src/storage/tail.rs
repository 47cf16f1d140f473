//! The write-ahead file, which holds the batches that sled has not taken yet. docs/journal.md has the format.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Batch;
use crate::Error;
use crate::folder::{at, forget_unwritten, open_for_update, sync_path};

pub const FILE: &str = "tail";
/// Written in place, since a sync that need not grow the file takes two thirds of the time.
const FILE_BYTES: usize = 512 << 10;
/// Leaves room, so that the batch which passes this seldom grows the file.
const FULL_BYTES: usize = FILE_BYTES / 8 * 7;
const HEADER_BYTES: usize = size_of::<Checksum>() + size_of::<u32>();
const REMOVED: u16 = u16::MAX;

/// Not a CRC, out of which the values' own CRCs would cancel their content.
type Checksum = [u8; 8];

pub struct Tail {
    file: File,
    /// How often sled has taken the file's content. sled keeps this number.
    pub round: u64,
    end: usize,
    /// Each covers the last, and the first the round, so that nothing stale passes.
    checksum: Checksum,
}

impl Tail {
    /// Also returns the sum of the batches that the file has for `round`.
    pub fn open(folder: &Path, round: u64) -> Result<(Self, Batch), Error> {
        let (path, mut bytes) = (folder.join(FILE), Vec::new());
        let file = open_for_update(&path)?;
        (&file).read_to_end(&mut bytes).map_err(at(&path))?;
        if bytes.len() < FILE_BYTES {
            file.write_all_at(&vec![0; FILE_BYTES - bytes.len()], bytes.len() as u64).map_err(at(&path))?;
            sync_path(folder)?;
        }
        let (mut tail, mut batches) =
            (Self { file, round, end: 0, checksum: round.to_le_bytes() }, Batch::new());
        // A killed process's last batch may be in the page cache alone. Nothing may be built on that.
        tail.sync()?;
        while let Some(body) = tail.pass_entry(&bytes) {
            let undecodable = || Error::Damaged(format!("{} does not decode", path.display()));
            decode(body, &mut batches).ok_or_else(undecodable)?;
        }
        Ok((tail, batches))
    }

    pub fn is_full(&self) -> bool {
        self.end >= FULL_BYTES
    }

    pub fn begin(&mut self, round: u64) -> io::Result<()> {
        let has_grown = self.end > FILE_BYTES;
        (self.round, self.end, self.checksum) = (round, 0, round.to_le_bytes());
        if has_grown { self.file.set_len(FILE_BYTES as u64) } else { Ok(()) }
    }

    /// So that a closed journal is in sled alone.
    pub fn clear(&self) -> io::Result<()> {
        self.file.set_len(FILE_BYTES as u64)?;
        self.file.write_all_at(&vec![0; FILE_BYTES], 0)
    }

    pub fn append(&mut self, batch: &Batch) -> io::Result<()> {
        let mut entry = vec![0; HEADER_BYTES];
        encode(batch, &mut entry);
        let length = u32::try_from(entry.len() - HEADER_BYTES).map_err(io::Error::other)?;
        let checksum = self.checksum_after(&entry[HEADER_BYTES..]);
        entry[..HEADER_BYTES].copy_from_slice(&[&checksum[..], &length.to_le_bytes()].concat());
        self.file.write_all_at(&entry, self.end as u64)?;
        self.sync()?;
        (self.end, self.checksum) = (self.end + entry.len(), checksum);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().inspect_err(|_| forget_unwritten(&self.file))
    }

    /// Moves past the next entry, if it is whole and of this round, and returns its body.
    fn pass_entry<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (checksum, rest) = bytes.get(self.end..)?.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let body = rest.get(..u32::from_le_bytes(*length) as usize)?;
        if self.checksum_after(body) != *checksum {
            return None;
        }
        (self.end, self.checksum) = (self.end + HEADER_BYTES + body.len(), *checksum);
        Some(body)
    }

    fn checksum_after(&self, body: &[u8]) -> Checksum {
        let mut checksum = Checksum::default();
        blake3::Hasher::new().update(&self.checksum).update(body).finalize_xof().fill(&mut checksum);
        checksum
    }
}

/// Keys and values are far shorter than 64 KiB, since values come in chunks.
fn encode(batch: &Batch, bytes: &mut Vec<u8>) {
    for (key, value) in batch {
        let lengths = [key.len() as u16, value.as_ref().map_or(REMOVED, |value| value.len() as u16)];
        for part in [lengths.map(u16::to_le_bytes).as_flattened(), key, value.as_deref().unwrap_or_default()]
        {
            bytes.extend_from_slice(part);
        }
    }
}

fn decode(mut bytes: &[u8], batch: &mut Batch) -> Option<()> {
    while !bytes.is_empty() {
        let (key_length, rest) = bytes.split_first_chunk()?;
        let (value_length, rest) = rest.split_first_chunk()?;
        let (key, rest) = rest.split_at_checked(u16::from_le_bytes(*key_length).into())?;
        let value_length = Some(u16::from_le_bytes(*value_length)).filter(|length| *length != REMOVED);
        let (value, rest) = rest.split_at_checked(value_length.unwrap_or(0).into())?;
        batch.insert(key.to_vec(), value_length.map(|_| value.to_vec()));
        bytes = rest;
    }
    Some(())
}
