//! Accepts connections, and hands each request to a function on a thread of its own.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use onus_core::{Code, Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::request::{Peer, Request};
use crate::response::Response;
use crate::tls::ServerConfig;

/// A body up to this size is read before a thread is taken for the request. A refusal then leaves the connection usable.
const EAGER_BYTES: u64 = 64 << 10;
const SLOW_HEAD: Duration = Duration::from_secs(30);

type Handler = Arc<dyn Fn(Request) -> Response + Send + Sync>;

pub enum Listener {
    #[cfg(unix)]
    Unix(std::os::unix::net::UnixListener, std::path::PathBuf),
    Tcp(std::net::TcpListener, Option<Arc<ServerConfig>>),
}

impl Listener {
    /// `unix:PATH`, or `HOST:PORT`. Everyone may connect to the socket: the handler decides who is served.
    pub fn bind(place: &str, tls: Option<ServerConfig>) -> Result<Self> {
        let failed = |error: std::io::Error| {
            Error::not_evaluable(Code::Io, format!("cannot listen on {place}: {error}"))
        };
        #[cfg(unix)]
        if let Ok(crate::address::Address::Unix(path)) = place.parse() {
            use std::os::unix::fs::{FileTypeExt, PermissionsExt};
            use std::os::unix::net::{UnixListener, UnixStream};
            let is_socket = path
                .symlink_metadata()
                .is_ok_and(|metadata| metadata.file_type().is_socket());
            if is_socket && UnixStream::connect(&path).is_err() {
                std::fs::remove_file(&path).map_err(failed)?;
            }
            let listener = UnixListener::bind(&path).map_err(failed)?;
            std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o666))
                .map_err(failed)?;
            return Ok(Self::Unix(listener, path));
        }
        Ok(Self::Tcp(
            std::net::TcpListener::bind(place).map_err(failed)?,
            tls.map(Arc::new),
        ))
    }

    pub fn url(&self) -> Result<String> {
        Ok(match self {
            #[cfg(unix)]
            Self::Unix(_, path) => format!("unix:{}", path.display()),
            Self::Tcp(listener, tls) => {
                format!(
                    "http{}://{}",
                    if tls.is_some() { "s" } else { "" },
                    listener.local_addr()?
                )
            }
        })
    }
}

async fn answer(
    handler: Handler,
    peer: Arc<Peer>,
    request: axum::extract::Request,
) -> std::result::Result<axum::response::Response, StatusCode> {
    let (head, mut body) = request.into_parts();
    if body
        .size_hint()
        .exact()
        .is_some_and(|length| length <= EAGER_BYTES)
    {
        let read = timeout(SLOW_HEAD, axum::body::to_bytes(body, EAGER_BYTES as usize)).await;
        body = Body::from(
            read.map_err(|_| StatusCode::REQUEST_TIMEOUT)?
                .map_err(|_| StatusCode::BAD_REQUEST)?,
        );
    }
    let request = Request {
        method: head.method,
        uri: head.uri,
        headers: head.headers,
        peer,
        body,
    };
    let (connection, answered) = oneshot::channel();
    tokio::task::spawn_blocking(move || handler(request).send(connection));
    answered
        .await
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

/// `axum::serve` would do, if it knew TLS and gave up on a client that never finishes its head.
async fn converse(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    router: Router,
) {
    let service = TowerToHyperService::new(router.layer(Extension(Arc::new(peer))));
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(SLOW_HEAD);
    // A connection that breaks concerns only its client.
    let _ = http.serve_connection(TokioIo::new(io), service).await;
}

async fn accept(listener: Listener, router: Router) -> std::io::Result<Infallible> {
    // Out of descriptors, an immediate retry would only spin.
    let pause = || tokio::time::sleep(Duration::from_millis(50));
    match listener {
        #[cfg(unix)]
        Listener::Unix(listener, _) => {
            listener.set_nonblocking(true)?;
            let listener = tokio::net::UnixListener::from_std(listener)?;
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    pause().await;
                    continue;
                };
                let credentials = stream.peer_cred().ok().map(|peer| (peer.uid(), peer.pid()));
                tokio::spawn(converse(stream, Peer::with(credentials), router.clone()));
            }
        }
        Listener::Tcp(listener, tls) => {
            listener.set_nonblocking(true)?;
            let listener = tokio::net::TcpListener::from_std(listener)?;
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    pause().await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                let router = router.clone();
                let tls = tls.clone().map(tokio_rustls::TlsAcceptor::from);
                tokio::spawn(async move {
                    let Some(tls) = tls else {
                        return converse(stream, Peer::default(), router).await;
                    };
                    if let Ok(Ok(stream)) = timeout(SLOW_HEAD, tls.accept(stream)).await {
                        converse(stream, Peer::default(), router).await;
                    }
                });
            }
        }
    }
}

/// Serves until `stop` is set. Requests that are under way then get a moment to finish.
pub fn serve(
    listeners: Vec<Listener>,
    stop: &AtomicBool,
    handler: impl Fn(Request) -> Response + Send + Sync + 'static,
) -> Result<()> {
    let handler: Handler = Arc::new(handler);
    let router =
        Router::new().fallback(move |Extension(peer), request| answer(handler, peer, request));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let accepting: Vec<_> = listeners
        .into_iter()
        .map(|listener| runtime.spawn(accept(listener, router.clone())))
        .collect();
    while !stop.load(Ordering::Relaxed) {
        if accepting.iter().any(tokio::task::JoinHandle::is_finished) {
            return Err(Error::not_evaluable(Code::Io, "a listening socket failed"));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    runtime.shutdown_timeout(Duration::from_secs(2));
    Ok(())
}
