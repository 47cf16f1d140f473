//! What is known of entities without loading them. A cache: it can be rebuilt from the streams.

use std::collections::BTreeMap;

use relume_journal::{Append, Journal};
use serde::de::DeserializeOwned;

use super::{Entity, Machine, blocking, id_in, stream_of};
use crate::Error;

/// Raise it when any entity's index entries or state change their form. The index is then rebuilt.
const VERSION: u8 = 2;
pub const VERSION_KEY: &str = "version";
/// Marks the streams with pending work, which start-up wakes.
const BUSY: &str = "busy/";
const PAGE: usize = 1024;

pub type Entries = BTreeMap<String, Vec<u8>>;

/// Makes the index entries of a stream, if it is of the kind that the function knows.
pub type Indexer = fn(&Journal, &str) -> Result<Entries, Error>;

pub fn entries_of<E: Entity>(state: &E, id: &str) -> Result<Entries, Error> {
    let mut entries = state.index(id)?;
    if !state.pending().is_empty() {
        entries.insert(format!("{BUSY}{}", stream_of::<E>(id)), Vec::new());
    }
    Ok(entries)
}

pub fn indexer<E: Entity>(journal: &Journal, stream: &str) -> Result<Entries, Error> {
    let Some(id) = id_in::<E>(stream) else { return Ok(Entries::new()) };
    let mut archive = Entries::new();
    let machine =
        Machine::<E>::default().folded_through(u64::MAX, journal, stream, |before, record, event| {
            before.state.archive(event, record.seq).map(|entries| archive.extend(entries))
        })?;
    Ok(entries_of(&machine.state, id)?.into_iter().chain(archived(archive, stream)).collect())
}

/// An entity's archived entries, under the keys that the index has for them.
pub fn archived(entries: Entries, stream: &str) -> Entries {
    entries.into_iter().map(|(key, value)| (archive_key(stream, &key), value)).collect()
}

pub fn archive_key(stream: &str, key: &str) -> String {
    format!("archive/{stream}/{key}")
}

/// Adds to `append` the changes that turn `old` into `new`.
pub fn update(mut append: Append, old: &Entries, new: &Entries) -> Append {
    for key in old.keys().filter(|key| !new.contains_key(*key)) {
        append = append.index(key, None);
    }
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        append = append.index(key, Some(value.clone()));
    }
    append
}

pub async fn get<T: DeserializeOwned>(journal: &Journal, key: &str) -> Result<Option<T>, Error> {
    Ok(journal.index_entry(key).await?.map(|bytes| relume_journal::decode(&bytes)).transpose()?)
}

/// The ids of the entities of one kind that have pending work.
pub async fn busy<E: Entity>(journal: &Journal) -> Result<Vec<String>, Error> {
    let prefix = format!("{BUSY}{}", stream_of::<E>(""));
    let entries = journal.index_entries(&prefix, "", usize::MAX).await?;
    Ok(entries.into_iter().map(|(key, _)| key[prefix.len()..].to_owned()).collect())
}

pub async fn is_current(journal: &Journal) -> Result<bool, Error> {
    Ok(journal.index_entry(VERSION_KEY).await?.is_some_and(|version| version == [VERSION]))
}

/// Builds the index anew unless it is whole and of this version. No actor may be running.
pub async fn ensure(journal: &Journal, indexers: &'static [Indexer]) -> Result<(), Error> {
    if is_current(journal).await? {
        return Ok(());
    }
    let change = || Append::new("index", 1, 0);
    journal.append(change().index(VERSION_KEY, None)).await?;
    while let stale @ [_, ..] = journal.index_entries("", "", PAGE).await?.as_slice() {
        journal.append(stale.iter().fold(change(), |append, (key, _)| append.index(key, None))).await?;
    }
    for stream in journal.streams("", usize::MAX)? {
        for index in indexers {
            let (reader, stream) = (journal.clone(), stream.clone());
            let entries = blocking(move || index(&reader, &stream)).await??;
            journal.append(update(change(), &Entries::new(), &entries)).await?;
        }
    }
    journal.append(change().index(VERSION_KEY, Some(vec![VERSION]))).await?;
    Ok(journal.sync_all().await?)
}
