//! The accounts of a deal: whether its holds fund it, what is due from each, and each party's share.
//!
//! Only amounts that have moved are stored. Everything that is due is derived from them here.

use rctp_wire::{
    noun::{self, HoldStatus, Repayment, Schedule},
    price::Price,
    settlement::{RepaymentDue, Settlement},
    time::Timestamp,
};

use super::{DealState, DisputeSource, Hold, TerminalState};
use crate::rules::MAX_COMMISSION_BASIS_POINTS;

/// How one hold's money is divided.
#[derive(Clone, Copy, Default)]
pub(super) struct Allocation {
    /// Whether none of the hold pays for the deal.
    pub(super) is_stray: bool,
    /// What the holder must release now.
    pub(super) release_due: Option<u64>,
    /// What the holder must refund now.
    pub(super) refund_due: Option<u64>,
    /// What has gone back to the buyer, or is set aside for them.
    buyer_share: u64,
}

/// How a gross amount divides between the buyer's partial refund, the commission and the seller.
#[derive(Clone, Copy)]
pub struct SellerProceeds {
    pub refund: u64,
    pub commission: u64,
    pub net: u64,
}

impl SellerProceeds {
    /// The commission is rounded down to a whole minor unit.
    pub fn compute(gross: u64, partial_refund: u64, commission_basis_points: u16) -> Self {
        let kept = gross.saturating_sub(partial_refund);
        let commission =
            u128::from(kept) * u128::from(commission_basis_points) / u128::from(MAX_COMMISSION_BASIS_POINTS);
        let commission = commission.min(kept.into()) as u64;
        Self { refund: gross - kept, commission, net: kept - commission }
    }
}

impl Hold {
    /// The amount that has been neither refunded nor charged back. It includes what was released.
    fn get_retained_amount(&self) -> u64 {
        self.amount.amount.saturating_sub(self.refunded + self.charged_back)
    }

    fn get_released_amount(&self) -> u64 {
        self.released.unwrap_or(0)
    }
}

impl DealState {
    pub(super) fn list_paying_holds(&self) -> impl Iterator<Item = &Hold> {
        self.holds.iter().filter(|hold| !hold.stray)
    }

    /// The sum of the holds in the deal's currency, stray ones included.
    pub fn sum_holds(&self) -> u64 {
        let in_currency = self.holds.iter().filter(|hold| hold.amount.currency == self.terms.price.currency);
        in_currency.map(|hold| hold.amount.amount).sum()
    }

    /// What the buyer has paid for the deal, without any overpayment. If the upstream stated no
    /// total, that is every hold up to and including the one that reached the price.
    pub fn get_payment(&self) -> u64 {
        let amounts = self.list_paying_holds().map(|hold| hold.amount.amount);
        match self.totals {
            Some(totals) => amounts.sum::<u64>().min(totals.total),
            None => {
                amounts.fold(0, |sum, amount| if sum < self.terms.price.amount { sum + amount } else { sum })
            }
        }
    }

    /// The part of the payment that a release or a split divides. Until the deal is funded, that is at most its deposit.
    pub(super) fn get_releasable_payment(&self) -> u64 {
        match self.listed.deposit {
            Some(deposit) if self.funded_at.is_none() => self.get_payment().min(deposit.amount),
            _ => self.get_payment(),
        }
    }

    /// Marks a live deal secured and funded once its holds reach the deposit and the amount required.
    pub(super) fn update_funding(&mut self, at: Timestamp) {
        if self.terminal.is_some() || self.funded_at.is_some() || self.list_paying_holds().next().is_none() {
            return;
        }
        let retained: u64 = self.list_paying_holds().map(Hold::get_retained_amount).sum();
        let price = self.terms.price.amount;
        let is_funded = retained >= self.totals.map_or(price, |totals| totals.total.min(price));
        let has_new_deposit =
            !self.is_secured && self.listed.deposit.is_some_and(|deposit| retained >= deposit.amount);
        if is_funded || has_new_deposit {
            self.is_secured = true;
            self.funded_at = is_funded.then_some(at);
            self.dispute.take_if(|source| *source == DisputeSource::OverduePayment);
        }
    }

    fn get_partial_refund(&self) -> u64 {
        match self.terminal {
            Some(TerminalState::Release { partial_refund }) => partial_refund,
            _ => 0,
        }
    }

    /// Whether the payment is released, or would be if the deal ended well.
    fn is_releasable(&self) -> bool {
        self.is_secured && self.terminal != Some(TerminalState::Refund)
    }

    fn get_release_total(&self) -> u64 {
        let payment = if self.is_releasable() { self.get_releasable_payment() } else { 0 };
        payment.saturating_sub(self.get_partial_refund())
    }

    /// Whether the holds exceed a total that may be older than they are.
    pub(super) fn has_unconfirmed_overpayment(&self) -> bool {
        let held: u64 = self.list_paying_holds().map(|hold| hold.amount.amount).sum();
        self.totals_unconfirmed && self.is_releasable() && held > self.get_payment()
    }

    /// Divides each hold, in the order of `holds`. The released amount is taken from the earliest
    /// holds, and whatever else they retain is the buyer's.
    pub(super) fn allocate_holds(&self) -> Vec<Allocation> {
        let payment = self.get_payment();
        let is_release_due = matches!(self.terminal, Some(TerminalState::Release { .. }));
        let defers_refunds =
            (self.terminal.is_none() && self.funded_at.is_none()) || self.has_unconfirmed_overpayment();
        let released: u64 = self.holds.iter().map(Hold::get_released_amount).sum();
        let mut unallocated = self.get_release_total().saturating_sub(released);
        // The seller is paid only on a `released`, so one is due even when no money is left to release.
        let retained: u64 = self.list_paying_holds().map(Hold::get_retained_amount).sum();
        let mut needs_empty_release =
            unallocated.min(retained) == 0 && self.holds.iter().all(|hold| hold.released.is_none());
        let mut earlier_holds_sum = None;

        let allocate_hold = |hold: &Hold| {
            let balance = hold.get_retained_amount().saturating_sub(hold.get_released_amount());
            let release = if hold.stray { 0 } else { balance.min(unallocated) };
            unallocated -= release;
            let refund = balance - release;
            let is_past_payment = earlier_holds_sum.is_some_and(|sum| sum >= payment)
                && release == 0
                && hold.released.is_none()
                && !defers_refunds;
            if !hold.stray {
                *earlier_holds_sum.get_or_insert(0) += hold.amount.amount - hold.charged_back;
            }
            let has_release = release > 0 || (!hold.stray && std::mem::take(&mut needs_empty_release));
            Allocation {
                is_stray: hold.stray || self.has_ended_unpaid() || is_past_payment,
                release_due: (is_release_due && has_release).then_some(release),
                refund_due: (refund > 0 && (hold.stray || !defers_refunds)).then_some(refund),
                buyer_share: hold.refunded + hold.charged_back + refund,
            }
        };
        self.holds.iter().map(allocate_hold).collect()
    }

    /// Whether a release or refund is due from a hold that pays for the deal.
    pub(super) fn has_unsettled_payment(&self) -> bool {
        let is_due = |allocation: &Allocation| allocation.release_due.or(allocation.refund_due).is_some();
        self.allocate_holds().iter().any(|allocation| !allocation.is_stray && is_due(allocation))
    }

    /// What the seller receives from a release, if the buyer gets `partial_refund` back. Commission
    /// is charged only on the part of the price that the seller keeps.
    pub fn compute_seller_proceeds(&self, partial_refund: u64) -> SellerProceeds {
        let price = self.terms.price.amount;
        let gross = if self.funded_at.is_some() { price } else { self.get_releasable_payment() };
        SellerProceeds::compute(gross, partial_refund, self.commission_basis_points)
    }

    /// The seller's share of the settlement. A repayment lowers it only once that is collected, so
    /// that a holder which pays this share on a release does not deduct the repayment twice.
    pub fn get_seller_share(&self) -> u64 {
        let proceeds = self.compute_seller_proceeds(self.get_partial_refund()).net;
        if self.is_releasable() {
            (proceeds + self.returned_to_seller).saturating_sub(self.repaid)
        } else {
            0
        }
    }

    /// The part of the seller's share that they have not agreed to repay.
    pub fn get_repayable_amount(&self) -> u64 {
        (self.get_seller_share() + self.repaid).saturating_sub(self.repayment_agreed)
    }

    fn get_buyer_share(&self) -> u64 {
        let allocations = self.holds.iter().zip(self.allocate_holds());
        let in_currency = allocations.filter(|(hold, _)| hold.amount.currency == self.terms.price.currency);
        in_currency.map(|(_, allocation)| allocation.buyer_share).sum::<u64>() + self.repaid_to_buyer
    }

    /// What chargebacks have taken from the money that is released.
    pub(super) fn get_chargeback_loss(&self) -> u64 {
        let buyer_share = self.get_buyer_share() - self.repaid_to_buyer;
        let charged_back = self.holds.iter().map(|hold| hold.charged_back).sum();
        (self.get_release_total() + buyer_share).saturating_sub(self.sum_holds()).min(charged_back)
    }

    /// The parts of a repayment of `amount` that cover a chargeback, and that go to the buyer. The
    /// buyer already has what was charged back, so the marketplace's loss is covered first.
    pub(super) fn divide_repayment(&self, amount: u64) -> (u64, u64) {
        let for_chargeback =
            amount.min(self.get_chargeback_loss().saturating_sub(self.repaid_for_chargeback));
        let unreturned_payment = self.sum_holds().saturating_sub(self.get_buyer_share());
        (for_chargeback, (amount - for_chargeback).min(unreturned_payment))
    }

    pub fn get_repayment_due(&self) -> Option<RepaymentDue> {
        let amount = self.repayment_agreed.checked_sub(self.repaid).filter(|amount| *amount > 0)?;
        let (_, to_buyer) = self.divide_repayment(amount);
        Some(RepaymentDue { amount: self.to_price(amount), to_buyer: self.to_price(to_buyer) })
    }

    pub fn get_repayment_status(&self) -> Option<Repayment> {
        let status = if self.repaid < self.repayment_agreed { Repayment::Due } else { Repayment::Made };
        (self.repayment_agreed > 0).then_some(status)
    }

    pub fn compute_settlement(&self) -> Settlement {
        let seller = self.get_seller_share().cast_signed();
        let buyer = self.get_buyer_share().cast_signed();
        let marketplace = self.sum_holds().cast_signed() - seller - buyer;
        Settlement { currency: self.terms.price.currency, seller, buyer, marketplace }
    }

    pub(super) fn has_chargeback(&self) -> bool {
        self.list_paying_holds().any(|hold| hold.charged_back > 0)
    }

    /// The holds as agents see them.
    pub fn describe_holds(&self) -> Vec<noun::Hold> {
        let describe_hold = |(hold, allocation): (&Hold, Allocation)| {
            let is_decided = self.terminal.is_some() || allocation.is_stray;
            let status = match allocation {
                Allocation { release_due: Some(_), .. } => HoldStatus::ReleaseDue,
                Allocation { refund_due: Some(_), .. } if is_decided => HoldStatus::RefundDue,
                _ if hold.released.is_some() => HoldStatus::Released,
                _ if is_decided && hold.get_retained_amount() == 0 => HoldStatus::Refunded,
                _ => HoldStatus::Held,
            };
            let to_price = |amount| Price { amount, ..hold.amount };
            noun::Hold {
                id: hold.id,
                holder: hold.holder.clone(),
                amount: hold.amount,
                schedule_id: hold.schedule.clone(),
                stray: allocation.is_stray,
                status,
                release_due: allocation.release_due.map(to_price),
                refund_due: allocation.refund_due.map(to_price),
                charged_back: (hold.charged_back > 0).then(|| to_price(hold.charged_back)),
            }
        };
        self.holds.iter().zip(self.allocate_holds()).map(describe_hold).collect()
    }

    /// The parts that the price is paid in: none, or a deposit and a balance.
    pub fn list_schedules(&self) -> Vec<Schedule> {
        let Some(deposit) = self.listed.deposit else { return Vec::new() };
        let balance = deposit.with_amount(self.terms.price.amount - deposit.amount);
        vec![
            Schedule { id: "deposit".into(), amount: deposit },
            Schedule { id: "balance".into(), amount: balance },
        ]
    }
}
