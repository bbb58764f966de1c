use rctp_wire::{
    action::Action,
    id::{ApprovalId, GrantId, ListingId, SellerId},
    noun::{ApprovalStatus, Nouns},
    profile::ProfileUrl,
    request::Values,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::{
    call::SellerVerb,
    state::{Index, Row, Secret},
};

/// An ask.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    pub id: ApprovalId,
    pub seller: SellerId,
    /// The call that was answered `ask`.
    pub action: Action,
    pub asker: ProfileUrl,
    pub asker_domain: String,
    /// A buyer's agent has none.
    pub grant: Option<GrantId>,
    /// What approving it does.
    pub verb: SellerVerb,
    /// For an ask by the floor guard, the listing's epoch when it was made.
    pub guard: Option<u32>,
    pub status: ApprovalStatus,
    pub expires_at: Timestamp,
    pub result: Option<Nouns>,
    #[serde(skip)]
    pub(crate) unseen: Unseen,
}

/// The part of an ask that is stored sealed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Unseen {
    pub(crate) prefill: Values,
    /// Set only in format 1: the seller declined a guard ask. Version 0.1.0 showed a seller only prices over the
    /// floor, so such an ask stays pending for agents until it expires.
    pub(crate) dismissed: bool,
}

impl Approval {
    /// The agent's suggested terms.
    pub fn prefill_for_seller(&self) -> &Values {
        &self.unseen.prefill
    }

    /// The status as its seller knows it.
    pub fn status_for_seller(&self) -> ApprovalStatus {
        if self.unseen.dismissed { ApprovalStatus::Declined } else { self.status }
    }
}

impl Row for Approval {
    type Id = ApprovalId;
    const FORMAT: u16 = 2;

    fn locate(id: ApprovalId) -> (ListingId, u128) {
        (id.listing, id.own.into())
    }

    fn id(&self) -> ApprovalId {
        self.id
    }

    fn index(&self) -> Index {
        let pending = self.status == ApprovalStatus::Pending;
        Index {
            due_at: pending.then_some(self.expires_at),
            owner: Some(self.seller.0.into()),
            shown: pending,
            ..Index::default()
        }
    }

    fn secret(&self) -> Option<serde_json::Result<Secret>> {
        Some(Secret::of(&self.unseen))
    }

    fn with_secret(self, secret: &Secret) -> Option<Self> {
        Some(Self { unseen: secret.read()?, ..self })
    }
}
