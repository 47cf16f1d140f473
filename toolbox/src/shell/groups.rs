//! Ends all that a command started.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

const TERM_GRACE: Duration = Duration::from_secs(1);
const FIRST_CHECK_AFTER: Duration = Duration::from_millis(5);
const LAST_CHECK_AFTER: Duration = Duration::from_secs(1);

/// A process that is no zombie.
struct Process {
    id: i32,
    parent: i32,
    group: i32,
}

/// SIGTERM, and after a second SIGKILL. A program such as `timeout` makes a group of its own, which is ended too.
pub async fn end(groups: Vec<Pid>) {
    let groups = with_descendants(groups);
    let signal =
        |groups: &[Pid], signal| groups.iter().for_each(|&group| _ = kill_process_group(group, signal));
    signal(&groups, Signal::TERM);
    if tokio::time::timeout(TERM_GRACE, emptied(&groups)).await.is_err() {
        signal(&with_descendants(groups), Signal::KILL);
    }
}

/// Nothing announces this, so it is asked ever more seldom.
pub async fn emptied(groups: &[Pid]) {
    let mut pause = FIRST_CHECK_AFTER;
    while groups.iter().any(|&group| is_alive(group)) {
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LAST_CHECK_AFTER);
    }
}

/// In a container no one may reap an orphan, so a zombie does not count.
fn is_alive(group: Pid) -> bool {
    test_kill_process_group(group).is_ok()
        && processes().is_none_or(|all| all.iter().any(|process| process.group == group.as_raw_pid()))
}

fn with_descendants(groups: Vec<Pid>) -> Vec<Pid> {
    let (mut groups, all): (Vec<_>, _) =
        (groups.into_iter().map(Pid::as_raw_pid).collect(), processes().unwrap_or_default());
    let own = rustix::process::getpgrp().as_raw_pid();
    while let Some(child) = all.iter().find(|child| {
        let is_new = child.group != own && !groups.contains(&child.group);
        is_new && all.iter().any(|parent| parent.id == child.parent && groups.contains(&parent.group))
    }) {
        groups.push(child.group);
    }
    groups.into_iter().filter(|&group| group > 1).filter_map(Pid::from_raw).collect()
}

/// `None` where there is no /proc.
fn processes() -> Option<Vec<Process>> {
    let read = |entry: std::fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = String::from_utf8_lossy(&std::fs::read(entry.path().join("stat")).ok()?).into_owned();
        // After the name, which may hold anything.
        let [state, parent, group] = stat.rsplit_once(") ")?.1.split(' ').take(3).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        (state != "Z").then_some(Process { id, parent: parent.parse().ok()?, group: group.parse().ok()? })
    };
    Some(std::fs::read_dir("/proc").ok()?.flatten().filter_map(read).collect())
}
