//! A private, real Postgres from the machine's own binaries, with its durability left on.

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, chown, symlink},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::unistd::{User, geteuid};

use crate::keys::{random, write_secret};

/// Where packages put the server, which is seldom on `PATH`. Each folder holds one per version.
const HOMES: [&str; 4] = ["/usr/lib/postgresql", "/opt/homebrew/opt", "/usr/local/opt", "/usr"];

/// It stops when it is dropped.
pub struct Postgres {
    home: PathBuf,
    /// Postgres refuses to run as root.
    user: Option<User>,
    port: u16,
    pub url: String,
}

impl Postgres {
    /// Starts the database under `dir`, and makes it first if there is none.
    pub fn start(dir: &Path) -> Result<Self> {
        let user =
            geteuid().is_root().then(|| User::from_name("nobody")?.context("there is no user `nobody`"));
        let home = dir.join("postgres");
        let mut postgres = Self { home, user: user.transpose()?, port: 0, url: String::new() };
        postgres.prepare_home()?;
        if !postgres.home.join("data").exists() {
            postgres.create()?;
        }
        // One that outlived a killed sandbox.
        postgres.stop();
        postgres.port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let password = fs::read_to_string(postgres.home.join("password"))?;
        postgres.url = format!("postgres://rctp:{password}@127.0.0.1:{}/postgres", postgres.port);
        postgres.resume()?;
        Ok(postgres)
    }

    /// Starts it again after [`Self::stop`], on the same port.
    pub fn resume(&self) -> Result<()> {
        let options = format!("-p {} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''", self.port);
        let started = self.run("pg_ctl", &["start", "--wait", "-D", "data", "--log", "log", "-o", &options]);
        started.with_context(|| format!("Postgres did not start: see {}/log", self.home.display()))
    }

    pub fn stop(&self) {
        // This fails only when it is not running.
        let _ = self.run("pg_ctl", &["stop", "--wait", "-D", "data", "--mode", "fast"]);
    }

    /// One of Postgres's programs, such as `pg_dump`.
    pub fn program(name: &str) -> Result<PathBuf> {
        Ok(binaries()?.join(name))
    }

    /// `nobody` may be unable to reach `dir`. The data then lives in /var/tmp, behind a link.
    fn prepare_home(&mut self) -> Result<()> {
        if !self.home.exists() {
            let is_closed =
                |dir: &Path| fs::metadata(dir).is_ok_and(|meta| meta.permissions().mode() & 0o001 == 0);
            if self.user.is_some() && self.home.ancestors().any(is_closed) {
                let away = tempfile::Builder::new().prefix("rctp-postgres-").tempdir_in("/var/tmp")?.keep();
                symlink(away, &self.home)
                    .with_context(|| format!("{} is a link to data that is gone", self.home.display()))?;
            } else {
                fs::create_dir(&self.home)?;
            }
            fs::set_permissions(&self.home, fs::Permissions::from_mode(0o700))?;
            self.give_to_user(&self.home)?;
        }
        self.home = self.home.canonicalize()?;
        Ok(())
    }

    /// Under another name until it is whole, so that a kill leaves nothing half made.
    fn create(&self) -> Result<()> {
        let password = self.home.join("password");
        let _ = (fs::remove_file(&password), fs::remove_dir_all(self.home.join("new")));
        write_secret(&password, random().to_string().as_bytes())?;
        self.give_to_user(&password)?;
        let options = [
            "-D",
            "new",
            "--username=rctp",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-locale",
            "-E",
            "UTF8",
        ];
        self.run("initdb", &options)?;
        Ok(fs::rename(self.home.join("new"), self.home.join("data"))?)
    }

    fn give_to_user(&self, path: &Path) -> Result<()> {
        let user = self.user.as_ref();
        Ok(chown(path, user.map(|user| user.uid.as_raw()), user.map(|user| user.gid.as_raw()))?)
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new(Self::program(program)?);
        command
            .args(arguments)
            .current_dir(&self.home)
            .stdin(Stdio::null())
            .env_remove("PGPORT")
            .env("LC_ALL", "C");
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        let output = command.output().with_context(|| format!("cannot run {program}"))?;
        ensure!(
            output.status.success(),
            "{program} failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

fn binaries() -> Result<PathBuf> {
    let installed = HOMES.iter().filter_map(|home| fs::read_dir(home).ok()).flatten().flatten();
    let newest = installed.map(|entry| entry.path().join("bin/initdb")).filter(|path| path.exists()).max();
    let initdb = which::which("initdb").ok().or(newest).context(
        "Postgres 15 or later is not installed. Run `apt-get install postgresql` or `brew install postgresql@17`",
    )?;
    Ok(initdb.canonicalize()?.with_file_name(""))
}

/// A folder for a throwaway sandbox. Unlike a usual temporary folder, `nobody` can pass through it.
pub fn throwaway_dir() -> Result<tempfile::TempDir> {
    Ok(tempfile::Builder::new()
        .prefix("rctp-")
        .permissions(fs::Permissions::from_mode(0o711))
        .tempdir_in("/tmp")?)
}
