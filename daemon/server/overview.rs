//! Routes that look across sessions or through a whole one: what runs, a search, and an export.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::HeaderName;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use relume_actors::clients::{Activity, SearchHit};
use relume_actors::{Page, Tree};
use relume_clients::markup::export;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{ApiResult, App, JsonResult, Path, Problem, Query, Routes, blocking, routes, single_page};

const DEFAULT_HITS: usize = 50;
const INDEX_EVERY: Duration = Duration::from_secs(2);
const MAX_EXPORT_BYTES: usize = 128 << 20;

pub fn routes() -> Routes {
    routes![activity, search, export_session]
}

/// Follows the journal a little behind, so that no search has much to catch up on, and no step waits for this.
pub async fn keep_searchable(tree: Tree) {
    loop {
        tokio::time::sleep(INDEX_EVERY).await;
        let Ok(journal) = tree.inspector() else { continue };
        let position = journal.position();
        if let Err(error) = tree.prepare_search().await {
            tracing::debug!(%error, "the index for searches is behind");
        }
        let _ = journal.wait_beyond(position).await;
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ActivityQuery {
    /// Only this one, and its subagents.
    session: Option<String>,
}

/// The sessions that have a turn or a job running, each with its present step.
#[utoipa::path(get, path = "/activity", params(ActivityQuery), responses((status = 200, body = Page<Activity>), Problem))]
async fn activity(
    app: App,
    Query(ActivityQuery { session }): Query<ActivityQuery>,
) -> JsonResult<Page<Activity>> {
    Ok(single_page(app.tree.activity(session.as_deref()).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SearchQuery {
    /// Just this text, in any letter case.
    q: String,
    /// Only in this folder's sessions.
    #[param(value_type = Option<String>)]
    workspace: Option<PathBuf>,
    /// At most 1,000. By default 50.
    limit: Option<usize>,
}

/// The history items of all sessions that have some text, the newest first.
#[utoipa::path(get, path = "/search", params(SearchQuery), responses((status = 200, body = Page<SearchHit>), Problem))]
async fn search(
    app: App,
    Query(SearchQuery { q, workspace, limit }): Query<SearchQuery>,
) -> JsonResult<Page<SearchHit>> {
    Ok(single_page(app.tree.search(&q, workspace.as_deref(), limit.unwrap_or(DEFAULT_HITS)).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ExportQuery {
    #[serde(default)]
    html: bool,
}

/// The whole history as Markdown, or as a page that has its images in it.
#[utoipa::path(get, path = "/sessions/{id}/export", params(("id" = String, Path), ExportQuery), responses((status = 200, body = String), Problem))]
async fn export_session(
    app: App,
    Path(id): Path<String>,
    Query(ExportQuery { html }): Query<ExportQuery>,
) -> ApiResult<([(HeaderName, String); 2], String)> {
    let info = app.tree.session(&id).await?;
    let (mut items, mut images, mut bytes, mut after) = (Vec::new(), BTreeMap::new(), 0, Some(0));
    while let Some(seq) = after {
        let page = app.tree.history(&id, seq, usize::MAX).await?;
        after = page.next.and(page.items.last()).map(|last| last.seq);
        for item in page.items {
            for image in item.images.iter().filter(|_| html) {
                let (content, _) = app.tree.image(&image.id).await?;
                bytes += content.len();
                images.insert(image.id.clone(), content);
            }
            bytes += item.text.len() + item.arguments.as_ref().map_or(0, String::len);
            if bytes > MAX_EXPORT_BYTES {
                return Err(Problem::too_large(format!(
                    "an export may have {MAX_EXPORT_BYTES} bytes; `relume history` has no limit"
                )));
            }
            items.push(item);
        }
    }
    let text =
        blocking(
            move || if html { export::html(&info, &items, &images) } else { export::markdown(&info, &items) },
        )
        .await?;
    let (kind, extension) = if html { ("html", "html") } else { ("markdown", "md") };
    let disposition = format!("attachment; filename=\"relume-{id}.{extension}\"");
    Ok(([(CONTENT_TYPE, format!("text/{kind}; charset=utf-8")), (CONTENT_DISPOSITION, disposition)], text))
}
