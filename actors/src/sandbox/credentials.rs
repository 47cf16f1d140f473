//! What no box sees, unless the user names it.

use std::path::{Path, PathBuf};

use crate::Environment;
use crate::services::Services;

const IN_HOME: &str = ".ssh .gnupg .aws .azure .kube .docker .oci .password-store .pki .mozilla .thunderbird \
    .netrc .git-credentials .npmrc .pypirc .pgpass .my.cnf .vault-token .s3cfg .boto .Xauthority .authinfo \
    .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml .gradle/gradle.properties \
    .terraform.d/credentials.tfrc.json .cache/huggingface/token .local/share/keyrings .local/share/kwalletd \
    .local/share/opencode .relume .claude .claude.json .codex .gemini .bash_history .zsh_history .python_history";
const IN_CONFIG: &str = "gh hub glab-cli gcloud doctl op rclone sops containers/auth.json git/credentials \
    github-copilot google-chrome chromium BraveSoftware microsoft-edge";
/// Only root could read these anyway.
const IN_SYSTEM: &str =
    "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private /etc/krb5.keytab";
const WORDS_IN_NAMES: [&str; 9] =
    ["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASS", "CREDENTIALS", "PAT"];

/// Each path has its links resolved, as far as it exists.
pub struct Private {
    /// The user's.
    pub homes: Vec<PathBuf>,
    /// relume's, which no setting reveals.
    pub own_homes: Vec<PathBuf>,
    pub credentials: Vec<PathBuf>,
}

impl Private {
    pub fn of(services: &Services, environment: &Environment) -> Self {
        let environments = [environment, &services.fallback_environment];
        let folders = |name| environments.into_iter().filter_map(move |known| known.get(name)).map(Path::new);
        let mut homes: Vec<_> = folders("HOME").filter(|home| home.is_absolute()).map(resolved).collect();
        homes.dedup();
        let configs = homes
            .iter()
            .map(|home| home.join(".config"))
            .chain(folders("XDG_CONFIG_HOME").map(Path::to_owned));
        let under = |folder: PathBuf, names: &'static str| {
            names.split_whitespace().map(move |name| folder.join(name))
        };
        let credentials = (homes.iter().flat_map(|home| under(home.clone(), IN_HOME)))
            .chain(configs.flat_map(|config| under(config, IN_CONFIG)))
            .chain(under("/".into(), IN_SYSTEM));
        let credentials = credentials.map(|path| resolved(&path)).collect();
        let logins = services.settings_or_default().mcp_logins_home.as_deref().map(resolved);
        Self {
            homes,
            own_homes: std::iter::once(services.home.0.clone()).chain(logins).collect(),
            credentials,
        }
    }

    /// Why a box may not have `folder`, to follow its name.
    pub fn objection_to(&self, folder: &Path) -> Option<&'static str> {
        if folder.parent().is_none() || self.homes.iter().any(|home| home.starts_with(folder)) {
            return Some("is or holds your home folder");
        }
        self.own_homes.iter().any(|home| home == folder).then_some("is relume's own home")
    }

    pub fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.own_homes.iter().chain(&self.credentials)
    }
}

pub fn suggests_credential(variable: &str) -> bool {
    // git fails if one of its GIT_CONFIG_KEY_n is missing.
    !variable.starts_with("GIT_CONFIG_")
        && variable
            .to_ascii_uppercase()
            .split('_')
            .any(|word| WORDS_IN_NAMES.contains(&word) || word.ends_with("PASSWORD"))
}

pub fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => resolved(parent).join(name),
        None => path.to_owned(),
    })
}
