use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use onus_core::{Error, Result};

/// Where a server is: `unix:PATH`, or an `http` or `https` URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    Unix(PathBuf),
    Url {
        is_secure: bool,
        host: String,
        port: u16,
        authority: String,
        path: String,
    },
}

impl Address {
    pub fn path(&self) -> &str {
        match self {
            Self::Unix(_) => "/",
            Self::Url { path, .. } => path,
        }
    }

    pub fn authority(&self) -> &str {
        match self {
            Self::Unix(_) => "localhost",
            Self::Url { authority, .. } => authority,
        }
    }

    /// Whether nobody on a network can read what is sent there.
    pub fn is_private(&self) -> bool {
        match self {
            Self::Url {
                is_secure: false,
                host,
                ..
            } => {
                host == "localhost"
                    || host
                        .parse()
                        .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
            }
            _ => true,
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(path) = text
            .strip_prefix("unix://")
            .or_else(|| text.strip_prefix("unix:"))
        {
            return Ok(Self::Unix(path.into()));
        }
        let invalid =
            || Error::usage("expected unix:SOCKET, or an http or https URL without a user name");
        let uri: hyper::Uri = text.parse().map_err(|_| invalid())?;
        let is_secure = match uri.scheme_str() {
            Some("https") => true,
            Some("http") => false,
            _ => return Err(invalid()),
        };
        let authority = uri
            .authority()
            .filter(|authority| !authority.as_str().contains('@'))
            .ok_or_else(invalid)?;
        Ok(Self::Url {
            is_secure,
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port: authority
                .port_u16()
                .unwrap_or(if is_secure { 443 } else { 80 }),
            authority: authority.to_string(),
            path: uri.query().map_or_else(
                || uri.path().to_owned(),
                |query| format!("{}?{query}", uri.path()),
            ),
        })
    }
}

/// Without the query, which may hold a key.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Url {
                is_secure,
                authority,
                path,
                ..
            } => {
                let path = path
                    .split('?')
                    .next()
                    .unwrap_or_default()
                    .trim_end_matches('/');
                write!(
                    f,
                    "http{}://{authority}{path}",
                    if *is_secure { "s" } else { "" }
                )
            }
        }
    }
}
