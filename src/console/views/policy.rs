use serde::Serialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::guard::Guard;
use crate::identity::Caller;
use crate::integrity::{INSTRUCTIONS, PinnedTool};
use crate::policy::{Facts, Question, TargetKind};
use crate::settings::{Access, AgentSettings};

/// An agent of the config, and what its scope comes to.
#[derive(Debug, Serialize)]
pub(crate) struct AgentView {
    pub(crate) name: String,
    pub(crate) label: Option<String>,
    pub(crate) read_only: bool,
    pub(crate) allow: Vec<String>,
    pub(crate) deny: Vec<String>,
    pub(crate) resources: Vec<String>,
    pub(crate) prompts: Vec<String>,
    pub(crate) methods: Vec<String>,
    /// The listed tools of which some call could run, as `server:tool`.
    pub(crate) reaches: Vec<String>,
}

impl Guard {
    /// Every agent. What each reaches is what its own list of tools would show.
    pub(crate) async fn agents(&self) -> Result<Vec<AgentView>> {
        let (config, mut tools) = (self.config(), Vec::new());
        for PinnedTool { server, tool, .. } in self.tools().await?.into_iter().filter(|pin| pin.tool != INSTRUCTIONS) {
            let server = self.server(&server);
            let pin = server.catalogue.pins().await?.get(&tool).map(|pin| (pin.trust(), pin.latest.read_only));
            tools.extend(pin.map(|pin| (server, tool, pin)));
        }
        let view = |(agent, settings): (&String, &AgentSettings)| {
            let caller = Caller::new(agent);
            let reachable = tools.iter().filter(|(server, name, (trust, read_only))| {
                let (agent, kind) = (caller.agent(), TargetKind::Tool);
                let question = Question { agent, claims: None, server: &server.name, kind, name, arguments: None };
                let facts = Facts { trust: *trust, read_only: *read_only, ..Facts::of(&caller, server.is_upstream) };
                config.policy().could_allow(&question, &facts)
            });
            let AgentSettings { label, mode, allow, deny, resources, prompts, methods, .. } = settings.clone();
            let reaches = reachable.map(|(server, name, _)| format!("{}:{name}", server.name)).collect();
            let (name, read_only) = (agent.clone(), mode == Access::ReadOnly);
            AgentView { name, label, read_only, allow, deny, resources, prompts, methods, reaches }
        };
        Ok(config.settings().agents.iter().map(view).collect())
    }

    /// The settings that decide calls, under their keys in the config. Addresses and credentials are left out.
    pub(crate) fn loaded_policy(&self) -> Value {
        let config = self.config();
        let settings = config.settings();
        let mut policy = json!({
            "digest": config.digest(),
            "file": config.path().map(|path| path.to_string_lossy()),
            "enabled": settings.enabled,
            "mode": settings.mode,
            "unidentified_callers": settings.unidentified_callers,
            "assume_mutating": settings.assume_mutating,
            "defaults": settings.defaults,
            "rules": settings.rules,
            "tools": settings.tools,
            "rate_limits": settings.rate_limits,
            "approval": settings.approval,
            "output_security": settings.output_security,
            "tool_integrity": settings.tool_integrity,
            "context_guard": settings.context_guard,
            "audit": settings.audit,
        });
        tidy(&mut policy, &|text| config.redactor().text(text).into_owned());
        policy
    }
}

/// Masks secrets, and drops what is not set.
fn tidy(value: &mut Value, mask: &impl Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = mask(text),
        Value::Array(items) => items.iter_mut().for_each(|item| tidy(item, mask)),
        Value::Object(members) => members.retain(|_, member| {
            tidy(member, mask);
            !(member.is_null() || *member == json!([]) || *member == json!({}))
        }),
        _ => {}
    }
}
