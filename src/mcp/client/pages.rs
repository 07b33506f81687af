//! A server's list of tools, page by page.

use std::collections::HashSet;

use bytes::Bytes;

use super::{Client, Failure};
use crate::key::{self, Digest};
use crate::mcp::json::Json;
use crate::mcp::{code, method};

const MOST_PAGES: usize = 2000;

pub(crate) struct ToolPages<'c> {
    client: &'c Client<'c>,
    next: Position,
    /// The cursors that the server has given, as digests, since it chooses their size.
    cursors: HashSet<Digest>,
}

enum Position {
    Start,
    /// A cursor, as the server wrote it.
    At(String),
    End,
}

impl<'c> ToolPages<'c> {
    pub(super) fn new(client: &'c Client<'c>) -> Self {
        Self { client, next: Position::Start, cursors: HashSet::new() }
    }

    /// The whole answer with the next page. It passes `reply::parse`, and has `result.tools`.
    ///
    /// A server that has no `tools/list` has no pages. This waits for as long as the server takes.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        let cursor = match std::mem::replace(&mut self.next, Position::End) {
            Position::Start => None,
            Position::At(_) if self.cursors.len() >= MOST_PAGES => return Err(Failure::endless_list()),
            Position::At(cursor) => Some(format!(r#""cursor":{cursor}"#)),
            Position::End => return Ok(None),
        };
        let client = self.client;
        let response = client.request(method::LIST_TOOLS, cursor.as_slice()).await;
        let after = |page: Json<'_>| page.get("tools").map(|_| self.after(page));
        match client.read_result(response, "list", after).await {
            Ok((answer, next)) => {
                self.next = next;
                Ok(Some(answer))
            }
            Err(failure) if cursor.is_none() && failure.code() == Some(code::METHOD_NOT_FOUND) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Some servers repeat a cursor on their last page, where they should give none.
    fn after(&mut self, page: Json<'_>) -> Position {
        let mut is_new = |cursor: &str| self.cursors.insert(key::digest(&[cursor.as_bytes()]));
        match page.get("nextCursor") {
            Some(cursor) if cursor.as_str().is_some_and(|text| is_new(&text)) => Position::At(cursor.raw().into()),
            _ => Position::End,
        }
    }
}
