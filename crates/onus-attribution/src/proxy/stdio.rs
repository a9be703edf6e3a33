//! The proxy for a server on standard input and output.

use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use onus_core::{Code, Error, Result};

use super::{Open, Proxy, message, refusal};
use crate::recorder::read_token;
use crate::request::Credentials;

pub const WEAKNESS: &str = "a stdio proxy runs as the agent's user, who can start the server without it; the results that it \
     records are claims, so the motivating input goes unanswered. `onus proxy --listen` proves more";
/// How long a server gets to end after it was asked to.
const GRACE: Duration = Duration::from_secs(2);

fn send(to: &mut impl Write, line: &[u8]) -> io::Result<()> {
    to.write_all(line).and_then(|()| to.flush())
}

fn each_line(from: impl io::Read, mut pass: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let (mut from, mut line) = (BufReader::with_capacity(1 << 16, from), Vec::new());
    while from.read_until(b'\n', &mut line)? > 0 {
        pass(&line)?;
        line.clear();
    }
    Ok(())
}

/// Runs until the server ends, and returns how it did.
pub fn run(
    proxy: Proxy,
    server: &[String],
    token_file: Option<PathBuf>,
    session: Option<String>,
    stop: &AtomicBool,
) -> Result<ExitStatus> {
    let (program, arguments) = server
        .split_first()
        .ok_or_else(|| Error::usage("name the server after --"))?;
    read_token(token_file.as_deref())?;
    let without_token = Credentials {
        session_is_connection: session.is_none(),
        session: Some(session.map_or_else(onus_ledger::random_hex::<8>, Ok)?),
        ..Credentials::default()
    };
    let credentials = move || {
        Ok(Credentials {
            token: read_token(token_file.as_deref())?,
            ..without_token.clone()
        })
    };
    let listener = credentials.clone();
    let cannot_start = |error| {
        Error::not_evaluable(
            Code::CannotStart,
            format!("cannot start {program}: {error}"),
        )
    };
    let mut child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(cannot_start)?;
    let (mut to_server, from_server) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .ok_or_else(|| cannot_start(io::ErrorKind::BrokenPipe.into()))?;
    let shared = Arc::new((proxy, Open::default()));

    let upward = Arc::clone(&shared);
    std::thread::spawn(move || {
        each_line(io::stdin(), |line| {
            // A server that also ends lines at a carriage return would see other messages than those read here.
            let hides_a_line = line.trim_ascii().contains(&b'\r');
            let read = if hides_a_line {
                Err(Error::refused(
                    Code::UnclearMessage,
                    "the message has a line break in it",
                ))
            } else {
                message::read(line)
            };
            let messages = read.as_deref().unwrap_or_default();
            match read
                .as_ref()
                .map_err(Error::clone)
                .and_then(|messages| upward.0.outbound(messages, &upward.1, &credentials))
            {
                Ok(()) => send(&mut to_server, line),
                Err(error) => refusal(line, messages, &error).map_or(Ok(()), |answer| {
                    send(&mut io::stdout().lock(), format!("{answer}\n").as_bytes())
                }),
            }
        })
    });
    let downward = Arc::clone(&shared);
    let last_passed = Arc::new(Mutex::new(Instant::now()));
    let passed = Arc::clone(&last_passed);
    let passing = std::thread::spawn(move || {
        each_line(from_server, |line| {
            let mut passed = crate::serving::lock(&passed);
            downward
                .0
                .inbound(line, &downward.1, &|| listener().unwrap_or_default(), false);
            let sent = send(&mut io::stdout().lock(), line);
            *passed = Instant::now();
            sent
        })
    });

    let mut asked: Option<Instant> = None;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        match asked {
            Some(when) if when.elapsed() > GRACE => child.kill()?,
            None if stop.load(Ordering::Relaxed) => {
                #[cfg(unix)]
                let _ = rustix::process::kill_process(
                    rustix::process::Pid::from_child(&child),
                    rustix::process::Signal::TERM,
                );
                asked = Some(Instant::now());
            }
            _ => {}
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    // A process that the server left behind may hold the pipe open for ever.
    let ended = Instant::now();
    let is_quiet = || {
        last_passed
            .try_lock()
            .is_ok_and(|passed| passed.max(ended).elapsed() > GRACE)
    };
    while !passing.is_finished() && !is_quiet() && !stop.load(Ordering::Relaxed) {
        std::thread::sleep(Duration::from_millis(1));
    }
    shared.0.finish().map(|()| status)
}
