//! What stands around a gateway in production: more replicas, Redis, and certificates.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rctp_gateway::sandbox::Info;

use crate::harness::{Market, Process, eventually, http, rctp};

pub(crate) fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Whether it succeeded, and all that it printed.
pub(crate) fn run(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

impl Process {
    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }
}

/// The settings of a gateway that `rctp serve` runs on a sandbox's database.
pub(crate) struct Replica {
    pub(crate) origin: String,
    /// With its own `admin_url`.
    pub(crate) info: Info,
    pub(crate) config: PathBuf,
}

impl Market {
    /// `more` are dotted settings, laid over the sandbox's own.
    pub(crate) fn replica_with(&self, more: &str) -> Replica {
        let (listen, admin, info) = (free_address(), free_address(), &self.info);
        let config = self.dir.path().join(format!("replica-{}.toml", listen.port()));
        let own = format!(
            "public_url = '{0}'\nlisten = '{listen}'\nkeys_file = 'keys.json'\nadmin.listen = '{admin}'\n\
             admin.token = '{1}'\nupstream.secret = '{2}'\nupstream.url = 'http://{admin}'\ndatabase.url = '{3}'\n\
             sellers.marketplace_name = 'Replica'\nsellers.sign_in_url = '{0}/in'\n\
             admin.tokens.sandbox_sign_in = {{ secret = '{4}', scopes = ['sign_in'] }}",
            info.url, info.admin_token, info.upstream_secret, info.database_url, info.sign_in_token
        );
        let shared = fs::read_to_string(self.dir.path().join("settings.toml")).unwrap();
        let lines =
            [&own, &shared, more].into_iter().flat_map(str::lines).filter_map(|line| line.split_once(" = "));
        let settings = std::collections::BTreeMap::from_iter(lines);
        fs::write(
            &config,
            settings.iter().map(|(name, value)| format!("{name} = {value}\n")).collect::<String>(),
        )
        .unwrap();
        Replica {
            origin: format!("http://{listen}"),
            info: Info { admin_url: format!("http://{admin}"), ..info.clone() },
            config,
        }
    }

    /// A second gateway, and its origin.
    pub(crate) async fn replica(&self) -> (Process, String) {
        let replica = self.replica_with("");
        (replica.serve(&[]).await, replica.origin)
    }
}

impl Replica {
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = rctp();
        command.args(arguments).env("RCTP_CONFIG", &self.config);
        command
    }

    pub(crate) fn move_to(&mut self, origin: &str) {
        let [from, to] = [&self.origin, origin].map(|origin| format!("'{}'", origin.replace("http://", "")));
        fs::write(&self.config, fs::read_to_string(&self.config).unwrap().replace(&from, &to)).unwrap();
        self.origin = origin.into();
    }

    pub(crate) async fn serve(&self, arguments: &[&str]) -> Process {
        self.start(self.command(&[&["serve"], arguments].concat())).await
    }

    /// The log starts afresh, and a process that is still running keeps the old one.
    pub(crate) async fn start(&self, mut command: Command) -> Process {
        let _ = fs::remove_file(self.config.with_extension("log"));
        let log = File::create(self.config.with_extension("log")).unwrap();
        let mut process = Process(command.stderr(log.try_clone().unwrap()).stdout(log).spawn().unwrap());
        eventually("the replica is ready", async || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", self.log());
            self.log().contains(r#""message":"ready""#).then_some(())
        })
        .await;
        process
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.config.with_extension("log")).unwrap()
    }
}

pub(crate) async fn metrics(info: &Info) -> String {
    http().get(format!("{}/metrics", info.admin_url)).send().await.unwrap().text().await.unwrap()
}

pub(crate) async fn await_metric(info: &Info, line: &str) {
    eventually(line, async || metrics(info).await.lines().any(|found| found == line).then_some(())).await;
}

/// Makes `NAME.pem` and `NAME.key` for localhost, under the folder's `ca.pem`.
pub(crate) fn certify(dir: &Path, name: &str) {
    let make = |name: &str, more: &str| {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        );
        let (made, printed) =
            run(Command::new("openssl").args(arguments.split_whitespace()).current_dir(dir));
        assert!(made, "{printed}");
    };
    if !dir.join("ca.pem").exists() {
        make("ca", "");
    }
    make(
        name,
        "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:false",
    );
}

/// A real Redis that speaks only TLS, with `redis.pem` from the folder.
pub(crate) async fn redis(dir: &Path, port: u16) -> Process {
    let arguments = format!(
        "--port 0 --bind 127.0.0.1 --tls-port {port} --tls-cert-file redis.pem --tls-key-file redis.key --tls-auth-clients no"
    );
    let mut command = Command::new("redis-server");
    command.args(arguments.split(' ')).args(["--save", ""]).current_dir(dir).stdout(Stdio::null());
    let process = Process(command.spawn().unwrap());
    eventually("Redis listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).ok()).await;
    process
}
