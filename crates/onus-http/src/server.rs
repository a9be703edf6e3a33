//! Accepts connections, and hands each request to a function on a thread of its own.

use std::any::Any;
use std::convert::Infallible;
use std::io::Cursor;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Body, Frame};
use hyper_util::rt::{TokioIo, TokioTimer};
use onus_core::{Error, Result};
use tokio::io::AsyncReadExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::tls::ServerConfig;
use crate::{Bytes, HeaderMap, HeaderValue, Incoming, Io, Method, StatusCode, header};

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
        let (scheme, token) = self.header("authorization")?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
    }

    /// The body, if it is small and so was read with the head.
    pub fn small_body(&self) -> Option<&[u8]> {
        match &self.body {
            Some(Either::Left(bytes)) => Some(bytes),
            _ => None,
        }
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

/// The body of a response that is still being written.
pub struct Stream(mpsc::Sender<std::io::Result<Bytes>>);

impl Stream {
    pub fn write(&self, bytes: Bytes) {
        let _ = self.0.blocking_send(Ok(bytes));
    }

    /// Ends the connection, so that the reader does not take a part for the whole.
    pub fn break_off(self) {
        let _ = self.0.blocking_send(Err(std::io::ErrorKind::UnexpectedEof.into()));
    }

    pub fn has_reader(&self) -> bool {
        !self.0.is_closed()
    }
}

pub struct Streamed(mpsc::Receiver<std::io::Result<Bytes>>);

impl Body for Streamed {
    type Data = Bytes;
    type Error = std::io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<std::io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context).map(|next| next.map(|bytes| bytes.map(Frame::data)))
    }
}

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Content,
}

enum Content {
    Whole(Bytes),
    Streamed(Box<dyn FnOnce(Stream)>),
    Later(Box<dyn FnOnce(Responder)>),
}

/// Answers a request from another thread.
pub struct Responder(oneshot::Sender<Answer>);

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

impl Response {
    pub fn new(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        Self { status, headers, body: Content::Whole(body.into()) }
    }

    pub fn json(status: StatusCode, value: &impl serde::Serialize) -> Self {
        Self::new(status, "application/json", onus_core::json::plain(value))
    }

    pub fn streamed(status: StatusCode, headers: HeaderMap, write: impl FnOnce(Stream) + 'static) -> Self {
        Self { status, headers, body: Content::Streamed(Box::new(write)) }
    }

    /// No thread waits for it: `start` hands the responder to whoever will have the answer.
    pub fn later(start: impl FnOnce(Responder) + 'static) -> Self {
        Self { status: StatusCode::OK, headers: HeaderMap::new(), body: Content::Later(Box::new(start)) }
    }

    #[must_use]
    pub fn with(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.insert(name, HeaderValue::from_static(value));
        self
    }
}

pub trait Handler: Send + Sync + 'static {
    /// Runs on a thread of its own, and may wait.
    fn answer(&self, request: Request) -> Response;

    /// Runs first, on the thread that serves all connections, so it must never wait. Where the responder is dropped
    /// unused, now or later, the request goes to `answer`.
    fn try_at_once(&self, _: &Request, _: Responder) {}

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

pub type Answer = hyper::Response<Either<Full<Bytes>, Streamed>>;

impl Responder {
    pub fn send(self, Response { status, headers, body }: Response) {
        let send = |Self(reply), body| {
            let mut answer = Answer::new(body);
            (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
            let _ = reply.send(answer);
        };
        match body {
            Content::Whole(bytes) => send(self, Either::Left(Full::new(bytes))),
            Content::Streamed(write) => {
                let (sender, receiver) = mpsc::channel(16);
                send(self, Either::Right(Streamed(receiver)));
                write(Stream(sender));
            }
            Content::Later(start) => start(self),
        }
    }
}

pub async fn answer(handler: &Arc<dyn Handler>, request: Request) -> std::io::Result<Answer> {
    let (reply, answered) = oneshot::channel();
    handler.try_at_once(&request, Responder(reply));
    if let Ok(answer) = answered.await {
        return Ok(answer);
    }
    let ((reply, answered), handler) = (oneshot::channel(), Arc::clone(handler));
    tokio::task::spawn_blocking(move || Responder(reply).send(handler.answer(request)));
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
            answer(
                &handler,
                Request { method: head.method, uri: head.uri, headers: head.headers, peer, body: Some(body) },
            )
            .await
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
