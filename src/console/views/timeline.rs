use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::approvals::Ticket;
use crate::audit::{CallRecord, Query, RecordId, Status};
use crate::error::Result;
use crate::guard::Guard;
use crate::policy::Trace;

const PAGE: u64 = 50;
/// A search goes through this many calls at a time, until its time is up.
const CALLS_PER_LOOK: u64 = 50_000;
const SEARCH_TIME: Duration = Duration::from_millis(40);

/// The timeline's filters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Search {
    pub(crate) agent: Option<String>,
    pub(crate) server: Option<String>,
    pub(crate) tool: Option<String>,
    pub(crate) status: Option<Status>,
    pub(crate) period: Option<Period>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
    pub(crate) before: Option<RecordId>,
    pub(crate) shadowed: bool,
    pub(crate) slowest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Period {
    Today,
    ThisWeek,
}

#[derive(Debug, Serialize)]
pub(crate) struct Timeline {
    pub(crate) calls: Vec<CallRecord>,
    /// The next page's `before`, unless the search has reached its end.
    pub(crate) next: Option<RecordId>,
}

impl Guard {
    /// One page of calls. A rare match may take several pages to reach, some of them empty.
    pub(crate) async fn timeline(&self, search: &Search) -> Result<Timeline> {
        let (query, started) = (search.query(), Instant::now());
        if search.slowest {
            return Ok(Timeline { calls: self.calls(&query.slowest().limit(PAGE)).await?, next: None });
        }
        let until = search.until.map(|time| RecordId::first_at(time.as_microsecond()));
        let mut page = Timeline { calls: Vec::new(), next: search.before.into_iter().chain(until).min() };
        loop {
            let floor = self.trail().call_back_from(page.next, CALLS_PER_LOOK).await?;
            let look = query.clone().limit(PAGE + 1 - page.calls.len() as u64);
            let look = page.next.into_iter().fold(look, Query::before);
            let look = floor.map(|floor| RecordId(floor.0 - 1)).into_iter().fold(look, Query::after);
            page.calls.extend(self.calls(&look).await?);
            if page.calls.len() as u64 > PAGE {
                page.calls.pop();
                return Ok(Timeline { next: page.calls.last().map(|call| call.id), ..page });
            }
            page.next = floor.filter(|floor| search.since.is_none_or(|since| floor.time() >= since));
            if page.next.is_none() || started.elapsed() > SEARCH_TIME {
                return Ok(page);
            }
        }
    }

    /// The last few calls that a ticket's caller made before it was held, newest first.
    pub(crate) async fn calls_before(&self, ticket: &Ticket) -> Result<Vec<CallRecord>> {
        // Other users of the agent are among these, and so are unidentified callers' if it has none.
        let looked_at = if ticket.agent.is_some() && ticket.subject.is_none() { 10 } else { 100 };
        let held = RecordId::first_at(ticket.created_at.as_microsecond());
        let floor = self.trail().call_back_from(Some(held), CALLS_PER_LOOK / 5).await?;
        let query = floor.into_iter().fold(Query::new().before(held), Query::after);
        let query = ticket.agent.iter().fold(query, Query::agent);
        let calls = self.trail().calls(&query.limit(looked_at)).await?.into_iter();
        Ok(calls.filter(|call| (&call.agent, &call.subject) == (&ticket.agent, &ticket.subject)).take(5).collect())
    }

    /// A call that was simply allowed stores no trace. The policy that decided it can still give one.
    pub(crate) async fn call_with_trace(&self, id: RecordId) -> Result<CallRecord> {
        let (mut call, config) = (self.call(id).await?, self.config());
        if call.trace.is_empty() && call.policy_digest == config.digest() {
            let replayed = config.replay(&call, false, Trace::ON).filter(|replayed| !replayed.changed);
            call.trace = replayed.map(|replayed| replayed.current.trace).unwrap_or_default();
        }
        Ok(call)
    }
}

impl Search {
    fn query(&self) -> Query {
        let mut query = match self.period {
            Some(Period::Today) => Query::new().today(),
            Some(Period::ThisWeek) => Query::new().this_week(),
            None => Query::new(),
        };
        query = self.agent.iter().fold(query, Query::agent);
        query = self.server.iter().fold(query, Query::server);
        query = self.tool.iter().fold(query, Query::tool);
        query = self.status.into_iter().fold(query, Query::status);
        query = self.since.into_iter().fold(query, Query::since);
        query = self.until.into_iter().fold(query, Query::until);
        if self.shadowed { query.shadowed() } else { query }
    }
}
