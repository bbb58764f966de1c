//! Rebuilds a deal's state from its record, by applying the input that each entry describes.

use rctp_wire::{
    action::Action,
    decision::Refusal,
    event::{Addition, Checkpoint, Event, Meaning},
    noun::DealStatus,
    record::{Content, Entry, EntryType},
    settlement::Settlement,
    time::Timestamp,
};

use super::{CheckoutChange, DealState, DisputeSource, EndCause, Input, TerminalState};

/// The version of the deal rules, which a deal's first entry names. Increment it with any change
/// that gives an existing record another status or settlement.
pub const RULES_VERSION: u16 = 2;

/// What a record shows about its deal.
pub struct Replay {
    pub state: DealState,
    /// The time of the last entry.
    pub at: Timestamp,
    /// Whether the deal began under [`RULES_VERSION`], so that every recorded status and settlement
    /// was recomputed. For any other deal, the recorded statuses are taken as they are.
    pub is_recomputed: bool,
    /// The last settlement that the record states.
    pub settlement: Option<Settlement>,
}

#[derive(Debug, thiserror::Error)]
#[error("entry {seq} is bad: {problem}")]
pub struct ReplayError {
    pub seq: u32,
    pub problem: String,
}

/// Returns `None` for a record that has no deal.
pub fn replay<'a>(
    entries: impl IntoIterator<Item = (&'a Entry, Option<&'a Event>)>,
) -> Result<Option<Replay>, ReplayError> {
    let mut replay = None::<Replay>;
    for (entry, event) in entries {
        match &mut replay {
            Some(replay) => {
                replay.add_entry(entry, event).map_err(|problem| ReplayError { seq: entry.seq, problem })?
            }
            None => replay = Replay::from_entry(entry),
        }
    }
    Ok(replay)
}

impl Replay {
    /// Returns `None` unless this is the entry that makes the deal.
    fn from_entry(entry: &Entry) -> Option<Self> {
        let content = Some(&entry.content).filter(|content| content.deal_status.is_some())?;
        let state = DealState::new(
            content.deal_terms.clone()?,
            content.terms.clone()?,
            content.release_after_hours,
            content.in_person == Some(true),
            content.commission_basis_points.unwrap_or(0),
            entry.at,
        );
        Some(Self {
            state,
            at: entry.at,
            is_recomputed: content.rules_version == Some(RULES_VERSION),
            settlement: None,
        })
    }

    fn add_entry(&mut self, entry: &Entry, event: Option<&Event>) -> Result<(), String> {
        let content = &entry.content;
        self.at = entry.at;
        self.settlement = content.settlement.or(self.settlement);
        let Some(recorded_status) = content.deal_status else { return Ok(()) };
        if self.is_recomputed {
            self.recompute_entry(entry, event, recorded_status)?;
        } else {
            self.adopt_entry(entry, event, recorded_status);
        }
        let held = self.state.sum_holds();
        match content.settlement {
            Some(settlement) if settlement.sum_shares() != i128::from(held) => {
                Err(format!("its shares ({settlement}) do not sum to the {} held", self.state.to_price(held)))
            }
            _ => Ok(()),
        }
    }

    fn recompute_entry(
        &mut self,
        entry: &Entry,
        event: Option<&Event>,
        recorded_status: DealStatus,
    ) -> Result<(), String> {
        let at = get_effective_time(entry);
        if let Some(input) = parse_input(entry, event) {
            match input {
                Input::Deadline(deadline) if self.state.get_next_deadline() != Some((at, deadline)) => {
                    return Err(format!("the deadline {} was not due at {at}", <&str>::from(deadline)));
                }
                Input::Ruling { ruling, .. } if ruling != self.state.compute_ruling(at) => {
                    return Err(format!(
                        "its ruling is {ruling}; the rules give {}",
                        self.state.compute_ruling(at)
                    ));
                }
                _ => {}
            }
            self.state
                .apply(input, at)
                .map_err(|Refusal { content, .. }| format!("the rules refuse it: {content}"))?;
        }
        let (status, settlement) = (self.state.get_status(), self.state.compute_settlement());
        match entry.content.settlement {
            _ if recorded_status != status => {
                Err(format!("its status is {recorded_status}; the rules give {status}"))
            }
            Some(recorded) if recorded != settlement => {
                Err(format!("its shares are {recorded}; the rules give {settlement}"))
            }
            _ => Ok(()),
        }
    }

    /// Applies an entry of a deal that began under other rules. Where the two differ, the record is right.
    fn adopt_entry(&mut self, entry: &Entry, event: Option<&Event>, recorded_status: DealStatus) {
        let at = get_effective_time(entry);
        // Version 1 recorded no settlement. Only holders' amounts had an effect, and holds did not add up.
        let is_version_1 = entry.content.settlement.is_none();
        let meaning = event.map(Event::meaning);
        let is_hold = meaning == Some(Meaning::Checkpoint(Checkpoint::FundsHeld));
        let event = event.map(|event| match meaning {
            _ if is_hold || !is_version_1 => event.clone(),
            Some(Meaning::Addition(Addition::Repaid)) => {
                Event { amount: self.state.get_repayment_due().map(|due| due.amount), ..event.clone() }
            }
            _ => Event { amount: None, ..event.clone() },
        });
        let is_stray_hold = is_version_1
            && is_hold
            && entry.content.funded.is_none()
            && (self.state.is_secured || recorded_status == self.state.get_status());

        let mut state = self.state.clone();
        if parse_input(entry, event.as_ref()).is_some_and(|input| state.apply(input, at).is_ok()) {
            match state.holds.last() {
                Some(hold) if is_stray_hold => {
                    self.state.holds.push(super::Hold { stray: true, ..hold.clone() })
                }
                _ => self.state = state,
            }
        }
        self.state.adopt_status(recorded_status, at);
    }
}

impl DealState {
    fn adopt_status(&mut self, status: DealStatus, at: Timestamp) {
        let terminal = match status {
            DealStatus::ReleaseDue | DealStatus::Released => TerminalState::FULL_RELEASE,
            DealStatus::RefundDue | DealStatus::Refunded => TerminalState::Refund,
            DealStatus::Lapsed => TerminalState::Lapsed,
            DealStatus::Cancelled => TerminalState::Cancelled,
            _ => {
                self.dispute =
                    self.dispute.or(Some(DisputeSource::Party)).filter(|_| status == DealStatus::Disputed);
                return;
            }
        };
        if self.terminal.is_none() {
            self.end_deal(terminal, EndCause::Party, at);
        }
    }
}

/// A deadline takes effect when it was due, which can be before its entry was written.
fn get_effective_time(entry: &Entry) -> Timestamp {
    entry.content.due_at.unwrap_or(entry.at)
}

/// The input that an entry describes. Refusals, asks and entries about offers describe none.
fn parse_input<'a>(entry: &'a Entry, event: Option<&'a Event>) -> Option<Input<'a>> {
    let content = Some(&entry.content).filter(|content| content.reason.is_none())?;
    if let Some(event) = event {
        return Some(Input::Event {
            event,
            represented_holders: content.represented_holders.as_deref().unwrap_or_default(),
        });
    }
    let outcome = content.outcome.as_deref().unwrap_or_default();
    match entry.r#type {
        EntryType::Decision if content.decision.as_deref() == Some("auto") => parse_action(content),
        EntryType::Approval if outcome == "approved" => parse_action(content),
        EntryType::Approval => outcome.parse().ok().map(Input::Seller),
        EntryType::Marketplace => outcome.parse().ok().map(Input::Staff),
        EntryType::Deadline => outcome.parse().ok().map(Input::Deadline),
        EntryType::Checkout => outcome.parse().ok().map(|change| Input::Checkout(change, content.totals)),
        EntryType::Ruling => {
            let is_binding = content.deal_status != Some(DealStatus::Disputed);
            content.ruling.map(|ruling| Input::Ruling { ruling, is_binding })
        }
        EntryType::Decision | EntryType::Award => None,
    }
}

fn parse_action(content: &Content) -> Option<Input<'static>> {
    match content.action? {
        Action::CheckoutCreate => Some(Input::Checkout(CheckoutChange::Claimed, None)),
        Action::DealAcceptDeposit => Some(Input::AcceptDeposit),
        Action::DealCommitToShip => Some(Input::CommitToShip),
        Action::DealRefund => Some(Input::Refund(content.amount)),
        _ => None,
    }
}
