//! A holder's books for one deal. They record only what the holder was authorized to move, and
//! share no code with the rules' ledger.

use rctp_wire::noun::{Deal, DealStatus};
use serde_json::Value;

#[derive(Debug, Default)]
pub(crate) struct Bank {
    pub(crate) price: u64,
    pub(crate) deposit: Option<u64>,
    pub(crate) commission_basis_points: u64,
    /// The checkout's total, if the upstream stated one.
    pub(crate) total: Option<u64>,
    pub(crate) accounts: Vec<Account>,
    /// What the seller offers, and what the buyer or a ruling made of it.
    pub(crate) offer: u64,
    pub(crate) partial_refund: u64,
    pub(crate) repayment_agreed: u64,
    pub(crate) repaid: u64,
    /// The part of `repaid` that reversed chargebacks gave back.
    pub(crate) returned_to_seller: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Account {
    pub(crate) amount: u64,
    pub(crate) is_stray: bool,
    pub(crate) released: u64,
    pub(crate) refunded: u64,
    pub(crate) charged_back: u64,
}

impl Bank {
    fn sum_paying(&self, get_amount: impl Fn(&Account) -> u64) -> u64 {
        self.accounts.iter().filter(|account| !account.is_stray).map(get_amount).sum()
    }

    /// Whether the holds, net of chargebacks, reach `amount`, or the total if that is less.
    pub(crate) fn covers_amount(&self, amount: u64) -> bool {
        let retained =
            self.sum_paying(|account| account.amount.saturating_sub(account.charged_back + account.refunded));
        self.accounts.iter().any(|account| !account.is_stray)
            && retained >= amount.min(self.total.unwrap_or(amount))
    }

    pub(crate) fn get_payment(&self) -> u64 {
        let mut sums = self.accounts.iter().filter(|account| !account.is_stray).scan(0, |sum, account| {
            *sum += account.amount;
            Some(*sum)
        });
        let cap = self.total.or_else(|| sums.find(|sum| *sum >= self.price));
        self.sum_paying(|account| account.amount).min(cap.unwrap_or(u64::MAX))
    }

    /// What a release or a split divides.
    pub(crate) fn get_releasable_payment(&self, is_funded: bool) -> u64 {
        self.get_payment().min(self.deposit.filter(|_| !is_funded).unwrap_or(u64::MAX))
    }

    /// The seller's share of a release.
    pub(crate) fn get_seller_share(&self, is_funded: bool) -> u64 {
        let gross = if is_funded { self.price } else { self.get_releasable_payment(false) };
        let kept = gross.saturating_sub(self.partial_refund);
        kept - kept * self.commission_basis_points / 10_000 + self.returned_to_seller - self.repaid
    }

    /// Books a holder's event that got `auto`. `before` is the deal as the holder last saw it.
    pub(crate) fn book_event(&mut self, claims: &Value, before: &Deal) -> Result<(), String> {
        let event_type = claims["type"].as_str().unwrap().trim_start_matches("example.market:");
        let amount = claims["amount"]["amount"].as_u64();
        if before.frozen && matches!(event_type, "released" | "refund" | "repaid") {
            return Err("a frozen deal was settled".into());
        }
        if event_type == "repaid" {
            self.repaid += amount.unwrap();
            return if self.repaid <= self.repayment_agreed {
                Ok(())
            } else {
                Err("the seller repaid too much".into())
            };
        }
        for (account, hold) in self.accounts.iter_mut().zip(&before.holds) {
            let is_named = claims.get("hold").map_or(!hold.stray, |id| *id == hold.id.to_string());
            let balance =
                account.amount.saturating_sub(account.released + account.refunded + account.charged_back);
            // A holder that names no amount moves the whole of each hold that it has not touched.
            let is_untouched = account.released == 0 && account.refunded < account.amount;
            let moved = amount.unwrap_or(if is_untouched { account.amount } else { 0 });
            match event_type {
                _ if !is_named => {}
                "released" | "refund" if moved > balance => {
                    return Err("the holder was told to move money that it does not have".into());
                }
                "released" => account.released += moved,
                "refund" => account.refunded += moved,
                "chargeback" => account.charged_back += moved,
                _ => account.charged_back -= moved,
            }
        }
        Ok(())
    }

    /// Checks `deal.settlement` against the books. `is_releasable` is whether the seller is to be paid.
    pub(crate) fn check_settlement(
        &self,
        deal: &Deal,
        is_releasable: bool,
        is_funded: bool,
    ) -> Result<(), String> {
        let settlement = deal.settlement.unwrap();
        let held: u64 = self.accounts.iter().map(|account| account.amount).sum();
        let returned: u64 = self.accounts.iter().map(|account| account.refunded + account.charged_back).sum();
        let released: u64 = self.accounts.iter().map(|account| account.released).sum();
        let has_chargeback = self.accounts.iter().any(|account| account.charged_back > 0);
        let seller = if is_releasable { self.get_seller_share(is_funded) } else { 0 };
        let kept = if is_releasable {
            self.get_releasable_payment(is_funded).saturating_sub(self.partial_refund).max(released)
        } else {
            0
        };
        let buyer = (held - kept).max(returned);
        let is_closed =
            deal.next.is_none() && matches!(deal.status, DealStatus::Released | DealStatus::Refunded);
        let problem = if settlement.sum_shares() != i128::from(held) {
            "the shares do not sum to what is held"
        } else if settlement.seller != seller.cast_signed() {
            "the seller's share is wrong"
        } else if !has_chargeback && self.repaid == 0 && settlement.buyer != buyer.cast_signed() {
            "the buyer's share is wrong"
        } else if settlement.buyer < returned.cast_signed()
            || (!has_chargeback && settlement.buyer > held.cast_signed())
        {
            "the buyer's share is out of range"
        } else if is_closed && !has_chargeback && released + returned != held {
            "money is left with the holder of a closed deal"
        } else {
            return Ok(());
        };
        Err(format!("{problem}: {settlement}"))
    }
}
