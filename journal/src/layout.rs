//! How records, heads, blobs and index entries lie in the ordered store. docs/journal.md has the table.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::storage::{Batch, Storage};
use crate::{BlobId, Error};

/// sled moves a leaf that passes a quarter segment to a file that it never syncs. With values under
/// 8 KiB, a leaf of 17 gets half way there.
const CHUNK_BYTES: usize = 7 << 10;
/// Starts each stored chunk, so that chunks can be found in a file that sled cannot read. No UTF-8 holds it.
const CHUNK_MARK: [u8; 2] = [0xFF, 0xA7];
const CHUNK_NUMBER_BYTES: usize = size_of::<u16>();
const COMPRESS_FROM_BYTES: usize = 256;
const PLAIN: u8 = 0;
const LZ4: u8 = 1;

pub const BLOBS: u8 = b'b';
pub const HEADS: u8 = b'h';
pub const INDEX: u8 = b'i';
pub const RUNS: u8 = b'p';
pub const RECORDS: u8 = b's';
pub const ROUND: u8 = b't';

/// Precedes a record's inline bytes.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub format: u8,
    pub position: u64,
    pub time_ms: u64,
    pub ends_append: bool,
    /// Each blob, and the offset in the inline bytes at which it belongs.
    pub blobs: Vec<(u64, BlobId)>,
}

/// The records of one append. Runs that follow each other are kept as a list, under the position of the last record.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub stream: String,
    pub first_seq: u64,
    pub count: u64,
}

/// The NUL keeps one name from being the start of another.
pub fn named(space: u8, name: &str) -> Vec<u8> {
    [&[space], name.as_bytes(), &[0]].concat()
}

pub fn name_in(key: &[u8]) -> String {
    String::from_utf8_lossy(key.get(1..key.len().saturating_sub(1)).unwrap_or_default()).into_owned()
}

pub fn record_key(stream: &str, seq: u64) -> Vec<u8> {
    [named(RECORDS, stream).as_slice(), &seq.to_be_bytes()].concat()
}

pub fn run_key(last_position: u64) -> Vec<u8> {
    [[RUNS].as_slice(), &last_position.to_be_bytes()].concat()
}

pub fn blob_key(id: BlobId) -> Vec<u8> {
    [[BLOBS].as_slice(), &id.0].concat()
}

pub fn stream_in(record_key: &[u8]) -> String {
    name_in(&record_key[..record_key.len().saturating_sub(size_of::<u64>())])
}

/// The number that ends a record's or a run's key.
pub fn number_in(key: &[u8]) -> u64 {
    key.last_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// The key that a stored chunk belongs to.
pub fn without_chunk_number(chunk_key: &[u8]) -> &[u8] {
    &chunk_key[..chunk_key.len().saturating_sub(CHUNK_NUMBER_BYTES)]
}

fn chunk_key(key: &[u8], number: usize) -> Vec<u8> {
    [key, &(number as u16).to_be_bytes()].concat()
}

/// Adds `value` under `key`, checksummed and in chunks. Only the last chunk is shorter than the rest.
pub fn put(batch: &mut Batch, key: &[u8], value: &[u8]) -> usize {
    let sealed = seal(key, value);
    let count = sealed.len() / CHUNK_BYTES + 1;
    for number in 0..count {
        let chunk = &sealed[number * CHUNK_BYTES..sealed.len().min((number + 1) * CHUNK_BYTES)];
        let chunk_key = chunk_key(key, number);
        let framed = frame(&chunk_key, chunk);
        batch.insert(chunk_key, Some(framed));
    }
    count
}

/// Sets or removes a value that may be stored already, in more chunks than the new one has.
pub fn replace(
    storage: &dyn Storage,
    batch: &mut Batch,
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<(), Error> {
    let mut number = value.map_or(0, |value| put(batch, key, value));
    while storage.get(&chunk_key(key, number))?.is_some() {
        batch.insert(chunk_key(key, number), None);
        number += 1;
    }
    Ok(())
}

pub fn contains(storage: &dyn Storage, key: &[u8]) -> Result<bool, Error> {
    Ok(storage.get(&chunk_key(key, 0))?.is_some())
}

pub fn get(storage: &dyn Storage, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    get_through(|key| storage.get(key), key)
}

pub fn get_through(
    get_chunk: impl Fn(&[u8]) -> Result<Option<Vec<u8>>, Error>,
    key: &[u8],
) -> Result<Option<Vec<u8>>, Error> {
    get_chunk(&chunk_key(key, 0))?.map(|first| complete(get_chunk, key, first)).transpose()
}

/// Keys with their values, in order from `from`, while they start with `prefix`.
pub fn scan<'a>(
    storage: &'a dyn Storage,
    prefix: Vec<u8>,
    from: &[u8],
) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), Error>> + use<'a> {
    storage
        .scan(from)
        .take_while(move |entry| entry.as_ref().map_or(true, |(key, _)| key.starts_with(&prefix)))
        .filter(|entry| entry.as_ref().map_or(true, |(key, _)| key.ends_with(&[0; CHUNK_NUMBER_BYTES])))
        .map(move |entry| {
            let (chunk_key, first) = entry?;
            let key = without_chunk_number(&chunk_key);
            Ok((key.to_vec(), complete(|key| storage.get(key), key, first)?))
        })
}

fn complete(
    get_chunk: impl Fn(&[u8]) -> Result<Option<Vec<u8>>, Error>,
    key: &[u8],
    first: Vec<u8>,
) -> Result<Vec<u8>, Error> {
    let damaged = || Error::Damaged(format!("{} fails its checksum", describe(key)));
    let mut sealed = unframe(&first).ok_or_else(damaged)?.2.to_vec();
    let mut count = 1;
    while sealed.len() == count * CHUNK_BYTES {
        let next = get_chunk(&chunk_key(key, count))?.unwrap_or_default();
        sealed.extend_from_slice(unframe(&next).ok_or_else(damaged)?.2);
        count += 1;
    }
    unseal(key, &sealed).ok_or_else(damaged)
}

fn frame(chunk_key: &[u8], data: &[u8]) -> Vec<u8> {
    let lengths = [chunk_key.len() as u16, data.len() as u16].map(u16::to_le_bytes);
    let mut framed = [&CHUNK_MARK[..], lengths.as_flattened(), chunk_key, data].concat();
    framed.extend(crc32fast::hash(&framed).to_le_bytes());
    framed
}

/// The length, key and data of the chunk with which `bytes` start.
fn unframe(bytes: &[u8]) -> Option<(usize, &[u8], &[u8])> {
    let (key_length, rest) = bytes.strip_prefix(&CHUNK_MARK)?.split_first_chunk()?;
    let (data_length, rest) = rest.split_first_chunk()?;
    let (key, rest) = rest.split_at_checked(u16::from_le_bytes(*key_length).into())?;
    let (data, rest) = rest.split_at_checked(u16::from_le_bytes(*data_length).into())?;
    let (summed, sum) = (bytes.len() - rest.len(), rest.first_chunk()?);
    (crc32fast::hash(&bytes[..summed]) == u32::from_le_bytes(*sum)).then_some((summed + sum.len(), key, data))
}

/// The place, key and data of each intact chunk that lies anywhere in `bytes`.
pub fn chunks_in(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, &[u8], &[u8])> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let (start, (length, key, data)) =
            (from..bytes.len()).find_map(|start| Some((start, unframe(&bytes[start..])?)))?;
        from = start + length;
        Some((start..from, key, data))
    })
}

fn seal(key: &[u8], value: &[u8]) -> Vec<u8> {
    let packed = (value.len() >= COMPRESS_FROM_BYTES).then(|| lz4_flex::compress_prepend_size(value));
    let (method, body) = match &packed {
        Some(packed) if packed.len() < value.len() => (LZ4, packed.as_slice()),
        _ => (PLAIN, value),
    };
    [&checksum(key, method, body).to_le_bytes()[..], &[method], body].concat()
}

pub fn unseal(key: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
    let (sum, rest) = sealed.split_first_chunk()?;
    let (&method, body) = rest.split_first()?;
    if u32::from_le_bytes(*sum) != checksum(key, method, body) {
        return None;
    }
    match method {
        PLAIN => Some(body.to_vec()),
        LZ4 => lz4_flex::decompress_size_prepended(body).ok(),
        _ => None,
    }
}

/// Covers the key too, so a value found under another key is damage.
fn checksum(key: &[u8], method: u8, body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(&[method]);
    hasher.update(body);
    hasher.finalize()
}

fn describe(key: &[u8]) -> String {
    match key.split_first() {
        Some((&RECORDS, _)) => {
            format!("record {} of {}", number_in(key), stream_in(key))
        }
        Some((&RUNS, _)) => format!("the entry for position {}", number_in(key)),
        Some((&HEADS, _)) => format!("the head of {}", name_in(key)),
        Some((&INDEX, _)) => format!("index entry {}", name_in(key)),
        Some((&BLOBS, hash)) => format!("blob {}", BlobId(hash.try_into().unwrap_or_default())),
        _ => format!("key {}", key.escape_ascii()),
    }
}
