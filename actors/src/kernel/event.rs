//! What a `kernel/ID` stream holds. These types are stored: add variants at the end, and change nothing else.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::Image;
use crate::sandbox::Confinement;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    CellAccepted {
        call: u64,
        cell: Cell,
        losses_told_through: u64,
    },
    /// Journaled before the spawn, so that no process is ever unaccounted for.
    Starting {
        instance: String,
    },
    Attached {
        pid: u32,
        python: String,
    },
    /// From here on the cell may have run.
    CellSent {
        call: u64,
    },
    /// The process ended, and said that the cell had not reached it.
    CellNotBegun {
        call: u64,
    },
    InterruptSent {
        call: u64,
    },
    CellFinished {
        call: u64,
        result: CellResult,
    },
    Stopping {
        save: bool,
    },
    /// With `idle`, no cell's result tells of the loss.
    Ended {
        how: String,
        idle: bool,
    },
    Reaped,
    Forgotten,
    /// The kernel is asked to save its variables and end. A cell that is accepted first cancels that.
    Releasing {
        reason: String,
    },
    ReleaseDeferred {
        why: String,
    },
    /// The process has ended, and its variables are in a file, but for those listed.
    Released {
        unsaved: String,
    },
    /// In a journal that was imported or salvaged, the process and the saved variables are someone else's.
    Abandoned {
        how: String,
    },
    /// Stands where an event of a deleted session was.
    Purged,
    /// Python's `number`th call back into the daemon. `request` is JSON.
    Asked {
        number: u64,
        request: Arc<str>,
    },
    AskCancelled {
        ask: u64,
    },
    Answered {
        ask: u64,
        answer: Arc<str>,
    },
    AnswerTaken {
        answer: u64,
    },
    /// The sandbox of each later process.
    Confined {
        sandbox: Option<Confinement>,
    },
    /// The kernel is asked to save its variables and go on, for a fork of its session.
    Saving,
    Saved {
        unsaved: String,
    },
    SaveFailed {
        why: String,
    },
    /// Another session's variables are in its file. `call` is below all of its own.
    Inherited {
        call: u64,
        sandbox: Option<Confinement>,
        unsaved: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub session: String,
    pub workspace: String,
    pub code: String,
    pub timeout_ms: Option<u64>,
    pub sandbox: Option<Confinement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CellResult {
    /// All that the model is told.
    pub text: String,
    pub images: Vec<Image>,
    /// One line, if the cell did not run to its end.
    pub error: Option<String>,
}

const NOT_RUN: &str = "The call did not run: ";

impl CellResult {
    pub fn not_run(why: &str) -> Self {
        Self::default().failed(format!("{NOT_RUN}{why}"), "")
    }

    pub(crate) fn has_run(&self) -> bool {
        !self.error.as_ref().is_some_and(|error| error.starts_with(NOT_RUN))
    }

    pub fn unknown(output: String, how: &str, consequence: &str) -> Self {
        let error = format!("outcome unknown: the Python kernel {how} while this cell was with it");
        let advice = format!(
            "The cell may have done none, some or all of its work, and was not run again. {consequence}"
        );
        Self { text: output, ..Self::default() }.failed(error, &advice)
    }

    pub fn fatal(self, how: &str, consequence: &str) -> Self {
        self.failed(format!("The Python kernel {how}"), consequence)
    }

    pub fn failed(self, error: String, advice: &str) -> Self {
        let note = format!("{}. {advice}", error.trim_end_matches('.'));
        Self { error: Some(error), ..self.noting(note.trim_end()) }
    }

    /// Ends the text with `note`, in brackets on a line of its own.
    pub fn noting(mut self, note: &str) -> Self {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text += &format!("[{note}]\n");
        self
    }
}
