//! Who may ask. Every route is behind this, and [`roles`] says what each needs.

use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use futures::StreamExt;

use super::{App, Problem, roles};

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types rendered";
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
    let browser = token.is_empty().then(|| app.browser_with(request.headers())).flatten();
    let caller = browser.map_or_else(|| app.caller_with(token), Ok)?;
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

/// No answer may be framed, taken for another type, or used by another origin's page.
pub async fn confine(mut response: Response) -> Response {
    let headers = [
        ("content-security-policy", CONTENT_POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
    ];
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
