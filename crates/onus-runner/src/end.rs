//! How a process ended.

use std::fmt;

use onus_core::{Error, Result};

const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exit(i32),
    /// By its number on Linux.
    Signal(i32),
    /// A C++ exception left the function that was called.
    Throws,
    Timeout,
    MemoryLimit,
    OutputLimit,
    ProcessLimit,
    /// The caller had seen enough. This says nothing about the program.
    Stopped,
}

impl End {
    const NAMED: [(Self, &str); 6] = [
        (Self::Throws, "throws"),
        (Self::Timeout, "timeout"),
        (Self::MemoryLimit, "memory limit"),
        (Self::OutputLimit, "output limit"),
        (Self::ProcessLimit, "process limit"),
        (Self::Stopped, "stopped"),
    ];

    /// Whether onus ended the process.
    pub fn was_cut_short(self) -> bool {
        !matches!(self, Self::Exit(_) | Self::Signal(_) | Self::Throws)
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exit(code) => write!(f, "exit {code}"),
            Self::Signal(number @ 1..=31) => {
                write!(f, "signal SIG{}", SIGNALS[number as usize - 1])
            }
            Self::Signal(number) => write!(f, "signal {number}"),
            _ => f.write_str(
                Self::NAMED
                    .iter()
                    .find(|(end, _)| end == self)
                    .map_or("", |(_, name)| name),
            ),
        }
    }
}

impl std::str::FromStr for End {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let signal = |name: &str| {
            let position = SIGNALS.iter().position(|known| {
                known.eq_ignore_ascii_case(name.strip_prefix("sig").unwrap_or(name))
            });
            position
                .map(|index| index as i32 + 1)
                .or_else(|| name.parse().ok())
                .map(Self::Signal)
        };
        let end = match lower.split_once(' ') {
            Some(("exit", code)) => code.trim().parse().ok().map(Self::Exit),
            Some(("signal", name)) => signal(name.trim()),
            None if lower.starts_with("sig") => signal(&lower),
            _ => Self::NAMED
                .iter()
                .find(|(_, name)| *name == lower)
                .map(|&(end, _)| end),
        };
        end.ok_or_else(|| {
            Error::usage(format!(
                "`{text}` is not an outcome such as `exit 0`, `signal SIGSEGV`, `throws` or `timeout`"
            ))
        })
    }
}

onus_core::serde_as_text!(End);
