//! The work behind `relume journal`. It serves that command alone and may change in any release.
//!
//! These functions block on the disk. Those that only read use a copy, so a tree may be running.

mod backup;
mod purge;
mod replay;
mod rewrite;
mod salvage;
mod stats;
mod verify;

use relume_journal::{BlobId, Journal, Record};

pub use backup::{export, import};
pub use purge::{Purged, purge};
pub use replay::{Replayed, replay, request_at, state_at};
pub use salvage::{Salvaged, salvage};
pub use stats::{Stats, Tally, stats};
pub use verify::{Verified, verify};

use crate::home::Home;
use crate::{Error, ErrorKind};

const PAGE_RECORDS: usize = 1024;

/// Told how many of how many units are done.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);

fn copy_of(home: &std::path::Path) -> Result<Journal, Error> {
    Ok(Journal::open_copy(Home(home.to_owned()).journal())?)
}

fn image_in(journal: &Journal, id: BlobId) -> Result<Vec<u8>, Error> {
    journal.blob(id)?.ok_or_else(|| Error::new(ErrorKind::Damaged, format!("image {id} is missing")))
}

/// Every record, in order. It ends after an error.
fn records<'a>(journal: &'a Journal, progress: Progress<'a>) -> impl Iterator<Item = Result<Record, Error>> {
    let mut after = Some(0);
    let pages = std::iter::from_fn(move || {
        progress(after?, journal.position());
        let page = journal.read_all(after?, PAGE_RECORDS);
        after = page.as_ref().ok().and_then(|page| Some(page.last()?.position));
        Some(page.map_or_else(|error| vec![Err(error.into())], |page| page.into_iter().map(Ok).collect()))
    });
    pages.flatten()
}
