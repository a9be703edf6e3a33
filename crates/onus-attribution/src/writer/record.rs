//! The two routes that an agent's work goes through: an action, and an input.

use onus_core::{ActionId, Digest, Error, IngressId, Result};
use onus_http::Responder;
use onus_ledger::protocol::{Route, respond};
use onus_ledger::{Appended, Once};

use super::commit::{Committer, Draft};
use super::identity::{Caller, Spent};
use super::ledgers::Job;
use super::{Pace, Right, Writer, parse};
use crate::canonical::Canonical;
use crate::request::{ActionRequest, IngressRequest, Recorded};

const MOST_KEY_BYTES: usize = 200;

fn peppered(pepper: Digest, workload: &str, key: &str, asked: &impl Canonical) -> Once {
    let key = Digest::of_parts(&[&pepper.0, key.as_bytes()]).hex();
    Once::new([workload.as_bytes(), b" ", &key].concat(), asked.digest_after(&pepper.0))
}

impl Writer {
    /// `route` is one of the two.
    pub(super) fn draft(&self, route: Route, caller: &Caller, body: &[u8], pace: Pace) -> Result<Draft> {
        let tagged = str::from_utf8(body).map(onus_core::json::text::with_wide_numbers_tagged);
        let body = tagged.as_ref().map_or(body, |text| text.as_bytes());
        let mut draft = match route {
            Route::Action => {
                let usual = str::from_utf8(body).ok().and_then(ActionRequest::without_claims);
                self.action(caller, usual.map_or_else(|| parse(body), Ok)?, pace)?
            }
            _ => self.ingress(caller, parse(body)?, pace)?,
        };
        draft.event.actor = Some(caller.actor.clone());
        Ok(draft)
    }

    /// A retry may bring a renewed token, so only the principal is part of what must be the same.
    fn once(&self, caller: &Caller, key: Option<&str>, asked: &impl Canonical) -> Result<Option<Once>> {
        match key {
            Some(key) if key.is_empty() || key.len() > MOST_KEY_BYTES || key.contains(char::is_control) => {
                Err(Error::usage(format!("an idempotency key is 1 to {MOST_KEY_BYTES} bytes of text")))
            }
            _ => Ok(key.map(|key| peppered(self.pepper, &caller.workload.name, key, asked))),
        }
    }

    fn action(&self, caller: &Caller, request: ActionRequest, pace: Pace) -> Result<Draft> {
        let (who, may_declare) = self.identities.attribute(caller, &request.credentials, pace)?;
        let asked = (&who.principal, &request.tool, &request.arguments);
        let once = self.once(caller, request.idempotency_key.as_deref(), &asked)?;
        let era = (pace == Pace::AtOnce).then(|| self.scribe.inputs.position().1);
        let mut event = match pace {
            Pace::AtOnce => self.scribe.action(None, request, who, may_declare)?,
            Pace::Patient => {
                self.ledgers.with(Job::Motive, |ledger| self.scribe.action(Some(ledger), request, who, may_declare))?
            }
        };
        (event.once, event.is_attested) = (once, true);
        Ok(Draft { event, input: None, era })
    }

    fn ingress(&self, caller: &Caller, request: IngressRequest, pace: Pace) -> Result<Draft> {
        let vouched_by = caller.may(Right::Ingress).then(|| caller.workload.name.clone());
        let principal = match &request.credentials.token {
            Some(token) if vouched_by.is_some() => Some(self.identities.delegation(token, pace)?.principal.clone()),
            Some(_) => self.identities.attribute(caller, &request.credentials, pace)?.0.principal,
            None => None,
        };
        let asked = (&principal, &request.origin, &request.text);
        let once = self.once(caller, request.idempotency_key.as_deref(), &asked)?;
        let is_attested = vouched_by.is_some();
        let (mut event, input) = self.scribe.ingress(request, principal, vouched_by)?;
        (event.once, event.is_attested) = (once, is_attested);
        Ok(Draft { event, input: Some(input.into()), era: None })
    }
}

pub(super) fn commit(committer: &Committer, draft: Draft, spent: Option<Spent>, caller: Responder) {
    let (attested, is_ingress) = (draft.event.is_attested, draft.input.is_some());
    committer.commit(draft, move |appended| {
        spent.into_iter().for_each(Spent::keep);
        caller.send(match is_ingress {
            true => respond(appended.map(|Appended { index, key }| Recorded { id: IngressId(key), index, attested })),
            false => respond(appended.map(|Appended { index, key }| Recorded { id: ActionId(key), index, attested })),
        });
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Otherwise a retry that spans an upgrade would be recorded twice.
    #[test]
    fn a_request_is_known_as_stored_ledgers_know_it() {
        let pepper = Digest([b'p'; 32]);
        let of = |text: &str| Digest::of(("p".repeat(32) + text).as_bytes());
        let stored = Once::new(format!("agent {}", of("k")), of(r#"["user-1","t",null]"#));
        assert_eq!(peppered(pepper, "agent", "k", &(Some("user-1"), "t", None::<bool>)), stored);
    }
}
