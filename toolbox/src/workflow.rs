//! `workflow`: a plan of numbered steps, on disk so that it outlasts the toolbox.

use std::fs;
use std::io::Write;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::editor::shown;
use crate::tools::{Outcome, required};

const MOST_STEPS: usize = 100;
const DESCRIPTION_CHARACTERS: usize = 500;
const BRANCH_CHARACTERS: usize = 40;

/// Keep a plan for work of several steps, which the user sees. Each call adds or changes one step, and returns the plan.
/// Step 1 begins a new plan, unless it is a revision or on a branch.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    step_description: String,
    /// From 1. A number that is in the plan changes that step
    step_number: u32,
    /// How many steps you now expect
    total_steps: Option<u32>,
    /// False when the work is finished
    next_step_needed: Option<bool>,
    /// Whether this step replaces the one in `revises_step`
    is_step_revision: Option<bool>,
    revises_step: Option<u32>,
    /// For a branch's first step: the step that it sets out from
    branch_from_step: Option<u32>,
    /// The branch that this step is on
    branch_id: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Plan {
    entries: Vec<Entry>,
    total: u32,
    is_finished: bool,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    number: u32,
    description: String,
    revises: Option<u32>,
    /// Its name, and the step that it sets out from.
    branch: Option<(String, u32)>,
}

pub fn run(options: &Options, mut step: Step) -> Outcome {
    // Some models fill in every argument.
    step.revises_step.take_if(|number| *number == 0);
    step.branch_from_step.take_if(|number| *number == 0);
    step.branch_id.take_if(|name| name.is_empty());
    let workspace = blake3::hash(options.workspace.as_os_str().as_encoded_bytes()).to_hex();
    let file = options.state.join(format!("plan-{workspace:.16}.json"));
    let mut plan: Plan =
        fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
    if step.step_number == 1 && step.revises_step.is_none() && step.branch_id.is_none() {
        plan = Plan::default();
    }
    plan.take(step)?;
    plan.store(&options.state, &file).map_err(|error| shown(&file, error))?;
    Ok(plan.describe().into())
}

impl Plan {
    fn take(&mut self, step: Step) -> Result<(), String> {
        let (number, description) =
            (step.step_number, step.step_description.split_whitespace().collect::<Vec<_>>().join(" "));
        if !(1..=DESCRIPTION_CHARACTERS).contains(&description.chars().count()) {
            return Err(format!(
                "the argument \"step_description\" is 1 to {DESCRIPTION_CHARACTERS} characters"
            ));
        }
        if number == 0 {
            return Err("the argument \"step_number\" is from 1".into());
        }
        let revises = match step.is_step_revision {
            Some(true) => Some(required(step.revises_step, "revises_step")?),
            Some(false) => None,
            None => step.revises_step,
        };
        revises.map_or(Ok(()), |revised| self.check_has(revised, "revises_step"))?;
        let entry = Entry {
            number,
            description,
            revises: revises.filter(|&revised| revised != number),
            branch: self.branch_of(&step)?,
        };
        match self.entries.iter().position(|old| (old.number, &old.branch) == (number, &entry.branch)) {
            Some(index) => self.entries[index] = entry,
            None if self.entries.len() == MOST_STEPS => {
                return Err(format!("a plan may have {MOST_STEPS} steps"));
            }
            None => self.entries.push(entry),
        }
        self.entries.sort_by_key(|entry| match &entry.branch {
            Some((name, from)) => (*from, Some(name.clone()), entry.number),
            None => (entry.number, None, 0),
        });
        let highest = self.entries.iter().map(|entry| entry.number).max().unwrap_or(number);
        self.total = step.total_steps.unwrap_or(self.total).max(highest);
        self.is_finished = step.next_step_needed == Some(false);
        Ok(())
    }

    fn branch_of(&self, step: &Step) -> Result<Option<(String, u32)>, String> {
        let name = match step.branch_id.as_deref() {
            None if step.branch_from_step.is_none() => return Ok(None),
            name => required(name, "branch_id")?,
        };
        if name.chars().count() > BRANCH_CHARACTERS || name.contains(char::is_control) {
            return Err(format!(
                "the argument \"branch_id\" is a name of up to {BRANCH_CHARACTERS} characters"
            ));
        }
        let known =
            self.entries.iter().filter_map(|entry| entry.branch.as_ref()).find(|(own, _)| own == name);
        let from = required(known.map(|(_, from)| *from).or(step.branch_from_step), "branch_from_step")?;
        self.check_has(from, "branch_from_step")?;
        Ok(Some((name.to_owned(), from)))
    }

    fn check_has(&self, number: u32, argument: &str) -> Result<(), String> {
        match self.entries.iter().any(|entry| entry.number == number) {
            true => Ok(()),
            false => {
                Err(format!("the argument \"{argument}\" names step {number}, which the plan does not have"))
            }
        }
    }

    fn describe(&self) -> String {
        let line = |entry: &Entry| {
            let branch = entry.branch.as_ref().map(|(name, _)| format!("   [{name}] ")).unwrap_or_default();
            let reviser = self
                .entries
                .iter()
                .find(|later| later.revises == Some(entry.number) && later.branch == entry.branch);
            let note = match (reviser, entry.revises) {
                (Some(later), _) => format!(" (replaced by {})", later.number),
                (None, Some(revised)) => format!(" (replaces {revised})"),
                (None, None) => String::new(),
            };
            format!("{branch}{}. {}{note}\n", entry.number, entry.description)
        };
        let state = if self.is_finished { "finished" } else { "in progress" };
        format!(
            "Plan of {} steps, {state}:\n{}",
            self.total,
            self.entries.iter().map(line).collect::<String>()
        )
    }

    fn store(&self, folder: &Path, file: &Path) -> std::io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        Ok(draft.persist(file).map(drop)?)
    }
}
