//! The public export's entries, and the counts that anyone can make of them.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{Context, SHA256};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumString, IntoStaticStr};

use crate::{digest::Digest, json, jws::Claims, key::KeySet, log::Proof, noun::names, time::Timestamp};

pub const EXPORT_FORMAT: &str = "outcomes/1";

names!(
    /// How a deal ended, or a request that should have become one.
    Outcome {
        Completed,
        Late,
        BuyerSilent,
        NotPaid,
        Cancelled,
        NotDelivered,
        Nonconforming,
        Rejected,
        Refunded,
        Disputed,
        NotAwarded,
        Split,
        PartlyRefunded,
        ChargedBack,
        Voided,
    }
);
names!(Moved { Released, Refunded });

impl Outcome {
    /// Whether a deal can end this way with its money going that way.
    pub fn fits(self, money: Option<Moved>) -> bool {
        use Outcome::*;
        match self {
            NotPaid | NotAwarded | Cancelled => money.is_none(),
            Completed | Late | BuyerSilent | Split | PartlyRefunded => money == Some(Moved::Released),
            NotDelivered | Nonconforming | Rejected | Refunded | ChargedBack | Voided => {
                money == Some(Moved::Refunded)
            }
            Disputed => money.is_some(),
        }
    }
}

/// A step of a deal that is public. It has no member for a price or a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Milestone {
    /// A hash of the deal's id.
    pub deal: Digest,
    #[serde(flatten)]
    pub parties: Parties,
    #[serde(flatten)]
    pub stage: Stage,
}

/// Who made a deal, by pseudonym.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parties {
    pub seller: String,
    pub buyer: String,
    pub seller_operator: Digest,
    pub buyer_operator: Digest,
    pub same_owner: bool,
    /// One of them is the marketplace's own test agent.
    pub test: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Stage {
    Held,
    Ended {
        outcome: Outcome,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        money: Option<Moved>,
        ruled: bool,
    },
    Repaid,
}

/// The claims of an `outcome+jwt`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutcomeEntry {
    pub seq: u64,
    /// The SHA-256 of the previous entry's payload.
    pub prev: Option<Digest>,
    /// The UTC date.
    pub on: String,
    #[serde(flatten)]
    pub milestone: Milestone,
}

impl Claims for OutcomeEntry {
    const TYP: &'static str = "outcome+jwt";
}

/// The marketplace's word on how many entries there are, and on what they come to.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Count {
    pub iss: String,
    pub at: Timestamp,
    pub count: u64,
    pub head: Option<Digest>,
    pub projection: String,
}

impl Claims for Count {
    const TYP: &'static str = "outcome-count+jwt";
}

/// The gateway's public keys, retired ones too.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct PublicKeys {
    /// As JWKs.
    pub keys: Vec<Value>,
    /// For checkpoints, as the verifier keys of C2SP's signed notes.
    #[serde(default)]
    pub log_keys: Vec<String>,
}

impl PublicKeys {
    pub fn signing(&self) -> KeySet {
        KeySet::from_jwks(&self.keys)
    }
}

/// An export's first line.
#[derive(Serialize, Deserialize)]
pub struct ExportHeader {
    pub format: String,
    #[serde(flatten)]
    pub keys: PublicKeys,
    pub checkpoint: String,
    /// A signed [`Count`].
    pub count: String,
}

/// Each of its other lines.
#[derive(Serialize, Deserialize)]
pub struct ExportLine {
    pub entry: String,
    #[serde(flatten)]
    pub proof: Proof,
}

/// One seller's or buyer's deals, counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reputation {
    pub party: String,
    pub outcomes: BTreeMap<Outcome, u64>,
    pub held: u64,
    pub released: u64,
    pub refunded: u64,
    pub repaid: u64,
    pub ruled_release: u64,
    pub ruled_refund: u64,
    pub counterparties: u64,
    pub operators: u64,
    pub same_operator: u64,
    pub same_owner: u64,
}

/// What one milestone adds to one party's counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tally {
    Step {
        stage: Stage,
        same_operator: bool,
        same_owner: bool,
    },
    /// This and the next count only the first time that a party has them.
    Counterparty(String),
    Operator(Digest),
}

impl Tally {
    /// For one that counts only once, what it is the same as.
    pub fn once(&self) -> Option<Digest> {
        match self {
            Self::Step { .. } => None,
            Self::Counterparty(party) => Some(Digest::of_all(&[b"party", party.as_bytes()])),
            Self::Operator(operator) => Some(Digest::of_all(&[b"operator", &operator.0])),
        }
    }
}

impl Stage {
    /// Whether a deal can come to this stage from that one, or from none.
    pub fn follows(self, before: Option<Self>) -> bool {
        match (before, self) {
            (None, Self::Held) | (Some(Self::Ended { money: Some(Moved::Released), .. }), Self::Repaid) => {
                true
            }
            (None | Some(Self::Held), Self::Ended { outcome, money, .. }) => {
                outcome.fits(money) && money.is_some() == before.is_some()
            }
            _ => false,
        }
    }
}

impl Milestone {
    /// Each with the party that it counts for.
    pub fn tallies(&self) -> Vec<(&str, Tally)> {
        let Parties { seller, buyer, seller_operator, buyer_operator, same_owner, test } = &self.parties;
        let (stage, same_operator, mut tallies) = (self.stage, seller_operator == buyer_operator, Vec::new());
        for (party, other, operator) in [(seller, buyer, buyer_operator), (buyer, seller, seller_operator)] {
            tallies.push((&**party, Tally::Step { stage, same_operator, same_owner: *same_owner }));
            // A deal that is never paid costs nothing, and so must not make anyone look well connected.
            if matches!(stage, Stage::Ended { money: Some(_), .. }) {
                tallies.extend(
                    [Tally::Counterparty(other.clone()), Tally::Operator(*operator)]
                        .map(|tally| (&**party, tally)),
                );
            }
        }
        if *test { Vec::new() } else { tallies }
    }
}

impl Reputation {
    pub fn of(party: &str) -> Self {
        Self { party: party.to_owned(), ..Self::default() }
    }

    /// A deal's milestones must come in their order.
    pub fn add(&mut self, tally: &Tally) {
        match *tally {
            Tally::Counterparty(_) => self.counterparties += 1,
            Tally::Operator(_) => self.operators += 1,
            Tally::Step { stage: Stage::Held, .. } => self.held += 1,
            Tally::Step { stage: Stage::Repaid, .. } => self.repaid += 1,
            Tally::Step { stage: Stage::Ended { outcome, money, ruled }, same_operator, same_owner } => {
                *self.outcomes.entry(outcome).or_default() += 1;
                let (all, by_ruling) = match money {
                    Some(Moved::Released) => (&mut self.released, &mut self.ruled_release),
                    Some(Moved::Refunded) => (&mut self.refunded, &mut self.ruled_refund),
                    None => return,
                };
                *all += 1;
                *by_ruling += u64::from(ruled);
                self.held = self.held.saturating_sub(1);
                self.same_operator += u64::from(same_operator);
                self.same_owner += u64::from(same_owner);
            }
        }
    }

    /// A seller's sales that were on time, and all that count.
    pub fn on_time(&self) -> (u64, u64) {
        use Outcome::*;
        (self.ended(&[Completed]), self.ended(&[Completed, Late, Nonconforming, NotDelivered, Rejected]))
    }

    /// A buyer's purchases with no fault of their own, and all that count.
    pub fn reliability(&self) -> (u64, u64) {
        use Outcome::*;
        let resolved = self.outcomes.values().sum::<u64>()
            - self.ended(&[Cancelled, Disputed, Split, ChargedBack, Voided]);
        (resolved - self.ended(&[NotPaid, NotAwarded, BuyerSilent]), resolved)
    }

    /// A seller's deals in which any money went back to the buyer. A deal that had a partial refund
    /// and then a repayment counts twice.
    pub fn count_refunds(&self) -> u64 {
        self.refunded + self.repaid + self.ended(&[Outcome::Split, Outcome::PartlyRefunded])
    }

    /// A seller's deals in which a ruling gave the buyer all or part of the payment.
    pub fn count_adverse_rulings(&self) -> u64 {
        self.ruled_refund + self.ended(&[Outcome::Split])
    }

    fn ended(&self, ways: &[Outcome]) -> u64 {
        ways.iter().filter_map(|way| self.outcomes.get(way)).sum()
    }
}

/// A hash over every party's counts, which must be added in the order of `party`.
pub struct Projection(Context);

impl Default for Projection {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Projection {
    pub fn add(&mut self, reputation: &Reputation) -> serde_json::Result<()> {
        self.0.update(&json::canonical(reputation)?);
        self.0.update(b"\n");
        Ok(())
    }

    pub fn finish(self) -> String {
        hex::encode(self.0.finish())
    }
}
