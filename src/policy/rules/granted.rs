//! The paths of a call, as grants see them.

use std::sync::LazyLock;

use super::conditions::{Inspection, Paths};
use super::links::real_pattern;
use super::path::{Reading, Start, below};
use super::path_pattern::PathPatterns;
use super::{RuleCall, Rules, Stance};

/// Where clients keep the servers that they launch. Whoever writes one of these can go around the guard.
/// Whole folders count, since one could be moved into place.
const CLIENT_CONFIGS: [&str; 7] = [
    "**/{.mcp,mcp,mcp_config,mcp_settings,cline_mcp_settings,claude_desktop_config,.claude}.json",
    "**/.{claude,cursor,vscode,codex,gemini,zed,codeium,windsurf,devcontainer}/**",
    "**/.config/{claude,zed,code,cursor}/**",
    "**/{application support,roaming}/{claude,zed,code,cursor}/**",
    "**/user/settings.json",
    "**/.devcontainer.json",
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
        CONFIGS.hold(&self.0, Stance::Restricting) == Ok(false)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.paths().is_ok_and(<[_]>::is_empty)
    }

    /// Whether there are some, and all lie in these globs, however the server reads them.
    pub(crate) fn lie_in(&self, globs: &[String]) -> bool {
        Paths::fixed(globs, Stance::Allowing).hold(&self.0, Stance::Allowing) == Ok(true)
    }

    /// The folder that the server runs in, if it shares the guard's disk.
    pub(crate) fn server_folder(&self) -> Option<String> {
        self.0.disk?.base.root.as_ref().map(|root| root.text().into())
    }

    /// The same as a glob, unless it is too wide to be a project.
    pub(crate) fn project(&self) -> Option<String> {
        let disk = self.0.disk?;
        let is_wide =
            disk.folder.parent().is_none() || disk.home.as_ref().is_some_and(|home| home.starts_with(&disk.folder));
        self.server_folder().filter(|_| !is_wide).map(|folder| globset::escape(&folder) + "/**")
    }

    /// Globs for the folders that they are in, if those are few.
    pub(crate) fn folders(&self) -> Vec<String> {
        let mut folders = Vec::from_iter(self.0.paths().unwrap_or_default().iter().map(|path| self.folder_of(path)));
        folders.sort_unstable();
        folders.dedup_by(|inner, outer| outer.strip_suffix("/**").is_some_and(|outer| below(inner, outer).is_some()));
        folders.dedup();
        if folders.len() > MOST_SUGGESTED { Vec::new() } else { folders }
    }

    fn folder_of(&self, path: &Reading<'_>) -> String {
        let is_folder = self.0.disk.is_some_and(|disk| disk.folder.join(path.text()).is_dir());
        let parent = path.text().rsplit_once('/').map_or("", |(parent, _)| parent);
        let folder = globset::escape(if is_folder { path.text() } else { parent });
        let is_home = self.0.disk.and_then(|disk| disk.home.as_ref()).is_some_and(|home| home.starts_with(&folder));
        match path.start {
            Start::Top if folder.len() <= 1 || is_home => globset::escape(path.text()),
            Start::Top => format!("{folder}/**"),
            Start::Here | Start::Unknown if folder.is_empty() => "./**".into(),
            Start::Here | Start::Unknown => format!("./{folder}/**"),
        }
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
