//! Makes an entry of a request and of what is established about its caller. The writer and an embedded ledger share it.

use std::collections::BTreeMap;

use onus_core::entry::Kind;
use onus_core::json::{self, Object, Value, json};
use onus_core::text::clip;
use onus_core::{Code, Digest, Error, IngressId, Result};
use onus_ledger::{Event, Ledger, random_hex};

use crate::abridge::{abridge, cut};
use crate::entry::{
    Action, Attribution, EXCERPT_BYTES, Excerpt, Ingress, Link, Motive, Session, Source, USER_TRUST,
};
use crate::inputs::{Input, Inputs};
use crate::motive::{self, Derived, derive};
use crate::parts::{echoes_of, parts_with_secrets};
use crate::request::{ActionRequest, Call, IngressRequest, MOST_TEXT_BYTES};
use crate::scrub::{Rules, Scrubber};

#[derive(Default)]
pub struct Composer {
    rules: Rules,
    trust: BTreeMap<String, u8>,
    inputs: Inputs,
}

fn salt() -> Result<String> {
    random_hex::<16>()
}

/// Moves the excerpt out of the action, so that it can be erased with its input while the action stays.
fn set_excerpt_apart(motive: &mut Motive) -> Result<Vec<u8>> {
    let blob = json::canonical(&Excerpt {
        excerpt: std::mem::take(&mut motive.source.excerpt),
        salt: salt()?,
    });
    motive.excerpt_blob = Some(Digest::of(&blob));
    Ok(blob)
}

/// Claims are kept apart, so that an agent cannot crowd out what a trusted identity recorded.
pub(crate) fn scope(principal: Option<&str>, session: Option<&str>, is_vouched: bool) -> Digest {
    json::digest(&(
        is_vouched,
        principal,
        if principal.is_none() { session } else { None },
    ))
}

/// Where the inputs of one principal, or of one session without a principal, are found.
struct Scopes {
    vouched: Option<Digest>,
    claimed: Digest,
}

fn declared(
    ledger: &Ledger,
    id: IngressId,
    scopes: &Scopes,
    call: &motive::Call,
) -> Result<Motive> {
    let is_own =
        |input: &Input| input.scope == scopes.claimed || Some(input.scope) == scopes.vouched;
    let input = Inputs::get(ledger, id)?.filter(is_own).ok_or_else(|| {
        Error::refused(
            Code::DanglingLink,
            format!("{} is no input of this principal or session", id.short()),
        )
    })?;
    let held = call
        .parts
        .iter()
        .filter(|part| input.readings.hold(&part.sought));
    Ok(input.as_motive(Link::Declared, held.collect()))
}

fn name(what: &str, text: &str, scrubber: &Scrubber<'_>) -> Result<String> {
    match text.trim() {
        "" => Err(Error::usage(format!("the {what} is empty"))),
        text => Ok(clip(&scrubber.shown(text), 512)),
    }
}

fn kept_claims(claims: Object, scrubber: &mut Scrubber<'_>) -> Object {
    if claims.is_empty() {
        claims
    } else {
        json::to_object(&scrubber.value(abridge(claims.into())))
    }
}

impl Composer {
    pub fn new(rules: Rules, trust: BTreeMap<String, u8>) -> Self {
        Self {
            rules,
            trust,
            ..Self::default()
        }
    }

    /// With `may_declare`, the caller's word for the motive is taken.
    pub fn action(
        &self,
        ledger: &Ledger,
        mut request: ActionRequest,
        who: Attribution,
        session: Session,
        may_declare: bool,
    ) -> Result<Event> {
        let salt = salt()?;
        let mut scrubber = self.rules.scrubber(&salt);
        let sent = abridge(request.arguments);
        let arguments_sha256 = scrubber.digest(&sent);
        let arguments = scrubber.value(sent.clone());
        let tool = name("tool's name", &request.tool, &scrubber)?;
        let call = motive::Call::new(&tool, &arguments, parts_with_secrets(&sent, &arguments));
        let session = self.kept_session(session);
        let scope = |is_vouched| scope(who.principal.as_deref(), session.id.as_deref(), is_vouched);
        // With neither a principal nor a session, inputs that others vouched for have nothing to do with this caller.
        let vouched = (who.principal.is_some() || session.id.is_some()).then(|| scope(true));
        let scopes = Scopes {
            vouched,
            claimed: scope(false),
        };

        let Derived {
            motive: mut motivating_input,
            mut trace,
        } = self.derived(ledger, &call, &scopes, &session)?;
        match request.motivated_by {
            Some(id) if may_declare => {
                motivating_input = Some(declared(ledger, id, &scopes, &call)?);
                trace.candidates.clear();
                trace.also_in.retain(|other| *other != id);
            }
            Some(id) => drop(request.claims.insert("motivated_by".to_owned(), json!(id))),
            None => {}
        }
        let server = request
            .server
            .map(|server| name("server's name", &server, &scrubber))
            .transpose()?;
        let claims = kept_claims(request.claims, &mut scrubber);
        let excerpt = motivating_input
            .as_mut()
            .map(set_excerpt_apart)
            .transpose()?;
        let action = Action {
            who,
            tool,
            server,
            session,
            arguments,
            arguments_sha256,
            salt,
            motivating_input,
            trace,
            claims,
        };
        let mut event = Event::new(Kind::Action, &action)?;
        event.blob = excerpt;
        Ok(event)
    }

    /// One that looks like a secret is kept as its digest, so that sessions stay apart.
    fn kept_session(&self, session: Session) -> Session {
        let kept = |id: String| match self.rules.scrubber("").text(&id) == id {
            true => clip(&id, 200),
            false => format!("sha256:{}", Digest::of(id.as_bytes())),
        };
        Session {
            id: session.id.map(kept),
            ..session
        }
    }

    fn derived(
        &self,
        ledger: &Ledger,
        call: &motive::Call,
        scopes: &Scopes,
        session: &Session,
    ) -> Result<Derived> {
        let vouched = scopes
            .vouched
            .map(|scope| self.inputs.recent(ledger, scope))
            .transpose()?
            .unwrap_or_default();
        let claimed = self.inputs.recent(ledger, scopes.claimed)?;
        // A session that is merely claimed leaves out the user's other conversations, and nothing less trusted.
        let counts = |input: &&Input| {
            let is_believed = session.is_vouched() && input.session.is_vouched();
            !session.is_other_than(&input.session)
                || (!is_believed && input.source.trust < USER_TRUST)
        };
        let [witnessed, claims] = [&vouched, &claimed].map(|recent| {
            let oldest_first = recent.newest_first.iter().rev().map(AsRef::as_ref);
            oldest_first
                .filter(counts)
                .map(|input| (input, input.source.trust))
                .collect::<Vec<_>>()
        });
        let mut derived = derive(
            call,
            if witnessed.is_empty() {
                &claims
            } else {
                &witnessed
            },
        );
        // What the agent recorded itself names no motive beside what was vouched for. It does take away one that is more
        // trusted, or a page that only a hook has seen would put the blame on the user.
        if !witnessed.is_empty() && !claims.is_empty() {
            let is_low = |motive: &Motive| motive.source.trust == 0;
            let mut all: Vec<_> = witnessed
                .iter()
                .copied()
                .chain(claims.iter().map(|(input, _)| (*input, 0)))
                .collect();
            all.sort_by_key(|(input, _)| input.index);
            let with_claims = derive(call, &all);
            let id = |derived: &Derived| derived.motive.as_ref().map(|motive| motive.ingress);
            if derived.motive.as_ref().is_some_and(is_low) {
                derived.trace.read_before = with_claims.trace.read_before;
            } else if id(&with_claims) == id(&derived) {
                derived = with_claims;
            } else {
                derived = with_claims.withheld();
            }
        }
        let is_of_other_session = |motive: &Motive| {
            let mut inputs = witnessed.iter().chain(&claims);
            inputs.any(|(input, _)| {
                input.id == motive.ingress && session.is_other_than(&input.session)
            })
        };
        if derived.motive.as_ref().is_some_and(is_of_other_session) {
            derived = derived.withheld();
        }
        derived.trace.older_inputs_unread = vouched.is_cut || claimed.is_cut;
        Ok(derived)
    }

    /// `principal` is that of a verified token.
    pub fn ingress(
        &self,
        mut request: IngressRequest,
        principal: Option<String>,
        session: Session,
        vouched_by: Option<String>,
    ) -> Result<Event> {
        let salt = salt()?;
        let mut scrubber = self.rules.scrubber(&salt);
        let result_of = request.answers.as_ref().and_then(|call| call.action);
        let call = request.answers.map(|call| Call {
            arguments: scrubber.value(abridge(call.arguments)),
            ..call
        });
        let echoes = call
            .as_ref()
            .map(|call| echoes_of(&scrubber.shown(&call.tool), &call.arguments));
        let call = call.map(
            |Call {
                 tool,
                 arguments,
                 linked,
                 ..
             }| match linked {
                Some(uri) => format!(
                    "{}, which names {uri}",
                    clip(&format!("{tool}({arguments})"), 100)
                ),
                None => format!("{tool}({arguments})"),
            },
        );
        let text = scrubber.text(cut(&request.text, MOST_TEXT_BYTES));
        // With the rest of the text at hand, a digest of the whole would let a short secret be guessed.
        let had_secrets = text != cut(&request.text, MOST_TEXT_BYTES);
        // A text that reaches the limit was cut, here or by the caller.
        let is_partial = request.is_partial
            || had_secrets
            || request.text.len() > MOST_TEXT_BYTES - char::MAX.len_utf8();
        let sha256 = request
            .sha256
            .filter(|_| !had_secrets)
            .unwrap_or_else(|| Digest::of(text.as_bytes()));
        let reference = request
            .reference
            .or(call)
            .unwrap_or_else(|| format!("sha256:{}", sha256.short()));
        let origin = name("origin", &request.origin, &scrubber)?;

        let named = request
            .principal
            .take_if(|_| vouched_by.is_some() && principal.is_none());
        request.claims.extend(
            request
                .principal
                .map(|claimed| ("principal".to_owned(), Value::from(claimed))),
        );
        let (principal, session) = (principal.or(named), self.kept_session(session));
        let is_own_user = ["user", "operator"].contains(&origin.as_str());
        let trust = request
            .trust
            .or(self.trust.get(&origin).copied())
            .unwrap_or(if is_own_user { USER_TRUST } else { 0 });
        let is_long = text.len() > EXCERPT_BYTES;
        let ingress = Ingress {
            scope: scope(
                principal.as_deref(),
                session.id.as_deref(),
                vouched_by.is_some(),
            ),
            source: Source {
                reference: name("reference", &reference, &scrubber)?,
                sha256,
                excerpt: cut(&text, EXCERPT_BYTES).to_owned(),
                origin,
                trust,
                vouched_by,
            },
            text_blob: is_long.then(|| Digest::of(text.as_bytes())),
            claims: kept_claims(request.claims, &mut scrubber),
            failed: request.failed,
            salt: salt.clone(),
            principal,
            session,
            result_of,
            echoes: echoes.unwrap_or_default(),
            is_partial,
        };
        let mut event = Event::new(Kind::Ingress, &ingress)?;
        if is_long {
            event.blob = Some(text.into_bytes());
        }
        Ok(event)
    }
}
