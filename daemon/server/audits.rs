//! `/audits`: each call to a tool, as it ended.

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use relume_actors::activity::{Activities, Activity, Author, Kind};
use relume_actors::{Page, TurnState};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::Query;
use super::{App, Problem};

const MAX_PAGE_ITEMS: usize = 1000;
/// So a page may be empty, and still have a `next`.
const MOST_EVENTS_READ: u64 = 200_000;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_audits))
}

#[derive(Serialize, ToSchema)]
struct Audit {
    /// In the journal, of the event that ended it.
    position: u64,
    /// Who made the call, or began the turn that made it. `owner` has the token in daemon.json.
    client: Option<String>,
    by: Author,
    session: Option<String>,
    task: Option<String>,
    /// A task's.
    workspace: Option<String>,
    /// As /tools names it.
    tool: String,
    /// Their first 2,000 characters.
    arguments: String,
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    ended: Timestamp,
    state: TurnState,
    error: Option<String>,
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
async fn list_audits(
    State(app): State<App>,
    Query(query): Query<AuditsQuery>,
) -> Result<Json<Page<Audit>>, Problem> {
    let (inspector, after) = (app.tree.inspector()?, query.after.unwrap_or(0));
    let limit = query.limit.unwrap_or(MAX_PAGE_ITEMS).clamp(1, MAX_PAGE_ITEMS);
    let is_wanted = |audit: &Audit| {
        let filters = [
            (&query.client, audit.client.as_ref()),
            (&query.session, audit.session.as_ref()),
            (&query.tool, Some(&audit.tool)),
        ];
        filters.iter().all(|(wanted, own)| wanted.is_none() || wanted.as_ref() == *own)
    };
    let (mut calls, mut items) = (Activities::calls_after(after), Vec::new());
    while items.len() <= limit && calls.position - after < MOST_EVENTS_READ {
        let Some(ended) = tokio::task::block_in_place(|| calls.read(&inspector))? else {
            return Ok(Json(Page { items, next: None }));
        };
        items.extend(ended.into_iter().filter_map(audit_of).filter(is_wanted));
    }
    let last = if items.len() > limit { items[limit - 1].position } else { calls.position };
    items.truncate(limit);
    Ok(Json(Page { items, next: Some(last.to_string()) }))
}

fn audit_of(
    Activity { position, session, began, ended_ms, state, error, kind, .. }: Activity,
) -> Option<Audit> {
    let Kind::Call(call) = kind else { return None };
    let [time, ended] =
        [began.time_ms, ended_ms].map(|ms| Timestamp::from_millisecond(ms as i64).unwrap_or_default());
    let task = session.is_none().then_some(call.id);
    Some(Audit {
        position,
        client: call.client,
        by: call.by,
        session,
        task,
        workspace: call.workspace,
        tool: call.tool,
        arguments: call.arguments,
        time,
        ended,
        state,
        error,
    })
}
