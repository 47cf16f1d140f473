//! creds.json: keys that only the user can read.

use std::os::unix::fs::PermissionsExt;

use anyhow::Context;
use jsonc_parser::cst::CstRootNode;
use relume_actors::Settings;

use super::document::Document;
use super::read_secret;
use crate::exit;
use crate::home::Home;

const FILE: &str = "creds.json";

/// Gives each provider its stored key, which wins over the one in config.json. Returns the warnings.
pub fn add_keys(home: &Home, settings: &mut Settings) -> Result<Vec<String>, String> {
    read(home)?.walk(|top| {
        for (key, value) in top.members()? {
            let providers = match key {
                "providers" => value.members()?,
                "mcp" => continue,
                _ => {
                    value.warn_unknown(key, &["providers", "mcp"]);
                    continue;
                }
            };
            for (name, entry) in providers {
                for (key, value) in entry.members()? {
                    match (key, settings.providers.get_mut(name)) {
                        ("apiKey", Some(provider)) => {
                            let stored = read_secret(&value)?;
                            provider.api_key = Some(
                                provider
                                    .api_key
                                    .take()
                                    .into_iter()
                                    .fold(stored, |first, next| first.or(next)),
                            );
                        }
                        ("apiKey", None) => value.warn("is for a provider that config.json does not have"),
                        _ => value.warn_unknown(key, &["apiKey"]),
                    }
                }
            }
        }
        Ok(())
    })
}

/// Stores a key, and keeps all else in the file as it is, comments too.
pub fn store_key(home: &Home, provider: &str, key: &str) -> anyhow::Result<()> {
    home.create()?;
    // Two logins at once must not lose one of the keys.
    let folder = std::fs::File::open(home.path())?;
    folder.lock()?;
    let document = read(home).map_err(exit::usage)?;
    let root = CstRootNode::parse(&document.text, &Default::default()).context(FILE)?;
    let entry = root.object_value_or_set().object_value_or_set("providers").object_value_or_set(provider);
    match entry.get("apiKey") {
        Some(property) => property.set_value(key.into()),
        None => _ = entry.append("apiKey", key.into()),
    }
    home.write_private(FILE, &root.to_string())
}

fn read(home: &Home) -> Result<Document, String> {
    let path = home.file(FILE);
    match std::fs::metadata(&path).map(|metadata| metadata.permissions().mode() & 0o777) {
        Ok(mode) if mode & 0o077 != 0 => Err(format!(
            "{0} is open to other users (mode {mode:04o}) and is not used; it must be 0600: run `chmod 600 {0}`",
            path.display()
        )),
        _ => Document::read(&path),
    }
}
