//! The routes that only a sandbox has: its start page, sign-in by name, its own agents' profiles,
//! and the clock.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, RawQuery, State},
    response::{IntoResponse, Redirect},
    routing::{get, post},
};
use http::StatusCode;
use rctp_wire::{decision::Reason, json, time::DAY};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Info, Postgres, actors, replace};
use crate::{
    Gateway,
    clock::real_time,
    door::Refused,
    gateway::Extras,
    pages::{
        Account, Posted, SameOrigin,
        view::{Field, Form, Input, Item, List, Page, Shown, Target},
    },
    store::unavailable,
};

pub(super) const SIGN_IN: &str = "/rctp/sandbox/sign-in";
const MAX_ADVANCE: i64 = 36_500 * DAY;

pub(super) fn routes(info: &Info, postgres: Arc<Postgres>) -> anyhow::Result<Extras> {
    let profiles: Arc<BTreeMap<_, _>> = Arc::new(actors::profiles(info)?);
    let profile = async move |Path(name): Path<String>| {
        profiles.get(&*name).cloned().map(Json).ok_or(StatusCode::NOT_FOUND)
    };
    let (start, clock_file) = (info.clone(), info.dir.join("clock.json"));
    Ok(Extras {
        public: Router::new()
            .route("/", get(async move || start_page(&start)))
            .route(SIGN_IN, get(async || sign_in_page()).post(sign_in))
            .route("/rctp/sandbox/agents/{name}", get(profile))
            .route(
                "/rctp/sandbox/keys/{x}/{y}",
                get(async |State(gateway): State<Arc<Gateway>>, Path((x, y))| {
                    actors::document_of_key(&gateway.origin, x, y).map(Json).ok_or(StatusCode::NOT_FOUND)
                }),
            )
            .route(
                actors::CALLBACK,
                get(async || Page::titled("Connected. You can go back to your terminal.")),
            ),
        admin: Router::new()
            .route(
                "/admin/v1/sandbox/database/{action}",
                post(async move |Path(action)| database(postgres, action).await),
            )
            .route(
                "/admin/v1/sandbox/advance",
                post(async move |State(gateway): State<Arc<Gateway>>, body: Bytes| {
                    advance(&gateway, &clock_file, &body).await
                }),
            ),
    })
}

fn start_page(info: &Info) -> Page {
    let dir = info.dir.display();
    let command = |text: String, note: &str| Item { target: Target::Code, ..Item::link(text, "", note) };
    let mut page = Page::titled("RCTP sandbox");
    page.lead.push(
        "A gateway in front of a sample shop, with play money and a play carrier. Nothing here is real."
            .into(),
    );
    page.lists = vec![
        List {
            title: "Try it".into(),
            items: vec![
                command(
                    format!("rctp demo --dir {dir}"),
                    "Plays a whole deal here, and prints each call with its decision.",
                ),
                command(
                    format!("rctp demo --dir {dir} --browser"),
                    "The same, with you as the seller: it prints links for your passkey.",
                ),
                command(
                    format!("rctp sandbox approve --dir {dir} --seller demo URL --term floor=40000"),
                    "Answers a consent or approval link for your own agent.",
                ),
                command(format!("rctp sandbox advance --dir {dir} 3600"), "Moves the clock an hour on."),
                command(
                    format!("rctp mcp --url {}", info.url),
                    "Give this to an assistant as an MCP server, and it can buy and sell here.",
                ),
                Item::link(
                    "A seller's page",
                    "/rctp",
                    "Sign in as “demo” to see the deals that the demo made.",
                ),
            ],
        },
        List {
            title: "What an agent reads first".into(),
            items: vec![
                Item::link("The UCP profile", "/.well-known/ucp", "The shop's own, with RCTP merged in."),
                Item::link("The API, as OpenAPI", "/rctp/v1/openapi.json", ""),
                Item::link("The OAuth server", "/.well-known/oauth-authorization-server/rctp", ""),
                Item::link(
                    "A sample agent's profile",
                    "/rctp/sandbox/agents/buyer-agent",
                    "Serve one like it on any local port.",
                ),
            ],
        },
    ];
    page
}

fn sign_in_page() -> Page {
    let name = Field::new(
        "name",
        "Seller's name",
        Input::Typed { kind: "text", mode: "text", value: String::new(), decimals: None },
    );
    let mut page = Page::titled("Sign in to the sandbox");
    page.lead.push("Pick any name. In production this is the marketplace's own sign-in.".into());
    page.form = Some(Form { fields: vec![name], submit: "Sign in".into(), deny: None });
    page
}

async fn sign_in(
    State(gateway): State<Arc<Gateway>>,
    _: SameOrigin,
    RawQuery(query): RawQuery,
    body: Bytes,
) -> Shown {
    let (form, query) = (Posted::parse(&body), Posted::parse(query.unwrap_or_default().as_bytes()));
    let name = form.get("name").trim();
    if !(1..=64).contains(&name.chars().count()) || name.contains(char::is_control) {
        return Err(Reason::InvalidRequest.because("A name has from 1 to 64 characters.").into());
    }
    let account = Account { id: &name.to_lowercase(), name, bands: None, signed_in_at: real_time() };
    let (_, link) = gateway.sign_in_link(account, query.get("return_to")).await?;
    Ok(Redirect::to(&link).into_response())
}

async fn database(postgres: Arc<Postgres>, action: String) -> Result<Json<Value>, Refused> {
    let should_run = action != "stop";
    let switched = tokio::task::spawn_blocking(move || {
        postgres.stop();
        !should_run || postgres.resume().is_ok()
    });
    switched.await.ok().filter(|switched| *switched).ok_or_else(unavailable)?;
    Ok(Json(json!({"database": if should_run { "running" } else { "stopped" }})))
}

async fn advance(
    gateway: &Gateway,
    clock_file: &std::path::Path,
    body: &[u8],
) -> Result<Json<Value>, Refused> {
    #[derive(Deserialize)]
    struct Advance {
        seconds: u32,
    }
    let seconds = i64::from(json::read::<Advance>(body)?.seconds);
    if gateway.clock.advance(0) + seconds > MAX_ADVANCE {
        return Err(Reason::InvalidRequest.because("The clock can be at most 100 years ahead.").into());
    }
    let ahead = gateway.clock.advance(seconds);
    replace(clock_file, &ahead).map_err(|_| unavailable())?;
    gateway.catch_up().await?;
    Ok(Json(json!({"now": gateway.clock.now(), "ahead_seconds": ahead})))
}
