//! Offers a stdio server over Streamable HTTP, on a socket that only the proxy can reach.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use onus_core::{Code, Error, Result};
use onus_http::{HeaderMap, Method, Request, Response, StatusCode, header};
use onus_ledger::protocol::respond;

use super::message;
use crate::serving::lock;

pub(super) const SESSION_HEADER: &str = "mcp-session-id";

/// Each is a process. Past this, the session that has been quiet longest ends, and its client starts a new one.
const MOST_SESSIONS: usize = 64;

/// An HTTP response that is still open, and the ids of the requests that it has to answer.
struct Waiting {
    ids: HashSet<String>,
    lines: Sender<Vec<u8>>,
}

struct Server {
    child: Mutex<Child>,
    input: Mutex<ChildStdin>,
    /// `None` once the server has ended.
    waiting: Arc<Mutex<Option<Vec<Waiting>>>>,
    last_used: Mutex<Instant>,
}

impl Server {
    fn start(command: &[String]) -> Result<Arc<Self>> {
        let (program, arguments) = command
            .split_first()
            .ok_or_else(|| Error::usage("name the server after --"))?;
        let cannot_start = |why: String| {
            Error::not_evaluable(Code::CannotStart, format!("cannot start {program}: {why}"))
        };
        // The server must not be able to record in the proxy's name.
        let mut child = Command::new(program)
            .args(arguments)
            .env_remove("ONUS_SVID_FILE")
            .env_remove("ONUS_TOKEN_FILE")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| cannot_start(error.to_string()))?;
        let (input, output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .ok_or_else(|| cannot_start("it has no pipes".to_owned()))?;
        let waiting = Arc::new(Mutex::new(Some(Vec::new())));
        let shared = Arc::clone(&waiting);
        std::thread::spawn(move || {
            for line in BufReader::new(output)
                .split(b'\n')
                .map_while(std::io::Result::ok)
            {
                lock(&shared)
                    .iter_mut()
                    .for_each(|waiting| deliver(waiting, &line));
            }
            *lock(&shared) = None;
        });
        Ok(Arc::new(Self {
            child: child.into(),
            input: input.into(),
            waiting,
            last_used: Instant::now().into(),
        }))
    }

    fn is_idle(&self) -> bool {
        lock(&self.waiting).as_ref().is_some_and(Vec::is_empty)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let mut child = lock(&self.child);
        let _ = child.kill().and_then(|()| child.wait());
    }
}

/// An answer goes to the request with its id. What the server says of its own accord goes out with the oldest.
fn deliver(waiting: &mut Vec<Waiting>, line: &[u8]) {
    let messages = message::read(line).unwrap_or_default();
    let answers = messages.iter().filter(|message| message.method.is_none());
    let ids: Vec<_> = answers.filter_map(|message| message.id.as_ref()).collect();
    let asked = waiting
        .iter()
        .position(|one| ids.iter().any(|id| one.ids.contains(*id)));
    let position = asked.unwrap_or_default();
    let Some(one) = waiting.get_mut(position).filter(|_| !messages.is_empty()) else {
        return;
    };
    one.ids.retain(|id| !ids.contains(&id));
    if one.lines.send(on_one_line(line)).is_err() || one.ids.is_empty() {
        waiting.remove(position);
    }
}

/// In valid JSON a line break can only be white space.
fn on_one_line(json: &[u8]) -> Vec<u8> {
    json.iter()
        .map(|byte| if b"\r\n".contains(byte) { b' ' } else { *byte })
        .collect()
}

pub struct Bridge {
    command: Vec<String>,
    sessions: Mutex<HashMap<String, Arc<Server>>>,
    /// For requests without a session. Each serves one at a time, since two clients may use the same id.
    idle: Mutex<Vec<Arc<Server>>>,
}

impl Bridge {
    /// Starts one server at once, so that a wrong command is heard of now.
    pub fn new(command: Vec<String>) -> Result<Arc<Self>> {
        let idle = vec![Server::start(&command)?].into();
        Ok(Arc::new(Self {
            command,
            sessions: Mutex::default(),
            idle,
        }))
    }

    pub fn answer(self: &Arc<Self>, request: Request) -> Response {
        self.pass(request)
            .unwrap_or_else(|error| respond(Err::<(), _>(error)))
    }

    fn open_session(&self) -> Result<(String, Arc<Server>)> {
        let (id, server) = (
            onus_ledger::random_hex::<16>()?,
            Server::start(&self.command)?,
        );
        let mut sessions = lock(&self.sessions);
        let quietest = sessions
            .iter()
            .min_by_key(|(_, server)| *lock(&server.last_used))
            .map(|(id, _)| id.clone());
        if let Some(quietest) = quietest.filter(|_| sessions.len() >= MOST_SESSIONS) {
            sessions.remove(&quietest);
        }
        sessions.insert(id.clone(), Arc::clone(&server));
        Ok((id, server))
    }

    fn pass(self: &Arc<Self>, mut request: Request) -> Result<Response> {
        let empty = |status| Ok(Response::streamed(status, HeaderMap::new(), drop));
        let mut session = request.header(SESSION_HEADER).map(str::to_owned);
        match (&request.method, &session) {
            (&Method::POST, _) => {}
            (&Method::DELETE, Some(id)) => {
                lock(&self.sessions).remove(id);
                return empty(StatusCode::OK);
            }
            _ => return empty(StatusCode::METHOD_NOT_ALLOWED),
        }
        let body = request.body(usize::MAX)?;
        let messages = message::read(&body)?;
        let server = if messages
            .iter()
            .any(|message| message.method.as_deref() == Some("initialize"))
        {
            let (id, server) = self.open_session()?;
            session = Some(id);
            server
        } else if let Some(id) = &session {
            let Some(server) = lock(&self.sessions).get(id).cloned() else {
                return empty(StatusCode::NOT_FOUND);
            };
            server
        } else {
            let idle = lock(&self.idle).pop().filter(|server| server.is_idle());
            idle.map_or_else(|| Server::start(&self.command), Ok)?
        };
        *lock(&server.last_used) = Instant::now();

        let requests = messages.iter().filter(|message| message.method.is_some());
        let ids: HashSet<_> = requests.filter_map(|message| message.id.clone()).collect();
        let (has_requests, (lines, answers)) = (!ids.is_empty(), channel());
        match lock(&server.waiting).as_mut() {
            Some(waiting) if has_requests => waiting.push(Waiting { ids, lines }),
            Some(_) => {}
            None => {
                return Err(Error::not_evaluable(
                    Code::ServerFailed,
                    "the server has ended",
                ));
            }
        }
        lock(&server.input).write_all(&[&on_one_line(&body), &b"\n"[..]].concat())?;
        if !has_requests {
            return empty(StatusCode::ACCEPTED);
        }
        let (bridge, has_session) = (Arc::clone(self), session.is_some());
        let response = Response::streamed(StatusCode::OK, HeaderMap::new(), move |stream| {
            loop {
                match answers.recv_timeout(Duration::from_secs(1)) {
                    Ok(line) => stream.write([b"data: ", &line[..], b"\n\n"].concat().into()),
                    Err(RecvTimeoutError::Timeout) if stream.has_reader() => {}
                    Err(_) => break,
                }
            }
            if !has_session && server.is_idle() {
                lock(&bridge.idle).push(server);
            }
        })
        .with(header::CONTENT_TYPE.as_str(), "text/event-stream");
        Ok(match &session {
            Some(id) => response.with(SESSION_HEADER, id),
            None => response,
        })
    }
}
