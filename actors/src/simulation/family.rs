//! Stand-ins for the runners of the session's subagent and of its fork, and for its own errands to the subagent.

use serde_json::json;

use super::session::{ID, context, terms};
use super::world::World;
use crate::kernel;
use crate::model::Reply;
use crate::runtime::Entity;
use crate::session::branches::Fork;
use crate::session::{Command, Event, Input, Task, Work};

pub const CHILD: &str = "child";
pub const FORK: &str = "fork";

impl World {
    pub fn child_work(&self) -> Vec<Work> {
        let can = |work: &Work| match work {
            Work::FollowParent { .. } => self.daemon.child.would_change(self.binding()),
            Work::Request { .. } => self.daemon.is_durable(&self.daemon.child),
            _ => true,
        };
        self.daemon.child.state().pending().into_iter().filter(can).collect()
    }

    pub fn do_child_work(&mut self, work: Work) -> Result<(), String> {
        let command = match work {
            Work::FollowParent { .. } => self.binding(),
            Work::Prepare { turn, .. } => Command::Prepared {
                turn,
                terms: terms(),
                context: Some((context(), Default::default(), Default::default())),
                loss: None,
            },
            Work::Request { request, .. } => {
                let mails =
                    self.daemon.child.state().open().unwrap().last_request().matches("Mail from").count();
                Command::Replied {
                    request,
                    reply: Reply { text: format!("{mails} mails"), ..Reply::default() },
                }
            }
            Work::TellParent { seq } => {
                self.hear_child();
                Command::ParentTold { seq }
            }
            Work::Checkpoint(due) => Command::Checkpointed { due, files: Err("none".into()) },
            _ => return Err(format!("the subagent's {work:?} is not simulated")),
        };
        self.tell_child(command);
        Ok(())
    }

    pub fn can_do_errand(&self, task: &Result<Task, String>, cancel: bool) -> bool {
        cancel || !matches!(task, Ok(Task::Wait { .. })) || self.childs_answer().is_some()
    }

    /// Each takes more than one step, so that a crash can come between them.
    pub fn do_errand(&mut self, errand: u64, task: Result<Task, String>, cancel: bool) -> Option<String> {
        let answer = match task {
            Ok(Task::Spawn { .. }) => {
                let (spawn, (_, bear)) =
                    (Command::Spawn { errand, child: CHILD.into() }, self.open().birth(ID, errand)?);
                match self.daemon.session.state().decide(spawn.clone(), 0) {
                    Err(refusal) => Err(refusal.to_string()),
                    Ok(events) if !events.is_empty() => return (self.tell_session(spawn), None).1,
                    Ok(_) if self.daemon.child.would_change(bear.clone()) => {
                        return (self.tell_child(bear), None).1;
                    }
                    Ok(_) => Ok(String::new()),
                }
            }
            Ok(Task::Send { text, .. }) => {
                let input = Input::Mail { from: ID.into(), text, wakes: true };
                let mail =
                    Command::Submit { id: format!("@mail/{errand}"), input, client: None, forgot_at: 0 };
                if self.daemon.child.would_change(mail.clone()) {
                    return (self.tell_child(mail), None).1;
                }
                self.hear_child();
                Ok(String::new())
            }
            Ok(_) if cancel => Err("it was cancelled".into()),
            Ok(_) => self.childs_answer()?,
            Err(why) => Err(why),
        };
        Some(answer.map_or_else(|why| json!({"error": why}), |text| json!({"value": text})).to_string())
    }

    /// At the last item that is on disk.
    pub fn fork(&mut self) {
        let timeline = self.open().timeline(&self.daemon.journal, ID);
        let seq = timeline.last_item().unwrap();
        let (ancestry, recalled) = (timeline.up_to(seq).unwrap(), timeline.recall(seq).unwrap().0);
        let fork = Fork {
            workspace: "/w".into(),
            ancestry,
            source: ID.into(),
            choices: Default::default(),
            recalled,
        };
        self.daemon.fork.tell(Command::Fork(fork), &mut self.daemon.queue, self.now_ms).unwrap();
    }

    pub fn can_inherit(&self) -> bool {
        !self.daemon.fork.state().pending().is_empty() && !self.daemon.kernel.state().is_saving()
    }

    pub fn inherit(&mut self) {
        let save = kernel::Command::SaveBefore { call: u64::MAX };
        match self.daemon.kernel.would_change(save.clone()) {
            true => self.tell_kernel(save),
            false => self
                .daemon
                .fork
                .tell(Command::Inherited { notice: None }, &mut self.daemon.queue, self.now_ms)
                .unwrap(),
        };
    }

    pub fn check_family(&self) -> Result<(), String> {
        let events: Vec<Event> = self
            .daemon
            .journal
            .read("session/child", 0, usize::MAX)
            .unwrap()
            .iter()
            .map(|record| record.decode().unwrap())
            .collect();
        let count = |test: fn(&Event) -> bool| events.iter().filter(|event| test(event)).count();
        if count(|event| matches!(event, Event::UserSaid { .. })) > 1
            || count(|event| matches!(event, Event::MailRead { .. })) > 1
        {
            return Err("the subagent got its task or its mail twice".into());
        }
        let is_busy =
            [&self.daemon.child, &self.daemon.fork].iter().any(|actor| !actor.state().pending().is_empty());
        match is_busy || self.open().agents.children().any(|(_, is_working)| is_working) {
            true => Err("the work of the subagent or the fork never ends".into()),
            false => Ok(()),
        }
    }

    fn childs_answer(&self) -> Option<Result<String, String>> {
        Some(self.daemon.child.state().open()?.agents.standing()?.1.ending?.answer)
    }

    fn hear_child(&mut self) {
        let (seq, standing) = self.daemon.child.state().open().unwrap().agents.standing().unwrap();
        self.tell_session(Command::HearChild { child: CHILD.into(), seq, standing });
    }

    fn binding(&self) -> Command {
        Command::Bind(self.open().ceiling_for_children())
    }
}
