//! Whether .gitignore files exclude a path. A guard against accidents: the shell knows nothing of it.

use std::path::Path;

use ignore::Match;
use ignore::gitignore::Gitignore;

/// In words, the rule that excludes `path`. The files that count are those from its checkout's root, or else
/// from the workspace, down to it.
pub fn rule_for(path: &Path, workspace: &Path) -> Option<String> {
    let checkout = path.ancestors().skip(1).find(|folder| folder.join(".git").exists());
    // A workspace that an outer checkout ignores is still there to be worked in.
    let is_inside = |root: &Path| path.starts_with(workspace) && workspace.starts_with(root);
    let root = checkout.or(path.starts_with(workspace).then_some(workspace))?;
    let (mut files, mut reached) = (Vec::new(), root.to_owned());
    for part in path.strip_prefix(root).ok()? {
        files.push(Gitignore::new(reached.join(".gitignore")).0);
        reached.push(part);
        if is_inside(root) && workspace.starts_with(&reached) {
            continue;
        }
        let is_folder = reached != path || path.is_dir();
        let mut matches = files.iter().rev().map(|file| file.matched(&reached, is_folder));
        if let Some(Match::Ignore(rule)) = matches.find(|found| !found.is_none()) {
            return Some(format!("{:?} in {}", rule.original(), rule.from()?.display()));
        }
    }
    None
}
