//! Sends one request and reads its stream.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryStreamExt};
use relume_journal::Journal;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Response, Url};
use rustls_platform_verifier::BuilderVerifierExt;
use secrecy::{ExposeSecret, SecretString};
use sse_stream::SseByteStream;
use tokio::time::{Instant, timeout_at};

use super::decoder::{Chunk, Decoder, Step};
use super::{Failure, FailureKind, Protocol, Reply, body};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_STREAM_BYTES: usize = 128 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// How long the rest of a finished stream is read, so that its connection can be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

pub enum Route {
    Http(Endpoint),
    Host(super::HostProvider),
}

pub struct Endpoint {
    pub protocol: Protocol,
    pub base_url: String,
    pub key: Option<SecretString>,
    pub idle_timeout: Duration,
}

/// Loading the system's certificates takes time and memory that a local model never needs.
#[derive(Default)]
pub struct Client {
    local: OnceLock<reqwest::Client>,
    remote: OnceLock<reqwest::Client>,
}

impl Client {
    /// Sends the `recorded` request, whose event has the number `request`.
    pub async fn send(
        &self,
        route: &Route,
        request: u64,
        recorded: String,
        journal: &Journal,
        show: impl Fn(Chunk) + Sync,
    ) -> Result<Reply, Failure> {
        let body = body::with_images(recorded, journal).map_err(permanent)?;
        let endpoint = match route {
            Route::Http(endpoint) => endpoint,
            Route::Host(provider) => return provider.send(request, &body, show).await,
        };
        let exchange = async {
            let response = self.post(endpoint, body).await?;
            read_stream(response, Decoder::new(endpoint.protocol, request), endpoint.idle_timeout, show).await
        };
        exchange
            .await
            .map_err(|failure| failure.cleaned(endpoint.key.as_ref().map(ExposeSecret::expose_secret)))
    }

    async fn post(&self, endpoint: &Endpoint, body: String) -> Result<Response, Failure> {
        let url = url_of(endpoint)?;
        let address = url.origin().ascii_serialization();
        let request = self.client_for(&url)?.post(url).headers(headers_of(endpoint)?).body(body);
        let deadline = Instant::now() + endpoint.idle_timeout;
        let response =
            match timeout_at(deadline, request.send()).await.map_err(|_| silent(endpoint.idle_timeout))? {
                Ok(response) => response,
                Err(error) if error.is_connect() => {
                    let message = format!("no connection to {address}: {}", root_cause(&error.without_url()));
                    return Err(Failure::new(FailureKind::Unreachable, message));
                }
                Err(error) => return Err(broken(&error.without_url())),
            };
        let status = response.status();
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let is_document = content_type.is_some_and(|kind| kind.contains("json") || kind.contains("html"));
        if status.is_success() && !is_document {
            return Ok(response);
        }
        let retry_after_ms = retry_after_ms(response.headers());
        let text = timeout_at(deadline, start_of(response)).await.unwrap_or_default();
        Err(match status.is_success() {
            true => permanent(format!(
                "the answer is not an event stream; check baseUrl and protocol. It began: {text}"
            )),
            false => Failure::of_response(status.as_u16(), &text, retry_after_ms),
        })
    }

    fn client_for(&self, url: &Url) -> Result<&reqwest::Client, Failure> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let is_local = url.scheme() == "http" && is_loopback;
        let slot = if is_local { &self.local } else { &self.remote };
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let client =
            build_client(is_local).map_err(|error| permanent(format!("TLS cannot be set up: {error}")))?;
        Ok(slot.get_or_init(|| client))
    }
}

fn build_client(is_local: bool) -> Result<reqwest::Client, Box<dyn std::error::Error>> {
    // Not installed for the process, which is the host's to do. A host that has done so gets its own.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds in a fraction of the time"
    )]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    let crypto = rustls::crypto::CryptoProvider::get_default().cloned().unwrap_or_else(ring);
    let tls = rustls::ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    let builder = reqwest::Client::builder()
        .user_agent(concat!("relume/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect would take the key to another host.
        .redirect(reqwest::redirect::Policy::none());
    let (builder, tls) = match is_local {
        true => (builder.no_proxy(), tls.with_root_certificates(rustls::RootCertStore::empty())),
        false => (builder, tls.with_platform_verifier()?),
    };
    let mut tls = tls.with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(builder.tls_backend_preconfigured(tls).build()?)
}

fn url_of(endpoint: &Endpoint) -> Result<Url, Failure> {
    let route = match endpoint.protocol {
        Protocol::ChatCompletions => "chat/completions",
        Protocol::Responses => "responses",
        Protocol::Messages => "messages",
    };
    let mut url =
        Url::parse(&endpoint.base_url).map_err(|error| permanent(format!("baseUrl is no URL: {error}")))?;
    url.set_path(&format!("{}/{route}", url.path().trim_end_matches('/')));
    Ok(url)
}

fn headers_of(endpoint: &Endpoint) -> Result<HeaderMap, Failure> {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
    let (name, scheme) = match endpoint.protocol {
        Protocol::ChatCompletions | Protocol::Responses => (AUTHORIZATION.as_str(), "Bearer "),
        Protocol::Messages => {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
            ("x-api-key", "")
        }
    };
    if let Some(key) = &endpoint.key {
        let mut value = HeaderValue::try_from(format!("{scheme}{}", key.expose_secret())).map_err(|_| {
            Failure::new(FailureKind::KeyRefused, "it holds a line break or a control character")
        })?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

async fn read_stream(
    response: Response,
    mut decoder: Decoder,
    idle_timeout: Duration,
    show: impl Fn(Chunk),
) -> Result<Reply, Failure> {
    let (in_event, mut in_all) = (Arc::new(AtomicUsize::new(0)), 0);
    let counter = in_event.clone();
    let bytes = response.bytes_stream().map_err(|error| std::io::Error::other(error.without_url())).map(
        move |bytes| {
            let length = bytes.as_ref().map_or(0, |bytes| bytes.len());
            in_all += length;
            match counter.fetch_add(length, Ordering::Relaxed) > MAX_EVENT_BYTES || in_all > MAX_STREAM_BYTES
            {
                true => Err(std::io::ErrorKind::FileTooLarge.into()),
                false => bytes,
            }
        },
    );
    // A last event with no blank line after it would otherwise be dropped.
    let bytes = bytes.chain(futures::stream::iter([Ok("\n\n".into())]));
    let mut events = Box::pin(SseByteStream::new(bytes));
    let mut deadline = Instant::now() + idle_timeout;
    let mut chunks = Vec::new();
    loop {
        let event = match timeout_at(deadline, events.next()).await {
            Ok(Some(Ok(event))) => event,
            Ok(None) => return decoder.finish(),
            Ok(Some(Err(error))) if is_too_large(&error) => {
                return Err(permanent("the reply is over the limit of 16 MiB an event and 128 MiB in all"));
            }
            // A whole reply that lacks only its closing event is good.
            Ok(Some(Err(error))) => return decoder.finish().map_err(|_| broken(&error)),
            Err(_) => return decoder.finish().map_err(|_| silent(idle_timeout)),
        };
        in_event.store(0, Ordering::Relaxed);
        let step = decoder.feed(event.data.as_deref().unwrap_or_default(), &mut chunks)?;
        chunks.drain(..).for_each(&show);
        match step {
            Step::Idle => {}
            Step::Progress => deadline = Instant::now() + idle_timeout,
            Step::Done => {
                tokio::spawn(tokio::time::timeout(DRAIN_TIMEOUT, events.count()));
                return decoder.finish();
            }
        }
    }
}

async fn start_of(mut response: Response) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_ERROR_BYTES
        && let Ok(Some(more)) = response.chunk().await
    {
        bytes.extend_from_slice(&more);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn retry_after_ms(headers: &HeaderMap) -> Option<u64> {
    let text = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let scaled = |name, factor: f64| text(name)?.parse::<f64>().ok().map(|number| (number * factor) as u64);
    scaled("retry-after-ms", 1.0).or_else(|| scaled(RETRY_AFTER.as_str(), 1000.0)).or_else(|| {
        let date = httpdate::parse_http_date(text(RETRY_AFTER.as_str())?).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default().as_millis() as u64)
    })
}

fn is_too_large(error: &sse_stream::Error) -> bool {
    let sse_stream::Error::Body(cause) = error else { return false };
    cause
        .downcast_ref::<std::io::Error>()
        .is_some_and(|cause| cause.kind() == std::io::ErrorKind::FileTooLarge)
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

fn broken(error: &dyn std::error::Error) -> Failure {
    Failure::transient(format!("the connection broke: {}", root_cause(error)))
}

fn silent(idle_timeout: Duration) -> Failure {
    Failure::transient(format!("the reply made no progress for {idle_timeout:?} (idleTimeoutMs)"))
}

fn permanent(message: impl ToString) -> Failure {
    Failure::new(FailureKind::Permanent, message.to_string())
}
