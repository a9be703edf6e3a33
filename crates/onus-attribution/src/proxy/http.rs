//! The proxy for a Streamable HTTP server. It alone holds the server's credentials.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use onus_core::json::json;
use onus_core::{Code, Error, Result, regex};
use onus_http::{
    Address, Bytes, Chunk, Client, HeaderMap, Incoming, Listener, Pool, Request, Response,
    StatusCode, Stream, header,
};
use onus_ledger::protocol::{respond, status_of};

use super::bridge::{Bridge, SESSION_HEADER};
use super::message::{self, Message};
use super::{Open, Proxy, refusal};
use crate::process::Process;
use crate::recorder::read_token;
use crate::request::{Credentials, Relayed};
use crate::serving::lock;

/// Where an agent that comes over TCP puts its JWT-SVID.
const SVID_HEADER: &str = "onus-svid";
/// Where an agent names its conversation.
const CONVERSATION_HEADER: &str = "onus-session";
/// RFC 9728 has a client ask here where to log in.
const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
/// A tool may take long to answer.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);
const MOST_REDIRECTS: usize = 3;
const ONE_HOP: [&str; 10] = [
    "connection",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "expect",
    "content-length",
    "proxy-authorization",
    "proxy-authenticate",
];

pub struct Upstream {
    pub address: Address,
    pub token_file: Option<PathBuf>,
    /// The web pages that may call it, beyond those of this machine.
    pub origins: Vec<String>,
}

impl Upstream {
    fn admits(&self, origin: &str) -> bool {
        regex!(r"(?i)^https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$").is_match(origin)
            || self
                .origins
                .iter()
                .any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
    }

    /// The path that a redirect names, if it stays on this server.
    fn path_of(&self, location: &str) -> Option<String> {
        let (_, [authority, path]) = regex!(r"^(?:https?://)?([^/]*)(/(?:[^/].*)?)$")
            .captures(location)?
            .extract();
        (authority.is_empty() || authority.eq_ignore_ascii_case(self.address.authority()))
            .then(|| path.to_owned())
    }
}

struct Gateway {
    proxy: Proxy,
    upstream: Upstream,
    is_tls: bool,
    clients: Pool<Client>,
    /// A result may come on another request of its session, after a stream broke.
    sessions: Mutex<HashMap<Session, Open>>,
}

/// What the answer to one request may hold.
struct Expected {
    open: Open,
    credentials: Credentials,
    is_resumed: bool,
}

impl Expected {
    fn record(&self, proxy: &Proxy, bytes: &[u8]) {
        proxy.inbound(
            bytes,
            &self.open,
            &|| self.credentials.clone(),
            self.is_resumed,
        );
    }
}

/// Its id and its subject, so that one principal's result never counts as another's.
type Session = (String, Option<String>);

pub fn serve(
    proxy: Proxy,
    listener: Listener,
    upstream: Upstream,
    stop: &AtomicBool,
) -> Result<()> {
    if read_token(upstream.token_file.as_deref())?.is_some() && !upstream.address.is_private() {
        return Err(
            Error::usage("the upstream's token would cross the network in the clear")
                .hint("use https"),
        );
    }
    let gateway = Arc::new(Gateway {
        proxy,
        upstream,
        is_tls: listener.url()?.starts_with("https:"),
        clients: Pool::default(),
        sessions: Mutex::default(),
    });
    let serving = Arc::clone(&gateway);
    onus_http::serve(vec![listener], stop, move |request| serving.answer(request))?;
    gateway.proxy.finish()
}

/// Stands before a stdio server, which it starts itself.
pub fn serve_stdio(
    proxy: Proxy,
    listener: Listener,
    server: Vec<String>,
    origins: Vec<String>,
    stop: &AtomicBool,
) -> Result<()> {
    let (bridge, folder) = (Bridge::new(server)?, tempfile::tempdir()?);
    let private = folder.path().join("private");
    onus_files::private::create_folder(&private)?;
    let socket = format!("unix:{}", private.join("server.sock").display());
    let inner = Listener::bind(&socket, None)?;
    let upstream = Upstream {
        address: socket.parse()?,
        token_file: None,
        origins,
    };
    let bridge_stops = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            onus_http::serve(vec![inner], &bridge_stops, move |request| {
                bridge.answer(request)
            })
        });
        let served = serve(proxy, listener, upstream, stop);
        bridge_stops.store(true, Ordering::Relaxed);
        served
    })
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    ONE_HOP
        .into_iter()
        .for_each(|name| drop(headers.remove(name)));
    headers
}

/// Finds the data of server-sent events in bytes that arrive in any pieces.
#[derive(Default)]
struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    after_return: bool,
}

impl Events {
    fn feed(&mut self, bytes: &[u8], mut found: impl FnMut(&[u8])) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            let is_second_half =
                std::mem::replace(&mut self.after_return, piece.ends_with(b"\r")) && piece == b"\n";
            self.line.extend(piece.iter().filter(|_| !is_second_half));
            if self.line.pop_if(|last| b"\r\n".contains(last)).is_none() {
                continue;
            }
            match std::mem::take(&mut self.line).as_slice() {
                [] => found(&std::mem::take(&mut self.data)),
                line => line
                    .strip_prefix("\u{feff}".as_bytes())
                    .unwrap_or(line)
                    .strip_prefix(b"data:")
                    .into_iter()
                    .for_each(|data| self.data.extend(data.iter().chain(b"\n"))),
            }
        }
    }
}

impl Gateway {
    fn answer(self: &Arc<Self>, mut request: Request) -> Response {
        let (site, path) = (self.site(&request), request.uri.path().to_owned());
        if let Some(resource) = path.strip_prefix(RESOURCE_METADATA) {
            let described = |issuers| json!({"resource": site + resource, "authorization_servers": issuers, "bearer_methods_supported": ["header"]});
            return match self.proxy.recorder.issuers() {
                Ok(issuers) => Response::json(StatusCode::OK, &described(issuers)),
                Err(error) => respond(Err::<(), _>(error)),
            };
        }
        let (mut body, mut messages) = (Bytes::new(), Vec::new());
        self.admit(&mut request, &mut body, &mut messages)
            .and_then(|expected| self.forward(request, body.clone(), expected))
            .unwrap_or_else(|error| {
                let answer = refusal(&body, &messages, &error)
                    .or_else(|| refusal(b"", &[], &error))
                    .unwrap_or_default();
                match status_of(&error) {
                    StatusCode::UNAUTHORIZED => Response::json(StatusCode::UNAUTHORIZED, &answer)
                        .with(
                            "www-authenticate",
                            &format!(
                                "Bearer resource_metadata=\"{site}{RESOURCE_METADATA}{}\"",
                                path.trim_end_matches('/').replace(['"', '\\'], "")
                            ),
                        ),
                    status => Response::json(status, &answer),
                }
            })
    }

    /// The proxy as the client addressed it.
    fn site(&self, request: &Request) -> String {
        let is_https = self.is_tls || request.header("x-forwarded-proto") == Some("https");
        let host = request
            .header("host")
            .filter(|host| regex!(r"^[\w.:\[\]-]+$").is_match(host));
        format!(
            "{}://{}",
            if is_https { "https" } else { "http" },
            host.unwrap_or("localhost")
        )
    }

    fn admit(
        &self,
        request: &mut Request,
        body: &mut Bytes,
        messages: &mut Vec<Message>,
    ) -> Result<Expected> {
        // Any web page can make a browser post here, and would borrow the upstream's credentials.
        if !request
            .headers
            .get_all(header::ORIGIN)
            .iter()
            .all(|origin| self.upstream.admits(origin.to_str().unwrap_or_default()))
        {
            return Err(Error::refused(
                Code::NotAllowed,
                "the request comes from a web page of another origin",
            )
            .hint("start the proxy with --allow-origin if that page is yours"));
        }
        let svid = request.header(SVID_HEADER);
        let relayed = Relayed {
            svid: svid.map(str::to_owned),
            process: Process::of(&request.peer, svid).cloned(),
        };
        let session = request.header(SESSION_HEADER).map(str::to_owned);
        let credentials = Credentials {
            token: request.bearer().map(str::to_owned),
            relayed: Some(relayed),
            session: request
                .header(CONVERSATION_HEADER)
                .map(str::to_owned)
                .or(session.clone()),
            session_is_connection: request.header(CONVERSATION_HEADER).is_none(),
        };
        if credentials.token.is_none() && self.proxy.recorder.has_writer() {
            return Err(Error::refused(
                Code::BadToken,
                "the request has no delegated token",
            ));
        }
        let check = || {
            self.proxy.recorder.check(&credentials).or_else(|error| {
                if self.proxy.excuses(&error) {
                    Ok(())
                } else {
                    Err(error)
                }
            })
        };
        if request
            .header("content-length")
            .and_then(|length| length.parse::<u32>().ok())
            .is_none_or(|length| length > 1 << 20)
        {
            check()?;
        }
        let is_plain = request
            .headers
            .get_all(header::CONTENT_ENCODING)
            .iter()
            .all(|encoding| encoding == "identity")
            && request.header("content-type").is_none_or(|kind| {
                kind.to_ascii_lowercase()
                    .split_once("charset=")
                    .is_none_or(|(_, charset)| charset.trim_matches('"').starts_with("utf-8"))
            });
        if !is_plain {
            return Err(Error::refused(
                Code::UnclearMessage,
                "the message must be UTF-8, and not compressed",
            ));
        }
        *body = request.body(usize::MAX)?;
        *messages = message::read(body)?;
        // Recording a call checks the token. Any other request must not borrow the upstream's credentials either.
        if !messages
            .iter()
            .any(|message| message.method.as_deref() == Some("tools/call"))
        {
            check()?;
        }
        let session = session.map(|id| (id, super::subject_of(&credentials)));
        let mut sessions = lock(&self.sessions);
        sessions.retain(|_, open| open.is_in_use());
        let open = session
            .map(|session| sessions.entry(session).or_default().for_exchange())
            .unwrap_or_default();
        drop(sessions);
        self.proxy
            .outbound(messages, &open, &|| Ok(credentials.clone()))?;
        Ok(Expected {
            open,
            credentials,
            is_resumed: request.header("last-event-id").is_some(),
        })
    }

    fn forward(
        self: &Arc<Self>,
        request: Request,
        body: Bytes,
        expected: Expected,
    ) -> Result<Response> {
        let mut headers = end_to_end(request.headers);
        [
            SVID_HEADER,
            CONVERSATION_HEADER,
            "authorization",
            "accept-encoding",
        ]
        .into_iter()
        .for_each(|name| drop(headers.remove(name)));
        if let Some(token) = read_token(self.upstream.token_file.as_deref())? {
            headers.insert(header::AUTHORIZATION, onus_http::bearer(&token)?);
        }
        let mut client = self
            .clients
            .take(|| Client::new(self.upstream.address.clone()))?;
        // A client that was given a redirect would follow it to the server, and leave the record behind.
        let (mut path, mut redirects) = (self.upstream.address.path().to_owned(), 0);
        let (head, incoming) = loop {
            let (head, incoming) = client
                .send(
                    request.method.clone(),
                    &path,
                    headers.clone(),
                    body.clone(),
                    PATIENCE,
                )?
                .into_parts();
            let Some(location) = head
                .headers
                .get(header::LOCATION)
                .filter(|_| head.status.is_redirection())
            else {
                break (head, incoming);
            };
            let repeats_request = [
                StatusCode::TEMPORARY_REDIRECT,
                StatusCode::PERMANENT_REDIRECT,
            ]
            .contains(&head.status);
            let next = self.upstream.path_of(location.to_str().unwrap_or_default());
            path = next
                .filter(|_| repeats_request && redirects < MOST_REDIRECTS)
                .ok_or_else(|| {
                    Error::not_evaluable(
                        Code::Unreachable,
                        format!(
                            "the upstream answered {}, a redirect that the proxy does not follow",
                            head.status
                        ),
                    )
                    .hint("give --upstream the server's final address")
                })?;
            client.read(incoming, 1 << 20, PATIENCE)?;
            redirects += 1;
        };
        let is_stream = head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| {
            kind.as_bytes()
                .to_ascii_lowercase()
                .starts_with(b"text/event-stream")
        });
        let gateway = Arc::clone(self);
        if is_stream {
            return Ok(Response::streamed(
                head.status,
                end_to_end(head.headers),
                move |stream| gateway.pass_events(client, incoming, &expected, stream),
            ));
        }
        let whole = client.read(incoming, usize::MAX, PATIENCE)?;
        self.clients.put(client);
        expected.record(&self.proxy, &whole);
        Ok(Response::streamed(
            head.status,
            end_to_end(head.headers),
            move |stream| {
                stream.write(whole);
            },
        ))
    }

    fn pass_events(
        &self,
        client: Client,
        mut incoming: Incoming,
        expected: &Expected,
        stream: Stream,
    ) {
        let mut events = Events::default();
        loop {
            match client.chunk(&mut incoming, Duration::from_secs(1)) {
                Ok(Chunk::Data(bytes)) => {
                    events.feed(&bytes, |data| expected.record(&self.proxy, data));
                    stream.write(bytes);
                }
                Ok(Chunk::NothingYet) if stream.has_reader() => self.proxy.record_results_or_warn(),
                Ok(Chunk::NothingYet) => break,
                Ok(Chunk::End) => {
                    self.clients.put(client);
                    break drop(stream);
                }
                Err(_) => break stream.break_off(),
            }
        }
        self.proxy.record_results_or_warn();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn events_are_found_however_the_bytes_are_cut() {
        let stream =
            b"\xef\xbb\xbfdata: 0\n\n: hello\r\n\r\nevent: message\r\ndata: {\"a\":\r\ndata:1}\r\n\r\ndata: 2\n\ndata: 3\r\rdata: cut";
        for size in 1..stream.len() {
            let (mut events, mut found) = (super::Events::default(), Vec::new());
            stream.chunks(size).for_each(|piece| {
                events.feed(piece, |data| {
                    found.push(String::from_utf8_lossy(data).trim().to_owned())
                })
            });
            assert_eq!(found, ["0", "", "{\"a\":\n1}", "2", "3"]);
        }
    }
}
