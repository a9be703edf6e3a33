//! Tries to amend the log as a database role, in transactions that are always rolled back.

use onus_core::{Code, Error, Result};
use postgres::error::SqlState;

use super::Database;
use super::database::reason;
use super::logins::Logins;

/// What refused an attempt, or else the login with which it would have succeeded.
pub type Refusal = std::result::Result<String, Database>;

/// Nothing can be tried on a standby.
const STANDBY: Code = Code::ReadOnly;

onus_core::words! {
    pub enum Tampering { Append = "append", Overwrite = "overwrite", Delete = "delete", Reorder = "reorder" }
}

impl Tampering {
    fn statements(self) -> &'static [&'static str] {
        match self {
            Self::Append => &[
                "INSERT INTO onus.entries (idx, leaf, nodes, key, topic) SELECT size, '', '', '', '' FROM onus.head",
                "INSERT INTO onus.entries (idx, leaf, nodes, key, topic) VALUES (0, '', '', '', '') ON CONFLICT DO NOTHING",
                "INSERT INTO onus.labels SELECT '', 0 WHERE false",
                "INSERT INTO onus.retry_keys SELECT '', '', 0, 0 WHERE false",
                "CREATE TEMP TABLE onus_drill (idx bigint); \
                 CREATE TRIGGER grow AFTER INSERT ON onus_drill REFERENCING NEW TABLE AS added EXECUTE FUNCTION onus.grow(); \
                 INSERT INTO onus_drill SELECT size FROM onus.head",
            ],
            Self::Overwrite => &[
                "UPDATE onus.entries SET leaf = leaf WHERE idx = 0",
                "UPDATE onus.entries SET body = 'x' WHERE idx = 0",
                "UPDATE onus.head SET size = size",
                "UPDATE onus.head SET format = format",
            ],
            Self::Delete => &[
                "DELETE FROM onus.entries WHERE idx = 0",
                "UPDATE onus.head SET size = size - 1",
                "TRUNCATE onus.entries",
                "ALTER SCHEMA onus RENAME TO onus_drill",
            ],
            Self::Reorder => &["UPDATE onus.entries SET idx = -1 WHERE idx = 0"],
        }
    }
}

impl Database {
    /// Tries every login that this user has at hand. A server that cannot be reached might let it in.
    pub fn refusal_at_every_login(&self, tampering: Tampering) -> Result<Refusal> {
        let (mut refusals, mut untried) = (Vec::new(), None);
        for Logins { named, guessed } in self.logins() {
            let (before, mut standby) = (refusals.len(), None);
            for login in named {
                match login.refusal_of(tampering) {
                    Ok(Ok(refusal)) => refusals.push(refusal),
                    Ok(open) => return Ok(open),
                    Err(error) if error.code == STANDBY => standby = Some(error),
                    Err(error) => untried = Some(error),
                }
            }
            for login in guessed {
                // Most guesses lead nowhere. One that is let in must be tried to the end.
                match login
                    .connect()
                    .map(|client| login.refusal_to(client, tampering))
                {
                    Ok(Ok(Err(open))) => return Ok(Err(open)),
                    Ok(Err(error)) if error.code != STANDBY => untried = Some(error),
                    _ => {}
                }
            }
            untried = untried.or(standby.filter(|_| refusals.len() == before));
        }
        refusals.dedup();
        untried.map_or_else(|| Ok(Ok(refusals.join("; "))), Err)
    }

    /// Tries this login alone.
    pub fn refusal_of(&self, tampering: Tampering) -> Result<Refusal> {
        match self.connect() {
            Err(error) if [Code::Login, Code::NotAllowed].contains(&error.code) => {
                Ok(Ok(error.message))
            }
            other => self.refusal_to(other?, tampering),
        }
    }

    fn refusal_to(&self, mut client: postgres::Client, tampering: Tampering) -> Result<Refusal> {
        if client
            .query_one("SELECT pg_is_in_recovery()", &[])
            .map_err(|error| self.describe(&error))?
            .get(0)
        {
            return Err(Error::not_evaluable(
                STANDBY,
                format!("{self} is a standby, where nothing can be tried"),
            ));
        }
        // A role that does not inherit another's rights can still become it.
        let roles = "SELECT format('SET LOCAL ROLE %I;', rolname), r.oid = datdba,
                rolname IN ('pg_write_server_files', 'pg_execute_server_program')
                OR rolcreaterole AND current_setting('server_version_num')::int < 160000
            FROM pg_roles r, pg_database WHERE datname = current_database() AND pg_has_role(r.oid, 'MEMBER')";
        let roles = client
            .query(roles, &[])
            .map_err(|error| self.describe(&error))?;
        // These cannot be tried in a transaction: dropping the database, and writing its files. Before version 16, a
        // role that may create roles may also join those that write files.
        if roles
            .iter()
            .any(|role| role.get(2) || (matches!(tampering, Tampering::Delete) && role.get(1)))
        {
            return Ok(Err(self.clone()));
        }
        let roles = std::iter::once("").chain(roles.iter().map(|role| role.get(0)));
        let mut refusal = None;
        for (role, statement) in roles.flat_map(|role| {
            tampering
                .statements()
                .iter()
                .map(move |statement| (role, statement))
        }) {
            // An owner can switch the triggers off first, and a superuser can skip them.
            for first in [
                "",
                "ALTER TABLE onus.entries DISABLE TRIGGER USER;",
                "SET LOCAL session_replication_role = replica;",
            ] {
                let tried = client.batch_execute(&format!(
                    "BEGIN READ WRITE; SET LOCAL lock_timeout = '2s'; {role} {first} {statement}"
                ));
                client
                    .batch_execute("ROLLBACK")
                    .map_err(|error| self.describe(&error))?;
                match tried {
                    Ok(()) => return Ok(Err(self.clone())),
                    // It had the right, and met a constraint: most often a writer took that place first.
                    Err(error)
                        if error
                            .code()
                            .is_some_and(|state| state.code().starts_with("23")) =>
                    {
                        return Ok(Err(self.clone()));
                    }
                    Err(error)
                        if matches!(
                            error.code(),
                            Some(&SqlState::INSUFFICIENT_PRIVILEGE | &SqlState::RAISE_EXCEPTION)
                        ) =>
                    {
                        refusal = refusal.or_else(|| Some(format!("{self}: {}", reason(&error))));
                    }
                    Err(error) => return Err(self.describe(&error)),
                }
            }
        }
        Ok(refusal.ok_or_else(|| self.clone()))
    }
}
