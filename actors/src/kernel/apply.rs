//! What each event does to a kernel.

use super::{Call, Departure, Event, Kernel, Loss, Process, Release, Stop};
use crate::runtime::Stamp;

impl Kernel {
    pub(super) fn take_in(&mut self, event: Event, Stamp { seq, time_ms }: Stamp) {
        match event {
            Event::CellAccepted { call: id, cell, losses_told_through } => {
                self.call = Some(Call {
                    id,
                    cell,
                    losses_told_through,
                    sent_seq: None,
                    interrupt_seq: None,
                    was_passed_on: false,
                });
                (self.last_call, self.finished) = (id, None);
                self.saved.iter_mut().for_each(|saved| _ = saved.next_call.get_or_insert(id));
                self.change_process(|process| process.release = None);
            }
            Event::Starting { instance } => {
                let workspace =
                    self.call.as_ref().map(|call| call.cell.workspace.clone()).unwrap_or_default();
                self.process = Some(Process {
                    instance,
                    started_seq: seq,
                    workspace,
                    sandbox: self.sandbox.clone(),
                    last_used_ms: time_ms,
                    ..Process::default()
                });
                self.departure = None;
            }
            Event::Attached { pid, python: _ } => self.change_process(|process| process.pid = Some(pid)),
            Event::CellSent { call: _ } => self.change_call(|call| call.sent_seq = Some(seq)),
            Event::CellNotBegun { call: _ } => {
                self.change_call(|call| (call.sent_seq, call.was_passed_on) = (None, true))
            }
            Event::InterruptSent { call: _ } => self.change_call(|call| call.interrupt_seq = Some(seq)),
            Event::CellFinished { call, result } => {
                (self.call, self.finished, self.loss) = (None, Some((call, result)), None);
                self.last_finished_call = call;
                self.change_process(|process| process.last_used_ms = time_ms);
            }
            Event::Releasing { reason: _ } => {
                self.change_process(|process| process.release = Some(Release { seq, deferred: false }))
            }
            Event::ReleaseDeferred { why: _ } => {
                self.change_process(|process| {
                    process.release.iter_mut().for_each(|release| release.deferred = true)
                });
            }
            Event::Confined { sandbox } => {
                // What a box has saved could run anything as it is loaded, and what was saved outside is not for a box.
                if sandbox.is_some() != self.sandbox.is_some() && self.saved.take().is_some() {
                    self.loss = Some(self.loss_because("has a new sandbox", seq));
                }
                self.sandbox = sandbox;
            }
            Event::Released { unsaved: _ }
                if self
                    .process
                    .as_ref()
                    .is_some_and(|process| process.sandbox.is_some() != self.sandbox.is_some()) =>
            {
                (self.loss, self.departure) =
                    (Some(self.loss_because("has a new sandbox", seq)), Some(Departure::Lost));
                self.change_process(|process| process.ended = Some("was released".into()));
            }
            Event::Released { unsaved } => {
                if !unsaved.is_empty() {
                    let text =
                        format!("The Python kernel was restarted. Its variables are kept, except: {unsaved}");
                    self.loss = Some(Loss { seq, text });
                }
                self.note_saved(time_ms, unsaved);
                self.departure = Some(Departure::Released);
                self.change_process(|process| process.ended = Some("was released".into()));
            }
            Event::Saving => self.change_process(|process| process.saving = Some(seq)),
            Event::Saved { unsaved } => {
                self.note_saved(time_ms, unsaved);
                self.change_process(|process| process.saving = None);
            }
            Event::SaveFailed { why: _ } => self.change_process(|process| process.saving = None),
            Event::Inherited { call, sandbox, unsaved } => {
                (self.last_finished_call, self.sandbox, self.departure) =
                    (call, sandbox, Some(Departure::Released));
                self.note_saved(time_ms, unsaved);
            }
            Event::Stopping { save } => {
                self.change_process(|process| process.stop = Some(Stop { seq, save }))
            }
            Event::Ended { how, idle } => {
                if idle {
                    self.loss = Some(self.loss_because(&how, seq));
                }
                self.departure = Some(Departure::Lost);
                self.change_process(|process| process.ended = Some(how));
            }
            Event::Reaped => {
                self.process = None;
                self.asks.orphan(seq);
            }
            Event::Asked { .. }
            | Event::AskCancelled { .. }
            | Event::Answered { .. }
            | Event::AnswerTaken { .. } => {
                self.asks.apply(event, seq);
            }
            Event::Abandoned { how } => {
                let loss = Some(Self::default().loss_because(&how, seq));
                *self = Self { loss, departure: Some(Departure::Lost), ..Self::default() };
            }
            Event::Forgotten | Event::Purged => *self = Self::default(),
        }
    }

    fn change_process(&mut self, change: impl FnOnce(&mut Process)) {
        self.process.as_mut().map(change);
    }

    fn change_call(&mut self, change: impl FnOnce(&mut Call)) {
        self.call.as_mut().map(change);
    }
}
