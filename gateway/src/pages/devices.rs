//! Adding and removing passkeys. One is added only just after a sign-in at the marketplace: an agent
//! holds approval links, but never that.

use axum::{body::Bytes, response::IntoResponse};
use rctp_wire::digest::{base64url, from_base64url};
use serde_json::json;
use uuid::Uuid;
use webauthn_rs::prelude::{Passkey, PasskeyRegistration};

use super::{
    Id, Posted,
    passkey::{Intent, broken, rejected},
    session::Seller,
    view::{Ceremony, Detour, Item, List, Shown, Weight, go_to, not_found, problem},
};
use crate::store::{Assertion, get_passkey_handle};

const MAX_PASSKEYS: usize = 16;

pub(super) async fn show(seller: Seller) -> Shown {
    let (site, held) = (seller.site(), seller.gateway.store.passkeys(seller.id).await?);
    let mut page = seller.page(if held.is_empty() { site.say("passkey-add") } else { site.say("passkeys") });
    page.lead.push(site.say("passkey-why"));
    if !held.is_empty() {
        let item = |(number, (passkey, added)): (u32, &(Passkey, _))| {
            let (name, note) = (
                say!(site, "passkey-numbered", number = number),
                say!(site, "passkey-added", time = site.time(*added)),
            );
            Item::link(name, format!("/rctp/passkeys/{}", get_passkey_handle(passkey.cred_id())), note)
        };
        page.lead.push(say!(site, "passkey-lost", marketplace = site.name));
        page.lists.push(List { title: String::new(), items: (1..).zip(&held).map(item).collect() });
    }
    if !seller.is_fresh {
        page.link(site.say("passkey-sign-in-to-add"), seller.gateway.sign_in_address(&seller.here, true));
        return Ok(page.into_response());
    }

    let (user, held) = (
        Uuid::from_u128(seller.id.0.into()),
        held.iter().map(|(passkey, _)| passkey.cred_id().clone()).collect(),
    );
    let started =
        seller.gateway.webauthn.start_passkey_registration(user, &seller.name, &seller.name, Some(held));
    let (options, state) = started.map_err(broken)?;
    let then = seller.gateway.own_page(seller.query().all("return_to").next().unwrap_or("/rctp/passkeys"));
    page.ceremonies.push(Ceremony {
        id: "enrol".into(),
        label: site.say("passkey-add"),
        weight: Weight::Main,
        kind: "create",
        action: "/rctp/passkeys",
        options: json!(options).to_string(),
        ticket: seller.seal_ticket("enrol", &(state, then))?,
    });
    Ok(page.into_response())
}

pub(super) async fn enrol(seller: Seller, body: Bytes) -> Shown {
    let (form, store) = (Posted::parse(&body), &seller.gateway.store);
    let (state, then): (PasskeyRegistration, String) = seller.open_ticket("enrol", form.get("ticket"))?;
    if !seller.is_fresh {
        return Err(Detour::Elsewhere(seller.gateway.sign_in_address(&then, true)));
    }
    let credential =
        serde_json::from_str(form.get("credential")).map_err(|_| rejected("it is not a credential"))?;
    let passkey =
        seller.gateway.webauthn.finish_passkey_registration(&credential, &state).map_err(rejected)?;
    if store.passkeys(seller.id).await?.len() >= MAX_PASSKEYS {
        return Err(problem("problem-passkey-limit").into());
    }
    if !store.add_passkey(seller.id, &passkey, &seller.gateway.get_passkey_event_context()).await? {
        return Err(problem("problem-passkey-taken").into());
    }
    go_to(&then)
}

pub(super) async fn offer_removal(seller: Seller, Id(id): Id<String>) -> Shown {
    let (site, held) = (seller.site(), seller.gateway.store.passkeys(seller.id).await?);
    let (number, (passkey, added)) = (1..)
        .zip(&held)
        .find(|(_, (passkey, _))| get_passkey_handle(passkey.cred_id()) == id)
        .ok_or_else(not_found)?;
    let mut page = seller.page(site.say("passkey-remove-question"));
    page.detail(
        say!(site, "passkey-numbered", number = number),
        say!(site, "passkey-added", time = site.time(*added)),
    );
    if held.len() == 1 {
        page.warnings.push(site.say("passkey-is-last"));
    } else {
        let (buttons, intent) = (
            seller.buttons(&page, json!({"passkey": id})).await?,
            Intent::RemovePasskey(base64url(passkey.cred_id())),
        );
        page.lead.push(site.say("passkey-remove-effect"));
        page.ceremonies.push(buttons.make("remove", site.say("passkey-remove"), Weight::Main, intent)?);
    }
    page.link(site.say("passkeys"), "/rctp/passkeys");
    Ok(page.into_response())
}

pub(super) async fn remove(seller: &Seller, id: &str, assertion: &Assertion) -> Shown {
    let credential_id = from_base64url(id).unwrap_or_default();
    let events = seller.gateway.get_passkey_event_context();
    seller.gateway.store.remove_passkey(&credential_id, assertion, seller.session, &events).await?;
    go_to("/rctp/passkeys")
}
