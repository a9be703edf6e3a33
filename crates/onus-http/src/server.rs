//! Accepts connections, and hands each request to a function on a thread of its own.

use std::any::Any;
use std::convert::Infallible;
use std::io::Cursor;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http_body_util::{BodyExt, Either, Limited};
use hyper::body::Body;
use hyper_util::rt::{TokioIo, TokioTimer};
use onus_core::{Error, Result};
use tokio::io::AsyncReadExt;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::response::{Answer, Responder, Response};
use crate::tls::ServerConfig;
use crate::{Bytes, HeaderMap, Incoming, Io, Method, header};

/// A larger body is read only when the handler asks for it, which it does after it knows the caller.
pub const EAGER_BYTES: u64 = 64 << 10;
pub const SLOW_HEAD: Duration = Duration::from_secs(30);
const SLOW_BODY: Duration = Duration::from_secs(600);

pub enum Listener {
    #[cfg(unix)]
    Unix(std::os::unix::net::UnixListener, std::path::PathBuf),
    Tcp(std::net::TcpListener, Option<Arc<ServerConfig>>),
}

impl Listener {
    /// `unix:PATH`, or `HOST:PORT`. Everyone may connect to the socket: the handler decides who is served.
    pub fn bind(place: &str, tls: Option<ServerConfig>) -> Result<Self> {
        let failed = |error: std::io::Error| Error::not_evaluable("io", format!("cannot listen on {place}: {error}"));
        #[cfg(unix)]
        if let Ok(crate::Address::Unix(path)) = place.parse() {
            use std::os::unix::fs::{FileTypeExt, PermissionsExt};
            use std::os::unix::net::{UnixListener, UnixStream};
            let is_socket = path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
            if is_socket && UnixStream::connect(&path).is_err() {
                std::fs::remove_file(&path).map_err(failed)?;
            }
            let listener = UnixListener::bind(&path).map_err(failed)?;
            std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o666)).map_err(failed)?;
            return Ok(Self::Unix(listener, path));
        }
        Ok(Self::Tcp(std::net::TcpListener::bind(place).map_err(failed)?, tls.map(Arc::new)))
    }

    pub fn url(&self) -> Result<String> {
        Ok(match self {
            #[cfg(unix)]
            Self::Unix(_, path) => format!("unix:{}", path.display()),
            Self::Tcp(listener, tls) => {
                format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr()?)
            }
        })
    }
}

/// The other end of a connection.
#[derive(Default)]
pub struct Peer {
    /// The user and process, as the kernel gives them for a Unix socket.
    pub credentials: Option<(u32, Option<i32>)>,
    memo: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Peer {
    /// What `once` has computed, if it has.
    pub fn known<T: Any>(&self) -> Option<&T> {
        self.memo.get()?.downcast_ref()
    }

    /// Computes something once for the connection.
    pub fn once<T: Any + Send + Sync>(&self, compute: impl FnOnce() -> T) -> Option<&T> {
        self.memo.get_or_init(|| Box::new(compute())).downcast_ref()
    }
}

/// A POST that is small enough to have been read with its head. Nothing of it has been copied.
pub struct Glance<'a> {
    /// The path, perhaps with a host or a query. It need not be a valid one.
    pub target: &'a str,
    pub bearer: Option<&'a str>,
    pub peer: &'a Peer,
    pub body: &'a [u8],
}

pub fn bearer_in(authorization: &[u8]) -> Option<&str> {
    let (scheme, token) = str::from_utf8(authorization).ok().filter(|text| text.is_ascii())?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub struct Request {
    pub method: Method,
    pub uri: hyper::Uri,
    pub headers: HeaderMap,
    pub peer: Arc<Peer>,
    pub(crate) body: Option<Either<Bytes, Incoming>>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn bearer(&self) -> Option<&str> {
        bearer_in(self.headers.get(header::AUTHORIZATION)?.as_bytes())
    }

    fn glance(&self) -> Option<Glance<'_>> {
        let Some(Either::Left(body)) = self.body.as_ref().filter(|_| self.method == Method::POST) else { return None };
        Some(Glance { target: self.uri.path(), bearer: self.bearer(), peer: &self.peer, body })
    }

    pub fn body(&mut self, most_bytes: usize) -> Result<Bytes> {
        let too_large =
            || Error::refused("too-large", format!("the request is larger than the limit of {} KiB", most_bytes >> 10));
        match self.body.take() {
            Some(Either::Left(bytes)) if bytes.len() <= most_bytes => Ok(bytes),
            Some(Either::Right(body)) if body.size_hint().lower() <= most_bytes as u64 => {
                let reading = async { timeout(SLOW_BODY, Limited::new(body, most_bytes).collect()).await };
                match tokio::runtime::Handle::current().block_on(reading) {
                    Ok(Ok(whole)) => Ok(whole.to_bytes()),
                    Ok(Err(error)) if error.is::<http_body_util::LengthLimitError>() => Err(too_large()),
                    _ => Err(Error::unreadable("the request broke off")),
                }
            }
            _ => Err(too_large()),
        }
    }
}

/// The thread that serves all connections. Many responders that are used there wake it once, and not once each.
#[derive(Clone)]
pub struct ServerThread(tokio::runtime::Handle);

impl ServerThread {
    /// Inside a handler, that of its server.
    pub fn current() -> Self {
        Self(tokio::runtime::Handle::current())
    }

    /// `work` must never wait. It is dropped if the server has stopped.
    pub fn run(&self, work: impl FnOnce() + Send + 'static) {
        self.0.spawn(async { work() });
    }
}

pub trait Handler: Send + Sync + 'static {
    /// Runs on a thread of its own, and may wait.
    fn answer(&self, request: Request) -> Response;

    /// Runs first, on the thread that serves all connections, so it must never wait. Where the responder is dropped
    /// unused, now or later, the request goes to `answer`.
    fn try_at_once(&self, _: &Glance<'_>, _: Responder) {}

    /// One that never does is served at less cost.
    fn may_stream(&self) -> bool {
        true
    }
}

impl<F: Fn(Request) -> Response + Send + Sync + 'static> Handler for F {
    fn answer(&self, request: Request) -> Response {
        self(request)
    }
}

pub fn at_once(handler: &dyn Handler, glance: &Glance<'_>) -> oneshot::Receiver<Answer> {
    let (responder, answered) = Responder::new();
    handler.try_at_once(glance, responder);
    answered
}

pub async fn patiently(handler: &Arc<dyn Handler>, request: Request) -> std::io::Result<Answer> {
    let ((responder, answered), handler) = (Responder::new(), Arc::clone(handler));
    tokio::task::spawn_blocking(move || responder.send(handler.answer(request)));
    answered.await.map_err(std::io::Error::other)
}

async fn converse(mut io: impl Io + 'static, peer: Peer, handler: Arc<dyn Handler>) {
    let peer = Arc::new(peer);
    let begun =
        if handler.may_stream() { Ok(Vec::new()) } else { crate::plain::converse(&mut io, &peer, &handler).await };
    if let Ok(begun) = begun {
        let (rest, output) = tokio::io::split(io);
        converse_in_full(Box::new(tokio::io::join(Cursor::new(begun).chain(rest), output)), peer, handler).await;
    }
}

async fn converse_in_full(io: Box<dyn Io>, peer: Arc<Peer>, handler: Arc<dyn Handler>) {
    let service = hyper::service::service_fn(|request: hyper::Request<Incoming>| {
        let (handler, peer) = (Arc::clone(&handler), Arc::clone(&peer));
        async move {
            let (head, body) = request.into_parts();
            let body = match body.size_hint().exact() {
                Some(0..=EAGER_BYTES) => {
                    Either::Left(timeout(SLOW_HEAD, body.collect()).await?.map_err(std::io::Error::other)?.to_bytes())
                }
                _ => Either::Right(body),
            };
            let request = Request { method: head.method, uri: head.uri, headers: head.headers, peer, body: Some(body) };
            if let Some(answered) = request.glance().map(|glance| at_once(&*handler, &glance))
                && let Ok(answer) = answered.await
            {
                return Ok(answer.for_hyper());
            }
            patiently(&handler, request).await.map(Answer::for_hyper)
        }
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    let _ =
        http.timer(TokioTimer::new()).header_read_timeout(SLOW_HEAD).serve_connection(TokioIo::new(io), service).await;
}

async fn accept(listener: Listener, handler: Arc<dyn Handler>) -> std::io::Result<Infallible> {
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
                let Ok(stream) = crate::socket::Socket::new(stream) else { continue };
                tokio::spawn(converse(stream, Peer { credentials, ..Peer::default() }, Arc::clone(&handler)));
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
                let (handler, tls) = (Arc::clone(&handler), tls.clone().map(tokio_rustls::TlsAcceptor::from));
                tokio::spawn(async move {
                    let Some(tls) = tls else { return converse(stream, Peer::default(), handler).await };
                    if let Ok(Ok(stream)) = timeout(SLOW_HEAD, tls.accept(stream)).await {
                        converse(stream, Peer::default(), handler).await;
                    }
                });
            }
        }
    }
}

/// Serves until `stop` is set. Requests that are under way then get a moment to finish.
pub fn serve(listeners: Vec<Listener>, stop: &AtomicBool, handler: impl Handler) -> Result<()> {
    let handler: Arc<dyn Handler> = Arc::new(handler);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let accepting: Vec<_> =
        listeners.into_iter().map(|listener| runtime.spawn(accept(listener, Arc::clone(&handler)))).collect();
    while !stop.load(Ordering::Relaxed) {
        if accepting.iter().any(tokio::task::JoinHandle::is_finished) {
            return Err(Error::not_evaluable("io", "a listening socket failed"));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    runtime.shutdown_timeout(Duration::from_secs(2));
    Ok(())
}
