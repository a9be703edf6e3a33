//! What a handler answers with.

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

/// The body of a response that is still being written.
pub struct Stream(mpsc::Sender<std::io::Result<Bytes>>);

impl Stream {
    pub fn write(&self, bytes: Bytes) {
        let _ = self.0.blocking_send(Ok(bytes));
    }

    /// Ends the connection, so that the reader does not take a part for the whole.
    pub fn break_off(self) {
        let _ = self
            .0
            .blocking_send(Err(std::io::ErrorKind::UnexpectedEof.into()));
    }

    pub fn has_reader(&self) -> bool {
        !self.0.is_closed()
    }
}

enum Content {
    Whole(Vec<u8>),
    Streamed(Box<dyn FnOnce(Stream)>),
}

pub struct Response {
    status: StatusCode,
    headers: HeaderMap,
    content: Content,
}

impl Response {
    pub fn new(status: StatusCode, content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: HeaderMap::new(),
            content: Content::Whole(body.into()),
        }
        .with("content-type", content_type)
    }

    pub fn json(status: StatusCode, value: &impl serde::Serialize) -> Self {
        Self::new(status, "application/json", onus_core::json::plain(value))
    }

    /// `write` runs on the handler's thread, once the head is on its way.
    pub fn streamed(
        status: StatusCode,
        headers: HeaderMap,
        write: impl FnOnce(Stream) + 'static,
    ) -> Self {
        Self {
            status,
            headers,
            content: Content::Streamed(Box::new(write)),
        }
    }

    /// A value that no header can hold is left out.
    #[must_use]
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        if let Ok(value) = HeaderValue::from_str(value) {
            self.headers.insert(name, value);
        }
        self
    }

    /// A client that has gone gets nothing, which is no fault of the handler's.
    pub(crate) fn send(self, connection: oneshot::Sender<axum::response::Response>) {
        let send =
            |body: Body| drop(connection.send((self.status, self.headers, body).into_response()));
        match self.content {
            Content::Whole(bytes) => send(bytes.into()),
            Content::Streamed(write) => {
                let (sender, receiver) = mpsc::channel(16);
                send(Body::from_stream(ReceiverStream::new(receiver)));
                write(Stream(sender));
            }
        }
    }
}
