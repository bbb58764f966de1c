//! A mandate as a chain of SD-JWTs, each signed by the key that the last one names.

use serde::Deserialize;
use serde_json::Value;

use super::{CLOSED, MAX_LEN, OPEN, UNRESOLVED, constraints, merchant, refusal};
use crate::{
    decision::{Reason, Refusal},
    digest::Digest,
    httpsig::SKEW,
    jws::JwsError,
    key::{Jwk, KeySet, PublicKey},
    profile::ProfileUrl,
    sd_jwt::SdJwt,
    time::Timestamp,
};

const MAX_HOPS: usize = 4;
const KEY_BINDINGS: [&str; 5] = ["kb+jwt", "kb+sd-jwt", "kb+sd-jwt+kb", "kb-sd-jwt", "kb-sd-jwt+kb"];

/// One that has been read, and not yet checked.
pub struct Mandate<'a> {
    root: SdJwt<'a>,
    hops: Vec<SdJwt<'a>>,
}

#[derive(Clone, Copy)]
pub struct Expected<'a> {
    /// The marketplace's public URL.
    pub origin: &'a str,
    pub merchant_keys: &'a [&'a KeySet],
    /// The checkout, as the marketplace has it now.
    pub session: &'a Value,
    pub now: Timestamp,
}

impl<'a> Mandate<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Refusal> {
        if text.len() > MAX_LEN || text.matches("~~").count() >= MAX_HOPS {
            return Err(unsound(format_args!("it may have at most {MAX_HOPS} links, and 256 KiB")));
        }
        let parse = |text| {
            SdJwt::parse(text, MAX_LEN).map_err(|error| match error {
                JwsError::Disclosures => unsound(error),
                _ => unsound("it is not an SD-JWT signed with ES256, ES384 or Ed25519"),
            })
        };
        let mut links = links(text).map(parse).collect::<Result<Vec<_>, _>>()?;
        links.extend(links.last().and_then(|last| last.key_binding).map(parse).transpose()?);
        let mut links = links.into_iter();
        Ok(Self { root: links.next().ok_or_else(|| unsound("it is empty"))?, hops: links.collect() })
    }

    /// Who the first link says that it is from.
    pub fn issuer(&self) -> Option<ProfileUrl> {
        self.root.claims.get("iss")?.as_str()?.parse().ok()
    }

    /// Whether a link is an open mandate, which its agent could close over more than one checkout.
    pub fn is_open(&self) -> bool {
        let mut contents =
            [&self.root].into_iter().chain(&self.hops).filter_map(|link| content(link).ok()?);
        contents.any(|content| is(content, OPEN))
    }

    /// Gives what must pay only once: a hash of the link in which the person gave their leave.
    pub fn verify(&self, issuer: &KeySet, expected: Expected<'_>) -> Result<Digest, Refusal> {
        self.root.jws.verify(issuer).map_err(|error| match error {
            JwsError::UnknownKey => refusal(Reason::AgentMissingKey, "The mandate's kid names no key in your profile, or in that of a registered attester in its iss"),
            error => unsound(error),
        })?;
        let mut last = &self.root;
        for hop in &self.hops {
            check_binding(last, hop)?;
            last = hop;
        }
        if holder(last)?.is_some() {
            return Err(unsound("its last link names a key in cnf, and so needs a key binding after it"));
        }
        // A key binding must name us, and a lone link may.
        let audiences = [Some(&last.claims), content(last)?].map(|claims| claims?.get("aud"));
        if (!self.hops.is_empty() && audiences[0].is_none())
            || !audiences.into_iter().flatten().all(|aud| names(aud, expected.origin))
        {
            return Err(out_of_scope(format_args!(
                "The last link's aud must be {}, or `merchant`",
                expected.origin
            )));
        }

        let mut mandates = Vec::new();
        for link in [&self.root].into_iter().chain(&self.hops) {
            let content = content(link)?;
            content
                .into_iter()
                .chain([&link.claims])
                .try_for_each(|claims| check_time(claims, expected.now))?;
            mandates.extend(content.map(|content| (link, content)));
        }
        let ((link, closed), open) = mandates
            .split_last()
            .filter(|((_, closed), open)| is(closed, CLOSED) && open.iter().all(|(_, open)| is(open, OPEN)))
            .ok_or_else(|| out_of_scope(format_args!("The mandate must end in one {CLOSED}")))?;
        let jwt =
            text(closed, "checkout_jwt").filter(|jwt| text(closed, "checkout_hash") == Some(&link.hash(jwt)));
        let jwt =
            jwt.ok_or_else(|| out_of_scope("Disclose checkout_jwt, with its digest as checkout_hash"))?;
        merchant::check(jwt, expected.merchant_keys, expected.session)?;
        for (link, open) in open {
            let held = match link.withholds_from("constraints") {
                true => Err("one is withheld".into()),
                false => constraints::check(open, closed, expected.session, expected.origin),
            };
            held.map_err(|problem| out_of_scope(format_args!("{UNRESOLVED}: {problem}")))?;
        }
        Ok(Digest::of(open.first().map_or(link, |(first, _)| first).jws.signing_input()))
    }
}

/// What a receipt names a mandate by: its last SD-JWT, hashed as for `sd_hash`.
pub fn reference(text: &str) -> String {
    let last = links(text).last().unwrap_or_default();
    SdJwt::parse(last, MAX_LEN)
        .map_or_else(|_| Digest::of(last).to_string(), |last| last.hash(last.presented))
}

/// Links are joined by one more `~` than each ends in.
fn links(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive("~~")
        .map(|link| link.strip_suffix('~').filter(|rest| rest.ends_with('~')).unwrap_or(link))
}

/// The checkout mandate in a link. One that only vouches for a key, or only binds one, has none.
fn content<'a>(link: &'a SdJwt<'_>) -> Result<Option<&'a Value>, Refusal> {
    let is_ours = |claims: &&Value| is(claims, CLOSED) || is(claims, OPEN);
    let Some(delegated) = link.claims.get("delegate_payload") else {
        return Ok(Some(&link.claims).filter(is_ours));
    };
    let mut ours = delegated.as_array().into_iter().flatten().filter(is_ours);
    match (ours.next(), ours.next()) {
        (Some(only), None) => Ok(Some(only)),
        _ => Err(out_of_scope("Each delegate_payload must disclose one checkout mandate")),
    }
}

fn holder<'a>(link: &'a SdJwt<'_>) -> Result<Option<&'a Value>, Refusal> {
    Ok(content(link)?.and_then(|content| content.get("cnf")).or(link.claims.get("cnf")))
}

fn check_binding(last: &SdJwt<'_>, hop: &SdJwt<'_>) -> Result<(), Refusal> {
    let key =
        holder(last)?.and_then(|cnf| PublicKey::from_jwk(&Jwk::deserialize(cnf.get("jwk")?).ok()?).ok());
    if !key.is_some_and(|key| hop.jws.is_signed_by(&key)) {
        return Err(unsound("a link is not signed by the key in the cnf.jwk before it"));
    }
    let is_bound = match (text(&hop.claims, "sd_hash"), text(&hop.claims, "issuer_jwt_hash")) {
        (Some(hash), None) => hash == last.hash(last.presented),
        (None, Some(hash)) => hash == last.hash(last.jws.compact()),
        _ => false,
    };
    if !is_bound
        || hop.claims.get("iat").is_none()
        || !hop.jws.typ().is_some_and(|typ| KEY_BINDINGS.contains(&typ))
    {
        return Err(unsound(
            "a key binding needs its typ, an iat, and the sd_hash or issuer_jwt_hash of the link before it",
        ));
    }
    Ok(())
}

fn names(audience: &Value, origin: &str) -> bool {
    match audience {
        Value::Array(all) => all.iter().any(|one| names(one, origin)),
        Value::String(one) => {
            one == "merchant" || one.trim_end_matches("/.well-known/ucp").trim_end_matches('/') == origin
        }
        _ => false,
    }
}

fn check_time(claims: &Value, now: Timestamp) -> Result<(), Refusal> {
    let ahead = |name| {
        let seconds = claims
            .get(name)
            .map(|time: &Value| time.as_f64().ok_or_else(|| unsound("its times must be in Unix seconds")));
        seconds.transpose().map(|seconds| seconds.map(|seconds| seconds - now.unix() as f64))
    };
    if ahead("exp")?.is_some_and(|left| left <= 0.0) {
        return Err(refusal(Reason::MandateExpired, "The mandate has expired. Get a new one"));
    }
    if [ahead("iat")?, ahead("nbf")?].into_iter().flatten().any(|early| early > SKEW as f64) {
        return Err(unsound("its iat or nbf is in the future"));
    }
    Ok(())
}

fn text<'a>(claims: &'a Value, name: &str) -> Option<&'a str> {
    claims.get(name)?.as_str()
}

fn is(claims: &Value, vct: &str) -> bool {
    text(claims, "vct") == Some(vct)
}

fn unsound(problem: impl std::fmt::Display) -> Refusal {
    refusal(Reason::MandateInvalidSignature, format_args!("The mandate does not verify: {problem}"))
}

fn out_of_scope(content: impl std::fmt::Display) -> Refusal {
    refusal(Reason::MandateScopeMismatch, content)
}
