//! Prompts that come at a time, or on a cron line. The next tick is journaled, so all that were missed are one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::event::Extras;
use super::view::timestamp;
use super::{Event, Input, Open, Work};
use crate::{Error, ErrorKind};

const MOST_SCHEDULES: usize = 100;
const MAX_LINE_BYTES: usize = 200;

/// When a prompt comes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum When {
    /// Once. A time that has passed means now.
    At(Timestamp),
    /// On a cron line of five fields, or of six with seconds first.
    Cron {
        /// Such as `0 9 * * MON-FRI`, or `@daily`.
        line: String,
        /// Such as `Europe/Paris`. By default this machine's.
        time_zone: Option<String>,
    },
}

/// A prompt that a session gives itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Schedule {
    /// Its name.
    pub id: String,
    /// The message.
    pub prompt: String,
    /// Its one time, if it has no cron line.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
    pub at: Option<Timestamp>,
    /// Its cron line.
    pub cron: Option<String>,
    /// The time zone of that, unless it is this machine's.
    pub time_zone: Option<String>,
    /// When it comes next, unless it is done.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
    pub next: Option<Timestamp>,
    /// The id of the input that it last gave.
    pub last_input: Option<String>,
}

/// By id.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schedules(BTreeMap<String, Entry>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    /// The event that set it, or its last tick.
    seq: u64,
    prompt: String,
    when: When,
    next_ms: Option<u64>,
    last_input: Option<String>,
}

impl When {
    pub(crate) fn first_ms(&self, now_ms: u64) -> Result<u64, Error> {
        match self {
            Self::At(time) => Ok(time.as_millisecond().max(0) as u64),
            Self::Cron { .. } => {
                self.next_ms(now_ms).map_err(|problem| Error::new(ErrorKind::Invalid, problem))
            }
        }
    }

    /// It reads the time zone's rules from the disk.
    pub(crate) fn next_ms(&self, after_ms: u64) -> Result<u64, String> {
        let Self::Cron { line, time_zone } = self else { return Err("it comes only once".into()) };
        let unknown = |name: &String| {
            format!("there is no time zone {name:.80?}; give one such as Europe/Paris or UTC")
        };
        let zone = time_zone
            .as_ref()
            .map_or(Ok(TimeZone::system()), |name| TimeZone::get(name).map_err(|_| unknown(name)))?;
        let wrong = |why: &str| {
            format!(
                "the cron line {line:.80?} {why}. Its fields are minute, hour, day, month and weekday, as in \"0 9 * * MON\""
            )
        };
        if line.len() > MAX_LINE_BYTES {
            return Err(wrong(&format!("is over {MAX_LINE_BYTES} bytes")));
        }
        let cron: croner::Cron = line.parse().map_err(|error: croner::errors::CronError| {
            wrong(&format!("is wrong ({})", error.to_string().trim_end_matches('.')))
        })?;
        let after = timestamp(after_ms - after_ms % 1000).to_zoned_datetime(zone);
        let next =
            cron.find_next_occurrence(&after, false).map_err(|_| wrong("names no time that will come"))?;
        Ok(next.timestamp().as_millisecond() as u64)
    }
}

impl Schedules {
    pub fn list(&self) -> Vec<Schedule> {
        let view = |(id, entry): (&String, &Entry)| {
            let (at, cron, time_zone) = match entry.when.clone() {
                When::At(time) => (Some(time), None, None),
                When::Cron { line, time_zone } => (None, Some(line), time_zone),
            };
            Schedule {
                id: id.clone(),
                prompt: entry.prompt.clone(),
                at,
                cron,
                time_zone,
                next: entry.next_ms.map(timestamp),
                last_input: entry.last_input.clone(),
            }
        };
        self.0.iter().map(view).collect()
    }

    pub fn get(&self, id: &str) -> Option<(String, When)> {
        self.0.get(id).map(|entry| (entry.prompt.clone(), entry.when.clone()))
    }

    pub(super) fn set(
        &self,
        id: String,
        prompt: String,
        when: When,
        next_ms: u64,
    ) -> Result<Vec<Event>, Error> {
        match self.0.get(&id) {
            Some(entry) if (&entry.prompt, &entry.when) == (&prompt, &when) => Ok(Vec::new()),
            Some(_) => Err(Error::new(
                ErrorKind::Conflict,
                format!("the schedule {id} exists, with other content; remove it first"),
            )),
            None if self.0.len() < MOST_SCHEDULES => Ok(vec![Event::Scheduled { id, prompt, when, next_ms }]),
            None => {
                let done = self
                    .0
                    .iter()
                    .filter(|(_, entry)| entry.next_ms.is_none())
                    .min_by_key(|(_, entry)| entry.seq);
                let full =
                    || Error::new(ErrorKind::Busy, format!("a session may have {MOST_SCHEDULES} schedules"));
                Ok(vec![
                    Event::Unscheduled { id: done.ok_or_else(full)?.0.clone() },
                    Event::Scheduled { id, prompt, when, next_ms },
                ])
            }
        }
    }

    pub(super) fn remove(&self, id: String) -> Result<Vec<Event>, Error> {
        match self.0.contains_key(&id) {
            true => Ok(vec![Event::Unscheduled { id }]),
            false => Err(Error::new(ErrorKind::NotFound, format!("there is no schedule {id}"))),
        }
    }

    pub(super) fn work(&self) -> impl Iterator<Item = Work> {
        self.0.iter().filter_map(|(id, entry)| {
            Some(Work::Tick { schedule: id.clone(), since: entry.seq, due_ms: entry.next_ms? })
        })
    }

    pub(super) fn apply(&mut self, event: Event, seq: u64) {
        match event {
            Event::Scheduled { id, prompt, when, next_ms } => {
                self.0.insert(id, Entry { seq, prompt, when, next_ms: Some(next_ms), last_input: None });
            }
            Event::Ticked { id, next_ms, input } => {
                if let Some(entry) = self.0.get_mut(&id) {
                    (entry.seq, entry.next_ms, entry.last_input) =
                        (seq, next_ms, input.or(entry.last_input.take()));
                }
            }
            Event::Unscheduled { id } => _ = self.0.remove(&id),
            _ => {}
        }
    }
}

impl Open {
    /// A tick is skipped while the last one's turn has not ended.
    pub(super) fn tick(
        &self,
        id: String,
        since: u64,
        next_ms: Option<u64>,
        extras: Extras,
    ) -> Option<Vec<Event>> {
        let entry = self.schedules.0.get(&id).filter(|entry| entry.seq == since)?;
        let is_open =
            |input: &String| self.inputs.get(input).is_some_and(|accepted| accepted.ended_seq.is_none());
        let input = Some(format!("tick-{id:.30}-{since}"))
            .filter(|own| !entry.last_input.iter().chain([own]).any(is_open));
        let accepted = input.clone().map(|input| Event::InputAccepted {
            id: input,
            input: Input::Tick { text: entry.prompt.clone(), extras },
            client: None,
        });
        Some([Event::Ticked { id, next_ms, input }].into_iter().chain(accepted).collect())
    }
}
