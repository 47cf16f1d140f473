//! Gives freed memory back to the system. glibc keeps all that lies below a block that is still in use.

use std::sync::Arc;
use std::time::Duration;

use relume_actors::Tree;
use tokio::sync::Notify;

use super::blocking::blocking;

const TRIM_EVERY: Duration = Duration::from_secs(10);
/// This many outlast the unloading of idle actors. After them, an idle daemon never wakes.
const TRIMS_AFTER_USE: usize = 14;

/// Trims for a while after each new event in the journal, and after `ended` reports the end of a connection.
pub async fn keep_trimmed(tree: Tree, ended: Arc<Notify>) {
    loop {
        let journal = tree.inspector().ok().map(|inspector| (inspector.position(), inspector));
        for _ in 0..TRIMS_AFTER_USE {
            tokio::time::sleep(TRIM_EVERY).await;
            let _ = blocking(trim).await;
        }
        if let Some((position, inspector)) = journal {
            tokio::select! {
                _ = inspector.wait_beyond(position) => {}
                () = ended.notified() => {}
            }
        }
    }
}

fn trim() {
    // SAFETY: the call only releases pages that no block uses.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// By default glibc gives each thread its own heap, so memory that one thread frees is of no use to the others.
/// It also moves ever larger blocks into the heap, where sled's mostly unused tables and buffers become resident.
pub fn configure() {
    // SAFETY: the calls only set numbers, and no other thread runs yet.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
        // Without this, the heap would shrink and grow again for each request to the model.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}
