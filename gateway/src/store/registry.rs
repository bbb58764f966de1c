//! The registered parties and the rollout's switches, which every replica keeps a copy of.

use rctp_policy::{party::Party, rollout::Rollout};
use rctp_wire::profile::ProfileUrl;
use serde::Serialize;

use super::{Error, Result, Store, json, parse};

impl Store {
    /// A number that changes whenever a party or a switch does, and the switches.
    pub(crate) async fn registry(&self) -> Result<(i64, Rollout)> {
        let query = sqlx::query_as("select version, rollout::text from registry where only_row");
        let (version, rollout): (_, String) = query.fetch_one(&self.pool).await?;
        Ok((version, parse(&rollout)?))
    }

    /// Sets only the switches that `change` names, so that two people's changes do not undo each other.
    pub(crate) async fn change_rollout(&self, change: &impl Serialize) -> Result<()> {
        let query = "update registry set version = version + 1, rollout = rollout || jsonb_strip_nulls($1::jsonb) where only_row";
        sqlx::query(query).bind(json(change)?).execute(&self.pool).await?;
        Ok(())
    }

    /// The gateway's own profile under each public URL that it has served, in order of first use.
    pub(crate) async fn list_marketplace_profiles(&self) -> Result<Vec<ProfileUrl>> {
        let query = sqlx::query_scalar("select marketplace_profiles from registry where only_row");
        let profiles: Vec<String> = query.fetch_one(&self.pool).await?;
        let parse_profile = |url: &String| {
            url.parse().map_err(|error| Error::Row(format!("marketplace profile {url}: {error}")))
        };
        profiles.iter().map(parse_profile).collect()
    }

    pub(crate) async fn add_marketplace_profile(&self, profile: &ProfileUrl) -> Result<()> {
        let query = "update registry set version = version + 1, marketplace_profiles = marketplace_profiles || $1::text
            where only_row and $1 <> all(marketplace_profiles)";
        sqlx::query(query).bind(profile.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn parties(&self) -> Result<Vec<Party>> {
        let rows: Vec<String> = sqlx::query_scalar("select party::text from parties order by profile")
            .fetch_all(&self.pool)
            .await?;
        rows.iter().map(|party| parse(party)).collect()
    }

    pub(crate) async fn put_party(&self, party: &Party) -> Result<()> {
        sqlx::query(
            "with counted as (update registry set version = version + 1 where only_row)
             insert into parties values ($1, $2::json) on conflict (profile) do update set party = excluded.party",
        )
        .bind(party.profile.as_str())
        .bind(json(party)?)
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}
