//! HTTP/1.1 over TCP, TLS and Unix sockets, behind blocking calls.
//!
//! Internal to onus: only the command line is a stable interface.

mod address;
mod client;
mod pool;
mod request;
mod response;
mod server;
pub mod tls;

pub use address::Address;
pub use client::{Chunk, Client, bearer};
pub use hyper::body::{Bytes, Incoming};
pub use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
pub use hyper::{Method, StatusCode};
pub use pool::Pool;
pub use request::{Peer, Request};
pub use response::{Response, Stream};
pub use server::{Listener, serve};
