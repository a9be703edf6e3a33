//! A PostgreSQL URL, and the connection that it asks for.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use onus_core::{Error, Result};
use onus_http::tls;
use postgres::config::Host;
use postgres::error::SqlState;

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
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut checks_certificate, mut authorities, mut kept) = (false, None, Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sslmode", "verify-full" | "verify-ca")) => {
                    checks_certificate = true;
                    kept.push("sslmode=require");
                }
                Some(("sslrootcert", path)) => {
                    checks_certificate = true;
                    authorities = (path != "system").then(|| path.replace("%2F", "/").replace("%20", " ").into());
                }
                _ => kept.push(parameter),
            }
        }
        let invalid = |error| Error::usage(format!("the PostgreSQL URL is not valid: {}", reason(&error)));
        let mut config: postgres::Config = format!("{base}?{}", kept.join("&")).parse().map_err(invalid)?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if let (None, Ok(user)) = (config.get_user(), std::env::var("PGUSER")) {
            config.user(&user);
        }
        if config.get_hosts().is_empty() {
            config.host(&std::env::var("PGHOST").unwrap_or_else(|_| "/var/run/postgresql".to_owned()));
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(10));
        }
        Ok(Self { config: Box::new(config), checks_certificate, authorities })
    }
}

/// A URL that names the same database and role, without the password.
impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) if name.contains(':') => format!("[{name}]"),
            Some(Host::Tcp(name)) => name.clone(),
            #[cfg(unix)]
            Some(Host::Unix(folder)) => folder.to_string_lossy().replace('/', "%2F"),
            None => String::new(),
        };
        let user = self.config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let port = self.config.get_ports().first().unwrap_or(&5432);
        write!(f, "postgres://{user}{host}:{port}/{}", self.config.get_dbname().unwrap_or_default())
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
    /// The same database, as the role that this process's user gets by default.
    #[must_use]
    pub fn as_own_role(&self) -> Self {
        let mut own = self.clone();
        own.config.user(&std::env::var("PGUSER").ok().or_else(|| whoami::username().ok()).unwrap_or_default());
        own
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
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Error::refused("not-allowed", message)
                .hint("reading needs the role onus_reader, writing onus_appender, and making the ledger CREATE on the database"),
            Some(code) if code.code().starts_with("28") => Error::not_evaluable("login", message),
            None if message.ends_with("password missing") => Error::not_evaluable("login", message).hint("set PGPASSWORD"),
            Some(&SqlState::DISK_FULL) => Error::not_evaluable("disk-full", message).hint("nothing was written"),
            Some(&SqlState::UNDEFINED_TABLE | &SqlState::DATA_CORRUPTED) => Error::altered(message),
            _ => Error::not_evaluable("store", message),
        }
    }
}
