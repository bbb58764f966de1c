//! `rctp serve`, and handing its sockets to a new process with Pingora's upgrade.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::signal::{SIGQUIT, kill},
    unistd::Pid,
};
use pingora::server::Fds;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
};

use super::{Settings, stop_signal};
use crate::{
    Gateway,
    clock::Clock,
    config::read_text,
    door::Socket,
    gateway::{Server, Sockets},
    telemetry::{log, trace},
};

#[derive(clap::Args)]
pub(super) struct Serve {
    #[command(flatten)]
    settings: Settings,
    /// Take over the sockets of the gateway in pid_file, which then finishes its calls and stops
    #[arg(long)]
    upgrade: bool,
}

impl Serve {
    pub(super) async fn run(self) -> Result<()> {
        let config = self.settings.load()?;
        let (_log, _spans) = (log::start(), trace::start(&config.telemetry)?);
        let (mut stopped, mut quit) = (Box::pin(stop_signal()?), signal(SignalKind::quit())?);
        let (pid_file, addresses) =
            (config.pid_file.clone().map(PidFile), [config.listen, config.admin.listen]);
        // Whatever can fail does so before the old process is disturbed.
        let gateway = Gateway::connect(config, Clock::default()).await?;
        let running = pid_file.as_ref().map(PidFile::holder).transpose()?.flatten();
        let inherited = match (&pid_file, running, self.upgrade) {
            (_, None, false) => Fds::new(),
            (Some(file), Some(old), true) => {
                file.take_sockets(old, addresses.map(|address| address.to_string())).await?
            }
            (None, ..) => bail!("--upgrade needs pid_file, in the running gateway's settings too"),
            (_, None, true) => bail!("no gateway holds pid_file: start without --upgrade"),
            (_, Some(old), false) => {
                bail!("a gateway is already running, as process {old}: add --upgrade to replace it")
            }
        };
        let [public, admin] = addresses.map(|address| match inherited.get(&address.to_string()) {
            Some(fd) => Ok(Socket { address, fd: *fd }),
            None => Socket::bind(address),
        });
        let sockets = Sockets { public: public?, admin: admin? };
        tracing::info!(url = gateway.origin, listen = %sockets.public.address, admin = %sockets.admin.address, "ready");
        let mut server = Server::start(gateway, sockets, None);
        // The sockets are ours alone by now, so nothing is worth stopping for.
        let _claim =
            pid_file.as_ref().map(|file| file.claim().inspect_err(|error| tracing::error!("{error:#}")));

        let result = loop {
            tokio::select! {
                () = &mut stopped => break Ok(()),
                error = server.wait_for_listener_failure() => break Err(error),
                _ = quit.recv() => match give_sockets(pid_file.as_ref(), sockets).await {
                    Ok(()) => break Ok(()),
                    Err(error) => tracing::error!("no new process took the sockets, so this one goes on: {error:#}"),
                },
            }
        };
        tracing::info!("stopping");
        server.stop().await;
        result
    }
}

/// The running gateway keeps it locked, so a stale one is never taken for a process to signal.
struct PidFile(PathBuf);

impl PidFile {
    fn holder(&self) -> Result<Option<Pid>> {
        self.draft()?;
        if File::open(&self.0).map_or(true, |file| file.try_lock_shared().is_ok()) {
            return Ok(None);
        }
        Ok(Some(Pid::from_raw(read_text(&self.0)?.trim().parse().context("pid_file is damaged")?)))
    }

    fn claim(&self) -> Result<File> {
        Ok(self.draft()?.persist(&self.0)?)
    }

    fn draft(&self) -> Result<tempfile::NamedTempFile> {
        let dir = std::path::absolute(&self.0)?.with_file_name("");
        let mut file = tempfile::NamedTempFile::new_in(&dir)
            .with_context(|| format!("cannot write pid_file in {}", dir.display()))?;
        file.as_file().lock()?;
        writeln!(file, "{}", std::process::id())?;
        Ok(file)
    }

    /// Pingora panics on a path that a Unix socket cannot have.
    fn socket(&self) -> Result<String> {
        let path = format!("{}.sock", self.0.display());
        std::os::unix::net::SocketAddr::from_pathname(Path::new(&path))
            .context("pid_file's path is too long for a socket beside it")?;
        Ok(path)
    }

    async fn take_sockets(&self, old: Pid, wanted: [String; 2]) -> Result<Fds> {
        let (path, mut sockets) = (self.socket()?, Fds::new());
        kill(old, SIGQUIT).with_context(|| format!("cannot signal process {old}"))?;
        let taken = spawn_blocking(move || sockets.get_from_sock(&*path).map(|()| sockets)).await?;
        let mut sockets = taken.with_context(|| format!("process {old} did not hand over its sockets"))?;
        sockets.close_unclaimed(&wanted.into());
        Ok(sockets)
    }
}

async fn give_sockets(pid_file: Option<&PidFile>, sockets: Sockets) -> Result<()> {
    let (path, mut table) = (pid_file.context("pid_file is not set")?.socket()?, Fds::new());
    for socket in [sockets.public, sockets.admin] {
        table.add(socket.address.to_string(), socket.fd);
    }
    spawn_blocking(move || table.send_to_sock(&*path)).await??;
    Ok(())
}
