//! A query as SQL. Calls and outcomes each have one narrow index in order of time, which is cheap
//! to append to and holds every column that a condition tests. A search takes at most one pass over
//! one of them, and reads only the rows that it returns.

use sea_orm::{DbBackend, Statement, Value};
use serde_json::json;

use super::{Query, Sort};
use crate::audit::record::SHADOWED;
use crate::audit::{Status, kind};
use crate::clock::Micros;
use crate::store::{LONGEST_NAME, fitted};

/// Calls that took this long are also indexed by duration. The migration has the same number.
const SLOW: Micros = 10_000;

/// Which calls a search looks among.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Among {
    All,
    Slow,
}

pub(super) struct Search<'a> {
    pub(super) query: &'a Query,
    pub(super) now: Micros,
    pub(super) backend: DbBackend,
}

impl Search<'_> {
    /// Each call's columns and three of its outcome's, in no order.
    pub(super) fn records(&self, among: Among) -> Statement {
        let (ids, values) = self.ids(among);
        let order = match self.query.order {
            Sort::Newest => "1 DESC",
            Sort::Oldest => "1",
            Sort::Slowest => "duration_us DESC, 1 DESC",
        };
        let limit = self.query.limit.unwrap_or(u64::MAX).min(i64::MAX as u64);
        let sql = format!(
            "SELECT c.id, c.agent, c.server, c.tool, c.status, c.body, c.link, c.hash, o.status, o.duration_us, o.body \
             FROM ({ids} ORDER BY {order} LIMIT {limit}) AS hit JOIN mcp_guard_trail AS c ON c.id = hit.id \
             LEFT JOIN mcp_guard_trail AS o ON o.call_id = c.id"
        );
        Statement::from_sql_and_values(self.backend, sql, values)
    }

    pub(super) fn count(&self) -> Statement {
        let (ids, values) = self.ids(Among::All);
        // An outcome is written again if its first commit went unconfirmed.
        let ids = if self.needs_outcome() { format!("{ids} GROUP BY call_id") } else { ids };
        Statement::from_sql_and_values(self.backend, format!("SELECT COUNT(*) FROM ({ids}) AS hit"), values)
    }

    /// The id of the match that has this many newer ones.
    #[cfg(feature = "console")]
    pub(super) fn nth(&self, position: u64) -> Statement {
        let (ids, values) = self.ids(Among::All);
        Statement::from_sql_and_values(self.backend, format!("{ids} ORDER BY 1 DESC LIMIT 1 OFFSET {position}"), values)
    }

    fn needs_outcome(&self) -> bool {
        let Query { order, status, .. } = self.query;
        *order == Sort::Slowest || matches!(status, Some(Status::Allowed | Status::Errored | Status::Cancelled))
    }

    /// Selects the ids of the calls that match. Only names come from outside, and those are bound.
    fn ids(&self, among: Among) -> (String, Vec<Value>) {
        let query = self.query;
        let (id, index, mut conditions) =
            if self.needs_outcome() { self.among_outcomes(among) } else { self.among_calls() };
        let mut values = Vec::new();
        let mut bind = |text: &str| {
            values.push(text.into());
            if self.backend == DbBackend::Postgres { format!("${}", values.len()) } else { "?".into() }
        };
        let mut is = |column: &str, name: &str| format!("{column} = {}", bind(&fitted(name, LONGEST_NAME)));
        conditions.extend(query.tool.as_deref().map(|name| match name.split_once(':') {
            Some((server, tool)) if query.may_name_server => {
                format!("({} OR ({} AND {}))", is("tool", name), is("server", server), is("tool", tool))
            }
            _ => is("tool", name),
        }));
        conditions.extend(query.agent.as_deref().map(|name| is("agent", name)));
        conditions.extend(query.server.as_deref().map(|name| is("server", name)));
        // A subject has no column. It starts the body of a tool call, and a method starts that of any other.
        conditions.extend(query.subject.as_ref().map(|subject| {
            let (relation, value) =
                subject.as_deref().map_or(("<>", String::new()), |name| ("=", json!(name).to_string()));
            let start = format!(r#"{{"subject":{value}"#);
            let (length, start, method) = (start.chars().count(), bind(&start), bind(r#"{"method":"#));
            format!("(SUBSTR(body, 1, {length}) {relation} {start} OR SUBSTR(body, 1, 10) = {method})")
        }));
        let from = query.from.max(query.period.and_then(|period| period.start(self.now)));
        conditions.extend(from.map(|from| format!("{id} >= {}", from.0)));
        conditions.extend(query.below.map(|below| format!("{id} < {}", below.0)));
        (format!("SELECT {id} AS id FROM {} WHERE {}", self.table(index), conditions.join(" AND ")), values)
    }

    fn among_calls(&self) -> (&'static str, &'static str, Vec<String>) {
        let mut conditions = vec![format!("kind = {}", kind::CALL)];
        conditions.extend(self.query.shadowed.then(|| format!("status = '{SHADOWED}'")));
        conditions.extend(self.query.status.map(|status| match status {
            Status::Unknown => format!(
                "(status IS NULL OR status = '{SHADOWED}') \
                 AND NOT EXISTS (SELECT 1 FROM mcp_guard_trail AS o WHERE o.call_id = t.id)"
            ),
            refused => format!("status = '{refused}'"),
        }));
        ("id", "calls", conditions)
    }

    fn among_outcomes(&self, among: Among) -> (&'static str, &'static str, Vec<String>) {
        let mut conditions = Vec::from_iter(self.query.status.map(|status| match status {
            Status::Allowed => "status IS NULL".into(),
            failed => format!("status = '{failed}'"),
        }));
        // An outcome may outlast its call by one prune.
        conditions.push("call_id >= (SELECT MIN(id) FROM mcp_guard_trail)".into());
        conditions.extend(self.query.shadowed.then(|| {
            let calls = self.table("calls");
            format!("call_id IN (SELECT id FROM {calls} WHERE kind = {} AND status = '{SHADOWED}')", kind::CALL)
        }));
        conditions.extend(self.query.faster_than.map(|(duration, call)| {
            format!("duration_us <= {duration} AND (duration_us < {duration} OR call_id < {})", call.0)
        }));
        conditions.extend((among == Among::Slow).then(|| format!("duration_us >= {SLOW}")));
        ("call_id", if among == Among::Slow { "slow" } else { "outcomes" }, conditions)
    }

    /// Left to themselves, SQLite and MySQL would scan the table, which is in the same order and far wider.
    fn table(&self, index: &str) -> String {
        match self.backend {
            DbBackend::Sqlite => format!("mcp_guard_trail AS t INDEXED BY mcp_guard_trail_{index}"),
            DbBackend::MySql => format!("mcp_guard_trail AS t FORCE INDEX (mcp_guard_trail_{index})"),
            _ => "mcp_guard_trail AS t".into(),
        }
    }
}
