//! For the benchmarks. `load CLIENTS SOCKET TOKEN_FILE` drives a writer, and `load sqlite FILE ROWS`
//! commits so many rows at a time to a plain table. Each prints its rate and two percentiles of its latency in ms.

use std::io::{BufRead, BufReader, Read, Write};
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

/// Plain HTTP on a blocking socket, so that the clients leave the cores to the writer.
#[cfg(unix)]
fn client(socket: &str, token: &str, number: usize) -> Outcome<Vec<Duration>> {
    let mut stream = BufReader::new(std::os::unix::net::UnixStream::connect(socket)?);
    let process = std::process::id();
    repeat(|call| {
        let body = format!(
            r#"{{"tool":"refund","arguments":{{"invoice":"INV-{call}"}},"token":"{token}","idempotency_key":"{process}-{number}-{call}"}}"#
        );
        stream.get_mut().write_all(
            format!("POST /v1/action HTTP/1.1\r\nhost: w\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        let head: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")).filter(|_| head[0].contains("200"));
        Ok(stream.read_exact(&mut vec![0; length.ok_or_else(|| head.join(" "))?.parse()?])?)
    })
}

#[cfg(not(unix))]
fn client(_: &str, _: &str, _: usize) -> Outcome<Vec<Duration>> {
    Err("this system has no Unix sockets".into())
}

fn main() -> Outcome<()> {
    let [_, kind, place, more] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("see the top of load.rs".into());
    };
    let (mut times, rows) = if let Ok(clients) = kind.parse::<usize>() {
        let token = &std::fs::read_to_string(more)?;
        let each = std::thread::scope(|scope| {
            let clients: Vec<_> =
                (0..clients).map(|number| scope.spawn(move || client(place, token, number))).collect();
            clients
                .into_iter()
                .map(|client| client.join().map_err(|_| "a client panicked")?)
                .collect::<Outcome<Vec<_>>>()
        });
        (each?.concat(), 1)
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
