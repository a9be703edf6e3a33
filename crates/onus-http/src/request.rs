//! A request as a handler gets it.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{HeaderMap, Method, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use onus_core::{Code, Error, Result};

const SLOW_BODY: Duration = Duration::from_secs(600);

/// The other end of a connection.
#[derive(Default)]
pub struct Peer {
    /// The user and process, as the kernel gives them for a Unix socket.
    pub credentials: Option<(u32, Option<i32>)>,
    memo: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Peer {
    #[cfg(unix)]
    pub(crate) fn with(credentials: Option<(u32, Option<i32>)>) -> Self {
        Self {
            credentials,
            memo: OnceLock::new(),
        }
    }

    /// Computes something once for the connection.
    pub fn once<T: Any + Send + Sync>(&self, compute: impl FnOnce() -> T) -> Option<&T> {
        self.memo.get_or_init(|| Box::new(compute())).downcast_ref()
    }
}

pub struct Request {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub peer: Arc<Peer>,
    pub(crate) body: Body,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn bearer(&self) -> Option<&str> {
        let (scheme, token) = self.header("authorization")?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            Some(token.trim())
        } else {
            None
        }
    }

    /// The body is read only when a handler asks for it, which it does after it knows the caller.
    pub fn body(&mut self, most_bytes: usize) -> Result<Bytes> {
        let too_large = || {
            Error::refused(
                Code::TooLarge,
                format!(
                    "the request is larger than the limit of {} KiB",
                    most_bytes >> 10
                ),
            )
        };
        let body = std::mem::take(&mut self.body);
        if body.size_hint().lower() > most_bytes as u64 {
            return Err(too_large());
        }
        let reading = async {
            tokio::time::timeout(SLOW_BODY, Limited::new(body, most_bytes).collect()).await
        };
        match tokio::runtime::Handle::current().block_on(reading) {
            Ok(Ok(whole)) => Ok(whole.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
            _ => Err(Error::unreadable("the request broke off")),
        }
    }
}
