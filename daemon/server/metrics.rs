//! `/metrics`. Each scrape counts what the journal has gained since the last, so a daemon with no scraper does nothing.

use std::collections::HashSet;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};
use relume_actors::Inspector;
use relume_actors::activity::{Activities, Activity, Kind};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{App, Problem};

const BUCKET_SECONDS: [f64; 10] = [0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0];
/// A model can make up any number of tools' names.
const MOST_NAMES: usize = 500;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(scrape))
}

pub struct Metrics {
    activities: Activities,
    names: HashSet<String>,
    registry: Registry,
    turns: Timed,
    requests: Timed,
    calls: Timed,
    tokens: IntCounterVec,
    events: IntGauge,
}

/// How many ended in each state, and how long they took.
struct Timed(IntCounterVec, HistogramVec);

/// Turns, model requests, tokens and tool calls since the daemon started, in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", responses((status = 200, content_type = "text/plain", body = String), Problem))]
async fn scrape(State(app): State<App>) -> Result<impl IntoResponse, Problem> {
    let (inspector, mut metrics) = (app.tree.inspector()?, app.metrics.lock().await);
    let text = tokio::task::block_in_place(|| match &mut *metrics {
        Some(metrics) => metrics.render(&inspector),
        None => metrics.insert(Metrics::after(app.first_position)?).render(&inspector),
    });
    let text =
        text.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error.to_string()))?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

impl Metrics {
    fn after(position: u64) -> prometheus::Result<Self> {
        let registry = Registry::new();
        let timed = |name: &str, what: &str, labels: &[&str]| {
            let count = IntCounterVec::new(
                Opts::new(format!("relume_{name}s_total"), format!("{what} that have ended")),
                &[labels, &["state"]].concat(),
            )?;
            let options = HistogramOpts::new(
                format!("relume_{name}_duration_seconds"),
                format!("{what}, by how long they took"),
            );
            let seconds = HistogramVec::new(options.buckets(BUCKET_SECONDS.into()), labels)?;
            registry.register(Box::new(count.clone()))?;
            registry.register(Box::new(seconds.clone())).map(|()| Timed(count, seconds))
        };
        let (turns, calls) = (timed("turn", "Turns", &[])?, timed("tool_call", "Tool calls", &["tool"])?);
        let requests = timed("model_request", "Model requests", &["model"])?;
        let tokens = IntCounterVec::new(
            Opts::new("relume_tokens_total", "Tokens, as providers counted them"),
            &["model", "type"],
        )?;
        let events = IntGauge::new("relume_journal_events", "Events in the journal")?;
        registry.register(Box::new(tokens.clone()))?;
        registry.register(Box::new(events.clone()))?;
        Ok(Self {
            activities: Activities::after(position),
            names: HashSet::new(),
            registry,
            turns,
            requests,
            calls,
            tokens,
            events,
        })
    }

    fn render(&mut self, inspector: &Inspector) -> anyhow::Result<String> {
        let end = inspector.position();
        while self.activities.position < end {
            let Some(ended) = self.activities.read(inspector)? else { break };
            ended.into_iter().for_each(|activity| self.count(activity));
        }
        self.events.set(self.activities.position as i64);
        Ok(TextEncoder::new().encode_to_string(&self.registry.gather())?)
    }

    fn count(&mut self, activity: Activity) {
        let mut label = |name: String| {
            let is_kept = self.names.contains(&name)
                || (self.names.len() < MOST_NAMES && self.names.insert(name.clone()));
            if is_kept { name } else { "other".to_owned() }
        };
        let (Timed(count, seconds), mut labels) = match activity.kind {
            Kind::Turn { .. } => (&self.turns, Vec::new()),
            Kind::Call(call) => (&self.calls, vec![label(call.tool)]),
            Kind::Request { provider, model, usage } => {
                let model = label(format!("{provider}/{model}"));
                let counts = [
                    usage.input_tokens,
                    usage.output_tokens,
                    usage.cache_read_tokens,
                    usage.cache_write_tokens,
                ];
                for (kind, count) in ["input", "output", "cache_read", "cache_write"].into_iter().zip(counts)
                {
                    self.tokens.with_label_values(&[&model, kind]).inc_by(count);
                }
                (&self.requests, vec![model])
            }
        };
        seconds.with_label_values(&labels).observe((activity.ended_ms - activity.began.time_ms) as f64 / 1e3);
        labels.push(format!("{:?}", activity.state).to_lowercase());
        count.with_label_values(&labels).inc();
    }
}
