//! The API's description, made from the routes and the types that the gateway itself reads and writes.

use std::collections::BTreeMap;

use rctp_wire::{
    RCTP_DRAFT_VERSION,
    action::{Action, Tier},
    bidding::{Bid, QuoteRequest},
    decision::Reason,
    log::Proofs,
    namespace::Namespace,
    noun::{Change, Deal, DeliveredContent, Listing, Nouns, Offer, Pagination, Question, Record},
    reputation::{PublicKeys, Reputation},
    route::{Does, ROUTES, Read, Route},
    ruling::Ruling,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{
    Delivered, Issued, RecordPage, RecordQuery,
    public::{CountAnswer, LogAnswer, LogQuery, ReputationAnswer},
    query::MAX_PAGE,
};
use crate::Gateway;

pub(super) fn description(gateway: &Gateway) -> Value {
    let mut schemas = generator();
    let mut paths = BTreeMap::<_, Map<_, _>>::new();
    for route in &ROUTES {
        let method = route.method().as_str().to_lowercase();
        paths.entry(route.path).or_default().insert(method, operation(gateway, route, &mut schemas));
    }
    for (path, operation) in unsigned(&mut schemas) {
        paths.entry(path).or_default().insert("get".into(), operation);
    }
    let scopes: Map<_, _> =
        rctp_wire::action::VERBS.iter().map(|verb| (gateway.scope(verb), verb.words.into())).collect();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "RCTP agent API",
            "version": RCTP_DRAFT_VERSION,
            "description": "Sign every call as UCP says (RFC 9421). Every answer has one RCTP-Decision: auto, ask or forbid.",
        },
        "servers": [{"url": gateway.resource()}],
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {
                "signature": {"type": "apiKey", "in": "header", "name": "Signature", "description": "RFC 9421, with Signature-Input."},
                "grant": {"type": "oauth2", "flows": {"authorizationCode": {
                    "authorizationUrl": format!("{}/oauth/authorize", gateway.issuer()),
                    "tokenUrl": format!("{}/oauth/token", gateway.issuer()),
                    "scopes": scopes,
                }}},
            },
        },
    })
}

fn unsigned(schemas: &mut SchemaGenerator) -> Vec<(&'static str, Value)> {
    let (json, text) = ("application/json", || json!({"type": "string"}));
    let routes = [
        (
            "/keys",
            "The gateway's public keys, retired ones too",
            json,
            schemas.subschema_for::<PublicKeys>().into(),
        ),
        (
            "/log",
            "The log's latest checkpoint, with proofs",
            json,
            schemas.subschema_for::<LogAnswer>().into(),
        ),
        ("/log/checkpoint", "The log's latest checkpoint, as a C2SP signed note", "text/plain", text()),
        ("/outcomes", "Every deal's outcome, signed and proven, as JSON Lines", "application/jsonl", text()),
        (
            "/outcomes/count",
            "How many outcomes there are, and their projection hash",
            json,
            schemas.subschema_for::<CountAnswer>().into(),
        ),
        (
            "/status/{id}",
            "Whether a credential that was issued here is revoked, as a Token Status List",
            "application/statuslist+jwt",
            text(),
        ),
        (
            "/reputation/{id}",
            "A seller's or a buyer's deals, counted",
            json,
            schemas.subschema_for::<ReputationAnswer>().into(),
        ),
    ];
    let operation = |(path, summary, kind, schema): (&'static str, &str, &str, Value)| {
        let parameters = if path == "/log" {
            query_parameters(&LogQuery::json_schema(schemas))
        } else {
            path_parameters(path)
        };
        let responses = json!({
            "200": {"description": "`auto`.", "content": {kind: {"schema": schema}}},
            "default": response("`forbid`.", &refusal(schemas)),
        });
        let id = format!("get{}", path.trim_end_matches("/{id}").replace('/', "_"));
        (
            path,
            json!({"operationId": id, "summary": summary, "security": [], "parameters": parameters, "responses": responses}),
        )
    };
    routes.into_iter().map(operation).collect()
}

/// The schema that a capability's entry in the profile links to.
pub(super) fn capability_schema(name: &str, ours: &Namespace) -> Option<Value> {
    let mut schemas = SchemaSettings::draft2020_12().into_generator();
    let properties = match name {
        "listing" => {
            json!({"listing": schemas.subschema_for::<Listing>(), "question": schemas.subschema_for::<Question>()})
        }
        "deal" => json!({
            "offer": schemas.subschema_for::<Offer>(),
            "deal": schemas.subschema_for::<Deal>(),
            "record": schemas.subschema_for::<Record>(),
        }),
        "transparency_log" => json!({"log": schemas.subschema_for::<Proofs>()}),
        "digital_delivery" => json!({"delivery": schemas.subschema_for::<DeliveredContent>()}),
        "disputes" => json!({"ruling": schemas.subschema_for::<Ruling>()}),
        "reputation" => json!({"reputation": schemas.subschema_for::<Reputation>()}),
        "credentials" => json!({"issued": schemas.subschema_for::<Issued>()}),
        "posted_prices" => json!({"listing": schemas.subschema_for::<Listing>()}),
        "bidding" => {
            json!({"request": schemas.subschema_for::<QuoteRequest>(), "bid": schemas.subschema_for::<Bid>()})
        }
        _ => return None,
    };
    Some(json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "name": if matches!(name, "listing" | "deal") { format!("dev.rctp.{name}") } else { ours.capability(name) },
        "type": "object",
        "properties": properties,
        "$defs": schemas.take_definitions(true),
    }))
}

fn operation(gateway: &Gateway, route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let mut parameters = vec![parameter("UCP-Agent", "header", true)];
    parameters.extend(path_parameters(route.path));
    let mut responses = Map::from_iter([("default".into(), response("`forbid`.", &refusal(schemas)))]);
    let mut operation = Map::from_iter([
        ("summary".into(), route.summary.into()),
        ("description".into(), route.advice.into()),
    ]);

    let security = match route.does {
        Does::Write(action, body) => {
            parameters.push(parameter("Idempotency-Key", "header", true));
            operation.insert(
                "requestBody".into(),
                json!({"content": {"application/json": {"schema": body(schemas)}}}),
            );
            let (nouns, verb) = (
                schemas.subschema_for::<Nouns>(),
                if action == Action::BidCommit { Action::BidReveal } else { action }.verb(),
            );
            let with =
                |required: &[&str]| json!({"allOf": [nouns], "required": ([&["ucp"], required].concat())});
            if !matches!(action, Action::DealSignContract | Action::AccountUpdate) {
                responses.insert("2XX".into(), response("`auto`.", &with(answers_with(action))));
            }
            if action.verb().is_some_and(|verb| verb.allowed_tiers.contains(&Tier::Ask))
                || matches!(action, Action::OfferCreate | Action::ListingTake)
            {
                responses.insert(
                    "202".into(),
                    response("`ask`: `approval` says where the seller answers.", &with(&["approval"])),
                );
            }
            verb.map(|verb| json!([{"signature": [], "grant": [gateway.scope(verb)]}]))
        }
        Does::Read(read) => {
            parameters.extend(query(read, schemas));
            responses.insert("200".into(), response("`auto`.", &answer(read, schemas)));
            None
        }
    };
    operation.extend([
        ("operationId".into(), route.name().into()),
        ("parameters".into(), parameters.into()),
        ("responses".into(), responses.into()),
        (
            "security".into(),
            security.unwrap_or_else(|| json!([{"signature": []}, {"signature": [], "grant": []}])),
        ),
    ]);
    operation.into()
}

fn answers_with(action: Action) -> &'static [&'static str] {
    match action {
        Action::ListingAttest => &[],
        Action::ListingAsk | Action::ListingAnswerBuyer => &["question"],
        Action::OfferAccept => &["offer", "deal"],
        Action::ListingTake => &["deal"],
        Action::MenuBespoke => &["listing"],
        Action::RequestCreate | Action::RequestCancel => &["request"],
        Action::RequestAward => &["request", "deal"],
        Action::BidCommit | Action::BidReveal => &["bid"],
        _ if action.name().starts_with("listing.") => &["listing"],
        _ if action.name().starts_with("offer.") => &["offer"],
        _ => &["deal"],
    }
}

pub(crate) fn query(read: Read, schemas: &mut SchemaGenerator) -> Vec<Value> {
    let limit = json!({"name": "limit", "in": "query", "schema": {"type": "integer", "minimum": 1, "maximum": MAX_PAGE}});
    let cursor = parameter("cursor", "query", false);
    match read {
        Read::Listings => vec![parameter("q", "query", false), cursor, limit],
        Read::Questions | Read::Bids => vec![cursor, limit],
        Read::Requests => vec![parameter("listing_id", "query", false), cursor, limit],
        Read::Offers => vec![parameter("listing_id", "query", true), cursor, limit],
        Read::Events => vec![parameter("after", "query", false), limit],
        Read::Credential => vec![parameter("buyer_ref", "query", false)],
        Read::Record => query_parameters(&RecordQuery::json_schema(schemas)),
        _ => Vec::new(),
    }
}

fn answer(read: Read, schemas: &mut SchemaGenerator) -> Value {
    fn paged<T: JsonSchema>(read: Read, schemas: &mut SchemaGenerator) -> Value {
        let name: &str = read.into();
        let properties =
            json!({name: schemas.subschema_for::<T>(), "pagination": schemas.subschema_for::<Pagination>()});
        json!({"type": "object", "required": [name, "pagination"], "properties": properties})
    }
    match read {
        Read::Listings => paged::<Vec<Listing>>(read, schemas),
        Read::Questions => paged::<Vec<Question>>(read, schemas),
        Read::Offers => paged::<Vec<Offer>>(read, schemas),
        Read::Requests => paged::<Vec<QuoteRequest>>(read, schemas),
        Read::Bids => paged::<Vec<Bid>>(read, schemas),
        Read::Events => paged::<Vec<Change>>(read, schemas),
        Read::Record => schemas.subschema_for::<RecordPage>().into(),
        Read::Credential => schemas.subschema_for::<Issued>().into(),
        Read::Delivery => schemas.subschema_for::<Delivered>().into(),
        _ => json!({"allOf": [schemas.subschema_for::<Nouns>()], "required": [<&str>::from(read)]}),
    }
}

pub(crate) fn refusal(schemas: &mut SchemaGenerator) -> Value {
    let text = json!({"type": "string"});
    let fault = json!({
        "type": "object",
        "required": ["code", "content"],
        "properties": {"code": schemas.subschema_for::<Reason>(), "content": text, "path": text},
    });
    json!({"anyOf": [
        {"type": "object", "required": ["ucp", "messages"], "properties": {"ucp": {"type": "object"}, "messages": {"type": "array", "items": fault}}},
        fault,
    ]})
}

fn response(description: &str, schema: &Value) -> Value {
    let text = json!({"type": "string"});
    json!({
        "description": description,
        "headers": {
            "RCTP-Decision": {"required": true, "schema": text}, "RCTP-Receipt": {"schema": text},
            "RCTP-Request-Id": {"required": true, "schema": text},
        },
        "content": {"application/json": {"schema": schema}},
    })
}

fn parameter(name: &str, place: &str, required: bool) -> Value {
    json!({"name": name, "in": place, "required": required, "schema": {"type": "string"}})
}

pub(crate) fn path_parameters(path: &str) -> Vec<Value> {
    let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    names.map(|name| parameter(name, "path", true)).collect()
}

pub(crate) fn query_parameters(query: &Schema) -> Vec<Value> {
    let members = query.get("properties").and_then(Value::as_object).into_iter().flatten();
    members.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema})).collect()
}

pub(crate) fn generator() -> SchemaGenerator {
    SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator()
}
