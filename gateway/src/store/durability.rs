//! Refusing a database that cannot commit, or that could lose a commit which was acknowledged.

use anyhow::{Result, ensure};

use super::{Store, pool::READ_ONLY_QUERY};

impl Store {
    pub(crate) async fn check_writable(&self) -> Result<()> {
        let is_read_only: bool = sqlx::query_scalar(READ_ONLY_QUERY).fetch_one(&self.pool).await?;
        ensure!(
            !is_read_only,
            "Postgres is read-only: database.url leads to a standby, or default_transaction_read_only is on"
        );
        Ok(())
    }

    /// Reads the session's own settings, which include those of the database, the role and `database.url`.
    pub(crate) async fn check_durability(&self) -> Result<()> {
        let query = sqlx::query_as(
            "select current_setting('fsync'), current_setting('synchronous_commit'),
                 current_setting('synchronous_standby_names'),
                 array(select relname::text from pg_class where relkind = 'r' and relpersistence = 'u'
                     and relnamespace = (select relnamespace from pg_class where oid = to_regclass('listings')))",
        );
        let (fsync, synchronous_commit, standby_names, unlogged_tables): (
            String,
            String,
            String,
            Vec<String>,
        ) = query.fetch_one(&self.pool).await?;
        for (name, value) in [("fsync", &fsync), ("synchronous_commit", &synchronous_commit)] {
            ensure!(
                value != "off",
                "Postgres has {name} off, so a crash could undo a decision that was already answered. Turn it on"
            );
        }
        ensure!(
            standby_names.is_empty() || matches!(synchronous_commit.as_str(), "on" | "remote_apply"),
            "Postgres has synchronous_commit = {synchronous_commit} and synchronous_standby_names = '{standby_names}'. \
             A commit does not wait for the standby's disk, so a failover could undo a decision that was already answered. \
             Set synchronous_commit to on or remote_apply"
        );
        ensure!(
            unlogged_tables.is_empty(),
            "a crash or a failover would empty these unlogged tables: {}. Run `alter table … set logged` for each",
            unlogged_tables.join(", ")
        );
        Ok(())
    }
}
