//! Starts a confined process and holds it to its limits.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use onus_core::{Code, Error, Result};

use super::confine::{LANDLOCK, NO_ISOLATION, NO_NAMESPACES, Plan, SECCOMP};
use super::deputy::{self, Lacked};
use super::view::View;
use super::{Shared, filter};
use crate::readable::Grants;
use crate::{Confinement, End, Finished, Input, Limits, Run, Sandbox};

const TICK: Duration = Duration::from_millis(20);
const MOST_PROCESSES: usize = 512;

/// Some systems create a namespace and then deny its mounts, so the only test is to try.
static NAMESPACES_WORK: AtomicBool = AtomicBool::new(true);

/// `watch` is asked on every tick whether to end the run, and how to name that end.
pub fn run(
    sandbox: Sandbox,
    mut run: Run<'_>,
    shared: Option<&Shared>,
    watch: &mut dyn FnMut() -> Option<End>,
) -> Result<Finished> {
    let Started {
        mut child,
        report,
        lacked,
    } = spawn(sandbox, &run, shared)?;
    if let Some(mut stdin) = child.stdin.take() {
        let input = std::mem::take(&mut run.input);
        // A program may end without reading; the write then fails, which ends this thread.
        std::thread::spawn(move || match input {
            Input::Nothing => Ok(()),
            Input::Bytes(bytes) => stdin.write_all(&bytes),
            Input::Stream(chunks) => chunks.iter().try_for_each(|chunk| stdin.write_all(&chunk)),
        });
    }
    let pipes = [
        Some(report),
        child.stdout.take().map(OwnedFd::from),
        child.stderr.take().map(OwnedFd::from),
    ];
    let mut streams = pipes.map(|pipe| Stream {
        pipe: pipe.map(File::from),
        bytes: Vec::new(),
    });
    let cut_short = collect(&child, &mut streams, run.limits, watch);
    child.wait()?;
    let [report, mut stdout, mut stderr] = streams.map(|stream| stream.bytes);
    let overflowed = stdout.len().max(stderr.len()) as u64 > run.limits.output;
    stdout.truncate(run.limits.output as usize);
    stderr.truncate(run.limits.output as usize);

    let mut numbers = report
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| i32::from_ne_bytes(bytes));
    let obtained = numbers.next().unwrap_or(0);
    let end = match (
        cut_short.or(overflowed.then_some(End::OutputLimit)),
        numbers.next(),
    ) {
        (Some(end), _) => end,
        (None, Some(status)) if libc::WIFEXITED(status) => End::Exit(libc::WEXITSTATUS(status)),
        (None, Some(status)) => End::Signal(libc::WTERMSIG(status)),
        (None, None) => {
            return Err(Error::not_evaluable(
                Code::Sandbox,
                "something outside ended the sandbox",
            ));
        }
    };
    let confinement = Confinement {
        namespaces: lacked.is_none(),
        landlock: obtained & LANDLOCK != 0,
        seccomp: obtained & SECCOMP != 0,
        also_readable: sandbox.also_readable,
    };
    Ok(Finished {
        end,
        stdout,
        stderr,
        confinement,
        lacked: lacked.and_then(|lacked| lacked.get().copied()),
    })
}

struct Started {
    child: Child,
    report: OwnedFd,
    /// `None` where it has namespaces.
    lacked: Option<Lacked>,
}

fn spawn(sandbox: Sandbox, run: &Run<'_>, shared: Option<&Shared>) -> Result<Started> {
    let (started, grants) = (Instant::now(), sandbox.grants(run));
    loop {
        let namespaces = NAMESPACES_WORK.load(Ordering::Relaxed);
        let (reader, writer) = io::pipe()?;
        let channel = (!namespaces).then(UnixDatagram::pair).transpose()?;
        let to_deputy = channel.as_ref().map(|(_, theirs)| theirs.as_raw_fd());
        let plan = plan(sandbox, run, &grants, to_deputy, writer.as_raw_fd(), shared)?;
        let output = || {
            if run.limits.output == 0 {
                Stdio::null()
            } else {
                Stdio::piped()
            }
        };
        let mut command = Command::new(&run.program);
        command
            .args(&run.arguments)
            .env_clear()
            .envs([
                ("PATH", "/usr/local/bin:/usr/bin:/bin"),
                ("LANG", "C.UTF-8"),
                ("TZ", "UTC"),
            ])
            .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_ATTR_NOSYSTEM", "1")])
            .envs([("HOME", run.scratch), ("TMPDIR", run.scratch)])
            .envs(run.environment.iter().map(|(name, value)| (name, value)))
            .envs(plan.shared.map(|fd| ("ONUS_JOB", fd.to_string())))
            .stdin(if matches!(run.input, Input::Nothing) {
                Stdio::null()
            } else {
                Stdio::piped()
            })
            .stdout(output())
            .stderr(output());
        if run.has_one_output {
            // SAFETY: `dup2` is a system call, on two descriptors that the child has.
            unsafe {
                command.pre_exec(
                    || match libc::dup2(libc::STDOUT_FILENO, libc::STDERR_FILENO) {
                        -1 => Err(io::Error::last_os_error()),
                        _ => Ok(()),
                    },
                )
            };
        }
        // SAFETY: `Plan::enter` makes system calls only.
        let error = match unsafe { command.pre_exec(move || plan.enter()) }.spawn() {
            Ok(child) => {
                let lacked = channel.map(|(ours, _)| deputy::serve(&ours, run.scratch));
                return Ok(Started {
                    child,
                    report: reader.into(),
                    lacked,
                });
            }
            Err(error) => error,
        };
        match error.raw_os_error() {
            Some(NO_NAMESPACES) => NAMESPACES_WORK.store(false, Ordering::Relaxed),
            // Another thread's child may still hold a newly written program open.
            Some(libc::ETXTBSY) if started.elapsed() < Duration::from_secs(2) => {
                std::thread::sleep(Duration::from_millis(1))
            }
            Some(NO_ISOLATION) => {
                return Err(Error::not_evaluable(
                    Code::NoSandbox,
                    "this machine offers no sandbox: it needs seccomp, and namespaces or Landlock",
                )
                .hint("run elsewhere, or pass --no-sandbox if you trust the code"));
            }
            // Other errors are the machine's: it is out of processes or memory, or refuses a step of the set-up.
            code => {
                let is_programs = code.is_some_and(|code| {
                    [libc::ENOENT, libc::EACCES, libc::ENOEXEC, libc::E2BIG].contains(&code)
                });
                return Err(Error::not_evaluable(
                    if is_programs {
                        Code::CannotStart
                    } else {
                        Code::Sandbox
                    },
                    format!("cannot start {}: {error}", run.program.display()),
                ));
            }
        }
    }
}

/// With a socket that leads `to_deputy`, the plan is one without namespaces.
fn plan(
    sandbox: Sandbox,
    run: &Run<'_>,
    grants: &Grants,
    to_deputy: Option<RawFd>,
    report: RawFd,
    shared: Option<&Shared>,
) -> Result<Plan> {
    let c_path = |path: &Path| {
        CString::new(path.as_os_str().as_bytes())
            .map_err(|_| Error::usage("a path holds a NUL byte"))
    };
    // SAFETY: these calls cannot fail and touch no memory.
    let (user, group, parent) = unsafe { (libc::geteuid(), libc::getegid(), libc::getpid()) };
    let (namespaces, landlock) = (to_deputy.is_none(), filter::file_rules(run.scratch, grants));
    Ok(Plan {
        namespaces,
        loopback: run.private_loopback,
        allow_unconfined: sandbox.allow_unconfined,
        scratch: c_path(run.scratch)?,
        folder: c_path(&run.folder)?,
        user_map: format!("{user} {user} 1"),
        group_map: format!("{group} {group} 1"),
        view: (namespaces && landlock.is_none())
            .then(|| View::new(grants, &run.folder))
            .transpose()?,
        landlock,
        deputy: to_deputy.map(|channel| (filter::deputed_calls(run.private_loopback), channel)),
        seccomp: filter::system_calls(namespaces, run.private_loopback),
        report,
        shared: shared.map(|shared| shared.file.as_raw_fd()),
        parent,
    })
}

struct Stream {
    pipe: Option<File>,
    bytes: Vec<u8>,
}

/// Reads until the keeper has gone and the pipes are empty. Returns why the run was cut short, if it was.
fn collect(
    keeper: &Child,
    streams: &mut [Stream; 3],
    limits: Limits,
    watch: &mut dyn FnMut() -> Option<End>,
) -> Option<End> {
    let started = Instant::now();
    let (mut last_tick, mut cut_short, mut chunk) = (started, None, vec![0; 1 << 16]);
    loop {
        let ended = streams[0].pipe.is_none();
        let mut polled = streams.each_ref().map(|stream| libc::pollfd {
            fd: stream.pipe.as_ref().map_or(-1, File::as_raw_fd),
            events: libc::POLLIN,
            revents: 0,
        });
        // SAFETY: the array holds as many entries as stated.
        let ready = unsafe {
            libc::poll(
                polled.as_mut_ptr(),
                3,
                if ended { 0 } else { TICK.as_millis() as i32 },
            )
        };
        for (stream, _) in streams
            .iter_mut()
            .zip(polled)
            .filter(|(_, polled)| polled.revents != 0)
        {
            match stream.pipe.as_mut().map(|pipe| pipe.read(&mut chunk)) {
                Some(Ok(length @ 1..)) => stream.bytes.extend_from_slice(&chunk[..length]),
                Some(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => stream.pipe = None,
            }
        }
        let overflowed = streams[1..]
            .iter()
            .any(|stream| stream.bytes.len() as u64 > limits.output);
        if ended && (ready == 0 || overflowed) {
            return cut_short;
        }
        if ended || cut_short.is_some() || (last_tick.elapsed() < TICK && !overflowed) {
            continue;
        }
        last_tick = Instant::now();
        let (processes, memory) = usage(keeper.id());
        cut_short = match () {
            () if crate::interrupted() => Some(End::Stopped),
            () if overflowed => Some(End::OutputLimit),
            () if memory > limits.memory => Some(End::MemoryLimit),
            () if processes > MOST_PROCESSES => Some(End::ProcessLimit),
            () if started.elapsed() > limits.time => Some(End::Timeout),
            () => watch(),
        };
        if cut_short.is_some() {
            // SAFETY: the keeper has not been waited for, so its id is still its own.
            unsafe { libc::kill(keeper.id() as i32, libc::SIGTERM) };
        }
    }
}

/// The number of processes below the keeper, and their private and shared resident bytes.
fn usage(keeper: u32) -> (usize, u64) {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let children_of = |process: u32| -> Vec<u32> {
        let threads = std::fs::read_dir(format!("/proc/{process}/task"))
            .into_iter()
            .flatten()
            .flatten();
        threads
            .flat_map(|thread| {
                read(&thread.path().join("children"))
                    .split_whitespace()
                    .flat_map(str::parse)
                    .collect::<Vec<_>>()
            })
            .collect()
    };
    let mut pending = children_of(keeper);
    if NAMESPACES_WORK.load(Ordering::Relaxed) {
        // Init is a copy of onus, and its memory is not the program's.
        pending = pending.into_iter().flat_map(children_of).collect();
    }
    let (mut processes, mut kibibytes) = (0, 0);
    while let Some(process) = pending.pop().filter(|_| processes <= MOST_PROCESSES) {
        let status = read(Path::new(&format!("/proc/{process}/status")));
        let resident = status.lines().filter_map(|line| {
            line.strip_prefix("RssAnon:")
                .or(line.strip_prefix("RssShmem:"))
        });
        kibibytes += resident
            .filter_map(|amount| amount.split_whitespace().next()?.parse::<u64>().ok())
            .sum::<u64>();
        processes += 1;
        pending.extend(children_of(process));
    }
    (processes, kibibytes * 1024)
}
