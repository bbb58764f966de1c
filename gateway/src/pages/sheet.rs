//! What a verb will do, laid out for its seller: the same whether their agent asks or they act in person.

use std::sync::Arc;

use axum::response::IntoResponse;
use http::StatusCode;
use rctp_policy::{
    MINUTES_TO_TAKE, Ruled, Tx,
    call::SellerVerb,
    deal::{RefundEffect, SellerProceeds},
    row::{Listing, Menu, Question, QuoteRequest},
    state::Stored,
    terms::{Setting, SignedTerms},
};
use rctp_wire::{
    decision::{Reason, Refusal},
    digest::Digest,
    id::ListingId,
    noun::ListingStatus,
    posted::PostedFormat,
    price::Price,
    request::Values,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Posted,
    passkey::Intent,
    session::Seller,
    terms_form::{Faults, TermsForm},
    view::{Form, Page, Shown, Weight, not_found},
};
use crate::keys::random;

/// Terms that the seller has read back. They travel only inside a sealed ticket.
#[derive(Serialize, Deserialize)]
pub(super) struct ReviewedTerms {
    values: Values,
    salt: Digest,
}

impl From<&SignedTerms> for ReviewedTerms {
    fn from(signed: &SignedTerms) -> Self {
        Self { values: signed.terms.open_for_seller().clone(), salt: signed.salt }
    }
}

#[derive(Clone)]
pub(super) struct Sheet {
    pub(super) verb: SellerVerb,
    pub(super) listing: Arc<Listing>,
    pub(super) amount: Option<Price>,
    /// Where the amount stands against the floor, if it is compared with it. `Err` if it is under.
    pub(super) standing: Option<Result<String, String>>,
    details: Vec<(String, String)>,
    /// The id of the question's string. Its effect's id adds `-effect`.
    question_id: String,
}

impl Seller {
    /// Another seller's listing does not exist.
    pub(super) fn own(&self, tx: &mut Tx<'_>, id: ListingId) -> Ruled<Arc<Listing>> {
        Some(tx.listing(id)?).filter(|listing| listing.seller == self.id).ok_or_else(|| not_found().into())
    }

    pub(super) async fn listing(&self, id: ListingId) -> Result<Arc<Listing>, Refusal> {
        self.gateway.engine.read([Listing::key(id)], |tx| self.own(tx, id)).await
    }

    pub(super) fn sheet(&self, tx: &mut Tx<'_>, verb: &SellerVerb) -> Ruled<Sheet> {
        let (site, listing, mut page) = (self.site(), self.own(tx, verb.listing())?, Page::default());
        let set = tx.term_set(&listing.term_set)?;
        page.detail(site.say("item"), &listing.title);
        if listing.format() != Some(PostedFormat::Menu) {
            page.detail(site.say("list-price"), listing.list_price);
        }
        let mut question_id = format!("ask-{}", verb.action());
        let amount = match verb {
            SellerVerb::Create(..) | SellerVerb::SetTerms(_) => {
                page.details.extend(
                    (!listing.description.is_empty())
                        .then(|| (site.say("description"), listing.description.clone())),
                );
                page.details.extend(listing.facts.iter().map(|(fact, value)| site.fact(set, fact, value)));
                site.posted(&mut page, &listing, tx.find::<Menu>(listing.id)?.as_deref());
                None
            }
            SellerVerb::Reprice(_, price) => Some(*price),
            SellerVerb::Bespoke(_, job) => {
                page.detail(site.say("job"), &job.title.0);
                page.detail(site.say("posted-for"), &job.to);
                page.detail(
                    site.say("job-lasts"),
                    say!(site, "minutes", minutes = job.minutes.unwrap_or(MINUTES_TO_TAKE)),
                );
                Some(job.price)
            }
            SellerVerb::Reveal(reveal) => {
                let terms = &tx.find::<QuoteRequest>(reveal.bid.request)?.ok_or_else(not_found)?.terms;
                page.detail(site.say("bid-highest"), terms.max_price);
                page.detail(site.say("bid-decided"), site.say(&format!("format-{}", terms.format)));
                page.detail(site.say("bid-stands"), site.time(terms.award_by.unwrap_or(terms.reveal_by)));
                site.purchase(&mut page, &terms.at(reveal.price), terms.release_after_hours);
                Some(reveal.price)
            }
            SellerVerb::Answer(question, value) => {
                let fact =
                    tx.find::<Question>(*question)?.map(|question| question.fact.clone()).unwrap_or_default();
                page.details.extend(
                    value.as_ref().or(listing.facts.get(&fact)).map(|value| site.fact(set, &fact, value)),
                );
                None
            }
            SellerVerb::Counter { offer, terms, .. } => {
                page.detail(site.say("their-offer"), tx.offer(*offer)?.terms.price);
                site.choices(&mut page, terms);
                Some(terms.price)
            }
            SellerVerb::Accept(offer) => {
                let offer = tx.offer(*offer)?;
                site.purchase(&mut page, &offer.terms, offer.release_after_hours);
                Some(offer.terms.price)
            }
            SellerVerb::CommitToShip(deal)
            | SellerVerb::DisclosePassport(deal)
            | SellerVerb::AcceptDeposit(deal)
            | SellerVerb::Refund(deal)
            | SellerVerb::RefundAmount(deal, _) => {
                let deal = tx.deal(*deal)?;
                page.detail(site.say("agreed-price"), deal.terms.price);
                site.choices(&mut page, &deal.terms);
                match verb {
                    SellerVerb::AcceptDeposit(_) => deal.listed.deposit,
                    SellerVerb::Refund(_) | SellerVerb::RefundAmount(..) => {
                        match deal.plan_refund(verb.get_refund_amount()) {
                            Ok(RefundEffect::Offer(amount)) => {
                                question_id = "ask-refund-offer".into();
                                page.detail(
                                    site.say("seller-share-if-taken"),
                                    deal.to_price(deal.compute_seller_proceeds(amount).net),
                                );
                                Some(deal.to_price(amount))
                            }
                            Ok(RefundEffect::Repayment(amount)) => {
                                question_id = "ask-refund-repay".into();
                                Some(deal.to_price(amount))
                            }
                            Ok(RefundEffect::FullRefund) => Some(deal.to_price(deal.get_seller_share())),
                            Err(_) => verb.get_refund_amount(),
                        }
                    }
                    _ => None,
                }
            }
        };
        let compared = amount.zip(listing.private.as_ref()).filter(|_| verb.deal().is_none());
        let commission_basis_points = self.gateway.engine.rules.market.commission_basis_points;
        if let Some(price) = amount.filter(|_| verb.deal().is_none() && commission_basis_points > 0) {
            let proceeds = SellerProceeds::compute(price.amount, 0, commission_basis_points);
            page.detail(site.say("commission"), price.with_amount(proceeds.commission));
            page.detail(site.say("seller-share"), price.with_amount(proceeds.net));
        }
        let standing = compared.map(|(price, private)| site.standing(price, private));
        Ok(Sheet { verb: verb.clone(), amount, standing, details: page.details, question_id, listing })
    }

    /// Shows what a posted form will do, with the button that signs it.
    pub(super) async fn review_in_person(&self, verb: SellerVerb, about: Value, posted: &Posted) -> Shown {
        let sheet =
            self.gateway.engine.read([Listing::key(verb.listing())], |tx| self.sheet(tx, &verb)).await?;
        let mut page = sheet.question(self);
        let buttons = self.buttons(&page, about).await?;
        let label = self.site().say("ask-approve");
        page.ceremonies.push(buttons.make("approve", label, Weight::Main, Intent::InPerson(verb, None))?);
        page.to_edit.clone_from(&posted.0);
        Ok(page.into_response())
    }

    /// Terms that come back in a ticket, checked again as things now stand.
    pub(super) async fn signed(
        &self,
        id: ListingId,
        reviewed: Option<ReviewedTerms>,
    ) -> Result<Option<SignedTerms>, Refusal> {
        let Some(ReviewedTerms { values, salt }) = reviewed else { return Ok(None) };
        let listing = self.listing(id).await?;
        // The marketplace may have sold its item while the ask waited.
        if listing.status == ListingStatus::Draft && listing.item_id != id.to_string() {
            self.gateway.check_item(&listing.item_id, self.id).await?;
        }
        let form = self.terms_form(&listing, None)?;
        let terms =
            form.set.check(&values, form.setting).map_err(|_| Reason::InvalidDealTerms.because(""))?;
        let same_title_listing = match listing.status {
            ListingStatus::Draft => self.gateway.store.find_same_title_listing(&listing).await?,
            _ => None,
        };
        Ok(Some(SignedTerms { terms, salt, same_title_listing }))
    }

    pub(super) fn terms_form<'a>(
        &'a self,
        listing: &'a Listing,
        prefill: Option<&'a Values>,
    ) -> Result<TermsForm<'a>, Refusal> {
        let rules = &self.gateway.engine.rules;
        let setting =
            Setting { market: &rules.market, list_price: listing.list_price, now: self.gateway.clock.now() };
        Ok(TermsForm {
            site: self.site(),
            set: rules.term_sets.get(&listing.term_set).ok_or_else(not_found)?,
            setting,
            listing,
            prefill,
        })
    }
}

impl Sheet {
    pub(super) fn has_terms(&self) -> bool {
        matches!(self.verb, SellerVerb::Create(..) | SellerVerb::SetTerms(_))
    }

    pub(super) fn is_under_floor(&self) -> bool {
        matches!(self.standing, Some(Err(_)))
    }

    /// For a page on which the floor changes.
    pub(super) fn without_standing(&self) -> Self {
        Self { standing: None, ..self.clone() }
    }

    pub(super) fn page(&self, seller: &Seller, title: String) -> Page {
        Page {
            details: self.details.clone(),
            amount: self.amount.map(|price| (price, String::new())),
            ..seller.page(title)
        }
    }

    /// The question, what a yes will do, and where the price stands against the floor.
    pub(super) fn question(&self, seller: &Seller) -> Page {
        let (site, question_id) = (seller.site(), &self.question_id);
        let mut page = self.page(seller, site.say(question_id));
        match (self.standing.clone(), &mut page.amount) {
            (Some(Err(under)), _) => page.warnings.push(under),
            (standing, amount) => {
                let format = self.listing.format();
                let in_format =
                    format.and_then(|format| site.find(&format!("{question_id}-effect-{format}"), &[]));
                page.lead.push(in_format.unwrap_or_else(|| site.say(&format!("{question_id}-effect"))));
                amount.iter_mut().for_each(|(_, caption)| {
                    *caption = standing.clone().and_then(Result::ok).unwrap_or_default()
                });
            }
        }
        page
    }

    /// The question with the terms form. With `posted`, that is shown again with what was wrong.
    pub(super) fn terms_question(
        &self,
        seller: &Seller,
        form: &TermsForm<'_>,
        posted: Option<(&Posted, &Faults)>,
    ) -> Page {
        let mut page = self.question(seller);
        let suggested =
            form.set.term("floor").and_then(|floor| form.suggested(floor)).filter(|_| posted.is_none());
        page.warnings.extend(form.low_floor_warning(suggested.as_ref()));
        page.form =
            Some(Form { fields: form.fields(posted), submit: seller.site().say("continue"), deny: None });
        page
    }

    /// Shows posted terms back as they were understood, with the button that signs them.
    pub(super) async fn review_terms(
        &self,
        seller: &Seller,
        form: &TermsForm<'_>,
        (posted, subject): (&Posted, Value),
        intent: impl FnOnce(ReviewedTerms) -> Intent,
    ) -> Shown {
        if posted.wants_editing() {
            return Ok(self.terms_question(seller, form, Some((posted, &Faults::new()))).into_response());
        }
        let signed = match form.read(posted) {
            Ok(terms) => SignedTerms { terms, salt: random(), same_title_listing: None },
            Err(faults) => {
                let again = self.terms_question(seller, form, Some((posted, &faults)));
                return Ok((StatusCode::UNPROCESSABLE_ENTITY, again).into_response());
            }
        };
        let (site, values) = (seller.site(), signed.terms.open_for_seller());
        let mut page = self.page(seller, site.say("check-and-confirm"));
        let buttons = seller
            .buttons(&page, json!({"subject": subject, "terms_commitment": signed.commitment()?}))
            .await?;
        let intent = intent(ReviewedTerms::from(&signed));
        page.ceremonies.push(buttons.make("approve", site.say("ask-approve"), Weight::Main, intent)?);
        let floor = values.get("floor").and_then(|floor| Price::deserialize(floor).ok());
        page.amount = floor.zip(form.set.term("floor").map(|term| site.term_label(term)));
        page.warnings.extend(form.low_floor_warning(values.get("floor")));
        page.details.extend(site.terms(form.set, values));
        page.to_edit.clone_from(&posted.0);
        Ok(page.into_response())
    }
}
