//! A wire between the gateways and one of their neighbours, which can be made to misbehave.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mood {
    Well,
    Slow,
    Dead,
    /// It answers with these bytes.
    Nonsense(&'static str),
    /// The next commit reaches Postgres, and its reply is lost with the connection.
    LosesACommit,
    /// A connection that sends a Postgres statement stays open for ever, and forwards nothing more.
    Silent,
}

#[derive(Clone)]
pub(super) struct Relay {
    pub(super) address: SocketAddr,
    pub(super) state: Arc<Mutex<(SocketAddr, Mood)>>,
}

impl Relay {
    /// `to` is any URL with an address and a port.
    pub(super) async fn start(to: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::new(Mutex::new((address_of(to), Mood::Well))),
        };
        let serving = relay.clone();
        tokio::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(serving.clone().carry(caller));
            }
        });
        relay
    }

    pub(super) fn mood(&self) -> Mood {
        self.state.lock().unwrap().1
    }

    pub(super) fn set(&self, mood: Mood) {
        self.state.lock().unwrap().1 = mood;
    }

    async fn carry(self, mut caller: TcpStream) -> io::Result<()> {
        let to = self.state.lock().unwrap().0;
        let mut server = TcpStream::connect(to).await?;
        caller.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut up, mut down) = (vec![0; 65_536], vec![0; 65_536]);
        loop {
            let sent = tokio::select! {
                length = caller.read(&mut up) => &up[..length?],
                length = server.read(&mut down) => match length? {
                    0 => return Ok(()),
                    length => { caller.write_all(&down[..length]).await?; continue }
                },
            };
            match self.mood() {
                _ if sent.is_empty() => return Ok(()),
                Mood::Dead => return Ok(()),
                Mood::Nonsense(answer) => return caller.write_all(answer.as_bytes()).await,
                Mood::Slow => tokio::time::sleep(Duration::from_secs(6)).await,
                Mood::LosesACommit if sent.ends_with(b"commit\0") => {
                    self.set(Mood::Well);
                    server.write_all(sent).await?;
                    return server.read(&mut down).await.map(drop);
                }
                // The first byte is the message's type: Query, Parse or Bind.
                Mood::Silent if matches!(sent[0], b'Q' | b'P' | b'B') => {
                    return tokio::io::copy(&mut caller, &mut tokio::io::sink()).await.map(drop);
                }
                _ => {}
            }
            server.write_all(sent).await?;
        }
    }
}

pub(super) fn address_of(url: &str) -> SocketAddr {
    url::Url::parse(url).unwrap().authority().rsplit('@').next().unwrap().parse().unwrap()
}
