//! Daemons that share a real PostgreSQL and a host, each in a network namespace of its own. It needs root.
//!
//! They reach each other and the database over a bridge. The model, the host and the test are relayed into each namespace, so a
//! daemon that is cut off from the others can still reach the host, which is the worse case.

use std::fs;
use std::ops::{Deref, DerefMut};
use std::process::{Child, Command};

use rustix::process::Signal;

use super::link::Link;
use super::{
    Database, Host, Model, PROJECT_ON_HOST, Protocol, Value, World, json, kill, signal, soon, text, until,
    write_with_mode,
};

const BRIDGE: &str = "10.9.0.254";

/// It lasts as long as this does.
struct Namespace(Child);

/// One daemon's machine.
pub struct Node {
    world: World,
    pub name: String,
    namespace: Namespace,
    links: Vec<Link>,
}

// The nodes are dropped first, since stopping what they have started needs all else.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub model: Model,
    pub host: Host,
    pub database: Database,
    pub to_database: Link,
    _hub: Namespace,
}

impl Namespace {
    async fn new() -> Self {
        let namespace = Self(Command::new("unshare").args(["--net", "sleep", "infinity"]).spawn().unwrap());
        until(async || fs::read_to_string(format!("/proc/{}/comm", namespace.pid())).unwrap() == "sleep\n")
            .await;
        namespace.run("ip link set lo up");
        namespace
    }

    fn pid(&self) -> u64 {
        self.0.id().into()
    }

    fn run(&self, script: &str) {
        let mut command = Command::new("nsenter");
        command
            .args(["--net", "--target", &self.pid().to_string(), "bash", "-ec", script])
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        assert!(command.status().unwrap().success(), "{script}");
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Cluster {
    /// No daemon runs yet. They are named `a`, `b` and so on.
    pub async fn new(count: usize, lease_ms: u64) -> Self {
        let (database, host, model, hub) = (
            Database::new("").await,
            Host::new().await,
            Model::serve(Protocol::Chat).await,
            Namespace::new().await,
        );
        let here = std::process::id().into();
        host.run("mkfifo -m 666 home/far/project/gate");
        // With no hardware address of its own, a bridge would take another whenever a node goes.
        hub.run(&format!(
            "ip link add hub address 02:00:00:00:00:01 type bridge; ip address add {BRIDGE}/24 dev hub; ip link set hub up"
        ));
        let to_database = Link::open_in(hub.pid(), &format!("{BRIDGE}:5432"));
        to_database.lead_to(here, database.port);
        let mut nodes = Vec::new();
        for (name, number) in ('a'..).zip(1..=count) {
            let (mut world, namespace, api) =
                (World::new(Protocol::Chat).await, Namespace::new().await, Link::open());
            let pid = namespace.pid();
            hub.run(&format!("ip link add to-{name} master hub up type veth peer name eth0 netns {pid}"));
            namespace.run(&format!("ip address add 10.9.0.{number}/24 dev eth0; ip link set eth0 up"));
            // A daemon takes the port of the last one, so the relay and the daemon have the same.
            api.lead_to(pid, api.port);
            let last = json!({"pid": 0, "url": format!("http://127.0.0.1:{}", api.port), "token": format!("token-of-{name}")});
            fs::write(world.home.join("daemon.json"), last.to_string()).unwrap();
            let mut links = vec![api];
            for port in [host.link.port, reqwest::Url::parse(&model.url).unwrap().port().unwrap()] {
                links.push(Link::open_in(pid, &format!("127.0.0.1:{port}")));
                links[links.len() - 1].lead_to(here, port);
            }
            let wrapper = world.home.with_file_name("relume");
            write_with_mode(
                &wrapper,
                &format!("#!/bin/sh\nexec nsenter --net --target {pid} {} \"$@\"\n", world.binary.display()),
                0o755,
            );
            world.binary = wrapper;
            fs::write(world.home.join("member"), name.to_string()).unwrap();
            world.configure(|config| {
                config["providers"]["mock"]["baseUrl"] = json!(model.url);
                config["sshCommand"] = json!(["ssh", "-F", host.folder.join("ssh_config")]);
                config["journal"] = json!({"url": Database::url_at(BRIDGE), "leaseMs": lease_ms});
            });
            nodes.push(Node { world, name: name.into(), namespace, links });
        }
        Self { nodes, model, host, database, to_database, _hub: hub }
    }

    pub async fn started(count: usize, lease_ms: u64) -> Self {
        let cluster = Self::new(count, lease_ms).await;
        cluster.start().await;
        cluster
    }

    /// Starts all at once, and waits until each knows of all.
    pub async fn start(&self) {
        futures::future::join_all(self.nodes.iter().map(|node| node.start())).await;
        for node in &self.nodes {
            until(async || node.present().await.len() == self.nodes.len()).await;
        }
    }

    pub fn configure(&mut self, change: impl Fn(&mut Value)) {
        self.nodes.iter_mut().for_each(|node| node.configure(&change));
    }

    pub fn workspace() -> String {
        format!("box:{PROJECT_ON_HOST}")
    }

    /// Makes a session on the host. Returns its owner, and another node.
    pub async fn create(&self, session: &str) -> (&Node, &Node) {
        let (status, body) =
            self.nodes[0].put(&format!("/sessions/{session}"), json!({"workspace": Self::workspace()})).await;
        assert_eq!(status, 201, "{body}");
        self.split(text(&body["daemon"]))
    }

    /// The node of that name, and another.
    pub fn split(&self, name: &str) -> (&Node, &Node) {
        let find = |is_it: bool| self.nodes.iter().find(|node| (node.name == name) == is_it).unwrap();
        (find(true), find(false))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.host.at_home("project").join(name)).unwrap_or_default()
    }

    /// Waits until something opens the pipe `gate` in the workspace to read it. That goes on when the result is dropped.
    pub async fn at_gate(&self) -> tokio::net::unix::pipe::Sender {
        super::host::at_pipe(&self.host.at_home("project/gate")).await
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.nodes.iter().for_each(|node| node.namespace.run("ip link set eth0 up"));
        for node in std::mem::take(&mut self.nodes) {
            node.processes().into_iter().for_each(|pid| signal(pid, Signal::CONT));
            drop(node.world);
            node.links.iter().for_each(Link::close);
        }
        self.to_database.close();
    }
}

impl Node {
    pub async fn present(&self) -> Vec<String> {
        let listed =
            async { self.request(super::Method::GET, "/members").send().await?.json::<Value>().await };
        let members = soon(listed).await.unwrap_or_default();
        let all = members["items"].as_array().into_iter().flatten();
        all.filter(|member| member["is_present"] == true).map(|member| text(&member["name"]).into()).collect()
    }

    pub async fn until_absent(&self, other: &Node) {
        until(async || {
            let present = self.present().await;
            !present.is_empty() && !present.contains(&other.name)
        })
        .await;
    }

    pub async fn until_ready(&self) {
        until(async || {
            self.anonymous(super::Method::GET, "/ready")
                .send()
                .await
                .is_ok_and(|answer| answer.status() == 204)
        })
        .await;
    }

    /// Packets to and from the other daemons and the database vanish.
    pub fn cut_off(&self) {
        self.namespace.run("ip link set eth0 down");
    }

    pub fn reconnect(&self) {
        self.namespace.run("ip link set eth0 up");
    }

    /// As in a power cut, the others are told nothing.
    pub async fn lose(&self) {
        self.cut_off();
        while let Some(pid) = self.processes().pop() {
            kill(pid).await;
        }
    }

    pub fn signal(&self, which: Signal) {
        signal(self.daemon_pid(), which);
    }

    /// Runs a program on this machine.
    pub fn run(&self, script: &str) {
        self.namespace.run(script);
    }
}

impl Deref for Node {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}
