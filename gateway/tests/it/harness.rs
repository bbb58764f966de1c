//! A sandbox process, with agents and servers around it.

use std::{
    fs::{self, File},
    process::{Child, Command},
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Json, Router, body::Bytes, routing::get};
use http::{StatusCode, request::Parts};
use nix::{
    sys::signal::{SIGTERM, kill},
    unistd::Pid,
};
use rctp_client::{Agent, Answer, Call, oauth, profile};
use rctp_gateway::sandbox::{Answers, Info, Person, throwaway_dir};
use rctp_wire::{action::VERBS, digest::Digest, jws::Unverified, key::SigningKey, profile::OperatorEntry};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

pub(crate) const CALLBACK: &str = "http://127.0.0.1/callback";

pub(crate) fn rctp() -> Command {
    Command::new(env!("CARGO_BIN_EXE_rctp"))
}

/// It is asked to stop when it is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Drop for Process {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            kill(Pid::from_raw(self.0.id().cast_signed()), SIGTERM).unwrap();
            self.0.wait().unwrap();
        }
    }
}

pub(crate) async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..2400 {
        match check().await {
            Some(found) => return found,
            None => tokio::time::sleep(Duration::from_millis(25)).await,
        }
    }
    panic!("it never happened: {what}");
}

/// Serves on loopback until the test ends, and gives the origin.
pub(crate) async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    origin
}

/// A server that keeps every request.
#[derive(Clone)]
pub(crate) struct Recorder {
    pub(crate) url: String,
    seen: Arc<Mutex<Vec<(Parts, Bytes)>>>,
}

impl Recorder {
    /// `answer` is given how many requests came before.
    pub(crate) async fn start(
        answer: impl Fn(usize, &Parts, &Bytes) -> (StatusCode, Value) + Clone + Send + Sync + 'static,
    ) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let handler = async move |head: Parts, body: Bytes| {
            let mut log = log.lock().unwrap();
            let (status, answer) = answer(log.len(), &head, &body);
            log.push((head, body));
            (status, Json(answer))
        };
        Self { url: serve(Router::new().fallback(handler)).await, seen }
    }

    pub(crate) async fn agreeable() -> Self {
        Self::start(|_, _, _| (StatusCode::OK, json!({}))).await
    }

    pub(crate) fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub(crate) fn seen(&self) -> Vec<(Parts, Bytes)> {
        self.seen.lock().unwrap().clone()
    }
}

pub(crate) struct Market {
    pub(crate) info: Info,
    pub(crate) process: Process,
    pub(crate) dir: TempDir,
}

/// A seller, and their agent with its token.
pub(crate) struct Seller {
    pub(crate) person: Person,
    pub(crate) agent: Agent,
    pub(crate) tokens: oauth::Tokens,
}

impl Market {
    pub(crate) async fn start(arguments: &[&str], settings: &str) -> Self {
        let dir = throwaway_dir().unwrap();
        fs::write(dir.path().join("settings.toml"), settings).unwrap();
        Self::start_in(dir, &[arguments, &["--port", "0"]].concat()).await
    }

    pub(crate) async fn start_in(dir: TempDir, arguments: &[&str]) -> Self {
        Self::start_binary(rctp(), dir, arguments).await
    }

    /// Runs `rctp sandbox` in `dir`. `command` names the binary, which may be an earlier release's.
    pub(crate) async fn start_binary(mut command: Command, dir: TempDir, arguments: &[&str]) -> Self {
        let log = File::options().create(true).append(true).open(dir.path().join("log")).unwrap();
        command
            .arg("sandbox")
            .arg("--dir")
            .arg(dir.path())
            .arg("--config")
            .arg(dir.path().join("settings.toml"));
        command
            .args(arguments)
            .env("RUST_LOG", crate::LOG_LEVEL)
            .stderr(log.try_clone().unwrap())
            .stdout(log);
        let mut process = Process(command.spawn().unwrap());
        let info = eventually("the sandbox is ready", async || {
            assert!(
                process.0.try_wait().unwrap().is_none(),
                "{}",
                fs::read_to_string(dir.path().join("log")).unwrap()
            );
            Info::read(dir.path()).ok().filter(|info| info.pid == process.0.id())
        });
        Self { info: info.await, process, dir }
    }

    /// A new agent, which is an operator of its own.
    pub(crate) async fn agent(&self) -> Agent {
        self.agent_with(&SigningKey::generate().unwrap(), &[], None).await
    }

    pub(crate) async fn agent_with(
        &self,
        key: &SigningKey,
        others: &[&SigningKey],
        webhook: Option<&str>,
    ) -> Agent {
        let keys: Vec<_> = [key].iter().chain(others).map(|key| key.public()).collect();
        let document = profile::document(&keys, &operator(), webhook);
        let origin = serve(Router::new().route("/", get(async move || Json(document)))).await;
        Agent::new(self.info.url.parse().unwrap(), origin.parse().unwrap(), key.clone()).unwrap()
    }

    /// With every verb, and accepting at `auto`.
    pub(crate) async fn seller(&self, name: &str, agent: Agent) -> Seller {
        self.seller_at(name, agent, "auto").await
    }

    pub(crate) async fn seller_at(&self, name: &str, agent: Agent, accepts: &str) -> Seller {
        let (mut person, server) = (
            Person::sign_in(&self.info, name).await.unwrap(),
            oauth::Server::discover(&agent).await.unwrap(),
        );
        let pending = server.request(&VERBS.each_ref().map(|verb| verb.action), CALLBACK);
        let tiers = ["offer.accept", "bid.reveal", "menu.bespoke"].map(|verb| (verb.into(), accepts.into()));
        let given = person.approve(pending.url.as_str(), &tiers.into()).await.unwrap();
        let tokens = server.finish(&pending, &text(&given["redirect"]).parse().unwrap()).await.unwrap();
        Seller { person, agent: agent.with_token(&tokens.access_token), tokens }
    }

    /// Runs one statement on the sandbox's database, and returns how many rows it changed or selected.
    pub(crate) async fn execute_sql(&self, statement: &str) -> u64 {
        let mut connection = PgConnection::connect(&self.info.database_url).await.unwrap();
        let query = sqlx::query(AssertSqlSafe(statement.to_owned()));
        query.execute(&mut connection).await.unwrap().rows_affected()
    }

    pub(crate) fn read_log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    /// Returns the first line of the log that contains all of `substrings`.
    pub(crate) async fn wait_for_log_line(&self, substrings: &[&str]) -> String {
        let is_match = |line: &&str| substrings.iter().all(|substring| line.contains(substring));
        let find_line = async || self.read_log().lines().find(is_match).map(str::to_owned);
        eventually(&format!("a log line with {substrings:?}"), find_line).await
    }

    pub(crate) async fn register(&self, agent: &Agent, role: &str) {
        let party = json!({"profile": agent.profile(), "roles": [role]});
        self.info.admin(http::Method::PUT, "/admin/v1/parties", &party).await.unwrap();
    }
}

impl Seller {
    /// Lists an item at SGD 500.00, and gives the listing's id.
    pub(crate) async fn list(&mut self, floor: u64) -> String {
        self.post(floor, Value::Null).await
    }

    /// The same, sold as `posted`.
    pub(crate) async fn post(&mut self, floor: u64, posted: Value) -> String {
        let body = json!({"title": "Phone", "term_set": "goods.small/1", "list_price": sgd(50_000), "posted": posted});
        let asked = ok(self.agent.post("/rctp/v1/listings", &body)).await;
        self.person
            .approve(text(&asked["approval"]["continue_url"]), &answers("floor", &floor.to_string()))
            .await
            .unwrap();
        text(&asked["listing"]["id"]).to_owned()
    }

    /// The call that commits to a bid, and the body that will reveal it.
    pub(crate) fn commit(&self, request: &Value, listing: &str, amount: u64) -> (Call<'_>, Value) {
        let token = Unverified::parse(&self.tokens.access_token).unwrap().claims::<Value>().unwrap();
        let (request, seller, salt) =
            (text(&request["request"]["id"]), text(&token["sub"]), uuid::Uuid::new_v4());
        let commitment = Digest::of(format!("bid/1 {request} {seller} {listing} {amount} SGD {salt}"));
        (
            self.agent.post(
                &format!("/rctp/v1/requests/{request}/bids"),
                &json!({"listing_id": listing, "commitment": commitment}),
            ),
            json!({"listing_id": listing, "price": sgd(amount), "salt": salt}),
        )
    }

    pub(crate) fn reveal(&self, committed: &Value, opening: &Value) -> Call<'_> {
        self.agent.post(&format!("/rctp/v1/bids/{}/reveal", text(&committed["bid"]["id"])), opening)
    }

    /// Accepts a new offer of 45,000, and gives the deal as the buyer sees it.
    pub(crate) async fn agree(&self, listing: &str, buyer: &Agent) -> Value {
        let offer = ok(offer(buyer, listing, 45_000)).await;
        let accepted = ok(on_offer(&self.agent, &offer, "accept")).await;
        ok(buyer.get(&format!("/rctp/v1/deals/{}", text(&accepted["deal"]["id"])))).await["deal"].take()
    }
}

pub(crate) fn operator() -> OperatorEntry {
    let [name, legal_entity, jurisdiction, incident_contact] =
        ["Test", "Test", "SG", "ops@agent.example"].map(String::from);
    OperatorEntry { name, legal_entity, jurisdiction, incident_contact, redirect_uris: vec![CALLBACK.into()] }
}

pub(crate) fn http() -> reqwest::Client {
    rctp_gateway::sandbox::plain_client().unwrap()
}

pub(crate) fn answers(name: &str, value: &str) -> Answers {
    Answers::from([(name.into(), value.into())])
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

pub(crate) fn sgd(amount: u64) -> Value {
    json!({"amount": amount, "currency": "SGD"})
}

pub(crate) fn deal_terms(price: u64) -> Value {
    json!({"price": sgd(price), "fulfillment_option_id": "shipping", "payment_term_id": "protected"})
}

pub(crate) fn offer<'a>(buyer: &'a Agent, listing: &str, price: u64) -> Call<'a> {
    buyer.post("/rctp/v1/offers", &json!({"listing_id": listing, "deal_terms": deal_terms(price)}))
}

/// Each of its windows is 5 minutes.
pub(crate) fn request<'a>(buyer: &'a Agent, format: &str) -> Call<'a> {
    let body = json!({
        "format": format, "term_set": "goods.small/1", "max_price": sgd(60_000), "commit_seconds": 300, "reveal_seconds": 300,
        "fulfillment_option_id": "shipping", "payment_term_id": "protected",
    });
    buyer.post("/rctp/v1/requests", &body)
}

pub(crate) fn on_offer<'a>(agent: &'a Agent, answer: &Value, verb: &str) -> Call<'a> {
    agent.post(&format!("/rctp/v1/offers/{}/{verb}", text(&answer["offer"]["id"])), &json!({}))
}

pub(crate) fn redeem<'a>(buyer: &'a Agent, deal: &Value) -> Call<'a> {
    let basket = json!({"line_items": [{"item": {"id": deal["item_id"]}, "quantity": 1}]});
    buyer.post("/checkout-sessions", &basket).header("RCTP-Checkout", text(&deal["checkout"]["token"]))
}

pub(crate) async fn ok(call: Call<'_>) -> Value {
    call.send().await.unwrap().ok().unwrap().json().unwrap()
}

/// `auto`, `ask`, or the reason.
pub(crate) fn said(answer: &Answer) -> String {
    let verdict = answer.decision.verdict;
    verdict.reason().map_or_else(|| verdict.name().into(), |reason| reason.to_string())
}

pub(crate) async fn says(call: Call<'_>) -> String {
    said(&call.send().await.unwrap())
}

/// Sends a call that was signed for the public URL to `origin`, as a load balancer would.
pub(crate) async fn via(client: &reqwest::Client, origin: &str, call: &Call<'_>) -> Answer {
    let mut request = call.sign().unwrap();
    *request.url_mut() = format!("{origin}{}", &request.url()[url::Position::BeforePath..]).parse().unwrap();
    Answer::read(client.execute(request).await.unwrap()).await.unwrap()
}
