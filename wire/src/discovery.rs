//! A UCP profile document of any release. This module alone knows how each release lays one out.

use serde_json::{Map, Value, json};

use crate::release::UcpRelease;

/// The path at which a business serves its profile.
pub const PROFILE_PATH: &str = "/.well-known/ucp";
pub const SHOPPING_SERVICE: &str = "dev.ucp.shopping";
pub const RCTP_SERVICE: &str = "dev.rctp";

/// A JSON document is not a UCP profile.
#[derive(Debug, thiserror::Error)]
#[error("`{member}` must be {expected}")]
pub struct InvalidProfile {
    member: &'static str,
    expected: &'static str,
}

/// How a profile lists its capabilities and services.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// UCP 2026-01-11: capabilities are an array of entries with a `name`, and a service is an
    /// object with one member for each transport.
    List,
    /// Later releases: both are maps from a name to an array of entries.
    Registry,
}

/// A profile with a `ucp.version`. Members that this type does not know are preserved.
#[derive(Clone, Debug)]
pub struct ProfileDocument {
    document: Value,
    version: String,
    layout: Layout,
}

impl ProfileDocument {
    /// A profile of `release` with only the members that the release requires.
    pub fn new(release: UcpRelease) -> Self {
        let version = release.to_string();
        let (layout, ucp) = if release == UcpRelease::V2026_01_11 {
            (Layout::List, json!({"version": version, "services": {}, "capabilities": []}))
        } else {
            (Layout::Registry, json!({"version": version, "services": {}, "payment_handlers": {}}))
        };
        Self { document: json!({"ucp": ucp}), version, layout }
    }

    /// The layout is read from the document, because some profiles that declare 2026-01-11 already
    /// have the next release's.
    pub fn parse(document: Value) -> Result<Self, InvalidProfile> {
        let invalid = |member, expected| Err(InvalidProfile { member, expected });
        let get_member = |pointer| document.pointer(pointer).filter(|value| !value.is_null());
        let Some(version) = get_member("/ucp/version").and_then(Value::as_str).map(str::to_owned) else {
            return invalid("ucp.version", "a string");
        };
        if get_member("/ucp/status").is_some_and(|status| status == "error") {
            return invalid("ucp.status", "absent or \"success\"");
        }
        if get_member("/ucp/services").is_some_and(|services| !services.is_object()) {
            return invalid("ucp.services", "an object");
        }
        let layout = match get_member("/ucp/capabilities") {
            Some(Value::Array(_)) => Layout::List,
            Some(Value::Object(_)) => Layout::Registry,
            Some(_) => return invalid("ucp.capabilities", "an object or an array"),
            None => Self::new(UcpRelease::resolve_version(&version)).layout,
        };
        Ok(Self { document, version, layout })
    }

    /// `ucp.version`, which may name a release that is not known here.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The release whose rules apply. See [`UcpRelease::resolve_version`].
    pub fn release(&self) -> UcpRelease {
        UcpRelease::resolve_version(&self.version)
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Each capability entry, with the capability's name.
    pub fn list_capabilities(&self) -> impl Iterator<Item = (&str, &Value)> {
        list_capabilities(self.document.pointer("/ucp/capabilities"))
    }

    pub fn has_capability(&self, name: &str) -> bool {
        self.list_capabilities().any(|(declared, _)| declared == name)
    }

    /// The URLs at which `service` is offered over `transport`.
    pub fn list_endpoints(&self, service: &str, transport: &str) -> impl Iterator<Item = &str> {
        let service = self.document.pointer("/ucp/services").and_then(|services| services.get(service));
        let entries = service.and_then(Value::as_array).into_iter().flatten();
        entries
            .filter(move |entry| entry.get("transport").is_some_and(|declared| declared == transport))
            .chain(service.and_then(|service| service.get(transport)))
            .filter_map(|binding| binding.get("endpoint")?.as_str())
    }

    /// Each older version in `supported_versions`, with the URL of its profile.
    pub fn list_supported_versions(&self) -> impl Iterator<Item = (&str, &str)> {
        let links = self.document.pointer("/ucp/supported_versions").and_then(Value::as_object);
        links.into_iter().flatten().filter_map(|(version, url)| Some((version.as_str(), url.as_str()?)))
    }

    /// The JWKs in `keys` and in `signing_keys`. A key that is in both is listed once.
    pub fn list_keys(&self) -> Vec<Value> {
        let get_keys =
            |name| self.document.get(name).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let keys = get_keys("keys");
        keys.iter()
            .chain(get_keys("signing_keys").iter().filter(|key| !keys.contains(key)))
            .cloned()
            .collect()
    }

    /// Publishes `keys` where this release lists them, and in `keys` too, which makes the document a JWK Set.
    pub fn set_keys(&mut self, keys: &[Value]) {
        for name in [self.release().keys_member(), "keys"] {
            *ensure_member(&mut self.document, name) = keys.into();
        }
    }

    /// Replaces the entries of the capability `name`. Each entry must be an object.
    pub fn set_capability(&mut self, name: &str, mut entries: Vec<Value>) {
        let layout = self.layout;
        let capabilities = ensure_member(self.ucp_mut(), "capabilities");
        if layout == Layout::Registry {
            *ensure_member(capabilities, name) = entries.into();
            return;
        }
        entries.iter_mut().for_each(|entry| *ensure_member(entry, "name") = name.into());
        let existing = capabilities.as_array_mut().map(std::mem::take).unwrap_or_default();
        let others = existing.into_iter().filter(|entry| entry.get("name").is_none_or(|other| other != name));
        *capabilities = others.chain(entries).collect();
    }

    /// The `ucp` object, for edits that leave its version and layout as they are.
    pub fn ucp_mut(&mut self) -> &mut Value {
        ensure_member(&mut self.document, "ucp")
    }

    pub fn into_json(self) -> Value {
        self.document
    }
}

/// Each entry of a `ucp.capabilities` value in either layout, with the capability's name.
pub(crate) fn list_capabilities(capabilities: Option<&Value>) -> impl Iterator<Item = (&str, &Value)> {
    let list = capabilities.and_then(Value::as_array).into_iter().flatten();
    let registry = capabilities.and_then(Value::as_object).into_iter().flatten();
    list.filter_map(|entry| Some((entry.get("name")?.as_str()?, entry))).chain(registry.flat_map(
        |(name, entries)| entries.as_array().into_iter().flatten().map(move |entry| (name.as_str(), entry)),
    ))
}

/// The members of `value`, which is first replaced by an empty object if it is not an object.
pub fn ensure_object(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(members) => members,
        other => {
            *other = json!({});
            ensure_object(other)
        }
    }
}

/// The member `name` of `value`, inserted as `null` if it is absent.
pub fn ensure_member<'a>(value: &'a mut Value, name: &str) -> &'a mut Value {
    ensure_object(value).entry(name).or_insert(Value::Null)
}
