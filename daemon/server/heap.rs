//! Gives freed memory back to the system. glibc keeps all that lies below a block that is still in use.

use std::sync::Arc;
use std::time::Duration;

use relume_actors::Tree;
use tokio::sync::Notify;

const TRIM_EVERY: Duration = Duration::from_secs(10);
/// Enough to outlast the unloading of idle actors. After that an idle daemon never wakes.
const TRIMS_AFTER_USE: usize = 14;

#[derive(Default)]
pub struct Heap(Notify);

impl Heap {
    pub fn note_use(&self) {
        self.0.notify_one();
    }

    pub async fn keep_trimmed(self: Arc<Self>, tree: Tree) {
        loop {
            let journal = tree.inspector().ok().map(|inspector| (inspector.position(), inspector));
            for _ in 0..TRIMS_AFTER_USE {
                tokio::time::sleep(TRIM_EVERY).await;
                let _ = tokio::task::spawn_blocking(trim).await;
            }
            if let Some((position, inspector)) = journal {
                tokio::select! {
                    _ = inspector.wait_beyond(position) => {}
                    () = self.0.notified() => {}
                }
            }
        }
    }
}

fn trim() {
    // SAFETY: it only releases pages that no block uses.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// glibc gives each thread a heap of its own, and what one has freed is then of no use to the others.
pub fn share_one_heap() {
    // SAFETY: it only sets a number, and no other thread runs yet.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
