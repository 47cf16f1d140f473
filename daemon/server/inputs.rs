//! Routes that give a session work, wait for it, and stop it.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use relume_actors::{Input, Turn};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Body, Path, Query, WaitQuery, wait_of};
use super::{App, Caller, Problem};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(submit_input, get_input))
        .routes(routes!(interrupt))
        .routes(routes!(resume))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum InputBody {
    Message {
        text: String,
        /// Join the running turn at its next step, rather than wait for it to end.
        #[serde(default)]
        steer: bool,
    },
    Cell {
        code: String,
        timeout_ms: Option<u64>,
    },
    /// A call to an MCP tool, with no model.
    Tool {
        /// `server/tool`, or one of the toolbox's.
        name: String,
        #[serde(default)]
        #[schema(value_type = Object)]
        arguments: serde_json::Map<String, serde_json::Value>,
    },
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct InputAnswer {
    pub id: String,
    pub turn: Turn,
}

/// Queues an input. It is durable when this answers.
#[utoipa::path(
    put, path = "/sessions/{id}/inputs/{input}", request_body = InputBody,
    params(("id" = String, Path), ("input" = String, Path), WaitQuery),
    responses((status = 202, body = InputAnswer), (status = 200, description = "It was there already", body = InputAnswer), Problem),
)]
async fn submit_input(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Path((session, id)): Path<(String, String)>,
    Query(query): Query<WaitQuery>,
    Body(body): Body<InputBody>,
) -> Result<(StatusCode, Json<InputAnswer>), Problem> {
    let wait = wait_of(query.wait)?;
    let input = match body {
        InputBody::Message { text, steer: false } => Input::message(text),
        InputBody::Message { text, steer: true } => Input::steering(text),
        InputBody::Cell { code, timeout_ms } => Input::cell(code, timeout_ms.map(Duration::from_millis)),
        InputBody::Tool { name, arguments } => Input::tool(name, arguments),
    };
    let status = if app.tree.submit(&session, &id, input.by(caller.name)).await? {
        StatusCode::ACCEPTED
    } else {
        StatusCode::OK
    };
    Ok((status, answer(&app, &session, id, wait).await?))
}

/// What has become of an input.
#[utoipa::path(
    get, path = "/sessions/{id}/inputs/{input}", params(("id" = String, Path), ("input" = String, Path), WaitQuery),
    responses((status = 200, body = InputAnswer), Problem),
)]
async fn get_input(
    State(app): State<App>,
    Path((session, id)): Path<(String, String)>,
    Query(query): Query<WaitQuery>,
) -> Result<Json<InputAnswer>, Problem> {
    answer(&app, &session, id, wait_of(query.wait)?).await
}

async fn answer(app: &App, session: &str, id: String, wait: Duration) -> Result<Json<InputAnswer>, Problem> {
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

#[derive(Serialize, ToSchema)]
pub struct Effect {
    /// False if there was nothing to do.
    pub changed: bool,
}

/// Interrupts a turn. A running cell is given time to stop, so the turn may end after this answers.
#[utoipa::path(
    post, path = "/sessions/{id}/interrupt", params(("id" = String, Path)), request_body = Option<Interruption>,
    responses((status = 200, body = Effect), Problem),
)]
async fn interrupt(
    State(app): State<App>,
    Path(id): Path<String>,
    Body(body): Body<Interruption>,
) -> Result<Json<Effect>, Problem> {
    Ok(Json(Effect { changed: app.tree.interrupt(&id, body.input.as_deref()).await? }))
}

/// Lets a paused turn try to go on.
#[utoipa::path(post, path = "/sessions/{id}/resume", params(("id" = String, Path)), responses((status = 200, body = Effect), Problem))]
async fn resume(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Effect>, Problem> {
    Ok(Json(Effect { changed: app.tree.resume(&id).await? }))
}
