//! Following the config file.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use super::Guard;
use crate::audit::{About, NewEvent};
use crate::config::reload::Watch;
use crate::config::{Config, ConfigError};
use crate::error::Result;
use crate::telemetry;

#[derive(Default)]
pub(super) struct Reloading {
    watch: Mutex<Watch>,
    turn: tokio::sync::Mutex<()>,
}

impl Guard {
    /// Reads the config file again, as a guard does by itself when the file is saved. After an
    /// error the old policy stays. It says whether the file had changed.
    pub async fn reload(&self) -> Result<bool, ConfigError> {
        let _one_at_a_time = self.0.reloading.turn.lock().await;
        let old = self.config();
        let reread = tokio::task::spawn_blocking({
            let old = old.clone();
            move || old.reread()
        });
        let outcome = reread.await.unwrap_or(Ok(None));
        let event = match &outcome {
            Ok(None) => return Ok(false),
            Ok(Some(new)) => self.replace_config(&old, new),
            Err(error) => {
                tracing::error!("the config was not reloaded, and the old policy stays:\n{error}");
                NewEvent::new(
                    "reload_refused",
                    About::Policy,
                    json!({ "error": old.redactor().text(&error.to_string()) }),
                )
            }
        };
        telemetry::count_reload(if outcome.is_ok() { "applied" } else { "refused" });
        if let Err(error) = self.trail().record_event(event).await {
            self.log(&error);
        }
        outcome.map(|_| true)
    }

    pub(super) fn start_reloading(&self) {
        let period = Duration::from_millis(250);
        self.every(period, period, |guard| Box::pin(guard.follow_config()));
    }

    async fn follow_config(&self) -> Result<()> {
        if self.config().path().is_some_and(|file| self.0.reloading.watch.lock().has_settled(file)) {
            // A failure has been logged and recorded.
            let _ = self.reload().await;
        }
        Ok(())
    }

    fn replace_config(&self, old: &Config, new: &Config) -> NewEvent {
        self.0.config.store(new.clone().into());
        self.store().revisions.access_changed.send_replace(());
        tracing::info!(policy = %new.digest(), "the config was reloaded");
        NewEvent::new("reloaded", About::Policy, json!({ "from": old.digest(), "to": new.digest() }))
    }
}
