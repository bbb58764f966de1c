//! Playing one vector.

use std::cell::Cell;

use anyhow::{Context, Result, bail, ensure};
use rctp_client::{Answer, Transport, oauth};
use rctp_wire::{
    API_BASE,
    action::Action,
    digest::{Digest, base64url},
    jws,
    key::KeySet,
    namespace::Namespace,
    time::Timestamp,
};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;
use uuid::Uuid;

use crate::{
    cast::{Cast, REDIRECT_URI},
    driver::Driver,
    judge::{self, Expectation},
    template::{fill, find, set, text},
    vector::{Step, Suite, Tamper, Vector, Written},
    wrong,
};

/// An agent whose name starts with one of these is registered in that role.
const ROLES: [&str; 5] = ["holder", "carrier", "attester", "arbiter", "marketplace"];
/// The nouns of the latest answers can be named directly, as in `{offer.id}`.
const NOUNS: [&str; 7] = ["listing", "question", "offer", "approval", "deal", "request", "bid"];

pub(crate) struct Target {
    pub(crate) url: Url,
    pub(crate) driver: Driver,
    pub(crate) keys: KeySet,
    pub(crate) http: reqwest::Client,
    pub(crate) transport: Transport,
    /// How many answers came as JSON-RPC.
    pub(crate) over_rpc: Cell<usize>,
}

struct Play<'a> {
    target: &'a Target,
    vector: &'a Vector,
    cast: Cast,
    known: Value,
}

/// The outer error is a step that went wrong on the way. The inner one is the verdict.
pub(crate) async fn play(
    target: &Target,
    suite: &Suite,
    vector: &Vector,
    serve_wrong: bool,
) -> Result<Result<()>> {
    let known = json!({"url": target.url.origin().ascii_serialization(), "namespace": Namespace::of(&target.url).to_string(), "run": Uuid::new_v4()});
    let mut play = Play { target, vector, cast: Cast::new(&target.url)?, known };
    let played = play.steps(&suite.expand(&vector.steps)?, serve_wrong).await;
    for step in suite.expand(&vector.after)? {
        play.step(&step).await?;
    }
    played
}

impl Suite {
    /// Replaces each `do` with its phrase's steps, and each `repeat` with that many copies.
    fn expand(&self, steps: &[Written]) -> Result<Vec<Written>> {
        let mut expanded = Vec::new();
        for step in steps {
            let mut step = step.clone();
            let copies = step.remove("repeat").and_then(|count| count.as_u64()).unwrap_or(1);
            let Some(name) = step.remove("do") else {
                expanded.extend((0..copies).map(|_| step.clone()));
                continue;
            };
            let phrase =
                self.phrases.get(&text(&name)).with_context(|| format!("there is no phrase {name}"))?;
            // An empty default means that the member is left out.
            let argument = |name: &str| {
                let default = phrase.with.get(name)?;
                Some(
                    step.get(name)
                        .cloned()
                        .unwrap_or_else(|| if default == "" { Value::Null } else { default.clone() }),
                )
            };
            let mut inner = self.expand(&Vec::deserialize(fill(&json!(phrase.steps), &argument))?)?;
            let for_last = step.iter().filter(|(name, _)| !phrase.with.contains_key(*name));
            inner
                .last_mut()
                .context("an empty phrase")?
                .extend(for_last.map(|(name, value)| (name.clone(), value.clone())));
            expanded.extend((0..copies).flat_map(|_| inner.clone()));
        }
        Ok(expanded)
    }
}

impl Play<'_> {
    async fn steps(&mut self, steps: &[Written], serve_wrong: bool) -> Result<Result<()>> {
        let (judged, before) = steps.split_last().context("no steps")?;
        for step in before {
            self.step(step).await.with_context(|| format!("on the way, at {}", json!(step)))?;
        }
        let wrong = if serve_wrong {
            Some(
                wrong::serve(self.target.http.clone(), self.target.url.clone(), self.vector.wrong.clone())
                    .await?,
            )
        } else {
            None
        };
        let step = self.prepare(judged).await?;
        let answer = self.call(&step, wrong.as_ref().map(|wrong| &wrong.url)).await?;
        let body = judge::read(&answer, &self.target.keys)?;
        Ok(Expectation::deserialize(self.fill(&self.vector.right))?.check(&answer, &body))
    }

    async fn step(&mut self, written: &Written) -> Result<()> {
        let step = self.prepare(written).await?;
        let result = if let Some(name) = &step.sign {
            let key = self.cast.agent(&step.agent, step.key.as_deref())?.key().clone();
            set(
                &mut self.known,
                name,
                jws::sign_payload(&step.typ, &serde_json::to_vec(&step.body)?, &key)?.into(),
            );
            Value::Null
        } else if let Some(name) = &step.hash {
            set(&mut self.known, name, json!(Digest::of(step.raw.clone().unwrap_or_default())));
            Value::Null
        } else if let Some(name) = &step.encode {
            set(&mut self.known, name, base64url(serde_json::to_vec(&step.body)?).into());
            Value::Null
        } else if step.connect.is_some() {
            self.connect(&step).await?
        } else if let Some(arguments) = &step.drive {
            let terms = step
                .terms
                .iter()
                .flat_map(|(name, value)| ["--term".into(), format!("{name}={}", text(value))]);
            let driven =
                self.target.driver.run(&arguments.iter().map(text).chain(terms).collect::<Vec<_>>()).await;
            ensure!(!step.fails || driven.is_err(), "the driver was not turned away");
            if step.fails { Value::Null } else { driven? }
        } else {
            let answer = self.call(&step, None).await?;
            let body = judge::read(&answer, &self.target.keys)?;
            step.expect
                .as_ref()
                .map(Expectation::deserialize)
                .transpose()?
                .unwrap_or_default()
                .check(&answer, &body)?;
            body
        };
        for noun in NOUNS {
            if let Some(found) =
                find(&result, noun).or_else(|| find(&result, &format!("approval.result.{noun}")))
            {
                set(&mut self.known, noun, found);
            }
        }
        step.save.iter().for_each(|name| set(&mut self.known, name, result.clone()));
        Ok(())
    }

    /// Brings on the agents that a step names, and fills it in.
    async fn prepare(&mut self, written: &Written) -> Result<Step> {
        let all = json!(written).to_string();
        let named = all.split("{agents.").skip(1).filter_map(|rest| rest.split('.').next());
        for name in named.chain(written.get("as").and_then(Value::as_str)) {
            if self.cast.members.contains_key(name) {
                continue;
            }
            let member =
                self.cast.add(name, &self.vector.agents.get(name).cloned().unwrap_or_default()).await?;
            let about = json!({"profile": member.profile, "jkt": member.key.public().thumbprint(), "jwk": member.key.public().jwk()});
            if let Some(role) = ROLES.into_iter().find(|role| name.starts_with(role)) {
                self.target
                    .driver
                    .run(&["register", member.profile.as_str(), "--role", role].map(String::from))
                    .await?;
            }
            set(&mut self.known, &format!("agents.{name}"), about);
        }
        Ok(Step::deserialize(self.fill(&json!(written)))?)
    }

    fn fill(&self, value: &Value) -> Value {
        let lookup = |name: &str| match name.split_once('+') {
            _ if name == "uuid" => Some(json!(Uuid::new_v4())),
            Some((time, seconds)) => {
                Some(json!(Timestamp::deserialize(find(&self.known, time)?).ok()? + seconds.parse().ok()?))
            }
            None => find(&self.known, name),
        };
        fill(value, &lookup)
    }

    async fn connect(&mut self, step: &Step) -> Result<Value> {
        let tiers = step.connect.clone().unwrap_or_default();
        let verbs = tiers.keys().map(|verb| verb.parse()).collect::<Result<Vec<Action>, _>>()?;
        let server = oauth::Server::discover(&self.cast.agent(&step.agent, None)?).await?;
        let pending = server.request(&verbs, REDIRECT_URI);
        let person = format!("{}-{}", step.agent, text(&self.fill(&json!("{run}"))));
        let mut arguments = vec!["approve".into(), "--seller".into(), person, pending.url.to_string()];
        arguments.extend(tiers.iter().flat_map(|(verb, tier)| ["--tier".into(), format!("{verb}={tier}")]));
        let redirect = find(&self.target.driver.run(&arguments).await?, "redirect").context("no redirect")?;
        let tokens = server.finish(&pending, &text(&redirect).parse()?).await?;
        self.cast
            .members
            .entry(step.agent.clone())
            .and_modify(|member| member.token = Some(tokens.access_token));
        Ok(json!({"grant_id": tokens.grant_id}))
    }

    async fn call(&self, step: &Step, via: Option<&Url>) -> Result<Answer> {
        let Some((method, path)) = step.call.as_ref().and_then(|call| call.split_once(' ')) else {
            bail!("this step must be a call");
        };
        let mut agent = self.cast.agent(&step.agent, step.key.as_deref())?.over(self.target.transport);
        if let Some(token) =
            self.cast.members.get(step.token.as_ref().unwrap_or(&step.agent)).and_then(|of| of.token.as_ref())
        {
            agent = agent.with_token(token);
        }
        let path = if path.starts_with('/') { path.to_owned() } else { format!("{API_BASE}/{path}") };
        let body = match (&step.raw, &step.body) {
            (Some(raw), _) => raw.repeat(step.times.unwrap_or(1)),
            (_, Some(body)) => body.to_string(),
            _ => if method == "GET" { "" } else { "{}" }.to_owned(),
        };
        let call = agent.call(method.parse()?, &path).body(body);
        let mut request =
            step.headers.iter().fold(call, |call, (name, value)| call.header(name, value)).sign()?;
        match step.tamper {
            Some(Tamper::Unsigned) => drop((
                request.headers_mut().remove("signature"),
                request.headers_mut().remove("signature-input"),
            )),
            Some(Tamper::Body) => {
                let sent = String::from_utf8_lossy(
                    request.body().and_then(|body| body.as_bytes()).unwrap_or_default(),
                );
                *request.body_mut() = Some(sent.replacen("45000", "55000", 1).into());
            }
            Some(Tamper::Target) => request.url_mut().set_query(Some("limit=1")),
            None => {}
        }
        if let Some(via) = via {
            *request.url_mut() = via.join(&request.url()[url::Position::BeforePath..])?;
        }
        let answer = Answer::read(self.target.http.execute(request).await?).await?;
        self.target.over_rpc.update(|count| count + usize::from(answer.body.starts_with(br#"{"jsonrpc""#)));
        Ok(answer.out_of_rpc())
    }
}
