//! The demo's cast, and how each of their calls is made and printed.

use std::{
    io::{BufRead, Write},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rctp_client::{Agent, Answer, Call, oauth};
use rctp_wire::{
    action::VERBS,
    decision::Verdict,
    event::Event,
    id::DealId,
    noun::{Deal, DealStatus, Nouns},
    rpc::{A2A_PATH, MCP_PATH},
};
use serde_json::{Value, json};

use crate::sandbox::{Answers, Info, Person, actors::CALLBACK};

pub(super) struct Stage<'a> {
    pub(super) info: &'a Info,
    pub(super) out: &'a mut (dyn Write + Send),
    /// `None` when a real person answers, in a browser.
    pub(super) person: Option<Person>,
    pub(super) seller: Agent,
    pub(super) buyer: Agent,
}

impl Stage<'_> {
    pub(super) async fn connect(&mut self) -> Result<()> {
        self.scene("Connect. The seller gives an agent its verbs and tiers.")?;
        let server = oauth::Server::discover(&self.seller).await?;
        let pending = server
            .request(&VERBS.each_ref().map(|verb| verb.action), &format!("{}{CALLBACK}", self.info.url));
        let redirect = match &mut self.person {
            Some(person) => person
                .approve(pending.url.as_str(), &Answers::new())
                .await?
                .get("redirect")
                .and_then(Value::as_str)
                .map(str::to_owned),
            None => {
                writeln!(
                    self.out,
                    "  Open {}\n  Then paste the address of the page that says Connected:",
                    pending.url
                )?;
                std::io::stdin().lock().lines().next().transpose()?
            }
        };
        let tokens =
            server.finish(&pending, &redirect.context("no consent was given")?.trim().parse()?).await?;
        self.seller = self.seller.with_token(&tokens.access_token);
        self.line("seller", "gives consent by passkey", &tokens.grant_id.to_string())
    }

    pub(super) async fn as_buyer(&mut self, what: &str, event: Event) -> Result<Deal> {
        let answer = self.report("buyer's agent", what, self.buyer.submit(&event).await?)?;
        Ok(*answer.ok()?.nouns()?.deal.context("no deal")?)
    }

    pub(super) async fn on_deal(&mut self, what: &str, deal: DealId, verb: &str) -> Result<Nouns> {
        self.as_seller(what, &format!("/rctp/v1/deals/{deal}/{verb}"), &json!({}), &Answers::new()).await
    }

    /// A call by the seller's agent, and the seller's approval if it needs one.
    pub(super) async fn as_seller(
        &mut self,
        what: &str,
        path: &str,
        body: &Value,
        answers: &Answers,
    ) -> Result<Nouns> {
        let agent = self.seller.clone();
        let nouns = self.send("seller's agent", what, agent.post(path, body)).await?.ok()?.nouns()?;
        let Some(ask) = nouns.approval else { return Ok(nouns) };
        match &mut self.person {
            Some(person) => drop(person.approve(&ask.continue_url, answers).await?),
            None => {
                let hint = if answers.is_empty() {
                    ""
                } else {
                    " (set a lowest price of about 80% of the list price)"
                };
                writeln!(self.out, "  Open {}{hint}", ask.continue_url)?;
            }
        }
        loop {
            let approval =
                agent.get(&format!("/rctp/v1/approvals/{}", ask.id)).send().await?.ok()?.nouns()?.approval;
            match approval.map(|approval| (approval.status, approval.result)) {
                Some((_, Some(result))) => {
                    return self.line("seller", "approves by passkey", "approved").map(|()| result);
                }
                Some((rctp_wire::noun::ApprovalStatus::Pending, _)) => {
                    tokio::time::sleep(Duration::from_millis(500)).await
                }
                _ => bail!("the seller did not approve, so the story ends here"),
            }
        }
    }

    pub(super) async fn see(
        &mut self,
        deal: DealId,
        status: DealStatus,
        who: &str,
        what: &str,
    ) -> Result<()> {
        let deal = self.wait_for(deal, status).await?;
        self.line(who, what, &format!("the deal is {}", deal.status))
    }

    /// The deal, once it has come at least as far as `status`.
    pub(super) async fn wait_for(&self, id: DealId, status: DealStatus) -> Result<Deal> {
        for _ in 0..600 {
            let deal = self.buyer.get(&format!("/rctp/v1/deals/{id}")).send().await?.ok()?.nouns()?.deal;
            match deal {
                Some(deal) if deal.status >= status => return Ok(*deal),
                _ => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        bail!("the deal never became {status}. The demo needs the sample shop and the play parties")
    }

    pub(super) async fn send(&mut self, who: &str, what: &str, call: Call<'_>) -> Result<Answer> {
        let request = call.sign()?;
        if let (MCP_PATH | A2A_PATH, Some(body)) =
            (request.url().path(), request.body().and_then(|body| body.as_bytes()))
        {
            let sent: Value = serde_json::from_slice(body)?;
            let text = |pointer| sent.pointer(pointer).and_then(Value::as_str);
            let name = text("/params/name").or(text("/params/message/parts/0/data/action"));
            writeln!(self.out, "    → {} {}", text("/method").unwrap_or_default(), name.unwrap_or_default())?;
        }
        self.report(who, what, call.send().await?)
    }

    pub(super) fn report(&mut self, who: &str, what: &str, answer: Answer) -> Result<Answer> {
        let decision = match answer.decision.verdict {
            // An ask's whole header is mostly its id.
            Verdict::Ask { expires_in, .. } => {
                format!("ask;approval_id=…;expires_in={expires_in};on_timeout=deny")
            }
            _ => answer.decision.to_string(),
        };
        self.line(who, what, &format!("{} {decision}", answer.status.as_u16())).map(|()| answer)
    }

    pub(super) fn scene(&mut self, title: &str) -> Result<()> {
        Ok(writeln!(self.out, "\n{title}")?)
    }

    pub(super) fn line(&mut self, who: &str, what: &str, result: &str) -> Result<()> {
        Ok(writeln!(self.out, "  {who:<16}{what:<42} {result}")?)
    }
}
