//! A server's list of tools, page by page.

use std::collections::HashSet;

use bytes::Bytes;

use super::{Client, Failure};
use crate::key::{self, Digest};
use crate::mcp::json::Json;
use crate::mcp::room::{Room, Unmetered};
use crate::mcp::{code, method};

const MOST_PAGES: usize = 2000;

pub(crate) struct ToolPages<'c, R = Unmetered> {
    client: &'c Client<'c>,
    next: Position,
    /// The cursors that the server has given, as digests, since it chooses their size.
    cursors: HashSet<Digest>,
    room: R,
}

enum Position {
    Start,
    /// A cursor, as the server wrote it.
    At(String),
    End,
}

impl<'c> ToolPages<'c> {
    pub(super) fn new(client: &'c Client<'c>) -> Self {
        Self { client, next: Position::Start, cursors: HashSet::new(), room: Unmetered }
    }

    /// Each page takes `room` until the next is asked for.
    pub(crate) fn within<R: Room>(self, room: R) -> ToolPages<'c, R> {
        ToolPages { client: self.client, next: self.next, cursors: self.cursors, room }
    }
}

impl<R: Room> ToolPages<'_, R> {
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
        let read = |page: Json<'_>| page.get("tools").map(|_| after(page, &mut self.cursors));
        match client.read_result(response, "list", &mut self.room, read).await {
            Ok((answer, next)) => {
                self.next = next;
                Ok(Some(answer))
            }
            Err(failure) if cursor.is_none() && failure.code() == Some(code::METHOD_NOT_FOUND) => Ok(None),
            Err(failure) => Err(failure),
        }
    }
}

/// Some servers repeat a cursor on their last page, where they should give none.
fn after(page: Json<'_>, cursors: &mut HashSet<Digest>) -> Position {
    let mut is_new = |cursor: &str| cursors.insert(key::digest(&[cursor.as_bytes()]));
    match page.get("nextCursor") {
        Some(cursor) if cursor.as_str().is_some_and(|text| is_new(&text)) => Position::At(cursor.raw().into()),
        _ => Position::End,
    }
}
