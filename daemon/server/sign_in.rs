//! Routes that hand out credentials: tokens by OAuth's client credentials grant, and links for browsers.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Form;
use axum::extract::rejection::FormRejection;
use axum::http::header::{CACHE_CONTROL, PRAGMA, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use relume_clients::home::random_hex;
use relume_clients::wire::Link;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::tokens::constant_time_eq;
use super::{ApiResult, App, Body, JsonResult, Problem, Query, Routes, extract, routes};

/// A secret this long cannot be guessed, so it needs no limit on attempts.
const UNGUESSABLE_BYTES: usize = 20;

pub fn routes() -> Routes {
    routes![issue_token, make_link].route("/login", get(follow_link))
}

#[derive(Deserialize, ToSchema)]
struct Grant {
    /// `client_credentials`.
    grant_type: String,
    /// With `client_secret`, in place of Basic authentication.
    client_id: Option<String>,
    client_secret: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Token {
    access_token: String,
    token_type: &'static str,
    /// Seconds.
    expires_in: u64,
    /// The client's role.
    scope: &'static str,
}

/// Gives a client of config.json a token. Needs none itself.
#[utoipa::path(
    post, path = "/oauth/token", security(()), request_body(content = Grant, content_type = "application/x-www-form-urlencoded"),
    responses((status = 200, body = Token), Problem),
)]
async fn issue_token(
    app: App,
    headers: HeaderMap,
    grant: Result<Form<Grant>, FormRejection>,
) -> ApiResult<impl IntoResponse> {
    let invalid = |code, detail: &str| Problem::of_oauth(StatusCode::BAD_REQUEST, code, detail);
    let Form(grant) = grant.map_err(|rejection| invalid("invalid_request", &rejection.body_text()))?;
    if grant.grant_type != "client_credentials" {
        return Err(invalid("unsupported_grant_type", "the only grant_type is client_credentials"));
    }
    let (name, given) = match (basic_credentials(&headers), grant.client_secret) {
        (Some(_), Some(_)) => {
            return Err(invalid("invalid_request", "give the secret by Basic or in the form, not both"));
        }
        (Some(basic), None) => basic,
        (None, secret) => (grant.client_id.unwrap_or_default(), secret.unwrap_or_default()),
    };
    let refused =
        || Problem::of_oauth(StatusCode::UNAUTHORIZED, "invalid_client", "the client or its secret is wrong");
    let (client, secret) = app.tokens.client(&name).await?.ok_or_else(refused)?;
    // The RFC says to form-encode a secret for Basic, but many clients do not.
    let decoded = percent_decode_str(&given.replace('+', " ")).decode_utf8_lossy().into_owned();
    let is_right = constant_time_eq(&given, &secret) | constant_time_eq(&decoded, &secret);
    // A right, unguessable secret skips the limit, so that strangers cannot lock its client out.
    if !(is_right && secret.len() >= UNGUESSABLE_BYTES) {
        app.tokens.limit_attempts(&name, is_right)?;
    }
    if !is_right {
        return Err(refused());
    }
    let access_token = app.tokens.sign(&name, &secret, Timestamp::now() + client.token_life);
    let expires_in = client.token_life.as_secs();
    let token = Token { access_token, token_type: "Bearer", expires_in, scope: client.role.name() };
    Ok(([(CACHE_CONTROL, "no-store"), (PRAGMA, "no-cache")], Json(token)))
}

fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let both =
        String::from_utf8(BASE64_STANDARD.decode(extract::credentials(headers, "basic")?).ok()?).ok()?;
    both.split_once(':').map(|(name, secret)| (name.into(), secret.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewLink {
    /// For the sessions that a browser makes or gives work. It is kept in memory alone.
    environment: Option<BTreeMap<String, String>>,
}

/// Makes a link that signs a browser in.
#[utoipa::path(post, path = "/links", request_body = Option<NewLink>, responses((status = 200, body = Link), Problem))]
async fn make_link(app: App, Body(body): Body<NewLink>) -> JsonResult<Link> {
    let code = random_hex(24)?;
    app.browsers.add_link(code.clone(), body.environment.map(extract::environment_of).transpose()?);
    // Only this daemon knows the code, and the browser may reach another.
    let daemon = app.peers.as_ref().map(|peers| format!("&daemon={}", peers.own_name())).unwrap_or_default();
    Ok(Json(Link {
        path: format!("/login?code={code}{daemon}"),
        public_url: app.public_origin.as_deref().map(str::to_owned),
    }))
}

#[derive(Deserialize)]
struct LinkQuery {
    #[serde(default)]
    code: String,
    /// The folder that the page offers for a new session.
    #[serde(default)]
    workspace: String,
    /// The session and the history item that the page opens.
    session: Option<String>,
    seq: Option<u64>,
}

/// If the link is spent, the page says how to get another, unless the browser is signed in already.
async fn follow_link(app: App, Query(query): Query<LinkQuery>) -> Response {
    let Some((cookie, key)) = app.browsers.redeem_link(&query.code) else {
        return Redirect::to("/#spent").into_response();
    };
    let mut page =
        format!("/#key={key}&workspace={}", utf8_percent_encode(&query.workspace, NON_ALPHANUMERIC));
    if let Some((session, seq)) = query.session.zip(query.seq) {
        page += &format!("&session={}&seq={seq}", utf8_percent_encode(&session, NON_ALPHANUMERIC));
    }
    ([(SET_COOKIE, cookie), (CACHE_CONTROL, "no-store".into())], Redirect::to(&page)).into_response()
}
