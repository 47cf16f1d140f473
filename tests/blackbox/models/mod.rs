//! Real models' limits, ways and prices, against mocks that refuse what the real services refuse.

mod catalogue;
mod connections;
mod failures;
mod keys;
mod long_turns;
mod money;
mod protocols;
mod quirks;
mod replies;
mod situation;
mod strict;

use crate::support::*;

impl World {
    /// With a session `s` whose `model` is served by the mock, under the name of the real provider.
    async fn serving(protocol: Protocol, model: &str) -> Self {
        let mut world = Self::new(protocol).await;
        let (provider, _) = model.split_once('/').unwrap();
        let entry = world.config["providers"]["mock"].clone();
        world.configure(|config| {
            config["providers"][provider] = entry;
            config["model"] = json!(model);
        });
        world.begin().await;
        world
    }

    /// Another mock, as the provider `name`.
    async fn add_provider(&mut self, name: &str, protocol: Protocol) -> Model {
        let model = Model::serve(protocol).await;
        let entry = json!({"protocol": protocol.name(), "baseUrl": model.url, "apiKey": KEY});
        self.configure(|config| config["providers"][name] = entry);
        model
    }

    async fn notices_with(&self, words: &str) -> usize {
        self.notices().await.iter().filter(|notice| notice.contains(words)).count()
    }
}
