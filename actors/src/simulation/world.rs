//! The steps that can happen, and the invariants that must hold when none is left.

use std::collections::{BTreeMap, BTreeSet};

use relume_journal::MemoryDisk;

use super::child::Keeper;
use super::daemon::{Daemon, Link};
use super::python::SPAWNS;
use crate::keeper::{FromKeeper, ToKeeper, pack, unpack};
use crate::mcp::{self, Cause};
use crate::runtime::{Entity, Stamp};
use crate::session::{Command, Event, Input, Work, history};
use crate::{Answer, PendingApproval, When, kernel};

/// A message, a cell, a message, a rewind, and last a schedule.
const INPUTS: usize = 5;
const SCHEDULE: &str = "input4";
/// Faults end here, so that every turn has the chance to.
const FAULTY_STEPS: u64 = 1600;
const MOST_STEPS: u64 = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Faults {
    None,
    CrashAfter(u64),
    All,
}

/// Each breaks one of the rules that the real runners keep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    AnswersBeforeSync,
    SendsBeforeSync,
    NumbersFramesByCounter,
    AcknowledgesBeforeSync,
    CallsBeforeSync,
    KeepsNoCursor,
}

pub struct Outcome {
    pub steps: u64,
    pub crashes: u64,
    pub history: Vec<String>,
}

pub struct World {
    random: u64,
    faults: Faults,
    bug: Option<Bug>,
    pub now_ms: u64,
    pub steps: u64,
    crashes: u64,
    disk: MemoryDisk,
    pub daemon: Daemon,
    pub keepers: BTreeMap<String, Keeper>,
    acknowledged: BTreeSet<String>,
    ran: Vec<String>,
    /// Reports that may arrive again, late.
    echoes: Vec<Echo>,
    /// The body of each request that left the daemon.
    pub requests: BTreeMap<u64, String>,
}

#[derive(Clone)]
enum Echo {
    Session(Command),
    Subagent(Command),
    Kernel(kernel::Command),
    Server(mcp::Command),
}

enum Step {
    Submit(usize),
    Answer,
    Commit,
    Session(Work),
    Kernel(kernel::Work),
    Server(mcp::Work),
    AnswerQuestion(String),
    Decide(PendingApproval),
    Subagent(Work),
    Fork,
    Inherit,
    Carry(String),
    Receive(String),
    Acknowledge(String, u64),
    Child(String),
}

impl World {
    pub fn new(seed: u64, faults: Faults, bug: Option<Bug>) -> Self {
        let disk = MemoryDisk::default();
        Self {
            random: seed,
            faults,
            bug,
            now_ms: 1,
            steps: 0,
            crashes: 0,
            daemon: Daemon::start(&disk),
            disk,
            keepers: BTreeMap::new(),
            acknowledged: BTreeSet::new(),
            ran: Vec::new(),
            echoes: Vec::new(),
            requests: BTreeMap::new(),
        }
    }

    pub fn run(mut self) -> Result<Outcome, String> {
        while self.steps < MOST_STEPS {
            let mut possible = self.possible_steps();
            if possible.is_empty() {
                break;
            }
            let step = possible.swap_remove(self.below(possible.len()));
            self.now_ms += 1;
            self.take(step)?;
            self.keepers.retain(|_, keeper| !keeper.relay.is_finished());
            self.misbehave();
            self.steps += 1;
        }
        self.check()
    }

    fn possible_steps(&self) -> Vec<Step> {
        let daemon = &self.daemon;
        let durable = daemon.journal.position();
        let mut steps = Vec::new();
        match daemon.answers.first() {
            None => {
                let next = self.acknowledged.len();
                // A rewind names an item, so there must be one.
                steps.extend(
                    (next < INPUTS && (next != 3 || self.first_item() > 0)).then_some(Step::Submit(next)),
                );
            }
            Some((position, _)) => steps
                .extend((*position <= durable || self.has(Bug::AnswersBeforeSync)).then_some(Step::Answer)),
        }
        steps.extend(daemon.has_uncommitted().then_some(Step::Commit));
        let (session, kernel, server) =
            (daemon.session.state(), daemon.kernel.state(), daemon.server.state());
        steps.extend(session.pending().into_iter().filter(|work| self.session_can(work)).map(Step::Session));
        steps.extend(kernel.pending().into_iter().filter(|work| self.kernel_can(work)).map(Step::Kernel));
        steps.extend(server.pending().into_iter().filter(|work| self.server_can(work)).map(Step::Server));
        let questions = session.open().map(|open| open.unanswered_questions()).unwrap_or_default();
        steps.extend(questions.into_iter().map(|question| Step::AnswerQuestion(question.id)));
        steps.extend(session.open().iter().flat_map(|open| open.pending_approvals()).map(Step::Decide));
        steps.extend(self.child_work().into_iter().map(Step::Subagent));
        steps.extend((self.ran.len() > 2 && daemon.fork.state().open().is_none()).then_some(Step::Fork));
        steps.extend(self.can_inherit().then_some(Step::Inherit));
        for (instance, link) in &daemon.links {
            let Some(keeper) = self.keepers.get(instance) else { continue };
            let has_outbound =
                keeper.relay.daemon.as_ref().is_some_and(|attachment| !attachment.outbound.is_empty());
            steps.extend((has_outbound || !link.to_keeper.is_empty()).then(|| Step::Carry(instance.clone())));
            steps.extend(
                unpack::<FromKeeper>(&mut link.from_keeper.clone())
                    .unwrap()
                    .map(|_| Step::Receive(instance.clone())),
            );
            let due = link
                .unacknowledged
                .filter(|(_, position)| *position <= durable || self.has(Bug::AcknowledgesBeforeSync));
            steps.extend(due.map(|(number, _)| Step::Acknowledge(instance.clone(), number)));
        }
        steps.extend(
            self.keepers
                .iter()
                .filter(|(_, keeper)| keeper.can_step())
                .map(|(id, _)| Step::Child(id.clone())),
        );
        steps
    }

    fn take(&mut self, step: Step) -> Result<(), String> {
        match step {
            Step::Submit(index) => {
                self.tell_session(Command::Create { workspace: "/w".into() });
                let (id, steer) = (format!("input{index}"), self.faults == Faults::All && self.below(2) == 0);
                let submit = |input| Command::Submit { id: id.clone(), input, client: None, forgot_at: 0 };
                let command = match index {
                    1 => submit(Input::Cell { code: format!("{id}{SPAWNS}"), timeout_ms: None }),
                    3 => submit(Input::Rewind { asked: None, to: self.first_item(), files: true }),
                    4 => Command::Schedule {
                        id: id.clone(),
                        prompt: id.clone(),
                        when: When::At(Default::default()),
                        next_ms: 0,
                    },
                    _ => submit(Input::Message {
                        text: format!("{id:.<400}"),
                        steer,
                        extras: Default::default(),
                    }),
                };
                let position = self.tell_session(command);
                self.daemon.answers.push((position, id));
            }
            Step::Answer => self.acknowledged.extend(self.daemon.answers.drain(..).map(|(_, id)| id)),
            Step::Commit if self.daemon.commit().is_err() => self.crash(),
            Step::Commit => {}
            Step::Session(work) => self.do_session_work(work)?,
            Step::Kernel(work) => self.do_kernel_work(work),
            Step::Server(work) => self.do_server_work(work),
            Step::AnswerQuestion(question) => {
                _ = self.tell_session(Command::Answer { question, answer: Answer::Decline })
            }
            Step::Decide(pending) => self.decide(pending),
            Step::Subagent(work) => self.do_child_work(work)?,
            Step::Fork => self.fork(),
            Step::Inherit => self.inherit(),
            Step::Carry(instance) => self.carry(&instance),
            Step::Receive(instance) => self.receive(&instance),
            Step::Acknowledge(instance, through) => {
                self.link(&instance).unacknowledged = None;
                self.send(&instance, ToKeeper::Ack { through });
            }
            Step::Child(instance) => {
                let reads = self.below(3) > 0;
                if let Some(code) = self.keepers.get_mut(&instance).unwrap().step(reads)? {
                    if self.ran.contains(&code) {
                        return Err(format!("{code} ran twice"));
                    }
                    self.ran.push(code);
                }
            }
        }
        Ok(())
    }

    /// Moves some bytes each way, so that a crash can cut a message anywhere.
    fn carry(&mut self, instance: &str) {
        let bytes = [7, 100, 2000][self.below(3)];
        let link = self.daemon.links.get_mut(instance).unwrap();
        let relay = &mut self.keepers.get_mut(instance).unwrap().relay;
        let take = |buffer: &mut Vec<u8>| buffer.drain(..bytes.min(buffer.len())).collect::<Vec<_>>();
        relay.read_from_daemon(&take(&mut link.to_keeper)).unwrap();
        link.from_keeper.extend(take(&mut relay.daemon.as_mut().unwrap().outbound));
        relay.refill().unwrap();
    }

    fn receive(&mut self, instance: &str) {
        let link = self.link(instance);
        match (unpack(&mut link.from_keeper).unwrap().unwrap(), link.is_servers) {
            (FromKeeper::Hello { .. } | FromKeeper::Transient { .. } | FromKeeper::Secrets { .. }, _) => {}
            (FromKeeper::CaughtUp, _) => link.is_caught_up = true,
            (FromKeeper::Exit { exit, .. }, true) => {
                self.report_to_server(instance, mcp::Report::Ended { why: exit.how, cause: Cause::Failed });
            }
            (FromKeeper::Exit { exit, .. }, false) => {
                self.report_to_kernel(instance, kernel::Report::Ended { how: exit.how });
            }
            (FromKeeper::Frame { number, line }, is_servers) => {
                let position = match is_servers {
                    true => self.hear_server(instance, number, &line),
                    false => self.hear_python(instance, &line),
                };
                self.link(instance).unacknowledged = Some((number, position));
            }
        }
    }

    fn misbehave(&mut self) {
        if self.faults == Faults::CrashAfter(self.steps) {
            self.crash();
        }
        if !self.is_faulty() {
            return;
        }
        match self.below(500) {
            0..6 => self.crash(),
            6 => self.disk.fail_next_commit(self.steps.is_multiple_of(2)),
            7 => self.keepers.clear(),
            8 => self.keepers.values_mut().for_each(Keeper::exit),
            9 => self.daemon.links.clear(),
            10 => _ = self.tell_kernel(kernel::Command::Stop),
            11..13 => _ = self.tell_session(Command::Interrupt { input: None }),
            13 => _ = self.tell_server(mcp::Command::Stop),
            14 => _ = self.tell_server(mcp::Command::Restart),
            15 => {
                let timers = self
                    .daemon
                    .server
                    .state()
                    .pending()
                    .into_iter()
                    .filter(|work| matches!(work, mcp::Work::Wait(_)));
                timers.take(1).for_each(|timer| self.do_server_work(timer));
            }
            16..60 if !self.echoes.is_empty() => {
                let pick = self.below(self.echoes.len());
                match self.echoes[pick].clone() {
                    Echo::Session(command) => self.tell_session(command),
                    Echo::Subagent(command) => self.tell_child(command),
                    Echo::Kernel(command) => self.tell_kernel(command),
                    Echo::Server(command) => self.tell_server(command),
                };
            }
            _ => {}
        }
    }

    fn first_item(&self) -> u64 {
        let timeline = self.open().timeline(&self.daemon.journal, super::session::ID);
        history::page(&timeline, 0, 1).unwrap().items.first().map_or(0, |item| item.seq)
    }

    fn crash(&mut self) {
        self.crashes += 1;
        self.echoes.clear();
        self.daemon = Daemon::start(&self.disk);
    }

    fn check(self) -> Result<Outcome, String> {
        let records = self.daemon.journal.read("session/s", 0, usize::MAX).unwrap();
        let (mut open_calls, mut ended, mut history) = (BTreeMap::new(), Vec::new(), Vec::new());
        for record in records {
            let event: Event = record.decode().unwrap();
            let item = history::item_of(event.clone(), Stamp::default(), 0);
            // The numbers depend on what came between the items.
            let words = |text: &str| text.split('#').next().unwrap_or_default().to_owned();
            history.extend(item.as_ref().map(|item| format!("{:?}: {}", item.kind, words(&item.text))));
            match event {
                Event::ToolCalled { call, .. } => {
                    open_calls.insert(
                        record.seq,
                        mcp::rpc::value(&call.arguments)["code"].as_str().unwrap().to_owned(),
                    );
                }
                Event::ToolFinished { call, result, .. } => {
                    let code = open_calls.remove(&call).ok_or(format!("call {call} has two results"))?;
                    let claims =
                        [result.text.contains(&format!("ran {code}")), result.text.contains("did not run")];
                    if claims != [self.ran.contains(&code), !self.ran.contains(&code)]
                        && !result.text.contains("outcome unknown")
                    {
                        return Err(format!("the result of {code} is not what happened: {}", result.text));
                    }
                }
                Event::TurnEnded { inputs, .. } => {
                    let own = inputs.into_iter().filter(|id| !id.starts_with('@'));
                    ended.extend(own.map(|id| if id.starts_with("tick") { SCHEDULE.into() } else { id }));
                }
                _ => {}
            }
        }
        if !self.daemon.session.state().pending().is_empty()
            || self.steps == MOST_STEPS
            || !open_calls.is_empty()
        {
            return Err(format!("a turn never ends, after {history:?}"));
        }
        ended.sort();
        if !ended.iter().eq(&self.acknowledged) {
            return Err(format!("{:?} were acknowledged, and {ended:?} ended", self.acknowledged));
        }
        self.check_family()?;
        let reloaded = Daemon::start(&self.disk);
        if (reloaded.session.state(), reloaded.fork.state())
            != (self.daemon.session.state(), self.daemon.fork.state())
        {
            return Err("the events do not fold to the state that made them".into());
        }
        let mut linked: BTreeSet<_> =
            self.daemon.kernel.state().pending().into_iter().map(|work| work.instance).collect();
        for work in self.daemon.server.state().pending() {
            match work {
                mcp::Work::Link { instance } => _ = linked.insert(instance),
                mcp::Work::Send { .. } | mcp::Work::Wait(mcp::Timer::Idle { .. }) => {}
                left => return Err(format!("the server's work never ends: {left:?}")),
            }
        }
        if !self.keepers.keys().eq(&linked) {
            return Err(format!(
                "the keepers {:?} run, and the journal knows {linked:?}",
                self.keepers.keys()
            ));
        }
        Ok(Outcome { steps: self.steps, crashes: self.crashes, history })
    }

    pub fn tell_session(&mut self, command: Command) -> u64 {
        self.echoes.push(Echo::Session(command.clone()));
        self.daemon.session.tell(command, &mut self.daemon.queue, self.now_ms).unwrap_or_default()
    }

    pub fn tell_child(&mut self, command: Command) -> u64 {
        self.echoes.push(Echo::Subagent(command.clone()));
        self.daemon.child.tell(command, &mut self.daemon.queue, self.now_ms).unwrap_or_default()
    }

    pub fn tell_kernel(&mut self, command: kernel::Command) -> u64 {
        self.echoes.push(Echo::Kernel(command.clone()));
        self.daemon.kernel.tell(command, &mut self.daemon.queue, self.now_ms).unwrap_or_default()
    }

    pub fn tell_server(&mut self, command: mcp::Command) -> u64 {
        self.echo_server(command.clone());
        self.daemon.server.tell(command, &mut self.daemon.queue, self.now_ms).unwrap_or_default()
    }

    pub fn echo_server(&mut self, command: mcp::Command) {
        self.echoes.push(Echo::Server(command));
    }

    /// False if the keeper is gone.
    pub fn attach(&mut self, instance: &str, link: Link) -> bool {
        let Some(keeper) = self.keepers.get_mut(instance) else { return false };
        keeper.relay.attach().unwrap();
        self.daemon.links.insert(instance.to_owned(), link);
        true
    }

    pub fn live_link(&self, instance: &str) -> Option<&Link> {
        self.daemon.links.get(instance).filter(|_| self.keepers.contains_key(instance))
    }

    pub fn link(&mut self, instance: &str) -> &mut Link {
        self.daemon.links.get_mut(instance).unwrap()
    }

    pub fn send(&mut self, instance: &str, message: ToKeeper) {
        self.link(instance).to_keeper.extend(pack(&message).unwrap());
    }

    pub fn frame_id(&self, seq: u64) -> u64 {
        if self.has(Bug::NumbersFramesByCounter) { 10_000 + self.steps } else { seq }
    }

    pub fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    pub fn is_faulty(&self) -> bool {
        self.faults == Faults::All && self.steps < FAULTY_STEPS
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.random =
            u64::from_le_bytes(*blake3::hash(&self.random.to_le_bytes()).as_bytes().first_chunk().unwrap());
        self.random as usize % bound
    }
}
