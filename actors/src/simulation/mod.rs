//! A deterministic simulation of one session, its kernel, an MCP server, a subagent and a fork.
//!
//! The entities, the journal and the keeper's [`Relay`](crate::keeper::Relay) are the real ones. The clock,
//! the model, Python, the server and the runners' I/O are simulated, and a seed chooses what happens next at each step.

mod child;
mod daemon;
mod family;
mod python;
mod server;
mod session;
mod world;

use self::world::{Bug, Faults, World};

fn seeds(quick: u64, long: u64) -> std::ops::Range<u64> {
    match std::env::var("RELUME_TEST_SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..seed + 1).unwrap(),
        Err(_) => 0..if std::env::var_os("RELUME_TEST_LONG").is_some() { long } else { quick },
    }
}

#[test]
fn a_crash_after_any_step_changes_nothing_that_anyone_sees() {
    let mut runs = 0;
    for seed in seeds(1, 10) {
        let calm = World::new(seed, Faults::None, None).run().unwrap();
        for part in ["denied it", "this summary", "has rewound", "User: input4"] {
            assert!(
                calm.history.iter().any(|item| item.contains(part)),
                "no {part:?} in {:#?}",
                calm.history
            );
        }
        for step in 0..calm.steps {
            let crashed = World::new(seed, Faults::CrashAfter(step), None).run();
            let crashed =
                crashed.unwrap_or_else(|broken| panic!("seed {seed}, crash after step {step}: {broken}"));
            assert_eq!(crashed.history, calm.history, "seed {seed}, crash after step {step}");
            runs += 1;
        }
    }
    println!("{runs} runs with one crash each");
}

#[test]
fn the_invariants_hold_under_every_fault_at_once() {
    let (mut runs, mut crashes, mut unknown) = (0, 0, 0);
    for seed in seeds(200, 20_000) {
        let outcome = World::new(seed, Faults::All, None)
            .run()
            .unwrap_or_else(|broken| panic!("seed {seed}: {broken}"));
        (runs, crashes) = (runs + 1, crashes + outcome.crashes);
        unknown += outcome.history.iter().filter(|item| item.contains("outcome unknown")).count();
    }
    println!("{runs} runs, with {crashes} crashes and {unknown} unknown outcomes");
    assert!(runs == 1 || (crashes > runs && unknown > 0), "the faults must bite");
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let run = || World::new(7, Faults::All, None).run().map(|outcome| (outcome.steps, outcome.history));
    assert_eq!(run(), run());
}

#[test]
fn each_planted_bug_is_caught() {
    let cases = [
        (Bug::AnswersBeforeSync, "acknowledged"),
        (Bug::SendsBeforeSync, "ran twice"),
        (Bug::NumbersFramesByCounter, "ran twice"),
        (Bug::AcknowledgesBeforeSync, "never ends"),
        (Bug::CallsBeforeSync, "ran twice"),
        (Bug::KeepsNoCursor, "ran twice"),
    ];
    for (bug, symptom) in cases {
        let is_caught = |seed| {
            World::new(seed, Faults::All, Some(bug)).run().is_err_and(|broken| broken.contains(symptom))
        };
        let seed =
            (0..2000).find(|&seed| is_caught(seed)).unwrap_or_else(|| panic!("{bug:?} went unnoticed"));
        println!("{bug:?} is caught by seed {seed}");
    }
}
