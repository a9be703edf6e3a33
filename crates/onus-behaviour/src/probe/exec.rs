//! The probe that runs a whole program.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use onus_core::evidence::{Evidence, Subject};
use onus_core::probe::{Content, Instrument};
use onus_core::{Code, Error, Result};
use onus_flow::Probe;
use onus_ledger::{Authorization, Ledger};
use onus_runner::calls::Pinned;
use onus_runner::{End, Input, Limits, Readable, Run, Sandbox, Scratch, require_program};
use serde::{Deserialize, Serialize};

use crate::target::subject_of;
use crate::values::MOST_BUFFER_BYTES;

pub const INSTRUMENT: Instrument = Instrument {
    id: "onus.exec",
    name: "onus exec",
    contracts: &[("exec", 1)],
    executes: true,
    limitations: &["Files and libraries that the program read are not recorded."],
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameters {
    pub args: Vec<String>,
    pub stdin: Content,
    pub timeout_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    pub status: End,
    pub stdout: Content,
    pub stderr: Content,
}

pub struct Exec;

impl Probe for Exec {
    const OPERATION: &'static str = "exec";
    const INSTRUMENTS: &'static [Instrument] = &[INSTRUMENT];
    type Parameters = Parameters;
    type Observation = Observation;
}

pub enum Stdin {
    Bytes(Vec<u8>),
    /// Passed on as it comes, since a caller may keep a pipe open without ever writing.
    Pipe(Box<dyn Read + Send>),
}

pub struct Program {
    path: PathBuf,
    pinned: Pinned,
    pub subject: Subject,
}

impl Program {
    pub fn find(name: &Path) -> Result<Self> {
        let path = require_program(name)?;
        let pinned = Pinned::new(&path)?;
        Ok(Self {
            subject: subject_of(&path)?,
            path,
            pinned,
        })
    }

    /// Runs in the current folder, which it can read and not write.
    pub fn run(
        &self,
        sandbox: Sandbox,
        args: &[String],
        stdin: Stdin,
        timeout: Duration,
    ) -> Result<(Evidence, Vec<Vec<u8>>)> {
        let scratch = Scratch::new()?;
        let (input, given) = record_input(stdin);
        let finished = sandbox.run(Run {
            input,
            readable: Readable::project(&std::env::current_dir()?),
            folder: std::env::current_dir()?,
            ..Run::new(&self.path, &scratch, Limits::of(timeout)).args(args)
        })?;
        self.pinned.check()?;
        // It stops the program's threads to look for leaks, and ends it with a code of its own where that is forbidden.
        if String::from_utf8_lossy(&finished.stderr)
            .contains("LeakSanitizer has encountered a fatal error")
        {
            let error = Error::not_evaluable(
                Code::Sandbox,
                "LeakSanitizer cannot work here, so the program's own exit is not known",
            );
            return Err(error.hint(
                "run it as `env ASAN_OPTIONS=detect_leaks=0 PROGRAM`, or where ptrace is allowed",
            ));
        }
        let given = given.lock().unwrap_or_else(PoisonError::into_inner);
        if given.len() as u64 > MOST_BUFFER_BYTES {
            return Err(Error::not_evaluable(
                Code::TooLarge,
                "the input is larger than the limit of 64 MiB",
            ));
        }
        let mut blobs = Vec::new();
        let parameters = Parameters {
            args: args.to_vec(),
            stdin: Content::of(&given, &mut blobs),
            timeout_ms: timeout.as_millis() as u64,
        };
        let observation = Observation {
            status: finished.end,
            stdout: Content::of(&finished.stdout, &mut blobs),
            stderr: Content::of(&finished.stderr, &mut blobs),
        };
        let record = Exec::record(&self.subject, &parameters, &observation)
            .run_in(finished.confinement.environment());
        Ok((
            record
                .limited_by(finished.confinement.limitation())
                .sealed(),
            blobs,
        ))
    }
}

fn record_input(stdin: Stdin) -> (Input, Arc<Mutex<Vec<u8>>>) {
    let mut pipe = match stdin {
        Stdin::Bytes(bytes) => return (Input::Bytes(bytes.clone()), Arc::new(Mutex::new(bytes))),
        Stdin::Pipe(pipe) => pipe.take(MOST_BUFFER_BYTES + 1),
    };
    let (given, (sender, receiver)) = (Arc::new(Mutex::new(Vec::new())), mpsc::sync_channel(1));
    let kept = Arc::clone(&given);
    std::thread::spawn(move || {
        let mut chunk = vec![0; 1 << 16];
        while let Ok(length @ 1..) = pipe.read(&mut chunk) {
            kept.lock()
                .unwrap_or_else(PoisonError::into_inner)
                .extend_from_slice(&chunk[..length]);
            if sender.send(chunk[..length].to_vec()).is_err() {
                break;
            }
        }
    });
    (Input::Stream(receiver), given)
}

pub fn exec(
    ledger: &Ledger,
    sandbox: Sandbox,
    command: &[String],
    stdin: Stdin,
    timeout: Duration,
    stated: &Authorization,
) -> Result<Evidence> {
    let (name, args) = command
        .split_first()
        .ok_or_else(|| Error::usage("name a program after `--`"))?;
    let program = Program::find(Path::new(name))?;
    ledger.authorize(&program.subject, stated)?;
    let (record, blobs) = program.run(sandbox, args, stdin, timeout)?;
    ledger.witness(record, blobs)
}
