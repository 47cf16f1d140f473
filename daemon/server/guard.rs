//! Who may ask. Every route is behind this, and [`roles`] says what each needs.

use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::Response;
use futures::StreamExt;

use super::{App, Problem, roles};

const LOOPBACK_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

pub async fn guard(State(app): State<App>, mut request: Request, next: Next) -> Result<Response, Problem> {
    let headers = request.headers();
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    // A web page can reach loopback under a name of its own, or from its own origin.
    let host = text(HOST).unwrap_or_default();
    let is_loopback =
        |host: Authority| LOOPBACK_NAMES.iter().any(|name| host.host().eq_ignore_ascii_case(name));
    if host.contains('@') || !host.parse().is_ok_and(is_loopback) {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "foreign_host",
            "the Host must be 127.0.0.1 or localhost",
        ));
    }
    if text(ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "foreign_origin",
            "other origins may not use this API",
        ));
    }
    let given = text(AUTHORIZATION).and_then(|value| value.split_once(' '));
    let token = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim());
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let route = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
    let Some(needed) = roles::needed_for(method.as_str(), route.unwrap_or_default()) else {
        return Ok(next.run(request).await);
    };
    let caller = app.caller_with(token)?;
    if route.is_some() && caller.role < needed {
        tracing::info!(client = caller.name, %method, route, "refused");
        let detail =
            format!("this needs the role {}, and {} has {}", needed.name(), caller.name, caller.role.name());
        return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail));
    }
    request.extensions_mut().insert(caller.clone());
    let response = next.run(request).await;
    tracing::debug!(%method, path = uri.path(), status = response.status().as_u16(), "answered");
    // A stream does not outlive its token. A call that has begun gets its result.
    let is_stream = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream");
    Ok(match is_stream && method == "GET" {
        true => {
            response.map(|body| Body::from_stream(body.into_data_stream().take_until(app.lapse_of(caller))))
        }
        false => response,
    })
}
