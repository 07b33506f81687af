//! The paths of a call, as grants see them.

use std::path::Path;
use std::sync::LazyLock;

use super::conditions::{Inspection, Paths};
use super::links::{Follower, real_pattern};
use super::path::{Reading, Start, below};
use super::path_pattern::PathPatterns;
use super::{RuleCall, Rules, Stance};

/// Where clients keep the servers that they launch. Whoever writes one of these can go around the guard.
/// Whole folders count, since one could be moved into place.
const CLIENT_CONFIGS: [&str; 8] = [
    "**/{.mcp,mcp,mcp_config,mcp_settings,cline_mcp_settings,claude_desktop_config,.claude,.devcontainer}.json",
    "**/.{claude,cursor,vscode,codex,gemini,zed,codeium,windsurf,continue,copilot,kiro,roo,amazonq,devcontainer}/**",
    "**/.config/**",
    "**/{application support,roaming}/**",
    "**/{library,appdata}",
    "**/user/settings.json",
    "**/opencode.{json,jsonc}",
    "**/*.code-workspace",
];
const MOST_SUGGESTED: usize = 4;

/// The places that one call names.
pub(crate) struct Places<'a>(Inspection<'a>);

impl Rules {
    pub(crate) fn places<'a>(&'a self, call: &RuleCall<'a>) -> Places<'a> {
        Places(self.inspect(call))
    }
}

impl Places<'_> {
    /// No grant covers a client's config, nor a path that can't be read and so might be one.
    pub(crate) fn can_be_granted(&self) -> bool {
        static CONFIGS: LazyLock<Paths> = LazyLock::new(|| Paths::fixed(&CLIENT_CONFIGS, Stance::Restricting));
        CONFIGS.hold(&self.0, Stance::Restricting) == Ok(false) && !self.may_pass_a_link()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.paths().is_ok_and(<[_]>::is_empty)
    }

    /// Whether there are some, and all lie in these globs, however the server reads them.
    pub(crate) fn lie_in(&self, globs: &[String]) -> bool {
        Paths::fixed(globs, Stance::Allowing).hold(&self.0, Stance::Allowing) == Ok(true)
    }

    /// Of a server that shares the guard's disk: the one of its folders that the call is in, or the one that it runs in.
    pub(crate) fn server_folder(&self) -> Option<String> {
        let (disk, paths) = (self.0.disk?, self.0.paths().ok()?);
        let holds_a_path = |folder: &&Path| paths.iter().any(|path| Path::new(path.text()).starts_with(folder));
        let folder = disk.folders().find(holds_a_path).unwrap_or(&disk.folder);
        Reading::absolute(&folder.to_string_lossy()).map(|folder| folder.text().into())
    }

    /// The same as a glob, unless it is too wide to be a project.
    pub(crate) fn project(&self) -> Option<String> {
        let folder = self.server_folder()?;
        (!self.0.disk?.is_wide(folder.as_ref())).then(|| globset::escape(&folder) + "/**")
    }

    /// Globs for the folders that they are in, if those are few.
    pub(crate) fn folders(&self) -> Vec<String> {
        let mut folders = Vec::from_iter(self.0.paths().unwrap_or_default().iter().map(|path| self.folder_of(path)));
        folders.sort_unstable();
        folders.dedup_by(|inner, outer| outer.strip_suffix("/**").is_some_and(|outer| below(inner, outer).is_some()));
        folders.dedup();
        if folders.len() > MOST_SUGGESTED { Vec::new() } else { folders }
    }

    /// A file that lies right in the home folder stands for itself alone.
    fn folder_of(&self, path: &Reading<'_>) -> String {
        let is_folder = self.0.disk.is_some_and(|disk| disk.folder.join(path.text()).is_dir());
        let folder =
            if is_folder { path.text() } else { path.text().rsplit_once('/').map_or("", |(parent, _)| parent) };
        let is_wide = (path.start == Start::Top && folder.len() <= 1)
            || self.0.disk.is_some_and(|disk| disk.folders().any(|start| disk.is_wide(&start.join(folder))));
        let start = if path.start == Start::Top { "" } else { "./" };
        match folder {
            _ if is_wide => format!("{start}{}", globset::escape(path.text())),
            "" => "./**".into(),
            _ => format!("{start}{}/**", globset::escape(folder)),
        }
    }

    /// Rules follow a relative path from the folder that the server runs in. It may start at one of the server's
    /// other folders, or at another of the call's paths.
    fn may_pass_a_link(&self) -> bool {
        let (Some(disk), Ok(paths)) = (self.0.disk, self.0.paths()) else { return false };
        let of_kind = |start| paths.iter().filter(move |path| path.start == start).map(|path| Path::new(path.text()));
        let mut follower = Follower::new();
        of_kind(Start::Here).any(|path| {
            disk.folders().skip(1).chain(of_kind(Start::Top)).any(|start| {
                let Ok(start) = follower.follow(start) else { return true };
                follower.follow(&start.join(path)) != Ok(start.join(path))
            })
        })
    }
}

/// A grant's globs, with the absolute and the real form of each for a server that runs in `folder`.
/// They are worked out once, so that a link which is made later leads out of the grant.
pub(crate) fn anchored_globs(written: &[String], folder: Option<&str>) -> Result<Vec<String>, String> {
    let mut globs = written.to_vec();
    for glob in written {
        PathPatterns::parse(glob, Stance::Allowing).map_err(|mistake| format!("the path `{glob}`: {mistake}"))?;
        let Some(folder) = folder.filter(|_| !glob.starts_with("**")) else { continue };
        let absolute = match Reading::absolute(glob) {
            Some(_) => glob.clone(),
            None => format!("{}/{glob}", globset::escape(folder)),
        };
        globs.extend(real_pattern(&absolute));
        globs.push(absolute);
    }
    Ok(globs)
}
