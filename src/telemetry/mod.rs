//! Metrics through `metrics`, and spans through `tracing`. The host chooses where they go.
//!
//! Neither holds an argument, a result or a secret.

mod series;
mod span;

use metrics::{counter, describe_counter, describe_histogram};

pub(crate) use self::series::{Meters, Observed};
#[cfg(feature = "otlp")]
pub(crate) use self::span::SPAN_TARGET;
pub(crate) use self::span::{note_end, request_span};

const CALLS: &str = "mcp_guard_calls_total";
const DURATION: &str = "mcp_guard_call_duration_seconds";
const SHADOWED: &str = "mcp_guard_shadowed_calls_total";
const SECRETS: &str = "mcp_guard_secrets_total";
const FAILED_AUTHENTICATIONS: &str = "mcp_guard_failed_authentications_total";
const NOTIFICATIONS: &str = "mcp_guard_notifications_total";
const RELOADS: &str = "mcp_guard_reloads_total";
const OVERLOADS: &str = "mcp_guard_overloads_total";

fn describe_metrics() {
    describe_counter!(CALLS, "Calls that were refused or have ended.");
    describe_histogram!(DURATION, "Seconds from letting a call through to its outcome.");
    describe_counter!(SHADOWED, "Calls that ran only because of shadow or monitor mode.");
    describe_counter!(SECRETS, "Secrets found in replies.");
    describe_counter!(FAILED_AUTHENTICATIONS, "Requests that got HTTP 401.");
    describe_counter!(NOTIFICATIONS, "Notifications that were delivered or given up on.");
    describe_counter!(RELOADS, "Changes to the config file.");
    describe_counter!(OVERLOADS, "Work that was turned away or cut off, by the budget or deadline that it met.");
}

pub(crate) fn count_failed_authentication(reason: &'static str) {
    counter!(FAILED_AUTHENTICATIONS, "reason" => reason).increment(1);
}

pub(crate) fn count_notification(outcome: &'static str) {
    counter!(NOTIFICATIONS, "outcome" => outcome).increment(1);
}

/// `limit` is the config key of the budget or deadline.
pub(crate) fn count_overload(limit: &'static str) {
    counter!(OVERLOADS, "limit" => limit).increment(1);
}

pub(crate) fn count_reload(outcome: &'static str) {
    counter!(RELOADS, "outcome" => outcome).increment(1);
}
