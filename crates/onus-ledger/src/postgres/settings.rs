//! The settings of a connection as libpq takes them: from the URL, and failing that from the environment.

use std::collections::BTreeMap;
use std::path::PathBuf;

use onus_core::{Code, Error, Result, regex};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// libpq's variables, each with its key in a URL.
const VARIABLES: [(&str, &str); 30] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGPASSFILE", "passfile"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGSSLMODE", "sslmode"),
    ("PGREQUIRESSL", "requiressl"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
    ("PGSERVICE", "service"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLSNI", "sslsni"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGMINPROTOCOLVERSION", "min_protocol_version"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
];

/// What onus cannot do, each with the values that ask for nothing more than it does anyway.
const NOT_HONOURED: [(&str, &[&str]); 13] = [
    ("service", &[]),
    ("sslcert", &[]),
    ("sslkey", &[]),
    ("sslcertmode", &["allow", "disable"]),
    ("sslcrl", &[]),
    ("sslcrldir", &[]),
    ("sslsni", &["1"]),
    ("gssencmode", &["disable", "prefer"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
    ("min_protocol_version", &["3.0"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("ssl_max_protocol_version", &["TLSv1.3"]),
];

pub struct Settings(BTreeMap<String, String>);

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn in_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name)).filter(|path| path.is_file())
}

impl Settings {
    pub fn read(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let invalid = || {
            Error::usage("the PostgreSQL URL is not valid")
                .hint("write postgres://USER@HOST:PORT/DATABASE?KEY=VALUE")
        };
        let parts = regex!(
            r"^postgres(?:ql)?://(?:([^:@/]*)(?::([^@?]*))?@)?([^/?]*)(?:/([^?]*))?(?:\?(.*))?$"
        );
        let parts = parts.captures(url).ok_or_else(invalid)?;
        let part = |group: usize| parts.get(group).map_or("", |part| part.as_str());
        let (mut hosts, mut ports) = (Vec::new(), Vec::new());
        for server in part(3).split(',') {
            let server = regex!(r"^(?:\[([^\]]*)\]|([^:]*)):?(\d*)$")
                .captures(server)
                .ok_or_else(invalid)?;
            let (_, [host, port]) = server.extract();
            hosts.push(host);
            ports.push(port);
        }
        let (hosts, ports) = (
            hosts.join(","),
            if ports.concat().is_empty() {
                String::new()
            } else {
                ports.join(",")
            },
        );
        let mut given = vec![
            ("user", part(1)),
            ("password", part(2)),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", part(4)),
        ];
        for parameter in part(5).split('&').filter(|parameter| !parameter.is_empty()) {
            given.push(parameter.split_once('=').ok_or_else(invalid)?);
        }
        let from_environment = VARIABLES
            .iter()
            .filter_map(|&(name, key)| Some((key.to_owned(), variable(name)?)));
        let from_url = given
            .into_iter()
            .map(|(key, value)| (decoded(key), decoded(value)));
        let mut settings = Self(
            from_environment
                .chain(from_url)
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        );
        for (key, harmless) in NOT_HONOURED {
            if settings
                .take(key)
                .is_some_and(|value| !harmless.contains(&value.as_str()))
            {
                let name = VARIABLES
                    .iter()
                    .find(|variable| variable.1 == key)
                    .map_or("", |variable| variable.0);
                let why =
                    format!("onus cannot honour `{key}` ({name}), and does not connect without it");
                return Err(Error::refused(Code::UnsupportedSetting, why).hint("unset it for onus"));
            }
        }
        Ok(settings)
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    pub fn or_insert(&mut self, key: &str, value: impl FnOnce() -> String) -> &str {
        self.0.entry(key.to_owned()).or_insert_with(value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Takes libpq's `sslmode` apart: leaves whether TLS is used, and returns whether the certificate is checked and against
    /// which file. Without one it is the system's authorities.
    pub fn take_verification(&mut self) -> Result<(bool, Option<PathBuf>)> {
        let (named, is_required) = (
            self.take("sslrootcert"),
            self.take("requiressl").is_some_and(|value| value == "1"),
        );
        let is_system = named.as_deref() == Some("system");
        let usual = if is_system {
            "verify-full"
        } else if is_required {
            "require"
        } else {
            "prefer"
        };
        let mode = self.take("sslmode").unwrap_or_else(|| usual.to_owned());
        let authorities = named
            .map(PathBuf::from)
            .or_else(|| in_home(".postgresql/root.crt"))
            .filter(|_| !is_system);
        let (used, is_checked) = match mode.as_str() {
            "verify-full" | "verify-ca" => ("require", true),
            _ if is_system => {
                return Err(Error::usage(
                    "`sslrootcert=system` needs `sslmode=verify-full`",
                ));
            }
            "allow" | "prefer" => ("prefer", authorities.is_some()),
            other => (other, authorities.is_some() && other != "disable"),
        };
        // Nothing crosses a network on a socket, and libpq uses no TLS there.
        let is_local = !self.has("hostaddr")
            && self
                .0
                .get("host")
                .is_some_and(|hosts| hosts.split(',').all(|host| host.starts_with('/')));
        self.0.insert(
            "sslmode".to_owned(),
            if is_local { "disable" } else { used }.to_owned(),
        );
        Ok((is_checked && !is_local, authorities))
    }

    /// The password of the first line of the password file that fits the host, port, database and user.
    pub fn password_in(file: Option<String>, wanted: [&str; 4]) -> Option<String> {
        let file = file.map(PathBuf::from).or_else(|| in_home(".pgpass"))?;
        // libpq ignores a file that others can read.
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file.metadata().ok()?) & 0o077 != 0 {
            return None;
        }
        let fields = regex!(
            r"^((?:[^:\\]|\\.)*):((?:[^:\\]|\\.)*):((?:[^:\\]|\\.)*):((?:[^:\\]|\\.)*):((?:[^:\\]|\\.)*)"
        );
        let unescaped = |text: &str| regex!(r"\\(.)").replace_all(text, "$1").into_owned();
        std::fs::read_to_string(file)
            .ok()?
            .lines()
            .filter_map(|line| fields.captures(line))
            .find_map(|line| {
                let (_, [listed @ .., password]) = line.extract::<5>();
                listed
                    .iter()
                    .zip(wanted)
                    .all(|(listed, wanted)| *listed == "*" || unescaped(listed) == wanted)
                    .then(|| unescaped(password))
            })
    }

    /// In the form that the driver reads, which takes one host to a parameter.
    pub fn as_url(&self) -> String {
        let mut url = "postgres://?".to_owned();
        for (key, value) in &self.0 {
            for value in value.split(|c| c == ',' && key == "host") {
                let [key, value] =
                    [key.as_str(), value].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
                url += &format!("{key}={value}&");
            }
        }
        url.trim_end_matches('&').to_owned()
    }
}
