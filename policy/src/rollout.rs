//! The marketplace's switches. They stop what would start something, and never an open deal.

use rctp_wire::{action::Action, decision::Reason, id::SellerId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    row::Seller,
    tx::{Ruled, Tx, refuse},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rollout {
    /// No new listing, offer, counter, order, request or bid is taken.
    pub paused: bool,
    /// Only chosen sellers may connect an agent or list an item.
    pub chosen_sellers_only: bool,
}

impl Tx<'_> {
    pub(crate) fn check_rollout(&mut self, action: Action, seller: Option<SellerId>) -> Ruled<()> {
        let starts_something = matches!(
            action,
            Action::ListingCreate
                | Action::OfferCreate
                | Action::OfferCounter
                | Action::ListingTake
                | Action::MenuOrder
                | Action::MenuBespoke
                | Action::RequestCreate
                | Action::BidCommit
        );
        if starts_something && self.registry.rollout.paused {
            let content = "The marketplace takes no new listings or offers for now. Open deals go on.";
            return Err(Reason::TradingPaused.because(content).retry_after(300).into());
        }
        seller.filter(|_| action == Action::ListingCreate).map_or(Ok(()), |seller| self.check_chosen(seller))
    }

    /// Whether the marketplace lets agents sell for this seller.
    pub fn check_chosen(&mut self, seller: SellerId) -> Ruled<()> {
        if self.registry.rollout.chosen_sellers_only
            && !self.find::<Seller>(seller)?.is_some_and(|seller| seller.is_chosen)
        {
            return refuse(
                Reason::SellerNotChosen,
                "The marketplace does not offer agents to this seller yet.",
            );
        }
        Ok(())
    }
}
