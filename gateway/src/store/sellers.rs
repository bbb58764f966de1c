//! Sellers, their sessions and their passkeys. An account's id and name are stored only sealed.

use rctp_policy::row::Seller;
use rctp_wire::{
    digest::Digest,
    id::{SellerId, Ulid},
    request::Values,
    time::Timestamp,
};
use uuid::Uuid;
use webauthn_rs::prelude::Passkey;

use super::{
    Connection, Error, PasskeyEventContext, Result, Store, json, parse, passkey_events::PasskeyEventCause,
    ulid, uuid,
};

pub(crate) struct SellerSession {
    pub(crate) seller: SellerId,
    pub(crate) name: String,
    pub(crate) signed_in_at: Timestamp,
}

/// A passkey's signature, with all that is needed to show later what it signed.
pub(crate) struct Assertion {
    pub(crate) challenge: Digest,
    pub(crate) seller: SellerId,
    /// JSON in its RFC 8785 form. Entries name it by its SHA-256.
    pub(crate) evidence: String,
}

impl Assertion {
    /// It fails if the same signature has been used before.
    pub(super) async fn insert(&self, tx: &mut Connection) -> Result<()> {
        let query = sqlx::query("insert into assertions values ($1, $2, $3::json)");
        query.bind(self.challenge.0).bind(uuid(self.seller.0)).bind(&self.evidence).execute(tx).await?;
        Ok(())
    }
}

impl Store {
    /// The seller for one of the marketplace's accounts, who is added if new. `None` keeps their bands.
    pub(crate) async fn seller_for(&self, account: &str, bands: Option<&Values>) -> Result<SellerId> {
        // Wholly random, since a ULID would tell buyers when the seller first came.
        let new = Seller { id: SellerId(Ulid::from(rand::random::<u128>())), is_chosen: false };
        let id: Uuid = sqlx::query_scalar(
            "insert into sellers values ($1, $2, $3, coalesce($4, '{}')::json, $5)
             on conflict (account_hash) do update set bands = coalesce($4::json, sellers.bands) returning id",
        )
        .bind(uuid(new.id.0))
        .bind(self.keys.hash("account", &[account.as_bytes()]).0)
        .bind(self.keys.seal_value("account", &account)?)
        .bind(bands.map(json).transpose()?)
        .bind(json(&new)?)
        .fetch_one(&self.pool)
        .await?;
        Ok(SellerId(ulid(id)))
    }

    pub(crate) async fn find_seller(&self, account: &str) -> Result<Option<SellerId>> {
        let query = sqlx::query_scalar("select id from sellers where account_hash = $1");
        let id =
            query.bind(self.keys.hash("account", &[account.as_bytes()]).0).fetch_optional(&self.pool).await?;
        Ok(id.map(|id| SellerId(ulid(id))))
    }

    pub(crate) async fn choose(&self, id: SellerId, is_chosen: bool) -> Result<()> {
        // Only this member is replaced, so a row of any format keeps its others.
        let query = sqlx::query(
            "update sellers set state = jsonb_set(state::jsonb, '{is_chosen}', to_jsonb($2))::text where id = $1",
        );
        query.bind(uuid(id.0)).bind(is_chosen).execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn account_of(&self, seller: SellerId) -> Result<Option<String>> {
        let query = sqlx::query_scalar(
            "select sealed_account from sellers where id = $1 and sealed_account is not null",
        );
        let sealed: Option<Vec<u8>> = query.bind(uuid(seller.0)).fetch_optional(&self.pool).await?;
        let open = |sealed: Vec<u8>| {
            self.keys
                .open_value("account", &sealed)
                .ok_or_else(|| Error::Row("an account does not open".into()))
        };
        sealed.map(open).transpose()
    }

    pub(crate) async fn add_sign_in_link(
        &self,
        link: Digest,
        session: &SellerSession,
        until: Timestamp,
    ) -> Result<()> {
        sqlx::query("insert into seller_sessions values ($1, $2, $3, true, $4, $5)")
            .bind(Digest::of(link.0).0)
            .bind(uuid(session.seller.0))
            .bind(self.keys.seal_value("name", &session.name)?)
            .bind(session.signed_in_at.unix())
            .bind(until.unix())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Turns a link into a session, once. Says whether it did.
    pub(crate) async fn open_sign_in_link(
        &self,
        link: Digest,
        token: Digest,
        now: Timestamp,
        until: Timestamp,
    ) -> Result<bool> {
        let updated = sqlx::query(
            "update seller_sessions set token_hash = $2, is_link = false, expires_at = $4
             where token_hash = $1 and is_link and expires_at > $3",
        )
        .bind(Digest::of(link.0).0)
        .bind(Digest::of(token.0).0)
        .bind(now.unix())
        .bind(until.unix())
        .execute(&self.pool)
        .await?;
        Ok(updated.rows_affected() == 1)
    }

    pub(crate) async fn session(&self, token: Digest, now: Timestamp) -> Result<Option<SellerSession>> {
        let row: Option<(Uuid, Vec<u8>, i64)> = sqlx::query_as(
            "select seller, sealed_name, signed_in_at from seller_sessions
             where token_hash = $1 and not is_link and expires_at > $2",
        )
        .bind(Digest::of(token.0).0)
        .bind(now.unix())
        .fetch_optional(&self.pool)
        .await?;
        Ok(row.and_then(|(seller, name, signed_in_at)| {
            let (name, signed_in_at) =
                (self.keys.open_value("name", &name)?, Timestamp::from_unix(signed_in_at));
            Some(SellerSession { seller: SellerId(ulid(seller)), name, signed_in_at })
        }))
    }

    pub(crate) async fn end_session(&self, token: Digest) -> Result<()> {
        let query = sqlx::query("delete from seller_sessions where token_hash = $1");
        query.bind(Digest::of(token.0).0).execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn is_used(&self, challenge: Digest) -> Result<bool> {
        let query = sqlx::query_scalar("select exists (select from assertions where challenge = $1)");
        Ok(query.bind(challenge.0).fetch_one(&self.pool).await?)
    }

    /// Each with when it was added, oldest first.
    pub(crate) async fn passkeys(&self, seller: SellerId) -> Result<Vec<(Passkey, Timestamp)>> {
        let query = sqlx::query_as(
            "select passkey::text, created_at from passkeys where seller = $1 order by 2, credential_id",
        );
        let rows: Vec<(String, i64)> = query.bind(uuid(seller.0)).fetch_all(&self.pool).await?;
        rows.iter().map(|(passkey, at)| Ok((parse(passkey)?, Timestamp::from_unix(*at)))).collect()
    }

    /// Says no if its id is already taken.
    pub(crate) async fn add_passkey(
        &self,
        seller: SellerId,
        passkey: &Passkey,
        events: &PasskeyEventContext,
    ) -> Result<bool> {
        let mut tx = self.pool.begin().await?;
        let query = sqlx::query_scalar(
            "insert into passkeys values ($1, $2, $3::json, $4) on conflict do nothing returning credential_id",
        );
        let query = query.bind(passkey.cred_id().to_vec()).bind(uuid(seller.0)).bind(json(passkey)?);
        let added: Vec<Vec<u8>> = query.bind(events.real_time.unix()).fetch_all(&mut *tx).await?;
        events.insert_events(&mut tx, "passkey.added", seller, &added, PasskeyEventCause::Seller).await?;
        tx.commit().await?;
        Ok(!added.is_empty())
    }

    /// Keeps its counter and flags. One that was just removed stays removed.
    pub(crate) async fn update_passkey(&self, passkey: &Passkey) -> Result<()> {
        let query = sqlx::query("update passkeys set passkey = $2::json where credential_id = $1");
        query.bind(passkey.cred_id().to_vec()).bind(json(passkey)?).execute(&self.pool).await?;
        Ok(())
    }

    /// Also ends the seller's other sessions, since one may be on the device that is gone.
    pub(crate) async fn remove_passkey(
        &self,
        id: &[u8],
        assertion: &Assertion,
        this_session: Digest,
        events: &PasskeyEventContext,
    ) -> Result<()> {
        let mut tx = self.pool.begin().await?;
        assertion.insert(&mut tx).await?;
        let query = sqlx::query("delete from seller_sessions where seller = $1 and token_hash <> $2");
        query.bind(uuid(assertion.seller.0)).bind(Digest::of(this_session.0).0).execute(&mut *tx).await?;
        events.delete_passkeys(&mut tx, assertion.seller, Some(id), PasskeyEventCause::Seller).await?;
        tx.commit().await?;
        Ok(())
    }

    /// Removes all of an account's passkeys and sessions, and says how many passkeys that was.
    pub(crate) async fn lock_out_devices(
        &self,
        seller: SellerId,
        events: &PasskeyEventContext,
    ) -> Result<usize> {
        let mut tx = self.pool.begin().await?;
        sqlx::query("delete from seller_sessions where seller = $1")
            .bind(uuid(seller.0))
            .execute(&mut *tx)
            .await?;
        let passkey_count =
            events.delete_passkeys(&mut tx, seller, None, PasskeyEventCause::Recovery).await?;
        tx.commit().await?;
        Ok(passkey_count)
    }
}
