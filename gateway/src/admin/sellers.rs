//! The marketplace's accounts. One is named in a body and never in a path, since paths get logged.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use http::Method;
use rctp_policy::{call::Op, state::Key};
use rctp_wire::{
    decision::{Reason, Refusal},
    event::is_name,
    id::{GrantId, SellerId},
    profile::ProfileUrl,
    request::{Text, Values},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Scope, not_found,
    operation::{Call, Nothing, Operation},
};
use crate::{
    Gateway,
    clock::real_time,
    pages::Account,
    store::{Grants, Page, PasskeyEventContext},
};

const MAX_BANDS: usize = 16;

#[rustfmt::skip]
pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new("sign_in", Method::POST, "/sign-ins", &[Scope::SignIn], "Vouch that an account has just signed in, and get a link that opens its session", sign_in),
        Operation::new("recover", Method::POST, "/recoveries", &[Scope::SignIn], "Remove an account's passkeys and sessions. Its agents and deals stay", recover),
        Operation::new("put_seller", Method::PUT, "/sellers", &[Scope::Accounts], "Choose an account for the rollout, or stop choosing it", choose).auditing(&["chosen"]),
        Operation::new("get_seller", Method::GET, "/sellers/{id}", &[Scope::Read], "The account behind a listing's seller.id", seller).auditing(&[]),
        Operation::new("revoke", Method::POST, "/revocations", &[Scope::Accounts], "Revoke one grant, an account's, an agent's, or an account's to one agent", revoke)
            .auditing(&["grant_id", "profile"]),
        Operation::new("erase", Method::POST, "/erasures", &[Scope::Accounts], "Erase an account's data. Records stay, and still verify", erase),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SignIn {
    /// Your own lasting id for the account.
    account: Text<200>,
    name: Text<200>,
    /// Up to 16 facts for buyers to see, such as `{"rating": "4.5+"}`.
    #[serde(default)]
    bands: BTreeMap<String, Text<64>>,
    return_to: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct SignInLink {
    seller_id: SellerId,
    /// It works once, within a minute.
    url: String,
}

async fn sign_in(Call { gateway, input, .. }: Call<SignIn>) -> Result<SignInLink, Refusal> {
    let SignIn { account, name, bands, return_to } = input;
    if bands.len() > MAX_BANDS || !bands.keys().all(|band| is_name(band, 64, ".:-")) {
        let content =
            format!("There may be at most {MAX_BANDS} bands, each with a short name in lower case.");
        return Err(Reason::InvalidRequest.because(content).at("$.bands"));
    }
    if let Some(band) = bands.keys().find(|band| gateway.engine.rules.namespace.local(band).is_some()) {
        return Err(Reason::InvalidRequest
            .because(format!("Leave out {band}: bands under that name are counted from deals."))
            .at("$.bands"));
    }
    let bands: Values = bands.into_iter().map(|(name, band)| (name, band.0.into())).collect();
    let account = Account { id: &account.0, name: &name.0, bands: Some(&bands), signed_in_at: real_time() };
    let (seller_id, url) = gateway.sign_in_link(account, return_to.as_deref().unwrap_or_default()).await?;
    Ok(SignInLink { seller_id, url })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OneAccount {
    account: Text<200>,
}

#[derive(Serialize, JsonSchema)]
struct Recovered {
    seller_id: SellerId,
    passkeys_removed: usize,
}

async fn recover(Call { gateway, input, .. }: Call<OneAccount>) -> Result<Recovered, Refusal> {
    let seller_id = gateway.known_seller(&input.account).await?;
    Ok(Recovered {
        seller_id,
        passkeys_removed: gateway
            .store
            .lock_out_devices(seller_id, &gateway.get_passkey_event_context())
            .await?,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Choice {
    account: Text<200>,
    chosen: bool,
}

#[derive(Serialize, JsonSchema)]
struct Chosen {
    seller_id: SellerId,
    chosen: bool,
}

async fn choose(Call { gateway, input, .. }: Call<Choice>) -> Result<Chosen, Refusal> {
    let seller_id = gateway.store.seller_for(&input.account.0, None).await?;
    gateway.store.choose(seller_id, input.chosen).await?;
    Ok(Chosen { seller_id, chosen: input.chosen })
}

#[derive(Serialize, JsonSchema)]
struct Seller {
    account: String,
}

async fn seller(Call { gateway, id, .. }: Call<Nothing>) -> Result<Seller, Refusal> {
    Ok(Seller {
        account: gateway.store.account_of(id.parse().unwrap_or_default()).await?.ok_or_else(not_found)?,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Revocation {
    grant_id: Option<GrantId>,
    account: Option<Text<200>>,
    /// The agent's profile.
    profile: Option<ProfileUrl>,
}

#[derive(Serialize, JsonSchema)]
struct Revoked {
    seller_id: Option<SellerId>,
    grants_revoked: u64,
}

async fn revoke(Call { gateway, input, .. }: Call<Revocation>) -> Result<Revoked, Refusal> {
    let seller_id = match &input.account {
        Some(account) => Some(gateway.known_seller(account).await?),
        None => None,
    };
    let grants = match (input.grant_id, seller_id, &input.profile) {
        (Some(grant), None, None) => Grants::One(grant),
        (None, Some(seller), agent) => Grants::From(seller, agent.as_ref()),
        (None, None, Some(agent)) => Grants::To(agent),
        _ => {
            return Err(
                Reason::InvalidRequest.because("Send grant_id alone, or else account, profile or both.")
            );
        }
    };
    Ok(Revoked { seller_id, grants_revoked: gateway.store.revoke(grants).await? })
}

#[derive(Serialize, JsonSchema)]
struct Erased {
    /// Null if the gateway holds nothing for this account.
    seller_id: Option<SellerId>,
}

/// The account goes last, so that a call which is cut short can be made again.
async fn erase(Call { gateway, input, .. }: Call<OneAccount>) -> Result<Erased, Refusal> {
    let Some(seller) = gateway.store.find_seller(&input.account.0).await? else {
        return Ok(Erased { seller_id: None });
    };
    let engine = &gateway.engine;
    let check = |keys: Vec<Key>| async move {
        engine.read(keys.clone(), |tx| keys.iter().try_for_each(|key| tx.check_erasable(*key))).await
    };
    gateway.for_rows_of(seller, check).await?;
    gateway.store.revoke(Grants::From(seller, None)).await?;
    let erase = |keys: Vec<Key>| async move {
        try_join_all(keys.into_iter().map(|key| engine.apply(Op::Erase(key), None))).await.map(drop)
    };
    gateway.for_rows_of(seller, erase).await?;
    gateway.store.erase_account(seller, &gateway.get_passkey_event_context()).await?;
    Ok(Erased { seller_id: Some(seller) })
}

impl Gateway {
    pub(crate) fn get_passkey_event_context(&self) -> PasskeyEventContext {
        PasskeyEventContext {
            marketplace_feed: self.get_marketplace_feed(),
            at: self.clock.now(),
            real_time: real_time(),
        }
    }

    async fn known_seller(&self, account: &Text<200>) -> Result<SellerId, Refusal> {
        let unknown = || Reason::NotFound.because("This account has never signed in here.").at("$.account");
        self.store.find_seller(&account.0).await?.ok_or_else(unknown)
    }

    async fn for_rows_of<Work>(
        &self,
        seller: SellerId,
        work: impl Fn(Vec<Key>) -> Work,
    ) -> Result<(), Refusal>
    where
        Work: Future<Output = Result<(), Refusal>>,
    {
        let mut page = Page { after: None, limit: 100 };
        loop {
            let listings = self.store.listings(Some(seller), page).await?;
            let Some(last) = listings.last() else { return Ok(()) };
            page.after = Some(last.0);
            for keys in self.store.sellers_rows(&listings).await?.chunks(256) {
                work(keys.to_vec()).await?;
            }
        }
    }
}
