//! Who may ask. Every route is behind this, so a new one is closed unless it is named here.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use super::{App, Problem};

const LOOPBACK_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
const OPEN_ROUTES: [&str; 1] = ["/health"];

pub async fn guard(State(app): State<App>, request: Request, next: Next) -> Result<Response, Problem> {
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
    let has_token = given.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer")
            && bool::from(token.trim().as_bytes().ct_eq(app.token.as_bytes()))
    });
    if !has_token && !OPEN_ROUTES.contains(&request.uri().path()) {
        let detail = "send `Authorization: Bearer TOKEN`, with the token in daemon.json";
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail));
    }
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let response = next.run(request).await;
    tracing::debug!(%method, path = uri.path(), status = response.status().as_u16(), "answered");
    Ok(response)
}
