//! The pages. A GET changes nothing. The few POSTs here do what the API does, and answer with a piece of a page.

mod activity;
mod approvals;
mod decisions;
mod events;
mod setup;

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::FromRequestParts;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use http::StatusCode;
use http::header::{ETAG, IF_NONE_MATCH};
use http::request::Parts;

use super::Console;
use super::gate::{Answer, Operator, Place, Problem};
use crate::clock::Micros;
use crate::console::views::Attention;
use crate::guard::Guard;
use crate::settings::Mode;

pub(super) fn routes() -> Router<Arc<Console>> {
    Router::new()
        .route("/", get(activity::overview))
        .route("/overview", get(activity::overview))
        .route("/calls", get(activity::timeline))
        .route("/calls/{id}", get(activity::call))
        .route("/calls/{id}/replay", post(activity::replay))
        .route("/events", get(events::events))
        .route("/approvals", get(approvals::list))
        .route("/approvals/{id}", get(approvals::one))
        .route("/approvals/{id}/reveal", post(approvals::reveal))
        .route("/tools", get(decisions::tools))
        .route("/tools/{id}", get(decisions::tool))
        .route("/review", get(decisions::review))
        .route("/contexts", get(decisions::contexts))
        .route("/contexts/{id}", get(decisions::context))
        .route("/agents", get(setup::agents))
        .route("/tokens", post(setup::create_token))
        .route("/policy", get(setup::policy))
        .route("/check", post(setup::check))
}

/// What surrounds every page. An open page that asks again, when nothing has changed, gets 304 from here.
struct Frame {
    guard: Guard,
    base: String,
    /// The link that leads here.
    section: String,
    operator: String,
    attention: Attention,
    newest_hold: Micros,
    version: String,
}

impl FromRequestParts<Arc<Console>> for Frame {
    type Rejection = Response;

    async fn from_request_parts(head: &mut Parts, console: &Arc<Console>) -> Result<Self, Response> {
        let (guard, failed) = (console.guard.clone(), |error| Problem::from(error).into_response());
        let version = format!("\"{}\"", guard.state_version().await.map_err(failed)?);
        if head.headers.get(IF_NONE_MATCH).is_some_and(|known| *known == version) {
            return Err(StatusCode::NOT_MODIFIED.into_response());
        }
        let (Some(Place { base, .. }), Some(Operator(operator))) = (head.extensions.remove(), head.extensions.remove())
        else {
            return Err(StatusCode::UNAUTHORIZED.into_response());
        };
        let section = match head.uri.path().split('/').nth(1).unwrap_or_default() {
            "" => "overview".into(),
            "review" => "tools".into(),
            first => first.into(),
        };
        let newest_hold = guard.newest_hold().await.map_err(failed)?.unwrap_or_default();
        Ok(Self {
            attention: guard.attention().await.map_err(failed)?,
            newest_hold,
            guard,
            base,
            section,
            operator,
            version,
        })
    }
}

impl Frame {
    fn show(&self, page: impl Template) -> Answer {
        Ok(([(ETAG, &self.version)], render(page)?).into_response())
    }

    /// Each link's path and name, and how much awaits a person there.
    fn links(&self) -> [(&'static str, &'static str, u64); 8] {
        [
            ("overview", "Overview", 0),
            ("approvals", "Approvals", self.attention.approvals),
            ("calls", "Calls", 0),
            ("tools", "Tools", self.attention.tools),
            ("contexts", "Contexts", 0),
            ("agents", "Agents", 0),
            ("policy", "Policy", 0),
            ("events", "Events", 0),
        ]
    }

    fn warning(&self) -> Option<&'static str> {
        let config = self.guard.config();
        match (config.settings().enabled, config.settings().mode) {
            (false, _) => Some("The guard is switched off. Calls pass unchecked and unrecorded."),
            (true, Mode::Shadow) => Some("Shadow mode: calls that policy would refuse or hold are recorded, and run."),
            (true, Mode::Enforce) => None,
        }
    }
}

#[derive(Template)]
#[template(path = "problem.html", config = "src/console/askama.toml")]
struct ProblemPage<'a> {
    base: &'a str,
    status: StatusCode,
    message: &'a str,
}

/// For 401 this is the sign-in form, at the address that was asked for.
pub(super) fn problem(place: &Place, status: StatusCode, message: &str) -> Answer {
    render(ProblemPage { base: &place.base, status, message })
}

fn render(page: impl Template) -> Answer {
    Ok(Html(page.render().map_err(Problem::internal)?).into_response())
}
