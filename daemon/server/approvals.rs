//! The routes that show and decide a call that awaits approval.

use axum::{Extension, Json};
use relume_clients::wire::{Decided, HeldChange};

use super::{App, Body, Caller, Effect, JsonResult, Path, Problem, Routes, routes};

pub fn routes() -> Routes {
    routes![decide, held_change]
}

/// What one of the session's `approvals` would do to a file, if it is an edit.
#[utoipa::path(
    get, path = "/sessions/{id}/approvals/{approval}/diff",
    params(("id" = String, Path), ("approval" = String, Path)), responses((status = 200, body = HeldChange), Problem),
)]
async fn held_change(app: App, Path((id, approval)): Path<(String, String)>) -> JsonResult<HeldChange> {
    Ok(Json(HeldChange { patch: app.tree.held_change(&id, &approval).await? }))
}

/// Decides one of the session's `approvals`.
#[utoipa::path(
    put, path = "/sessions/{id}/approvals/{approval}", request_body = Decided,
    params(("id" = String, Path), ("approval" = String, Path)), responses((status = 200, body = Effect), Problem),
)]
async fn decide(
    app: App,
    Extension(caller): Extension<Caller>,
    Path((id, approval)): Path<(String, String)>,
    Body(Decided { decision, reason }): Body<Decided>,
) -> JsonResult<Effect> {
    Ok(Json(Effect { changed: app.tree.approve(&id, &approval, decision, reason, Some(caller.name)).await? }))
}
