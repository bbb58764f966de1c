//! An agent's UCP profile: where it lives, and the parts of it that the gateway reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
    sync::Arc,
};

use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::{
    action::{DEAL_CAPABILITY, OPERATOR_CAPABILITY},
    decision::{Reason, Refusal},
    discovery, httpsig, json,
    key::KeySet,
    release::UcpRelease,
    text::travels_as_text,
};

/// The largest profile that is read.
pub const MAX_PROFILE_BYTES: usize = 256 * 1024;
const MAX_KEYS: usize = 32;
const MAX_URL_LEN: usize = 512;
const MAX_OPERATOR_TEXT: usize = 200;

/// A profile's URL in its normal form. It names an agent or a registered party.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProfileUrl(Arc<str>);

impl ProfileUrl {
    /// The profile that a request's `UCP-Agent` names.
    pub fn from_headers(headers: &HeaderMap) -> Result<Self, Refusal> {
        let agent = httpsig::field(headers, "ucp-agent")
            .and_then(|value| sfv::Parser::new(&*value).parse::<sfv::Dictionary>().ok());
        match agent.as_ref().and_then(|agent| agent.get("profile")) {
            Some(sfv::ListEntry::Item(sfv::Item { bare_item: sfv::BareItem::String(url), .. })) => {
                url.as_str().parse()
            }
            _ => Err("it must have the form profile=\"https://agent.example/.well-known/ucp\""),
        }
        .map_err(|problem| Reason::InvalidProfileUrl.because(format!("Mend UCP-Agent: {problem}.")))
    }

    /// The value of `UCP-Agent` that names this profile.
    pub fn header(&self) -> String {
        format!("profile=\"{self}\"")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ProfileUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).map_err(|_| "a profile URL must be absolute")?;
        if !matches!(url.scheme(), "https" | "http") {
            return Err("a profile URL must use https");
        }
        if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
            return Err("a profile URL may have no user, password or fragment");
        }
        if url.as_str().len() > MAX_URL_LEN || url.as_str().contains(['\\', '"']) {
            return Err("a profile URL may have at most 512 characters, and no backslash or quote");
        }
        Ok(Self(url.as_str().into()))
    }
}

impl fmt::Display for ProfileUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

travels_as_text!(ProfileUrl, {"type": "string", "format": "uri"});

/// Who answers for an agent: the `config` of its profile's `dev.rctp.operator` entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OperatorEntry {
    pub name: String,
    pub legal_entity: String,
    pub jurisdiction: String,
    pub incident_contact: String,
    /// Where consent may send a seller back to. An agent that only buys has none.
    #[serde(default)]
    pub redirect_uris: Vec<String>,
}

/// What the gateway keeps of a fetched profile.
#[derive(Debug)]
pub struct Profile {
    pub keys: KeySet,
    pub ucp_version: Option<String>,
    /// The versions that it declares of each `dev.rctp` capability.
    pub capabilities: BTreeMap<String, Vec<String>>,
    /// The operator entry, or what is wrong with it.
    pub operator: Result<OperatorEntry, String>,
    pub webhook_url: Option<String>,
    /// The names, of any release, under which it declares UCP's AP2 extension at its own `ucp.version`.
    pub ap2_capability_names: BTreeSet<String>,
    /// Whether `ap2_capability_names` is not empty.
    pub speaks_ap2: bool,
}

impl Profile {
    /// Reads a profile of any UCP release. Only its keys are needed to verify a proxied call, so
    /// nothing in `ucp` is required.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Document {
            ucp: serde_json::Map<String, Value>,
            keys: Option<Vec<Value>>,
            signing_keys: Option<Vec<Value>>,
        }

        let malformed =
            |problem: String| Reason::ProfileMalformed.because(format!("Mend the profile: {problem}."));
        let document: Document = json::read(bytes).map_err(|error| {
            // The host may not be the caller's, so nothing that it served is quoted back.
            malformed(match error.is_json {
                true => "it must be an object with `ucp` and a `keys` array, and repeat no name".into(),
                false => "it is not JSON".into(),
            })
        })?;
        let keys = document.keys.or(document.signing_keys).unwrap_or_default();
        if keys.len() > MAX_KEYS {
            return Err(malformed(format!("it may list at most {MAX_KEYS} keys")));
        }
        if keys.iter().any(|key| key.get("d").is_some()) {
            return Err(malformed("it publishes a private key, which must be replaced".into()));
        }

        let list_capabilities = || discovery::list_capabilities(document.ucp.get("capabilities"));
        let list_entries = |expected: &'static str| {
            list_capabilities().filter(move |(name, _)| *name == expected).map(|(_, entry)| entry)
        };
        let read_text = |value: Option<&Value>| value.and_then(Value::as_str).map(str::to_owned);
        let mut capabilities = BTreeMap::<String, Vec<String>>::new();
        for (name, entry) in list_capabilities().filter(|(name, _)| name.starts_with("dev.rctp.")) {
            capabilities.entry(name.into()).or_default().extend(read_text(entry.get("version")));
        }
        let ucp_version = document.ucp.get("version");
        let ap2_capability_names: BTreeSet<_> = list_capabilities()
            .filter(|(name, entry)| {
                UcpRelease::is_ap2_capability_name(name) && entry.get("version") == ucp_version
            })
            .map(|(name, _)| name.to_owned())
            .collect();
        Ok(Self {
            keys: KeySet::from_jwks(&keys),
            ucp_version: read_text(ucp_version),
            capabilities,
            operator: operator(
                list_entries(OPERATOR_CAPABILITY).next().and_then(|entry| entry.get("config")),
            ),
            webhook_url: list_entries(DEAL_CAPABILITY)
                .find_map(|entry| read_text(entry.pointer("/config/webhook_url"))),
            speaks_ap2: !ap2_capability_names.is_empty(),
            ap2_capability_names,
        })
    }
}

fn operator(config: Option<&Value>) -> Result<OperatorEntry, String> {
    let entry = OperatorEntry::deserialize(config.ok_or("it is missing")?).map_err(|e| e.to_string())?;
    let texts = [&entry.name, &entry.legal_entity, &entry.jurisdiction, &entry.incident_contact];
    if texts.iter().any(|text| text.trim().is_empty() || text.chars().count() > MAX_OPERATOR_TEXT) {
        return Err(format!("each text must have from 1 to {MAX_OPERATOR_TEXT} characters"));
    }
    Ok(entry)
}
