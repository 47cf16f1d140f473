use std::sync::Arc;

use super::{Command, Gateway, Work};
use crate::mcp::{Calling, Server};
use crate::runtime::{Entities, Reporter, Runner, Task};
use crate::services::Services;

pub struct GatewayRunner {
    services: Arc<Services>,
    servers: Entities<Server>,
}

impl Runner for GatewayRunner {
    type Entity = Gateway;
    type Shared = (Arc<Services>, Entities<Server>);

    fn new((services, servers): &Self::Shared, _id: &str) -> Self {
        Self { services: services.clone(), servers: servers.clone() }
    }

    fn start(&self, work: Work, gateway: &Gateway, reporter: Reporter<Gateway>) -> Task {
        let calling =
            gateway.server_command(&work).and_then(|told| Calling::new(&self.servers, &self.services, told));
        Box::pin(async move {
            let Some(calling) = calling else { return Ok(()) };
            let outcome = calling.outcome().await?;
            let finished =
                Command::Finished { task: work.task, output: calling.partial_output(&outcome), outcome };
            calling.record(async move { reporter.report(finished).await }).await
        })
    }
}
