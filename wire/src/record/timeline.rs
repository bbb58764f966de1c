//! An entry as one line that a person can read.

use std::fmt;

use super::{EntryType, VerifiedEntry};

impl fmt::Display for VerifiedEntry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let content = &self.entry.content;
        let outcome = content.outcome.as_deref().unwrap_or_default().replace('_', " ");
        let action = content.action.map(|action| format!(" {action}")).unwrap_or_default();
        match self.entry.r#type {
            EntryType::Decision => {
                write!(out, "{:<8}{action}", content.decision.as_deref().unwrap_or_default())?;
            }
            EntryType::Approval => write!(out, "passkey  seller {outcome}{action}")?,
            EntryType::Deadline => write!(out, "deadline {outcome}{action}")?,
            EntryType::Marketplace => write!(out, "market   {outcome}")?,
            EntryType::Checkout => write!(out, "upstream checkout {outcome}")?,
            EntryType::Ruling => out.write_str("arbiter ")?,
            EntryType::Award => out.write_str("won by  ")?,
        }
        if let Some(bid) = content.bid_id {
            write!(out, " bid {}", bid.number)?;
        }
        if let Some(request) = &content.request {
            write!(out, " {}, at most {}", request.format, request.max_price)?;
        }
        if let Some(reason) = content.award_reason {
            write!(out, ", for its {reason}")?;
        }
        if let Some(hash) = &content.mandate {
            write!(out, ", by mandate {hash:.12}…")?;
        }
        if let Some(ruling) = &content.ruling {
            write!(out, " {ruling}")?;
        }
        if let Some(event_type) = &content.event_type {
            write!(out, " {event_type}")?;
        }
        if let Some(reason) = content.reason {
            write!(out, ": {reason}")?;
        }
        if let Some(amount) = content.amount {
            write!(out, ", {amount}")?;
        }
        if let Some(totals) = content.totals {
            write!(out, ", total {} minor units", totals.total)?;
        }
        if let Some(price) = content.list_price {
            write!(out, ", listed at {price}")?;
        }
        if let Some(terms) = &content.deal_terms {
            let (delivery, payment) = (&terms.fulfillment_option_id, &terms.payment_term_id);
            write!(out, ", {} ({delivery}, {payment})", terms.price)?;
        }
        if let Some(event) = &self.event {
            let details = [
                event.amount.map(|amount| amount.to_string()),
                event.schedule_id.as_ref().map(|schedule| schedule.0.clone()),
                event.reason.map(|reason| reason.to_string()),
                event.status.map(|status| status.to_string()),
                event.sha256.map(|digest| format!("sha256 {:.12}…", digest.to_string())),
            ];
            details.iter().flatten().try_for_each(|detail| write!(out, ", {detail}"))?;
            write!(out, ", signed by {}", event.iss)?;
        }
        match content.deal_status.map(<&str>::from).or(content.request_status.map(<&str>::from)) {
            Some(status) => write!(out, " → {status}"),
            None => Ok(()),
        }
    }
}
