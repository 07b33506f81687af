//! Connections to PostgreSQL and MySQL, which may fail over or be behind a pooler.

use std::time::Duration;

use super::connect::{Connections, connect, options};
use crate::error::{Error, Result};

/// The SQL that looks after one kind of server's connections.
#[cfg(any(feature = "postgres", feature = "mysql"))]
struct Supervision {
    /// Its timeouts keep a replica that freezes inside a transaction from keeping its locks from the others.
    set_up: &'static str,
    /// Gives a row if the server takes writes.
    is_writable: &'static str,
}

#[cfg(feature = "postgres")]
const POSTGRES: Supervision = Supervision {
    set_up: "SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '5s'; \
        SET default_transaction_isolation = 'read committed'",
    is_writable: "SELECT 1 WHERE current_setting('transaction_read_only') = 'off'",
};

#[cfg(feature = "mysql")]
const MYSQL: Supervision = Supervision {
    set_up: "SET SESSION wait_timeout = 15, innodb_lock_wait_timeout = 5; \
        SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
    // Some versions give these as numbers, and some as words.
    is_writable: "SELECT 1 FROM DUAL WHERE CONCAT(@@read_only, @@innodb_read_only) IN ('00', 'OFF0', 'OFFOFF')",
};

pub(super) async fn open(url: &str) -> Result<Connections> {
    let url = super::server_url(url).map_err(|mistake| Error::Database(format!("`database_url`: {mistake}")))?;
    let pool = |lazy| {
        let mut options = options(url.as_str());
        options.max_connections(4).connect_lazy(lazy).test_before_acquire_if_idle_for(Duration::from_millis(100));
        // PgBouncer refuses this startup parameter, and no table has a float.
        #[cfg(feature = "postgres")]
        options.map_sqlx_postgres_opts(|postgres| postgres.extra_float_digits(None));
        #[cfg(feature = "postgres")]
        options.map_sqlx_postgres_pool_opts(|pool| POSTGRES.of(pool));
        // The server's timeout ends idle connections too, and logs each one.
        #[cfg(feature = "mysql")]
        options.map_sqlx_mysql_pool_opts(|pool| MYSQL.of(pool).idle_timeout(Duration::from_secs(5)));
        connect(options)
    };
    let connections = Connections::new(pool(false).await?, pool(true).await?, pool(true).await?);
    #[cfg(feature = "postgres")]
    if connections.read.get_database_backend() == sea_orm::DbBackend::Postgres {
        super::timely(refuse_shared_sessions(&connections)).await?;
    }
    Ok(connections)
}

#[cfg(any(feature = "postgres", feature = "mysql"))]
impl Supervision {
    /// After each use, a connection is dropped if its server has gone silent or is a standby. Either way the pool
    /// would otherwise keep it, and have no room for a connection to the server's successor.
    fn of<D>(self, pool: sqlx::pool::PoolOptions<D>) -> sqlx::pool::PoolOptions<D>
    where
        D: sqlx::Database,
        for<'c> &'c mut D::Connection: sqlx::Executor<'c, Database = D>,
    {
        use futures_util::TryFutureExt;
        use sqlx::Executor;

        let Self { set_up, is_writable } = self;
        let pool = pool.after_connect(move |connection, _| Box::pin(connection.execute(set_up).map_ok(drop)));
        pool.after_release(move |connection, _| {
            let answer = tokio::time::timeout(super::connect::PATIENCE, connection.fetch_all(is_writable));
            Box::pin(async { Ok(!answer.await.map_err(std::io::Error::from)??.is_empty()) })
        })
    }
}

/// Where a pooler passes sessions between connections, one may run a statement that another prepared under the same
/// name. So each connection must keep one server process, and share it with no other.
#[cfg(feature = "postgres")]
async fn refuse_shared_sessions(connections: &Connections) -> Result<()> {
    use sqlx::{Executor, Row};

    let probe = async {
        let mut pair = [
            connections.read.get_postgres_connection_pool().acquire().await?,
            connections.fast.get_postgres_connection_pool().acquire().await?,
        ];
        let mut processes = Vec::<i32>::new();
        for turn in [0, 0, 1, 0] {
            processes.push(pair[turn].fetch_one("SELECT pg_backend_pid()").await?.try_get(0)?);
        }
        Ok::<_, sqlx::Error>(
            matches!(processes[..], [one, again, other, last] if [again, last] == [one; 2] && other != one),
        )
    };
    let shared = "`database_url` leads to a pooler, such as PgBouncer, in transaction mode; \
        give it `pool_mode = session` for this database, or connect to the server directly";
    let are_apart = probe.await.map_err(|error| Error::Database(error.to_string()))?;
    are_apart.then_some(()).ok_or_else(|| Error::Database(shared.into()))
}
