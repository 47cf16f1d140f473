//! Ends every process of a Unix session.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

const GRACE: Duration = Duration::from_secs(1);
const CHECK_EVERY: Duration = Duration::from_millis(5);

/// SIGTERM, then after a second SIGKILL. Blocks until the session is empty, or for two seconds.
pub fn end_session(session: Pid) {
    for signal in [Signal::TERM, Signal::KILL] {
        let deadline = Instant::now() + GRACE;
        let mut signalled = Vec::new();
        while Instant::now() < deadline {
            let members = members(session);
            if members.is_empty() {
                return;
            }
            for &pid in members.iter().filter(|pid| !signalled.contains(*pid)) {
                let _ = kill_process(pid, signal);
            }
            signalled = members;
            std::thread::sleep(CHECK_EVERY);
        }
    }
}

/// Ends a session known only from a file. Its number may have passed to a stranger's since, after a
/// reboot above all, so some member must have `mark` in its environment.
pub fn end_marked_session(session: Pid, mark: &[u8]) {
    let is_marked = |pid: &Pid| {
        let environment = fs::read(format!("/proc/{}/environ", pid.as_raw_nonzero())).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry == mark)
    };
    if members(session).iter().any(is_marked) {
        end_session(session);
    }
}

/// Finds the member that has `number` in the next namespace of process numbers below this one.
pub fn member_known_inside_as(session: Pid, number: u32) -> Option<u32> {
    members(session).into_iter().find_map(|pid| {
        let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
        let numbers = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
        let mut numbers = numbers.split_whitespace().filter_map(|number| number.parse().ok());
        numbers.next().filter(|_| numbers.next() == Some(number))
    })
}

/// The living processes of a session. Zombies do not count: reaping them is their parent's business.
#[cfg(target_os = "linux")]
fn members(session: Pid) -> Vec<Pid> {
    let is_member = |pid: &Pid| {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        // After the name, which may hold anything: state, parent, group, session.
        let mut fields = stat.rsplit_once(") ").map_or("", |(_, rest)| rest).split(' ');
        fields.next() != Some("Z") && fields.nth(2).and_then(parse_pid) == Some(session)
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| parse_pid(entry.file_name().to_str()?)).filter(is_member).collect()
}

#[cfg(not(target_os = "linux"))]
fn members(session: Pid) -> Vec<Pid> {
    let listed = std::process::Command::new("/bin/ps").args(["-A", "-o", "pid="]).output();
    let listed = listed.map(|output| output.stdout).unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let pids = listed.split_whitespace().filter_map(parse_pid);
    pids.filter(|&pid| rustix::process::getsid(Some(pid)) == Ok(session)).collect()
}

pub fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().filter(|&number| number > 1).and_then(Pid::from_raw)
}
