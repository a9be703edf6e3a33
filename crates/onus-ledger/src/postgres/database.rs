//! A PostgreSQL URL, and the connection that it asks for.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use onus_core::{Code, Error, Result};
use onus_http::tls;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use postgres::config::{Host, SslMode};
use postgres::error::SqlState;

use super::settings::Settings;

/// After which a connection counts as lost. A server that is only busy still answers probes.
const SILENCE: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const DEFAULT_SOCKET_FOLDER: &str = "/var/run/postgresql";

#[derive(PartialEq, Eq)]
pub(super) struct Server {
    /// A name, an address, or the folder of a socket.
    pub host: String,
    pub port: u16,
}

#[derive(Debug, Clone)]
pub struct Database {
    config: Box<postgres::Config>,
    checks_certificate: bool,
    authorities: Option<PathBuf>,
}

impl FromStr for Database {
    type Err = Error;

    /// As libpq reads it, except that `verify-ca` checks the host's name too.
    fn from_str(url: &str) -> Result<Self> {
        Self::new(Settings::read(url, |name| std::env::var(name).ok())?)
    }
}

impl Database {
    fn new(mut settings: Settings) -> Result<Self> {
        settings.or_insert("user", || whoami::username().unwrap_or_default());
        let address = settings.take("hostaddr");
        settings.or_insert("host", || {
            address
                .clone()
                .unwrap_or_else(|| DEFAULT_SOCKET_FOLDER.to_owned())
        });
        if let Some(address) = address {
            settings.or_insert("hostaddr", || address);
        }
        let (checks_certificate, authorities) = settings.take_verification()?;
        let password_file = settings.take("passfile");
        let sets_keepalives = ["", "_idle", "_interval", "_retries"]
            .iter()
            .any(|part| settings.has(&format!("keepalives{part}")));
        let invalid = |error| {
            Error::usage(format!(
                "the PostgreSQL settings are not valid: {}",
                reason(&error)
            ))
        };
        let mut config: postgres::Config = settings.as_url().parse().map_err(invalid)?;
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        // A server that loses power says nothing, and the system would wait for it for up to two hours.
        if !sets_keepalives && config.get_tcp_user_timeout().is_none() {
            config
                .keepalives_idle(SILENCE / 3)
                .keepalives_interval(SILENCE / 6)
                .keepalives_retries(4);
            config.tcp_user_timeout(SILENCE);
        }
        let mut database = Self {
            config: Box::new(config),
            checks_certificate,
            authorities,
        };
        if let (None, Some(Server { host, port })) =
            (database.config.get_password(), database.servers().first())
        {
            let host = if host == DEFAULT_SOCKET_FOLDER {
                "localhost"
            } else {
                host
            };
            let password = Settings::password_in(
                password_file,
                [host, &port.to_string(), database.name(), database.role()],
            );
            password
                .into_iter()
                .for_each(|password| _ = database.config.password(password));
        }
        Ok(database)
    }
}

/// A URL that names the same servers, database and role, without the password.
impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
            .remove(b'-')
            .remove(b'.')
            .remove(b'_')
            .remove(b'~');
        let quoted = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        let place = |Server { host, port }| match host.contains(':') && !host.starts_with('/') {
            true => format!("[{host}]:{port}"),
            false => format!("{}:{port}", quoted(&host)),
        };
        let places = onus_core::text::join(self.servers().into_iter().map(place), ",");
        write!(
            f,
            "postgres://{}@{places}/{}",
            quoted(self.role()),
            quoted(self.name())
        )
    }
}

pub(super) fn reason(error: &postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl Database {
    pub(super) fn role(&self) -> &str {
        self.config.get_user().unwrap_or_default()
    }

    pub(super) fn name(&self) -> &str {
        self.config.get_dbname().unwrap_or_else(|| self.role())
    }

    pub(super) fn servers(&self) -> Vec<Server> {
        let (addresses, ports) = (self.config.get_hostaddrs(), self.config.get_ports());
        let server = |(at, host): (usize, &Host)| Server {
            host: addresses.get(at).map_or_else(
                || match host {
                    Host::Tcp(name) => name.clone(),
                    #[cfg(unix)]
                    Host::Unix(folder) => folder.to_string_lossy().into_owned(),
                },
                ToString::to_string,
            ),
            port: ports.get(at).or(ports.first()).copied().unwrap_or(5432),
        };
        self.config
            .get_hosts()
            .iter()
            .enumerate()
            .map(server)
            .collect()
    }

    /// The database of the same name, with none of the URL's other settings.
    pub(super) fn at(&self, server: &Server, role: &str, password: Option<&str>) -> Self {
        let mut config = postgres::Config::new();
        config
            .host(&server.host)
            .port(server.port)
            .dbname(self.name())
            .user(role)
            .connect_timeout(CONNECT_TIMEOUT);
        if let Some(password) = password {
            config.password(password);
        }
        Self {
            config: Box::new(config),
            checks_certificate: false,
            authorities: None,
        }
    }

    pub(super) fn without_tls(mut self) -> Self {
        self.config.ssl_mode(SslMode::Disable);
        self
    }

    pub(super) fn connect(&self) -> Result<postgres::Client> {
        let tls = if self.checks_certificate {
            tls::client(self.authorities.as_deref())?
        } else {
            tls::unauthenticated_client()?
        };
        let connected = self.config.connect(tokio_postgres_rustls::MakeRustlsConnect::new(tls)).and_then(|mut client| {
            // An acknowledged entry must be durable whatever the server's default is, and no plan needs a whole table.
            client.batch_execute(
                "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
                 SET enable_seqscan = off; SET enable_sort = off; SET jit = off; SET plan_cache_mode = force_generic_plan",
            )?;
            Ok(client)
        });
        connected.map_err(|error| self.describe(&error))
    }

    pub(super) fn describe(&self, error: &postgres::Error) -> Error {
        let message = format!("{self}: {}", reason(error));
        match error.code() {
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Error::refused(Code::NotAllowed, message)
                .hint("reading needs the role onus_reader, writing onus_appender, and making the ledger CREATE on the database"),
            Some(code) if code.code().starts_with("28") => Error::not_evaluable(Code::Login, message),
            None if message.ends_with("password missing") => Error::not_evaluable(Code::Login, message).hint("set PGPASSWORD"),
            Some(&SqlState::DISK_FULL) => Error::not_evaluable(Code::DiskFull, message).hint("nothing was written"),
            Some(&SqlState::UNDEFINED_TABLE | &SqlState::DATA_CORRUPTED) => Error::altered(message),
            _ => Error::not_evaluable(Code::Store, message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(url: &str, variables: &[(&str, &str)]) -> Result<Database> {
        let variable = |name: &str| {
            variables
                .iter()
                .find(|known| known.0 == name)
                .map(|known| known.1.to_owned())
        };
        Database::new(Settings::read(url, variable)?)
    }

    #[test]
    fn the_environment_gives_what_the_url_leaves_out() {
        let all = [
            ("PGHOST", "h"),
            ("PGPORT", "7"),
            ("PGUSER", "u"),
            ("PGDATABASE", "d"),
            ("PGSSLMODE", "verify-full"),
        ];
        let database = with("postgres://", &all).unwrap();
        assert_eq!(database.to_string(), "postgres://u@h:7/d");
        assert!(database.checks_certificate && database.config.get_ssl_mode() == SslMode::Require);
        let database = with("postgres://r@a,b/x?sslmode=disable", &all).unwrap();
        assert_eq!(database.to_string(), "postgres://r@a:7,b:7/x");
        assert_eq!(database.config.get_ssl_mode(), SslMode::Disable);
        assert_eq!(
            with("postgres://h", &[("PGSSLCRL", "list")])
                .unwrap_err()
                .code,
            Code::UnsupportedSetting
        );
        assert!(with("postgres://h", &[("PGGSSENCMODE", "disable")]).is_ok());
    }

    #[test]
    fn the_password_file_is_read() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "other:*:*:*:no\nh:5432:*:u:a\\:b\n").unwrap();
        let database = with(
            "postgres://u@h/d",
            &[("PGPASSFILE", file.path().to_str().unwrap())],
        )
        .unwrap();
        assert_eq!(database.config.get_password(), Some(&b"a:b"[..]));
    }

    #[test]
    fn the_shown_url_leads_to_the_same_places() {
        for (url, shown) in [
            (
                "postgres://r:secret@a:1,[::1]/d?sslmode=require",
                "postgres://r@a:1,[::1]:5432/d",
            ),
            (
                "postgres://r%40x@%2Frun%2Fa%20b/d%3F",
                "postgres://r%40x@%2Frun%2Fa%20b:5432/d%3F",
            ),
            (
                "postgres://r@name:1?hostaddr=127.0.0.2",
                "postgres://r@127.0.0.2:1/r",
            ),
        ] {
            for url in [url, shown] {
                assert_eq!(url.parse::<super::Database>().unwrap().to_string(), shown);
            }
        }
    }
}
