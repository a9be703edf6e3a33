//! One deadline for every wait in a test: for a child, a pipe, a socket or a thread.

use std::io::Write;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

/// The slowest test takes under a minute on two busy cores.
const LIMIT: Duration = Duration::from_secs(300);

/// Ends the whole run, and names the test, unless it is dropped in time. A thread that waits cannot be made to fail alone.
pub struct Deadline {
    _alive: Sender<()>,
}

impl Deadline {
    pub fn start() -> Self {
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        let (alive, dropped) = channel();
        std::thread::spawn(move || {
            if dropped.recv_timeout(LIMIT) == Err(RecvTimeoutError::Timeout) {
                // `eprintln!` would go to the output that the harness captures, which is lost on exit.
                let _ = writeln!(
                    std::io::stderr(),
                    "\n{test} is still waiting after {LIMIT:?}"
                );
                let _ = Command::new("pkill")
                    .args(["-KILL", "-P", &std::process::id().to_string()])
                    .status();
                std::process::exit(101);
            }
        });
        Self { _alive: alive }
    }
}
