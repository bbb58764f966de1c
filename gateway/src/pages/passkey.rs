//! Signing with a passkey. It signs what the page showed: the challenge is a hash over a fresh nonce
//! and a statement of that content. What the server must remember rides in a sealed ticket, so any
//! replica can finish what another began.

use axum::body::Bytes;
use rctp_policy::{
    Reply,
    call::{DealAct, Op, SellerAct, SellerVerb},
};
use rctp_wire::{
    decision::{Reason, Refusal},
    digest::{Digest, base64url, from_base64url},
    id::{ApprovalId, DealId, ListingId, OfferId},
    json,
    noun::Nouns,
    time::{MINUTE, Timestamp},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use webauthn_rs::prelude::{Passkey, PasskeyAuthentication, PublicKeyCredential};

use super::{
    Posted, consent, devices,
    session::Seller,
    sheet::ReviewedTerms,
    view::{Ceremony, Detour, Page, Shown, Weight, go_to, problem},
};
use crate::{
    clock::real_time,
    keys::random,
    store::{Assertion, Consent, unavailable},
};

const TICKET_LIFE: i64 = 30 * MINUTE;
/// A longer text, such as a description, is in a statement as its SHA-256.
const MAX_STATED: usize = 256;

/// What a signature will do.
#[derive(Serialize, Deserialize)]
pub(super) enum Intent {
    Consent(Box<consent::Reviewed>),
    ChangeGrant(Consent),
    RemovePasskey(String),
    Approve(ApprovalId, Option<ReviewedTerms>),
    Decline(ApprovalId),
    InPerson(SellerVerb, Option<ReviewedTerms>),
    DeclineOffer(OfferId),
    Close(ListingId),
    Deal(DealId, DealAct),
}

#[derive(Serialize, Deserialize)]
struct Signing {
    nonce: Digest,
    /// It holds a commitment to private terms, and never the terms.
    statement: Value,
    intent: Intent,
}

impl Signing {
    fn challenge(&self) -> Result<Digest, Refusal> {
        Ok(Digest::of_all(&[&self.nonce.0, &json::canonical(&self.statement).map_err(broken)?]))
    }
}

/// The buttons of one page, which all sign that page's content.
pub(super) struct Buttons<'a> {
    seller: &'a Seller,
    passkeys: Vec<Passkey>,
    about: Value,
    shown: Value,
}

impl Buttons<'_> {
    /// `id` names the button, in the page and in the statement.
    pub(super) fn make(
        &self,
        id: &str,
        label: String,
        weight: Weight,
        intent: Intent,
    ) -> Result<Ceremony, Refusal> {
        let statement = json!({"answer": id, "button": label, "about": self.about, "shown": self.shown});
        let signing = Signing { nonce: random(), statement, intent };
        let (options, _) = self.seller.authentication(&self.passkeys, signing.challenge()?)?;
        let ticket = self.seller.seal_ticket("sign", &signing)?;
        Ok(Ceremony { id: id.to_owned(), label, weight, kind: "get", action: "/rctp/sign", options, ticket })
    }
}

impl Seller {
    /// A seller with no passkey adds one first, and then comes back.
    pub(super) async fn passkeys(&self) -> Result<Vec<Passkey>, Detour> {
        let passkeys = self.gateway.store.passkeys(self.id).await?;
        if passkeys.is_empty() {
            let then = if self.here == "/rctp/sign" { "/rctp" } else { &self.here };
            let query = serde_urlencoded::to_string([("return_to", then)]).map_err(broken)?;
            return Err(Detour::Elsewhere(format!("/rctp/passkeys?{query}")));
        }
        Ok(passkeys.into_iter().map(|(passkey, _)| passkey).collect())
    }

    /// The statement takes the page's amount and details as they now stand, and is stored in the
    /// clear. So add anything private to the page only afterwards.
    pub(super) async fn buttons(&self, page: &Page, about: Value) -> Result<Buttons<'_>, Detour> {
        let stated = |text: &String| {
            if text.len() > MAX_STATED { json!({"sha256": Digest::of(text)}) } else { json!(text) }
        };
        let details: Vec<_> =
            page.details.iter().map(|(label, value)| json!([label, stated(value)])).collect();
        let shown = json!({"title": stated(&page.title), "amount": page.amount.as_ref().map(|(price, _)| price), "details": details});
        Ok(Buttons { seller: self, passkeys: self.passkeys().await?, about, shown })
    }

    /// The library draws a random challenge, so ours is put in its place, in both of its halves.
    fn authentication(
        &self,
        passkeys: &[Passkey],
        challenge: Digest,
    ) -> Result<(String, PasskeyAuthentication), Refusal> {
        let (options, state) =
            self.gateway.webauthn.start_passkey_authentication(passkeys).map_err(broken)?;
        let (mut options, mut state) = (json!(options), json!(state));
        *options.pointer_mut("/publicKey/challenge").ok_or_else(unavailable)? = json!(challenge);
        *state.pointer_mut("/ast/challenge").ok_or_else(unavailable)? = json!(challenge);
        Ok((options.to_string(), serde_json::from_value(state).map_err(broken)?))
    }

    async fn verify(&self, signing: &Signing, credential: &str) -> Result<Assertion, Detour> {
        let (passkeys, challenge) = (self.passkeys().await?, signing.challenge()?);
        if self.gateway.store.is_used(challenge).await? {
            return Err(
                Refusal { reason: Reason::IdempotencyConflict, ..problem("problem-already-done") }.into()
            );
        }
        let credential: PublicKeyCredential =
            serde_json::from_str(credential).map_err(|_| rejected("it is not a credential"))?;
        let (_, state) = self.authentication(&passkeys, challenge)?;
        let result =
            self.gateway.webauthn.finish_passkey_authentication(&credential, &state).map_err(rejected)?;
        let mut passkey = passkeys
            .into_iter()
            .find(|passkey| passkey.cred_id() == result.cred_id())
            .ok_or_else(unavailable)?;
        if passkey.update_credential(&result) == Some(true) {
            self.gateway.store.update_passkey(&passkey).await?;
        }
        let evidence = json!({
            "nonce": signing.nonce,
            "statement": signing.statement,
            "credential": credential,
            "public_key": passkey.get_public_key(),
        });
        let evidence = json::canonical(&evidence).map_err(broken)?;
        Ok(Assertion { challenge, seller: self.id, evidence: String::from_utf8(evidence).map_err(broken)? })
    }

    pub(super) fn seal_ticket(&self, purpose: &str, contents: &impl Serialize) -> Result<String, Refusal> {
        let sealed = self
            .gateway
            .keys
            .seal_value(&format!("{purpose} {}", self.id), &(real_time() + TICKET_LIFE, contents));
        sealed.map(base64url).map_err(broken)
    }

    pub(super) fn open_ticket<T: DeserializeOwned>(&self, purpose: &str, ticket: &str) -> Result<T, Refusal> {
        let opened = from_base64url(ticket)
            .and_then(|sealed| self.gateway.keys.open_value(&format!("{purpose} {}", self.id), &sealed));
        let fresh =
            opened.filter(|(until, _): &(Timestamp, T)| *until > real_time()).map(|(_, contents)| contents);
        fresh.ok_or_else(|| problem("problem-stale-page"))
    }
}

/// Checks a signature, does what it was made for, and goes to the page that shows the result.
pub(super) async fn sign(seller: Seller, body: Bytes) -> Shown {
    let form = Posted::parse(&body);
    let signing: Signing = seller.open_ticket("sign", form.get("ticket"))?;
    let assertion = seller.verify(&signing, form.get("credential")).await?;
    let (act, then) = match signing.intent {
        Intent::Consent(reviewed) => return consent::give(&seller, &reviewed, &assertion).await,
        Intent::ChangeGrant(consent) => return consent::change(&seller, &consent, &assertion).await,
        Intent::RemovePasskey(id) => return devices::remove(&seller, &id, &assertion).await,
        Intent::Approve(id, terms) => {
            (SellerAct::Approve(id, seller.signed(id.listing, terms).await?), format!("approvals/{id}"))
        }
        Intent::Decline(id) => (SellerAct::Decline(id), format!("approvals/{id}")),
        Intent::InPerson(verb, terms) => {
            let listing = verb.listing();
            (SellerAct::InPerson(verb, seller.signed(listing, terms).await?), format!("listings/{listing}"))
        }
        Intent::DeclineOffer(id) => (SellerAct::DeclineOffer(id), format!("offers/{id}")),
        Intent::Close(id) => (SellerAct::Close(id), format!("listings/{id}")),
        Intent::Deal(id, act) => (SellerAct::Deal(id, act), format!("deals/{id}")),
    };
    let is_in_person = matches!(act, SellerAct::InPerson(..));
    let op = Op::Seller { seller: seller.id, assertion: Digest::of(&assertion.evidence), act };
    match seller.gateway.engine.apply(op, Some(assertion)).await? {
        Reply::Done(Nouns { deal: Some(deal), .. }) if is_in_person => {
            go_to(&format!("/rctp/deals/{}", deal.id))
        }
        _ => go_to(&format!("/rctp/{then}")),
    }
}

pub(super) fn rejected(error: impl std::fmt::Display) -> Refusal {
    tracing::info!(%error, "a passkey was not accepted");
    Refusal { reason: Reason::IdentityRequired, ..problem("problem-passkey") }
}

pub(super) fn broken(error: impl std::fmt::Display) -> Refusal {
    tracing::error!(%error, "a passkey ceremony failed");
    unavailable()
}
