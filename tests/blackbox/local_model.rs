//! A real model, through all three protocols. docs/development.md says how to serve one.

use crate::support::*;

#[tokio::test]
#[ignore = "needs llama-server, with its base URL in RELUME_TEST_MODEL_URL"]
async fn a_real_model_finishes_a_tool_calling_turn_through_a_kill_in_mid_call() {
    let url = std::env::var("RELUME_TEST_MODEL_URL")
        .expect("RELUME_TEST_MODEL_URL, such as http://127.0.0.1:8080/v1");
    for protocol in PROTOCOLS {
        let (mut world, gate) = (World::new(protocol).await, Gate::new().await);
        let provider = json!({"protocol": protocol.name(), "baseUrl": url, "maxOutputTokens": 200});
        world.configure(|config| config["providers"]["mock"] = provider);
        // The model writes the cell, so Python's own hook holds it as it is compiled, and counts that.
        let hold = format!(
            "event == 'compile' and about[1] == '<cell 1>' and (print('x', file=open('runs', 'a')), {gate})"
        );
        let hook = world.write(
            "hook/sitecustomize.py",
            &format!("__import__('sys').addaudithook(lambda event, about: {hold})"),
        );
        world.variables.push(("PYTHONPATH".into(), hook.parent().unwrap().to_str().unwrap().into()));

        let run = world.spawn(&["run", "--session", "s", "compute 17*23 with python"]);
        let at_gate = gate.reached().await;
        let kernel = world.kernel().await["pid"].take();
        world.kill_daemon().await;
        drop(at_gate);
        let output = run.wait_with_output().await.unwrap();
        let (answer, progress) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        println!("{}:\n{progress}{answer}", protocol.name());
        assert!(output.status.success() && answer.contains("391"));
        assert_eq!((world.kernel().await["pid"].take(), world.file("runs")), (kernel, "x\n".into()));
        let is_result = |item: &Value| item["kind"] == "tool_result" && text(&item["text"]).contains("391");
        assert!(world.history().await.iter().any(is_result));
    }
}
