//! Starts git with nothing of the user's configuration, and no way onto the network.

use std::ffi::OsStr;
use std::io::{BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use onus_core::{Code, Error, Result, text};

const NOTHING: &str = if cfg!(windows) { "NUL" } else { "/dev/null" };

pub struct Git {
    command: Command,
    input: Vec<u8>,
}

impl Git {
    pub(crate) fn in_folder(folder: &Path) -> Self {
        let mut command = Command::new("git");
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("GIT_"))
        {
            command.env_remove(name);
        }
        let switches = [
            "CONFIG_NOSYSTEM",
            "ATTR_NOSYSTEM",
            "NO_LAZY_FETCH",
            "NO_REPLACE_OBJECTS",
            "LITERAL_PATHSPECS",
        ];
        command.envs(switches.map(|name| (format!("GIT_{name}"), "1")));
        command.envs([
            ("GIT_CONFIG_GLOBAL", NOTHING),
            ("GIT_ALLOW_PROTOCOL", "none"),
            ("LC_ALL", "C"),
        ]);
        let attributes = format!("core.attributesFile={NOTHING}");
        for setting in [
            "core.fsmonitor=false",
            "core.quotePath=false",
            "safe.directory=*",
            &attributes,
        ] {
            command.args(["-c", setting]);
        }
        command.current_dir(folder);
        Self {
            command,
            input: Vec::new(),
        }
    }

    #[must_use]
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    #[must_use]
    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    #[must_use]
    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self {
            input: input.into(),
            ..self
        }
    }

    pub(crate) fn spawn(&mut self, stderr: Stdio) -> Result<Child> {
        self.command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .spawn()
            .map_err(|error| {
                Error::not_evaluable(Code::NoGit, format!("cannot start git: {error}"))
                    .hint("install git 2.31 or later")
            })
    }

    /// Hands the output to `read`, which returns whether it read to the end. If it did not, git is stopped.
    pub fn stream(
        mut self,
        read: impl FnOnce(&mut BufReader<ChildStdout>) -> Result<bool>,
    ) -> Result<()> {
        let mut child = self.spawn(Stdio::piped())?;
        let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Error::not_evaluable(Code::GitFailed, "git has no pipes"));
        };
        let (finished, complaint) = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(&self.input));
            let complaint = scope.spawn(move || {
                let mut bytes = Vec::new();
                stderr
                    .read_to_end(&mut bytes)
                    .map(|_| bytes)
                    .unwrap_or_default()
            });
            let finished = read(&mut BufReader::with_capacity(1 << 16, stdout));
            if finished != Ok(true) {
                let _ = child.kill();
            }
            (finished, complaint.join().unwrap_or_default())
        });
        let status = child.wait()?;
        if finished? && !status.success() {
            let complaint = String::from_utf8_lossy(&complaint);
            let why = complaint
                .lines()
                .last()
                .map_or_else(|| status.to_string(), |line| text::clip(line, 300));
            let code = if status.code() == Some(1) && complaint.is_empty() {
                Code::GitSaidNo
            } else {
                Code::GitFailed
            };
            return Err(Error::not_evaluable(code, format!("git failed: {why}")));
        }
        Ok(())
    }

    pub fn text(self) -> Result<String> {
        let mut bytes = Vec::new();
        self.stream(|output| Ok(output.read_to_end(&mut bytes).map(|_| true)?))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// For `grep` and its like, where exit 1 means that nothing was found.
    pub fn text_or_nothing(self) -> Result<String> {
        self.text().or_else(|error| {
            if error.code == Code::GitSaidNo {
                Ok(String::new())
            } else {
                Err(error)
            }
        })
    }

    /// The output of a command that was given `-z`.
    pub fn names(self) -> Result<Vec<String>> {
        Ok(self
            .text_or_nothing()?
            .split_terminator('\0')
            .map(str::to_owned)
            .collect())
    }
}
