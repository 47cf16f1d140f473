//! Nothing runs unboxed in place of a box.

use crate::support::*;

#[tokio::test]
async fn with_no_backend_no_server_and_no_session_starts() {
    let mut world = World::of(None).await;
    world.keep_only(&[]);
    // Neither one in the workspace nor one that the server's own variables name is taken for it.
    write_with_mode(&world.at("workspace/bin/bwrap"), "#!/bin/sh\n: >ran", 0o755);
    let path = format!("{}:{}:bin", world.at("only").display(), world.at("workspace/bin").display());
    world.variables.push(("PATH".into(), path));
    let marking = ["-c", &format!("open({:?}, 'w')", world.at("workspace/ran"))];
    for (name, sandbox) in [("wrapped", json!({})), ("contained", json!({"image": "python"}))] {
        world.add_server(name, json!({"command": python(), "args": marking, "box": sandbox}));
    }
    world.configure(|config| config["sandbox"] = json!("workspace"));
    world.begin().await;
    assert_has(
        text(&world.server_when("wrapped", "failed").await["error"]),
        &["does not run unboxed", "install the package bubblewrap"],
    );
    assert_has(
        text(&world.server_when("contained", "failed").await["error"]),
        &["neither podman nor docker"],
    );
    assert_eq!(world.server("wrapped").await["box"]["in_force"], false);

    for arguments in [["exec", marking[1]], ["run", "work"]] {
        let output = world.cli(&arguments).await;
        assert_eq!(output.code, Some(2), "{output:?}");
        assert_has(&output.stderr, &["nothing runs without it", "install the package bubblewrap"]);
    }
    assert_has(
        &world.refused("shell", json!({"command": ": >ran"})).await,
        &["install the package bubblewrap"],
    );
    assert!(!world.at("workspace/ran").exists());
}

#[tokio::test]
async fn a_backend_that_does_not_work_is_named_with_its_words() {
    let mut world = World::of(None).await;
    let folder = world.keep_only(&[]);
    write_with_mode(&folder.join("bwrap"), "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1", 0o755);
    assert_has(
        &world.cli(&["exec", "--sandbox", "1"]).await.stderr,
        &["bwrap: No permissions", "user namespaces"],
    );
    let optional = world.cli(&["doctor"]).await;
    assert_has(&optional.stdout, &["warn  sandbox   bubblewrap: ", "warn  sandbox   containers: neither"]);
    world.configure(|config| config["sandbox"] = json!("workspace"));
    assert_eq!((optional.code, world.cli(&["doctor"]).await.code), (Some(0), Some(1)));
}

#[tokio::test]
async fn no_box_gets_the_home_folder_or_a_link_out_of_the_workspace() {
    let mut world = World::of(None).await;
    world.write("private/file", "");
    std::os::unix::fs::symlink(world.at("private"), world.at("workspace/link")).unwrap();
    let home = world.home.to_str().unwrap().to_owned();
    for (path, wanted) in [
        ("${HOME}", "holds your home folder"),
        ("/", "holds your home folder"),
        (&home, "relume's own home"),
        ("link", "leads out of the workspace"),
        ("absent", "is not a folder"),
    ] {
        world.add_probe("mcp", json!({"hostPath": path}));
        assert_has(&world.cli(&["mcp", "test"]).await.stderr, &["cannot be boxed", wanted]);
    }
    let refused = world.cli(&["exec", "--sandbox", "--workspace", world.at("").to_str().unwrap(), "1"]).await;
    assert_has(&refused.stderr, &["holds your home folder", "use a project's folder"]);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_backend_that_comes_back_is_used() {
    let mut world = World::of(None).await;
    let folder = world.keep_only(&[]);
    world.add_probe("mcp", json!({}));
    world.configure(|config| config["mcpRetryMs"] = json!(500));
    world.begin().await;
    world.server_when("mcp", "retrying").await;
    link_program("bwrap", &folder);
    assert_eq!(world.server_when("mcp", "ready").await["box"]["in_force"], true);
}
