//! Serves an install's stores to any runtime that can open a WebSocket.

mod connection;
mod events;
mod fault;
mod finding;
mod handshake;
mod health;
mod history;
mod list;
mod maintenance;
mod methods;
mod pages;
mod recent;
mod rows;
mod service;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};

use self::service::Service;
use super::Credentials;
use crate::error::IoContext;
use crate::openclaw::Install;
use crate::openclaw::wire::OPENCLAW_PORT;
use crate::session::Findings;
use crate::store::Options;
use crate::sync::locked;
use crate::{Refusal, Result};

/// How long a stopping server waits for clients to take their answers.
const GRACE: Duration = Duration::from_secs(5);
/// After this long without a write the stores are closed, so that a purge can have them.
const IDLE: Duration = Duration::from_secs(2);

/// How a [`Server`] listens.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The port on 127.0.0.1, or 0 for any free one. [`ServerOptions::DEFAULT_PORT`].
    pub port: u16,
    /// What clients must present. If empty, the install's own secret.
    pub credentials: Credentials,
    /// How long a client has to authenticate. 10 seconds.
    pub handshake_timeout: Duration,
    /// How many clients are served at once. 256.
    pub max_connections: usize,
    /// How the stores are opened.
    pub store: Options,
}

impl ServerOptions {
    /// Clear of OpenClaw's port, and of those that it derives by counting up from that.
    pub const DEFAULT_PORT: u16 = 18689;
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            port: Self::DEFAULT_PORT,
            credentials: Credentials::default(),
            handshake_timeout: Duration::from_secs(10),
            max_connections: 256,
            store: Options::default(),
        }
    }
}

/// A running server, with a thread for each client. Dropping it stops it: the calls that are under
/// way are finished and answered, except that a model is not waited for.
///
/// ```
/// use clawstore::gateway::{Client, Endpoint, Server, ServerOptions};
/// use clawstore::openclaw::{Install, Secret};
/// use serde_json::json;
///
/// # let state_dir = tempfile::tempdir()?;
/// let install = Install::at(&state_dir)?.into();
/// let mut options = ServerOptions::default();
/// (options.port, options.credentials.token) = (0, Secret::new("a long random token"));
/// let server = Server::start(&install, options.clone(), &Default::default())?;
///
/// let mut client = Client::connect(&Endpoint::at(&install, &server.url(), options.credentials)?, None)?;
/// client.call("sessions.ingest", &json!({"type": "message", "sessionKey": "main", "text": "Hello"}))?;
/// assert_eq!(client.call("sessions.list", &json!({}))?["totalCount"], 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    /// Dropped to say that the server is stopping.
    running: Option<Sender<()>>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    options: ServerOptions,
    service: Service,
    /// In the order of their arrival.
    peers: Mutex<BTreeMap<u64, Peer>>,
}

struct Peer {
    stream: Arc<TcpStream>,
    is_authenticated: bool,
}

impl Server {
    /// Migrates every agent, removing nothing, and then serves. Fails while OpenClaw is running on
    /// the install. Whatever is noticed in the data, then or later, goes to `findings`.
    pub fn start(
        install: &Arc<Install>,
        mut options: ServerOptions,
        findings: &Findings,
    ) -> Result<Self> {
        if options.port == OPENCLAW_PORT {
            let reason = format!(
                "port {OPENCLAW_PORT} is OpenClaw's, and its clients expect more than sessions there"
            );
            return Err(Refusal::PortUnusable { reason }.into());
        }
        options.credentials = options.credentials.or_local(install)?;
        if options.credentials.is_empty() {
            return Err(Refusal::ServerNeedsSecret.into());
        }
        // Asked before listening, since the port that the install declares may be this one.
        service::refuse_if_in_use(install, &options, findings)?;
        let wanted = SocketAddr::from((Ipv4Addr::LOCALHOST, options.port)).to_string();
        let listener = TcpListener::bind(&wanted).at("listen on", Path::new(&wanted))?;
        let address = listener.local_addr().at("listen on", Path::new(&wanted))?;

        let (running, stop) = bounded(0);
        let service = Service::open(install, &options.store, findings, stop)?;
        let shared = Arc::new(Shared { options, service, peers: Mutex::default() });
        let (accepting, tending) = (Arc::clone(&shared), Arc::clone(&shared));
        let mut server = Self { address, shared, running: Some(running), threads: Vec::new() };
        let jobs: [Box<dyn FnOnce() + Send>; 2] = [
            Box::new(move || accepting.accept(&listener)),
            Box::new(move || tending.release_when_idle()),
        ];
        for job in jobs {
            server
                .threads
                .push(thread::Builder::new().spawn(job).at("serve on", Path::new(&wanted))?);
        }
        Ok(server)
    }

    /// Where it listens.
    pub fn url(&self) -> String {
        format!("ws://{}", self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.running = None;
        // Wakes the thread that accepts. If this fails, its queue is full and it is awake.
        let _ = TcpStream::connect_timeout(&self.address, GRACE);
        self.shared.shut_down(Shutdown::Read);
        for thread in self.threads.drain(..) {
            // A panic has been reported where it happened.
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn accept(&self, listener: &TcpListener) {
        thread::scope(|scope| {
            for (id, stream) in (0..).zip(listener.incoming()) {
                let stream = match stream {
                    _ if self.service.is_stopping() => break,
                    Ok(stream) => Arc::new(stream),
                    Err(cause) => {
                        // Out of descriptors, most likely, which passes as clients leave.
                        tracing::debug!(%cause, "cannot accept");
                        thread::sleep(Duration::from_millis(50));
                        continue;
                    }
                };
                if !self.admit(id, &stream) {
                    continue;
                }
                let serve = move || {
                    connection::serve(self, id, stream);
                    locked(&self.peers).remove(&id);
                };
                if thread::Builder::new().spawn_scoped(scope, serve).is_err() {
                    locked(&self.peers).remove(&id);
                }
            }
        });
    }

    /// When the server is full, a newcomer takes the place of the one that has been longest over
    /// its handshake. Otherwise anyone could keep everyone out without knowing the secret.
    fn admit(&self, id: u64, stream: &Arc<TcpStream>) -> bool {
        let mut peers = locked(&self.peers);
        if peers.len() >= self.options.max_connections {
            let Some((_, slowest)) = peers.extract_if(.., |_, peer| !peer.is_authenticated).next()
            else {
                return false;
            };
            let _ = slowest.stream.shutdown(Shutdown::Both);
        }
        peers.insert(id, Peer { stream: Arc::clone(stream), is_authenticated: false });
        // Checked under the lock, so that no peer is missed when the rest are woken.
        !self.service.is_stopping()
    }

    fn note_authenticated(&self, id: u64) {
        locked(&self.peers).entry(id).and_modify(|peer| peer.is_authenticated = true);
    }

    fn shut_down(&self, how: Shutdown) {
        // This fails only for a peer that has gone already.
        locked(&self.peers).values().for_each(|peer| drop(peer.stream.shutdown(how)));
    }

    fn release_when_idle(&self) {
        while self.service.stop.recv_timeout(IDLE) == Err(RecvTimeoutError::Timeout) {
            self.service.ingest.release_if_idle();
        }
    }
}
