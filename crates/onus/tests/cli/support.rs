use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

pub use serde_json::{Value, json};

pub use crate::deadline::Deadline;

pub const ONUS: &str = env!("CARGO_BIN_EXE_onus");

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .canonicalize()
        .unwrap()
}

pub fn vector(name: &str) -> String {
    repository()
        .join("vectors")
        .join(name)
        .to_str()
        .unwrap()
        .to_owned()
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Splits on blanks; single quotes keep a word together.
pub fn words(line: &str) -> Vec<String> {
    let part = |(index, part): (usize, &str)| -> Vec<String> {
        if index % 2 == 1 {
            vec![part.to_owned()]
        } else {
            part.split_whitespace().map(str::to_owned).collect()
        }
    };
    line.split('\'').enumerate().flat_map(part).collect()
}

/// A folder to work in, with its own ledger and home.
pub struct Desk(
    tempfile::TempDir,
    #[expect(dead_code, reason = "it acts until it is dropped")] Deadline,
);

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), Deadline::start())
    }

    /// With `t.so` built from `source`.
    pub fn with_library(source: &str) -> Self {
        let desk = Self::new();
        desk.write("t.c", format!("#include <stdint.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\n{source}\n"));
        desk.tool("cc -O1 -w -shared -fPIC t.c -o t.so");
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null());
        command
            .env_remove("ONUS_LEDGER")
            .env_remove("CLAUDE_PROJECT_DIR")
            .env("ONUS_AUTHORIZATION", "built by this test")
            .env("XDG_CONFIG_HOME", self.path("config"));
        command
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "Test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.invalid");
        }
        command
    }

    /// Runs another program, which must succeed.
    #[track_caller]
    pub fn tool(&self, line: &str) -> String {
        let words = words(line);
        Ran::of(self.command(&words[0]).args(&words[1..]))
            .exits(0)
            .stdout
            .trim_end()
            .to_owned()
    }

    /// With the repository that the sample reports describe.
    pub fn with_slots() -> Self {
        let desk = Self::new();
        desk.tool(&format!("sh {} .", vector("audit/make-repo.sh")));
        desk
    }

    /// Writes the files, commits everything, and returns the commit's hash.
    pub fn commit(&self, message: &str, files: &[(&str, &str)]) -> String {
        if !self.path(".git").exists() {
            self.tool("git init -q -b main");
        }
        files.iter().for_each(|(name, text)| self.write(name, text));
        self.tool("git add -A");
        Ran::of(
            self.command("git")
                .args(["commit", "-q", "--allow-empty", "-m", message]),
        )
        .exits(0);
        self.tool("git rev-parse HEAD")
    }

    pub fn onus(&self, line: &str) -> Ran {
        Ran::of(self.command(ONUS).args(words(line)))
    }

    pub fn piped(&self, line: &str, input: &str) -> Ran {
        self.write("stdin", input);
        Ran::of(
            self.command(ONUS)
                .args(words(line))
                .stdin(std::fs::File::open(self.path("stdin")).unwrap()),
        )
    }

    #[track_caller]
    pub fn json(&self, line: &str, code: i32) -> Value {
        self.onus(&format!("--json {line}")).exits(code).json()
    }

    /// Writes `claims.toml` with one claim about `t.so`.
    pub fn claim(&self, prototype: &str, body: &str) {
        let function = prototype
            .split('(')
            .next()
            .unwrap()
            .rsplit([' ', '*'])
            .next()
            .unwrap();
        self.write("claims.toml", format!("target = 't.so'\n[[claim]]\nid = 'c'\ntext = 'it holds'\nfunction = '{function}'\nprototype = '{prototype}'\n{body}\n"));
    }

    #[track_caller]
    pub fn verdict(&self, flags: &str, code: i32) -> Value {
        self.json(&format!("check claims.toml {flags}"), code)["claims"][0].take()
    }

    pub fn record(&self, record: &Value) -> Ran {
        self.write("record.json", record.to_string());
        self.onus("record record.json --json --target t.so")
    }

    pub fn records(&self, operation: &str) -> Vec<Value> {
        list(&self.json("export", 0)["records"])
            .iter()
            .filter(|record| record["operation"] == operation)
            .cloned()
            .collect()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command
            .output()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()))
            .into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn refused(self, code: &str) -> Self {
        self.exits(1).says(&format!("error[{code}]"))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.stdout, self.stderr))
    }
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("not a list: {value}"))
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("not a string: {value}"))
}

#[track_caller]
pub fn assert_mentions(value: &Value, wanted: &str) {
    assert!(
        value.to_string().contains(wanted),
        "no `{wanted}` in {value:#}"
    );
}

/// Gives an edited record the id of its new content, as a forger would.
pub fn reseal(record: &Value) -> Value {
    json!(
        serde_json::from_value::<onus_core::evidence::Evidence>(record.clone())
            .unwrap()
            .sealed()
    )
}

/// Waits for something that another process is about to do.
#[track_caller]
pub fn eventually(mut happened: impl FnMut() -> bool) {
    let happened_in_time = (0..6000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        happened()
    });
    assert!(happened_in_time);
}

pub fn path_with_onus() -> String {
    format!(
        "{}:{}",
        Path::new(ONUS).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    )
}

/// Runs a program that `.ci/setup` installed from npm.
pub fn node_peer(script: &str) -> String {
    format!(
        "node {}",
        repository()
            .join("target/node/node_modules")
            .join(script)
            .display()
    )
}
