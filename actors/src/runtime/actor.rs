use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use relume_journal::Journal;
use tokio::sync::oneshot;

use super::supervisor::Supervise;
use super::{
    Entity, Machine, Runner, TaskGuard, blocking, descriptors, index, now_ms, stream_of, unless_it_panics,
};
use crate::{Error, ErrorKind};

const UNLOAD_AFTER: Duration = Duration::from_secs(60);
/// Asking after an id that has no stream loads an actor too, and those must not pile up.
const UNLOAD_EMPTY_AFTER: Duration = Duration::from_secs(1);

pub enum Message<E: Entity> {
    /// From outside, by way of the supervisor.
    Request(Request<E>),
    /// From one of the actor's own tasks.
    Report(E::Command, Reply<Told>),
    TaskFailed(Error),
    IdleFor {
        requests: u64,
    },
}

pub enum Request<E: Entity> {
    Wake,
    Command(E::Command, Reply<Told>),
    Watch(Box<dyn Watcher<E>>),
}

/// A command was decided on. Nothing that depends on that may leave the process before `position` is synced.
#[derive(Clone, Copy, Debug)]
pub struct Told {
    pub position: u64,
    /// False for a repeat, or a command that came too late to matter.
    pub changed: bool,
}

/// A question put to the state after each change, until it has an answer.
pub trait Watcher<E>: Send {
    /// Returns true once answered, or once no one waits for the answer.
    fn is_done(&mut self, state: Result<&E, &Error>, position: u64) -> bool;
}

/// Dropped unanswered, it makes the sender repeat its request, unless that request caused a panic.
pub struct Reply<T>(Option<oneshot::Sender<Result<T, Error>>>);

impl<T> Reply<T> {
    pub fn channel() -> (Self, oneshot::Receiver<Result<T, Error>>) {
        let (sender, receiver) = oneshot::channel();
        (Self(Some(sender)), receiver)
    }

    pub fn send(&mut self, answer: Result<T, Error>) {
        if let Some(sender) = self.0.take() {
            let _ = sender.send(answer);
        }
    }

    pub fn is_closed(&self) -> bool {
        self.0.as_ref().is_none_or(oneshot::Sender::is_closed)
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.send(Err(Error::new(ErrorKind::Internal, "relume hit a bug; its log has the panic")));
        }
    }
}

/// A task's line to the actor that started it. It does not reach a later life of that actor.
pub struct Reporter<E: Entity> {
    actor: ActorRef<Message<E>>,
    pub journal: Journal,
    /// The stream's head when the task started.
    pub seq: u64,
    position: u64,
}

impl<E: Entity> Reporter<E> {
    /// Waits until the events that made this work pending are on disk.
    pub async fn durable(&self) -> Result<(), Error> {
        Ok(self.journal.sync(self.position).await?)
    }

    pub async fn report(&self, command: E::Command) -> Result<Told, Error> {
        let (reply, answer) = Reply::channel();
        self.actor.send_message(Message::Report(command, reply)).map_err(|_| Error::unavailable())?;
        answer.await.map_err(|_| Error::unavailable())?
    }
}

pub struct EntityActor<R>(pub PhantomData<fn() -> R>);

/// What an actor is started with.
pub struct Seat<R: Runner> {
    pub id: String,
    pub journal: Journal,
    pub runner: R,
    pub supervisor: ActorRef<Supervise<R::Entity>>,
}

pub struct Loaded<R: Runner> {
    seat: Seat<R>,
    machine: Machine<R::Entity>,
    position: u64,
    index: index::Entries,
    tasks: BTreeMap<<R::Entity as Entity>::Work, TaskGuard>,
    watchers: Vec<Box<dyn Watcher<R::Entity>>>,
    requests: u64,
    idle_timer: Option<TaskGuard>,
}

type Me<R> = ActorRef<Message<<R as Runner>::Entity>>;

impl<R: Runner> Actor for EntityActor<R> {
    type Msg = Message<R::Entity>;
    type State = Loaded<R>;
    type Arguments = Seat<R>;

    async fn pre_start(&self, _: Me<R>, seat: Seat<R>) -> Result<Loaded<R>, ActorProcessingErr> {
        Ok(Loaded {
            seat,
            machine: Machine::default(),
            position: 0,
            index: index::Entries::new(),
            tasks: BTreeMap::new(),
            watchers: Vec::new(),
            requests: 0,
            idle_timer: None,
        })
    }

    /// The fold is here because a failure in `pre_start` goes to the spawner and not to the supervisor.
    async fn post_start(&self, me: Me<R>, actor: &mut Loaded<R>) -> Result<(), ActorProcessingErr> {
        let journal = actor.seat.journal.clone();
        let stream = stream_of::<R::Entity>(&actor.seat.id);
        // An earlier life of this actor may have appends still in the queue.
        journal.sync_stream(&stream).await.map_err(Error::from)?;
        descriptors::wait_for_some().await;
        let start = Machine::from_snapshot(&journal, &stream).await.unwrap_or_else(|error| {
            tracing::error!(%error, stream, "a snapshot cannot be read, so the whole stream is folded");
            Machine::default()
        });
        actor.machine = blocking(move || start.caught_up(&journal, &stream)).await??;
        actor.index = index::entries_of(&actor.machine.state, &actor.seat.id)?;
        if actor.seat.journal.writable().is_ok() {
            let (first, now_ms) = (actor.seat.runner.on_load(actor.machine.last_event_ms), now_ms());
            let events = first.map(|command| actor.machine.state.decide(command, now_ms)).transpose()?;
            actor.record(events.unwrap_or_default(), now_ms).await?;
        }
        actor.settle(&me);
        Ok(())
    }

    async fn handle(
        &self,
        me: Me<R>,
        message: Self::Msg,
        actor: &mut Loaded<R>,
    ) -> Result<(), ActorProcessingErr> {
        actor.requests += u64::from(matches!(message, Message::Request(_)));
        match message {
            Message::Request(Request::Wake) => {}
            Message::Request(Request::Watch(watcher)) => actor.watchers.push(watcher),
            Message::Request(Request::Command(command, reply)) | Message::Report(command, reply) => {
                actor.command(command, reply).await?;
            }
            // A journal that takes no writes fails every task. The tree reloads all actors for that.
            Message::TaskFailed(_) if actor.seat.journal.writable().is_err() => {}
            Message::TaskFailed(error) => return Err(error.into()),
            Message::IdleFor { requests } => {
                actor.idle_timer = None;
                if requests == actor.requests && actor.tasks.is_empty() && actor.watchers.is_empty() {
                    let _ = actor
                        .seat
                        .supervisor
                        .send_message(Supervise::Idle { id: actor.seat.id.clone(), requests });
                }
            }
        }
        actor.settle(&me);
        Ok(())
    }

    async fn post_stop(&self, _: Me<R>, actor: &mut Loaded<R>) -> Result<(), ActorProcessingErr> {
        actor.tasks.clear();
        actor.watchers.clear();
        Ok(())
    }
}

impl<R: Runner> Loaded<R> {
    /// An error means that the state is ahead of the journal, and the actor must start again.
    async fn command(
        &mut self,
        command: <R::Entity as Entity>::Command,
        mut reply: Reply<Told>,
    ) -> Result<(), Error> {
        let now_ms = now_ms();
        let decided = self.machine.state.decide(command, now_ms).and_then(|events| {
            if !events.is_empty() {
                self.seat.journal.writable()?;
            }
            Ok(events)
        });
        match decided {
            Err(rejection) => reply.send(Err(rejection)),
            Ok(events) if events.is_empty() => {
                reply.send(Ok(Told { position: self.position, changed: false }))
            }
            Ok(events) => {
                let recorded = self.record(events, now_ms).await;
                reply.send(recorded.clone().map(|()| Told { position: self.position, changed: true }));
                recorded?;
            }
        }
        Ok(())
    }

    async fn record(&mut self, events: Vec<<R::Entity as Entity>::Event>, now_ms: u64) -> Result<(), Error> {
        let stream = stream_of::<R::Entity>(&self.seat.id);
        let Some(append) = self.machine.advance(events, &stream, now_ms)? else { return Ok(()) };
        let entries = index::entries_of(&self.machine.state, &self.seat.id)?;
        let append = index::update(append, &self.index, &entries);
        self.position = self.seat.journal.append(self.machine.add_snapshot_if_due(append, &stream)?).await?;
        self.index = entries;
        self.seat.runner.appended(self.machine.seq, self.position);
        Ok(())
    }

    /// Makes the tasks match the state, and answers the watchers that it satisfies.
    fn settle(&mut self, me: &Me<R>) {
        // Work whose result could not be recorded is not begun.
        let pending =
            if self.seat.journal.writable().is_ok() { self.machine.state.pending() } else { Vec::new() };
        self.tasks.retain(|work, _| pending.contains(work));
        for work in pending {
            if !self.tasks.contains_key(&work) {
                self.tasks.insert(work.clone(), self.spawn(work, me));
            }
        }
        self.watchers.retain_mut(|watcher| !watcher.is_done(Ok(&self.machine.state), self.position));

        if self.tasks.is_empty() && self.idle_timer.is_none() {
            let delay = if self.machine.seq == 0 { UNLOAD_EMPTY_AFTER } else { UNLOAD_AFTER };
            let (me, requests) = (me.clone(), self.requests);
            self.idle_timer = Some(TaskGuard::spawn(async move {
                tokio::time::sleep(delay).await;
                let _ = me.send_message(Message::IdleFor { requests });
            }));
        }
    }

    fn spawn(&self, work: <R::Entity as Entity>::Work, me: &Me<R>) -> TaskGuard {
        let journal = self.seat.journal.clone();
        let reporter =
            Reporter { actor: me.clone(), journal, seq: self.machine.seq, position: self.position };
        let task = unless_it_panics(self.seat.runner.start(work, &self.machine.state, reporter));
        let me = me.clone();
        TaskGuard::spawn(async move {
            descriptors::wait_for_some().await;
            if let Err(error) = task.await.unwrap_or_else(|panic| Err(Error::new(ErrorKind::Internal, panic)))
            {
                let _ = me.send_message(Message::TaskFailed(error));
            }
        })
    }
}
