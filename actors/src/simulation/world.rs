//! The steps that can happen, and the invariants that must hold when none is left.

use std::collections::{BTreeMap, BTreeSet};

use relume_journal::MemoryDisk;
use serde_json::json;

use super::child::{FromChild, Keeper, ToChild};
use super::daemon::{Daemon, Link};
use crate::keeper::{FromKeeper, ToKeeper, pack, unpack};
use crate::kernel::{self, CellResult, Job, Occupancy, Report};
use crate::model::{Context, Failure, Model, Reply, Tool, ToolCall};
use crate::runtime::{Entity, Stamp};
use crate::session::{self, Command, Event, Input, Work, history};

const INPUTS: usize = 4;
/// Faults end here, so that every turn has the chance to.
const FAULTY_STEPS: u64 = 600;
const MOST_STEPS: u64 = 5000;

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
    now_ms: u64,
    steps: u64,
    crashes: u64,
    disk: MemoryDisk,
    daemon: Daemon,
    keepers: BTreeMap<String, Keeper>,
    acknowledged: BTreeSet<String>,
    ran: Vec<String>,
    /// Reports that may arrive again, late.
    echoes: Vec<Echo>,
    /// The body of each request that left the daemon.
    requests: BTreeMap<u64, String>,
}

#[derive(Clone)]
enum Echo {
    Session(Command),
    Kernel(kernel::Command),
}

enum Step {
    Submit(usize),
    Answer,
    Commit,
    Session(Work),
    Kernel(kernel::Work),
    Carry,
    Receive,
    Acknowledge(u64),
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
            None => steps
                .extend((self.acknowledged.len() < INPUTS).then_some(Step::Submit(self.acknowledged.len()))),
            Some((position, _)) => steps
                .extend((*position <= durable || self.has(Bug::AnswersBeforeSync)).then_some(Step::Answer)),
        }
        steps.extend(daemon.has_uncommitted().then_some(Step::Commit));
        steps.extend(
            daemon.session.state().pending().into_iter().filter(|work| self.can_do(work)).map(Step::Session),
        );
        steps.extend(
            daemon.kernel.state().pending().into_iter().filter(|work| self.can_run(work)).map(Step::Kernel),
        );
        if let Some((link, keeper)) =
            daemon.link.as_ref().and_then(|link| Some((link, self.keepers.get(&link.instance)?)))
        {
            let has_outbound =
                keeper.relay.daemon.as_ref().is_some_and(|attachment| !attachment.outbound.is_empty());
            steps.extend((has_outbound || !link.to_keeper.is_empty()).then_some(Step::Carry));
            steps.extend(match link.unacknowledged {
                None => unpack::<FromKeeper>(&mut link.from_keeper.clone()).unwrap().map(|_| Step::Receive),
                Some((number, position)) => (position <= durable || self.has(Bug::AcknowledgesBeforeSync))
                    .then_some(Step::Acknowledge(number)),
            });
        }
        steps.extend(
            self.keepers
                .iter()
                .filter(|(_, keeper)| keeper.can_step())
                .map(|(id, _)| Step::Child(id.clone())),
        );
        steps
    }

    fn can_do(&self, work: &Work) -> bool {
        let kernel = self.daemon.kernel.state();
        match work {
            Work::Request { .. } => self.daemon.is_durable(&self.daemon.session),
            Work::RunCell { call, .. } => {
                kernel.result_of(*call).is_some()
                    || kernel.decide(self.run_command(), self.now_ms) != Ok(Vec::new())
            }
            Work::Prepare { .. } | Work::CallHost { .. } | Work::AwaitSettings { .. } | Work::Dispose => true,
        }
    }

    fn can_run(&self, kernel::Work { instance, job }: &kernel::Work) -> bool {
        let is_durable = self.daemon.is_durable(&self.daemon.kernel);
        let link = self
            .daemon
            .link
            .as_ref()
            .filter(|link| link.instance == *instance && self.keepers.contains_key(instance));
        let ready_link = link.filter(|link| link.is_caught_up && !link.sent.contains(job));
        match job {
            Job::Link => link.is_none() && is_durable,
            Job::Offer { .. } => ready_link.is_some(),
            Job::Send { .. } => ready_link.is_some() && (is_durable || self.has(Bug::SendsBeforeSync)),
            Job::Release { .. } | Job::Stop(_) => ready_link.is_some() && is_durable,
            Job::Occupy { occupancy, .. } => {
                ready_link.is_some() && matches!(occupancy, Occupancy::Idle { .. })
            }
            Job::Reap => is_durable,
        }
    }

    fn take(&mut self, step: Step) -> Result<(), String> {
        match step {
            Step::Submit(index) => {
                self.tell_session(Command::Create { workspace: "/w".into() });
                let (id, steer) = (format!("input{index}"), index == 3 && self.faults == Faults::All);
                let input = if index == 1 {
                    Input::Cell { code: id.clone(), timeout_ms: None }
                } else {
                    Input::Message { text: id.clone(), steer }
                };
                let position = self.tell_session(Command::Submit { id: id.clone(), input, forgot_at: 0 });
                self.daemon.answers.push((position, id));
            }
            Step::Answer => self.acknowledged.extend(self.daemon.answers.drain(..).map(|(_, id)| id)),
            Step::Commit if self.daemon.commit().is_err() => self.crash(),
            Step::Commit => {}
            Step::Session(work) => self.do_session_work(work)?,
            Step::Kernel(work) => self.do_kernel_work(work),
            Step::Carry => self.carry(),
            Step::Receive => self.receive(),
            Step::Acknowledge(through) => {
                self.link().unacknowledged = None;
                self.send(ToKeeper::Ack { through });
            }
            Step::Child(instance) => {
                let reads = self.below(3) > 0;
                if let Some(code) = self.keepers.get_mut(&instance).and_then(|keeper| keeper.step(reads)) {
                    if self.ran.contains(&code) {
                        return Err(format!("{code} ran twice"));
                    }
                    self.ran.push(code);
                }
            }
        }
        Ok(())
    }

    fn do_session_work(&mut self, work: Work) -> Result<(), String> {
        let command = match work {
            Work::Prepare { turn } => Command::Prepared { turn, context: Some(context()), loss: None },
            Work::Request { request, failures, not_before_ms } => {
                self.now_ms = self.now_ms.max(not_before_ms);
                let body = self.daemon.session.state().open().unwrap().last_request().to_owned();
                if *self.requests.entry(request).or_insert_with(|| body.clone()) != body {
                    return Err(format!("request {request} was repeated with other bytes"));
                }
                match self.is_faulty() && self.below(8) == 0 {
                    true => Command::RequestFailed {
                        request,
                        failures,
                        failure: Failure::transient("busy"),
                        max_retries: 2,
                    },
                    false => Command::Replied { request, reply: reply_to(&body)? },
                }
            }
            Work::RunCell { call, .. } => {
                let (run, now_ms) = (self.run_command(), self.now_ms);
                self.daemon
                    .kernel
                    .tell(run, &mut self.daemon.queue, now_ms)
                    .map_err(|refusal| refusal.to_string())?;
                let Some(result) = self.daemon.kernel.state().result_of(call).cloned() else { return Ok(()) };
                Command::CallFinished { call, result }
            }
            Work::CallHost { .. } | Work::AwaitSettings { .. } | Work::Dispose => {
                return Err(format!("{work:?} is not simulated"));
            }
        };
        self.tell_session(command);
        Ok(())
    }

    fn do_kernel_work(&mut self, kernel::Work { instance, job }: kernel::Work) {
        match job {
            Job::Link => {
                if self.daemon.kernel.state().may_spawn() {
                    self.keepers.entry(instance.clone()).or_default();
                }
                match self.keepers.get_mut(&instance) {
                    Some(keeper) => {
                        keeper.relay.attach().unwrap();
                        self.daemon.link = Some(Link { instance, ..Link::default() });
                    }
                    None => _ = self.report(instance, Report::Ended { how: "was lost".into() }),
                }
                return;
            }
            Job::Reap => {
                self.keepers.remove(&instance);
                self.report(instance, Report::Reaped { output: String::new() });
                return;
            }
            Job::Offer { call } => {
                self.report(instance, Report::ReadyToSend { call });
                return;
            }
            Job::Occupy { .. } if self.below(2) == 0 => {
                _ = self.report(instance, Report::DueForRelease { reason: "idle".into() })
            }
            Job::Occupy { .. } => {}
            Job::Send { call, sent_seq, interrupt_seq } => {
                let code = self.daemon.kernel.state().code_of_call().unwrap().to_owned();
                let id = if self.has(Bug::NumbersFramesByCounter) { 1000 + self.steps } else { sent_seq };
                self.deliver(id, sent_seq, ToChild::Run { call, code });
                interrupt_seq
                    .into_iter()
                    .for_each(|id| self.deliver(id, sent_seq, ToChild::Interrupt { call }));
            }
            Job::Release { seq } | Job::Stop(kernel::Stop { seq, save: true }) => {
                self.deliver(seq, 0, ToChild::Release)
            }
            Job::Stop(_) => self.send(ToKeeper::Stop),
        }
        self.link().sent.insert(job);
    }

    /// Moves some bytes each way, so that a crash can cut a message anywhere.
    fn carry(&mut self) {
        let bytes = [7, 40, 1000][self.below(3)];
        let link = self.daemon.link.as_mut().unwrap();
        let relay = &mut self.keepers.get_mut(&link.instance).unwrap().relay;
        let take = |buffer: &mut Vec<u8>| buffer.drain(..bytes.min(buffer.len())).collect::<Vec<_>>();
        relay.read_from_daemon(&take(&mut link.to_keeper)).unwrap();
        link.from_keeper.extend(take(&mut relay.daemon.as_mut().unwrap().outbound));
        relay.refill().unwrap();
    }

    fn receive(&mut self) {
        let instance = self.link().instance.clone();
        match unpack(&mut self.link().from_keeper).unwrap().unwrap() {
            FromKeeper::Hello { .. } | FromKeeper::Transient { .. } => {}
            FromKeeper::CaughtUp => self.link().is_caught_up = true,
            FromKeeper::Exit { exit, .. } => _ = self.report(instance, Report::Ended { how: exit.how }),
            FromKeeper::Frame { number, line } => {
                let report = match serde_json::from_str(&line).unwrap() {
                    FromChild::Ready => Report::Ready { pid: 1, python: String::new() },
                    FromChild::Released => Report::Released { unsaved: String::new() },
                    FromChild::Result { call, text, was_cut } => Report::Result {
                        call,
                        result: CellResult { text, ..CellResult::default() },
                        was_cut,
                        ended: None,
                    },
                };
                let position = self.report(instance, report);
                self.link().unacknowledged = Some((number, position));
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
        match self.below(300) {
            0..6 => self.crash(),
            6 => self.disk.fail_next_commit(self.steps.is_multiple_of(2)),
            7 => self.keepers.clear(),
            8 => self.keepers.values_mut().for_each(Keeper::exit),
            9 => self.daemon.link = None,
            10 => _ = self.tell_kernel(kernel::Command::Stop),
            11..13 => _ = self.tell_session(Command::Interrupt { input: None }),
            13..40 if !self.echoes.is_empty() => {
                let pick = self.below(self.echoes.len());
                match self.echoes[pick].clone() {
                    Echo::Session(command) => self.tell_session(command),
                    Echo::Kernel(command) => self.tell_kernel(command),
                };
            }
            _ => {}
        }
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
            let item = history::item_of(event.clone(), Stamp::default());
            history.extend(item.as_ref().map(|item| format!("{:?}: {}", item.kind, item.text)));
            match event {
                Event::ToolCalled { .. } => _ = open_calls.insert(record.seq, item.unwrap().text),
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
                Event::TurnEnded { inputs, .. } => ended.extend(inputs),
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
        let linked: BTreeSet<_> =
            self.daemon.kernel.state().pending().into_iter().map(|work| work.instance).collect();
        if !self.keepers.keys().eq(&linked) {
            return Err(format!(
                "the keepers {:?} run, and the journal knows {linked:?}",
                self.keepers.keys()
            ));
        }
        Ok(Outcome { steps: self.steps, crashes: self.crashes, history })
    }

    fn run_command(&self) -> kernel::Command {
        self.daemon.session.state().open().and_then(|open| open.kernel_command("s")).unwrap()
    }

    fn tell_session(&mut self, command: Command) -> u64 {
        self.echoes.push(Echo::Session(command.clone()));
        self.daemon.session.tell(command, &mut self.daemon.queue, self.now_ms).unwrap_or_default()
    }

    fn tell_kernel(&mut self, command: kernel::Command) -> u64 {
        self.echoes.push(Echo::Kernel(command.clone()));
        self.daemon.kernel.tell(command, &mut self.daemon.queue, self.now_ms).unwrap_or_default()
    }

    fn report(&mut self, instance: String, report: Report) -> u64 {
        self.tell_kernel(kernel::Command::Report { instance, report })
    }

    fn deliver(&mut self, id: u64, floor: u64, request: ToChild) {
        self.send(ToKeeper::Deliver { id, floor, line: json!(request).to_string() });
    }

    fn send(&mut self, message: ToKeeper) {
        self.link().to_keeper.extend(pack(&message).unwrap());
    }

    fn link(&mut self) -> &mut Link {
        self.daemon.link.as_mut().unwrap()
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn is_faulty(&self) -> bool {
        self.faults == Faults::All && self.steps < FAULTY_STEPS
    }

    fn below(&mut self, bound: usize) -> usize {
        self.random =
            u64::from_le_bytes(*blake3::hash(&self.random.to_le_bytes()).as_bytes().first_chunk().unwrap());
        self.random as usize % bound
    }
}

fn context() -> Context {
    let model = Model { provider: "p".into(), name: "m".into(), protocol: None, max_output_tokens: None };
    let tool = Tool { name: session::PYTHON.into(), description: String::new(), schema: "{}".into() };
    Context { model, instructions: String::new(), tools: vec![tool], cache_key: String::new() }
}

/// Two calls, and then an answer. Like a real provider, it refuses a call that has no result.
fn reply_to(body: &str) -> Result<Reply, String> {
    let count = |role: &str| body.matches(&format!("{{\"role\":\"{role}\"")).count();
    if count("tool_call") != count("tool_result") {
        return Err("a request has a call with no result".into());
    }
    if body.rfind("\"tool_result\"") > body.rfind("\"user\"") {
        return Ok(Reply { text: "done".into(), ..Reply::default() });
    }
    let call = |index: usize| {
        let id = format!("call{}.", count("tool_call") + index);
        ToolCall { name: session::PYTHON.into(), arguments: json!({"code": id}).to_string(), id }
    };
    Ok(Reply { calls: vec![call(0), call(1)], ..Reply::default() })
}
