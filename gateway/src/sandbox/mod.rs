//! The sandbox: a gateway with a private Postgres, a sample shop, play parties, and controls that
//! stand in for people and for time. None of this is reachable from `rctp serve`.

mod actors;
pub mod authenticator;
mod controls;
pub mod demo;
mod person;
mod postgres;
mod shop;
mod shop_pricing;
mod stock;

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use rctp_wire::key::SigningKey;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use url::Url;

pub use self::{
    actors::{play_agent, profile_of_key},
    person::{Answers, Person},
    postgres::{Postgres, throwaway_dir},
    stock::copy_listing,
};
use crate::{
    Gateway,
    clock::Clock,
    config::{Config, Source},
    door::Socket,
    gateway::{Server, Sockets},
    keys::{KeyFile, random},
    store,
    telemetry::trace,
};

#[derive(Default)]
pub struct Options {
    pub dir: PathBuf,
    /// 0 takes any free port.
    pub port: u16,
    /// In place of the sample shop.
    pub upstream: Option<Url>,
    /// Settings to lay over the sandbox's own.
    pub settings: Source,
    pub no_actors: bool,
}

/// `sandbox.json`, which exists only while the sandbox is ready.
#[derive(Clone, Serialize, Deserialize)]
pub struct Info {
    pub url: String,
    pub admin_url: String,
    /// Has every scope except `sign_in`.
    pub admin_token: String,
    /// Has only the scope `sign_in`. A sandbox of release 0.1.0 has none.
    #[serde(default)]
    pub sign_in_token: String,
    pub upstream_secret: String,
    pub database_url: String,
    pub pid: u32,
    #[serde(skip)]
    pub dir: PathBuf,
}

pub struct Sandbox {
    pub info: Info,
    server: Server,
    _tasks: JoinSet<()>,
    _spans: Option<trace::Exporting>,
    postgres: Arc<Postgres>,
    _lock: File,
}

impl Sandbox {
    /// Starting again on the same folder keeps everything.
    pub async fn start(options: Options) -> Result<Self> {
        let (dir, lock) = claim(&options.dir)?;
        let local = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let sockets = Sockets { public: Socket::bind(local(options.port))?, admin: Socket::bind(local(0))? };
        let shop_socket = tokio::net::TcpListener::bind(local(0)).await?;
        if !dir.join("keys.json").exists() {
            let _ = fs::remove_file(dir.join("keys.new"));
            KeyFile::create(&dir.join("keys.new"))?;
            fs::rename(dir.join("keys.new"), dir.join("keys.json"))?;
        }
        let postgres = Arc::new(Postgres::start(&dir)?);
        let config = settings(&dir, &options, sockets, shop_socket.local_addr()?, &postgres)?;
        let info = Info {
            url: config.origin(),
            admin_url: format!("http://{}", sockets.admin.address),
            admin_token: config.admin.token.clone().unwrap_or_default(),
            sign_in_token: config.admin.find_sign_in_token().unwrap_or_default().1.to_owned(),
            upstream_secret: config.upstream.secret.clone(),
            database_url: config.database.url.clone(),
            pid: std::process::id(),
            dir: dir.clone(),
        };

        let clock = Clock::default();
        clock.advance(kept(&dir.join("clock.json"), || Ok(0))?);
        let shop = Arc::new(shop::Shop::open(&info)?);
        let mut tasks = JoinSet::new();
        let serving = axum::serve(shop_socket, shop::router(shop.clone()));
        tasks.spawn(async { drop(serving.await) });
        store::migrate(&config.database).await?;
        let (_spans, extras) = (trace::start(&config.telemetry)?, controls::routes(&info, postgres.clone())?);
        let server = Server::start(Gateway::connect(config, clock).await?, sockets, Some(extras));
        if !options.no_actors {
            tasks.spawn(
                actors::Actors::register(&server.gateway, &info).await?.play(server.gateway.clone(), shop),
            );
        }
        replace(&dir.join("sandbox.json"), &info)?;
        Ok(Self { info, server, _tasks: tasks, _spans, postgres, _lock: lock })
    }

    pub async fn stop(self) {
        let _ = fs::remove_file(self.info.dir.join("sandbox.json"));
        drop(self._tasks);
        self.server.stop().await;
        self.postgres.stop();
    }
}

impl Info {
    pub fn read(dir: &Path) -> Result<Self> {
        let text = fs::read(dir.join("sandbox.json")).with_context(|| {
            format!("no sandbox is running in {0}: start one with `rctp sandbox --dir {0}`", dir.display())
        })?;
        Ok(Self { dir: dir.to_owned(), ..serde_json::from_slice(&text)? })
    }

    /// Calls the admin API, with the token that has the scope for `path`.
    pub async fn admin(
        &self,
        method: http::Method,
        path: &str,
        body: &serde_json::Value,
    ) -> Result<serde_json::Value> {
        let request = plain_client()?.request(method, format!("{}{path}", self.admin_url));
        let needs_sign_in_scope =
            matches!(path.split('?').next(), Some("/admin/v1/sign-ins" | "/admin/v1/recoveries"));
        let response = request
            .bearer_auth(if needs_sign_in_scope { &self.sign_in_token } else { &self.admin_token })
            .json(body)
            .send()
            .await
            .context("the sandbox does not answer")?;
        let (status, body) = (response.status(), response.json::<serde_json::Value>().await?);
        let problem = || {
            body.pointer("/messages/0/content").and_then(|text| text.as_str()).unwrap_or_default().to_owned()
        };
        if status.is_success() { Ok(body) } else { Err(anyhow!(problem())) }
    }

    /// Moves the clock, and returns once every deadline that this passes has had its effects.
    pub async fn advance(&self, seconds: u32) -> Result<serde_json::Value> {
        self.admin(http::Method::POST, "/admin/v1/sandbox/advance", &serde_json::json!({"seconds": seconds}))
            .await
    }

    /// The key of one of the sandbox's own agents.
    fn key_of(&self, name: &str) -> Result<SigningKey> {
        let jwk = kept(&self.dir.join(format!("{name}.key.json")), || Ok(SigningKey::generate()?.to_jwk()?))?;
        Ok(SigningKey::from_jwk(&jwk)?)
    }
}

/// Makes the folder this process's alone.
fn claim(dir: &Path) -> Result<(PathBuf, File)> {
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let lock =
        File::create(dir.join("lock")).with_context(|| format!("cannot write in {}", dir.display()))?;
    lock.try_lock().map_err(|_| anyhow!("a sandbox is already running in {}", dir.display()))?;
    let _ = fs::remove_file(dir.join("sandbox.json"));
    Ok((dir.canonicalize()?, lock))
}

fn settings(
    dir: &Path,
    options: &Options,
    sockets: Sockets,
    shop: SocketAddr,
    postgres: &Postgres,
) -> Result<Config> {
    let (listen, admin) = (sockets.public.address, sockets.admin.address.to_string());
    let url = format!("http://localhost:{}", listen.port());
    let (token, secret): (String, String) =
        kept(&dir.join("secrets.json"), || Ok((random().to_string(), random().to_string())))?;
    let sign_in_token = kept(&dir.join("sign-in-token.json"), || Ok(random().to_string()))?;
    let table = toml::Table::try_from(serde_json::json!({
        "public_url": url,
        "listen": listen.to_string(),
        "keys_file": dir.join("keys.json"),
        "database": {"url": postgres.url},
        "admin": {
            "listen": admin,
            "token": token,
            "tokens": {"sandbox_sign_in": {"secret": sign_in_token, "scopes": ["sign_in"]}},
        },
        "sellers": {"marketplace_name": "RCTP sandbox", "sign_in_url": format!("{url}{}", controls::SIGN_IN)},
        "discovery": {"advertise_ap2": true},
        "rate_limit": {"per_operator": 0, "per_address": 0},
        "upstream": {
            "url": options.upstream.as_ref().map_or_else(|| format!("http://{shop}"), Url::to_string),
            "secret": secret,
            "item_lookup_url": format!("http://{shop}/items"),
        },
    }))?;
    options.settings.clone().over(table).check().context("in the sandbox's settings")
}

/// The JSON in a file, which is made first if there is none.
pub(crate) fn kept<T: Serialize + serde::de::DeserializeOwned>(
    path: &Path,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if !path.exists() {
        replace(path, &make()?)?;
    }
    serde_json::from_slice(&fs::read(path)?).with_context(|| format!("{} is damaged", path.display()))
}

/// Writes JSON for its owner alone, so that a reader sees all of it or none.
pub(crate) fn replace(path: &Path, value: &impl Serialize) -> Result<()> {
    let mut builder = tempfile::Builder::new();
    let file = builder.permissions(fs::Permissions::from_mode(0o600)).tempfile_in(path.with_file_name(""))?;
    fs::write(&file, serde_json::to_vec_pretty(value)?)?;
    file.persist(path)?;
    Ok(())
}

/// For the sandbox's own listeners. They have no TLS, so the system's certificates are not loaded.
pub fn plain_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .build()
}
