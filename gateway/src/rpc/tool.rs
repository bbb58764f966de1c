//! What can be called by name: each route, and UCP's checkout operations.

use std::{collections::BTreeMap, sync::LazyLock};

use axum::response::Response;
use rctp_policy::{rules::Rules, terms::TermSet};
use rctp_wire::{
    action::Action,
    decision::{Reason, Refusal},
    header::IDEMPOTENCY_KEY,
    json,
    route::{Does, ROUTES, Route},
    rpc::CheckoutTool,
};
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use strum::VariantArray;

use super::{Envelope, too_large};
use crate::{
    Gateway,
    api::{Ids, Invocation, checked_key, idempotency_key, openapi},
    door::{MAX_DELIVERY_BODY, MAX_OWN_BODY, MAX_PROXIED_BODY},
    identity::Caller,
    store::unavailable,
    upstream::Meta,
};

pub(super) type Arguments = Map<String, Value>;

#[derive(Clone, Copy)]
pub(super) enum Tool {
    Route(&'static Route),
    Checkout(CheckoutTool),
}

pub(super) static TOOLS: LazyLock<BTreeMap<String, Tool>> = LazyLock::new(|| {
    let checkouts =
        CheckoutTool::VARIANTS.iter().map(|tool| (<&str>::from(tool).into(), Tool::Checkout(*tool)));
    ROUTES.iter().map(|route| (route.name(), Tool::Route(route))).chain(checkouts).collect()
});

impl Tool {
    /// An action's own name, `offer.create`, will do too.
    pub(super) fn named(name: &str) -> Option<Self> {
        TOOLS.get(&name.replace('.', "_")).copied()
    }

    pub(super) fn is_read(self) -> bool {
        matches!(self, Self::Route(Route { does: Does::Read(_), .. }) | Self::Checkout(CheckoutTool::Get))
    }

    pub(super) fn description(self, rules: &Rules) -> String {
        let text = match self {
            Self::Route(
                route @ Route {
                    does: Does::Write(Action::ListingCreate | Action::ListingAsk | Action::RequestCreate, _),
                    ..
                },
            ) => {
                let facts =
                    |set: &TermSet| set.facts.iter().map(|fact| &*fact.name).collect::<Vec<_>>().join(", ");
                let sets: Vec<_> =
                    rules.term_sets.iter().map(|(name, set)| format!("{name} ({})", facts(set))).collect();
                return format!(
                    "{}. {} The term sets, with their facts: {}.",
                    route.summary,
                    route.advice,
                    sets.join("; ")
                );
            }
            Self::Route(route) => return format!("{}. {}", route.summary, route.advice),
            Self::Checkout(CheckoutTool::Create) => {
                "Start paying. For a deal, send get_deal's checkout.token as meta.rctp-checkout, and one line for the deal's item_id with a quantity of 1. Then call complete_checkout."
            }
            Self::Checkout(CheckoutTool::Get) => {
                "A checkout session. `id` is the one that create_checkout gave."
            }
            Self::Checkout(CheckoutTool::Update) => {
                "Replace a checkout's details, such as its address. A deal's item, price, delivery and payment cannot change."
            }
            Self::Checkout(CheckoutTool::Complete) => {
                "Pay. This spends the person's money, which is then held until they accept the item. If the checkout has an `ap2` member, send their mandate as checkout.ap2.checkout_mandate."
            }
            Self::Checkout(CheckoutTool::Cancel) => {
                "Give up a checkout. For a deal, that ends the deal and counts as not paying."
            }
        };
        text.into()
    }

    /// The ids of its path, beside the members of its body or query.
    pub(super) fn schema(self) -> Value {
        let mut schemas = SchemaSettings::draft2020_12()
            .with(|settings| settings.inline_subschemas = true)
            .into_generator();
        let text = || json!({"type": "string"});
        let mut members: Vec<(String, Value, bool)> = Vec::new();
        match self {
            Self::Route(route) => {
                members.extend(route.ids().map(|name| {
                    (name.into(), if name == "version" { json!({"type": "integer"}) } else { text() }, true)
                }));
                match route.does {
                    Does::Write(_, body) => {
                        let body = body(&mut schemas);
                        let required =
                            body.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
                        let all = body.get("properties").and_then(Value::as_object).into_iter().flatten();
                        members.extend(all.map(|(name, schema)| {
                            (name.clone(), schema.clone(), required.contains(&json!(name)))
                        }));
                    }
                    Does::Read(read) => {
                        members.extend(openapi::query(read, &mut schemas).iter().filter_map(|parameter| {
                            let is_required = parameter.get("required") == Some(&json!(true));
                            Some((
                                parameter.get("name")?.as_str()?.into(),
                                parameter.get("schema")?.clone(),
                                is_required,
                            ))
                        }))
                    }
                }
            }
            Self::Checkout(tool) => {
                let example = match tool {
                    CheckoutTool::Complete => r#"UCP's, such as {"payment": {"instruments": []}}."#,
                    _ => r#"UCP's, such as {"line_items": [{"item": {"id": "…"}, "quantity": 1}]}."#,
                };
                members.extend((tool != CheckoutTool::Create).then(|| ("id".into(), text(), true)));
                members.extend(
                    tool.takes_checkout().then(|| {
                        ("checkout".into(), json!({"type": "object", "description": example}), true)
                    }),
                );
            }
        }
        if !self.is_read() {
            let key = json!({"type": "string", "description": "A new UUID for each call, and the same one for a retry."});
            let mut meta = Map::from_iter([(IDEMPOTENCY_KEY.to_string(), key)]);
            meta.extend(
                matches!(self, Self::Checkout(CheckoutTool::Create))
                    .then(|| ("rctp-checkout".into(), text())),
            );
            members.push(("meta".into(), json!({"type": "object", "properties": meta}), false));
        }
        let required: Vec<_> =
            members.iter().filter(|member| member.2).map(|member| member.0.clone()).collect();
        let properties: Map<_, _> = members.into_iter().map(|(name, schema, _)| (name, schema)).collect();
        json!({"type": "object", "properties": properties, "required": required})
    }

    fn body_limit(self) -> usize {
        match self {
            Self::Route(Route { does: Does::Write(Action::DealDeliver, _), .. }) => MAX_DELIVERY_BODY,
            Self::Route(_) => MAX_OWN_BODY,
            Self::Checkout(_) => MAX_PROXIED_BODY,
        }
    }
}

impl Gateway {
    /// `key` stands in when `meta` has no idempotency key, ahead of the header.
    pub(super) async fn call_tool(
        &self,
        caller: Caller,
        call: &Envelope,
        tool: Tool,
        mut arguments: Arguments,
        key: Option<String>,
    ) -> Result<Response, Refusal> {
        if call.body.len() > tool.body_limit() {
            return Err(too_large(tool.body_limit()));
        }
        let mut meta = Meta::read(arguments.remove("meta").as_ref())?;
        meta.check_agent(&caller)?;
        meta.key = meta.key.or(key);
        let route = match tool {
            Tool::Route(route) => route,
            Tool::Checkout(tool) => {
                return Box::pin(self.checkout_by_name(caller, &call.head, tool, arguments, meta)).await;
            }
        };

        let id = |name| {
            let id = arguments.remove(name).as_ref().and_then(scalar);
            id.ok_or_else(|| {
                Reason::InvalidRequest
                    .because(format!("Send `{name}`, for {}.", route.path))
                    .at(format!("$.{name}"))
            })
        };
        let ids = route.ids().map(id).collect::<Result<Vec<_>, _>>()?;
        let (mut query, mut body) = (String::new(), Vec::new());
        if tool.is_read() {
            let pairs = arguments.iter().filter_map(|(name, value)| Some((name, scalar(value)?)));
            query = url::form_urlencoded::Serializer::new(query).extend_pairs(pairs).finish();
        } else {
            // So that a retry is the same call, however its client orders members or writes 45000.0.
            body = json::canonical(&arguments).map_err(|_| unavailable())?;
        }
        drop(arguments);
        let key = match &meta.key {
            Some(key) => checked_key(Some(key.as_bytes())),
            None => idempotency_key(&call.head.headers),
        };
        let target = &format!("{} {ids:?}\n", route.path);
        self.invoke(&caller, Invocation { route, ids: Ids(ids), target, query: &query, body: &body, key })
            .await
    }
}

/// A value as a path or a query would have it. A2A has only floats, and 2.0 is `2`.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => String::from_utf8(json::canonical(other).ok()?).ok(),
    }
}
