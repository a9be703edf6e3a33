//! What a finding says that its run must show.

use onus_core::{Error, Result, regex};
use onus_runner::{End, Finished};

#[derive(Debug, Clone, PartialEq, Eq)]
enum Condition {
    Ends(End),
    /// Any exit but 0, or a signal.
    Fails,
    Prints {
        text: String,
        stdout: bool,
        stderr: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expectation(Vec<Condition>);

impl Default for Expectation {
    fn default() -> Self {
        Self(vec![Condition::Ends(End::Exit(0))])
    }
}

impl std::str::FromStr for Expectation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let conditions = regex!(
            r#"(?ix)(?<stream>output|stdout|stderr)\s+(?:contains\s+|has\s+)?(?:"(?<a>[^"]+)"|`(?<b>[^`]+)`|“(?<c>[^”]+)”|'(?<d>[^']+)')
            |exits?\s+(?:with\s+)?(?:status\s+|code\s+)?(?<exit>\d+|non-?zero)|(?:signal\s+)?(?<signal>SIG[A-Z0-9]+)\b|(?<timeout>timeout)"#
        );
        let unreadable = || {
            Error::usage("`Expect:` cannot be read")
                .hint("write, with `;` between them: exit N, exit nonzero, signal SIGSEGV, timeout, output \"text\"")
        };
        if !regex!(r"^([\s;,.`]|and)*$").is_match(&conditions.replace_all(text, "")) {
            return Err(unreadable());
        }
        let condition = |found: regex::Captures<'_>| {
            let printed = ["a", "b", "c", "d"]
                .iter()
                .find_map(|name| found.name(name));
            Ok(match (printed, found.name("exit"), found.name("signal")) {
                (Some(text), ..) => {
                    let stream = found["stream"].to_lowercase();
                    Condition::Prints {
                        text: text.as_str().to_owned(),
                        stdout: stream != "stderr",
                        stderr: stream != "stdout",
                    }
                }
                (_, Some(status), _) => status
                    .as_str()
                    .parse()
                    .map_or(Condition::Fails, |code| Condition::Ends(End::Exit(code))),
                (.., Some(signal)) => Condition::Ends(signal.as_str().parse()?),
                _ => Condition::Ends(End::Timeout),
            })
        };
        let read = conditions
            .captures_iter(text)
            .map(condition)
            .collect::<Result<Vec<_>>>()?;
        if read.is_empty() {
            Err(unreadable())
        } else {
            Ok(Self(read))
        }
    }
}

impl Expectation {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|condition| match condition {
            Condition::Prints { text, .. } => Some(text.as_str()),
            _ => None,
        })
    }

    /// What the run did instead, if it did not show all of it.
    pub fn unmet_by(&self, run: &Finished) -> Option<String> {
        let holds = |bytes: &[u8], text: &str| String::from_utf8_lossy(bytes).contains(text);
        let unmet = self.0.iter().find_map(|condition| match condition {
            Condition::Ends(end) if *end != run.end => {
                Some(format!("it ended with {}, not {end}", run.end))
            }
            Condition::Fails if run.end == End::Exit(0) => Some("it ended with exit 0".to_owned()),
            Condition::Prints {
                text,
                stdout,
                stderr,
            } if !(*stdout && holds(&run.stdout, text) || *stderr && holds(&run.stderr, text)) => {
                Some(format!(
                    "it ended with {} and did not print \"{text}\"",
                    run.end
                ))
            }
            _ => None,
        });
        unmet.or_else(|| {
            (run.end.was_cut_short() && !self.0.contains(&Condition::Ends(run.end)))
                .then(|| format!("it was stopped: {}", run.end))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_meets_only_what_it_showed() {
        const SIGSEGV: End = End::Signal(11);
        for (stated, end, is_met) in [
            ("signal SIGSEGV", SIGSEGV, true),
            ("signal SIGABRT", SIGSEGV, false),
            ("signal SIGSEGV", End::Timeout, false),
            ("exit nonzero", SIGSEGV, true),
            ("exit nonzero", End::Exit(0), false),
            ("exit nonzero", End::Timeout, false),
            ("timeout", End::Timeout, true),
            ("stdout \"leak\"", End::Exit(3), true),
            ("stderr \"leak\"", End::Exit(3), false),
            ("output \"leak\"", End::Timeout, false),
        ] {
            let run = Finished {
                end,
                stdout: b"a leak".to_vec(),
                stderr: Vec::new(),
                confinement: Default::default(),
                lacked: None,
            };
            let unmet = stated.parse::<Expectation>().unwrap().unmet_by(&run);
            assert_eq!(unmet.is_none(), is_met, "{stated} after {end}: {unmet:?}");
        }
    }
}
