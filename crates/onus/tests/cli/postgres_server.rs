//! A PostgreSQL server for one test, on loopback. The tests of the ledger's crate use it too.
#![allow(dead_code)]

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Postgres {
    folder: tempfile::TempDir,
    pub port: u16,
}

impl Postgres {
    /// `owner` is its superuser. Every role logs in with the password `secret`.
    pub fn start() -> Self {
        let server = Self::empty();
        assert!(server.run(
            "initdb",
            "-D data -U owner -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        ));
        server.started()
    }

    /// Another server, which follows this one.
    pub fn standby(&self) -> Self {
        let server = Self::empty();
        assert!(server.run(
            "pg_basebackup",
            &format!("-D data -R -c fast --no-sync -d {}", self.url("owner"))
        ));
        server.started()
    }

    fn empty() -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
        std::fs::write(folder.path().join("password"), "secret").unwrap();
        Self { folder, port: 0 }
    }

    fn started(mut self) -> Self {
        let has_started = (0..5).any(|_| {
            self.port = std::net::TcpListener::bind("127.0.0.1:0")
                .unwrap()
                .local_addr()
                .unwrap()
                .port();
            self.set(&format!(
                "port = {}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''",
                self.port
            ));
            self.run("pg_ctl", "-D data -l log -w start")
        });
        assert!(
            has_started,
            "{:?}",
            std::fs::read_to_string(self.path("log"))
        );
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn set(&self, lines: &str) {
        let file = self.path("data/postgresql.conf");
        std::fs::write(
            &file,
            format!("{}\n{lines}\n", std::fs::read_to_string(&file).unwrap()),
        )
        .unwrap();
    }

    /// As the server's user, who cannot be root.
    pub fn run(&self, program: &str, arguments: &str) -> bool {
        let versions = Path::new("/usr/lib/postgresql")
            .read_dir()
            .into_iter()
            .flatten();
        let installed = versions
            .map(|version| version.unwrap().path().join("bin").join(program))
            .filter(|path| path.exists())
            .max();
        let mut command = Command::new("setpriv");
        if self.folder.path().metadata().unwrap().uid() == 0 {
            command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups"]);
        }
        command
            .arg(installed.unwrap_or(program.into()))
            .args(arguments.split(' '))
            .current_dir(self.folder.path());
        command.output().unwrap().status.success()
    }

    pub fn start_over_in_format_2(&self) {
        let statements = [
            "DROP SCHEMA onus CASCADE;",
            include_str!("../../../onus-ledger/src/postgres/1.sql"),
            include_str!("../../../onus-ledger/src/postgres/2.sql"),
            "INSERT INTO onus.head VALUES (2, 'origin', 0)",
        ];
        self.sql("owner", &statements.concat()).unwrap();
    }

    /// As after a crash.
    pub fn restart(&self) {
        assert!(self.run("pg_ctl", "-D data -l log -m immediate -w restart"));
    }

    pub fn url(&self, role: &str) -> String {
        format!("postgres://{role}:secret@127.0.0.1:{}/postgres", self.port)
    }

    /// Names this server first, and leads to the one that takes writes.
    pub fn url_with(&self, other: &Self) -> String {
        let [first, second] = [self.port, other.port];
        format!(
            "postgres://owner:secret@127.0.0.1:{first},127.0.0.1:{second}/postgres?target_session_attrs=read-write"
        )
    }

    /// Its output, or its complaint.
    pub fn sql(&self, role: &str, statements: &str) -> Result<String, String> {
        let output = Command::new("psql")
            .args(["-XAtq", "-c", statements, &self.url(role)])
            .output()
            .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(text(&output.stderr))
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.run("pg_ctl", "-D data -m immediate -w stop");
    }
}
