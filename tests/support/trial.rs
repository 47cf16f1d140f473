//! Scenarios that run with and without kills, and the steps that they share.

use std::ops::{Deref, DerefMut};

use super::*;

/// A world whose daemon is killed wherever the test says that it may be, or never.
pub struct Trial {
    pub world: World,
    pub kills: bool,
}

/// Runs `scenario` with no kill and with every kill, and compares the histories of `s`.
pub async fn same_through_kills(config: Value, scenario: impl AsyncFn(&mut Trial)) {
    let mut histories = Vec::new();
    for kills in [false, true] {
        let mut trial = Trial { world: World::with_config(config.clone()).await, kills };
        scenario(&mut trial).await;
        let mut history: Vec<_> =
            trial.history().await.iter().map(|item| format!("{} {}", item["kind"], item["text"])).collect();
        for line in &mut history {
            // Paths, ids and the items' numbers differ from run to run.
            let is_stable = |word: &&str| !word.contains(['#', '/']) && !word.contains("s-");
            *line = line.split(' ').filter(is_stable).collect::<Vec<_>>().join(" ");
        }
        histories.push(history);
        trial.ok(&["journal", "replay"]).await;
    }
    assert_eq!(histories[0], histories[1]);
}

impl Trial {
    pub async fn may_crash(&self) {
        if self.kills {
            self.crash().await;
        }
    }

    /// The next request. If the daemon is killed while that is open, it must come again with the same bytes.
    pub async fn asked(&self) -> Request {
        let first = self.model.next().await;
        if !self.kills {
            return first;
        }
        self.crash().await;
        let again = self.model.next().await;
        assert_eq!(again.text(), first.text());
        again
    }
}

impl Deref for Trial {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Trial {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl World {
    /// A turn with no call. Returns the request's text.
    pub async fn chat(&self, session: &str, said: &str, reply: &str) -> String {
        let running = self.spawn(&["run", "-s", session, said]);
        let request = self.model.next().await;
        let text = (request.results(), request.text().to_owned()).1;
        request.answer(reply);
        assert_eq!(finished(running).await.code, Some(0));
        text
    }

    /// The same in `s`, through the API.
    pub async fn exchange(&self, question: &str, reply: &str) -> String {
        let input = self.say(question).await;
        let request = self.model.next().await;
        let sent = request.text().to_owned();
        request.answer(reply);
        self.turn(&input).await;
        sent
    }

    /// A turn in which the model runs one command.
    pub async fn work(&self, said: &str, command: &str) {
        let input = self.say(said).await;
        self.model.next().await.shell(command);
        self.model.next().await.answer("done");
        assert_eq!(self.turn(&input).await["state"], "completed");
    }

    /// A turn in which the model makes one call. Returns what the model gets of it.
    pub async fn step(&self, tool: &str, arguments: Value) -> String {
        let input = self.say("go on").await;
        self.model.next().await.call_tool(tool, arguments);
        let request = self.model.next().await;
        let result = request.last_result();
        request.answer("done");
        assert_eq!(self.turn(&input).await["state"], "completed");
        result
    }

    /// The same for a command.
    pub async fn command_step(&self, command: &str) -> String {
        self.step("shell", json!({"command": command})).await
    }

    /// What a command prints that the user runs in the workspace.
    pub async fn on_host(&self, command: &str) -> String {
        let output = finished(self.prepared(Command::new("sh"), &["-c", command]).spawn().unwrap()).await;
        assert_eq!(output.code, Some(0), "{output:?}");
        output.stdout
    }

    /// Makes a repository of the workspace, with one commit of `a.txt` and all else that is there.
    pub async fn commit_all(&self) {
        self.write(".gitconfig", "[user]\nname = Test\nemail = test@localhost\n");
        self.write("workspace/a.txt", "one\ntwo\nthree\n");
        self.on_host("git init -q -b main && git add . && git commit -qm first").await;
    }

    /// The number of the first item of `s` with this text.
    pub async fn seq_of(&self, wanted: &str) -> String {
        self.history().await.iter().find(|item| text(&item["text"]).contains(wanted)).unwrap()["seq"]
            .to_string()
    }

    /// The stderr of a command that must be refused as a mistake of the user's.
    pub async fn misuse(&self, arguments: &[&str]) -> String {
        let output = self.cli(arguments).await;
        assert_eq!(output.code, Some(2), "{output:?}");
        output.stderr
    }

    /// Waits for the first call that `s` holds.
    pub async fn held(&self) -> Value {
        until(async || self.get("/sessions/s").await["approvals"] != json!([])).await;
        self.get("/sessions/s").await["approvals"][0].take()
    }

    pub async fn decide(&self, decision: &str) -> Value {
        let held = self.held().await;
        assert_eq!(
            self.put(&format!("/sessions/s/approvals/{}", text(&held["id"])), json!({"decision": decision}))
                .await
                .0,
            200
        );
        held
    }
}
