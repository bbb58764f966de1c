//! AP2: signing the checkouts that a buyer is shown, checking the mandate that pays one, and giving its receipt.

use std::sync::Arc;

use axum::{body::Body, response::Response};
use rctp_policy::{call::Authority, party::Role, row::SpentMandate};
use rctp_wire::{
    decision::{Reason, Refusal},
    digest::Digest,
    discovery::ProfileDocument,
    json,
    key::KeySet,
    mandate::{self, Ended, Expected, Mandate},
    profile::Profile,
};
use serde_json::{Value, json};

use super::{binding::Original, forget_body, read_whole, route::Route};
use crate::{Gateway, clock::real_time, identity::Caller, store::unavailable};

/// Whose profile entry the AP2 extension is, for a caller that declares it too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Offered {
    ByUpstream,
    ByGateway,
}

impl Route {
    pub(super) fn mandate(&self) -> Option<String> {
        let checkout: Value = json::read(&self.checkout).ok()?;
        checkout.pointer("/ap2/checkout_mandate")?.as_str().map(str::to_owned)
    }
}

impl Gateway {
    pub(super) async fn ap2_with(&self, caller: Option<&Caller>) -> Result<Option<Offered>, Refusal> {
        let Some(buyer) = caller.map(Caller::profile).filter(|buyer| buyer.speaks_ap2) else {
            return Ok(None);
        };
        let upstream = self.fetch_negotiated_profile(buyer).await?;
        // The upstream activates the extension only under a name that both profiles declare.
        let is_declared = upstream.is_some_and(|upstream| {
            buyer.ap2_capability_names.iter().any(|name| upstream.has_capability(name))
        });
        Ok(if is_declared {
            Some(Offered::ByUpstream)
        } else {
            self.config.discovery.is_ap2_advertised().then_some(Offered::ByGateway)
        })
    }

    /// The upstream's profile for the buyer's UCP version, or its current profile if it has none for that version.
    async fn fetch_negotiated_profile(
        &self,
        buyer: &Profile,
    ) -> Result<Option<Arc<ProfileDocument>>, Refusal> {
        match self.fetch_upstream_profile_for(buyer.ucp_version.as_deref().unwrap_or_default()).await? {
            None => self.fetch_upstream_profile().await,
            profile => Ok(profile),
        }
    }

    /// `current` is the session as the upstream has it now.
    pub(super) async fn authority(
        &self,
        route: &Route,
        current: &[u8],
        caller: &Caller,
    ) -> Result<Authority, Refusal> {
        let (text, session) = (route.mandate().ok_or_else(mandate::required)?, json::read::<Value>(current)?);
        // The mandate is parsed again to verify it, so that its trees are not held during a fetch.
        let issuer = Mandate::parse(&text)?.issuer();
        let upstream = self.fetch_negotiated_profile(caller.profile()).await?;
        let upstream_keys =
            upstream.map(|profile| KeySet::from_jwks(&profile.list_keys())).unwrap_or_default();
        let merchant_keys = [&self.keys.ring().current.clone(), &upstream_keys];
        let expected = Expected {
            origin: &self.origin,
            merchant_keys: &merchant_keys,
            session: &session,
            now: real_time(),
        };

        // A person's own credential comes from an issuer that the marketplace trusts. Otherwise the platform vouches.
        let issuer = issuer.filter(|issuer| self.engine.registry().has_role(issuer, Role::Attester, None));
        let issuer = issuer.as_ref().unwrap_or(&caller.agent().profile);
        let verify = |profile: &Profile| {
            Mandate::parse(&text)
                .and_then(|mandate| mandate.verify(&profile.keys, expected))
                .map_err(|refusal| (refusal.clone(), refusal.reason == Reason::AgentMissingKey))
        };
        let registry = self.engine.registry();
        let (_, id) =
            caller.admission().release_while_waiting(self.profiles.check(issuer, &registry, verify)).await?;
        let session = Digest::of(route.session.as_deref().unwrap_or_default());
        Ok(Authority(SpentMandate { id, session }, mandate::reference(&text)))
    }

    /// Adds to an answer's `ap2` what the upstream has not: the signature on a checkout, and a mandate's receipt.
    pub(super) async fn with_ap2(
        &self,
        response: Response,
        mandate: Option<String>,
    ) -> Result<Response, Refusal> {
        let (mut head, bytes) = read_whole(response).await?.into_parts();
        let Ok(mut body) = json::read::<Value>(&bytes) else {
            return Ok(Response::from_parts(head, bytes.into()));
        };
        let text = |pointer| body.pointer(pointer).and_then(Value::as_str);
        let (key, mut added) = (self.keys.ring().signing.clone(), Vec::new());
        if head.status.is_success() && text("/id").is_some() && text("/ap2/merchant_authorization").is_none()
        {
            added.push(("merchant_authorization", mandate::authorize(&body, &key)));
        }
        let refused = text("/messages/0/code")
            .filter(|code| matches!(head.status.as_u16(), 400 | 403 | 409) && !code.is_empty());
        let ended = match (text("/status"), refused) {
            (Some("completed"), _) => text("/order/id").or(text("/id")).map(Ended::Ordered),
            (_, code) => code.map(|code| Ended::Refused(code, text("/messages/0/content").unwrap_or(code))),
        };
        if let (Some(mandate), Some(ended), None) = (mandate, ended, text("/ap2/checkout_receipt")) {
            added.push((
                "checkout_receipt",
                mandate::receipt(&self.origin, &mandate, ended, real_time(), &key),
            ));
        }
        if added.is_empty() {
            return Ok(Response::from_parts(head, bytes.into()));
        }
        let mut ap2 = body.get("ap2").and_then(Value::as_object).cloned().unwrap_or_default();
        for (name, signed) in added {
            ap2.insert(name.into(), json!(signed.map_err(|_| unavailable())?));
        }
        body.as_object_mut().map(|members| members.insert("ap2".into(), ap2.into()));
        forget_body(&mut head.headers);
        head.extensions.remove::<Original>();
        Ok(Response::from_parts(head, Body::from(body.to_string())))
    }
}
