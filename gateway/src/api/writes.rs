//! From a POST to a call for the engine. Whatever needs the network, such as an observer's profile,
//! is settled here, before any lock is taken.

use axum::response::Response;
use http::HeaderMap;
use rctp_policy::{
    Reply,
    call::{NewListing, NewOffer, Once, Op, Request, Reveal, SellerVerb},
    row::{Grant, KeptAnswer},
    state::Stored,
};
use rctp_wire::{
    action::Action,
    decision::{Reason, Refusal},
    digest::Digest,
    header::IDEMPOTENCY_KEY,
    id::{DealId, ListingId, OfferId, QuestionId, Ulid},
    json,
    posted::Order,
    request::{self, Values},
};
use serde::de::DeserializeOwned;

use super::{Ids, Invocation};
use crate::{
    Gateway,
    identity::Caller,
    store::{Attachment, Content, unavailable},
};

const MAX_KEY: usize = 255;

pub(crate) fn idempotency_key(headers: &HeaderMap) -> Result<&[u8], Refusal> {
    let mut lines = headers.get_all(IDEMPOTENCY_KEY).into_iter();
    checked_key(lines.next().map(|key| key.as_bytes()).filter(|_| lines.next().is_none()))
}

pub(crate) fn checked_key(key: Option<&[u8]>) -> Result<&[u8], Refusal> {
    key.filter(|key| (1..=MAX_KEY).contains(&key.len())).ok_or_else(|| {
        Reason::InvalidRequest
            .because(format!("Send one Idempotency-Key of at most {MAX_KEY} characters, such as a UUID."))
    })
}

impl Gateway {
    pub(super) async fn write(
        &self,
        caller: &Caller,
        action: Action,
        call: Invocation<'_>,
    ) -> Result<Response, Refusal> {
        let (ids, body) = (&call.ids, call.body);
        let once = call.key.map(|key| Once {
            key: self.keys.hash("idempotency", &[caller.agent().profile.as_str().as_bytes(), key]),
            request: self.keys.hash("request", &[call.target.as_bytes(), body]),
        });
        let mut content = None;
        let request = match (self.request(caller, action, ids, body, &mut content).await, &once) {
            (Err(refusal), _) if refusal.reason == Reason::VerbForbidden => Err(refusal),
            (_, Err(refusal)) => Err(refusal.clone()),
            (request, _) => request,
        };
        let request = request.unwrap_or_else(|refusal| Request::Refused {
            action,
            subject: subject(ids, body),
            refusal,
        });
        Ok(Self::answer(self.decide(caller, request, once.ok(), content).await?.1))
    }

    pub(crate) async fn decide(
        &self,
        caller: &Caller,
        request: Request,
        once: Option<Once>,
        content: Option<Content>,
    ) -> Result<(Reply, KeptAnswer), Refusal> {
        let decided = self
            .engine
            .decide(
                Op::Agent { agent: caller.agent().clone(), request, once },
                content.map(Attachment::Content),
            )
            .await?;
        Ok((decided.reply, decided.answer.ok_or_else(unavailable)?))
    }

    async fn request(
        &self,
        caller: &Caller,
        action: Action,
        ids: &Ids,
        body: &[u8],
        content: &mut Option<Content>,
    ) -> Result<Request, Refusal> {
        let seller = |verb| self.seller_request(verb, None);
        let bare = |request| parse::<request::Empty>(body).map(|_| request);
        // The rare and large futures are boxed, so that every offer need not carry their size.
        match action {
            Action::ListingCreate => Box::pin(self.create_listing(caller, parse(body)?)).await,
            Action::ListingSetTerms => self
                .seller_request(SellerVerb::SetTerms(ids.get(0)), parse::<request::SetTerms>(body)?.prefill),
            Action::ListingReprice => {
                seller(SellerVerb::Reprice(ids.get(0), parse::<request::Reprice>(body)?.list_price))
            }
            Action::ListingAsk => {
                let fact = parse::<request::Ask>(body)?.fact;
                Ok(Request::Ask { listing: ids.get(0), bidder: self.bidder(caller, None), fact })
            }
            Action::ListingAnswerBuyer => {
                let question =
                    Some(ids.get::<QuestionId>(1)).filter(|question| question.listing == ids.get(0));
                seller(SellerVerb::Answer(
                    question.unwrap_or_default(),
                    parse::<request::AnswerBuyer>(body)?.value,
                ))
            }
            Action::ListingAttest => {
                Box::pin(self.attest(ids.get(0), parse::<request::Attest>(body)?.statement)).await
            }
            Action::ListingTake => self.purchase(caller, ids.get(0), parse(body)?).await.map(Request::Take),
            Action::MenuOrder => self.order(caller, ids.get(0), parse(body)?).await,
            Action::MenuBespoke => seller(SellerVerb::Bespoke(ids.get(0), parse(body)?)),
            Action::RequestCreate => self.ask_for_bids(caller, parse(body)?).await,
            Action::RequestAward => {
                Box::pin(self.award(ids.get(0), parse::<request::SubmitAward>(body)?.award)).await
            }
            Action::RequestCancel => bare(Request::Cancel(ids.get(0))),
            Action::BidCommit => {
                let request::Commit { listing_id, commitment } = parse(body)?;
                Ok(Request::Commit {
                    request: ids.get(0),
                    listing: listing_id.parse().unwrap_or_default(),
                    commitment,
                })
            }
            Action::BidReveal => {
                let request::Reveal { listing_id, price, salt } = parse(body)?;
                let listing = listing_id.parse().unwrap_or_default();
                seller(SellerVerb::Reveal(Box::new(Reveal { bid: ids.get(0), listing, price, salt })))
            }
            Action::OfferCreate => self.offer(caller, parse(body)?).await,
            Action::OfferCounter => {
                let request::Counter { deal_terms, expires_at } = parse(body)?;
                seller(SellerVerb::Counter { offer: ids.get(0), terms: deal_terms, expires_at })
            }
            Action::OfferAccept => bare(seller(SellerVerb::Accept(ids.get(0)))?),
            Action::OfferDecline => bare(Request::Decline(ids.get(0))),
            Action::OfferWithdraw => bare(Request::Withdraw(ids.get(0))),
            Action::DealCommitToShip => bare(seller(SellerVerb::CommitToShip(ids.get(0)))?),
            Action::DealDisclosePassport => bare(seller(SellerVerb::DisclosePassport(ids.get(0)))?),
            Action::DealAcceptDeposit => bare(seller(SellerVerb::AcceptDeposit(ids.get(0)))?),
            Action::DealRefund => seller(match parse::<request::Refund>(body)?.amount {
                Some(amount) => SellerVerb::RefundAmount(ids.get(0), amount),
                None => SellerVerb::Refund(ids.get(0)),
            }),
            Action::DealArbitrate => bare(Request::Arbitrate(ids.get(0))),
            Action::DealDeliver => {
                let delivery: request::Deliver = parse(body)?;
                let signed = Box::pin(self.event(ids.get(0), delivery.event)).await?;
                *content = Some(self.content(&signed, &delivery.content)?);
                Ok(Request::Deliver(signed))
            }
            Action::DealEvent => Box::pin(self.event(ids.get(0), parse::<request::SubmitEvent>(body)?.event))
                .await
                .map(Request::Event),
            _ => {
                Err(Reason::VerbForbidden
                    .because("No grant can allow this. The person must do it themselves."))
            }
        }
    }

    fn seller_request(&self, verb: SellerVerb, prefill: Option<Values>) -> Result<Request, Refusal> {
        let prefill = prefill.unwrap_or_default();
        // A new listing's id is ours, and no part of what was asked.
        let asked = match &verb {
            SellerVerb::Create(_, listing) => serde_json::to_vec(&(listing, &prefill)),
            verb => serde_json::to_vec(&(verb, &prefill)),
        };
        Ok(Request::Seller {
            fingerprint: self.keys.hash("ask", &[&asked.map_err(|_| unavailable())?]),
            verb,
            prefill,
        })
    }

    async fn create_listing(
        &self,
        caller: &Caller,
        body: request::CreateListing,
    ) -> Result<Request, Refusal> {
        let (agent, item_id) = (caller.agent(), body.item_id.map(|id| id.0));
        // A call that its grant does not allow is refused in stage 2, and must cause no lookup.
        let may_create =
            matches!(&agent.token, Some(Ok(token)) if token.verbs.contains(&Action::ListingCreate));
        if let Some(item_id) = item_id.as_ref().filter(|_| may_create) {
            let viewer = self.engine.read(agent.grant_id().map(Grant::key), |tx| tx.viewer(agent)).await?;
            self.check_item(item_id, viewer.seller.unwrap_or_default()).await?;
        }
        let items = body.posted.iter().flat_map(|post| post.items.iter().flatten());
        let list_price = body.list_price.or(items.map(|item| item.price).min_by_key(|price| price.amount));
        let listing = NewListing {
            title: body.title.0,
            description: body.description.map(|text| text.0).unwrap_or_default(),
            term_set: body.term_set,
            list_price: list_price.ok_or_else(|| {
                invalid("$.list_price", "Send a list_price, or for a menu its posted.items.".into())
            })?,
            posted: body.posted,
            item_id,
            facts: body.facts.unwrap_or_default(),
        };
        self.seller_request(SellerVerb::Create(ListingId(Ulid::generate()), Box::new(listing)), body.prefill)
    }

    async fn offer(&self, caller: &Caller, body: request::CreateOffer) -> Result<Request, Refusal> {
        let request::CreateOffer { deal_terms, buyer_ref, credentials, release_after_hours, .. } = body;
        let take = request::Take { deal_terms, buyer_ref, credentials, release_after_hours };
        Ok(Request::Offer(NewOffer {
            negotiation: body.negotiation_id.map(|id| id.parse().unwrap_or_default()),
            supersedes: body.supersedes.map(|id| id.parse().unwrap_or_default()),
            expires_at: body.expires_at,
            ..self.purchase(caller, body.listing_id.parse().unwrap_or_default(), take).await?
        }))
    }

    async fn order(
        &self,
        caller: &Caller,
        menu_id: ListingId,
        body: request::PlaceOrder,
    ) -> Result<Request, Refusal> {
        let request::PlaceOrder {
            deal_terms, buyer_ref, credentials, release_after_hours, brief_sha256, ..
        } = body;
        let take = request::Take { deal_terms, buyer_ref, credentials, release_after_hours };
        let order =
            Order { menu_id, sku: Some(body.sku), quantity: body.quantity.unwrap_or(1), brief_sha256 };
        Ok(Request::Order(self.purchase(caller, menu_id, take).await?, order))
    }

    async fn purchase(
        &self,
        caller: &Caller,
        listing: ListingId,
        body: request::Take,
    ) -> Result<NewOffer, Refusal> {
        let buyer_ref = body.buyer_ref.as_ref().map(|text| &*text.0);
        let (proven, doubts) = self.proven(caller, buyer_ref, &body.credentials.unwrap_or_default()).await?;
        Ok(NewOffer {
            listing,
            bidder: self.bidder(caller, buyer_ref),
            proven,
            doubts,
            terms: body.deal_terms,
            negotiation: None,
            supersedes: None,
            expires_at: None,
            release_after_hours: body.release_after_hours,
        })
    }

    async fn ask_for_bids(
        &self,
        caller: &Caller,
        request: Box<request::CreateRequest>,
    ) -> Result<Request, Refusal> {
        let buyer_ref = request.buyer_ref.as_ref().map(|text| &*text.0);
        let (proven, _) =
            self.proven(caller, buyer_ref, request.credentials.as_deref().unwrap_or_default()).await?;
        Ok(Request::Post { bidder: self.bidder(caller, buyer_ref), proven, request })
    }

    fn bidder(&self, caller: &Caller, buyer_ref: Option<&str>) -> Digest {
        self.keys.hash(
            "buyer",
            &[caller.agent().profile.as_str().as_bytes(), buyer_ref.unwrap_or_default().as_bytes()],
        )
    }
}

/// No body at all says the same as `{}`.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    Ok(json::read(if body.is_empty() { b"{}" } else { body })?)
}

/// The listing or deal that a call concerned, although it could not be read.
fn subject(ids: &Ids, body: &[u8]) -> DealId {
    let in_body = || json::read::<Values>(body).ok()?.get("listing_id")?.as_str()?.parse().ok();
    let named = [ids.get::<ListingId>(0), ids.get::<OfferId>(0).listing, ids.get::<DealId>(0).listing];
    let listing =
        named.into_iter().find(|id| *id != ListingId::default()).or_else(in_body).unwrap_or_default();
    DealId { listing, ..ids.get(0) }
}

pub(super) fn invalid(path: &str, content: String) -> Refusal {
    Reason::InvalidRequest.because(content).at(path)
}
