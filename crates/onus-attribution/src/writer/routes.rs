//! What the writer answers on each route, and to whom.

use std::sync::Mutex;

use onus_core::entry::Kind;
use onus_core::json::{self, Value, json};
use onus_core::{ActionId, Code, Digest, Error, IngressId, Result};
use onus_http::{Method, Request, Response};
use onus_ledger::protocol::{MOST_BYTES, Route, respond};
use onus_ledger::{Filter, Label, Ledger, RetryKey};
use serde::de::DeserializeOwned;

use super::commit::Committer;
use super::config::Right;
use super::identity::{Caller, Identities};
use super::ledgers::{Ledgers, Purpose};
use super::whoami::{Locations, OwnAction, Whoami};
use crate::composer::Composer;
use crate::entry::Attribution;
use crate::notary::{Notary, Signed};
use crate::request::{ActionRequest, Credentials, IngressRequest, Recorded, check_idempotency_key};
use crate::serving::lock;

const MOST_ACTION_BYTES: usize = 1 << 20;
/// The text of an input may be six times as long in JSON.
const MOST_INGRESS_BYTES: usize = 8 << 20;
/// How far back `last-action` looks.
const MOST_SEARCHED: usize = 100_000;

pub struct Writer {
    pub ledgers: Ledgers,
    pub committer: Committer,
    pub notary: Mutex<Notary>,
    pub composer: Composer,
    pub identities: Identities,
    pub locations: Locations,
    /// Keeps a stored digest of a request from giving away the secrets in it.
    pub pepper: Digest,
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let invalid = |error: &dyn std::error::Error| {
        Error::refused(
            Code::InvalidShape,
            format!("the request is not valid: {error}"),
        )
    };
    let text = str::from_utf8(bytes).map_err(|error| invalid(&error))?;
    serde_json::from_str(&json::text::with_wide_numbers_tagged(text))
        .map_err(|error| invalid(&error))
}

/// The route, if it is open to the caller, and how large the request may be.
fn admit(caller: &Caller, path: &str) -> Result<(Route, usize)> {
    let route: Route = path.strip_prefix("/v1/").unwrap_or_default().parse()?;
    let (any_of, most_bytes): (&[Right], _) = match route {
        Route::Whoami => (Right::ALL, MOST_ACTION_BYTES),
        Route::Read | Route::Checkpoint => (&[Right::Read], MOST_ACTION_BYTES),
        Route::Submit | Route::Import => (&[Right::Append, Right::Witness], MOST_BYTES),
        Route::Redact => (&[Right::Redact], MOST_ACTION_BYTES),
        Route::Action | Route::LastAction => (&[Right::Act, Right::Relay], MOST_ACTION_BYTES),
        Route::Ingress => (&[Right::Ingress, Right::Act], MOST_INGRESS_BYTES),
    };
    caller.needs(any_of).map(|()| (route, most_bytes))
}

fn peppered(pepper: Digest, workload: &str, key: &str, asked: &[u8]) -> RetryKey {
    let key = Digest::of_parts(&[&pepper.0, key.as_bytes()]);
    RetryKey::new(
        format!("{workload} {key}"),
        Digest::of_parts(&[&pepper.0, asked]),
    )
}

impl Writer {
    pub fn checkpoint(&self) -> Result<Signed> {
        self.ledgers.with(Purpose::Checkpoint, |ledger| {
            lock(&self.notary).sign(ledger)
        })
    }

    pub fn answer(&self, mut request: Request) -> Response {
        self.route(&mut request)
            .unwrap_or_else(|error| respond(Err::<(), _>(error)))
    }

    fn route(&self, request: &mut Request) -> Result<Response> {
        let caller = self.identities.caller(&request.peer, request.bearer())?;
        if request.method != Method::POST {
            let message = format!(
                "the writer takes no {}: an entry is never changed",
                request.method
            );
            return Err(Error::refused(Code::AppendOnly, message));
        }
        let (route, most_bytes) = admit(&caller, request.uri.path())?;
        if route != Route::Read {
            caller.workload.spend()?;
        }
        let body = request.body(most_bytes)?;
        Ok(match route {
            Route::Whoami => respond(self.whoami(&caller, &parse(&body)?)),
            Route::Action => respond(self.action(&caller, parse(&body)?)),
            Route::Ingress => respond(self.ingress(&caller, parse(&body)?)),
            Route::LastAction => respond(self.last_action(&caller, &parse(&body)?)),
            Route::Checkpoint => respond(self.checkpoint()),
            Route::Read => respond(
                self.ledgers
                    .with(Purpose::Read, |ledger| ledger.answer_read(&body)),
            ),
            Route::Submit => respond(self.write_as(&caller, |ledger| {
                ledger.answer_submit(&body, caller.may(Right::Witness))
            })),
            Route::Import => respond(self.write_as(&caller, |ledger| ledger.answer_import(&body))),
            Route::Redact => respond(self.write_as(&caller, |ledger| ledger.answer_redact(&body))),
        })
    }

    fn write_as<T>(&self, caller: &Caller, write: impl FnOnce(&Ledger) -> Result<T>) -> Result<T> {
        self.ledgers.with(Purpose::Write, |ledger| {
            write(ledger.act_as(caller.actor.clone()))
        })
    }

    fn retry_key(
        &self,
        caller: &Caller,
        key: Option<&str>,
        asked: &[u8],
    ) -> Result<Option<RetryKey>> {
        let Some(key) = key else { return Ok(None) };
        check_idempotency_key(key)?;
        Ok(Some(peppered(
            self.pepper,
            &caller.workload.name,
            key,
            asked,
        )))
    }

    fn action(&self, caller: &Caller, request: ActionRequest) -> Result<Recorded<ActionId>> {
        let (who, may_declare) = self.identities.attribute(caller, &request.credentials)?;
        let asked = request.asked(who.principal.as_deref());
        let retry_key = self.retry_key(caller, request.idempotency_key.as_deref(), &asked)?;
        let mut event = self.ledgers.with(Purpose::Motive, |ledger| {
            self.composer.action(ledger, request, who, may_declare)
        })?;
        event.actor = Some(caller.actor.clone());
        event.retry_key = retry_key;
        event.is_attested = true;
        let appended = self.committer.commit(event)?;
        Ok(Recorded {
            id: ActionId(appended.key),
            index: appended.index,
            attested: true,
        })
    }

    fn ingress(&self, caller: &Caller, request: IngressRequest) -> Result<Recorded<IngressId>> {
        let attested = caller.may(Right::Ingress);
        let principal = match &request.credentials.token {
            Some(token) if attested => Some(self.identities.delegation(token)?.principal.clone()),
            Some(_) => {
                self.identities
                    .attribute(caller, &request.credentials)?
                    .0
                    .principal
            }
            None => None,
        };
        let asked = request.asked(principal.as_deref());
        let retry_key = self.retry_key(caller, request.idempotency_key.as_deref(), &asked)?;
        let vouched_by = if attested {
            Some(caller.workload.name.clone())
        } else {
            None
        };
        let mut event = self.composer.ingress(request, principal, vouched_by)?;
        event.actor = Some(caller.actor.clone());
        event.retry_key = retry_key;
        event.is_attested = attested;
        let appended = self.committer.commit(event)?;
        Ok(Recorded {
            id: IngressId(appended.key),
            index: appended.index,
            attested,
        })
    }

    fn whoami(&self, caller: &Caller, credentials: &Credentials) -> Result<Whoami> {
        if credentials.token.is_some() || credentials.relayed.is_some() {
            self.identities.attribute(caller, credentials)?;
        }
        Ok(Whoami {
            workload: caller.workload.name.clone(),
            instance: caller.instance.clone(),
            rights: caller.workload.rights.clone(),
            locations: self.locations.with_resolved(),
        })
    }

    /// The newest action of the caller's workload for the token's principal, without the text of any input.
    fn last_action(&self, caller: &Caller, credentials: &Credentials) -> Result<Option<OwnAction>> {
        let (who, _) = self.identities.attribute(caller, credentials)?;
        if who.workload.is_none() {
            return Ok(None);
        }
        let labels = Vec::from_iter(who.principal.clone().map(Label::Principal));
        let filter = Filter {
            kind: Some(Kind::Action),
            labels,
            ..Filter::default()
        };
        let mut own = None;
        let mut searched = 0;
        self.ledgers.with(Purpose::Read, |ledger| {
            ledger.each_entry(&filter, |entry| {
                if let Some(body) = entry.body {
                    let theirs: Attribution = json::from_value(&body)?;
                    if theirs.workload == who.workload && theirs.principal == who.principal {
                        own = Some(OwnAction {
                            leaf: entry.leaf,
                            body: without_excerpt(body),
                        });
                    }
                }
                searched += 1;
                Ok(own.is_none() && searched < MOST_SEARCHED)
            })
        })?;
        Ok(own)
    }
}

/// An action of format 1 or 2 holds the excerpt itself.
fn without_excerpt(mut action: Value) -> Value {
    if let Some(excerpt) = action.pointer_mut("/motivating_input/excerpt") {
        *excerpt = json!("");
    }
    action
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Otherwise a retry that spans an upgrade would be recorded twice.
    #[test]
    fn a_request_is_known_as_stored_ledgers_know_it() {
        let of = |text: &str| Digest::of(("p".repeat(32) + text).as_bytes());
        let stored = RetryKey::new(format!("agent {}", of("k")), of(r#"["user-1","t",null]"#));
        let asked =
            ActionRequest::new("t", Value::Null, Credentials::default()).asked(Some("user-1"));
        assert_eq!(peppered(Digest([b'p'; 32]), "agent", "k", &asked), stored);
    }
}
