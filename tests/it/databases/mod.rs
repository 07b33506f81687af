//! One suite for SQLite, PostgreSQL and MySQL. `.ci/databases` starts the servers and runs their part.

mod bursts;
#[cfg(all(feature = "cli", target_os = "linux"))]
pub(crate) mod fleet;
mod migrations;
mod poolers;
mod queries;
mod scratch;
mod state;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod tls;

pub(crate) use self::scratch::*;

/// Makes a test for each database out of each `async fn(Database)`.
macro_rules! on_every_database {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(crate::databases::Database::sqlite()).await;
            }
        )*}
        crate::databases::on_every_server!($($test),*);
    };
}

macro_rules! on_every_server {
    ($($test:ident),* $(,)?) => {
        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL: run .ci/databases"]
            async fn $test() {
                super::$test(crate::databases::Database::on("MCP_GUARD_TEST_POSTGRES").await).await;
            }
        )*}
        mod mysql {$(
            #[tokio::test]
            #[ignore = "needs MariaDB: run .ci/databases"]
            async fn $test() {
                super::$test(crate::databases::Database::on("MCP_GUARD_TEST_MYSQL").await).await;
            }
        )*}
    };
}

pub(crate) use {on_every_database, on_every_server};
