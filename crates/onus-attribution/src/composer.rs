//! Makes an entry of a request and of what is established about its caller. The writer and an embedded ledger share it.

use std::collections::BTreeMap;
use std::sync::Arc;

use onus_core::entry::Kind;
use onus_core::json::{self, Object, Value, json};
use onus_core::text::clip;
use onus_core::{Code, Digest, Error, IngressId, Result};
use onus_ledger::{Event, Ledger, random_hex};

use crate::abridge::{abridge, cut};
use crate::entry::{Action, Attribution, Excerpt, Ingress, Link, Motive, Source};
use crate::inputs::Inputs;
use crate::motive::{Derived, EXCERPT_BYTES, derive, echoes_of, telling_values};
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
fn scope(principal: Option<&str>, session: Option<&str>, is_vouched: bool) -> Digest {
    json::digest(&(
        is_vouched,
        principal,
        if principal.is_none() { session } else { None },
    ))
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
        may_declare: bool,
    ) -> Result<Event> {
        let salt = salt()?;
        let mut scrubber = self.rules.scrubber(&salt);
        let arguments = abridge(request.arguments);
        let arguments_sha256 = scrubber.digest(&arguments);
        let arguments = scrubber.value(arguments);
        let (tool, values) = (
            name("tool's name", &request.tool, &scrubber)?,
            telling_values(&arguments),
        );
        let session = request
            .credentials
            .session
            .map(|session| self.session(&session));
        let scope = |is_vouched| scope(who.principal.as_deref(), session.as_deref(), is_vouched);
        // With neither a principal nor a session, inputs that others vouched for have nothing to do with this caller.
        let scopes = [true, false].map(|is_vouched| {
            (!is_vouched || who.principal.is_some() || session.is_some()).then(|| scope(is_vouched))
        });
        let scopes: Vec<_> = scopes.into_iter().flatten().collect();

        let Derived {
            motive: mut motivating_input,
            also_in,
            may_be_in,
        } = match request.motivated_by {
            Some(id) if may_declare => Derived {
                motive: Some(self.declared(ledger, id, &scopes, &values)?),
                ..Derived::default()
            },
            claimed => {
                request
                    .claims
                    .extend(claimed.map(|id| ("motivated_by".to_owned(), json!(id))));
                self.derived(ledger, &tool, &scopes, &values)?
            }
        };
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
            also_in,
            may_be_in,
            claims,
        };
        let mut event = Event::new(Kind::Action, &action)?;
        event.blob = excerpt;
        Ok(event)
    }

    /// One that looks like a secret is kept as its digest, so that sessions stay apart.
    fn session(&self, session: &str) -> String {
        let is_plain = self.rules.scrubber("").text(session) == session;
        if is_plain {
            clip(session, 200)
        } else {
            format!("sha256:{}", Digest::of(session.as_bytes()))
        }
    }

    fn declared(
        &self,
        ledger: &Ledger,
        id: IngressId,
        scopes: &[Digest],
        values: &[String],
    ) -> Result<Motive> {
        match self
            .inputs
            .get(ledger, id)?
            .filter(|input| scopes.contains(&input.scope))
        {
            Some(input) => Ok(input.as_motive(Link::Declared, values)),
            None => Err(Error::refused(
                Code::DanglingLink,
                format!("{} is no input of this principal or session", id.short()),
            )),
        }
    }

    fn derived(
        &self,
        ledger: &Ledger,
        tool: &str,
        scopes: &[Digest],
        values: &[String],
    ) -> Result<Derived> {
        let mut derived = Derived::default();
        if values.is_empty() {
            return Ok(derived);
        }
        for &scope in scopes {
            let inputs = self.inputs.newest(ledger, scope)?;
            let inputs: Vec<_> = inputs.iter().map(Arc::as_ref).collect();
            derived = if derived.is_empty() {
                derive(tool, values, &inputs)
            } else {
                derived.beside_claims(&inputs, values)
            };
        }
        Ok(derived)
    }

    /// `principal` is that of a verified token.
    pub fn ingress(
        &self,
        mut request: IngressRequest,
        principal: Option<String>,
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
        let (principal, session) = (
            principal.or(named),
            request
                .credentials
                .session
                .map(|session| self.session(&session)),
        );
        let is_own_user = ["user", "operator"].contains(&origin.as_str());
        let trust = request
            .trust
            .or(self.trust.get(&origin).copied())
            .unwrap_or(if is_own_user { 2 } else { 0 });
        let is_long = text.len() > EXCERPT_BYTES;
        let ingress = Ingress {
            scope: scope(
                principal.as_deref(),
                session.as_deref(),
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
