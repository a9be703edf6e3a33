//! What the writer answers on each route, and to whom.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use onus_core::entry::Kind;
use onus_core::json::{self, Value, json};
use onus_core::text::clip;
use onus_core::{ActionId, Code, Digest, Error, IngressId, Result};
use onus_http::{HeaderMap, Method, Request, Response, StatusCode};
use onus_ledger::protocol::{MOST_BYTES, Route, respond, status_of};
use onus_ledger::{Filter, Label, Ledger, RetryKey};
use serde::de::DeserializeOwned;

use super::commit::Committer;
use super::config::Right;
use super::health::Metrics;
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
    pub issuers: Vec<String>,
    pub metrics: Arc<Metrics>,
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

fn route_of(path: &str) -> Result<Route> {
    path.strip_prefix("/v1/").unwrap_or_default().parse()
}

/// Leaves an error to the one place that logs and counts it.
fn sound(answer: Result<impl serde::Serialize>) -> Result<Response> {
    answer.map(|value| respond(Ok(value)))
}

/// The route, if it is open to the caller, and how large the request may be.
fn admit(caller: &Caller, path: &str) -> Result<(Route, usize)> {
    let route = route_of(path)?;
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
        let signed = self.ledgers.with(Purpose::Checkpoint, |ledger| {
            lock(&self.notary).sign(ledger)
        });
        self.metrics.note_checkpoint(signed.is_ok());
        signed
    }

    pub fn answer(&self, mut request: Request) -> Response {
        let (started, path) = (Instant::now(), request.uri.path().to_owned());
        let mut caller = None;
        let answered = self.route(&mut request, &mut caller);
        let status = answered.as_ref().map_or_else(status_of, |_| StatusCode::OK);
        self.metrics
            .count(route_of(&path).ok(), status.as_u16(), started.elapsed());
        answered.unwrap_or_else(|error| {
            // `?` writes them quoted and escaped, since a caller chose them.
            let (path, why) = (clip(&path, 100), clip(&error.message, 500));
            let workload = caller
                .as_ref()
                .map_or("unknown", |caller| caller.workload.name.as_str());
            if status.is_server_error() {
                tracing::error!(workload, ?path, code = %error.code, ?why, "failed");
            } else {
                tracing::warn!(workload, ?path, code = %error.code, ?why, "refused");
            }
            respond(Err::<(), _>(error))
        })
    }

    fn entries(&self) -> Result<u64> {
        self.ledgers
            .with(Purpose::Motive, |ledger| Ok(ledger.head()?.size))
    }

    /// Anybody may ask, so it says no more than yes or no.
    fn health(&self) -> Response {
        let is_healthy = self.entries().is_ok() && !self.metrics.cannot_sign();
        let status = if is_healthy {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        Response::json(status, &json!({"healthy": is_healthy}))
    }

    fn route(&self, request: &mut Request, known_as: &mut Option<Arc<Caller>>) -> Result<Response> {
        let is_get = |path: &str| request.method == Method::GET && request.uri.path() == path;
        if is_get("/healthz") {
            return Ok(self.health());
        }
        let caller = self.identities.caller(&request.peer, request.bearer())?;
        *known_as = Some(Arc::clone(&caller));
        if is_get("/metrics") {
            let text = self.metrics.exposition(self.entries()?);
            let response = Response::streamed(StatusCode::OK, HeaderMap::new(), move |stream| {
                stream.write(text.into());
            });
            return Ok(response.with("content-type", "text/plain; version=0.0.4"));
        }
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
        match route {
            Route::Whoami => sound(self.whoami(&caller, &parse(&body)?)),
            Route::Action => sound(self.action(&caller, parse(&body)?)),
            Route::Ingress => sound(self.ingress(&caller, parse(&body)?)),
            Route::LastAction => sound(self.last_action(&caller, &parse(&body)?)),
            Route::Checkpoint => sound(self.checkpoint()),
            Route::Read => sound(
                self.ledgers
                    .with(Purpose::Read, |ledger| ledger.answer_read(&body)),
            ),
            Route::Submit => sound(self.write_as(&caller, |ledger| {
                ledger.answer_submit(&body, caller.may(Right::Witness))
            })),
            Route::Import => sound(self.write_as(&caller, |ledger| ledger.answer_import(&body))),
            Route::Redact => sound(self.write_as(&caller, |ledger| ledger.answer_redact(&body))),
        }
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
        let session = self.identities.session(caller, &request.credentials)?;
        let asked = request.asked(who.principal.as_deref());
        let retry_key = self.retry_key(caller, request.idempotency_key.as_deref(), &asked)?;
        let mut event = self.ledgers.with(Purpose::Motive, |ledger| {
            self.composer
                .action(ledger, request, who, session, may_declare)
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
        let session = self.identities.session(caller, &request.credentials)?;
        let asked = request.asked(principal.as_deref());
        let retry_key = self.retry_key(caller, request.idempotency_key.as_deref(), &asked)?;
        let vouched_by = if attested {
            Some(caller.workload.name.clone())
        } else {
            None
        };
        let mut event = self
            .composer
            .ingress(request, principal, session, vouched_by)?;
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
            issuers: self.issuers.clone(),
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
