//! The daemon has one async worker thread, so nothing that blocks may run on it.

/// Runs `work` on a thread that may block. This fails only if `work` panics or the runtime shuts down.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<T> {
    Ok(relume_base::tasks::spawn_blocking(work).await?)
}
