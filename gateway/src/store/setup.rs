//! Connecting, migrating, and refusing a database that is not fit to hold money's record.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use rctp_wire::digest::Digest;
use sqlx::{ConnectOptions, Executor, PgConnection, Postgres, migrate::Migrator, postgres::PgConnectOptions};

use super::{Pool, Store, connection::run_with_timeout};
use crate::{config, keys::Keys};

/// Every statement here finds its rows by an index. Left to guess from statistics, the planner would
/// keep the plan that it made while a table was still empty.
const SETTINGS: [(&str, &str); 4] = [
    ("enable_seqscan", "off"),
    ("plan_cache_mode", "force_generic_plan"),
    ("jit", "off"),
    ("default_transaction_isolation", "read committed"),
];

/// The second releases the locks of a replica that freezes in a transaction. Migrations have neither.
const TIMEOUT_SETTINGS: [(&str, &str); 2] =
    [("statement_timeout", "10s"), ("idle_in_transaction_session_timeout", "5s")];

/// Postgres probes an idle connection, and closes one whose peer is unreachable or has stopped reading.
const KEEPALIVE_SETTINGS: [(&str, &str); 4] = [
    ("tcp_keepalives_idle", "10"),
    ("tcp_keepalives_interval", "2"),
    ("tcp_keepalives_count", "3"),
    ("tcp_user_timeout", "16s"),
];

const UNDEFINED_TABLE: &str = "42P01";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) const LACKS_A_KEY: &str =
    "this database was written with a key that keys_file lacks: use its own key file, as it was last rotated";

/// A later release's migrations are let be, so that both releases can run during an upgrade.
/// Each row's `format` stops this release from changing what it cannot read.
fn migrator() -> Migrator {
    let mut migrator = sqlx::migrate!("../migrations");
    migrator.set_ignore_missing(true);
    migrator
}

/// Brings the schema up to date, and says how many migrations that took.
pub(crate) async fn migrate(settings: &config::Database) -> Result<usize> {
    let mut connection = connect(&options(settings)?).await?;
    connection.execute("set statement_timeout = 0").await?;
    let pending = count_pending_migrations(&mut connection).await?;
    migrator().run(&mut connection).await.context("cannot migrate the database")?;
    Ok(pending)
}

impl Store {
    pub(crate) fn new(settings: &config::Database, keys: Arc<Keys>) -> Result<Self> {
        let options = options(settings)?.options(SETTINGS).options(TIMEOUT_SETTINGS);
        Ok(Self { pool: Pool::new(options, settings.connections), keys })
    }

    pub(crate) async fn check(&self, settings: &config::Database) -> Result<()> {
        // The pool does not report why it cannot connect.
        connect(&options(settings)?).await?;
        self.check_writable().await?;
        self.check_durability().await?;
        ensure!(
            count_pending_migrations(&self.pool).await? == 0,
            "the database's schema is not up to date: run `rctp migrate`"
        );
        ensure!(self.check_keys(&[]).await?, LACKS_A_KEY);
        Ok(())
    }

    /// Whether the key file has every key that was ever used here. If so, `in_use` join those.
    pub(crate) async fn check_keys(&self, in_use: &[Digest]) -> super::Result<bool> {
        let bytes = |keys: &[Digest]| keys.iter().map(|key| key.0).collect::<Vec<_>>();
        let query = sqlx::query_scalar(
            "with held as (select not exists (select from used_keys where fingerprint <> all($1)) as has_all),
             noted as (insert into used_keys select unnest($2::bytea[]) from held where has_all on conflict do nothing)
             select has_all from held",
        );
        let held = bytes(&self.keys.ring().held);
        Ok(query.bind(held).bind(bytes(in_use)).fetch_one(&self.pool).await?)
    }
}

fn options(settings: &config::Database) -> Result<PgConnectOptions> {
    let options: PgConnectOptions = settings.url.parse().context("database.url is not a Postgres URL")?;
    Ok(options
        .options(KEEPALIVE_SETTINGS)
        .application_name("rctp")
        .statement_cache_capacity(256)
        .disable_statement_logging())
}

async fn connect(options: &PgConnectOptions) -> Result<PgConnection> {
    run_with_timeout(CONNECT_TIMEOUT, options.connect()).await.with_context(|| {
        format!("cannot connect to the database at {}:{}", options.get_host(), options.get_port())
    })
}

async fn count_pending_migrations(database: impl Executor<'_, Database = Postgres>) -> Result<usize> {
    let query = sqlx::query_scalar("select checksum from _sqlx_migrations where success");
    let applied: Vec<Vec<u8>> = match query.fetch_all(database).await.map_err(super::Error::from) {
        Err(error) if error.has_sqlstate(&[UNDEFINED_TABLE]) => Vec::new(),
        result => result?,
    };
    Ok(migrator()
        .iter()
        .filter(|migration| !applied.iter().any(|checksum| *checksum == *migration.checksum))
        .count())
}
