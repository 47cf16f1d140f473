//! A server as the host defines it, and what that comes to in a given environment. None of this is journaled.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use super::Identity;
use super::secrets::Secrets;
use crate::keeper::Launch;
use crate::sandbox::ServerBox;
use crate::services::Services;
use crate::{Environment, McpBox, Secret, Settings};

/// All that a server inherits, beside the variables of the locale.
const INHERITED: [&str; 5] = ["HOME", "PATH", "TMPDIR", "LANG", "LANGUAGE"];
const WORKSPACE_VARIABLE: &str = "workspaceFolder";

/// An MCP server. Its command, arguments, folder and URL may hold variables, as [`Secret::text`] does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct McpServer {
    transport: Transport,
    /// Its folder, by default and relative to the workspace.
    pub cwd: Option<String>,
    /// Its variables, beside `HOME`, `PATH`, `TMPDIR` and the locale.
    pub env: BTreeMap<String, Secret>,
    /// Sent with each request to a remote server.
    pub headers: BTreeMap<String, Secret>,
    /// Sent as `Authorization: Bearer`.
    pub bearer_token: Option<Secret>,
    /// How relume is known to a remote server's authorization server.
    pub oauth: McpOAuth,
    /// Whether each session has its own. By default the sessions of a workspace share one.
    pub per_session: bool,
    /// The only tools to offer.
    pub enabled_tools: Option<Vec<String>>,
    /// Tools not to offer.
    pub disabled_tools: Vec<String>,
    /// How long a turn waits for a server that was never seen. By default 20 seconds.
    pub startup_timeout: Duration,
    /// How long a call may go with no answer and no progress. By default 5 minutes.
    pub call_timeout: Duration,
    /// Whether `server/discover` is tried before `initialize`. By default it is.
    pub probes: bool,
    /// Its box. With none it has [`Settings::mcp_box`], if that is set and it is a program.
    pub sandbox: Option<McpBox>,
    /// A change of this starts a new process beside the old, which finishes its calls. Any other change waits for them.
    pub revision: String,
    pub(crate) is_toolbox: bool,
}

/// An OAuth client. With no id and no metadata URL, relume registers itself.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct McpOAuth {
    /// Whether a refusal is only reported, and no token is ever sent.
    pub is_off: bool,
    /// An id that was issued beforehand.
    pub client_id: Option<String>,
    /// That id's secret.
    pub client_secret: Option<Secret>,
    /// A client ID metadata document, for servers that take one.
    pub client_metadata_url: Option<String>,
    /// By default, those that the server asks for.
    pub scopes: Vec<String>,
    /// The port on 127.0.0.1 to which the browser returns. By default, any.
    pub callback_port: Option<u16>,
}

#[derive(Clone, Debug)]
enum Transport {
    Stdio { command: Secret, arguments: Vec<Secret> },
    Remote { url: Secret, is_legacy: bool },
    Unusable(String),
}

pub struct Resolved {
    pub target: Target,
    pub secrets: Secrets,
}

pub enum Target {
    Program(Launch),
    Boxed(Launch, ServerBox),
    Remote(Endpoint),
}

pub struct Endpoint {
    pub url: Url,
    pub is_legacy: bool,
    pub headers: HeaderMap,
    pub uses_oauth: bool,
}

impl McpServer {
    /// A program that speaks on its stdin and stdout. It is found on the session's `PATH`.
    pub fn stdio(command: &str, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let arguments = arguments.into_iter().map(|argument| Secret::text(argument.as_ref())).collect();
        Self::on(Transport::Stdio { command: Secret::text(command), arguments })
    }

    /// A server on streamable HTTP, or failing that on the older HTTP with SSE.
    pub fn http(url: &str) -> Self {
        Self::on(Transport::Remote { url: Secret::text(url), is_legacy: false })
    }

    /// A server on the older HTTP with SSE.
    pub fn sse(url: &str) -> Self {
        Self::on(Transport::Remote { url: Secret::text(url), is_legacy: true })
    }

    /// One that must not run. Sessions skip it, and give `reason`.
    pub fn unusable(reason: impl Into<String>) -> Self {
        Self::on(Transport::Unusable(reason.into()))
    }

    /// Whether it is reached at a URL.
    pub fn is_remote(&self) -> bool {
        matches!(self.transport, Transport::Remote { .. })
    }

    fn on(transport: Transport) -> Self {
        Self {
            transport,
            cwd: None,
            env: BTreeMap::new(),
            headers: BTreeMap::new(),
            bearer_token: None,
            oauth: McpOAuth::default(),
            per_session: false,
            enabled_tools: None,
            disabled_tools: Vec::new(),
            startup_timeout: Duration::from_secs(20),
            call_timeout: Duration::from_secs(300),
            probes: true,
            sandbox: None,
            revision: String::new(),
            is_toolbox: false,
        }
    }

    pub(crate) fn revised(self, revision: String) -> Self {
        Self { revision, ..self }
    }

    /// The box that it runs in: its own, with the default's values where it has none.
    pub fn box_under(&self, settings: &Settings) -> Option<McpBox> {
        let default = settings.mcp_box.as_ref().filter(|_| matches!(self.transport, Transport::Stdio { .. }));
        McpBox::settle(self.sandbox.clone(), default)
    }

    pub(crate) fn settle_box(&mut self, settings: &Settings) {
        self.sandbox = self.box_under(settings);
        if self.sandbox.is_some() && self.is_remote() {
            *self = Self::unusable("it has a \"box\", which is for a program and not for a URL");
        }
    }

    pub(crate) fn why_unusable(&self) -> Option<&str> {
        if let Transport::Unusable(reason) = &self.transport { Some(reason) } else { None }
    }

    /// `placed`, which says whose the server is, with what this definition says of it.
    pub(crate) fn identify(&self, placed: Identity, services: &Services) -> Identity {
        // A process keeps its folder, even once another has taken that name.
        let folder = std::fs::metadata(&placed.workspace)
            .ok()
            .filter(|_| !self.is_remote())
            .map(|folder| folder.ino());
        let fingerprint = self.fingerprint(services.salt.get(&services.home.salt_file()), folder);
        Identity {
            fingerprint,
            is_remote: self.is_remote(),
            probes: self.probes,
            is_toolbox: self.is_toolbox,
            boxed: self.sandbox.as_ref().map(McpBox::terms),
            ..placed
        }
    }

    /// Changes with anything that a running connection would not heed.
    fn fingerprint(&self, salt: &[u8; 32], folder: Option<u64>) -> String {
        let (kind, mut parts) = match &self.transport {
            Transport::Stdio { command, arguments } => {
                (0, std::iter::once(command).chain(arguments).collect())
            }
            Transport::Remote { url, is_legacy } => (1 + u8::from(*is_legacy), vec![url]),
            Transport::Unusable(_) => (3, Vec::new()),
        };
        parts.extend(self.env.values().chain(self.headers.values()).chain(&self.bearer_token));
        parts.extend(self.sandbox.iter().flat_map(|own| own.env.values()));
        let boxed = self.sandbox.as_ref().map(|own| (&own.host_path, own.env.keys()));
        let parts: Vec<_> = parts.into_iter().map(Secret::source).collect();
        let whole = format!(
            "{kind} {folder:?} {parts:?} {boxed:?} {:?} {:?} {:?}",
            self.cwd,
            self.env.keys(),
            self.headers.keys()
        );
        blake3::keyed_hash(salt, whole.as_bytes()).to_hex()[..16].to_owned()
    }

    /// Resolves it in the first of `environments` that has all that it needs. The error completes "it ...".
    pub(crate) fn resolve(&self, workspace: &Path, environments: &[Environment]) -> Result<Resolved, String> {
        let mut attempts = environments.iter().map(|environment| self.resolve_in(workspace, environment));
        let first = attempts.next().unwrap_or_else(|| self.resolve_in(workspace, &Environment::default()));
        first.or_else(|problem| attempts.find(Result::is_ok).unwrap_or(Err(problem)))
    }

    fn resolve_in(&self, workspace: &Path, environment: &Environment) -> Result<Resolved, String> {
        let mut expansion = Expansion { workspace, environment, secrets: Secrets::default() };
        let target = match &self.transport {
            Transport::Stdio { command, arguments } => {
                let launch = self.launch(command, arguments, &mut expansion)?;
                match &self.sandbox {
                    Some(own) => Target::Boxed(launch, self.server_box(own, &mut expansion)?),
                    None => Target::Program(launch),
                }
            }
            Transport::Remote { url, is_legacy } => {
                Target::Remote(self.endpoint(url, *is_legacy, &mut expansion)?)
            }
            Transport::Unusable(reason) => return Err(format!("may not run: {reason}")),
        };
        Ok(Resolved { target, secrets: expansion.secrets })
    }

    fn launch(
        &self,
        command: &Secret,
        arguments: &[Secret],
        expansion: &mut Expansion<'_>,
    ) -> Result<Launch, String> {
        let is_inherited = |name: &str| INHERITED.contains(&name) || name.starts_with("LC_");
        let inherited = expansion.environment.iter().filter(|(name, _)| is_inherited(name));
        let mut environment: Vec<(OsString, OsString)> =
            inherited.map(|(name, value)| (name.into(), value.into())).collect();
        for (name, value) in self.env.iter().chain(self.sandbox.iter().flat_map(|own| &own.env)) {
            environment.push((name.into(), expansion.secret(value)?.into()));
        }
        let cwd = self.cwd.as_deref().map(|cwd| expansion.path(&Secret::text(cwd))).transpose()?;
        let directory =
            cwd.map_or_else(|| expansion.workspace.to_owned(), |cwd| expansion.workspace.join(cwd));
        if !directory.is_dir() {
            return Err(format!("cannot start in {}, which is not a folder", directory.display()));
        }
        let arguments = arguments.iter().map(|argument| expansion.text(argument).map(OsString::from));
        let arguments = arguments.collect::<Result<_, _>>()?;
        Ok(Launch { program: expansion.path(command)?, arguments, directory, environment, log: None })
    }

    fn server_box(&self, own: &McpBox, expansion: &mut Expansion<'_>) -> Result<ServerBox, String> {
        Ok(ServerBox {
            terms: own.terms(),
            host_path: own
                .host_path
                .as_deref()
                .map(|path| expansion.path(&Secret::text(path)))
                .transpose()?,
            has_own_directory: self.cwd.is_some(),
            environment: expansion.environment.clone(),
        })
    }

    fn endpoint(
        &self,
        url: &Secret,
        is_legacy: bool,
        expansion: &mut Expansion<'_>,
    ) -> Result<Endpoint, String> {
        let url =
            Url::parse(&expansion.text(url)?).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or("has a \"url\" that is not http or https")?;
        expansion.secrets.add_parts_of(&url);
        let mut headers = HeaderMap::new();
        let bearer = self.bearer_token.iter().map(|token| (AUTHORIZATION.as_str(), "Bearer ", token));
        for (name, prefix, value) in
            self.headers.iter().map(|(name, value)| (name.as_str(), "", value)).chain(bearer)
        {
            let value = HeaderValue::try_from(format!("{prefix}{}", expansion.secret(value)?.trim()));
            let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), value) else {
                return Err(format!("has a header {name:?} with a character that HTTP does not allow"));
            };
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Endpoint {
            url,
            is_legacy,
            uses_oauth: !self.oauth.is_off && !headers.contains_key(AUTHORIZATION),
            headers,
        })
    }
}

struct Expansion<'a> {
    workspace: &'a Path,
    environment: &'a Environment,
    secrets: Secrets,
}

impl Expansion<'_> {
    fn text(&mut self, template: &Secret) -> Result<String, String> {
        let variables = template.variables().filter(|name| !INHERITED.contains(name));
        variables.filter_map(|name| self.environment.get(name)).for_each(|value| self.secrets.add(value));
        let lookup = |name: &str| {
            self.environment.get(name).or(self.workspace.to_str().filter(|_| name == WORKSPACE_VARIABLE))
        };
        template.expand(lookup).map_err(|name| format!("needs the variable {name}, which is not set"))
    }

    fn secret(&mut self, template: &Secret) -> Result<String, String> {
        let value = self.text(template)?;
        self.secrets.add(value.strip_prefix("Bearer ").unwrap_or(&value));
        Ok(value)
    }

    fn path(&mut self, template: &Secret) -> Result<PathBuf, String> {
        let path = self.text(template)?;
        let at_home = path.strip_prefix("~/").zip(self.environment.get("HOME"));
        Ok(at_home.map_or_else(|| PathBuf::from(&path), |(rest, home)| Path::new(home).join(rest)))
    }
}
