//! Keeps a deal in step with its checkout session at the upstream: its status and its totals.

use std::time::Duration;

use http::StatusCode;
use rctp_policy::{
    call::{Op, SessionReport},
    deal::CheckoutPhase,
    row::Deal,
    state::Stored,
};
use rctp_wire::{
    decision::{Reason, Refusal},
    id::DealId,
    json,
    rpc::CheckoutTool,
};
use serde_json::Value;
use tokio::time::timeout;

use super::{checkout::checkout_in, client::Buffered};
use crate::Gateway;

/// How long a holder's `funds_held` waits for the session's totals. After that a job reads them.
const TOTALS_TIMEOUT: Duration = Duration::from_secs(2);

impl Gateway {
    /// Updates a deal from the upstream's response to a buyer's request about `session`.
    pub(super) async fn record_session_response(
        &self,
        deal: &Deal,
        session: &str,
        response: &Buffered,
    ) -> Result<(), Refusal> {
        let report = match parse_session_response(session, response) {
            // The buyer's own headers may be why the session was not found, so the gateway asks too.
            Some(SessionReport::Expired { .. }) => self.call_session(CheckoutTool::Get, session).await.ok(),
            // Most reads change nothing, and need no write transaction.
            Some(SessionReport::Read(checkout)) if deal.compare_session(&checkout).is_none() => None,
            report => report,
        };
        match report {
            Some(report) => self.apply_session_report(deal.id, report).await,
            None => Ok(()),
        }
    }

    /// Has the upstream cancel a deal's session, and records how it ended. Returns an error until it has ended.
    pub(crate) async fn cancel_session(&self, deal: DealId, session: &str) -> Result<(), Refusal> {
        let error = match self.request_cancellation(session).await {
            Ok(report) => return self.apply_session_report(deal, report).await,
            Err(error) => error,
        };
        // Once staff have ended the checkout, nothing waits for the upstream.
        let phase = self.engine.read([Deal::key(deal)], |tx| tx.deal(deal)).await?.checkout;
        if phase == CheckoutPhase::Canceled { Ok(()) } else { Err(error) }
    }

    async fn request_cancellation(&self, session: &str) -> Result<SessionReport, Refusal> {
        let has_final_status = |report: &SessionReport| matches!(report, SessionReport::Read(checkout) if checkout.has_status("canceled") || checkout.has_status("completed"));
        // A 404 to the cancel request may mean that the route is missing, so only a read shows an expiry.
        if let Some(report) =
            self.call_session(CheckoutTool::Cancel, session).await.ok().filter(has_final_status)
        {
            return Ok(report);
        }
        let report = self.call_session(CheckoutTool::Get, session).await?;
        if has_final_status(&report) || matches!(report, SessionReport::Expired { .. }) {
            return Ok(report);
        }
        Err(Reason::UpstreamUnavailable
            .because(format!("Upstream checkout {session:?} is still open after a cancel request.")))
    }

    /// Reads the totals that a reported payment is for. A person may have chosen a delivery or
    /// entered a voucher on the marketplace's own page, which the gateway does not see.
    pub(crate) async fn refresh_totals(&self, id: DealId) -> Result<(), Refusal> {
        let deal = self.engine.read([Deal::key(id)], |tx| tx.find::<Deal>(id)).await?;
        let Some(deal) = deal.filter(|deal| deal.accepts_totals()) else { return Ok(()) };
        let Some(session) = deal.session() else { return Ok(()) };
        match timeout(TOTALS_TIMEOUT, self.call_session(CheckoutTool::Get, session)).await {
            Ok(Ok(report @ SessionReport::Read(_))) => self.apply_session_report(id, report).await,
            // An upstream may delete a session once it is paid, so an expiry must not lapse the deal.
            _ => self.apply_session_report(id, SessionReport::Unreadable).await,
        }
    }

    /// The job that follows a failed [`Self::refresh_totals`].
    pub(crate) async fn confirm_totals(&self, id: DealId) -> Result<(), Refusal> {
        let deal = self.engine.read([Deal::key(id)], |tx| tx.deal(id)).await?;
        let Some(session) = deal.session().filter(|_| deal.totals_unconfirmed) else { return Ok(()) };
        self.apply_session_report(id, self.call_session(CheckoutTool::Get, session).await?).await
    }

    /// Reads or cancels a session as the gateway.
    async fn call_session(&self, tool: CheckoutTool, session: &str) -> Result<SessionReport, Refusal> {
        let response = self.own_checkout_call(&self.checkout_binding().await?, tool, session).await?;
        parse_session_response(session, &response).ok_or_else(|| {
            let status = response.status();
            Reason::UpstreamUnavailable
                .because(format!("The upstream responded {status} without checkout {session:?}."))
        })
    }

    async fn apply_session_report(&self, deal: DealId, report: SessionReport) -> Result<(), Refusal> {
        self.engine.apply(Op::Upstream { deal, report }, None).await.map(drop)
    }
}

/// What a response says about `session`, if anything.
fn parse_session_response(session: &str, response: &Buffered) -> Option<SessionReport> {
    match checkout_in(response).ok()? {
        Some(checkout) => {
            (checkout.id.as_deref() == Some(session)).then(|| SessionReport::Read(Box::new(checkout)))
        }
        None => is_not_found(response).then(|| SessionReport::Expired { session: session.to_owned() }),
    }
}

/// UCP reports an unknown session with 404, or with 200 and an error response whose code is `not_found`.
fn is_not_found(response: &Buffered) -> bool {
    let has_code = |body: Value| {
        let mut messages = body.get("messages").and_then(Value::as_array).into_iter().flatten();
        messages.any(|message| message.get("code").is_some_and(|code| code == "not_found"))
    };
    matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::GONE)
        || (response.status().is_success() && json::read(response.body()).is_ok_and(has_code))
}
