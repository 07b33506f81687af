//! Reading the pins of all servers a page at a time.

use sea_orm::sea_query::ExprTrait;
use sea_orm::{ColumnTrait, Condition, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::pin::Pin;
use super::review::{PinnedTool, Review};
use crate::error::Result;
use crate::store::entities::pins::{Column, Entity, Model};

const ROWS_PER_PAGE: u64 = 1000;

/// The server and tool of the last row that was read.
#[derive(Default)]
pub(crate) struct Cursor(Option<(String, String)>);

impl Review<'_> {
    /// The next tools by server, then name. A page can be empty before the end.
    pub(crate) async fn page(&self, cursor: &mut Cursor) -> Result<Option<Vec<PinnedTool>>> {
        self.page_in(&self.store.read(), cursor).await
    }

    pub(super) async fn page_in(
        &self,
        database: &impl ConnectionTrait,
        cursor: &mut Cursor,
    ) -> Result<Option<Vec<PinnedTool>>> {
        let later = cursor
            .0
            .as_ref()
            .map(|(server, tool)| Column::Server.gt(server).or(Column::Server.eq(server).and(Column::Tool.gt(tool))));
        let rows = Entity::find().filter(Condition::all().add_option(later)).limit(ROWS_PER_PAGE);
        let rows = rows.order_by_asc(Column::Server).order_by_asc(Column::Tool);
        let rows = Model::without_definitions(rows).all(database).await?;
        let Some(last) = rows.last() else { return Ok(None) };
        cursor.0 = Some((last.server.clone(), last.tool.clone()));
        self.describe(rows).map(Some)
    }

    pub(super) fn describe(&self, rows: Vec<Model>) -> Result<Vec<PinnedTool>> {
        let mut tools = Vec::new();
        for row in rows {
            let pin = Pin::read(&row, &self.store.key)?;
            tools.extend(
                pin.has_version().then(|| PinnedTool::new(row.server, row.tool, pin, row.seen_at, &self.config)),
            );
        }
        Ok(tools)
    }
}
