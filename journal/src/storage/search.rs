//! Finds what is intact in a journal whose log and sled are both damaged.

use std::collections::BTreeMap;
use std::path::Path;

use super::copy::{copy_sled_and_open_log, scratch_folder};
use super::overlay::successor;
use super::recovery::SLED;
use super::replica::Replica;
use crate::Error;
use crate::layout::{self, BLOBS, HEADS, RECORDS};
use crate::log::{Log, Scanned};

const PAGE_HEADS: usize = 16;

pub struct Found {
    log: Log,
    /// The records, heads and blobs of the log's intact entries, as the log stores them.
    logged: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Asked for what the log's gaps held.
    sled: Option<Replica>,
    /// The last position that is known to have been committed. `None` if the log may have gone on past it.
    pub last_position: Option<u64>,
}

impl Found {
    pub fn in_folder(folder: &Path) -> Result<Self, Error> {
        let scratch = scratch_folder()?;
        let log = copy_sled_and_open_log(folder, scratch.path())?;
        let sled = Replica::open_untrusted(&scratch.path().join(SLED)).ok();
        let (mut scan, mut logged) = (log.scan(0), BTreeMap::new());
        let mut last_position = sled.as_ref().map_or(0, |sled| sled.checkpoint().position);
        let mut knows_its_end = log.watermark.is_some();
        while let Some(scanned) = scan.next().inspect_err(|_| knows_its_end = false).unwrap_or(None) {
            let Scanned::Entry(entry) = scanned else { continue };
            last_position = last_position.max(entry.checkpoint.position);
            for (key, stored) in entry.batch()? {
                if let (Some(&RECORDS | &HEADS | &BLOBS), Some(stored)) = (key.first(), stored) {
                    logged.insert(key, stored);
                }
            }
        }
        let last_position =
            knows_its_end.then(|| log.watermark.unwrap_or_default().position.max(last_position));
        Ok(Self { log, logged, sled, last_position })
    }

    /// Streams, each with a sequence number that a head or a record shows it to have reached.
    pub fn seqs(&self) -> impl Iterator<Item = (String, u64)> {
        let logged = self.logged.iter().map(|(key, stored)| (key.clone(), stored.clone()));
        logged.chain(self.heads_in_sled()).filter_map(|(key, stored)| match *key.first()? {
            HEADS => {
                Some((layout::name_in(&key), crate::decode(&self.log.resolve(&key, &stored).ok()?).ok()?))
            }
            RECORDS => Some((layout::stream_in(&key), layout::number_in(&key))),
            _ => None,
        })
    }

    fn heads_in_sled(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let (mut heads, mut from) = (Vec::new(), vec![HEADS]);
        while let Some(Ok(page)) = self.sled.as_ref().map(|sled| sled.page(&[HEADS], &from, PAGE_HEADS))
            && let Some((last, _)) = page.last_key_value()
        {
            from = successor(last);
            heads.extend(page.into_iter().filter_map(|(key, stored)| Some((key, stored?))));
        }
        heads
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let stored = match (self.logged.get(key), &self.sled) {
            (None, Some(sled)) => sled.get(key)?,
            (logged, _) => logged.cloned(),
        };
        stored.map(|stored| self.log.resolve(key, &stored)).transpose()
    }
}
