//! The fake MCP servers of tests/servers, and what they have seen.

use std::path::PathBuf;
use std::process::Stdio;

use tokio::io::BufReader;
use tokio::process::{Child, Command};

use super::{Method, Reply, Request, Value, World, answer, json, python, read_until, text, until};

pub const OWN_TOOLS: [&str; 6] = ["python", "agent", "ask_user", "shell", "text_editor", "web_fetch"];

/// It ends when this is dropped.
pub struct Remote {
    pub origin: String,
    _process: Child,
}

pub fn script(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/servers", name].iter().collect()
}

impl World {
    /// The entry of a fake server that logs under `name`.
    pub fn fake(&self, name: &str, mut options: Value) -> Value {
        options["log"] = json!(self.fake_log(name));
        json!({"command": python(), "args": [script("fake.py"), options.to_string()]})
    }

    pub fn add_server(&mut self, name: &str, entry: Value) {
        self.configure(|config| config["mcpServers"][name] = entry);
    }

    /// With a daemon, the session `s`, and the server `fake`, whose entry also has `more`.
    pub async fn with_fake(options: Value, more: Value) -> Self {
        let mut world = Self::new(super::Protocol::Chat).await;
        let mut entry = world.fake("fake", options);
        entry.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        world.add_server("fake", entry);
        world.configure(|config| config["mcpRetryMs"] = json!(10));
        world.begin().await;
        world
    }

    pub async fn remote(&self, mut options: Value) -> Remote {
        options["log"] = json!(self.fake_log("fake"));
        let mut command = Command::new(python());
        command.arg("-B").arg(script("fake_http.py")).arg(options.to_string());
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let port = read_until(&mut BufReader::new(process.stdout.take().unwrap()), "\n").await;
        Remote { origin: format!("http://127.0.0.1:{}", port.trim()), _process: process }
    }

    pub fn fake_log(&self, name: &str) -> PathBuf {
        self.workspace.with_file_name(format!("{name}.log"))
    }

    /// What a fake server has logged that has the key or the method `what`.
    pub fn seen(&self, name: &str, what: &str) -> Vec<Value> {
        let log = std::fs::read_to_string(self.fake_log(name)).unwrap_or_default();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries.filter(|entry| entry["method"] == what || entry.get(what).is_some()).collect()
    }

    pub async fn server(&self, name: &str) -> Value {
        let servers = self.get("/servers").await;
        servers["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|server| server["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    pub async fn server_when(&self, name: &str, state: &str) -> Value {
        until(async || self.server(name).await["state"] == state).await;
        self.server(name).await
    }

    pub async fn start_call(&self, tool: &str, arguments: Value) -> String {
        self.submit(json!({"kind": "tool", "name": tool, "arguments": arguments})).await
    }

    /// The output of a call by the user, whether or not it fails.
    pub async fn call(&self, tool: &str, arguments: Value) -> String {
        text(&self.turn(&self.start_call(tool, arguments).await).await["output"]).to_owned()
    }

    pub async fn reload(&self) -> Value {
        answer(self.request(Method::POST, "/sessions/s/reload")).await.1
    }

    /// Takes a turn with no call, and returns the names of the tools that the model was offered.
    pub async fn offered(&self) -> Vec<String> {
        let input = self.say("hello").await;
        let request = self.model.next().await;
        let names = request.tools();
        request.answer("hi");
        self.turn(&input).await;
        names
    }
}

impl Request {
    pub fn tools(&self) -> Vec<String> {
        let name = |tool: &Value| text(&tool.get("function").unwrap_or(tool)["name"]).to_owned();
        self.body()["tools"].as_array().unwrap().iter().map(name).collect()
    }

    /// Calls the tool whose name is `start` and a hash.
    pub fn call_tool(self, start: &str, arguments: Value) {
        let name = self
            .tools()
            .into_iter()
            .find(|name| name == start || name.rsplit_once('_').unzip().0 == Some(start));
        self.reply(
            Reply::default().tool(&name.unwrap_or_else(|| panic!("no {start}")), &arguments.to_string()),
        );
    }
}

pub fn has_tool(names: &[String], start: &str) -> bool {
    names.iter().any(|name| name.starts_with(start))
}
