//! A Unix socket that waits for room to write only when it has none.
//!
//! Tokio's always does, and the kernel then wakes the server each time that a client reads an answer.

use std::io::{ErrorKind, Read, Result, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

pub struct Socket {
    stream: AsyncFd<UnixStream>,
    /// A second descriptor, while the socket is full.
    full: Option<AsyncFd<UnixStream>>,
}

#[allow(unsafe_code)]
fn registered(stream: UnixStream, interest: Interest) -> Result<AsyncFd<UnixStream>> {
    // SAFETY: the stream owns its descriptor, and this module only ever borrows it shared.
    Ok(unsafe { AsyncFd::register_with_interest(stream, interest) }?)
}

impl Socket {
    pub fn new(stream: tokio::net::UnixStream) -> Result<Self> {
        Ok(Self { stream: registered(stream.into_std()?, Interest::READABLE)?, full: None })
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        loop {
            let mut readable = ready!(self.stream.poll_read_ready(context))?;
            let room = buffer.initialize_unfilled();
            if let Ok(read) = readable.try_io(|stream| stream.get_ref().read(room)) {
                let read = read?;
                // Only Linux says that a short read has emptied the socket.
                if cfg!(target_os = "linux") && (1..room.len()).contains(&read) {
                    readable.clear_ready();
                }
                buffer.advance(read);
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        loop {
            match self.stream.get_ref().write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => {
                    self.full = None;
                    return Poll::Ready(written);
                }
            }
            match &self.full {
                Some(full) => ready!(full.poll_write_ready(context))?.clear_ready(),
                None => self.full = Some(registered(self.stream.get_ref().try_clone()?, Interest::WRITABLE)?),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(self.stream.get_ref().shutdown(Shutdown::Write))
    }
}
