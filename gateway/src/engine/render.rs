//! From the rules' replies and notices to bytes, with checkouts signed on the way.

use http::StatusCode;
use rctp_policy::{Notice, Reply, call::Op, row::KeptAnswer};
use rctp_wire::{
    UCP_VERSION,
    checkout::{CheckoutToken, Confirmation},
    decision::{Decision, Verdict},
    digest::Digest,
    id::DealId,
    jws::Claims,
    noun::{Deal, Nouns},
    time::Timestamp,
};
use serde::Serialize;

use super::Core;
use crate::store::{QueuedNotice, Result};

/// An answer's body: UCP's `ucp` member, and the members of `nouns`.
pub(crate) fn envelope(nouns: &impl Serialize) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct Ucp {
        version: &'static str,
        status: &'static str,
    }
    #[derive(Serialize)]
    struct Envelope<'a, T> {
        ucp: Ucp,
        #[serde(flatten)]
        nouns: &'a T,
    }
    serde_json::to_string(&Envelope { ucp: Ucp { version: UCP_VERSION, status: "success" }, nouns })
}

impl Core {
    pub(super) fn answer(
        &self,
        op: &Op,
        reply: &Reply,
        receipt: Option<String>,
        now: Timestamp,
    ) -> Result<Option<KeptAnswer>> {
        let Op::Agent { agent, request, .. } = op else { return Ok(None) };
        let body = |nouns: &Nouns| {
            Ok::<_, anyhow::Error>(envelope(&self.complete(nouns.clone(), Some(agent.key))?)?)
        };
        let (status, verdict, body) = match reply {
            Reply::Replay(memo) => return Ok(memo.answer.clone()),
            Reply::Done(nouns) => (StatusCode::OK, Verdict::Auto, body(nouns)?),
            Reply::Created(nouns) => (StatusCode::CREATED, Verdict::Auto, body(nouns)?),
            Reply::Checkout(_) => (StatusCode::OK, Verdict::Auto, String::new()),
            Reply::Refused(refusal) => (refusal.reason.status(), refusal.into(), refusal.body().to_string()),
            Reply::Asked(nouns) => {
                let approval =
                    nouns.approval.as_ref().ok_or_else(|| anyhow::anyhow!("an ask has no approval"))?;
                let verdict =
                    Verdict::Ask { approval_id: approval.id, expires_in: approval.expires_at - now };
                (StatusCode::ACCEPTED, verdict, body(nouns)?)
            }
        };
        let decision = Decision { verdict, action: Some(request.action()) };
        Ok(Some(KeptAnswer { status: status.as_u16(), decision, receipt, body }))
    }

    pub(super) fn queued(&self, notice: Notice, at: Timestamp) -> Result<QueuedNotice> {
        let nouns = self.complete(notice.nouns, notice.buyer_key)?;
        #[derive(Serialize)]
        struct Body {
            r#type: &'static str,
            at: Timestamp,
            #[serde(flatten)]
            nouns: Nouns,
        }
        Ok(QueuedNotice {
            to: notice.to,
            body: serde_json::to_string(&Body { r#type: notice.kind, at, nouns })?,
        })
    }

    /// The secret in the link to a deal's timeline.
    pub(crate) fn timeline_key(&self, deal: DealId) -> Digest {
        self.keys.hash("timeline", &[deal.to_string().as_bytes()])
    }

    pub(crate) fn link_timeline(&self, deal: &mut Deal) {
        deal.timeline_url =
            format!("{}/rctp/timelines/{}?key={}", self.origin, deal.id, self.timeline_key(deal.id));
    }

    /// Adds what needs the gateway's keys: a deal's link, and its checkout for this key of the buyer's.
    /// Any number of tokens may exist for a deal: it is the deal that can be redeemed only once.
    pub(crate) fn complete(&self, mut nouns: Nouns, key: Option<Digest>) -> anyhow::Result<Nouns> {
        let in_result = nouns.approval.as_mut().and_then(|approval| approval.result.as_mut()?.deal.as_mut());
        for deal in nouns.deal.iter_mut().chain(in_result) {
            self.link_timeline(deal);
            let (Some(checkout), Some(key)) = (&mut deal.checkout, key) else { continue };
            let token = CheckoutToken {
                iss: self.origin.clone(),
                deal_id: deal.id,
                listing_id: deal.listing_id,
                item_id: deal.item_id.clone(),
                deal_terms: deal.deal_terms.clone(),
                order: deal.order.clone(),
                cnf: Confirmation { jkt: key },
                nonce: self.keys.hash("checkout", &[deal.id.to_string().as_bytes()]),
                exp: checkout.expires_at.unix(),
            };
            checkout.token = token.sign(&self.keys.ring().signing)?;
        }
        Ok(nouns)
    }
}
