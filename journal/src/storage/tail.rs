//! The write-ahead file, which holds the batches that sled has not taken yet. docs/journal.md has the format.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Batch;
use crate::Error;
use crate::folder::{at, open_for_update, sync_path};

pub const FILE: &str = "tail";
/// Written in place, since a sync that need not grow the file takes two thirds of the time.
const FILE_BYTES: usize = 512 << 10;
const HEADER_BYTES: usize = 8;
const REMOVED: u16 = u16::MAX;

pub struct Tail {
    file: File,
    /// How often sled has taken the file's content. sled keeps this number.
    pub round: u64,
    end: usize,
    /// Each checksum goes on from the last, and the first from the round, so that nothing stale passes.
    checksum: u32,
}

impl Tail {
    /// Also returns the sum of the batches that the file has for `round`.
    pub fn open(folder: &Path, round: u64) -> Result<(Self, Batch), Error> {
        let (path, mut bytes) = (folder.join(FILE), Vec::new());
        let file = open_for_update(&path)?;
        (&file).take(FILE_BYTES as u64).read_to_end(&mut bytes).map_err(at(&path))?;
        if bytes.len() < FILE_BYTES {
            file.write_all_at(&vec![0; FILE_BYTES - bytes.len()], bytes.len() as u64).map_err(at(&path))?;
            sync_path(folder)?;
        }
        // A killed process's last batch may be in the page cache alone. Nothing may be built on that.
        file.sync_data()?;
        let (mut tail, mut batches) = (Self { file, round, end: 0, checksum: 0 }, Batch::new());
        tail.begin(round);
        while let Some(body) = tail.pass_entry(&bytes) {
            let undecodable = || Error::Damaged(format!("{} does not decode", path.display()));
            decode(body, &mut batches).ok_or_else(undecodable)?;
        }
        Ok((tail, batches))
    }

    pub fn begin(&mut self, round: u64) {
        (self.round, self.end, self.checksum) = (round, 0, crc32fast::hash(&round.to_le_bytes()));
    }

    /// So that a closed journal is in sled alone.
    pub fn clear(&self) -> io::Result<()> {
        self.file.write_all_at(&vec![0; FILE_BYTES], 0)
    }

    /// Stores and syncs `batch` if it fits, and returns whether it did.
    pub fn append(&mut self, batch: &Batch) -> io::Result<bool> {
        let changes = batch.iter().map(|(key, value)| 4 + key.len() + value.as_ref().map_or(0, Vec::len));
        let length: usize = changes.sum();
        if self.end + HEADER_BYTES + length > FILE_BYTES {
            return Ok(false);
        }
        let mut entry = Vec::with_capacity(HEADER_BYTES + length);
        entry.extend([[0; 4], (length as u32).to_le_bytes()].as_flattened());
        encode(batch, &mut entry);
        let checksum = self.checksum_after(&entry[4..]);
        entry[..4].copy_from_slice(&checksum.to_le_bytes());
        self.file.write_all_at(&entry, self.end as u64)?;
        self.file.sync_data()?;
        (self.end, self.checksum) = (self.end + entry.len(), checksum);
        Ok(true)
    }

    /// Moves past the next entry, if it is whole and of this round, and returns its body.
    fn pass_entry<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (checksum, rest) = bytes.get(self.end..)?.split_first_chunk()?;
        let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
        let (summed, checksum) = (rest.get(..length.checked_add(4)?)?, u32::from_le_bytes(*checksum));
        if self.checksum_after(summed) != checksum {
            return None;
        }
        (self.end, self.checksum) = (self.end + HEADER_BYTES + length, checksum);
        Some(&summed[4..])
    }

    fn checksum_after(&self, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(bytes);
        hasher.finalize()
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
