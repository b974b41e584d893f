//! Starts and stops a server.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use shardmill_dataset::Catalog;
use shardmill_sql::MemoryBudget;
use shardmill_sql::served::Engine;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::Access;
use crate::limits::{Gate, Limits, Turn};
use crate::replica::Replica;
use crate::state::{App, Listening, State};
use crate::{Error, Result, http, postgres};

/// Each load uses every core, so more at once would gain nothing.
const UPLOADS: usize = 2;
/// Connections over the limit that are still told why they are refused.
const REFUSALS: usize = 256;
const BACKLOG: u32 = 4096;
/// Plans are built and dropped by recursion. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 64 << 20;

#[derive(clap::Args, Clone, Debug)]
pub struct ServeOptions {
    /// The address for HTTP; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = parse_address)]
    pub listen: SocketAddr,

    /// Also speak the Postgres protocol, read-only, at this address
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub postgres: Option<SocketAddr>,

    /// Serve the versions that `rollout` gives this group, instead of the newest
    #[arg(long, value_name = "NAME")]
    pub group: Option<String>,

    /// Who may see what; needed to listen anywhere but on loopback
    #[arg(long, value_name = "FILE", env = "SHARDMILL_ACCESS")]
    pub access: Option<PathBuf>,

    /// The certificate chain, as PEM; both protocols then use TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// Its private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// Take tokens without TLS on other addresses than loopback, as behind a proxy that ends TLS
    #[arg(long, requires = "access")]
    pub allow_plaintext: bool,

    /// The page's address in the browser, where a proxy rewrites the Host header; may be repeated
    #[arg(long, value_name = "URL", requires = "access")]
    pub origin: Vec<url::Url>,

    #[command(flatten)]
    pub limits: Limits,
}

/// A port alone is on loopback.
fn parse_address(written: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = written.parse().ok().map(|port: u16| SocketAddr::from(([127, 0, 0, 1], port)));
    on_loopback.or_else(|| written.to_socket_addrs().ok()?.next()).ok_or("expected HOST:PORT, such as 127.0.0.1:8080")
}

impl ServeOptions {
    fn check_exposure(&self) -> Result<()> {
        let Some(exposed) = [self.listen].into_iter().chain(self.postgres).find(|at| !at.ip().is_loopback()) else {
            return Ok(());
        };
        let needs = if self.access.is_none() {
            "--access FILE must say who may see what; `shardmill token --help` shows how to start one"
        } else if self.tls_cert.is_none() && !self.allow_plaintext {
            "tokens would travel unencrypted; pass --tls-cert and --tls-key, or --allow-plaintext"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("{exposed} can be reached from other machines, so {needs}")))
    }

    fn tls(&self, protocol: &[u8]) -> Result<Option<TlsAcceptor>> {
        let (Some(chain_file), Some(key_file)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        let unusable =
            |file: &Path, cause: String| Error::Invalid(format!("cannot use {} for TLS: {cause}", file.display()));
        let chain = CertificateDer::pem_file_iter(chain_file).and_then(Iterator::collect);
        let chain = chain.map_err(|cause| unusable(chain_file, cause.to_string()))?;
        let key = PrivateKeyDer::from_pem_file(key_file).map_err(|cause| unusable(key_file, cause.to_string()))?;
        let mut config =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
                .map_err(|cause| unusable(chain_file, cause.to_string()))?;
        config.alpn_protocols = vec![protocol.to_vec()];
        Ok(Some(Arc::new(config).into()))
    }
}

/// A server that is answering.
pub struct Server {
    pub url: String,
    pub postgres: Option<SocketAddr>,
    app: App,
    tasks: TaskTracker,
    signals: [Signal; 2],
    runtime: Runtime,
}

impl Server {
    /// `note` is told of changes to the access file.
    pub fn start(catalog: Catalog, memory: MemoryBudget, options: ServeOptions, note: fn(&str)) -> Result<Self> {
        options.check_exposure()?;
        let (http_tls, postgres_tls) = (options.tls(b"http/1.1")?, options.tls(b"postgresql")?);
        let access = Access::open(options.access.as_deref(), note)?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_name("serve")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        let (signals, http_listener, postgres_listener) = {
            let _inside = runtime.enter();
            let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
            (signals, bind(options.listen)?, options.postgres.map(bind).transpose()?)
        };
        let url = format!("http{}://{}", if http_tls.is_some() { "s" } else { "" }, http_listener.local_addr()?);
        let postgres = postgres_listener.as_ref().map(TcpListener::local_addr).transpose()?;

        let (engine, limits) = (Arc::new(Engine::new(memory)?), options.limits);
        let queries = limits.max_queries.map_or(4 * runtime.metrics().num_workers(), |most| most.get().into());
        let listening = || Listening {
            connections: Gate::new("connections", limits.max_connections.get().into(), 0),
            traffic: Default::default(),
        };
        let app = Arc::new(State {
            replica: Replica::start(catalog, engine.clone(), options.group, url.clone())?,
            engine,
            access,
            origins: options.origin.iter().map(|url| url.origin().ascii_serialization()).collect(),
            queries: Gate::new("queries", queries, limits.max_waiting.into()),
            uploads: Gate::new("uploads", UPLOADS, limits.max_waiting.into()),
            http: listening(),
            postgres: listening(),
            limits,
            started: tokio::time::Instant::now(),
            stopping: CancellationToken::new(),
        });

        let tasks = TaskTracker::new();
        let door = Arc::new(http::Door::new(app.clone(), http_tls));
        let answer = move |stream, turn| door.clone().serve(stream, turn);
        runtime.spawn(accept(http_listener, app.clone(), |app| &app.http, tasks.clone(), answer));
        if let Some(listener) = postgres_listener {
            let door = Arc::new(postgres::Door::new(app.clone(), postgres_tls, options.allow_plaintext));
            let answer = move |stream, turn| door.clone().serve(stream, turn);
            runtime.spawn(accept(listener, app.clone(), |app| &app.postgres, tasks.clone(), answer));
        }
        Ok(Self { url, postgres, app, tasks, signals, runtime })
    }

    /// Serves until SIGTERM or SIGINT, and then lets the requests under way finish, unless a second signal comes.
    pub fn run(self) {
        let Self { app, tasks, signals: [mut terminate, mut interrupt], runtime, .. } = self;
        let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        runtime.block_on(async {
            signalled().await;
            app.stopping.cancel();
            tasks.close();
            tokio::select! { _ = tokio::time::timeout(app.limits.timeout, tasks.wait()) => {}, () = signalled() => {} }
        });
        app.replica.stop();
        runtime.shutdown_background();
    }
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listen = || -> io::Result<_> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let advice = "give --listen or --postgres another address, or port 0 for any that is free";
    listen().map_err(|cause| Error::Invalid(format!("cannot listen on {address}: {cause}; {advice}")))
}

/// `answer` is also given connections beyond the limit, with the error that it is to tell them.
async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    app: App,
    protocol: fn(&State) -> &Listening,
    tasks: TaskTracker,
    answer: impl Fn(TcpStream, Result<Turn>) -> F,
) {
    let refusals = Gate::new("connections", REFUSALS, 0);
    while let Some(accepted) = app.stopping.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) = accepted else {
            // Most likely there is no file descriptor to be had until a connection ends.
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        let turn = protocol(&app).connections.enter_now();
        if let Ok(refusal) = turn.is_err().then(|| refusals.enter_now()).transpose()
            && stream.set_nodelay(true).is_ok()
        {
            let answered = answer(stream, turn);
            tasks.spawn(async move {
                answered.await;
                drop(refusal);
            });
        }
    }
}
