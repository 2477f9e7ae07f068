//! Adds network latency to servers on loopback.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

/// The latency of each round trip. It starts at zero, and is shared by all clones.
#[derive(Clone, Default)]
pub struct Distance(Arc<AtomicU64>);

impl Distance {
    pub fn set_millis(&self, millis: u64) {
        self.0.store(millis, Ordering::Relaxed);
    }

    /// Returns a delayed address for the server at `url`. It relays bytes, so a TLS handshake is delayed too.
    pub fn to(&self, url: &str) -> Remote {
        let (scheme, rest) = url.split_once("://").unwrap();
        let (server, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let open = Arc::new(());
        let server = server.to_owned();
        let distance = self.clone();
        let still_open = Arc::downgrade(&open);
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| still_open.strong_count() > 0)
            {
                let Ok(server) = TcpStream::connect(&server) else {
                    continue;
                };
                pass(
                    client.try_clone().unwrap(),
                    server.try_clone().unwrap(),
                    Self::default(),
                );
                pass(server, client, distance.clone());
            }
        });
        Remote {
            url: format!("{scheme}://{address}{path}"),
            address,
            open: Some(open),
        }
    }
}

/// A server's delayed address. It accepts no connection once it is dropped.
pub struct Remote {
    pub url: String,
    address: std::net::SocketAddr,
    open: Option<Arc<()>>,
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.open = None;
        // The listener notices that it was closed only when a connection arrives.
        let _ = TcpStream::connect(self.address);
    }
}

/// Copies bytes with a delay. A separate thread writes them, so that a reply in many pieces is delayed only once.
fn pass(mut from: TcpStream, to: TcpStream, distance: Distance) {
    let _ = to.set_nodelay(true);
    let (pieces, arrivals) = mpsc::channel::<(Instant, Vec<u8>, Arc<TcpStream>)>();
    let late = thread::spawn(move || {
        for (due, piece, to) in arrivals {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = (&*to).write_all(&piece);
        }
    });
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        let to = Arc::new(to);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let piece = &buffer[..length];
            let delay = Duration::from_millis(distance.0.load(Ordering::Relaxed));
            // Each queued piece holds a reference to the socket. Queue behind any such piece, to keep the order.
            if !delay.is_zero() || Arc::strong_count(&to) > 1 {
                pieces
                    .send((Instant::now() + delay, piece.to_vec(), Arc::clone(&to)))
                    .unwrap();
            } else if (&*to).write_all(piece).is_err() {
                break;
            }
        }
        drop(pieces);
        late.join().unwrap();
        let _ = to.shutdown(Shutdown::Write);
    });
}
