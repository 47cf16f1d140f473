//! A real model, through all three protocols. docs/development.md says how to serve one.

use crate::support::*;

#[tokio::test]
#[ignore = "needs llama-server, with its base URL in RELUME_TEST_MODEL_URL"]
async fn a_real_model_finishes_a_tool_calling_turn() {
    let url = std::env::var("RELUME_TEST_MODEL_URL")
        .expect("RELUME_TEST_MODEL_URL, such as http://127.0.0.1:8080/v1");
    for protocol in PROTOCOLS {
        let mut world = World::new(protocol).await;
        let provider = json!({"protocol": protocol.name(), "baseUrl": url, "maxOutputTokens": 200});
        world.configure(|config| config["providers"]["mock"] = provider);
        let output =
            world.command(&["run", "--session", "s", "compute 17*23 with python"]).output().await.unwrap();
        let (answer, progress) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        println!("{}:\n{progress}{answer}", protocol.name());
        assert!(output.status.success() && answer.contains("391"));
        assert!(
            world
                .history()
                .await
                .iter()
                .any(|item| item["kind"] == "tool_result" && text(&item["text"]).contains("391"))
        );
    }
}
