//! Servers that run inside the rig's own process, each on a free port of loopback.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use axum::{Router, extract::DefaultBodyLimit, handler::Handler};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
};

/// A running server, which stops when dropped.
pub(crate) struct Server {
    pub(crate) runtime: Runtime,
    pub(crate) address: SocketAddr,
    /// The address, as an `http` URL.
    pub(crate) url: String,
}

/// A server that has its port and does not answer yet, so that a handler can be told its own URL.
pub(crate) struct Listener {
    socket: TcpListener,
    server: Server,
}

impl Listener {
    pub(crate) fn bind() -> Self {
        let runtime = runtime();
        let socket = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let address = socket.local_addr().unwrap();
        let url = format!("http://{address}");
        let server = Server { runtime, address, url };
        Self { socket, server }
    }

    pub(crate) fn url(&self) -> &str {
        &self.server.url
    }

    /// A request's body may have any size, unless `router` sets a limit.
    pub(crate) fn serve_http(self, router: Router) -> Server {
        let router = router.layer(DefaultBodyLimit::disable());
        self.server
            .runtime
            .spawn(axum::serve(self.socket, router).into_future());
        self.server
    }

    /// Gives every request to `handle`, whatever its path.
    pub(crate) fn serve_with<T: 'static, S>(self, handle: impl Handler<T, S>, state: S) -> Server
    where
        S: Clone + Send + Sync + 'static,
    {
        self.serve_http(Router::new().fallback(handle).with_state(state))
    }

    /// Handles each connection in a task of its own.
    pub(crate) fn serve_tcp<F>(self, handle: impl Fn(TcpStream) -> F + Send + 'static) -> Server
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let Self { socket, server } = self;
        server.runtime.spawn(async move {
            while let Ok((client, _)) = socket.accept().await {
                tokio::spawn(handle(client));
            }
        });
        server
    }
}

pub(crate) fn runtime() -> Runtime {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap()
}

/// Opens the connection to which a client's bytes are relayed.
pub(crate) async fn connect_upstream(client: &TcpStream, upstream: SocketAddr) -> io::Result<TcpStream> {
    let server = TcpStream::connect(upstream).await?;
    // Otherwise a message that arrives in two pieces waits for a delayed acknowledgement.
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    Ok(server)
}
