//! An order desk that embeds the tree. Kill it in mid-order, start it again, and the order is finished.
//!
//! cargo run --example service -- FOLDER WAREHOUSE_ADDRESS [MODEL_URL]
//! curl -X PUT "$URL/orders/42" -d "Reserve three lamps."

use std::path::PathBuf;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use relume_actors::{
    Approval, Input, Protocol, Provider, Settings, Tool, ToolCall, ToolDefinition, Tree, Turn,
};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

struct Reserve {
    warehouse: String,
}

impl Tool for Reserve {
    fn definition(&self) -> ToolDefinition {
        let schema =
            json!({"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]});
        ToolDefinition::new("reserve", "Reserve an item in the warehouse.", schema)
    }

    // The warehouse gets the call's id, by which it knows a repeat.
    fn is_safe_to_repeat(&self) -> bool {
        true
    }

    async fn call(&self, call: ToolCall) -> Result<String, String> {
        let exchange = async {
            let (mut warehouse, mut answer) = (TcpStream::connect(&self.warehouse).await?, String::new());
            warehouse.write_all(format!("{} {}\n", call.id, call.arguments["item"]).as_bytes()).await?;
            warehouse.read_to_string(&mut answer).await.map(|_| answer)
        };
        exchange.await.map_err(|error| error.to_string())
    }
}

async fn order(
    State((tree, folder)): State<(Tree, PathBuf)>,
    Path(id): Path<String>,
    text: String,
) -> Result<axum::Json<Turn>, (StatusCode, String)> {
    // The ids are the caller's, so the same request can be made again after a crash.
    let turn = async {
        tree.create_session(&id, &folder).await?;
        tree.submit(&id, "order", Input::message(text)).await?;
        tree.wait_for_turn(&id, "order").await
    };
    turn.await.map(axum::Json).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
}

fn main() -> anyhow::Result<()> {
    relume_actors::run_keeper_if_asked();
    tokio::runtime::Runtime::new()?.block_on(serve())
}

async fn serve() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (Some(folder), Some(warehouse)) = (arguments.next(), arguments.next()) else {
        anyhow::bail!("usage: service FOLDER WAREHOUSE_ADDRESS [MODEL_URL]");
    };
    // With no URL, the key in ANTHROPIC_API_KEY or OPENAI_API_KEY picks the model.
    let mut settings = Settings::default();
    settings.approval = Approval::Auto;
    if let Some(url) = arguments.next() {
        settings.providers.insert("local".into(), Provider::new(Protocol::ChatCompletions, url));
        settings.model = Some("local/model".into());
    }
    let folder = std::path::absolute(folder)?;
    let builder = Tree::builder(folder.join("state")).settings(move || Ok(settings.clone()));
    let tree = builder.tool(Reserve { warehouse }).open().await?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    let router = axum::Router::new().route("/orders/{id}", axum::routing::put(order));
    Ok(axum::serve(listener, router.with_state((tree, folder))).await?)
}
