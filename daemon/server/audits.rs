//! `/audits`: each call to a tool, as it ended.

use axum::Json;
use relume_actors::activity::Activities;
use relume_actors::clients::Audit;
use relume_actors::{Inspector, Page};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{ApiResult, App, JsonResult, Problem, Query, Routes, blocking, routes};

const MAX_PAGE_ITEMS: usize = 1000;
/// One request reads no more than this, so a page may be empty and still have a `next`.
const MOST_EVENTS_READ: u64 = 200_000;

pub fn routes() -> Routes {
    routes![list_audits]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct AuditsQuery {
    /// The `next` of the page before, or an item's `position`.
    after: Option<u64>,
    /// At most, and by default, 1,000.
    limit: Option<usize>,
    client: Option<String>,
    session: Option<String>,
    tool: Option<String>,
}

/// The calls of sessions, cells and the gateway, in the order that they ended.
#[utoipa::path(get, path = "/audits", params(AuditsQuery), responses((status = 200, body = Page<Audit>), Problem))]
async fn list_audits(app: App, Query(query): Query<AuditsQuery>) -> JsonResult<Page<Audit>> {
    let inspector = app.tree.inspector()?.caught_up().await?;
    blocking(move || read_page(&inspector, &query)).await?.map(Json)
}

fn read_page(inspector: &Inspector, query: &AuditsQuery) -> ApiResult<Page<Audit>> {
    let after = query.after.unwrap_or(0);
    let limit = query.limit.unwrap_or(MAX_PAGE_ITEMS).clamp(1, MAX_PAGE_ITEMS);
    let is_wanted = |audit: &Audit| {
        let filters = [
            (&query.client, audit.client.as_ref()),
            (&query.session, audit.session.as_ref()),
            (&query.tool, Some(&audit.tool)),
        ];
        filters.iter().all(|(wanted, actual)| wanted.is_none() || wanted.as_ref() == *actual)
    };
    let mut calls = Activities::calls_after(after);
    let mut items = Vec::new();
    while items.len() <= limit && calls.position - after < MOST_EVENTS_READ {
        let Some(ended) = calls.read(inspector)? else { return Ok(Page { items, next: None }) };
        items.extend(ended.into_iter().filter_map(Audit::of).filter(is_wanted));
    }
    let last = if items.len() > limit { items[limit - 1].position } else { calls.position };
    items.truncate(limit);
    Ok(Page { items, next: Some(last.to_string()) })
}
