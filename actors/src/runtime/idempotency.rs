//! The ids that callers choose, and those that an entity has accepted. Old ones are only in the index, so that
//! the entity's state does not grow with age.

use std::collections::BTreeMap;

use relume_base::text::prefix;
use relume_journal::BlobId;
use serde::{Deserialize, Serialize};

use super::{Entries, Error, ErrorKind};

const MAX_ID_BYTES: usize = 64;
/// Past this many, the ended ones are forgotten all at once.
const MOST_REMEMBERED: usize = 512;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdempotencyKeys {
    recent: BTreeMap<String, Accepted>,
    /// The event at which some were last forgotten, or 0. Whoever looked in the archive before it must look again.
    pub forgot_at: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    pub seq: u64,
    digest: BlobId,
    /// The event that holds its outcome.
    pub ended_seq: Option<u64>,
}

impl IdempotencyKeys {
    pub fn get(&self, id: &str) -> Option<&Accepted> {
        self.recent.get(id)
    }

    pub fn accept(&mut self, id: String, digest: BlobId, seq: u64) {
        if self.recent.len() >= MOST_REMEMBERED {
            self.recent.retain(|_, accepted| accepted.ended_seq.is_none());
            self.forgot_at = seq;
        }
        self.recent.insert(id, Accepted { seq, digest, ended_seq: None });
    }

    pub fn end(&mut self, id: &str, seq: u64) {
        if let Some(accepted) = self.recent.get_mut(id) {
            accepted.ended_seq = Some(seq);
        }
    }

    /// The archive's entries for those that end at the event `seq`.
    pub fn archive(
        &self,
        stream: &str,
        ids: &[String],
        seq: u64,
        created_seq: u64,
    ) -> Result<Entries, Error> {
        let mut entries = Entries::new();
        for (id, accepted) in ids.iter().filter_map(|id| self.recent.get_key_value(id)) {
            let ended = Accepted { ended_seq: Some(seq), ..*accepted };
            entries.insert(Accepted::key(stream, created_seq, id), relume_journal::encode(&ended)?);
        }
        Ok(entries)
    }
}

impl Accepted {
    /// With the number of a session's first event, since its name may be used again.
    pub fn key(stream: &str, created_seq: u64, id: &str) -> String {
        format!("{}{created_seq}/{id}", Self::prefix(stream))
    }

    /// The start of all the keys of `stream`.
    pub fn prefix(stream: &str) -> String {
        format!("archive/{stream}/")
    }

    pub fn check_is_repeat(&self, noun: &str, id: &str, digest: BlobId) -> Result<(), Error> {
        if self.digest != digest {
            return Err(Error::new(ErrorKind::Conflict, format!("{noun} {id} exists, with other content")));
        }
        Ok(())
    }
}

/// Checks that `id` can name a session or an input.
pub fn check_id(id: &str) -> Result<(), Error> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(is_allowed) {
        return Ok(());
    }
    let shown = prefix(id, MAX_ID_BYTES + 1);
    let problem = format!("the id {shown:?} is not 1 to {MAX_ID_BYTES} of A-Z, a-z, 0-9, _ and -");
    Err(Error::new(ErrorKind::Invalid, problem))
}
