//! Signed calls.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use rctp_wire::{
    bidding::{Award, AwardReason},
    decision::{Decision, Verdict},
    digest::{Digest, base64url},
    event::{Addition, Checkpoint, Event, EventType, Sha256},
    header,
    httpsig::{self, Message},
    id::{BidId, DealId},
    jws::Claims,
    key::SigningKey,
    namespace::Namespace,
    noun::{Deal, Nouns},
    profile::ProfileUrl,
    release::UcpRelease,
    request_signature,
};
use serde_json::{Value, json};
use url::Url;
use uuid::Uuid;

use crate::{Error, Transport, now, rpc, unbuilt};

/// A profile and one of its keys, calling one marketplace. Clones share connections.
#[derive(Clone)]
pub struct Agent {
    pub(crate) http: reqwest::Client,
    pub(crate) marketplace: Url,
    pub(crate) profile: ProfileUrl,
    pub(crate) key: SigningKey,
    token: Option<String>,
    transport: Transport,
    release: UcpRelease,
}

impl Agent {
    /// `marketplace` is the gateway's public URL.
    pub fn new(marketplace: Url, profile: ProfileUrl, key: SigningKey) -> Result<Self, Error> {
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if marketplace.scheme() == "http" {
            // Reading the system's certificates takes longer than a call.
            http = http.tls_certs_only([]);
        }
        Ok(Self {
            http: http.timeout(Duration::from_secs(60)).build()?,
            marketplace,
            profile,
            key,
            token: None,
            transport: Transport::Rest,
            release: UcpRelease::LATEST,
        })
    }

    /// The same agent, acting for the seller whose access token this is.
    #[must_use]
    pub fn with_token(&self, access_token: &str) -> Self {
        Self { token: Some(access_token.to_owned()), ..self.clone() }
    }

    /// The same agent over another transport. Its calls are still written, and its answers read, as REST's.
    #[must_use]
    pub fn over(&self, transport: Transport) -> Self {
        Self { transport, ..self.clone() }
    }

    /// The same agent, adding the headers that a shop at this UCP release requires.
    #[must_use]
    pub fn with_release(&self, release: UcpRelease) -> Self {
        Self { release, ..self.clone() }
    }

    /// Another profile or key, with no token, over the same connections.
    #[must_use]
    pub fn with_identity(&self, profile: ProfileUrl, key: SigningKey) -> Self {
        Self { profile, key, token: None, ..self.clone() }
    }

    /// The profile that it names in `UCP-Agent`.
    pub fn profile(&self) -> &ProfileUrl {
        &self.profile
    }

    /// The key that it signs with.
    pub fn key(&self) -> &SigningKey {
        &self.key
    }

    /// A read of a path, which may have a query.
    pub fn get(&self, target: &str) -> Call<'_> {
        self.call(Method::GET, target)
    }

    /// A write with a JSON body.
    pub fn post(&self, target: &str, body: &Value) -> Call<'_> {
        self.call(Method::POST, target).body(body.to_string())
    }

    /// Any call. One that may change something gets a new `Idempotency-Key`.
    pub fn call(&self, method: Method, target: &str) -> Call<'_> {
        let mut headers = vec![(header::UCP_AGENT.to_string(), self.profile.header())];
        headers.push((header::REQUEST_ID.to_string(), Uuid::new_v4().to_string()));
        if !method.is_safe() {
            headers.push((header::IDEMPOTENCY_KEY.to_string(), Uuid::new_v4().to_string()));
        }
        headers.extend(self.token.iter().map(|token| (AUTHORIZATION.to_string(), format!("Bearer {token}"))));
        Call { agent: self, method, target: target.to_owned(), headers, body: Bytes::new() }
    }

    /// An event that this agent observed just now. Fill in what else applies, and [`Self::submit`] it.
    pub fn event(&self, deal_id: DealId, checkpoint: Checkpoint) -> Event {
        self.observed(deal_id, EventType::Checkpoint(checkpoint))
    }

    /// The same, for an event that is named under the marketplace's reverse domain.
    pub fn addition(&self, deal_id: DealId, addition: Addition) -> Event {
        self.observed(deal_id, EventType::Named(Namespace::of(&self.marketplace).name(addition)))
    }

    fn observed(&self, deal_id: DealId, r#type: EventType) -> Event {
        Event {
            iss: self.profile.clone(),
            aud: self.marketplace.origin().ascii_serialization(),
            jti: Uuid::new_v4(),
            deal_id,
            r#type,
            occurred_at: now(),
            amount: None,
            schedule_id: None,
            hold: None,
            reason: None,
            status: None,
            sha256: None,
            revises: None,
            answers: None,
        }
    }

    /// The call that delivers a digital item. If the deal has had a delivery, this revises the latest.
    pub fn deliver(&self, deal: &Deal, content: &[u8]) -> Result<Call<'_>, Error> {
        let revises = deal.deliveries.last().map(|latest| latest.sha256);
        let event = Event {
            sha256: Some(Sha256(Digest::of(content))),
            revises,
            answers: revises.and(deal.complaint).map(|complaint| complaint.id),
            ..self.addition(deal.id, Addition::Delivery)
        };
        let body = json!({"event": event.sign(&self.key).map_err(unbuilt)?, "content": base64url(content)});
        Ok(self.post(&format!("{}/deals/{}/deliveries", rctp_wire::API_BASE, deal.id), &body))
    }

    /// The call that awards a quote, with its signed reason.
    pub fn award(&self, bid_id: BidId, reason: AwardReason) -> Result<Call<'_>, Error> {
        let aud = self.marketplace.origin().ascii_serialization();
        let award = Award { iss: self.profile.clone(), aud, bid_id, reason, sha256: None };
        let body = json!({"award": award.sign(&self.key).map_err(unbuilt)?});
        Ok(self.post(&format!("{}/requests/{}/award", rctp_wire::API_BASE, bid_id.request), &body))
    }

    /// Signs an event, and sends it to its deal.
    pub async fn submit(&self, event: &Event) -> Result<Answer, Error> {
        let body = json!({"event": event.sign(&self.key).map_err(unbuilt)?});
        self.post(&format!("{}/deals/{}/events", rctp_wire::API_BASE, event.deal_id), &body).send().await
    }
}

/// A call that is yet to be sent. Sending it twice is a safe retry, since its key stays the same.
#[derive(Clone)]
#[must_use]
pub struct Call<'a> {
    agent: &'a Agent,
    method: Method,
    target: String,
    headers: Vec<(String, String)>,
    body: Bytes,
}

impl Call<'_> {
    /// Sets the body, which is taken for JSON unless a `Content-Type` says otherwise.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets a header, in place of any earlier value.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// The body that it will send.
    pub fn json(&self) -> Result<Value, Error> {
        serde_json::from_slice(&self.body).map_err(unbuilt)
    }

    /// The signed request, for sending some other way.
    pub fn sign(&self) -> Result<reqwest::Request, Error> {
        let mut url = self.agent.marketplace.join(&self.target).map_err(unbuilt)?;
        if url.origin() != self.agent.marketplace.origin() {
            return Err(unbuilt(format!("{url} is not at this agent's marketplace")));
        }
        let mut headers = HeaderMap::new();
        if !self.body.is_empty() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        for (name, value) in &self.headers {
            headers.insert(HeaderName::try_from(name).map_err(unbuilt)?, value.parse().map_err(unbuilt)?);
        }
        let (mut method, mut body) = (self.method.clone(), self.body.clone());
        if let Some((path, wrapped)) = self.agent.transport.wrap(&method, &url, &mut headers, &body) {
            (method, url, body) = (Method::POST, url.join(path).map_err(unbuilt)?, wrapped);
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        if self.agent.release.requires_request_signature() {
            let signature = request_signature::sign_body(&body, &self.agent.key).map_err(unbuilt)?;
            headers.insert(header::REQUEST_SIGNATURE, signature.try_into().map_err(unbuilt)?);
        }
        let message = Message::request(&method, &url, &headers, &body);
        let also = ["authorization", "rctp-checkout"].into_iter().filter(|name| headers.contains_key(*name));
        let signed =
            httpsig::sign(&message, &also.collect::<Vec<_>>(), &self.agent.key, now()).map_err(unbuilt)?;
        Ok(self.agent.http.request(method, url).headers(signed).body(body).build()?)
    }

    /// Signs and sends it. A refusal is an answer too: see [`Answer::ok`].
    pub async fn send(&self) -> Result<Answer, Error> {
        let answer = Answer::read(self.agent.http.execute(self.sign()?).await?).await?;
        Ok(if self.agent.transport == Transport::Rest { answer } else { answer.out_of_rpc() })
    }
}

/// The gateway's answer to a call.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The HTTP status.
    pub status: StatusCode,
    /// `RCTP-Decision`.
    pub decision: Decision,
    /// Every header.
    pub headers: HeaderMap,
    /// The body's bytes.
    pub body: Bytes,
}

impl Answer {
    /// Reads a whole response, which must carry exactly one decision.
    pub async fn read(response: reqwest::Response) -> Result<Self, Error> {
        let (status, headers) = (response.status(), response.headers().clone());
        let decision = httpsig::field(&headers, header::RCTP_DECISION.as_str())
            .and_then(|value| str::from_utf8(&value).ok()?.parse().ok())
            .ok_or_else(|| {
                Error::Answer(format!("{status} with no RCTP-Decision: is this an RCTP gateway?"))
            })?;
        Ok(Self { status, decision, headers, body: response.bytes().await? })
    }

    /// An MCP or A2A answer, with the status and body that it carries. Any other stays as it is.
    #[must_use]
    pub fn out_of_rpc(self) -> Self {
        match rpc::unwrap(&self.body) {
            Some((status, body)) => {
                Self { status: status.unwrap_or(self.status), body: body.to_string().into(), ..self }
            }
            None => self,
        }
    }

    /// Turns `forbid`, or an error from the upstream, into an `Err`.
    pub fn ok(self) -> Result<Self, Error> {
        if matches!(self.decision.verdict, Verdict::Forbid { .. }) || !self.status.is_success() {
            return Err(Error::Refused(
                self.decision.to_string(),
                String::from_utf8_lossy(&self.body).into(),
            ));
        }
        Ok(self)
    }

    /// The body as any JSON.
    pub fn json(&self) -> Result<Value, Error> {
        serde_json::from_slice(&self.body).map_err(|error| Error::Answer(error.to_string()))
    }

    /// The RCTP objects in the body.
    pub fn nouns(&self) -> Result<Nouns, Error> {
        serde_json::from_slice(&self.body).map_err(|error| Error::Answer(error.to_string()))
    }

    /// This call's entry in the record. Keep the latest: it proves that a record was cut short.
    pub fn receipt(&self) -> Option<&str> {
        self.headers.get(header::RCTP_RECEIPT)?.to_str().ok()
    }
}
