//! Runs the test command on a fresh tree, in such a way that the common runners report each test.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use onus_core::text::{shell_command, shell_word};
use onus_core::{Code, Error, Result, regex};
use onus_flow::{Launcher, ProjectCopy, split_assignments, walk};
use onus_runner::{Confinement, End, Limits, Run, Sandbox};

use super::seen::Stage;
use super::sides::{Asked, Sides};
use super::{AFTER, Pairing, read};

const MOST_MEMORY: u64 = 8 << 30;
const MOST_OUTPUT: u64 = 256 * onus_files::MIB;

pub struct Runner<'a> {
    sides: &'a Sides,
    asked: &'a Asked,
    sandbox: Sandbox,
    /// One for all runs, so that they share the caches in its home folder, and name their tests by the same paths.
    copy: ProjectCopy,
    /// How long the head's tests took on the head's code.
    usual_time: Option<Duration>,
    pub confinement: Confinement,
    pub time_in_tests: Duration,
}

/// Cargo would stop at the first program with a failed test, and when it is quiet it names no test.
fn with_every_test_named(command: &[String]) -> Vec<String> {
    let (assignments, words) = split_assignments(command);
    let own = words
        .iter()
        .position(|word| word == "--")
        .unwrap_or(words.len());
    let action = words[..own].iter().position(|word| word == "test");
    let Some(action) = action.filter(|_| Path::new(&words[0]).ends_with("cargo")) else {
        return command.to_vec();
    };
    let mut words = words.to_vec();
    words.insert(action + 1, "--no-fail-fast".to_owned());
    let mut seen_flag = false;
    words.retain(|word| match word.as_str() {
        "-q" | "--quiet" => false,
        "--no-fail-fast" => !std::mem::replace(&mut seen_flag, true),
        _ => true,
    });
    [assignments, &words].concat()
}

/// Through the environment, a runner reports each test even where `make` or `npm` starts it.
fn ask_for_reports(launcher: &mut Launcher, folder: &Path) -> Result<()> {
    std::fs::create_dir(folder)?;
    std::fs::write(
        folder.join("sitecustomize.py"),
        include_str!("../../assets/report_unittest.py"),
    )?;
    std::fs::write(
        folder.join("hook.cjs"),
        include_str!("../../assets/report_jest.cjs"),
    )?;
    let path = |name: &str| folder.join(name).to_string_lossy().into_owned();
    launcher.set("PYTHONPATH", &path(""));
    launcher.set(
        "PYTEST_ADDOPTS",
        &format!(
            "--continue-on-collection-errors --junitxml={}",
            shell_word(&path("pytest.xml"))
        ),
    );
    launcher.set(
        "NODE_OPTIONS",
        &format!("--require \"{}\"", path("hook.cjs")),
    );
    launcher.set("GOFLAGS", "-v -count=1");
    // With this, jest and vitest run once, and write no snapshot that is missing.
    launcher.set("CI", "true");
    launcher.set("NO_COLOR", "1");
    Ok(())
}

fn remove_folder(folder: &Path) -> Result<()> {
    // A run may have put a link in its place. That is removed, and not followed.
    match std::fs::remove_dir_all(folder) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(onus_files::cannot_read(folder, &error))
        }
        _ => Ok(()),
    }
}

fn is_cargos_output(folder: &Path) -> bool {
    folder.join(".rustc_info.json").is_file()
}

/// The files below `root` in which a runner may have reported, by their paths from there.
fn report_files(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut found = BTreeSet::new();
    let is_passed_over = |path: &Path| {
        path.ends_with("node_modules")
            || (path.ends_with("debug") && is_cargos_output(&root.join(path).with_file_name("")))
    };
    walk(root, &is_passed_over, |path, metadata| {
        if metadata.is_file() && regex!(r"\.(xml|tap)$").is_match(&path.to_string_lossy()) {
            found.insert(path.to_owned());
        }
        Ok(())
    })?;
    Ok(found)
}

impl<'a> Runner<'a> {
    pub fn new(sides: &'a Sides, asked: &'a Asked, sandbox: Sandbox) -> Result<Self> {
        let copy = ProjectCopy::new(Path::new(&asked.start))?;
        Ok(Self {
            sides,
            asked,
            sandbox,
            copy,
            usual_time: None,
            confinement: Confinement::default(),
            time_in_tests: Duration::ZERO,
        })
    }

    fn reports(&self) -> PathBuf {
        self.copy.scratch.path().join("reports")
    }

    /// Only Cargo's output stays. It has the dependencies, and Cargo builds again whatever has a newer source.
    fn renew(&mut self, (tests, code): Pairing) -> Result<()> {
        let (root, kept) = (
            self.copy.root.clone(),
            self.copy.scratch.path().join("kept"),
        );
        remove_folder(&kept)?;
        let keeps = !root.is_symlink()
            && is_cargos_output(&root.join("target"))
            && std::fs::rename(root.join("target"), &kept).is_ok();
        for folder in [
            &root,
            &self.reports(),
            &self.copy.scratch.path().join("editable"),
        ] {
            remove_folder(folder)?;
        }
        std::fs::create_dir(&root)?;
        self.sides.lay_out(tests, code, &root)?;
        if keeps && !root.join("target").exists() {
            std::fs::rename(&kept, root.join("target"))?;
        }
        self.copy.launcher = Launcher::new(root.join(&self.asked.start));
        let reports = self.reports();
        ask_for_reports(&mut self.copy.launcher, &reports)?;
        self.copy.borrow(&self.sides.installed)
    }

    /// A defect may be a hang, and that need not be waited for much longer than the tests take.
    fn time_limit(&self) -> Duration {
        let asked = Duration::from_millis(self.asked.timeout_ms);
        self.usual_time.map_or(asked, |usual| {
            asked.min(usual * 10 + Duration::from_secs(30))
        })
    }

    pub fn run(&mut self, pairing: Pairing) -> Result<Stage> {
        self.renew(pairing)?;
        let (root, is_first) = (
            &self.copy.root,
            self.usual_time.is_none() && pairing == AFTER,
        );
        let committed_reports = report_files(root)?;
        let limits = Limits {
            time: self.time_limit(),
            memory: MOST_MEMORY,
            output: MOST_OUTPUT,
        };
        let run = match self.copy.launcher.prepare(
            &with_every_test_named(&self.asked.command),
            &self.copy.scratch,
            limits,
        ) {
            // The script that runs the tests may be new.
            Err(error) if error.code == Code::NoProgram && !is_first => {
                return Ok(read::not_started(error.message));
            }
            run => run?,
        };
        let started = Instant::now();
        let finished = self.sandbox.run(Run {
            has_one_output: true,
            ..run
        })?;
        self.time_in_tests += started.elapsed();
        self.usual_time.get_or_insert(started.elapsed());
        self.confinement = finished.confinement;
        if finished.end != End::Exit(0) {
            finished.check_was_not_hindered()?;
        }
        let written = report_files(root)?
            .into_iter()
            .filter(|path| !committed_reports.contains(path))
            .map(|path| root.join(path));
        let asked_for = self
            .reports()
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        let mut files: Vec<_> = written.chain(asked_for.map(|entry| entry.path())).collect();
        files.sort();
        let mut reports = Vec::new();
        for path in files {
            reports.push((
                String::from_utf8_lossy(&onus_files::read(&path, MOST_OUTPUT)?).into_owned(),
                path,
            ));
        }
        let stage = read::stage(&finished, &reports, root, &self.sides.test_files);
        if is_first && (finished.end.was_cut_short() || read::could_not_start(&stage, finished.end))
        {
            let why = format!(
                "on the head, `{}` ended with {}{}",
                shell_command(&self.asked.command),
                finished.end,
                finished.complaint()
            );
            let error = Error::not_evaluable(Code::CannotStart, why);
            return Err(if finished.end == End::Timeout {
                error.hint("allow more time with --timeout")
            } else {
                error
            });
        }
        Ok(stage)
    }
}
