//! What a handler answers with, and how that reaches the connection.

use std::pin::Pin;
use std::task::{Context, Poll};

use http_body_util::{Either, Full};
use hyper::body::{Body, Frame};
use tokio::sync::{mpsc, oneshot};

use crate::{Bytes, HeaderMap, HeaderValue, StatusCode, header};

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

/// Most responses have no header but the type of their body, and so need no map.
pub struct Whole {
    pub content_type: &'static str,
    pub bytes: Vec<u8>,
}

pub struct Response {
    status: StatusCode,
    headers: HeaderMap,
    body: Content,
}

enum Content {
    Whole(Whole),
    Streamed(Box<dyn FnOnce(Stream)>),
    Later(Box<dyn FnOnce(Responder)>),
}

impl Response {
    pub fn new(status: StatusCode, content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: HeaderMap::new(), body: Content::Whole(Whole { content_type, bytes: body.into() }) }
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

/// A response as the connection gets it.
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Either<Whole, Streamed>,
}

impl Answer {
    pub fn for_hyper(self) -> hyper::Response<Either<Full<Bytes>, Streamed>> {
        let Self { status, mut headers, body } = self;
        let mut response = hyper::Response::new(match body {
            Either::Left(Whole { content_type, bytes }) => {
                headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
                Either::Left(Full::new(bytes.into()))
            }
            Either::Right(streamed) => Either::Right(streamed),
        });
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}

/// Answers a request from another thread.
pub struct Responder(oneshot::Sender<Answer>);

impl Responder {
    pub(crate) fn new() -> (Self, oneshot::Receiver<Answer>) {
        let (reply, answered) = oneshot::channel();
        (Self(reply), answered)
    }

    pub fn send(self, Response { status, headers, body }: Response) {
        let send = |Self(reply), body| drop(reply.send(Answer { status, headers, body }));
        match body {
            Content::Whole(whole) => send(self, Either::Left(whole)),
            Content::Streamed(write) => {
                let (sender, receiver) = mpsc::channel(16);
                send(self, Either::Right(Streamed(receiver)));
                write(Stream(sender));
            }
            Content::Later(start) => start(self),
        }
    }
}
