//! What comes signed inside a call: events and awards.

use rctp_policy::{
    call::{Observed, Request},
    party::Role,
};
use rctp_wire::{
    bidding::Award,
    decision::{Reason, Refusal},
    event::{Checkpoint, Event, Meaning},
    id::{DealId, RequestId},
    jws::{Claims, JwsError, Unverified},
    key::PublicKey,
    profile::ProfileUrl,
};

use super::writes::invalid;
use crate::Gateway;

impl Gateway {
    pub(super) async fn award(&self, request: RequestId, jws: String) -> Result<Request, Refusal> {
        let (unverified, award) = read_statement::<Award>(&jws, "$.award")?;
        self.check_audience(&award.aud, "$.award")?;
        if award.bid_id.request != request {
            return Err(invalid("$.award", "The award's bid_id must be of the request in the path.".into()));
        }
        let key = self.signer(&unverified, &award.iss).await?.jwk().clone();
        Ok(Request::Award(Box::new((award, jws, key))))
    }

    pub(super) async fn event(&self, deal: DealId, jws: String) -> Result<Box<Observed>, Refusal> {
        let (unverified, event) = read_statement::<Event>(&jws, "$.event")?;
        self.check_audience(&event.aud, "$.event")?;
        if event.deal_id != deal {
            return Err(invalid("$.event", "The event's deal_id must be the deal in the path.".into()));
        }
        let key = self.signer(&unverified, &event.iss).await?.jwk().clone();
        if event.meaning() == Meaning::Checkpoint(Checkpoint::FundsHeld)
            && self.engine.registry().has_role(&event.iss, Role::Holder, None)
        {
            self.refresh_totals(deal).await?;
        }
        Ok(Box::new(Observed { event, key, jws }))
    }

    /// The key in the issuer's profile that signed a statement.
    pub(crate) async fn signer(
        &self,
        jws: &Unverified<'_>,
        issuer: &ProfileUrl,
    ) -> Result<PublicKey, Refusal> {
        let forged = |error: JwsError| {
            let content = format!("The profile in iss did not sign this: {error}.");
            (Reason::NotTheObserver.because(content), matches!(error, JwsError::UnknownKey))
        };
        Ok(self
            .profiles
            .check(issuer, &self.engine.registry(), |profile| {
                jws.verify(&profile.keys).cloned().map_err(forged)
            })
            .await?
            .1)
    }

    pub(super) fn check_audience(&self, audience: &str, path: &str) -> Result<(), Refusal> {
        if audience.strip_suffix('/').unwrap_or(audience) == self.origin {
            return Ok(());
        }
        Err(invalid(path, format!("Its aud must be {}.", self.origin)))
    }
}

fn read_statement<'a, C: Claims>(jws: &'a str, path: &str) -> Result<(Unverified<'a>, C), Refusal> {
    let unverified = Unverified::parse(jws).and_then(|jws| jws.of_type(C::TYP)).map_err(unreadable(path))?;
    check_header(&unverified, path)?;
    let claims = unverified.claims().map_err(unreadable(path))?;
    Ok((unverified, claims))
}

pub(super) fn unreadable(path: &str) -> impl Fn(JwsError) -> Refusal {
    move |error| invalid(path, format!("Mend the JWS: {error}."))
}

/// A statement is stored as it was signed, so even its header may hold nothing but what is needed.
pub(super) fn check_header(jws: &Unverified<'_>, path: &str) -> Result<(), Refusal> {
    if jws.kid().is_none() || jws.header_names().count() != 3 {
        return Err(invalid(path, "The JWS's header must have alg, kid and typ, and nothing else.".into()));
    }
    Ok(())
}
