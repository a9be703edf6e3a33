//! The ways in which this process's user might log in to a database that another has named.

use std::net::IpAddr;
use std::path::PathBuf;

use super::database::{DEFAULT_SOCKET_FOLDER, Database, Server};

/// All that one role might try.
pub struct Logins {
    /// At each of the database's servers.
    pub named: Vec<Database>,
    /// Without TLS, and at the other sockets of a server on this machine. A server has other rules for these, if it
    /// is there at all. They have no password, since anyone might be listening.
    pub guessed: Vec<Database>,
}

/// A line of libpq's password file: host, port, database, role and password.
type Saved = [String; 5];

fn saved_in(text: &str) -> Vec<Saved> {
    let read = |line: &str| {
        let (mut fields, mut letters) = (vec![String::new()], line.chars());
        while let Some(letter) = letters.next() {
            match letter {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.push(letters.next().unwrap_or('\\')),
                _ => fields.last_mut()?.push(letter),
            }
        }
        fields.first_chunk().cloned()
    };
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(read)
        .collect()
}

fn saved_passwords() -> Vec<Saved> {
    let usual = match cfg!(windows) {
        true => std::env::var_os("APPDATA")
            .map(|folder| PathBuf::from(folder).join("postgresql/pgpass.conf")),
        false => std::env::home_dir().map(|home| home.join(".pgpass")),
    };
    let files = std::env::var_os("PGPASSFILE")
        .map(PathBuf::from)
        .into_iter()
        .chain(usual);
    files
        .flat_map(|file| {
            saved_in(&String::from_utf8_lossy(
                &std::fs::read(file).unwrap_or_default(),
            ))
        })
        .collect()
}

fn is_here(host: &str) -> bool {
    host == "localhost"
        || host.starts_with('/')
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

impl Database {
    /// For its own role, this user's, and each that the user's password file has for it.
    pub(super) fn logins(&self) -> Vec<Logins> {
        let servers = self.servers();
        let is_for_it = |[host, port, name, ..]: &Saved| {
            let fits = |pattern: &str, value: &str| pattern == "*" || pattern == value;
            let is_at = |server: &Server| {
                (fits(host, &server.host) || (is_here(host) && is_here(&server.host)))
                    && fits(port, &server.port.to_string())
            };
            fits(name, self.name()) && servers.iter().any(is_at)
        };
        let usual: Vec<_> = [
            Some(self.role().to_owned()),
            std::env::var("PGUSER").ok(),
            whoami::username().ok(),
        ]
        .into_iter()
        .flatten()
        .filter(|role| !role.is_empty())
        .collect();
        let mut roles: Vec<_> = usual
            .iter()
            .map(|role| (role.clone(), std::env::var("PGPASSWORD").ok()))
            .collect();
        for [.., role, password] in saved_passwords().into_iter().filter(is_for_it) {
            let meant = if role == "*" {
                &usual
            } else {
                std::slice::from_ref(&role)
            };
            roles.extend(
                meant
                    .iter()
                    .map(|role| (role.clone(), Some(password.clone()))),
            );
        }
        let mut seen = std::collections::HashSet::new();
        roles.retain(|role| seen.insert(role.clone()));

        let others = servers
            .iter()
            .filter(|server| is_here(&server.host))
            .flat_map(|&Server { port, .. }| {
                [DEFAULT_SOCKET_FOLDER, "/tmp", "127.0.0.1", "::1"].map(|host| Server {
                    host: host.to_owned(),
                    port,
                })
            });
        let others: Vec<_> = others.filter(|other| !servers.contains(other)).collect();
        let logins = |(role, password): (String, Option<String>)| {
            let named = servers
                .iter()
                .map(|server| self.at(server, &role, password.as_deref()));
            let guess = |server| self.at(server, &role, None);
            let in_the_clear = servers
                .iter()
                .chain(&others)
                .map(guess)
                .map(Self::without_tls);
            Logins {
                named: named.collect(),
                guessed: others.iter().map(guess).chain(in_the_clear).collect(),
            }
        };
        roles.into_iter().map(logins).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_password_file_is_read_as_libpq_reads_it() {
        let text = "#h:1:d:r:p\r\n\\:\\:1:*:d:r:a\\:b\\\\c:more\r\nshort:1:d\n";
        assert_eq!(super::saved_in(text), [["::1", "*", "d", "r", "a:b\\c"]]);
    }
}
