//! `config validate` and `config schema`.

use serde_json::json;

use super::output::{self, count};
use super::{Options, Outcome};
use crate::config::{Config, Needs};
use crate::settings::Settings;

/// Check the config file, or print its schema
#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Check the config, and show each mistake at its line
    #[command(after_help = "Example:\n  mcp-guard config validate --config staging.yaml")]
    Validate {
        /// Let the variables of tokens, upstreams and notifications be unset, as they are in CI
        #[arg(long)]
        no_secrets: bool,
    },
    /// Print the config's JSON Schema, for editors
    #[command(after_help = "Example:\n  mcp-guard config schema > mcp-guard.schema.json")]
    Schema,
}

impl Command {
    pub(super) fn run(self, options: &Options) -> Outcome {
        match self {
            Self::Validate { no_secrets } => validate(options, if no_secrets { Needs::POLICY } else { Needs::ALL }),
            Self::Schema => output::print_json(&schemars::schema_for!(Settings)),
        }
    }
}

fn validate(options: &Options, needs: Needs) -> Outcome {
    let config = Config::load_for(&options.config, needs).inspect_err(|error| {
        if options.output.json {
            let _ = output::print_json(&json!({ "valid": false, "error": error.to_string() }));
        }
    })?;
    let Settings { agents, rules, upstreams, .. } = config.settings();
    let summary = json!({ "valid": true, "agents": agents.len(), "rules": rules.len(), "upstreams": upstreams.len() });
    options.output.show(&summary, |_| {
        let parts = [count(agents.len(), "agent"), count(rules.len(), "rule"), count(upstreams.len(), "upstream")];
        format!("{} is valid: {}.", options.config.display(), parts.join(", "))
    })
}
