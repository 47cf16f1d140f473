//! The gateway's routes.

use tokio_tungstenite::tungstenite::{self, client::IntoClientRequest};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use super::{Method, Reply, Request, Value, World, answer, json, text};

impl World {
    pub async fn try_invoke(&self, tool: &str, arguments: Value) -> (u16, Value) {
        let request = self.request(Method::POST, &format!("/tools/{}/invoke", tool.replace('/', "%2F")));
        answer(request.query(&[("workspace", &self.workspace)]).json(&arguments)).await
    }

    pub async fn invoke(&self, tool: &str, arguments: Value) -> Value {
        let (status, result) = self.try_invoke(tool, arguments).await;
        assert_eq!(status, 200, "{result}");
        result
    }

    /// The text of a call that must succeed.
    pub async fn done(&self, tool: &str, arguments: Value) -> String {
        let result = self.invoke(tool, arguments).await;
        assert_ne!(result["isError"], true, "{result}");
        said(&result).to_owned()
    }

    /// The text of a call that must fail.
    pub async fn refused(&self, tool: &str, arguments: Value) -> String {
        let result = self.invoke(tool, arguments).await;
        assert_eq!(result["isError"], true, "{result}");
        said(&result).to_owned()
    }

    pub async fn put_task(&self, id: &str, command: &str) -> (u16, Value) {
        self.put(
            &format!("/tasks/{id}"),
            json!({"tool": "shell", "arguments": {"command": command}, "workspace": self.workspace}),
        )
        .await
    }

    pub async fn task(&self, id: &str) -> Value {
        self.get(&format!("/tasks/{id}?wait=80")).await
    }

    pub async fn socket(
        &self,
        token: &str,
        query: &str,
    ) -> tungstenite::Result<WebSocketStream<MaybeTlsStream<tokio::net::TcpStream>>> {
        let mut request = format!("{}/ws/events{query}", text(&self.daemon()["url"]).replace("http", "ws"))
            .into_client_request()?;
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        Ok(tokio_tungstenite::connect_async(request).await?.0)
    }
}

impl Request {
    pub fn shell(self, command: &str) {
        self.reply(Reply::default().tool("shell", &json!({"command": command}).to_string()));
    }
}

pub fn said(result: &Value) -> &str {
    text(&result["content"][0]["text"])
}
