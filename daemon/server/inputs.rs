//! Routes that give a session work, wait for it, and stop it.

use std::time::Duration;

use axum::http::StatusCode;
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use relume_actors::{Input, Rewind, RewindPlan};
use relume_base::json::text_or_json;
use relume_clients::config::{BROWSER, parse_rules};
use relume_clients::home::random_hex;
use relume_clients::wire::{InputAnswer, InputBody};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::extract::{Body, Path, Query, WaitQuery, wait_of};
use super::{ApiResult, App, Caller, Effect, JsonResult, Problem, Routes, routes};

type Submitted = (StatusCode, Json<InputAnswer>);

pub fn routes() -> Routes {
    routes![submit_input, get_input, interrupt, resume, compact, rewind, plan_rewind]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Sender {
    /// A person has typed it, so `relume --continue` may come back to this session.
    #[serde(default)]
    interactive: bool,
}

/// Queues an input. It is durable when this answers.
#[utoipa::path(
    put, path = "/sessions/{id}/inputs/{input}", request_body = InputBody,
    params(("id" = String, Path), ("input" = String, Path), WaitQuery, Sender),
responses((status = 202, body = InputAnswer), (status = 200, description = "It was there already", body = InputAnswer), Problem),
)]
async fn submit_input(
    app: App,
    Extension(caller): Extension<Caller>,
    Path((session, id)): Path<(String, String)>,
    Query(query): Query<WaitQuery>,
    Query(Sender { interactive }): Query<Sender>,
    Body(body): Body<InputBody>,
) -> ApiResult<Submitted> {
    let wait = wait_of(query.wait)?;
    let input = input_of(body)?;
    let input = if interactive || caller.name == BROWSER { input.interactive() } else { input };
    use_link_environment(&app, &caller, &session).await?;
    submit(&app, &session, id, input.by(caller.name), wait).await
}

async fn use_link_environment(app: &App, caller: &Caller, session: &str) -> ApiResult<()> {
    if let Some(environment) = app.link_environment(caller) {
        app.tree.set_environment(session, environment).await?;
    }
    Ok(())
}

async fn submit(app: &App, session: &str, id: String, input: Input, wait: Duration) -> ApiResult<Submitted> {
    let is_new = app.tree.submit(session, &id, input).await?;
    Ok((if is_new { StatusCode::ACCEPTED } else { StatusCode::OK }, answer(app, session, id, wait).await?))
}

fn input_of(body: InputBody) -> ApiResult<Input> {
    Ok(match body {
        InputBody::Message { text, steer, images, allow, schema } => {
            let mut message = if steer { Input::steering(text) } else { Input::message(text) };
            for image in &images {
                message = message.with_image(decode_image(image)?);
            }
            with_terms(message, &allow, schema)?
        }
        InputBody::Command { command_id, arguments, allow, schema } => {
            with_terms(Input::command(&command_id, &command_line(arguments)), &allow, schema)?
        }
        InputBody::Cell { code, timeout_ms } => Input::cell(code, timeout_ms.map(Duration::from_millis)),
        InputBody::Tool { name, arguments } => Input::tool(name, arguments),
        InputBody::Compact { focus } => Input::compact(focus),
        InputBody::Rewind { seq, files, all_files, force, undo } => {
            let mut rewind = Rewind::default();
            rewind.seq = seq;
            rewind.files = files;
            rewind.all_files = all_files;
            rewind.force = force;
            rewind.undo = undo;
            rewind.into()
        }
    })
}

fn with_terms(input: Input, allow: &[String], schema: Option<Value>) -> ApiResult<Input> {
    let input = input.allowing(parse_rules(allow).map_err(Problem::invalid)?);
    Ok(if let Some(schema) = schema { input.with_schema(&schema) } else { input })
}

/// An image is base64, alone or in a `data:` URL.
fn decode_image(image: &str) -> ApiResult<Vec<u8>> {
    let in_url = image.strip_prefix("data:").and_then(|url| url.split_once(";base64,"));
    let base64 = in_url.map_or(image, |(_, data)| data);
    let base64: String = base64.split_ascii_whitespace().collect();
    BASE64_STANDARD.decode(base64).map_err(|_| Problem::invalid("an image is not base64"))
}

/// Turns a command's JSON arguments into the line that a user would have typed.
fn command_line(arguments: Value) -> String {
    let words: Vec<_> = match arguments {
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| format!("{name}={}", text_or_json(&value))).collect()
        }
        Value::Array(items) => items.iter().map(text_or_json).collect(),
        Value::Null => Vec::new(),
        other => return text_or_json(&other),
    };
    words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect::<Vec<_>>().join(" ")
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Compaction {
    /// The id of the input that this makes, so that it can be sent again.
    id: Option<String>,
    /// What the summary must keep.
    focus: Option<String>,
}

/// Has the model replace its context with a summary, once the inputs before this have ended.
#[utoipa::path(
    post, path = "/sessions/{id}/compact", params(("id" = String, Path), WaitQuery), request_body = Option<Compaction>,
    responses((status = 202, body = InputAnswer), Problem),
)]
async fn compact(
    app: App,
    Extension(caller): Extension<Caller>,
    Path(session): Path<String>,
    Query(query): Query<WaitQuery>,
    Body(Compaction { id, focus }): Body<Compaction>,
) -> ApiResult<Submitted> {
    let input = Input::compact(focus).by(caller.name);
    submit(&app, &session, id_or_random(id)?, input, wait_of(query.wait)?).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rewinding {
    /// The id of the input that this makes, so that it can be sent again.
    id: Option<String>,
    /// The last history item to keep, or 0 for none. By default the last turn is taken back.
    seq: Option<u64>,
    /// Also takes back what the session's own turns have done to the files since that point.
    #[serde(default)]
    files: bool,
    /// Also restores every file to that point, whoever has changed it since.
    #[serde(default)]
    all_files: bool,
    /// Takes a file back even if it was changed since in the same place. Without this, that fails the rewind.
    #[serde(default)]
    force: bool,
    /// In place of `seq` and `files`: takes back the last rewind, with its files if it had any.
    #[serde(default)]
    undo: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PlanQuery {
    /// These three are as in the body of a rewind.
    seq: Option<u64>,
    #[serde(default)]
    all_files: bool,
    #[serde(default)]
    undo: bool,
}

/// What a rewind with files would do to each of them. It changes nothing.
#[utoipa::path(
    get, path = "/sessions/{id}/rewind", params(("id" = String, Path), PlanQuery),
    responses((status = 200, body = RewindPlan), Problem),
)]
async fn plan_rewind(
    app: App,
    Path(session): Path<String>,
    Query(query): Query<PlanQuery>,
) -> JsonResult<RewindPlan> {
    let mut rewind = Rewind::default();
    rewind.seq = query.seq;
    rewind.files = true;
    rewind.all_files = query.all_files;
    rewind.undo = query.undo;
    Ok(Json(app.tree.rewind_plan(&session, rewind).await?))
}

/// Takes the conversation back, once the inputs before this have ended. By default it waits a minute for that.
#[utoipa::path(
    post, path = "/sessions/{id}/rewind", params(("id" = String, Path), WaitQuery), request_body = Option<Rewinding>,
    responses((status = 200, body = InputAnswer), (status = 202, description = "It has not ended yet", body = InputAnswer), Problem),
)]
async fn rewind(
    app: App,
    Extension(caller): Extension<Caller>,
    Path(session): Path<String>,
    Query(query): Query<WaitQuery>,
    Body(Rewinding { id, seq, files, all_files, force, undo }): Body<Rewinding>,
) -> ApiResult<Submitted> {
    let wait = wait_of(query.wait.or(Some(60.0)))?;
    let input = input_of(InputBody::Rewind { seq, files, all_files, force, undo })?.by(caller.name);
    let (_, answer) = submit(&app, &session, id_or_random(id)?, input, wait).await?;
    Ok((if answer.turn.end_seq.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED }, answer))
}

fn id_or_random(id: Option<String>) -> anyhow::Result<String> {
    id.map_or_else(|| random_hex(8), Ok)
}

/// What has become of an input.
#[utoipa::path(
    get, path = "/sessions/{id}/inputs/{input}", params(("id" = String, Path), ("input" = String, Path), WaitQuery),
    responses((status = 200, body = InputAnswer), Problem),
)]
async fn get_input(
    app: App,
    Path((session, id)): Path<(String, String)>,
    Query(query): Query<WaitQuery>,
) -> JsonResult<InputAnswer> {
    answer(&app, &session, id, wait_of(query.wait)?).await
}

async fn answer(app: &App, session: &str, id: String, wait: Duration) -> JsonResult<InputAnswer> {
    if !wait.is_zero()
        && let Ok(turn) = tokio::time::timeout(wait, app.tree.wait_for_turn(session, &id)).await
    {
        return Ok(Json(InputAnswer { turn: turn?, id }));
    }
    Ok(Json(InputAnswer { turn: app.tree.turn(session, &id).await?, id }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Interruption {
    /// Only this input's turn, running or queued. By default, whichever turn is running.
    input: Option<String>,
}

/// Interrupts a turn. A running cell is given time to stop, so the turn may end after this answers.
#[utoipa::path(
    post, path = "/sessions/{id}/interrupt", params(("id" = String, Path)), request_body = Option<Interruption>,
    responses((status = 200, body = Effect), Problem),
)]
async fn interrupt(app: App, Path(id): Path<String>, Body(body): Body<Interruption>) -> JsonResult<Effect> {
    Ok(Json(Effect { changed: app.tree.interrupt(&id, body.input.as_deref()).await? }))
}

/// Lets a paused turn try to go on.
#[utoipa::path(post, path = "/sessions/{id}/resume", params(("id" = String, Path)), responses((status = 200, body = Effect), Problem))]
async fn resume(
    app: App,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> JsonResult<Effect> {
    use_link_environment(&app, &caller, &id).await?;
    Ok(Json(Effect { changed: app.tree.resume(&id).await? }))
}
