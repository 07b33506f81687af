//! Seals for state, and what a ticket must remember of its call. Each step can be repeated.
//!
//! A migration has no key, so the first guard to open the database seals the rows that are there.

use sea_orm_migration::prelude::*;

#[derive(DeriveMigrationName)]
pub(super) struct Migration;

#[derive(Clone, Copy)]
enum Type {
    Counter,
    Name(u32),
    Text,
}

use Type::{Counter, Name, Text};

const VERSION: (&str, Type) = ("version", Counter);
const SEAL: (&str, Type) = ("seal", Name(64));

#[rustfmt::skip]
const COLUMNS: &[(&str, &[(&str, Type)])] = &[
    ("mcp_guard_meta", &[VERSION, SEAL]),
    ("mcp_guard_tokens", &[("subject", Name(255)), VERSION, SEAL]),
    ("mcp_guard_approvals", &[
        ("token_id", Name(16)), ("token_name", Name(255)), ("terms", Text), ("legs", Counter), VERSION, SEAL,
    ]),
    ("mcp_guard_pins", &[("definitions_digest", Name(64)), VERSION, SEAL]),
    ("mcp_guard_contexts", &[VERSION, SEAL]),
    ("mcp_guard_owners", &[SEAL]),
];

const BY_STATE: &str = "mcp_guard_approvals_state";

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        for &(table, columns) in COLUMNS {
            for &(name, kind) in columns {
                if !manager.has_column(table, name).await? {
                    manager.alter_table(Table::alter().table(table).add_column(column(name, kind)).take()).await?;
                }
            }
        }
        if !manager.has_index("mcp_guard_approvals", BY_STATE).await? {
            let mut index = Index::create();
            index.name(BY_STATE).table("mcp_guard_approvals").col("state").col("expires_at");
            manager.create_index(index).await?;
        }
        let mut topic = Query::insert();
        topic.into_table("mcp_guard_meta").columns(["name", "number"]).values_panic(["prunes".into(), 0.into()]);
        topic.on_conflict(OnConflict::column("name").do_nothing_on(["name"]).to_owned());
        manager.execute(topic).await?;
        set(manager, "schema", "number", 2.into()).await
    }

    /// The columns stay: the earlier version does not read them, and without their seals the rows would be lost.
    async fn down(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        // The earlier version names the key in another way, and writes that name in again.
        set(manager, "key", "text", None::<String>.into()).await?;
        set(manager, "schema", "number", 1.into()).await
    }
}

fn column(name: &'static str, kind: Type) -> ColumnDef {
    let mut column = ColumnDef::new(name);
    match kind {
        Counter => column.big_integer().not_null().default(0),
        Name(length) => column.string_len(length),
        Text => column.text(),
    };
    column
}

async fn set(manager: &SchemaManager<'_>, row: &str, column: &'static str, value: Value) -> Result<(), DbErr> {
    let mut update = Query::update();
    update.table("mcp_guard_meta").value(column, value).and_where(Expr::col("name").eq(row));
    manager.execute(update).await
}
