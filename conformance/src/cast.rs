//! The agents of one vector. Each is new, and serves its profile from a port of its own, which on
//! loopback makes it an operator of its own.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result};
use axum::{Json, Router};
use http::{StatusCode, Uri};
use rctp_client::Agent;
use rctp_wire::{
    key::SigningKey,
    profile::{OperatorEntry, ProfileUrl},
};
use serde_json::Value;
use url::Url;
use uuid::Uuid;

use crate::{Served, vector::Oddity};

pub(crate) const REDIRECT_URI: &str = "http://127.0.0.1/callback";

pub(crate) struct Member {
    pub(crate) profile: ProfileUrl,
    pub(crate) key: SigningKey,
    second_key: SigningKey,
    pub(crate) token: Option<String>,
    host: Arc<Served>,
}

pub(crate) struct Cast {
    /// Every member calls through its connections.
    connections: Agent,
    profiles: Arc<Mutex<BTreeMap<String, Value>>>,
    pub(crate) members: BTreeMap<String, Member>,
}

impl Cast {
    pub(crate) fn new(gateway: &Url) -> Result<Self> {
        let connections = Agent::new(
            gateway.clone(),
            gateway.as_str().parse().map_err(anyhow::Error::msg)?,
            SigningKey::generate()?,
        )?;
        Ok(Self { connections, profiles: Arc::default(), members: BTreeMap::new() })
    }

    pub(crate) async fn add(&mut self, name: &str, oddity: &Oddity) -> Result<&Member> {
        let profiles = self.profiles.clone();
        let serve = async move |uri: Uri| {
            profiles
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .get(uri.path())
                .cloned()
                .map(Json)
                .ok_or(StatusCode::NOT_FOUND)
        };
        let host = match &oddity.beside {
            Some(other) => self
                .members
                .get(other)
                .context("`beside` names an agent that has not acted yet")?
                .host
                .clone(),
            None => Arc::new(Served::start(0, Router::new().fallback(serve)).await?),
        };
        let (key, second_key, path) =
            (SigningKey::generate()?, SigningKey::generate()?, format!("/{}", Uuid::new_v4()));
        let operator = OperatorEntry {
            name: name.into(),
            legal_entity: "RCTP conformance".into(),
            jurisdiction: "SG".into(),
            incident_contact: "conformance@agent.example".into(),
            redirect_uris: vec![REDIRECT_URI.into()],
        };
        let mut document =
            rctp_client::profile::document(&[key.public(), second_key.public()], &operator, None);
        if oddity.ap2 {
            document = rctp_client::profile::with_ap2(document);
        }
        for (pointer, value) in &oddity.profile {
            let (parent, member) = pointer.rsplit_once('/').unwrap_or_default();
            if let Some(object) = document.pointer_mut(parent).and_then(|parent| parent.as_object_mut()) {
                object.entry(member).or_insert(value.clone());
            }
            *document.pointer_mut(pointer).with_context(|| format!("a profile has no {pointer}"))? =
                value.clone();
        }
        if !oddity.unserved {
            self.profiles.lock().unwrap_or_else(PoisonError::into_inner).insert(path.clone(), document);
        }
        let profile = host.url.join(&path)?.as_str().parse().map_err(anyhow::Error::msg)?;
        Ok(self.members.entry(name.into()).or_insert(Member { profile, key, second_key, token: None, host }))
    }

    pub(crate) fn agent(&self, name: &str, key: Option<&str>) -> Result<Agent> {
        let member = self.members.get(name).with_context(|| format!("there is no agent {name:?}"))?;
        let key = match key {
            None => member.key.clone(),
            Some("second") => member.second_key.clone(),
            Some(_) => SigningKey::generate()?,
        };
        Ok(self.connections.with_identity(member.profile.clone(), key))
    }
}
