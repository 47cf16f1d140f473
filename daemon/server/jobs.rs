//! Routes by which the user works on a session's commands. Nothing that passes here is journaled.

use relume_actors::Page;
use relume_actors::clients::{JobControl, JobInfo};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{App, Body, JsonResult, Path, Problem, Routes, routes, single_page};

const MAX_TYPED_BYTES: usize = 64 << 10;

pub fn routes() -> Routes {
    routes![list_jobs, type_into_job, send_to_background]
}

/// The session's jobs, each with the end of its output. Starts no process.
#[utoipa::path(get, path = "/sessions/{id}/jobs", params(("id" = String, Path)), responses((status = 200, body = Page<JobInfo>), Problem))]
async fn list_jobs(app: App, Path(id): Path<String>) -> JsonResult<Page<JobInfo>> {
    Ok(single_page(app.tree.control_jobs(&id, JobControl::List).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Typed {
    /// A line ends with `\n`. At most 64 KiB.
    input: String,
}

/// Types into a job's terminal. A repeat types it again.
#[utoipa::path(
    post, path = "/sessions/{id}/jobs/{job}/input", params(("id" = String, Path), ("job" = u64, Path)),
    request_body = Typed, responses((status = 200, body = Page<JobInfo>), Problem),
)]
async fn type_into_job(
    app: App,
    Path((id, job)): Path<(String, u64)>,
    Body(Typed { input }): Body<Typed>,
) -> JsonResult<Page<JobInfo>> {
    if input.len() > MAX_TYPED_BYTES {
        return Err(Problem::too_large(format!("input may have {MAX_TYPED_BYTES} bytes")));
    }
    Ok(single_page(app.tree.control_jobs(&id, JobControl::Type { job, input }).await?))
}

/// Makes a job of each command that the session is waiting for, and returns those jobs.
#[utoipa::path(post, path = "/sessions/{id}/background", params(("id" = String, Path)), responses((status = 200, body = Page<JobInfo>), Problem))]
async fn send_to_background(app: App, Path(id): Path<String>) -> JsonResult<Page<JobInfo>> {
    Ok(single_page(app.tree.control_jobs(&id, JobControl::SendToBackground).await?))
}
