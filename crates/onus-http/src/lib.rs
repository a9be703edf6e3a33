//! HTTP/1.1 over TCP, TLS and Unix sockets, behind blocking calls.
//!
//! Internal to onus: only the command line is a stable interface.

mod address;
mod client;
mod plain;
mod pool;
mod response;
mod server;
#[cfg(unix)]
mod socket;
pub mod tls;

pub use address::Address;
pub use client::{Chunk, Client};
pub use hyper::body::{Bytes, Incoming};
pub use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
pub use hyper::{Method, StatusCode};
pub use pool::Pool;
pub use response::{Responder, Response, Stream};
pub use server::{Glance, Handler, Listener, Peer, Request, ServerThread, serve};

/// Any of the kinds of connection.
trait Io: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send {}
impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send> Io for T {}

/// The `Authorization` header for a token.
pub fn bearer(token: &str) -> onus_core::Result<HeaderValue> {
    HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| onus_core::Error::unreadable("a token is one line of ASCII"))
}
