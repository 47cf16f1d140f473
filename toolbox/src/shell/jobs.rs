//! Commands in the background.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;
use tokio::sync::{Notify, mpsc, watch};

use super::capture::Capture;
use super::process::{Ending, Spawner, locked};

const MOST_RUNNING: usize = 32;
const MOST_REMEMBERED: usize = 100;
const COMMAND_CHARACTERS: usize = 200;

pub struct Jobs {
    all: Mutex<BTreeMap<u64, Arc<Job>>>,
    news: mpsc::UnboundedSender<News>,
}

/// Sent as a job starts or ends.
#[derive(Serialize)]
pub struct News {
    running: usize,
    /// What to tell the model, unless the model itself stopped the job.
    ended: Option<String>,
}

struct Job {
    command: String,
    capture: Capture,
    stop: Notify,
    ending: watch::Sender<Option<Ending>>,
}

impl Jobs {
    pub fn new(news: mpsc::UnboundedSender<News>) -> Self {
        Self { all: Mutex::default(), news }
    }

    pub async fn start(
        self: &Arc<Self>,
        spawner: &Arc<Spawner>,
        command: String,
        timeout: Option<Duration>,
        file: PathBuf,
    ) -> Result<String, String> {
        if self.running() >= MOST_RUNNING {
            return Err(format!("{MOST_RUNNING} jobs are running, which is the limit; stop one"));
        }
        let running = spawner.start(&command).await?;
        let command = command.trim().chars().take(COMMAND_CHARACTERS).collect::<String>().replace('\n', " ");
        let job = Arc::new(Job {
            command,
            capture: Capture::new(file),
            stop: Notify::new(),
            ending: Default::default(),
        });
        let number = self.add(job.clone());
        self.tell(None);
        let (jobs, started) = (
            self.clone(),
            format!("Started job {number}. Its output goes to {}", job.capture.path.display()),
        );
        tokio::spawn(async move {
            let ending = running.follow(&job.capture, timeout, job.stop.notified(), None).await;
            job.capture.save();
            job.ending.send_replace(Some(ending));
            // Its output is left out, since the model takes a notice for the word of its own program.
            let path = job.capture.path.display();
            let told = format!(
                "Background job {number} has ended ({ending}). The shell's `read` action gives its output, which is also in {path} unless there was none."
            );
            jobs.tell((!matches!(ending, Ending::Stopped)).then_some(told));
        });
        Ok(started)
    }

    pub fn list(&self) -> String {
        let line = |(number, job): (_, &Arc<Job>)| format!("job {number} ({}): {}", job.state(), job.command);
        let lines: Vec<_> = locked(&self.all).iter().map(line).collect();
        if lines.is_empty() { "There are no jobs.".into() } else { lines.join("\n") }
    }

    pub fn read(&self, number: u64) -> Result<String, String> {
        let job = self.job(number)?;
        // The state first: a job that has ended has no more to say.
        let state = job.state();
        Ok(format!("{}[job {number}: {state}]", job.capture.take_rest()))
    }

    pub async fn stop(&self, number: u64) -> Result<String, String> {
        let job = self.job(number)?;
        job.stop.notify_one();
        let _ = job.ending.subscribe().wait_for(Option::is_some).await;
        self.read(number)
    }

    fn add(&self, job: Arc<Job>) -> u64 {
        let mut all = locked(&self.all);
        let number = all.keys().next_back().map_or(1, |last| last + 1);
        all.insert(number, job);
        let forgotten = all.iter().find(|(_, job)| !job.is_running()).map(|(&oldest, _)| oldest);
        forgotten.filter(|_| all.len() > MOST_REMEMBERED).map(|oldest| all.remove(&oldest));
        number
    }

    fn job(&self, number: u64) -> Result<Arc<Job>, String> {
        locked(&self.all)
            .get(&number)
            .cloned()
            .ok_or_else(|| format!("there is no \"job\" {number}; `list` shows them"))
    }

    fn running(&self) -> usize {
        locked(&self.all).values().filter(|job| job.is_running()).count()
    }

    fn tell(&self, ended: Option<String>) {
        let _ = self.news.send(News { running: self.running(), ended });
    }
}

impl Job {
    fn is_running(&self) -> bool {
        self.ending.borrow().is_none()
    }

    fn state(&self) -> String {
        self.ending.borrow().map_or_else(|| "running".into(), |ending| ending.to_string())
    }
}
