//! What the model is given of the servers' catalogues, and how it and the user learn of a change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Chosen, Servers};
use crate::mcp::catalogue::ListedTool;
use crate::mcp::{Catalogue, rpc};
use crate::model::{Context, Tool};
use crate::session::Event;

pub const BROWSE: &str = "mcp_browse";
/// OpenAI refuses a request with more.
const MOST_TOOLS: usize = 128;
/// About 60,000 tokens.
const MAX_TOOL_BYTES: usize = 256 << 10;
const FROM_PYTHON: &str = include_str!("prompt.md");

/// A server's catalogue, or why there is none.
pub type Standing = Result<Arc<Catalogue>, String>;

/// Stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    name: String,
    /// Of all that the model is told of it. `None` if it is skipped.
    digest: Option<String>,
    /// The model's name for each tool, and the server's.
    tools: Vec<(String, String)>,
    /// Those that the server says only read.
    reading: Vec<String>,
}

/// Offers, each with what the user should hear when it is new.
#[derive(Clone, Debug, Default)]
pub struct Offering(Vec<(Offer, Option<String>)>);

impl Offering {
    /// Adds the servers' tools and instructions to `context`.
    pub fn make(
        context: &mut Context,
        servers: &[(Chosen, Standing)],
        unusable: &[(String, String)],
    ) -> Self {
        let mut offering = Self::default();
        let catalogues =
            || servers.iter().filter_map(|(chosen, standing)| Some((chosen, standing.as_ref().ok()?)));
        if catalogues().any(|(chosen, _)| !chosen.identity.is_toolbox) {
            context.instructions += &format!("\n{FROM_PYTHON}");
        }
        let browsable =
            catalogues().filter(|(_, known)| known.peer.has("resources") || known.peer.has("prompts"));
        context
            .tools
            .extend(browse_tool(browsable.map(|(chosen, _)| chosen.identity.name.as_str()).collect()));
        let mut shares = shares(catalogues(), MOST_TOOLS.saturating_sub(context.tools.len())).into_iter();
        for (chosen, standing) in servers {
            match standing {
                Ok(catalogue) => offering.add(context, chosen, catalogue, shares.next().unwrap_or_default()),
                Err(why) => offering.skip(&chosen.identity.name, why),
            }
        }
        unusable.iter().for_each(|(name, why)| offering.skip(name, why));
        offering
    }

    fn add(&mut self, context: &mut Context, chosen: &Chosen, catalogue: &Catalogue, offered: Share<'_>) {
        let name = chosen.identity.name.clone();
        let allowed: Vec<_> = catalogue.tools.iter().filter(|tool| chosen.allows(&tool.name)).collect();
        let instructions = &catalogue.peer.instructions;
        if !instructions.is_empty() {
            // Every line is marked, so that no server can pass its words off as another's.
            let quoted: String = instructions.split(['\n', '\r']).map(|line| format!("> {line}\n")).collect();
            context.instructions +=
                &format!("\nInstructions from the MCP server {name:?}, about its own tools:\n{quoted}");
        }
        let told = json!([offered, instructions, catalogue.prompts]).to_string();
        let digest = Some(blake3::hash(told.as_bytes()).to_hex()[..16].to_owned());
        let remark = (offered.len() < allowed.len()).then(|| {
            format!(
                "The model can call {} of the {} tools of the MCP server {name} only from Python. It is offered \
                 {MOST_TOOLS} tools and {MAX_TOOL_BYTES} bytes of them at most, and none whose schema a provider \
                 would refuse. Choose with \"enabledTools\".",
                allowed.len() - offered.len(),
                allowed.len(),
            )
        });
        let tools = offered.iter().map(|(tool, own)| (tool.name.clone(), (*own).clone())).collect();
        context.tools.extend(offered.into_iter().map(|(tool, _)| tool));
        let only_reads = |tool: &&&ListedTool| {
            tool.definition.contains("readOnlyHint")
                && rpc::value(&tool.definition)["annotations"]["readOnlyHint"] == true
        };
        let reading = allowed.iter().filter(only_reads).map(|tool| tool.name.clone()).collect();
        self.0.push((Offer { name, digest, tools, reading }, remark));
    }

    fn skip(&mut self, name: &str, why: &str) {
        let remark = format!("The MCP server {name} is unavailable, and is skipped: {why}");
        self.0.push((
            Offer { name: name.to_owned(), digest: None, tools: Vec::new(), reading: Vec::new() },
            Some(remark),
        ));
    }
}

impl Servers {
    /// `is_first` if the model has not been told anything yet.
    pub fn offer(&self, Offering(offering): Offering, is_first: bool) -> Vec<Event> {
        let (offers, remarks): (Vec<_>, Vec<_>) = offering.into_iter().unzip();
        let has_waited_in_vain =
            self.offered_seq < self.chosen_seq && offers.iter().any(|offer| offer.digest.is_none());
        if offers == self.offers && !has_waited_in_vain {
            return Vec::new();
        }
        let new_remarks = remarks.into_iter().zip(&offers).filter(|(_, offer)| !self.offers.contains(offer));
        // A server's own words may be in these, and the model takes notices for relume's.
        let remarks = new_remarks
            .filter_map(|(remark, _)| remark)
            .map(|text| Event::Noticed { text, for_model: false });
        let change = describe_change(&self.offers, &offers).filter(|_| !is_first);
        let notices: Vec<_> =
            remarks.chain(change.map(|text| Event::Noticed { text, for_model: true })).collect();
        std::iter::once(Event::ServersOffered { offers }).chain(notices).collect()
    }

    /// The names of those that the model was last not offered, unless they have been chosen anew since.
    pub fn skipped(&self) -> Vec<String> {
        let skipped =
            self.offers.iter().filter(|offer| offer.digest.is_none() && self.offered_seq > self.chosen_seq);
        skipped.map(|offer| offer.name.clone()).collect()
    }

    pub fn says_it_only_reads(&self, server: &str, tool: &str) -> bool {
        self.offers.iter().any(|offer| offer.name == server && offer.reading.iter().any(|own| own == tool))
    }

    /// The server and the tool that the model knows as `alias`.
    pub fn meaning_of(&self, alias: &str) -> Option<(&str, &str)> {
        self.offers.iter().find_map(|offer| {
            offer
                .tools
                .iter()
                .find(|(own, _)| own == alias)
                .map(|(_, tool)| (offer.name.as_str(), tool.as_str()))
        })
    }
}

/// A server's tools as the model gets them, each with the server's name for it.
type Share<'a> = Vec<(Tool, &'a String)>;

/// Takes a tool from each server in turn, so that a large one crowds no other out.
fn shares<'a>(
    servers: impl Iterator<Item = (&'a Chosen, &'a Arc<Catalogue>)>,
    mut room: usize,
) -> Vec<Share<'a>> {
    let offerable = |(chosen, catalogue): (&'a Chosen, &'a Arc<Catalogue>)| {
        let allowed = catalogue.tools.iter().filter(|tool| chosen.allows(&tool.name));
        (allowed.filter_map(|tool| Some((tool.for_model(&chosen.identity)?, &tool.name))), Share::new())
    };
    let (mut servers, mut bytes): (Vec<_>, _) = (servers.map(offerable).collect(), 0);
    for _ in 0..MOST_TOOLS {
        for (tools, share) in &mut servers {
            let size = |tool: &Tool| tool.description.len() + tool.schema.len();
            if let Some(next) =
                tools.next().filter(|(tool, _)| room > 0 && bytes + size(tool) <= MAX_TOOL_BYTES)
            {
                (room, bytes) = (room - 1, bytes + size(&next.0));
                share.push(next);
            }
        }
    }
    servers.into_iter().map(|(_, share)| share).collect()
}

fn describe_change(old: &[Offer], new: &[Offer]) -> Option<String> {
    let digest =
        |offers: &[Offer], name: &str| offers.iter().find(|offer| offer.name == name)?.digest.clone();
    let names: std::collections::BTreeSet<_> =
        old.iter().chain(new).map(|offer| offer.name.as_str()).collect();
    let changes = names.into_iter().filter_map(|name| match (digest(old, name), digest(new, name)) {
        (before, after) if before == after => None,
        (None, _) => Some(format!("{name} is now available")),
        (_, None) => Some(format!("{name} is gone")),
        _ => Some(format!("{name} has changed what it offers")),
    });
    let changes = changes.collect::<Vec<_>>().join("; ");
    (!changes.is_empty()).then(|| format!("MCP capabilities changed: {changes}."))
}

fn browse_tool(servers: Vec<&str>) -> Option<Tool> {
    let actions = ["list_resources", "list_templates", "read_resource", "list_prompts", "get_prompt"];
    let schema = json!({
        "type": "object",
        "properties": {
            "server": {"type": "string", "enum": servers},
            "action": {"type": "string", "enum": actions},
            "uri": {"type": "string", "description": "For read_resource: a listed URI, or a template filled in"},
            "name": {"type": "string", "description": "For get_prompt"},
            "arguments": {"type": "object", "description": "For get_prompt"},
            "cursor": {"type": "string", "description": "The nextCursor of a list's last page"},
        },
        "required": ["server", "action"],
    });
    let description = "List or read an MCP server's resources, resource templates and prompts.".into();
    (!servers.is_empty()).then(|| Tool { name: BROWSE.into(), description, schema: schema.to_string() })
}
