//! A network path to the API server that can fall silent.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use tokio::{
    io::{copy, copy_bidirectional, sink},
    net::TcpStream,
    sync::watch,
};

use super::Kube;
use crate::loopback::{Listener, Server, connect_upstream};

/// A second address for the API server, which Coracle treats as another cluster. It stops when dropped.
pub struct Relay {
    server: Server,
    silent: watch::Sender<bool>,
    accepted: Arc<AtomicUsize>,
}

impl Relay {
    pub fn start(kube: &Kube) -> Self {
        let upstream: SocketAddr = kube.server().trim_start_matches("https://").parse().unwrap();
        let (silent, silence) = watch::channel(false);
        let accepted = Arc::<AtomicUsize>::default();
        let count = accepted.clone();
        let server = Listener::bind().serve_tcp(move |client| {
            count.fetch_add(1, Ordering::Relaxed);
            pass_on(client, upstream, silence.clone())
        });
        Self {
            server,
            silent,
            accepted,
        }
    }

    pub fn server(&self) -> String {
        format!("https://{}", self.server.address)
    }

    /// A connection that is open, or is accepted, during a silence is never answered again.
    pub fn set_silent(&self, silent: bool) {
        self.silent.send_replace(silent);
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }
}

async fn pass_on(mut client: TcpStream, upstream: SocketAddr, mut silence: watch::Receiver<bool>) -> io::Result<()> {
    let relayed = async {
        let mut server = connect_upstream(&client, upstream).await?;
        copy_bidirectional(&mut client, &mut server).await
    };
    tokio::select! {
        biased;
        _ = silence.wait_for(|silent| *silent) => {}
        ended = relayed => return ended.map(drop),
    }
    copy(&mut client, &mut sink()).await.map(drop)
}
