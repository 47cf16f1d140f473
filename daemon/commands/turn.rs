//! `run`, `exec` and `mcp call`: submit one input, show its progress, and print its result.

use std::cell::RefCell;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::pin::pin;

use anyhow::{Context, anyhow};
use futures::{Stream, TryStreamExt};
use relume_actors::{
    Catalog, Configuration, FailureCode, SessionInfo, SessionState, ToolInfo, Turn, TurnState, Update,
};
use reqwest::Method;
use serde_json::{Map, Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::mcp::CallArgs;
use super::progress::Progress;
use super::sessions::each_history_item;
use super::{fields, questions};
use crate::args::{ExecArgs, RunArgs, SessionArgs};
use crate::client::{Client, Refusal, session_path, variables};
use crate::config;
use crate::exit::{self, Exit};
use crate::home::random_hex;
use crate::server::{InputAnswer, InputBody};
use crate::terminal::{self, Style};

/// The size of the largest input.
const MAX_STDIN_BYTES: u64 = 1 << 20;

pub async fn run(client: &Client, args: RunArgs) -> anyhow::Result<()> {
    let settings = config::load_aloud(&client.home)?;
    let mut change = confining(args.sandbox);
    if let Some(model) = args.model {
        settings.check_model(&model).map_err(exit::usage)?;
        change.insert("model".into(), model.into());
    }
    if args.auto {
        change.insert("approval".into(), "auto".into());
    }
    let text = text_or_stdin(args.prompt)?;
    if text.trim().is_empty() {
        return Err(exit::usage("the prompt is empty"));
    }
    let session = open(client, &args.session, |_| random_hex(4)).await?;
    configure(client, &session, change).await?;
    if args.session.session.is_none() && !args.detach {
        terminal::note(Style::Faint, &format!("session {}", session.id));
    }
    let input = Submission::new(client, session, InputBody::Message { text, steer: args.steer })?;
    if !args.detach {
        return input.follow(args.session.json).await;
    }
    let turn = input.submit().await?;
    match args.session.json {
        true => input.print_json(&turn)?,
        false => terminal::print_line(Style::Plain, &input.session.id),
    }
    Ok(())
}

pub async fn exec(client: &Client, args: ExecArgs) -> anyhow::Result<()> {
    config::load_aloud(&client.home)?;
    let body = InputBody::Cell { code: text_or_stdin(args.code)?, timeout_ms: args.timeout_ms };
    let session = open(client, &args.session, session_of_folder).await?;
    configure(client, &session, confining(args.sandbox)).await?;
    Submission::new(client, session, body)?.follow(args.session.json).await
}

fn confining(sandbox: bool) -> Map<String, Value> {
    sandbox.then(|| ("sandbox".into(), "workspace".into())).into_iter().collect()
}

async fn configure(client: &Client, session: &SessionInfo, change: Map<String, Value>) -> anyhow::Result<()> {
    if !change.is_empty() {
        let path = format!("{}/configuration", session_path(&session.id)?);
        let complete = |request: reqwest::RequestBuilder| request.header("if-match", "*").json(&change);
        client.json::<Configuration>(Method::PATCH, &path, complete).await?;
    }
    Ok(())
}

pub async fn call(
    client: &Client,
    CallArgs { session: args, tool: mut name, arguments }: CallArgs,
) -> anyhow::Result<()> {
    config::load_aloud(&client.home)?;
    let mut words = arguments.into_iter().map(text_or_stdin).collect::<anyhow::Result<Vec<_>>>()?;
    if words.first().is_some_and(|word| !word.contains('=') && !fields::is_json(word)) && !name.contains('/')
    {
        name = format!("{name}/{}", words.remove(0));
    }
    fields::object_of(&words, &Value::Null)?;
    let session = open(client, &args, session_of_folder).await?;
    let mut schema = Value::Null;
    if !words.iter().all(|word| fields::is_json(word)) {
        let Catalog { tools, .. } = client.get(&format!("{}/catalog", session_path(&session.id)?)).await?;
        let is_meant = |tool: &ToolInfo| {
            tool.name == name
                || tool
                    .server
                    .as_ref()
                    .zip(tool.tool.as_ref())
                    .is_some_and(|(server, own)| format!("{server}/{own}") == name)
        };
        schema = tools.into_iter().find(is_meant).map(|tool| tool.schema).unwrap_or_default();
    }
    let body = InputBody::Tool { name, arguments: fields::object_of(&words, &schema)? };
    Submission::new(client, session, body)?.follow(args.json).await
}

fn session_of_folder(folder: &Path) -> anyhow::Result<String> {
    Ok(format!("exec-{}", &blake3::hash(folder.as_os_str().as_bytes()).to_hex()[..8]))
}

/// Finds or makes the session, and gives it this shell's environment.
async fn open(
    client: &Client,
    args: &SessionArgs,
    default_id: impl Fn(&Path) -> anyhow::Result<String>,
) -> anyhow::Result<SessionInfo> {
    let existing = match (&args.session, &args.workspace) {
        (Some(id), None) => client.get(&session_path(id)?).await.map(Some),
        _ => Ok(None),
    };
    let session: SessionInfo = match existing {
        Ok(Some(session)) => session,
        Err(error) if !Refusal::has_code(&error, "not_found") => return Err(error),
        Ok(None) | Err(_) => {
            let workspace = workspace_at(args.workspace.as_deref())?;
            let id = args.session.clone().map_or_else(|| default_id(&workspace), Ok)?;
            let workspace =
                workspace.to_str().ok_or_else(|| exit::usage("the workspace's path is not valid UTF-8"))?;
            client
                .send(
                    Method::PUT,
                    &session_path(&id)?,
                    &json!({"workspace": workspace, "environment": variables()}),
                )
                .await?
        }
    };
    client.attach(&session.id).await?;
    Ok(session)
}

pub fn workspace_at(given: Option<&Path>) -> anyhow::Result<PathBuf> {
    let given = given.unwrap_or(".".as_ref());
    given.canonicalize().map_err(|error| {
        exit::usage(format!(
            "the workspace {} cannot be used: {error}; give a folder that exists",
            given.display()
        ))
    })
}

fn text_or_stdin(argument: String) -> anyhow::Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_STDIN_BYTES + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
    match encoding_rs::UTF_8.decode(&bytes) {
        _ if bytes.len() as u64 > MAX_STDIN_BYTES => {
            Err(exit::usage("stdin has over 1 MiB, the limit; put it in a file"))
        }
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(exit::usage("stdin is not UTF-8 text")),
    }
}

struct Submission<'a> {
    client: &'a Client,
    session: SessionInfo,
    session_path: String,
    id: String,
    body: InputBody,
}

impl<'a> Submission<'a> {
    fn new(client: &'a Client, session: SessionInfo, body: InputBody) -> anyhow::Result<Self> {
        Ok(Self { client, session_path: session_path(&session.id)?, session, id: random_hex(8)?, body })
    }

    async fn submit(&self) -> anyhow::Result<Turn> {
        let path = format!("{}/inputs/{}", self.session_path, self.id);
        Ok(self.client.send::<InputAnswer>(Method::PUT, &path, &self.body).await?.turn)
    }

    async fn follow(&self, json: bool) -> anyhow::Result<()> {
        let updates = self.client.updates(&self.session.id, self.session.seq).await?;
        let ctrl_c = catch_ctrl_c()?;
        let accepted = self.submit().await?;
        if accepted.state == TurnState::Queued {
            terminal::note(Style::Faint, "Waiting for the turn that is running.");
        }
        let own_cell = (!matches!(self.body, InputBody::Message { .. })).then(|| self.id.clone());
        let shown = Shown(RefCell::new(Progress::new(accepted.after_seq, own_cell, json)));
        let turn = tokio::select! {
            turn = self.wait(&shown) => turn?,
            Err(error) = shown.follow(updates) => return Err(error),
            Err(error) = self.interrupt_on(ctrl_c) => return Err(error),
        };
        // The turn's end may have come before the last of its items.
        shown.show_through(self.client, &self.session.id, turn.end_seq).await?;
        shown.0.into_inner().finish(&turn);
        if json {
            self.print_json(&turn)?;
        }
        outcome(&self.session.id, turn)
    }

    async fn wait(&self, shown: &Shown) -> anyhow::Result<Turn> {
        let mut wait_seconds = 1;
        loop {
            let path = format!("{}/inputs/{}?wait={wait_seconds}", self.session_path, self.id);
            let turn = self.client.get::<InputAnswer>(&path).await?.turn;
            if turn.state == TurnState::AwaitingApproval {
                if let Some(question) =
                    self.client.get::<SessionInfo>(&self.session_path).await?.questions.first()
                {
                    shown.show_through(self.client, &self.session.id, None).await?;
                    questions::settle(self.client, &self.session.id, question).await?;
                }
                continue;
            }
            // A pause may end at once, since this client gives each new daemon its environment.
            if matches!(turn.state, TurnState::Queued | TurnState::Paused) {
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
                let session: SessionInfo = self.client.get(&self.session_path).await?;
                match (session.state, turn.state) {
                    (SessionState::Paused, TurnState::Paused) => return Ok(turn),
                    (SessionState::Paused, _) => {
                        let (reason, id) = (session.paused_because.unwrap_or_default(), session.id);
                        let problem = format!(
                            "the input waits behind a paused turn: {reason}. Then run `relume resume {id}`"
                        );
                        return Err(exit::usage(problem));
                    }
                    _ => continue,
                }
            }
            if !turn.state.is_under_way() {
                return Ok(turn);
            }
            wait_seconds = 600;
        }
    }

    async fn interrupt_on(&self, ctrl_c: oneshot::Receiver<()>) -> anyhow::Result<()> {
        ctrl_c.await?;
        terminal::note(Style::Warning, "\nInterrupting. Press Ctrl-C again to leave at once.");
        let path = format!("{}/interrupt", self.session_path);
        self.client.send::<Value>(Method::POST, &path, &json!({"input": self.id})).await.map(drop)
    }

    fn print_json(&self, turn: &Turn) -> serde_json::Result<()> {
        terminal::print_json(&json!({"session": self.session.id, "id": self.id, "turn": turn}))
    }
}

/// Fed by the live stream, and by the history wherever that must not be waited for.
struct Shown(RefCell<Progress>);

impl Shown {
    async fn follow(&self, updates: impl Stream<Item = anyhow::Result<Update>>) -> anyhow::Result<()> {
        let mut updates = pin!(updates);
        while let Some(update) = updates.try_next().await? {
            self.0.borrow_mut().show(update);
        }
        Ok(())
    }

    async fn show_through(&self, client: &Client, session: &str, end_seq: Option<u64>) -> anyhow::Result<()> {
        let after_seq = self.0.borrow().last_seq();
        each_history_item(client, session, after_seq, end_seq, |item| {
            self.0.borrow_mut().show(Update::Item(Box::new(item)))
        })
        .await
    }
}

/// The first Ctrl-C is reported, and the second ends this process. A hang-up only ends this process.
fn catch_ctrl_c() -> anyhow::Result<oneshot::Receiver<()>> {
    let mut presses = signal(SignalKind::interrupt())?;
    let (first, caught) = oneshot::channel();
    tokio::spawn(async move {
        presses.recv().await;
        let _ = first.send(());
        presses.recv().await;
        std::process::exit(130);
    });
    Ok(caught)
}

fn outcome(session: &str, turn: Turn) -> anyhow::Result<()> {
    let error = turn.error.unwrap_or_default();
    match (turn.state, turn.error_code) {
        (TurnState::Completed, _) => Ok(()),
        (TurnState::Interrupted, _) => Err(Exit::Interrupted.into()),
        (TurnState::Paused, _) => {
            Err(exit::usage(format!("the turn is paused: {error}. Then run `relume resume {session}`")))
        }
        (_, Some(FailureCode::Configuration)) => Err(exit::usage(error)),
        _ => Err(anyhow!(error)),
    }
}
