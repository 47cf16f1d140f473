//! What users stored with a released build, and programs written against it. tests/released has the checks.

use std::path::Path;

use crate::support::python;

fn check(module: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released");
    let binary = std::env::var_os("RELUME_BINARY").unwrap_or(env!("CARGO_BIN_EXE_relume").into());
    let mut command = std::process::Command::new(python());
    let output = command
        .args(["-m", "unittest", module])
        .current_dir(folder)
        .env("RELUME_BINARY", binary)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn recorded_homes_open_dump_and_replay_the_same() {
    check("test_fixtures");
}

#[test]
fn recorded_sessions_go_on() {
    check("test_going_on");
}

#[test]
fn a_client_of_the_released_routes_and_flags_works() {
    check("test_client");
}

#[test]
#[ignore = "needs a released build in RELUME_RELEASED_BINARY"]
fn an_upgrade_in_mid_call_attaches_to_what_the_released_build_left_running() {
    check("upgrade");
}
