//! Grants, and the codes and refresh tokens that lead to them. Only hashes of those are stored.

use std::collections::BTreeMap;

use rctp_policy::{row::Grant, state::Row};
use rctp_wire::{
    action::{Action, Tier},
    digest::Digest,
    id::{GrantId, SellerId, Ulid},
    profile::ProfileUrl,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::{Assertion, Connection, Result, Store, json, parse, parse_row, uuid};

/// What a seller allows one agent.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Consent {
    pub(crate) profile: ProfileUrl,
    pub(crate) agent_name: String,
    pub(crate) tiers: BTreeMap<Action, Tier>,
    pub(crate) expires_at: Timestamp,
}

/// What an authorization code must be redeemed with.
pub(crate) struct Code {
    pub(crate) redirect_uri: String,
    pub(crate) challenge: String,
    pub(crate) expires_at: Timestamp,
}

/// Which grants to revoke.
#[derive(Clone, Copy)]
pub(crate) enum Grants<'a> {
    One(GrantId),
    /// A seller's, to every agent or to one.
    From(SellerId, Option<&'a ProfileUrl>),
    To(&'a ProfileUrl),
}

impl Store {
    /// Makes the grant or changes the live one, and stores a code for it. Without a code it only
    /// ever changes a live one, and says whether there was one.
    pub(crate) async fn consent(
        &self,
        consent: &Consent,
        assertion: &Assertion,
        code: Option<(&str, &Code)>,
        now: Timestamp,
    ) -> Result<bool> {
        let (seller, mut tx) = (assertion.seller, self.pool.begin().await?);
        let lock = sqlx::query_scalar("select bands::text from sellers where id = $1 for no key update");
        let bands: String = lock.bind(uuid(seller.0)).fetch_one(&mut *tx).await?;
        assertion.insert(&mut tx).await?;
        let current: Option<(i16, String)> = sqlx::query_as(
            "update grants set is_current = false where seller = $1 and profile = $2 and is_current
             returning format, state",
        )
        .bind(uuid(seller.0))
        .bind(consent.profile.as_str())
        .fetch_optional(&mut *tx)
        .await?;
        let live = current
            .map(|grant| parse_row::<Grant>(&grant))
            .transpose()?
            .filter(|grant| grant.check(now).is_ok());
        if live.is_none() && code.is_none() {
            return Ok(false);
        }
        let grant = Grant {
            id: live.map_or_else(|| GrantId(Ulid::generate()), |grant| grant.id),
            seller,
            profile: consent.profile.clone(),
            tiers: consent.tiers.clone(),
            expires_at: consent.expires_at,
            revoked: false,
            bands: parse(&bands)?,
        };
        put_grant(&mut tx, &grant, &consent.agent_name).await?;
        if let Some((secret, code)) = code {
            sqlx::query("insert into authorization_codes values ($1, $2, $3, $4, $5)")
                .bind(Digest::of(secret).0)
                .bind(uuid(grant.id.0))
                .bind(&code.redirect_uri)
                .bind(&code.challenge)
                .bind(code.expires_at.unix())
                .execute(&mut *tx)
                .await?;
        }
        tx.commit().await?;
        Ok(true)
    }

    /// Uses up a code that was issued to this client.
    pub(crate) async fn take_code(&self, secret: &str, client: &ProfileUrl) -> Result<Option<(Code, Grant)>> {
        let row: Option<(String, String, i64, i16, String)> = sqlx::query_as(
            "delete from authorization_codes using grants where code_hash = $1 and grants.id = grant_id and profile = $2
             returning redirect_uri, code_challenge, expires_at, format, state",
        )
        .bind(Digest::of(secret).0)
        .bind(client.as_str())
        .fetch_optional(&self.pool)
        .await?;
        let Some((redirect_uri, challenge, expires_at, format, state)) = row else { return Ok(None) };
        Ok(Some((
            Code { redirect_uri, challenge, expires_at: Timestamp::from_unix(expires_at) },
            parse_row(&(format, state))?,
        )))
    }

    pub(crate) async fn add_refresh_token(&self, token: &str, grant: GrantId) -> Result<()> {
        let query = sqlx::query("insert into refresh_tokens values ($1, $2)");
        query.bind(Digest::of(token).0).bind(uuid(grant.0)).execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn grant_of_refresh_token(
        &self,
        token: &str,
        client: &ProfileUrl,
    ) -> Result<Option<Grant>> {
        let grant: Option<(i16, String)> = sqlx::query_as(
            "select format, state from refresh_tokens join grants on grants.id = grant_id
             where token_hash = $1 and profile = $2",
        )
        .bind(Digest::of(token).0)
        .bind(client.as_str())
        .fetch_optional(&self.pool)
        .await?;
        grant.as_ref().map(parse_row).transpose()
    }

    /// A seller's live grants, each with its agent's name.
    pub(crate) async fn grants(&self, seller: SellerId, now: Timestamp) -> Result<Vec<(Grant, String)>> {
        let query =
            "select format, state, agent_name from grants where seller = $1 and is_current order by profile";
        let rows: Vec<(i16, String, String)> =
            sqlx::query_as(query).bind(uuid(seller.0)).fetch_all(&self.pool).await?;
        let mut grants = rows
            .into_iter()
            .map(|(format, state, name)| Ok((parse_row(&(format, state))?, name)))
            .collect::<Result<Vec<_>>>()?;
        grants.retain(|(grant, _): &(Grant, _)| grant.check(now).is_ok());
        Ok(grants)
    }

    /// Says how many were still standing. An agent may have very many, so they go a part at a time.
    pub(crate) async fn revoke(&self, grants: Grants<'_>) -> Result<u64> {
        macro_rules! revoke {
            ($which:literal) => {
                concat!(
                    r#"update grants set is_current = false, state = (state::jsonb || '{"revoked": true}')::text
                       where id = any(array(select id from grants where is_current and "#,
                    $which,
                    " limit 5000))"
                )
            };
        }
        let (statement, id, agent) = match grants {
            Grants::One(grant) => (revoke!("id = $1"), Some(grant.0), None),
            Grants::From(seller, agent) => {
                (revoke!("seller = $1 and profile = coalesce($2, profile)"), Some(seller.0), agent)
            }
            Grants::To(agent) => (revoke!("profile = $2"), None, Some(agent)),
        };
        let mut revoked = 0;
        loop {
            let query = sqlx::query(statement).bind(id.map(uuid)).bind(agent.map(ProfileUrl::as_str));
            match query.execute(&self.pool).await?.rows_affected() {
                0 => return Ok(revoked),
                more => revoked += more,
            }
        }
    }
}

async fn put_grant(tx: &mut Connection, grant: &Grant, agent_name: &str) -> Result<()> {
    sqlx::query(
        "insert into grants values ($1, $2, $3, $4, $5, true, $6)
         on conflict (id) do update
         set format = excluded.format, state = excluded.state, agent_name = excluded.agent_name, is_current = true",
    )
    .bind(uuid(grant.id.0))
    .bind(json(grant)?)
    .bind(uuid(grant.seller.0))
    .bind(grant.profile.as_str())
    .bind(agent_name)
    .bind(Grant::FORMAT.cast_signed())
    .execute(tx)
    .await?;
    Ok(())
}
