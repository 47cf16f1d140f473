//! What relume adds to an MCP call.

use std::time::{Duration, Instant};

use crate::figures::*;
use crate::support::*;

/// The same call to the same server: on its own pipes, from a cell, through the gateway, and by the model.
pub async fn calls() {
    let world = World::with_fake(json!({"serial": true}), json!({})).await;
    let timed = |call: &str| {
        format!(
            "times = []\nfor _ in range({STEPS}):\n  began = time.perf_counter_ns()\n  {call}\n  \
             times.append(time.perf_counter_ns() - began)\nprint(times)"
        )
    };
    let own = world.fake("direct", json!({"serial": true}));
    let start = format!(
        "import json, subprocess, time\nserver = subprocess.Popen([{}, *{}], stdin=-1, stdout=-1)\n\
         def ask(method, **params):\n  \
           server.stdin.write(json.dumps(dict(id=1, method=method, params=params)).encode() + b'\\n')\n  \
           server.stdin.flush(); return json.loads(server.stdout.readline())['result']\n\
         ask('initialize'); await mcp.call('fake/echo')",
        own["command"], own["args"]
    );
    world.eval(&start).await;
    let times_of = async |call: &str| {
        let nanoseconds: Vec<u64> = serde_json::from_str(&world.eval(&timed(call)).await).unwrap();
        nanoseconds.into_iter().map(Duration::from_nanos).collect::<Vec<_>>()
    };
    let mut direct = times_of("ask('tools/call', name='echo', arguments={'text': 'x' * 200})").await;
    direct.sort();
    let added =
        |times: Vec<Duration>| times.iter().map(|time| time.saturating_sub(direct[STEPS / 2])).collect();
    report("MCP call, made directly", direct.clone(), None);
    report(
        "  added when a cell makes it",
        added(times_of("await mcp.call('fake/echo', text='x' * 200)").await),
        Some(2),
    );

    let (mut times, arguments) = (Vec::new(), json!({"text": "x".repeat(200)}));
    for _ in 0..STEPS {
        let request = world.request(Method::POST, "/tools/fake%2Fecho/invoke").json(&arguments);
        let began = Instant::now();
        assert_eq!(said(&answer(request).await.1).len(), 200);
        times.push(began.elapsed());
    }
    report("  added when a program makes it, over HTTP", added(times), Some(2));

    world.say("work").await;
    let (mut request, mut times) = (world.model.next().await, Vec::new());
    let name = request.tools().into_iter().find(|name| name.starts_with("mcp_fake_echo")).unwrap();
    for _ in 0..STEPS {
        let replied = Instant::now();
        request.reply(Reply::default().tool(&name, &json!({"text": "x".repeat(200)}).to_string()));
        request = world.model.next().await;
        times.push(request.arrived - replied);
    }
    assert_eq!(request.results(), vec!["x".repeat(200); STEPS]);
    report("  added by a whole step in which the model makes it", added(times), Some(2));
}
