//! The wall clock and the threads for blocking code. A simulation replaces both.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;

use super::Error;

pub fn now_ms() -> u64 {
    #[cfg(test)]
    if let Some(time_ms) = super::simulated::now_ms() {
        return time_ms;
    }
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as u64)
}

pub fn timestamp(time_ms: u64) -> Timestamp {
    Timestamp::from_millisecond(time_ms as i64).unwrap_or_default()
}

/// In pieces, because the timer stands still while the machine sleeps and the clock does not.
pub async fn sleep_until(time_ms: u64) {
    while let left_ms @ 1.. = time_ms.saturating_sub(now_ms()) {
        tokio::time::sleep(Duration::from_millis(left_ms.min(60_000))).await;
    }
}

/// Runs code that blocks on the disk, or may take long, on a thread of its own.
pub async fn blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    #[cfg(test)]
    if super::simulated::is_on() {
        return Ok(super::simulated::run_blocking(job));
    }
    let outcome = relume_base::tasks::spawn_blocking(job).await;
    outcome.map_err(|error| if error.is_panic() { Error::internal(error) } else { Error::unavailable() })
}
