//! One connection, opened when needed and kept.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Full, Limited};
use hyper::Method;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper_util::rt::TokioIo;
use onus_core::{Code, Error, Result};
use tokio::time::timeout;

use crate::address::Address;
use crate::tls;

const CONNECTING: Duration = Duration::from_secs(5);

/// Servers close idle connections after a few seconds, and a request that crosses the close cannot safely be repeated.
const MOST_IDLE_TIME: Duration = Duration::from_secs(1);

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Any of the kinds of connection.
trait Io: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send {}
impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send> Io for T {}

/// The `Authorization` header for a token.
pub fn bearer(token: &str) -> Result<HeaderValue> {
    HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| Error::unreadable("a token is one line of ASCII"))
}

pub struct Client {
    address: Address,
    tls: Option<tokio_rustls::TlsConnector>,
    runtime: tokio::runtime::Runtime,
    open: Option<(SendRequest<Full<Bytes>>, Instant)>,
}

pub enum Chunk {
    Data(Bytes),
    NothingYet,
    End,
}

async fn connect(
    address: &Address,
    tls: Option<&tokio_rustls::TlsConnector>,
) -> std::result::Result<SendRequest<Full<Bytes>>, Failure> {
    let io: Box<dyn Io> = match address {
        #[cfg(unix)]
        Address::Unix(path) => Box::new(tokio::net::UnixStream::connect(path).await?),
        #[cfg(not(unix))]
        Address::Unix(_) => return Err("this system has no Unix sockets".into()),
        Address::Url { host, port, .. } => {
            let stream = tokio::net::TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            match tls {
                Some(tls) => Box::new(tls.connect(host.clone().try_into()?, stream).await?),
                None => Box::new(stream),
            }
        }
    };
    let (sender, connection) = handshake(TokioIo::new(io)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

impl Client {
    pub fn new(address: Address) -> Result<Self> {
        let is_secure = matches!(
            address,
            Address::Url {
                is_secure: true,
                ..
            }
        );
        let tls = is_secure
            .then(|| tls::client(None))
            .transpose()?
            .map(|config| Arc::new(config).into());
        Ok(Self {
            address,
            tls,
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?,
            open: None,
        })
    }

    fn failed(&self, error: &Failure) -> Error {
        let cause = error
            .source()
            .map(|cause| format!(": {cause}"))
            .unwrap_or_default();
        Error::not_evaluable(
            Code::Unreachable,
            format!("cannot reach {}: {error}{cause}", self.address),
        )
        .hint("check the address, and that its server runs")
    }

    /// Returns once the head of the response has arrived.
    pub fn send(
        &mut self,
        method: Method,
        path: &str,
        headers: HeaderMap,
        body: Bytes,
        patience: Duration,
    ) -> Result<hyper::Response<Incoming>> {
        let Self {
            address,
            tls,
            runtime,
            open,
        } = self;
        let answered: std::result::Result<_, Failure> = runtime.block_on(async {
            let mut request = hyper::Request::builder()
                .method(method)
                .uri(path)
                .body(Full::new(body))?;
            *request.headers_mut() = headers;
            request
                .headers_mut()
                .insert(header::HOST, address.authority().parse()?);
            // Lets the connection notice that the other side closed it while nothing ran here.
            tokio::task::yield_now().await;
            let mut sender = match open.take() {
                Some((sender, used)) if sender.is_ready() && used.elapsed() < MOST_IDLE_TIME => {
                    sender
                }
                _ => timeout(CONNECTING, connect(address, tls.as_ref())).await??,
            };
            let response = timeout(patience, sender.send_request(request)).await??;
            *open = Some((sender, Instant::now()));
            Ok(response)
        });
        answered.map_err(|error| self.failed(&error))
    }

    pub fn read(&self, body: Incoming, most_bytes: usize, patience: Duration) -> Result<Bytes> {
        let whole = self
            .runtime
            .block_on(async { timeout(patience, Limited::new(body, most_bytes).collect()).await? });
        whole
            .map(|whole| whole.to_bytes())
            .map_err(|error| self.failed(&error))
    }

    pub fn chunk(&self, body: &mut Incoming, patience: Duration) -> Result<Chunk> {
        match self
            .runtime
            .block_on(async { timeout(patience, body.frame()).await })
        {
            Err(_) => Ok(Chunk::NothingYet),
            Ok(None) => Ok(Chunk::End),
            Ok(Some(Ok(frame))) => Ok(frame.into_data().map_or(Chunk::NothingYet, Chunk::Data)),
            Ok(Some(Err(error))) => Err(self.failed(&error.into())),
        }
    }
}
