//! The JSON lines that pass between the daemon and python/, and the program that they are spoken with.

use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use super::Cell;
use super::output::{self, Output};

/// A kernel says which version it speaks, because it may be older than the daemon.
pub const VERSION: u32 = 1;

pub const BOOT: &str = include_str!("python/boot.py");

/// In the order of import. The last has `main`.
const MODULES: [(&str, &str); 6] = [
    ("relume_channel", include_str!("python/relume_channel.py")),
    ("relume_capture", include_str!("python/relume_capture.py")),
    ("relume_images", include_str!("python/relume_images.py")),
    ("relume_awaiting", include_str!("python/relume_awaiting.py")),
    ("relume_executor", include_str!("python/relume_executor.py")),
    ("relume_monitor", include_str!("python/relume_monitor.py")),
];

pub fn modules() -> String {
    json!(MODULES).to_string()
}

pub fn run(call: u64, cell: &Cell, output_file: &Path) -> String {
    let output = json!({
        "path": output_file.to_string_lossy(),
        "head_bytes": output::HEAD_BYTES,
        "tail_bytes": output::TAIL_BYTES,
        "file_bytes": output::FILE_BYTES,
    });
    json!({"run": {"call": call, "code": cell.code, "timeout_ms": cell.timeout_ms, "output": output}})
        .to_string()
}

pub fn interrupt(call: u64) -> String {
    json!({"interrupt": call}).to_string()
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frame {
    Ready { protocol: u32, pid: u32, python: String },
    Result(Finished),
    EndedIdle(String),
}

#[derive(Deserialize)]
pub struct Finished {
    pub call: u64,
    pub output: Output,
    pub error: Option<String>,
    /// Media type and base64.
    pub images: Vec<(String, String)>,
    pub stopped_by: Option<StoppedBy>,
    pub ended: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoppedBy {
    Interrupt,
    Timeout,
}

/// Sent as a transient line.
#[derive(Deserialize)]
pub struct LiveOutput {
    pub call: u64,
    pub text: String,
}
