//! Tasks that are aborted with their owner, that may panic, or that block.
//!
//! Each is boxed, since tokio's code for a task is large, and would otherwise be compiled again for every caller.

use std::any::Any;

use futures::FutureExt;
use tokio::task::JoinError;

/// Aborts its task when dropped.
pub struct TaskGuard(tokio::task::AbortHandle);

impl TaskGuard {
    pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(task.boxed()).abort_handle())
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Awaits `future`, and turns a panic in it into a message.
pub async fn unless_it_panics<T>(future: impl Future<Output = T>) -> Result<T, String> {
    std::panic::AssertUnwindSafe(future).catch_unwind().await.map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| panic.downcast_ref().copied());
        format!("it panicked: {}", message.unwrap_or("no message"))
    })
}

/// Runs `job` on a thread that may block. It fails only if `job` panics or the runtime shuts down.
pub async fn spawn_blocking<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    let job: Box<dyn FnOnce() -> Box<dyn Any + Send> + Send> = Box::new(|| Box::new(job()));
    let outcome = tokio::task::spawn_blocking(job).await?;
    Ok(*outcome.downcast().expect("the job returns this type"))
}
