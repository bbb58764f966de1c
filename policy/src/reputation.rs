//! What a deal makes public, and what decisions make of the counts: a seller's bands, and what a
//! listing can require of a buyer.

use std::sync::Arc;

use rctp_wire::{
    digest::Digest,
    id::SellerId,
    noun::DealStatus,
    reputation::{Milestone, Moved, Outcome, Parties, Reputation, Stage},
    request::Values,
};
use strum::VariantArray;

use crate::{
    row::{Buyer, Deal, Listing, QuoteRequest},
    state::AnyRow,
    tx::{Ruled, Tx},
};

/// A requirement that the gateway judges by itself, with no credential.
#[derive(Clone, Copy, strum::Display, strum::EnumString, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Requirement {
    HasBought,
    Reliable,
    /// The buyer's profile declares AP2, and the deal's checkout is completed only with a mandate.
    #[strum(serialize = "ap2_mandate")]
    Ap2Mandate,
}

impl Requirement {
    pub const ALL: &[Self] = Self::VARIANTS;
}

/// The lower ends of the bands, for counts and for rates in percent.
const COUNTS: [u64; 5] = [1, 5, 20, 100, 1000];
const RATES: [u64; 3] = [50, 80, 95];
/// The most that [`Tx::reputation_facts`] gives.
pub const MAX_FACTS: usize = 3 * COUNTS.len() + RATES.len() + 2;

/// `bidder` is shown to no one, and this does not lead back to it.
pub(crate) fn buyer_id(bidder: Digest) -> String {
    format!("buy_{}", Digest::of_all(&[b"buyer", &bidder.0]))
}

impl Tx<'_> {
    /// A party that has made no deal has counts of zero.
    pub fn reputation(&mut self, party: &str) -> Ruled<Arc<Reputation>> {
        Ok(self.find(Digest::of(party))?.unwrap_or_else(|| Arc::new(Reputation::of(party))))
    }

    pub(crate) fn meets(&mut self, requirement: &String, bidder: Digest, proven: &[String]) -> Ruled<bool> {
        match self.own_requirement(requirement) {
            Some(Requirement::HasBought) => Ok(self.reputation(&buyer_id(bidder))?.released > 0),
            Some(Requirement::Reliable) => {
                let (good, all) = self.reputation(&buyer_id(bidder))?.reliability();
                Ok(all >= 3 && good * 100 >= all * 90)
            }
            Some(Requirement::Ap2Mandate) | None => Ok(proven.contains(requirement)),
        }
    }

    pub(crate) fn how_to_meet(&self, requirement: &str) -> &'static str {
        match self.own_requirement(requirement) {
            Some(Requirement::Ap2Mandate) => {
                "declare UCP's AP2 extension in your profile, at your UCP version (dev.ucp.common.payment.ap2_mandate from 2026-08-25)"
            }
            Some(_) => "it is counted from your own deals under this buyer_ref",
            None => "send a credential that discloses it",
        }
    }

    fn own_requirement(&self, name: &str) -> Option<Requirement> {
        self.rules.namespace.local(name)?.parse().ok()
    }

    /// A seller's bands as facts for a credential. It has each band that they have passed, so that
    /// they can show the one that is asked for and no more.
    pub fn reputation_facts(&mut self, seller: SellerId) -> Ruled<Vec<String>> {
        let seller = self.reputation(&seller.to_string())?;
        let measures = [
            ("sales", seller.released, &COUNTS[..]),
            ("counterparties", seller.counterparties, &COUNTS),
            ("operators", seller.operators, &COUNTS),
            ("on_time", percent(seller.on_time()).unwrap_or(0), &RATES),
        ];
        let passed = measures.into_iter().flat_map(|(name, value, bands)| {
            bands.iter().filter(move |band| value >= **band).map(move |band| format!("{name}_{band}_plus"))
        });
        let faults =
            [("no_refunds", seller.count_refunds()), ("no_rulings_against", seller.count_adverse_rulings())];
        let clean = faults
            .into_iter()
            .filter(|(_, count)| *count == 0 && seller.released > 0)
            .map(|(name, _)| name.to_owned());
        Ok(passed.chain(clean).map(|fact| self.rules.namespace.name(fact)).collect())
    }

    pub(crate) fn counted_bands(&mut self, seller: SellerId) -> Ruled<Values> {
        let seller = self.reputation(&seller.to_string())?;
        let counts = [
            ("sales", seller.released),
            ("refunds", seller.count_refunds()),
            ("held", seller.held),
            ("rulings_against", seller.count_adverse_rulings()),
            ("counterparties", seller.counterparties),
            ("operators", seller.operators),
            ("related_deals", seller.same_operator.max(seller.same_owner)),
        ];
        let bands = counts
            .map(|(name, count)| (name, band(count, &COUNTS).map_or("0".into(), |band| format!("{band}+"))));
        let on_time = percent(seller.on_time()).map(|rate| {
            ("on_time", band(rate, &RATES).map_or("under 50%".into(), |band| format!("{band}%+")))
        });
        Ok(bands
            .into_iter()
            .chain(on_time)
            .map(|(name, band)| (self.rules.namespace.name(name), band.into()))
            .collect())
    }

    /// As they stand when the deal is made.
    pub(crate) fn parties(&self, listing: &Listing, buyer: &Buyer) -> Parties {
        let sides = [&listing.agent, &buyer.profile].map(|profile| self.registry.party(profile));
        let [seller_owner, buyer_owner] = sides.map(|party| party?.owner.as_ref());
        Parties {
            seller: listing.seller.to_string(),
            buyer: buyer_id(buyer.bidder),
            seller_operator: listing.operator,
            buyer_operator: buyer.operator,
            same_owner: seller_owner.is_some() && seller_owner == buyer_owner,
            test: sides.into_iter().flatten().any(|party| party.test),
        }
    }

    /// Like notices, they come from comparing each deal with what it was.
    pub(crate) fn milestones(&self) -> Vec<Milestone> {
        let mut milestones = Vec::new();
        for row in self.changed.values() {
            if let AnyRow::QuoteRequest(request) = row
                && self.before::<QuoteRequest>(request.id).is_some_and(|before| before.passed_up.is_none())
            {
                let stage = Stage::Ended { outcome: Outcome::NotAwarded, money: None, ruled: false };
                let deal = Digest::of(request.id.to_string());
                milestones.extend(request.passed_up.clone().map(|parties| Milestone {
                    deal,
                    parties,
                    stage,
                }));
            }
            let AnyRow::Deal(deal) = row else { continue };
            let before = self.before::<Deal>(deal.id).map(|before| before.stages()).unwrap_or_default();
            let new = deal
                .stages()
                .into_iter()
                .zip(before)
                .filter_map(|(now, before)| now.filter(|_| before.is_none()));
            milestones.extend(new.map(|stage| Milestone {
                deal: Digest::of(deal.id.to_string()),
                parties: deal.parties.clone(),
                stage,
            }));
        }
        milestones
    }
}

impl Deal {
    fn stages(&self) -> [Option<Stage>; 3] {
        let ended = |money| Some(Stage::Ended { outcome: self.outcome?, money, ruled: self.is_ruled });
        let ended = match self.get_status() {
            DealStatus::Released => ended(Some(Moved::Released)),
            DealStatus::Refunded => ended(Some(Moved::Refunded)),
            DealStatus::Lapsed | DealStatus::Cancelled => ended(None),
            _ => None,
        };
        [self.is_secured.then_some(Stage::Held), ended, (self.repaid > 0).then_some(Stage::Repaid)]
    }
}

fn band(value: u64, bands: &[u64]) -> Option<&u64> {
    bands.iter().rfind(|band| value >= **band)
}

fn percent((good, all): (u64, u64)) -> Option<u64> {
    (good * 100).checked_div(all)
}
