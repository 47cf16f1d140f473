use serde_json::json;

use super::deed::Deed;
use super::rules::{self, Rule};

fn shell(command: &str) -> Deed {
    Deed::of_toolbox("shell", json!({"command": command}))
}

fn parsed(texts: &[impl AsRef<str>]) -> Vec<Rule> {
    texts.iter().map(|text| text.as_ref().parse().unwrap()).collect()
}

#[test]
fn a_remembered_rule_allows_its_command_and_nothing_that_does_more() {
    for (command, more) in [
        ("uv run pytest", "uv run touch other"),
        ("uv run pytest", "uv run pytest --basetemp=src"),
        ("rm -rf build", "rm -rf build src"),
        ("rm 'a b'", "rm a b"),
        ("npm exec prettier", "npm exec other"),
        ("docker run alpine", "docker run alpine rm x"),
        ("git config user.name", "git config core.pager evil"),
        ("git push", "git push --force"),
        ("python3 check.py", "python3 check.py $A"),
        ("cd a && make", "cd a && make install"),
    ] {
        let rules = parsed(&rules::suggested_for(&shell(command)));
        assert!(rules::allow(&rules, &shell(command)), "{command}: {rules:?}");
        assert!(!rules::allow(&rules, &shell(more)), "{more}: {rules:?}");
    }
    assert_eq!(
        rules::suggested_for(&shell("cargo test -q && rm x")),
        ["shell(cargo test)", "shell(exactly: rm x)"]
    );
    for command in ["rm -rf $DIR", "rm *.o", "xargs rm", "python3", "echo a >b"] {
        assert_eq!(rules::suggested_for(&shell(command)), [""; 0], "{command}");
    }
}

#[test]
fn an_exact_rule_denies_that_command_alone_wherever_it_is() {
    let rules = parsed(&["shell(exactly: rm -rf /)"]);
    for (command, is_denied) in
        [("ls; sudo rm -rf /", true), ("sh -c 'rm -rf /'", true), ("rm -rf / x", false)]
    {
        assert_eq!(rules::denying(&rules, &shell(command)).is_some(), is_denied, "{command}");
    }
}

#[test]
fn a_pasted_rule_is_read_as_it_was_meant() {
    for (pasted, meant) in [
        (" shell ( git\u{a0}push ) ", "shell(git push)"),
        ("\u{feff}shell(git\tpush\u{200b})", "shell(git push)"),
        ("shell(git push :*)", "shell(git push)"),
        ("shell(git push *)", "shell(git push)"),
        ("shell(git push ...)", "shell(git push)"),
        ("shell(cat 'it’s')", "shell(cat 'it’s')"),
        ("shell(*)", "shell"),
        ("shell(exactly:rm 'a b')", "shell(exactly: rm 'a b')"),
        ("shell(rg '*.rs')", "shell(rg '*.rs')"),
        ("docs / search", "docs/search"),
        ("mcp__docs__search", "docs/search"),
        ("mcp__docs", "docs/*"),
        ("relume-toolbox/shell(ls)", "shell(ls)"),
        ("text_editor(create)", "text_editor(write)"),
    ] {
        assert_eq!(pasted.parse::<Rule>().map(|rule| rule.to_string()), Ok(meant.into()));
    }
}

#[test]
fn a_rule_that_could_never_match_is_refused() {
    for text in [
        "shell(git commit -m “x”)",
        "shell(git push —force)",
        "shell(git push;)",
        "shell(a|b)",
        "shell(CI=1 make)",
        "shell(git * main)",
        "shell(rm *.o x)",
        "shell(rm -rf $HOME)",
        "shell(echo >x)",
        "shell(\"git push\")",
        "shell(`git push`)",
        "shell($ git push)",
        "shell(command: git push)",
        "shell(git, npm)",
        "shell(export A)",
        "shell(git\npush)",
        "shell()",
        "shell(exactly:)",
        "docs/",
        "docs/a, docs/b",
        "\"docs/search\"",
    ] {
        assert!(text.parse::<Rule>().is_err(), "{text}");
    }
}

#[test]
fn a_command_that_is_too_long_to_parse_is_never_allowed_and_still_denied() {
    let rules = parsed(&["shell(echo)", "shell(git push)"]);
    assert!(rules::allow(&rules, &shell(&("echo a\n".repeat(100) + "git push"))));
    for command in ["echo a\n".repeat(2400) + "git push", "echo | ".repeat(2000) + "git push"] {
        assert!(
            !rules::allow(&rules, &shell(&command))
                && rules::denying(&rules[1..], &shell(&command)).is_some()
        );
    }
}
