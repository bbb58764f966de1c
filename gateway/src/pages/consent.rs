//! A grant: the seller picks a tier for each verb, reads it back, and signs. It asks for no price.

use std::{collections::BTreeMap, sync::Arc};

use axum::{body::Bytes, extract::FromRequestParts, response::IntoResponse};
use http::request::Parts;
use rctp_policy::row::Grant;
use rctp_wire::{
    action::{Action, Tier, Verb},
    decision::{Reason, Refusal},
    digest::Digest,
    id::GrantId,
    time::{DAY, MINUTE},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Id, Posted, Site,
    passkey::Intent,
    session::Seller,
    view::{Choice, Detour, Field, Form, Input, Page, Shown, Weight, go_to, not_found, problem},
};
use crate::{
    Gateway,
    clock::real_time,
    keys::random,
    oauth::{Authorization, Callback, Unauthorized},
    store::{Assertion, Code, Consent, Grants},
};

const CODE_LIFE: i64 = 5 * MINUTE;
/// How many days a grant may last. The last is RCTP's limit, and the default.
const LENGTHS: [i64; 3] = [7, 30, 90];
/// In place of a tier, this leaves the verb out.
const NEVER: &str = "never";

type Tiers = BTreeMap<Action, Tier>;

#[derive(Serialize, Deserialize)]
pub(super) struct Reviewed {
    consent: Consent,
    callback: Callback,
    challenge: Digest,
}

/// It comes before [`Seller`] in a handler, so that a bad request is refused before anyone signs in.
impl FromRequestParts<Arc<Gateway>> for Authorization {
    type Rejection = Detour;

    async fn from_request_parts(head: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Detour> {
        gateway.authorization(head.uri.query().unwrap_or_default()).await.map_err(|unauthorized| {
            match unauthorized {
                Unauthorized::Here(refusal) => Detour::Problem(refusal),
                Unauthorized::Back(url) => Detour::Elsewhere(url.into()),
            }
        })
    }
}

pub(super) async fn show(request: Authorization, seller: Seller) -> Shown {
    question(&request, &seller, &Posted::parse(b"")).await
}

async fn question(request: &Authorization, seller: &Seller, posted: &Posted) -> Shown {
    seller.check_chosen().await?;
    seller.passkeys().await?;
    let site = seller.site();
    let mut fields = tier_fields(site, &asked(request, seller).await?, posted);
    let chosen = posted.get("days").parse().ok().or(LENGTHS.last().copied());
    let length = |days| Choice {
        value: format!("{days}"),
        label: say!(site, "consent-days", days = days),
        is_chosen: Some(days) == chosen,
    };
    fields.push(Field::new(
        "days",
        &site.say("consent-length"),
        Input::Options { kind: "radio", options: LENGTHS.map(length).into() },
    ));

    let mut page = about(request, seller, say!(site, "consent-question", agent = request.entry.name));
    page.lead.push(site.say("consent-effect"));
    page.form = Some(Form { fields, submit: site.say("continue"), deny: Some(site.say("consent-deny")) });
    Ok(page.into_response())
}

pub(super) async fn review(request: Authorization, seller: Seller, body: Bytes) -> Shown {
    let (form, gateway) = (Posted::parse(&body), &seller.gateway);
    let denied = || go_to(request.callback.with(gateway, &[("error", "access_denied")]).as_str());
    if !form.get("deny").is_empty() {
        return denied();
    }
    if form.wants_editing() {
        return question(&request, &seller, &form).await;
    }
    let tiers = chosen(&form, &asked(&request, &seller).await?)?;
    if tiers.is_empty() {
        return denied();
    }
    let days = form
        .get("days")
        .parse()
        .ok()
        .filter(|days| LENGTHS.contains(days))
        .ok_or_else(|| problem("problem-choose"))?;
    let page = about(&request, &seller, seller.site().say("check-and-confirm"));
    let expires_at = gateway.clock.now() + days * DAY;
    let consent = Consent { profile: request.profile, agent_name: request.entry.name, tiers, expires_at };
    let reviewed =
        Reviewed { consent: consent.clone(), callback: request.callback, challenge: request.challenge };
    confirm(&seller, Page { to_edit: form.0, ..page }, &consent, Intent::Consent(Box::new(reviewed))).await
}

pub(super) async fn give(seller: &Seller, reviewed: &Reviewed, assertion: &Assertion) -> Shown {
    seller.check_chosen().await?;
    let (gateway, secret) = (&seller.gateway, random().to_string());
    let code = Code {
        redirect_uri: reviewed.callback.redirect_uri.clone(),
        challenge: reviewed.challenge.to_string(),
        expires_at: real_time() + CODE_LIFE,
    };
    gateway.store.consent(&reviewed.consent, assertion, Some((&secret, &code)), gateway.clock.now()).await?;
    go_to(reviewed.callback.with(gateway, &[("code", &secret)]).as_str())
}

pub(super) async fn show_grant(seller: Seller, Id(id): Id<GrantId>) -> Shown {
    grant_question(&seller, id, &Posted::parse(b"")).await
}

async fn grant_question(seller: &Seller, id: GrantId, posted: &Posted) -> Shown {
    let (site, (grant, name)) = (seller.site(), seller.grant(id).await?.ok_or_else(not_found)?);
    let mut page = seller.page(say!(site, "agent-change", agent = name));
    page.detail(site.say("agent-domain"), &grant.profile);
    page.detail(site.say("consent-until"), site.date(grant.expires_at));
    page.form = Some(Form {
        fields: tier_fields(site, &grant.tiers, posted),
        submit: site.say("continue"),
        deny: None,
    });
    Ok(page.into_response())
}

pub(super) async fn review_grant(seller: Seller, Id(id): Id<GrantId>, body: Bytes) -> Shown {
    let form = Posted::parse(&body);
    if form.wants_editing() {
        return grant_question(&seller, id, &form).await;
    }
    let (grant, agent_name) = seller.grant(id).await?.ok_or_else(not_found)?;
    let mut page = seller.page(seller.site().say("check-and-confirm"));
    page.detail(seller.site().say("agent"), &agent_name);
    let tiers = chosen(&form, &grant.tiers)?;
    let consent = Consent { profile: grant.profile, agent_name, tiers, expires_at: grant.expires_at };
    confirm(&seller, Page { to_edit: form.0, ..page }, &consent, Intent::ChangeGrant(consent.clone())).await
}

pub(super) async fn change(seller: &Seller, consent: &Consent, assertion: &Assertion) -> Shown {
    let is_live = seller.gateway.store.consent(consent, assertion, None, seller.gateway.clock.now()).await?;
    if is_live { go_to("/rctp") } else { Err(Reason::GrantRevoked.because("").into()) }
}

/// Stopping an agent needs no passkey, so that someone who has lost theirs can still do it.
pub(super) async fn revoke(seller: Seller, Id(id): Id<GrantId>) -> Shown {
    if seller.grant(id).await?.is_some() {
        seller.gateway.store.revoke(Grants::One(id)).await?;
    }
    go_to("/rctp")
}

impl Seller {
    async fn check_chosen(&self) -> Result<(), Refusal> {
        self.gateway.engine.read([], |tx| tx.check_chosen(self.id)).await
    }

    /// Their live grants, each with its agent's name.
    pub(super) async fn grants(&self) -> Result<Vec<(Grant, String)>, Refusal> {
        Ok(self.gateway.store.grants(self.id, self.gateway.clock.now()).await?)
    }

    async fn grant(&self, id: GrantId) -> Result<Option<(Grant, String)>, Refusal> {
        Ok(self.grants().await?.into_iter().find(|(grant, _)| grant.id == id))
    }
}

async fn confirm(seller: &Seller, mut page: Page, consent: &Consent, intent: Intent) -> Shown {
    let site = seller.site();
    for (verb, tier) in &consent.tiers {
        page.detail(site.say(&format!("verb-{verb}")), site.say(&format!("tier-{tier}")));
    }
    page.detail(site.say("consent-until"), site.date(consent.expires_at));
    let buttons = seller.buttons(&page, json!({"seller": seller.id, "grant": consent})).await?;
    page.ceremonies.push(buttons.make("approve", site.say("consent-allow"), Weight::Main, intent)?);
    Ok(page.into_response())
}

/// The verbs that are asked for and those already given, each with the tier to start from.
async fn asked(request: &Authorization, seller: &Seller) -> Result<Tiers, Refusal> {
    let given = seller.grants().await?.into_iter().filter(|(grant, _)| grant.profile == request.profile);
    Ok(request
        .verbs
        .iter()
        .map(|verb| (verb.action, verb.default_tier))
        .chain(given.flat_map(|(grant, _)| grant.tiers))
        .collect())
}

fn verbs(tiers: &Tiers) -> impl Iterator<Item = (&'static Verb, Tier)> {
    tiers.iter().filter_map(|(action, tier)| Some((action.verb()?, *tier)))
}

fn tier_fields(site: &Site, tiers: &Tiers, posted: &Posted) -> Vec<Field> {
    let field = |(verb, current): (&Verb, Tier)| {
        let current =
            posted.all(verb.action.name()).next().map_or_else(|| current.to_string(), str::to_owned);
        let choice = |value: String| Choice {
            label: site.say(&format!("tier-{value}")),
            is_chosen: value == current,
            value,
        };
        let options =
            verb.allowed_tiers.iter().map(Tier::to_string).chain([NEVER.into()]).map(choice).collect();
        Field::new(
            verb.action.name(),
            &site.say(&format!("verb-{}", verb.action)),
            Input::Options { kind: "radio", options },
        )
    };
    verbs(tiers).map(field).collect()
}

fn chosen(form: &Posted, offered: &Tiers) -> Result<Tiers, Refusal> {
    let tier = |(verb, _): (&Verb, Tier)| {
        let tier = form.get(verb.action.name()).parse().ok().filter(|tier| verb.allowed_tiers.contains(tier));
        Ok((verb.action, tier.ok_or_else(|| problem("problem-choose"))?))
    };
    verbs(offered).filter(|(verb, _)| form.get(verb.action.name()) != NEVER).map(tier).collect()
}

fn about(request: &Authorization, seller: &Seller, title: String) -> Page {
    let (site, entry, mut page) = (seller.site(), &request.entry, seller.page(title));
    page.detail(site.say("agent"), &entry.name);
    page.detail(site.say("agent-domain"), &request.domain);
    page.detail(site.say("agent-operator"), format!("{} ({})", entry.legal_entity, entry.jurisdiction));
    page.detail(site.say("agent-contact"), &entry.incident_contact);
    page.detail(
        say!(site, "agent-registered", marketplace = site.name),
        site.say(if request.is_registered { "yes" } else { "no" }),
    );
    page.warnings
        .extend((!request.is_registered).then(|| say!(site, "agent-unregistered", marketplace = site.name)));
    page
}
