//! What the marketplace's staff can do to a deal. Repeating an act changes nothing.

use rctp_wire::{decision::Refusal, time::Timestamp};

use super::{CheckoutPhase, DealState, DisputeSource, EndCause, TerminalState, create_condition_error};

/// Its serialized name is the record entry's `outcome`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum StaffAct {
    #[strum(serialize = "frozen")]
    Freeze,
    #[strum(serialize = "unfrozen")]
    Unfreeze,
    #[strum(serialize = "disputed")]
    Dispute,
    #[strum(serialize = "cancelled")]
    Cancel,
    /// Treats the checkout session as ended, whatever the upstream says.
    #[strum(serialize = "checkout_ended")]
    EndCheckout,
    /// Writes off the repayment that the holder has not collected.
    #[strum(serialize = "repayment_waived")]
    WaiveRepayment,
}

impl DealState {
    pub(super) fn apply_staff_act(&mut self, act: StaffAct, at: Timestamp) -> Result<(), Refusal> {
        match act {
            StaffAct::Freeze => self.is_frozen = true,
            StaffAct::Unfreeze => self.is_frozen = false,
            StaffAct::Dispute if !self.is_secured => {
                let status = self.get_status();
                return Err(create_condition_error(format!(
                    "The deal is {status}, so there is no payment to dispute. To end an unpaid deal, cancel it."
                )));
            }
            StaffAct::Dispute => {
                self.reopen_deal(self.has_started_settlement)?;
                self.dispute = Some(DisputeSource::Marketplace);
            }
            StaffAct::Cancel if self.has_ended_unpaid() || self.terminal == Some(TerminalState::Refund) => {}
            StaffAct::Cancel => {
                // The refunded part of a split would be refunded anyway.
                self.reopen_deal(self.holds.iter().any(|hold| hold.released.is_some()))?;
                self.end_deal(TerminalState::Refund, EndCause::StaffCancellation, at);
            }
            StaffAct::EndCheckout => {
                if self.terminal.is_none() && !self.is_secured {
                    self.end_deal(TerminalState::Cancelled, EndCause::StaffCancellation, at);
                }
                if self.checkout != CheckoutPhase::Completed {
                    self.checkout = CheckoutPhase::Canceled;
                }
                self.totals_unconfirmed = false;
            }
            StaffAct::WaiveRepayment => self.repayment_agreed = self.repaid,
        }
        Ok(())
    }

    /// Withdraws a release or refund that is due. The holder moves money only when it is authorized,
    /// so this is safe unless it `has_moved_money` that the new ending may not give to the same party.
    fn reopen_deal(&mut self, has_moved_money: bool) -> Result<(), Refusal> {
        let obstacle = match self.terminal {
            None => return Ok(()),
            Some(_) if has_moved_money || self.is_settled => "The holder has already moved money",
            Some(_) if !self.is_frozen => "To overturn that, freeze the deal first",
            Some(_) => {
                self.terminal = None;
                self.outcome = None;
                self.is_ruled = false;
                self.repayment_agreed = 0;
                return Ok(());
            }
        };
        Err(create_condition_error(format!("The deal is {}. {obstacle}.", self.get_status())))
    }
}
