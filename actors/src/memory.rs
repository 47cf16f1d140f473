//! How much memory a process holds.

const MOST_MEASURED: usize = 1000;

/// With its descendants, where the system lists those.
pub fn of_family(pid: u32) -> Option<u64> {
    let (mut total, mut waiting) = (resident_bytes(pid)?, children_of(pid));
    for _ in 0..MOST_MEASURED {
        let Some(child) = waiting.pop() else { break };
        total += resident_bytes(child).unwrap_or(0);
        waiting.extend(children_of(child));
    }
    Some(total)
}

fn children_of(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

pub fn resident_bytes(pid: u32) -> Option<u64> {
    if cfg!(target_os = "linux") {
        let pages = std::fs::read_to_string(format!("/proc/{pid}/statm"))
            .ok()?
            .split(' ')
            .nth(1)?
            .parse::<u64>()
            .ok()?;
        return Some(pages * rustix::param::page_size() as u64);
    }
    let listed =
        std::process::Command::new("/bin/ps").args(["-o", "rss=", "-p", &pid.to_string()]).output().ok()?;
    Some(String::from_utf8_lossy(&listed.stdout).trim().parse::<u64>().ok()? << 10)
}
