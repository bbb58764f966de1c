//! A sandbox of any release with its clients. Requests and events are plain JSON as the manual
//! documents them, so they do not change when the current build's types do.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use http::Method;
use rctp_client::{Agent, Call, oauth};
use rctp_gateway::sandbox::{Answers, Person, play_agent};
use rctp_wire::{jws, time::Timestamp};
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use super::{
    manifest::{Exchange, Resource, Tokens},
    upstream::Upstream,
};
use crate::harness::{Market, ok, text};

pub(super) const BUYER: &str = "buyer-agent";
pub(super) const AP2_BUYER: &str = "ap2-agent";

pub(super) struct Deployment {
    pub(super) binary: PathBuf,
    pub(super) market: Market,
    pub(super) upstream: Upstream,
    pub(super) tokens: BTreeMap<String, Tokens>,
}

impl Deployment {
    /// Starts `binary` as a sandbox in `directory`, with its clock at `start_time`.
    pub(super) async fn start(binary: PathBuf, directory: TempDir, port: u16, start_time: Timestamp) -> Self {
        let offset_seconds = start_time - rctp_gateway::clock::real_time();
        fs::write(directory.path().join("clock.json"), offset_seconds.to_string()).unwrap();
        fs::write(directory.path().join("settings.toml"), "proxy.mode = 'observe'").unwrap();
        let upstream = Upstream::start().await;
        let arguments = ["--no-actors", "--port", &port.to_string(), "--upstream", &upstream.url];
        let market = Market::start_binary(Command::new(&binary), directory, &arguments).await;
        Self { binary, market, upstream, tokens: BTreeMap::new() }
    }

    /// `name` is a seller's, for that seller's agent with its token, or one of the sandbox's agents.
    pub(super) fn get_agent(&self, name: &str) -> Agent {
        match self.tokens.get(name) {
            Some(tokens) => self.get_agent("seller-agent").with_token(&tokens.access_token),
            None => play_agent(&self.market.info, name).unwrap(),
        }
    }

    pub(super) async fn discover_oauth_server(&self) -> oauth::Server {
        oauth::Server::discover(&self.get_agent("seller-agent")).await.unwrap()
    }

    /// Replaces each seller's access token, using its refresh token.
    pub(super) async fn refresh_tokens(&mut self) {
        let server = self.discover_oauth_server().await;
        for tokens in self.tokens.values_mut() {
            tokens.access_token = server.refresh(&tokens.refresh_token).await.unwrap().access_token;
        }
    }

    pub(super) async fn sign_in(&self, seller: &str) -> Person {
        Person::sign_in(&self.market.info, seller).await.unwrap()
    }

    pub(super) async fn connect_database(&self) -> PgConnection {
        PgConnection::connect(&self.market.info.database_url).await.unwrap()
    }

    pub(super) async fn advance_clock(&self, seconds: i64) -> Timestamp {
        let response = self.market.info.advance(seconds.try_into().unwrap()).await.unwrap();
        text(&response["now"]).parse().unwrap()
    }

    /// Sends a GET of `path`, which is under `/rctp/v1/`.
    pub(super) async fn send_get(&self, agent: &str, path: &str) -> Value {
        ok(self.get_agent(agent).get(&format!("/rctp/v1/{path}"))).await
    }

    /// Sends a POST to `path`, which is under `/rctp/v1/`, and panics unless it is `auto` or `ask`.
    pub(super) async fn send_post(&self, agent: &str, path: &str, body: Value) -> Value {
        ok(self.get_agent(agent).post(&format!("/rctp/v1/{path}"), &body)).await
    }

    /// Like `send_post` by a seller's agent, but the seller approves an `ask`, whose result is returned.
    pub(super) async fn post_and_approve(&self, seller: &str, path: &str, body: Value) -> Value {
        let response = self.send_post(seller, path, body).await;
        if response["approval"].is_null() {
            return response;
        }
        self.approve_ask(&Resource::new(&response["approval"]["id"], seller, seller)).await
    }

    /// Approves `ask` by passkey, and returns its result.
    pub(super) async fn approve_ask(&self, ask: &Resource) -> Value {
        self.approve_ask_with(ask, &Answers::new()).await
    }

    pub(super) async fn approve_ask_with(&self, ask: &Resource, answers: &Answers) -> Value {
        let page = format!("/rctp/approvals/{}", ask.id);
        self.sign_in(&ask.seller).await.approve(&page, answers).await.unwrap();
        let mut approval =
            self.send_get(&ask.reader, &format!("approvals/{}", ask.id)).await["approval"].take();
        assert_eq!(approval["status"], "approved", "{approval}");
        approval["result"].take()
    }

    pub(super) async fn call_admin(&self, method: Method, path: &str, body: Value) -> Value {
        let response = self.market.info.admin(method, &format!("/admin/v1/{path}"), &body).await;
        response.unwrap_or_else(|error| panic!("{path} refused {body}: {error}"))
    }

    /// Returns `claims` as an event of `deal` that `agent` has signed.
    pub(super) fn sign_event(&self, agent: &str, deal: &Resource, claims: Value) -> String {
        let agent = self.get_agent(agent);
        let envelope = json!({"iss": agent.profile(), "aud": self.market.info.url, "deal_id": deal.id});
        let claims = merge_objects(stamp_event(claims), envelope);
        jws::sign_payload("rctp-event+jwt", claims.to_string().as_bytes(), agent.key()).unwrap()
    }

    pub(super) async fn submit_event(&self, agent: &str, deal: &Resource, claims: Value) {
        let body = json!({"event": self.sign_event(agent, deal, claims)});
        self.send_post(agent, &format!("deals/{}/events", deal.id), body).await;
    }

    /// Reports an event through the admin API, as for a party that cannot sign.
    pub(super) async fn relay_event(&self, deal: &Resource, claims: Value) {
        self.call_admin(Method::POST, &format!("deals/{}/events", deal.id), stamp_event(claims)).await;
    }

    /// Sends the request of `exchange`, and returns the response in the form of `exchange.response`.
    pub(super) async fn send_request(&self, exchange: &Exchange) -> Value {
        let (agent, path) = (self.get_agent(&exchange.agent), format!("/rctp/v1/{}", exchange.path));
        match &exchange.write {
            Some((key, body)) => {
                describe_response(agent.post(&path, body).header("Idempotency-Key", key)).await
            }
            None => ok(agent.get(&path)).await,
        }
    }
}

async fn describe_response(call: Call<'_>) -> Value {
    let response = call.send().await.unwrap();
    json!({
        "status": response.status.as_u16(),
        "decision": response.decision.to_string(),
        "receipt": response.receipt(),
        "body": str::from_utf8(&response.body).unwrap(),
    })
}

/// Adds `jti` and `occurred_at` to `claims`.
fn stamp_event(claims: Value) -> Value {
    merge_objects(
        claims,
        json!({"jti": uuid::Uuid::new_v4(), "occurred_at": rctp_gateway::clock::real_time()}),
    )
}

/// Returns `base` with the members of `additions` that are not null.
pub(super) fn merge_objects(mut base: Value, additions: Value) -> Value {
    let members = additions.as_object().unwrap().clone().into_iter();
    base.as_object_mut().unwrap().extend(members.filter(|(_, value)| !value.is_null()));
    base
}
