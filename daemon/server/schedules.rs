//! Routes about a session's schedules.

use axum::Json;
use axum::http::StatusCode;
use relume_actors::{Page, Schedule, When};
use relume_clients::wire::NewSchedule;

use super::{ApiResult, App, Body, JsonResult, Path, Problem, Routes, routes, single_page};

pub fn routes() -> Routes {
    routes![list_schedules, add_schedule, remove_schedule]
}

/// The session's schedules.
#[utoipa::path(get, path = "/sessions/{id}/schedules", params(("id" = String, Path)), responses((status = 200, body = Page<Schedule>), Problem))]
async fn list_schedules(app: App, Path(id): Path<String>) -> JsonResult<Page<Schedule>> {
    Ok(single_page(app.tree.schedules(&id).await?))
}

/// Has the session give itself a prompt at a time, or on a cron line.
#[utoipa::path(
    put, path = "/sessions/{id}/schedules/{schedule}", request_body = NewSchedule,
    params(("id" = String, Path), ("schedule" = String, Path)),
    responses((status = 201, body = Schedule), (status = 200, description = "It was there already", body = Schedule), Problem),
)]
async fn add_schedule(
    app: App,
    Path((session, id)): Path<(String, String)>,
    Body(body): Body<NewSchedule>,
) -> ApiResult<(StatusCode, Json<Option<Schedule>>)> {
    let when = match (body.at, body.cron, body.time_zone) {
        (Some(time), None, None) => When::At(time),
        (None, Some(line), time_zone) => When::Cron { line, time_zone },
        _ => return Err(Problem::invalid("give either `at`, or `cron` and perhaps `time_zone`")),
    };
    let is_new = app.tree.schedule(&session, &id, &body.prompt, when).await?;
    let schedule = app.tree.schedules(&session).await?.into_iter().find(|schedule| schedule.id == id);
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(schedule)))
}

/// Removes a schedule.
#[utoipa::path(
    delete, path = "/sessions/{id}/schedules/{schedule}", params(("id" = String, Path), ("schedule" = String, Path)),
    responses((status = 204), Problem),
)]
async fn remove_schedule(app: App, Path((session, id)): Path<(String, String)>) -> ApiResult<StatusCode> {
    app.tree.unschedule(&session, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
