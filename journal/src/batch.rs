//! A set of changes to keys, and its encoding.

use std::collections::BTreeMap;

/// Keys to set, or with `None` to remove.
pub type Batch = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// One key of a batch, with its value.
pub type Change<'a> = (&'a [u8], Option<&'a [u8]>);

const REMOVED: u16 = u16::MAX;

pub fn encode(batch: &Batch) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (key, value) in batch {
        encode_change(key, value.as_deref(), &mut bytes);
    }
    bytes
}

/// Keys and values must be shorter than 64 KiB.
pub fn encode_change(key: &[u8], value: Option<&[u8]>, bytes: &mut Vec<u8>) {
    bytes.extend((key.len() as u16).to_le_bytes());
    bytes.extend(value.map_or(REMOVED, |value| value.len() as u16).to_le_bytes());
    bytes.extend_from_slice(key);
    bytes.extend_from_slice(value.unwrap_or_default());
}

/// Adds the changes in `bytes` to `batch`.
pub fn decode_into(bytes: &[u8], batch: &mut Batch) -> Option<()> {
    let changes = changes_in(bytes)?.into_iter();
    batch.extend(changes.map(|(key, value)| (key.to_vec(), value.map(<[u8]>::to_vec))));
    Some(())
}

pub fn changes_in(mut bytes: &[u8]) -> Option<Vec<Change<'_>>> {
    let mut changes = Vec::new();
    while !bytes.is_empty() {
        let (key_length, rest) = bytes.split_first_chunk()?;
        let (value_length, rest) = rest.split_first_chunk()?;
        let (key, rest) = rest.split_at_checked(u16::from_le_bytes(*key_length).into())?;
        let value_length = Some(u16::from_le_bytes(*value_length)).filter(|length| *length != REMOVED);
        let (value, rest) = rest.split_at_checked(value_length.unwrap_or(0).into())?;
        changes.push((key, value_length.map(|_| value)));
        bytes = rest;
    }
    Some(changes)
}
