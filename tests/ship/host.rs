//! The program of a crate that has relume as a git dependency.

use relume_actors::{Approval, Input, ModelReply, ModelRequest, Settings, Tree};

fn script(request: &ModelRequest) -> ModelReply {
    match request.last_result() {
        None => ModelReply::text("").with_call("python", serde_json::json!({"code": "6 * 7"})),
        Some(result) => ModelReply::text(result),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    relume_actors::run_keeper_if_asked();
    let (home, workspace, mut settings) = (tempfile::tempdir()?, tempfile::tempdir()?, Settings::default());
    settings.approval = Approval::Auto;
    let builder =
        Tree::builder(home.path()).settings(move || Ok(settings.clone())).provider("script", script);
    tokio::runtime::Runtime::new()?.block_on(async {
        let tree = builder.open().await?;
        tree.create_session("s", workspace.path()).await?;
        tree.submit("s", "first", Input::message("Multiply.")).await?;
        let turn = tree.wait_for_turn("s", "first").await?;
        tree.shut_down_with_children().await?;
        assert_eq!(turn.output.as_deref().map(str::trim), Some("42"));
        Ok(())
    })
}
