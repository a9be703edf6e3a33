//! Runs a model: one line of JSON in for each input, and one line of JSON out.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use onus_core::evidence::Environment;
use onus_core::json::{Value, json};
use onus_core::{Code, Digest, Error, Result, Rva, text};
use onus_flow::{Installed, Launcher};
use onus_git::{Oid, Repository};
use onus_runner::{
    Confinement, End, Finished, Input, Limits, Readable, Run, Sandbox, Scratch, is_secret,
};
use serde::{Deserialize, Serialize};

use crate::builtin::Builtin;
use crate::case::{Case, Fixture, ModelSpec};
use crate::odd::{odd, read_answer};

/// What exactly ran as a model.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Identity {
    Builtin {
        builtin: Builtin,
    },
    Command {
        command: Vec<String>,
        build: Vec<Vec<String>>,
        commit: Option<Oid>,
        files: BTreeMap<String, Digest>,
    },
    Function {
        sha256: Digest,
        function: Option<String>,
        prototype: Option<String>,
    },
}

pub trait Model {
    /// One result for each input. A crash or a hang is `{"ended": …}`, and an input outside the domain `{"invalid": …}`.
    fn answer(&self, inputs: &[&Value]) -> Result<Vec<Value>>;
    fn identity(&self) -> Identity;
    fn environment(&self) -> Environment;

    /// How its sandbox was weaker than by default.
    fn limitation(&self) -> Option<String> {
        None
    }
    /// A result as a fixture states it, in the form in which this model answers. `None` where that is the same.
    fn as_answer(&self, _stated: &Value) -> Result<Option<Value>> {
        Ok(None)
    }
    /// For an export, where the model is no command.
    fn library_function(&self) -> Result<Option<LibraryFunction>> {
        Ok(None)
    }
}

pub struct LibraryFunction {
    pub library: PathBuf,
    pub rva: Rva,
    /// In C: of its result, then of each parameter.
    pub types: Vec<String>,
}

/// Makes the model of a function in a binary, given the model's name. That is another job's probe, so the command line supplies it.
pub type Native<'a> = &'a dyn Fn(&Case, &str, &ModelSpec) -> Result<Box<dyn Model>>;

struct Own(Builtin, bool);

impl Model for Own {
    fn answer(&self, inputs: &[&Value]) -> Result<Vec<Value>> {
        Ok(inputs
            .iter()
            .map(|input| {
                self.0
                    .answer(input, self.1)
                    .unwrap_or_else(|error| json!({"invalid": error.message}))
            })
            .collect())
    }

    fn identity(&self) -> Identity {
        Identity::Builtin { builtin: self.0 }
    }

    fn environment(&self) -> Environment {
        Confinement::default().environment()
    }
}

struct Command {
    sandbox: Sandbox,
    scratch: Scratch,
    launcher: Launcher,
    words: Vec<String>,
    timeout: Duration,
    identity: Identity,
    /// It reads one input a process.
    is_single: Cell<bool>,
    has_started: Cell<bool>,
    confinement: Cell<Confinement>,
}

/// The files of the case's folder that a model's commands name.
pub(crate) fn own_files<'a>(case: &Case, spec: &'a ModelSpec) -> impl Iterator<Item = &'a String> {
    let folder = case.folder.canonicalize().unwrap_or_default();
    // onus copies these itself, so a link among them must not lead to what the model could not read.
    let is_readable = |real: &Path| {
        (real.starts_with(&folder) && !is_secret(real))
            || Readable::project(&case.folder).covers(real)
    };
    let is_inside = |word: &&String| {
        Path::new(word).is_relative()
            && !word.contains("..")
            && case
                .folder
                .join(word)
                .canonicalize()
                .is_ok_and(|real| real.is_file() && is_readable(&real))
    };
    spec.build
        .iter()
        .flatten()
        .chain(&spec.command)
        .filter(is_inside)
        .collect::<Vec<_>>()
        .into_iter()
}

/// Fills `folder` with the model's revision, if it has one, and with the case's files that it names. Returns the commit.
pub(crate) fn lay_out(case: &Case, spec: &ModelSpec, folder: &Path) -> Result<Option<Oid>> {
    onus_files::create_folder(folder)?;
    let check_out = |revision: &String| {
        let repository = Repository::open(
            &case
                .folder
                .join(spec.repo.as_deref().unwrap_or(Path::new(""))),
        )?;
        let commit = repository.resolve(revision)?;
        repository.check_out(&commit, folder).map(|()| commit)
    };
    let commit = spec.revision.as_ref().map(check_out).transpose()?;
    // The revision's own file wins, or both models would run the working tree's.
    for name in own_files(case, spec).filter(|name| {
        folder
            .join(name)
            .ancestors()
            .all(|part| !part.is_symlink() || !part.starts_with(folder))
            && !folder.join(name).exists()
    }) {
        folder
            .join(name)
            .parent()
            .map_or(Ok(()), onus_files::create_folder)?;
        std::fs::copy(case.folder.join(name), folder.join(name))?;
    }
    Ok(commit)
}

fn complaint(finished: &Finished) -> String {
    format!("it ended with {}{}", finished.end, finished.complaint())
}

impl Command {
    fn new(sandbox: Sandbox, case: &Case, spec: &ModelSpec) -> Result<Self> {
        let scratch = Scratch::new()?;
        // A plain command runs in the case's folder, which it can only read. One that is built or checked out gets its own.
        let folder = if spec.revision.is_some() || !spec.build.is_empty() {
            scratch.path().join("model")
        } else {
            case.folder.clone()
        };
        let commit = if folder == case.folder {
            None
        } else {
            lay_out(case, spec, &folder)?
        };
        let digests = own_files(case, spec)
            .map(|name| {
                Ok((
                    name.clone(),
                    Digest::of(&onus_files::map(&folder.join(name))?),
                ))
            })
            .collect::<Result<_>>()?;
        let identity = Identity::Command {
            command: spec.command.clone(),
            build: spec.build.clone(),
            commit,
            files: digests,
        };
        let timeout = Duration::from_secs(case.timeout.unwrap_or(10).into());
        let mut launcher = Launcher::new(folder.clone());
        if let Some(repo) = spec
            .revision
            .as_ref()
            .map(|_| spec.repo.clone().unwrap_or_default())
        {
            launcher.borrow(
                &Installed::around(&case.folder.join(repo))?.lend(&folder, scratch.path())?,
            );
        } else if folder == case.folder {
            launcher.readable = Readable::project(&std::path::absolute(&folder)?);
            launcher.borrow(&case.lent);
            // A case may lie in a folder that is no project's, such as the home folder.
            own_files(case, spec).try_for_each(|name| {
                folder
                    .join(name)
                    .canonicalize()
                    .map(|real| launcher.readable.grant(real))
            })?;
        }
        let (is_single, has_started, confinement) = Default::default();
        let model = Self {
            sandbox,
            scratch,
            launcher,
            words: spec.command.clone(),
            timeout,
            identity,
            is_single,
            has_started,
            confinement,
        };
        for step in spec.build.iter().filter(|step| !step.is_empty()) {
            let built = model.run(step, Vec::new(), Duration::from_secs(600))?;
            if built.end != End::Exit(0) {
                return Err(Error::not_evaluable(
                    Code::BuildFailed,
                    format!("`{}`: {}", text::shell_command(step), complaint(&built)),
                ));
            }
        }
        Ok(model)
    }

    fn run(&self, words: &[String], input: Vec<u8>, time: Duration) -> Result<Finished> {
        let limits = Limits {
            output: 256 * onus_files::MIB,
            ..Limits::of(time)
        };
        let run = self.launcher.prepare(words, &self.scratch, limits)?;
        self.sandbox
            .run(Run {
                input: Input::Bytes(input),
                private_loopback: false,
                ..run
            })
            .inspect(|finished| self.confinement.set(finished.confinement))
    }

    fn feed(&self, inputs: &[&Value]) -> Result<Finished> {
        let mut lines = Vec::new();
        for input in inputs {
            serde_json::to_writer(&mut lines, input).map_err(std::io::Error::from)?;
            lines.push(b'\n');
        }
        self.run(
            &self.words,
            lines,
            self.timeout + Duration::from_millis(inputs.len() as u64),
        )
    }
}

impl Model for Command {
    fn answer(&self, inputs: &[&Value]) -> Result<Vec<Value>> {
        let (mut results, mut first_failure) = (Vec::with_capacity(inputs.len()), None);
        let mut first_odd = None;
        while results.len() < inputs.len() {
            let (rest, before) = (&inputs[results.len()..], results.len());
            let tried_together = rest.len() > 1 && !self.is_single.get();
            if tried_together {
                let finished = self.feed(rest)?;
                let lines = finished
                    .stdout
                    .split_inclusive(|&byte| byte == b'\n')
                    .filter(|line| !line.trim_ascii().is_empty());
                let read: Option<Vec<Value>> = lines
                    .filter(|line| finished.end == End::Exit(0) || line.ends_with(b"\n"))
                    .map(read_answer)
                    .collect();
                // After a clean exit, another number of lines means that they do not pair with the inputs.
                let pairs_up = |read: &Vec<Value>| {
                    if finished.end == End::Exit(0) {
                        read.len() == rest.len()
                    } else {
                        read.len() < rest.len()
                    }
                };
                results.extend(read.filter(pairs_up).unwrap_or_default());
                self.has_started
                    .set(self.has_started.get() || results.len() > before);
            }
            // The input at which it stopped runs alone, since its answer may only have been lost in a buffer.
            let Some(input) = inputs.get(results.len()) else {
                break;
            };
            let finished = self.feed(&[input])?;
            if finished.end == End::Exit(0) {
                let Some(result) = read_answer(&finished.stdout) else {
                    let printed = String::from_utf8_lossy(&finished.stdout).trim().to_owned();
                    first_odd.get_or_insert_with(|| {
                        format!(
                            "for {} it printed `{}`",
                            text::clip(&input.to_string(), 60),
                            text::clip(&printed, 100)
                        )
                    });
                    results.push(odd(&printed));
                    continue;
                };
                self.is_single
                    .set(self.is_single.get() || (tried_together && results.len() == before));
                self.has_started.set(true);
                results.push(result);
            } else {
                first_failure.get_or_insert_with(|| complaint(&finished));
                results.push(json!({"ended": finished.end}));
            }
        }
        if let Some(printed) = first_odd.filter(|_| !self.has_started.get()) {
            return Err(Error::not_evaluable(
                Code::NotJson,
                format!("{printed}, which is not one JSON value"),
            ));
        }
        // Otherwise a model that is merely broken would seem to show the defect.
        match first_failure.filter(|_| !self.has_started.get()) {
            Some(why) if self.feed(&[])?.end != End::Exit(0) => {
                Err(Error::not_evaluable(Code::CannotStart, format!("it answered no input; {why}"))
                    .hint("a model ends with exit code 0; at a revision it has only those files of the case that its command names"))
            }
            _ => Ok(results),
        }
    }

    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn environment(&self) -> Environment {
        self.confinement.get().environment()
    }

    fn limitation(&self) -> Option<String> {
        self.confinement.get().limitation()
    }
}

/// The previous model, the corrected one, and then the others, each with its name.
pub struct Models(pub Vec<(String, Box<dyn Model>)>);

impl Models {
    pub fn of(case: &Case, sandbox: Sandbox, native: Native<'_>) -> Result<Self> {
        let one = |(name, spec): (String, &ModelSpec)| {
            let model: Result<Box<dyn Model>> = match case.builtin {
                Some(builtin) => Ok(Box::new(Own(builtin, name == "corrected"))),
                None if spec.command.is_empty() => native(case, &name, spec),
                None => Command::new(sandbox, case, spec).map(|model| Box::new(model) as _),
            };
            Ok((
                name.clone(),
                model.map_err(|error| error.at(format!("the model `{name}`")))?,
            ))
        };
        case.models().map(one).collect::<Result<_>>().map(Self)
    }

    /// Lets a fixture give a function's result plainly, as `-3`.
    pub fn restate(&self, fixtures: &mut [Fixture]) -> Result<()> {
        for fixture in fixtures {
            for (model, stated) in [(0, &mut fixture.previous), (1, &mut fixture.corrected)] {
                let Some(stated) = stated else { continue };
                let answer = self.0[model]
                    .1
                    .as_answer(stated)
                    .map_err(|error| error.at(format!("the fixture {}", fixture.id)))?;
                if let Some(answer) = answer {
                    fixture.states_only_the_return |= stated.get("returns").is_none();
                    *stated = answer;
                }
            }
        }
        Ok(())
    }

    pub fn ask(&self, index: usize, inputs: &[&Value]) -> Result<Vec<Value>> {
        let (name, model) = &self.0[index];
        model
            .answer(inputs)
            .map_err(|error| error.at(format!("the model `{name}`")))
    }
}
