//! A network path that silently drops idle connections, as Lambda and a NAT gateway do.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::TcpStream,
    time::sleep,
};

use crate::loopback::{Listener, Server, connect_upstream};

/// A running relay, which stops when dropped.
pub struct Nat {
    server: Server,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    known: AtomicUsize,
    forgotten: AtomicUsize,
    reused: AtomicUsize,
}

impl Nat {
    /// `upstream` is an `http://` address.
    pub fn start(upstream: &str, idle_limit: Duration) -> Self {
        let upstream: SocketAddr = upstream.split('/').nth(2).unwrap().parse().unwrap();
        let counts = Arc::<Counts>::default();
        let shared = counts.clone();
        let server = Listener::bind().serve_tcp(move |mut client| {
            let counts = shared.clone();
            counts.known.fetch_add(1, SeqCst);
            async move {
                let idle = until_idle(&mut client, upstream, idle_limit)
                    .await
                    .is_ok_and(|idle| idle);
                counts.forgotten.fetch_add(idle.into(), SeqCst);
                counts.known.fetch_sub(1, SeqCst);
                if idle && client.read_u8().await.is_ok() {
                    counts.reused.fetch_add(1, SeqCst);
                }
            }
        });
        Self { server, counts }
    }

    pub fn url(&self) -> String {
        self.server.url.clone()
    }

    /// Whether at least one connection has been dropped, and none is still open.
    pub fn has_forgotten_all(&self) -> bool {
        self.counts.known.load(SeqCst) == 0 && self.counts.forgotten.load(SeqCst) > 0
    }

    /// Returns how many dropped connections a client has tried to use again.
    pub fn reused(&self) -> usize {
        self.counts.reused.load(SeqCst)
    }
}

/// Relays until the connection has been idle for `limit`. Returns false if either side closes first.
async fn until_idle(client: &mut TcpStream, upstream: SocketAddr, limit: Duration) -> io::Result<bool> {
    let mut server = connect_upstream(client, upstream).await?;
    let mut up = vec![0; 1 << 16];
    let mut down = vec![0; 1 << 16];
    loop {
        let (to, bytes) = tokio::select! {
            read = client.read(&mut up) => (&mut server, &up[..read?]),
            read = server.read(&mut down) => (&mut *client, &down[..read?]),
            () = sleep(limit) => return Ok(true),
        };
        if bytes.is_empty() {
            return Ok(false);
        }
        to.write_all(bytes).await?;
    }
}
