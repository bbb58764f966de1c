//! `rctp init`, `rctp migrate` and `rctp keys`.

use std::{fs, os::unix::fs::DirBuilderExt, path::PathBuf};

use anyhow::{Context, Result, ensure};
use strum::VariantArray;
use url::Url;

use super::Settings;
use crate::{
    admin::Scope,
    clock::real_time,
    config::is_loopback,
    keys::{KeyFile, Rotation, random, write_secret},
    store,
};

const TEMPLATE: &str = include_str!("../../../deploy/rctp.toml");

#[derive(clap::Args)]
pub(super) struct Init {
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The origin that agents and sellers will call
    #[arg(long, value_name = "URL")]
    public_url: Option<Url>,
    /// Your UCP endpoint's origin
    #[arg(long, value_name = "URL")]
    upstream: Option<Url>,
    /// The marketplace's name, as its sellers know it
    #[arg(long)]
    name: Option<String>,
    /// Your page that signs a seller in
    #[arg(long, value_name = "URL")]
    sign_in_url: Option<Url>,
}

impl Init {
    pub(super) fn run(self) -> Result<()> {
        let settings = &self.dir.join("rctp.toml");
        let keys = &self.dir.join("keys.json");
        let secrets = self.dir.join("secrets");
        let token_files = Scope::VARIANTS.iter().map(|scope| format!("{scope}-token").replace('_', "-"));
        let secret_files = ["upstream-secret".into(), "admin-token".into()].into_iter().chain(token_files);
        let secret_paths: Vec<_> = secret_files.map(|name| secrets.join(name)).collect();
        let paths: Vec<_> = [settings, keys].into_iter().chain(&secret_paths).collect();
        for path in &paths {
            ensure!(!path.exists(), "{} is already there, so nothing was written", path.display());
        }
        let text_of = |url: Url| url.as_str().trim_end_matches('/').to_owned();
        let local_port = self.public_url.as_ref().filter(|url| is_loopback(url)).and_then(Url::port);
        let given = [
            ("public_url", self.public_url.map(text_of)),
            ("url", self.upstream.map(text_of)),
            ("marketplace_name", self.name),
            ("sign_in_url", self.sign_in_url.map(String::from)),
        ];
        let fill_in = |line: &str| {
            let value = given.iter().find_map(|(key, value)| {
                line.starts_with(&format!("{key} = ")).then_some((key, value.as_deref()?))
            });
            value.map_or_else(
                || format!("{line}\n"),
                |(key, value)| format!("{key} = {}\n", toml::Value::from(value)),
            )
        };

        let made = fs::create_dir_all(&self.dir)
            .and_then(|()| fs::DirBuilder::new().recursive(true).mode(0o700).create(&secrets));
        made.with_context(|| format!("cannot make {}", secrets.display()))?;
        KeyFile::create(keys)?;
        for path in &secret_paths {
            write_secret(path, random().to_string().as_bytes())?;
        }
        let template = TEMPLATE.replace(":8080", &format!(":{}", local_port.unwrap_or(8080)));
        fs::write(settings, template.lines().map(fill_in).collect::<String>())?;
        paths.iter().for_each(|path| println!("Wrote {}", path.display()));
        println!(
            "Back up keys.json, apart from the database: private terms open only with it.\n\
             Next, edit rctp.toml and set RCTP_DATABASE_URL. Then run `rctp migrate`, `rctp check` and `rctp serve`."
        );
        Ok(())
    }
}

pub(super) async fn migrate(settings: Settings) -> Result<()> {
    match store::migrate(&settings.load()?.database).await? {
        0 => println!("The schema was already up to date."),
        count => println!("The schema is up to date. Migrations applied: {count}."),
    }
    Ok(())
}

#[derive(clap::Subcommand)]
pub(super) enum KeysCommand {
    /// Write a new key file. Back it up: without it, the database's private terms are lost
    Create { file: PathBuf },
    /// Add a new signing key and a new encryption key. Old records and terms still open
    Rotate {
        /// The key file [default: the settings' keys_file]
        file: Option<PathBuf>,
        #[command(flatten)]
        settings: Settings,
        /// Rotate one kind alone
        #[arg(long, value_parser = ["signing", "encryption"])]
        only: Option<String>,
        /// When the new keys take over. Every replica must have the file by then
        #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
        after: u32,
        /// The old signing key has leaked: end its tokens at the takeover, and not an hour later
        #[arg(long)]
        compromised: bool,
    },
}

impl KeysCommand {
    pub(super) fn run(self) -> Result<()> {
        match self {
            Self::Create { file } => {
                KeyFile::create(&file)?;
                println!(
                    "Wrote {}. Back it up, apart from the database: private terms open only with it.",
                    file.display()
                );
            }
            Self::Rotate { file, settings, only, after, compromised } => {
                let file = file.map_or_else(|| settings.load().map(|config| config.keys_file), Ok)?;
                let [signing, sealing] =
                    ["signing", "encryption"].map(|kind| only.as_ref().is_none_or(|only| only == kind));
                let from = real_time() + i64::from(after);
                KeyFile::rotate(&file, &Rotation { signing, sealing, from, is_compromised: compromised })?;
                println!(
                    "Added to {}, for use from {from}. Before then, back the file up and give it to every replica. None needs a restart.",
                    file.display()
                );
            }
        }
        Ok(())
    }
}
