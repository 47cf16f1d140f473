//! Pins every type that is stored, or sent to a keeper. bincode has no names, so any change to one of them would
//! misread what users have.
//!
//! The schema has a line for each struct and each variant. Each format's file has the lines that it added.

use std::collections::BTreeSet;
use std::path::Path;

use serde_reflection::{ContainerFormat, Registry, Tracer, TracerConfig};

use crate::session::approvals::Place;
use crate::{
    Approval, Decision, Effort, Protocol, Sandbox, When, checkpoints, gateway, keeper, kernel, mcp, session,
};

const RELEASED: &str = "tests/fixtures/format-1/schema.txt";
const UNRELEASED: &str = "tests/fixtures/format-2/schema.txt";

/// The tracer gives this for every string, and some must be times.
const TIME: &str = "2000-01-01T00:00:00Z";

/// Every enum within the first type must be listed too, or the tracer refuses.
macro_rules! traced {
    ($($type:ty),+) => {{
        let mut tracer = Tracer::new(TracerConfig::default().default_borrowed_str_value(TIME));
        $(tracer.trace_simple_type::<$type>().unwrap();)+
        // The tracer cannot tell one `Result` from another. The recorded journals hold each of them.
        tracer.check_incomplete_enum("Result");
        let mut registry = tracer.registry().unwrap();
        registry.remove("Result");
        registry
    }};
}

fn schema() -> BTreeSet<String> {
    let registries = [
        (
            "session",
            traced!(
                Approval,
                Decision,
                Effort,
                Place,
                Protocol,
                Sandbox,
                When,
                session::FailureCode,
                session::Input,
                session::Mailing,
                session::Outcome,
                session::Side,
                session::Event
            ),
        ),
        ("kernel", traced!(kernel::Event)),
        (
            "mcp",
            traced!(mcp::Cause, mcp::Hint, mcp::List, mcp::Origin, mcp::Outcome, mcp::Purpose, mcp::Event),
        ),
        ("gateway", traced!(mcp::Outcome, gateway::Event)),
        ("checkpoint", traced!(checkpoints::Node)),
        ("keeper", traced!(keeper::ToKeeper, keeper::FromKeeper)),
    ];
    registries.iter().flat_map(|(owner, registry)| lines_of(owner, registry)).collect()
}

fn lines_of(owner: &str, registry: &Registry) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, format) in registry {
        match format {
            ContainerFormat::Enum(variants) => lines.extend(variants.iter().map(|(number, variant)| {
                format!("{owner} {name} {number:02} {}", serde_json::json!(variant))
            })),
            other => lines.push(format!("{owner} {name} {}", serde_json::json!(other))),
        }
    }
    lines
}

#[test]
fn no_stored_type_has_changed() {
    let read =
        |path| std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap();
    let pinned: BTreeSet<_> = (read(RELEASED) + &read(UNRELEASED)).lines().map(str::to_owned).collect();
    let schema = schema();
    let list = |lines: Vec<&String>| lines.into_iter().map(|line| format!("{line}\n")).collect::<String>();
    let (gone, new) =
        (list(pinned.difference(&schema).collect()), list(schema.difference(&pinned).collect()));
    assert!(gone.is_empty(), "These have changed or are gone, which a released type must never do:\n{gone}");
    assert!(new.is_empty(), "These are new. If they are meant, add them to {UNRELEASED}:\n{new}");
}
