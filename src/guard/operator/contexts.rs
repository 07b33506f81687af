use super::LONGEST_NOTE;
use crate::audit::{About, Event};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::guard::Guard;

/// # Contexts
impl Guard {
    /// Every caller that has ever had a label, the most recently changed first.
    pub async fn contexts(&self) -> Result<Vec<Context>> {
        self.0.contexts.list(self.lapse(&self.config())).await
    }

    /// One page of those that have `text` in a name or a label.
    #[cfg(feature = "console")]
    pub(crate) async fn search_contexts(&self, text: &str, after: Option<&str>, most: u64) -> Result<Vec<Context>> {
        self.0.contexts.search(text.trim(), after, most, self.lapse(&self.config())).await
    }

    /// The id of the context of a call's caller.
    #[cfg(feature = "console")]
    pub(crate) async fn context_of(&self, call: &crate::audit::CallRecord) -> Result<Option<String>> {
        self.0.contexts.id_of(call.agent.as_deref(), call.subject.as_deref()).await
    }

    /// One caller's labels.
    pub async fn context(&self, id: &str) -> Result<Context> {
        self.0.contexts.get(id, self.lapse(&self.config())).await
    }

    /// Which call added each label, and who reset them, newest first.
    pub async fn context_history(&self, id: &str, limit: u64) -> Result<Vec<Event>> {
        let context = self.context(id).await?;
        self.trail().events(Some(&About::Context(&context.id).to_string()), None, limit).await
    }

    /// Clears a caller's labels, if they are still at the revision that the person looked at.
    pub async fn reset_context(&self, id: &str, revision: i64, by: &str, reason: &str) -> Result<Context> {
        let reason =
            self.operator_text(reason, LONGEST_NOTE).ok_or_else(|| Error::Invalid("a reset needs a reason".into()))?;
        self.0.contexts.reset(id, revision, (&self.operator_name(by)?, &reason)).await?;
        self.context(id).await
    }
}
