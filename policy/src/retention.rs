//! When working rows may be deleted. Records, listings and deals never are.

use rctp_wire::{
    noun::ApprovalStatus,
    time::{DAY, Timestamp},
};

use crate::{rules::Rules, state::AnyRow};

/// How long a working row is kept after its last change. It is at least the longest window of an offer budget.
pub const WORKING_ROW_RETENTION: i64 = 30 * DAY;

impl AnyRow {
    /// The time after which a row that is written at `now` may be deleted, or `None` if it must be kept.
    pub fn compute_deletion_time(&self, rules: &Rules, now: Timestamp) -> Option<Timestamp> {
        let extension = match self {
            Self::Offer(offer) if !offer.status.is_live() => 0,
            Self::Approval(approval) if approval.status != ApprovalStatus::Pending => 0,
            Self::Standing(standing) if !standing.lapsed => 0,
            Self::Question(_) => 0,
            // It holds the head of its record, which its live offers need in order to end.
            Self::Bidder(_) => rules.offer_expiry.max_seconds,
            _ => return None,
        };
        // Rounded up to a day, so that most updates leave the indexed column unchanged.
        let earliest = now.unix() + i64::from(extension) + WORKING_ROW_RETENTION;
        Some(Timestamp::from_unix((earliest / DAY + 1) * DAY))
    }
}
