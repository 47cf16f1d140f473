//! Which events a command to the kernel causes.

use super::{Call, Cell, CellResult, Command, Event, Kernel, Process, Report};
use crate::sandbox::Confinement;
use crate::{Error, ErrorKind};

pub fn decide(kernel: &Kernel, command: Command) -> Result<Vec<Event>, Error> {
    let is_blank = *kernel == Kernel::default();
    Ok(match command {
        Command::Run { call, cell, losses_told_through, interrupt } => {
            return kernel.run(call, cell, losses_told_through, interrupt);
        }
        Command::Confine(sandbox) => kernel.confine(&sandbox),
        Command::SaveBefore { call } => kernel.save_before(call).into_iter().collect(),
        Command::Inherit { call, sandbox, unsaved } => {
            is_blank.then_some(Event::Inherited { call, sandbox, unsaved }).into_iter().collect()
        }
        Command::Stop => kernel.stop(true),
        Command::Forget if kernel.process.is_some() => kernel.stop(false),
        Command::Forget | Command::Abandon { .. } if is_blank => Vec::new(),
        Command::Forget => vec![Event::Forgotten],
        Command::Abandon { how } => vec![Event::Abandoned { how }],
        Command::Answer { ask, answer } => kernel.asks.answer(ask, answer).into_iter().collect(),
        Command::Report { instance, report } => match &kernel.process {
            Some(process) if process.instance == instance => kernel.hear(process, report),
            Some(_) | None => Vec::new(),
        },
    })
}

impl Kernel {
    fn run(
        &self,
        id: u64,
        cell: Cell,
        losses_told_through: u64,
        interrupt: bool,
    ) -> Result<Vec<Event>, Error> {
        let not_run = || self.finish(id, CellResult::not_run("it was interrupted before it began"));
        match &self.call {
            Some(call) if call.id == id => Ok(match (call.sent_seq, call.interrupt_seq) {
                (None, _) if interrupt => vec![not_run()],
                (Some(_), None) if interrupt => vec![Event::InterruptSent { call: id }],
                _ => Vec::new(),
            }),
            None if self.result_of(id).is_some() => Ok(Vec::new()),
            None if id > self.last_call => {
                let mut events = self.confine(&cell.sandbox);
                events.push(Event::CellAccepted { call: id, cell, losses_told_through });
                events.extend(interrupt.then(not_run));
                Ok(events)
            }
            Some(_) | None => {
                let refusal = format!("call {id} is out of turn: the kernel's last is {}", self.last_call);
                Err(Error::new(ErrorKind::Conflict, refusal))
            }
        }
    }

    fn confine(&self, sandbox: &Option<Confinement>) -> Vec<Event> {
        if *sandbox == self.sandbox {
            return Vec::new();
        }
        let stays_boxed = sandbox.is_some() && self.sandbox.is_some();
        [Event::Confined { sandbox: sandbox.clone() }].into_iter().chain(self.stop(stays_boxed)).collect()
    }

    fn stop(&self, save: bool) -> Vec<Event> {
        let unsent = self.call.as_ref().filter(|call| call.sent_seq.is_none());
        let not_run = unsent
            .map(|call| self.finish(call.id, CellResult::not_run("the Python kernel was stopped first")));
        let running =
            self.process.as_ref().filter(|process| process.stop.is_none() && process.ended.is_none());
        let stopping = running.map(|process| Event::Stopping { save: save && process.pid.is_some() });
        not_run.into_iter().chain(stopping).collect()
    }

    /// Frames are reported again after a restart, so each of these is decided by the state it finds.
    fn hear(&self, process: &Process, report: Report) -> Vec<Event> {
        let is_current = |id| self.call.as_ref().is_some_and(|call| call.id == id);
        let sent = self.call.as_ref().filter(|call| call.sent_seq.is_some());
        let stopping = process.stop.is_some();
        let as_asked = |how: String| {
            if stopping && !how.starts_with("was stopped") { "was stopped".into() } else { how }
        };
        if let Some(how) = &process.ended {
            let Report::Reaped { output } = report else { return Vec::new() };
            let unknown =
                |call: &Call| self.finish(call.id, CellResult::unknown(output, how, &self.what_is_left()));
            return sent.map(unknown).into_iter().chain([Event::Reaped]).collect();
        }
        match report {
            Report::Ready { pid, python } if process.pid.is_none() => vec![Event::Attached { pid, python }],
            Report::ReadyToSend { call }
                if is_current(call) && sent.is_none() && !stopping && process.saving.is_none() =>
            {
                vec![Event::CellSent { call }]
            }
            Report::Result { call, result, was_cut, ended } if is_current(call) => {
                match ended.map(as_asked) {
                    Some(how) => vec![
                        self.finish(call, result.fatal(&how, &self.what_is_left())),
                        Event::Ended { how, idle: false },
                    ],
                    None if stopping => {
                        vec![self.finish(call, result.noting("The Python kernel is being stopped."))]
                    }
                    None if was_cut => {
                        vec![self.finish(call, result.noting("The kernel and its variables are kept."))]
                    }
                    None => vec![self.finish(call, result)],
                }
            }
            Report::Asking(word) => self.asks.hear(word).into_iter().collect(),
            Report::DueForRelease { reason }
                if self.call.is_none()
                    && process.release.is_none()
                    && process.saving.is_none()
                    && !stopping =>
            {
                vec![Event::Releasing { reason }]
            }
            Report::ReleaseDeferred { why }
                if process.release.as_ref().is_some_and(|release| !release.deferred) =>
            {
                vec![Event::ReleaseDeferred { why }]
            }
            Report::Saved { seq, outcome } if process.saving == Some(seq) && !self.is_being_replaced() => {
                vec![outcome.map_or_else(|why| Event::SaveFailed { why }, |unsaved| Event::Saved { unsaved })]
            }
            Report::Released { unsaved } => self
                .pass_on(process, "was released")
                .into_iter()
                .chain([Event::Released { unsaved }])
                .collect(),
            Report::EndedIdle { how } | Report::Ended { how } if process.pid.is_none() => {
                let failure = CellResult::not_run(&format!("the Python kernel did not start: it {how}"));
                let failed =
                    self.call.as_ref().filter(|_| !stopping).map(|call| self.finish(call.id, failure));
                failed.into_iter().chain([Event::Ended { how, idle: false }]).collect()
            }
            Report::EndedIdle { how } => self
                .pass_on(process, &how)
                .into_iter()
                .chain([Event::Ended { how: as_asked(how), idle: true }])
                .collect(),
            Report::Ended { how } => vec![Event::Ended { how: as_asked(how), idle: sent.is_none() }],
            Report::Ready { .. }
            | Report::ReadyToSend { .. }
            | Report::Result { .. }
            | Report::DueForRelease { .. }
            | Report::ReleaseDeferred { .. }
            | Report::Saved { .. }
            | Report::Reaped { .. } => Vec::new(),
        }
    }

    /// A cell that the ending process had not begun gets the next one. Only once, so that a Python that
    /// always dies is not started for ever.
    fn pass_on(&self, process: &Process, how: &str) -> Option<Event> {
        let call = self.call.as_ref()?;
        Some(if call.interrupt_seq.is_some() || (process.stop.is_some() && call.sent_seq.is_some()) {
            self.finish(call.id, CellResult::not_run("it was stopped before it began"))
        } else if call.was_passed_on {
            self.finish(call.id, CellResult::not_run(&format!("the Python kernel {how}")))
        } else {
            Event::CellNotBegun { call: call.id }
        })
    }

    /// A loss that the session has not told of goes at the top of the result.
    fn finish(&self, call: u64, mut result: CellResult) -> Event {
        let told_through = self.call.as_ref().map_or(0, |call| call.losses_told_through);
        if let Some(loss) = self.loss_after(told_through) {
            result.text = format!("[Before this cell: {}]\n{}", loss.text, result.text);
        }
        Event::CellFinished { call, result }
    }
}
