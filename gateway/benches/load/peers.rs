//! What the gateway is measured against: pgbench, and HAProxy. And the nginx behind both proxies.

use std::{fs, net::SocketAddr, path::Path, process::Command, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use rctp_gateway::sandbox::Postgres;
use rctp_wire::{digest::from_base64url, jws::sign_payload, key::SigningKey};

use crate::{
    drive::{Figures, Meter},
    harness::{Market, Process, eventually},
    neighbours::{free_address, run},
};

pub(crate) const ANSWER: &str = r#"{"ok":true}"#;

pub(crate) fn sql(market: &Market, statement: &str) -> String {
    let (ran, printed) = run(Command::new(Postgres::program("psql").unwrap()).args([
        "-XAtqc",
        statement,
        &market.info.database_url,
    ]));
    assert!(ran, "{printed}");
    printed.trim().to_owned()
}

/// The least that a transaction for each call can do, on the gateway's own Postgres.
pub(crate) fn pgbench(market: &Market, rows: usize, clients: u32) -> Figures {
    sql(market, "set client_min_messages = error;
        create table if not exists peer_rows as select id, 0 as head, repeat('x', 200) as state from generate_series(1, 10000) id;
        create unique index if not exists peer_rows_id on peer_rows (id);
        create table if not exists peer_entries (id bigserial primary key, listing int, body text);
        create table if not exists peer_keys (id bigserial primary key, body text); analyze peer_rows");
    let dir = tempfile::tempdir().unwrap();
    let script = format!(
        "\\set id random(1, {rows})\nbegin;\nselect state from peer_rows where id = :id for update;\n\
         insert into peer_entries (listing, body) values (:id, repeat('x', 600));\ninsert into peer_keys (body) values (repeat('x', 200));\n\
         update peer_rows set head = head + 1 where id = :id;\ncommit;\n"
    );
    fs::write(dir.path().join("script"), script).unwrap();
    let arguments = format!(
        "-n -M prepared -c {clients} -j 2 -T 4 -f script --log --log-prefix log {}",
        market.info.database_url
    );
    let meter = Meter::start(None);
    let (ran, printed) =
        run(Command::new(Postgres::program("pgbench").unwrap()).args(arguments.split(' ')).current_dir(&dir));
    assert!(ran, "{printed}");
    let logs =
        fs::read_dir(&dir).unwrap().map(|file| file.unwrap().path()).filter(|path| !path.ends_with("script"));
    let log: String = logs.map(|path| fs::read_to_string(path).unwrap()).collect();
    let took =
        log.lines().map(|line| Duration::from_micros(line.split(' ').nth(2).unwrap().parse().unwrap()));
    // Its own figure, which leaves out the time to connect.
    let per_second = printed.split("tps = ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    Figures { per_second, ..meter.stop(log.lines().count(), took) }
}

async fn start(command: &mut Command, address: SocketAddr) -> (Process, SocketAddr) {
    let process = Process(command.spawn().unwrap());
    eventually("it listens", async || std::net::TcpStream::connect(address).ok()).await;
    (process, address)
}

pub(crate) async fn nginx(dir: &Path) -> (Process, SocketAddr) {
    let address = free_address();
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 16384; }}
         http {{ access_log off; client_max_body_size 2m; keepalive_requests 100000000;
             server {{ listen {address} backlog=8192; location / {{ return 200 '{ANSWER}'; }} }} }}"
    );
    fs::write(dir.join("nginx.conf"), settings).unwrap();
    start(Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir), address).await
}

/// As many threads as the gateway. It checks one key, and writes no log.
pub(crate) async fn haproxy(dir: &Path, key: &SigningKey, upstream: SocketAddr) -> (Process, SocketAddr) {
    let (address, jwk, threads) =
        (free_address(), key.public().jwk(), std::thread::available_parallelism().unwrap());
    let p256 = BASE64_STANDARD.decode("MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE").unwrap();
    let der = BASE64_STANDARD.encode(
        [p256, from_base64url(&jwk.x).unwrap(), from_base64url(jwk.y.as_ref().unwrap()).unwrap()].concat(),
    );
    let (first, second) = der.split_at(64);
    fs::write(
        dir.join("key.pem"),
        format!("-----BEGIN PUBLIC KEY-----\n{first}\n{second}\n-----END PUBLIC KEY-----\n"),
    )
    .unwrap();
    let settings = format!(
        "global\n nbthread {threads}\n maxconn 4096\n\
         defaults\n mode http\n timeout connect 5s\n timeout client 60s\n timeout server 60s\n http-reuse always\n\
         listen gateway\n bind {address}\n server nginx {upstream}\n \
         http-request deny unless {{ http_auth_bearer,jwt_verify(ES256,\"key.pem\") -m int 1 }}\n"
    );
    fs::write(dir.join("haproxy.cfg"), settings).unwrap();
    start(Command::new("haproxy").args(["-db", "-q", "-f", "haproxy.cfg"]).current_dir(dir), address).await
}

pub(crate) fn with_token(key: &SigningKey, number: usize) -> Vec<u8> {
    let token = sign_payload("JWT", format!(r#"{{"sub":"agent-{number}"}}"#).as_bytes(), key).unwrap();
    format!("GET /things HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n\r\n").into_bytes()
}
