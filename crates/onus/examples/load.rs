//! For the benchmarks. `load CLIENTS SOCKET TOKEN_FILE` drives a writer, and `load sqlite FILE ROWS`
//! commits so many rows at a time to a plain table. Each prints its rate and two percentiles of its latency in ms.

use std::io::Write;
use std::time::{Duration, Instant};

const TIME: Duration = Duration::from_secs(4);

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn repeat(mut once: impl FnMut(usize) -> Outcome<()>) -> Outcome<Vec<Duration>> {
    let (started, mut times) = (Instant::now(), Vec::new());
    while started.elapsed() < TIME {
        let before = Instant::now();
        once(times.len())?;
        times.push(before.elapsed());
    }
    Ok(times)
}

/// Sends a request, waits for its answer, and sends the next. Every answer must be a success.
#[cfg(unix)]
async fn client(socket: String, token: String, number: usize) -> Outcome<Vec<Duration>> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut stream = tokio::net::UnixStream::connect(socket).await?;
    let (started, process, mut times, mut answer) = (Instant::now(), std::process::id(), Vec::new(), Vec::new());
    while started.elapsed() < TIME {
        let (before, call) = (Instant::now(), times.len());
        let body = format!(
            r#"{{"tool":"refund","arguments":{{"invoice":"INV-{call}"}},"token":"{token}","idempotency_key":"{process}-{number}-{call}"}}"#
        );
        let request = format!("POST /v1/action HTTP/1.1\r\nhost: w\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).await?;
        answer.clear();
        answer.reserve(1024);
        // A success is one flat object, and no header has a brace.
        while !answer.ends_with(b"}") && stream.read_buf(&mut answer).await? > 0 {}
        if !answer.starts_with(b"HTTP/1.1 200") || !answer.ends_with(b"}") {
            return Err(format!("the writer said: {}", String::from_utf8_lossy(&answer)).into());
        }
        times.push(before.elapsed());
    }
    Ok(times)
}

#[cfg(not(unix))]
async fn client(_: String, _: String, _: usize) -> Outcome<Vec<Duration>> {
    Err("this system has no Unix sockets".into())
}

/// Each has its own connection. They share a thread, as those of `wrk` and `pgbench` do, to leave the cores to the writer.
fn clients(count: usize, socket: &str, token: &str) -> Outcome<Vec<Duration>> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let all: tokio::task::JoinSet<_> =
            (0..count).map(|number| client(socket.into(), token.into(), number)).collect();
        Ok(all.join_all().await.into_iter().collect::<Outcome<Vec<_>>>()?.concat())
    })
}

fn main() -> Outcome<()> {
    let [_, kind, place, more] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("see the top of load.rs".into());
    };
    let (mut times, rows) = if let Ok(count) = kind.parse() {
        (clients(count, place, &std::fs::read_to_string(more)?)?, 1)
    } else {
        let (db, rows) = (rusqlite::Connection::open(place)?, more.parse::<usize>()?);
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (body BLOB)")?;
        let mut insert = db.prepare("INSERT INTO log VALUES (?)")?;
        let commit = |_| {
            db.execute_batch("BEGIN")?;
            (0..rows).try_for_each(|_| insert.execute([[7u8; 1024]]).map(drop))?;
            Ok(db.execute_batch("COMMIT")?)
        };
        (repeat(commit)?, rows)
    };
    times.sort();
    let [median, tail] = [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1000.0);
    Ok(writeln!(std::io::stdout(), "{} {median} {tail}", (times.len() * rows) as f64 / TIME.as_secs_f64())?)
}
