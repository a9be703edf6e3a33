//! For the benchmarks. `load CLIENTS SOCKET TOKEN_FILE` drives a writer, and `load sqlite FILE ROWS`
//! commits so many rows at a time to a plain table. Each prints its rate and two percentiles of its latency in ms.

use std::io::Write;
use std::time::{Duration, Instant};

/// Not counted: connections are made, and a journal grows to its size.
const WARM_UP: Duration = Duration::from_secs(1);
const TIME: Duration = Duration::from_secs(4);

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The latencies of what ended in the counted time.
struct Tally(Instant, Vec<Duration>);

impl Tally {
    fn start() -> Self {
        Self(Instant::now() + WARM_UP, Vec::new())
    }

    /// Whether there is time left.
    fn count(&mut self, asked: Instant) -> bool {
        let now = Instant::now();
        if (self.0..self.0 + TIME).contains(&now) {
            self.1.push(now - asked);
        }
        now < self.0 + TIME
    }
}

fn commits(file: &str, rows: usize) -> Outcome<Tally> {
    let db = rusqlite::Connection::open(file)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (body BLOB)",
    )?;
    let (mut insert, mut tally) = (db.prepare("INSERT INTO log VALUES (?)")?, Tally::start());
    loop {
        let asked = Instant::now();
        db.execute_batch("BEGIN")?;
        (0..rows).try_for_each(|_| insert.execute([[7u8; 1024]]).map(drop))?;
        db.execute_batch("COMMIT")?;
        if !tally.count(asked) {
            return Ok(tally);
        }
    }
}

/// Has its own connection. It sends a request, waits for the answer, and sends the next.
#[cfg(unix)]
struct Client {
    stream: mio::net::UnixStream,
    /// Of each request, between the two places where its number stands.
    middle: String,
    calls: usize,
    asked: Instant,
    answer: Vec<u8>,
}

#[cfg(unix)]
impl Client {
    fn ask(&mut self, request: &mut Vec<u8>) -> Outcome<()> {
        (self.calls, self.asked) = (self.calls + 1, Instant::now());
        let call = self.calls.to_string();
        let body = [
            r#"{"tool":"refund","arguments":{"invoice":"INV-"#,
            &call,
            &self.middle,
            &call,
            r#""}"#,
        ];
        let length: usize = body.iter().map(|part| part.len()).sum();
        request.clear();
        write!(
            request,
            "POST /v1/action HTTP/1.1\r\nhost: w\r\ncontent-length: {length}\r\n\r\n"
        )?;
        body.iter()
            .for_each(|part| request.extend_from_slice(part.as_bytes()));
        Ok(self.stream.write_all(request)?)
    }

    /// Whether the answer is whole. It must be a success.
    fn read(&mut self) -> Outcome<bool> {
        let mut bytes = [0; 512];
        let count = match std::io::Read::read(&mut self.stream, &mut bytes) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return Ok(false),
            read => read?,
        };
        self.answer.extend_from_slice(&bytes[..count]);
        if count == 0
            || !self
                .answer
                .iter()
                .zip(b"HTTP/1.1 200")
                .all(|(said, expected)| said == expected)
        {
            return Err(
                format!("the writer said: {}", String::from_utf8_lossy(&self.answer)).into(),
            );
        }
        // A success is one flat object, and no header has a brace.
        let is_whole = self.answer.ends_with(b"}");
        self.answer.retain(|_| !is_whole);
        Ok(is_whole)
    }
}

/// They share a thread, as those of `wrk` and `pgbench` do, to leave the cores to the writer.
#[cfg(unix)]
fn clients(count: usize, socket: &str, token: &str) -> Outcome<Tally> {
    let (mut poll, mut events) = (mio::Poll::new()?, mio::Events::with_capacity(count));
    let (mut tally, mut clients, mut request) = (Tally::start(), Vec::new(), Vec::new());
    for number in 0..count {
        let middle = format!(
            r#""}},"token":"{token}","idempotency_key":"{}-{number}-"#,
            std::process::id()
        );
        let stream = mio::net::UnixStream::connect(socket)?;
        let mut client = Client {
            stream,
            middle,
            calls: 0,
            asked: Instant::now(),
            answer: Vec::new(),
        };
        poll.registry().register(
            &mut client.stream,
            mio::Token(number),
            mio::Interest::READABLE,
        )?;
        client.ask(&mut request)?;
        clients.push(client);
    }
    loop {
        poll.poll(&mut events, None)?;
        for event in &events {
            let client = &mut clients[event.token().0];
            if client.read()? {
                if !tally.count(client.asked) {
                    return Ok(tally);
                }
                client.ask(&mut request)?;
            }
        }
    }
}

#[cfg(not(unix))]
fn clients(_: usize, _: &str, _: &str) -> Outcome<Tally> {
    Err("this system has no Unix sockets".into())
}

fn main() -> Outcome<()> {
    let [_, kind, place, more] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("see the top of load.rs".into());
    };
    let (Tally(_, mut times), rows) = match kind.parse() {
        Ok(count) => (clients(count, place, &std::fs::read_to_string(more)?)?, 1),
        Err(_) => (commits(place, more.parse()?)?, more.parse()?),
    };
    let rate = (times.len() * rows) as f64 / TIME.as_secs_f64();
    times.sort();
    let [median, tail] =
        [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1000.0);
    Ok(writeln!(std::io::stdout(), "{rate} {median} {tail}")?)
}
