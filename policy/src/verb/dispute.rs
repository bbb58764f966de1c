//! When a deal goes wrong: `deal.arbitrate` and `deal.refund`.

use rctp_wire::{
    id::DealId,
    noun::{Nouns, Side},
    price::Price,
    record::{Content, EntryType},
};

use super::Needs;
use crate::{
    Reply, Viewer,
    deal::Input,
    tx::{Chain, Ruled, Tx, not_found},
};

impl Tx<'_> {
    pub(crate) fn file(&mut self, id: DealId, by: &Viewer) -> Ruled<Reply> {
        let deal = self.deal(id)?;
        self.note.side = Some(match by {
            _ if by.seller == Some(deal.seller) => Side::Seller,
            _ if by.is(&deal.buyer) => Side::Buyer,
            _ => return Err(not_found()),
        });
        self.chain = Some(Chain::Deal(id));
        self.arbitrate(id)?;
        Ok(Reply::Done(self.show_deal(id, by)?.into()))
    }

    /// Filing again with nothing new makes no second ruling.
    pub(crate) fn arbitrate(&mut self, id: DealId) -> Ruled<()> {
        let deal = self.deal(id)?;
        let ruling = deal.compute_ruling(self.now);
        let input = Input::Ruling { ruling, is_binding: self.rules.arbiters.built_in };
        if self.change_deal(id, self.now, input)? == deal {
            return Ok(());
        }
        self.record(
            Chain::Deal(id),
            EntryType::Ruling,
            Content { ruling: Some(ruling), ..Content::default() },
        )
    }

    pub(super) fn check_refund(&mut self, id: DealId, amount: Option<Price>) -> Ruled<Needs> {
        self.deal(id)?.plan_refund(amount)?;
        Ok(Needs::Nothing)
    }

    pub(super) fn refund(&mut self, id: DealId, amount: Option<Price>, viewer: &Viewer) -> Ruled<Nouns> {
        self.change_deal(id, self.now, Input::Refund(amount))?;
        self.note.amount = amount;
        Ok(self.show_deal(id, viewer)?.into())
    }
}
