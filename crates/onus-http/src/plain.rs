//! The one form of request that a busy client sends, served at less cost than by hyper. All others are left to hyper.

use std::cell::Cell;
use std::io::{Error, ErrorKind, Result, Write};
use std::ops::Range;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http_body_util::Either;
use httpdate::HttpDate;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, Sleep, sleep};

use crate::response::Answer;
use crate::server::{EAGER_BYTES, SLOW_HEAD, at_once, bearer_in, patiently};
use crate::{Bytes, Glance, Handler, HeaderMap, HeaderName, HeaderValue, Io, Method, Peer, Request};

const MOST_HEADERS: usize = 16;
const BUFFER_BYTES: usize = 4096;

struct Head<'a> {
    target: &'a str,
    authorization: Option<&'a [u8]>,
    body: Range<usize>,
}

/// A whole head of a POST in HTTP/1.1, with one stated length and no wishes about the connection.
fn plain_head<'a>(bytes: &'a [u8], mut visit: impl FnMut(&httparse::Header<'a>) -> Option<()>) -> Option<Head<'a>> {
    let mut lines = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut parsed = httparse::Request::new(&mut lines);
    let httparse::Status::Complete(start) = parsed.parse(bytes).ok()? else { return None };
    let (mut length, mut authorization) = (None, None);
    for line in &*parsed.headers {
        let is = |name: &str| line.name.eq_ignore_ascii_case(name);
        if is("content-length") && length.is_none() && line.value.iter().all(u8::is_ascii_digit) {
            length = Some(str::from_utf8(line.value).ok()?.parse::<usize>().ok()?);
        } else if is("authorization") {
            authorization.get_or_insert(line.value);
        } else if ["content-length", "transfer-encoding", "expect", "upgrade"].into_iter().any(is)
            || (is("connection") && !line.value.eq_ignore_ascii_case(b"keep-alive"))
        {
            return None;
        }
        visit(line)?;
    }
    let length = length.filter(|length| *length as u64 <= EAGER_BYTES)?;
    let target = parsed.path.filter(|_| (parsed.method, parsed.version) == (Some("POST"), Some(1)))?;
    Some(Head { target, authorization, body: start..start + length })
}

fn request_in(bytes: &[u8], peer: &Arc<Peer>) -> Option<Request> {
    let mut headers = HeaderMap::new();
    let head = plain_head(bytes, |line| {
        headers.append(HeaderName::try_from(line.name).ok()?, HeaderValue::from_bytes(line.value).ok()?);
        Some(())
    })?;
    let body = Some(Either::Left(Bytes::copy_from_slice(&bytes[head.body])));
    Some(Request { method: Method::POST, uri: head.target.parse().ok()?, headers, peer: Arc::clone(peer), body })
}

fn write_date(out: &mut Vec<u8>) -> Result<()> {
    thread_local!(static WRITTEN: Cell<(u64, [u8; 29])> = const { Cell::new((u64::MAX, [0; 29])) });
    let (now, (then, mut text)) = (UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), WRITTEN.get());
    if now != then {
        write!(&mut text[..], "{}", HttpDate::from(SystemTime::UNIX_EPOCH + Duration::from_secs(now)))?;
        WRITTEN.set((now, text));
    }
    Write::write_all(out, &text)
}

fn write_answer(out: &mut Vec<u8>, Answer { status, headers, body }: Answer) -> Result<()> {
    let Either::Left(body) = body else { return Err(Error::other("a stream needs hyper")) };
    let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| out.extend_from_slice(part));
    let reason = status.canonical_reason().unwrap_or_default();
    put(&[b"HTTP/1.1 ", status.as_str().as_bytes(), b" ", reason.as_bytes(), b"\r\n"]);
    headers.iter().for_each(|(name, value)| put(&[name.as_ref(), b": ", value.as_bytes(), b"\r\n"]));
    put(&[b"content-type: ", body.content_type.as_bytes(), b"\r\ncontent-length: "]);
    put(&[itoa::Buffer::new().format(body.bytes.len()).as_bytes(), b"\r\ndate: "]);
    write_date(out)?;
    [b"\r\n\r\n", &body.bytes[..]].iter().for_each(|part| out.extend_from_slice(part));
    Ok(())
}

/// Adds at least one byte to those that are `filled`.
async fn read(io: &mut impl Io, buffer: &mut [u8], filled: &mut usize, deadline: Pin<&mut Sleep>) -> Result<()> {
    tokio::select! {
        biased;
        count = io.read(&mut buffer[*filled..]) => match count? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            count => {
                *filled += count;
                Ok(())
            }
        },
        () = deadline => Err(ErrorKind::TimedOut.into()),
    }
}

/// Lets the other ready connections read first. A batch of reads, then a batch of answers, keeps the caches warm.
async fn after_others() {
    let mut has_waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return std::task::Poll::Ready(());
        }
        context.waker().wake_by_ref();
        std::task::Poll::Pending
    })
    .await;
}

/// Serves until a request is not plain, and returns what it has read of that one. An error ends the connection.
pub async fn converse(io: &mut impl Io, peer: &Arc<Peer>, handler: &Arc<dyn Handler>) -> Result<Vec<u8>> {
    let (mut buffer, mut filled, mut out) = (vec![0; BUFFER_BYTES], 0, Vec::new());
    let mut deadline = pin!(sleep(SLOW_HEAD));
    loop {
        deadline.as_mut().reset(Instant::now() + SLOW_HEAD);
        if filled == 0 {
            read(io, &mut buffer, &mut filled, deadline.as_mut()).await?;
        }
        after_others().await;
        let Some(Head { target, authorization, body }) = plain_head(&buffer[..filled], |_| Some(())) else { break };
        let end = body.end;
        if filled < end {
            buffer.resize(buffer.len().max(end), 0);
            while filled < end {
                read(io, &mut buffer, &mut filled, deadline.as_mut()).await?;
            }
            continue;
        }
        let glance = Glance { target, bearer: authorization.and_then(bearer_in), peer, body: &buffer[body] };
        let answer = match at_once(&**handler, &glance).await {
            Ok(answer) => answer,
            Err(_) => {
                let Some(request) = request_in(&buffer, peer) else { break };
                patiently(handler, request).await?
            }
        };
        buffer.copy_within(end..filled, 0);
        filled -= end;

        write_answer(&mut out, answer)?;
        io.write_all(&out).await?;
        io.flush().await?;
        out.clear();
        out.shrink_to(BUFFER_BYTES);
    }
    Ok(buffer[..filled].to_vec())
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;
    use std::sync::atomic::{AtomicBool, Ordering};

    use crate::{Glance, Handler, Listener, Request, Responder, Response, StatusCode, serve};

    /// Answers with the request, `times` times over.
    struct Echo {
        is_hyper_alone: bool,
    }

    impl Handler for Echo {
        fn answer(&self, mut request: Request) -> Response {
            let body = request.body(1 << 20).unwrap_or_default();
            let said = format!("<{} {} {:?} {body:?}>", request.method, request.uri, request.bearer());
            Response::new(
                StatusCode::OK,
                "text/plain",
                said.repeat(request.header("times").map_or(1, |times| times.parse().unwrap())),
            )
        }

        fn try_at_once(&self, &Glance { target, bearer, body, .. }: &Glance<'_>, responder: Responder) {
            if target == "/quick" {
                responder.send(Response::new(StatusCode::OK, "text/plain", format!("<at once {bearer:?} {body:?}>")));
            }
        }

        fn may_stream(&self) -> bool {
            self.is_hyper_alone
        }
    }

    /// All that comes back until the server hangs up, without the dates.
    fn conversation(is_hyper_alone: bool, pieces: &[&str]) -> String {
        let (folder, stop) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
        let path = folder.path().join("s");
        let listener = Listener::bind(&format!("unix:{}", path.display()), None).unwrap();
        let mut heard = String::new();
        std::thread::scope(|scope| {
            scope.spawn(|| serve(vec![listener], &stop, Echo { is_hyper_alone }));
            let mut stream = UnixStream::connect(&path).unwrap();
            for piece in pieces {
                let _ = stream.write_all(piece.replace('\n', "\r\n").as_bytes());
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            let _ = stream.read_to_string(&mut heard);
            stop.store(true, Ordering::Relaxed);
        });
        let is_date =
            |line: &str| line.strip_prefix("date: ").is_some_and(|date| httpdate::parse_http_date(date).is_ok());
        heard.lines().map(|line| if is_date(line) { "date" } else { line }).collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn every_conversation_goes_as_with_hyper_alone() {
        let plain = "POST /a?b HTTP/1.1\nAuthorization: Bearer t\nContent-Length: 2\n\nhi";
        let last = "POST /last HTTP/1.1\nconnection: close\ncontent-length: 0\n\n";
        let long = format!("POST / HTTP/1.1\ncontent-length: 9000\n\n{}", "x".repeat(9000));
        let cases: [(&[&str], usize); 13] = [
            (&[&plain.repeat(100)], 102),
            (&[&plain[..plain.len() - 2], "h", "i", &long, plain], 5),
            (&[&plain[..20], &plain[20..]], 3),
            (&["POST / HTTP/1.1\ntimes: 99999\ncontent-length: 0\n\n"], 100_001),
            (&["GET / HTTP/1.1\n\n", plain], 4),
            (&["POST / HTTP/1.1\ntransfer-encoding: chunked\n\n2\nhi\n0\n\n", plain], 4),
            (&["POST / HTTP/1.1\ncontent-length: 1\ntransfer-encoding: chunked\n\n2\nhi\n0\n\n"], 2),
            (&["POST / HTTP/1.0\ncontent-length: 0\n\n"], 2),
            (&["POST / HTTP/1.1\ncontent-length: 1\ncontent-length: 2\n\nhi"], 1),
            (&["POST / HTTP/1.1\ncontent-length: +2\n\nhi"], 1),
            (&["POST / HTTP/1.1\nconnection: Keep-Alive\ncontent-length: 2\n\nhi"], 3),
            (&["POST http://[ HTTP/1.1\ncontent-length: 0\n\n"], 1),
            (&["nonsense\n\n"], 1),
        ];
        for (pieces, answers) in cases {
            let pieces = [&[plain], pieces, &[last]].concat();
            let heard = conversation(false, &pieces);
            assert_eq!(heard.matches('<').count(), answers, "{}", pieces[1]);
            assert!(heard == conversation(true, &pieces), "{}", pieces[1]);
        }
    }

    #[test]
    fn a_glance_shows_a_whole_post_and_its_first_token() {
        let head = "/quick HTTP/1.1\nAUTHORIZATION: bearer a\nauthorization: Bearer b\ncontent-length: 2\n\n";
        let pieces = ["POST ", head, "h"].concat();
        let pieces = [&pieces, "i", "PUT ", head, "hiGET / HTTP/1.0\n\n"];
        for is_hyper_alone in [false, true] {
            let heard = conversation(is_hyper_alone, &pieces);
            assert!(heard.contains(r#"<at once Some("a") [104, 105]>"#), "{heard}");
            assert!(heard.contains(r#"<PUT /quick Some("a") b"hi">"#), "{heard}");
        }
    }

    #[test]
    fn only_a_plain_request_is_taken() {
        let is_plain = |line: &str| {
            super::plain_head(format!("POST / HTTP/1.1\r\n{line}\r\n\r\n").as_bytes(), |_| Some(())).is_some()
        };
        assert!(is_plain("content-length: 65536"));
        assert!(!is_plain("content-length: 65537") && !is_plain("host: a"));
        assert!(!is_plain("content-length: 1\r\nexpect: 100-continue"));
    }
}
