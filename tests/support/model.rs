//! A model server whose every answer the test gives, when it chooses.

use std::convert::Infallible;
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::serve::ListenerExt;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::{Protocol, Reply, Value, soon};

pub struct Model {
    pub url: String,
    requests: Mutex<mpsc::UnboundedReceiver<Request>>,
}

pub struct Request {
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub bytes: Bytes,
    pub arrived: Instant,
    respond: oneshot::Sender<Response>,
}

/// A response that is open. It ends when this is dropped.
pub struct Streaming(mpsc::UnboundedSender<String>);

impl Model {
    pub async fn serve(protocol: Protocol) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::unbounded_channel();
        let handle = move |State(sender): State<mpsc::UnboundedSender<Request>>, headers, bytes| async move {
            let (respond, response) = oneshot::channel();
            let _ = sender.send(Request { protocol, headers, bytes, arrived: Instant::now(), respond });
            response.await.unwrap_or_default()
        };
        let router = axum::Router::new().route(protocol.route(), axum::routing::post(handle));
        let listener = listener.tap_io(|connection| connection.set_nodelay(true).unwrap());
        tokio::spawn(
            axum::serve(listener, router.layer(DefaultBodyLimit::disable()).with_state(sender)).into_future(),
        );
        Self { url, requests: Mutex::new(requests) }
    }

    pub async fn next(&self) -> Request {
        soon(self.requests.lock().await.recv()).await.unwrap()
    }

    pub fn has_no_request(&self) -> bool {
        self.requests.try_lock().unwrap().is_empty()
    }
}

impl Request {
    pub fn body(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap()
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.bytes).unwrap()
    }

    /// The tool results in it, having checked that each call has one.
    pub fn results(&self) -> Vec<String> {
        self.protocol.results(&self.body())
    }

    pub fn last_result(&self) -> String {
        self.results().pop().unwrap()
    }

    pub fn reply(self, reply: Reply) {
        let events = self.protocol.events(&reply).concat();
        self.respond(200, &[("content-type", "text/event-stream")], events);
    }

    pub fn answer(self, text: &str) {
        self.reply(Reply::text(text));
    }

    pub fn call(self, code: &str) {
        self.reply(Reply::default().python(code));
    }

    pub fn refuse(self, status: u16, headers: &[(&str, &str)], message: &str) {
        self.respond(status, headers, serde_json::json!({"error": {"message": message}}).to_string());
    }

    pub fn stream(self) -> Streaming {
        let (sender, mut pieces) = mpsc::unbounded_channel();
        let body = futures::stream::poll_fn(move |context| {
            pieces.poll_recv(context).map(|piece| piece.map(Ok::<_, Infallible>))
        });
        self.respond(200, &[("content-type", "text/event-stream")], Body::from_stream(body));
        Streaming(sender)
    }

    /// Streams a reply up to the event that holds `text`, and no further.
    pub fn begin(self, text: &str) -> Streaming {
        let events = self.protocol.events(&Reply::text(text));
        let end = events.iter().position(|event| event.contains(text)).unwrap();
        let streaming = self.stream();
        streaming.send(&events[..=end].concat());
        streaming
    }

    pub fn respond(self, status: u16, headers: &[(&str, &str)], body: impl Into<Body>) {
        let response = headers.iter().fold(Response::builder().status(status), |response, (name, value)| {
            response.header(*name, *value)
        });
        let _ = self.respond.send(response.body(body.into()).unwrap());
    }
}

impl Streaming {
    /// False once the daemon has hung up.
    pub fn send(&self, bytes: &str) -> bool {
        self.0.send(bytes.to_owned()).is_ok()
    }

    pub async fn hung_up(&self) {
        soon(self.0.closed()).await;
    }
}
