use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{Stream, StreamExt};
pub use reqwest::Method;
use reqwest::RequestBuilder;
use sse_stream::{Sse, SseByteStream};

use super::{Value, World, json, soon, text, until};

pub struct Events(Pin<Box<dyn Stream<Item = Result<Sse, sse_stream::Error>> + Send>>);

#[derive(Debug)]
pub struct Event {
    pub name: String,
    pub id: Option<u64>,
    pub data: Value,
}

impl World {
    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", text(&self.daemon()["url"])))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(text(&self.daemon()["token"]))
    }

    pub async fn get(&self, path: &str) -> Value {
        let (status, body) = answer(self.request(Method::GET, path)).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub async fn items(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).await["items"].take()).unwrap()
    }

    pub async fn put(&self, path: &str, body: Value) -> (u16, Value) {
        answer(self.request(Method::PUT, path).json(&body)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        answer(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn create(&self, session: &str) {
        let (status, body) =
            self.put(&format!("/sessions/{session}"), json!({"workspace": self.workspace})).await;
        assert_eq!(status, 201, "{body}");
    }

    /// Changes a session's configuration, whatever its version.
    pub async fn configure_session(&self, session: &str, change: Value) -> (u16, Value) {
        let request = self.request(Method::PATCH, &format!("/sessions/{session}/configuration"));
        answer(request.header("if-match", "*").json(&change)).await
    }

    /// Submits an input to `s`, and returns its id.
    pub async fn submit(&self, body: Value) -> String {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = format!("input-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let (status, body) = self.put(&format!("/sessions/s/inputs/{id}"), body).await;
        assert_eq!(status, 202, "{body}");
        id
    }

    pub async fn say(&self, text: &str) -> String {
        self.submit(json!({"kind": "message", "text": text})).await
    }

    pub async fn start_cell(&self, code: &str) -> String {
        self.submit(json!({"kind": "cell", "code": code})).await
    }

    /// Waits for an input's turn to end.
    pub async fn turn(&self, input: &str) -> Value {
        self.get(&format!("/sessions/s/inputs/{input}?wait=80")).await["turn"].take()
    }

    /// Polls until `s` is idle.
    pub async fn until_idle(&self) {
        until(async || self.get("/sessions/s").await["state"] == "idle").await;
    }

    pub async fn cell(&self, code: &str) -> Value {
        self.turn(&self.start_cell(code).await).await
    }

    /// The output of a cell that must succeed.
    pub async fn eval(&self, code: &str) -> String {
        let turn = self.cell(code).await;
        assert_eq!(turn["state"], "completed", "{code}: {turn}");
        text(&turn["output"]).to_owned()
    }

    pub async fn interrupt(&self) {
        let answered = answer(self.request(Method::POST, "/sessions/s/interrupt")).await;
        assert_eq!(answered, (200, json!({"changed": true})));
    }

    pub async fn kernel(&self) -> Value {
        self.get("/sessions/s").await["kernel"].take()
    }

    pub async fn history(&self) -> Vec<Value> {
        serde_json::from_value(self.get("/sessions/s/history").await["items"].take()).unwrap()
    }

    pub async fn kinds(&self) -> Vec<String> {
        self.history().await.iter().map(|item| text(&item["kind"]).to_owned()).collect()
    }

    pub async fn notices(&self) -> Vec<String> {
        let history = self.history().await;
        history
            .iter()
            .filter(|item| item["kind"] == "notice")
            .map(|item| text(&item["text"]).to_owned())
            .collect()
    }

    /// Waits for the journal's first event of a type.
    pub async fn event(&self, kind: &str) -> Value {
        let mut after = 0;
        loop {
            let page = self.get(&format!("/journal?after={after}&wait=80")).await;
            let entries = page["items"].as_array().unwrap();
            if let Some(found) = entries.iter().find(|entry| entry["type"] == kind) {
                return found.clone();
            }
            after = entries.last().unwrap_or_else(|| panic!("no {kind} came"))["position"].as_u64().unwrap();
        }
    }

    pub async fn events(&self, after: u64) -> Events {
        self.events_at("/sessions/s/events", after).await
    }

    pub async fn events_at(&self, path: &str, after: u64) -> Events {
        let response = self.request(Method::GET, path).header("last-event-id", after).send().await;
        Events(Box::pin(SseByteStream::new(response.unwrap().error_for_status().unwrap().bytes_stream())))
    }
}

impl Events {
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            if let Sse { event: Some(name), data: Some(data), id, .. } = soon(self.0.next()).await?.ok()? {
                return Some(Event {
                    name,
                    id: id.map(|id| id.parse().unwrap()),
                    data: serde_json::from_str(&data).unwrap(),
                });
            }
        }
    }

    /// Skips to the next event of this name, or item of this kind.
    pub async fn until(&mut self, name: &str) -> Event {
        loop {
            let event = self.next().await.unwrap_or_else(|| panic!("the stream ended before any {name}"));
            if event.name == name || event.data["kind"] == name {
                return event;
            }
        }
    }
}

pub async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = soon(request.send()).await.unwrap();
    let status = response.status().as_u16();
    if status >= 400 {
        assert_eq!(response.headers()["content-type"], "application/problem+json");
    }
    (status, response.json().await.unwrap_or_default())
}
