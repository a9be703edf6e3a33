//! The writer: alone holds the store and the signing key, and fills in who acted.

mod commit;
mod config;
mod cores;
mod identity;
mod jwks;
mod jwt;
mod ledgers;
mod process;
mod record;
mod spiffe;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use config::Right;
pub use jwt::unverified_subject;
use onus_core::entry::{Kind, Leaf};
use onus_core::json::{Value, json};
use onus_core::{Digest, Error, Result};
use onus_http::{Glance, Handler, Listener, Method, Request, Responder, Response};
use onus_ledger::protocol::{MOST_BYTES, Route, respond};
use onus_ledger::{Filter, Ledger};
pub use process::Process;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::commit::Committer;
use self::config::Config;
use self::identity::{Caller, Identities};
use self::ledgers::{Job, Ledgers};
use crate::notary::{Notary, Signed};
use crate::request::Credentials;
use crate::scribe::Scribe;
use crate::scrub::Rules;
use crate::{lock, warn};

const MOST_ACTION_BYTES: usize = 1 << 20;
/// The text of an input may be six times as long in JSON.
const MOST_INGRESS_BYTES: usize = 8 << 20;
/// A larger request takes long enough to hold up the others.
const QUICK_BYTES: usize = 8 << 10;
/// How far back `last-action` looks.
const MOST_SEARCHED: usize = 100_000;

/// Where the writer keeps things, so that a drill can try them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Premises {
    pub store: String,
    pub signing_key: PathBuf,
    pub sink: PathBuf,
    pub config: PathBuf,
    /// Whoever can change one of them can issue tokens.
    pub key_sets: Vec<PathBuf>,
    pub socket: Option<PathBuf>,
    /// The same with links followed, where that differs. A caller cannot see those inside the writer's folders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved: Option<Box<Self>>,
}

impl Premises {
    fn with_resolved(&self) -> Self {
        let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
        let resolved = Self {
            store: real(&PathBuf::from(&self.store)).display().to_string(),
            signing_key: real(&self.signing_key),
            sink: real(&self.sink),
            config: real(&self.config),
            key_sets: self.key_sets.iter().map(real).collect(),
            socket: self.socket.as_ref().map(real),
            resolved: None,
        };
        Self { resolved: (resolved != *self).then(|| resolved.into()), ..self.clone() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Whoami {
    pub workload: String,
    pub instance: Option<String>,
    pub rights: Vec<Right>,
    pub premises: Premises,
}

#[derive(Serialize, Deserialize)]
pub struct OwnAction {
    pub leaf: Leaf,
    pub body: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    /// With what is in memory. Any error only means that the request is taken again, patiently.
    AtOnce,
    Patient,
}

struct Serving(Arc<Writer>);

impl Handler for Serving {
    fn answer(&self, mut request: Request) -> Response {
        // This thread may have been started by one that was kept off a core.
        cores::Cores::All.keep_to();
        self.0.answer(&mut request).unwrap_or_else(|error| respond(Err::<(), _>(error)))
    }

    fn try_at_once(&self, &Glance { target, bearer, peer, body }: &Glance<'_>, responder: Responder) {
        let Self(writer) = self;
        let Ok(caller) = writer.identities.caller(peer, bearer, Pace::AtOnce) else { return };
        let Ok((route @ (Route::Action | Route::Ingress), _)) = admit(&caller, target) else { return };
        if body.len() <= QUICK_BYTES
            && let Ok(spent) = caller.workload.spend()
            && let Ok(draft) = writer.draft(route, &caller, body, Pace::AtOnce)
        {
            record::commit(&writer.committer, draft, Some(spent), responder);
        }
    }

    fn may_stream(&self) -> bool {
        false
    }
}

pub struct Writer {
    ledgers: Ledgers,
    committer: Committer,
    notary: Mutex<Notary>,
    scribe: Arc<Scribe>,
    identities: Identities,
    premises: Premises,
    /// Keeps a stored digest of a request from giving away the secrets in it.
    pepper: Digest,
}

/// Serves until `stop` is set. `ready` gets the addresses and the first checkpoint.
pub fn serve(config_file: &Path, stop: &AtomicBool, ready: impl FnOnce(&[String], &Signed)) -> Result<()> {
    let config = Config::read(config_file)?;
    let writer = Arc::new(Writer::open(config_file, &config)?);
    let first = writer.checkpoint()?;
    for workload in &config.workloads {
        if [Right::Act, Right::Ingress].iter().all(|right| workload.rights.contains(right)) {
            warn(format!("{} has the rights `act` and `ingress`, so it can make up its own motives", workload.name));
        }
    }
    let mut listeners = Vec::new();
    if let Some(socket) = &config.socket {
        listeners.push(Listener::bind(&format!("unix:{}", socket.display()), None)?);
    }
    if let Some(https) = &config.https {
        listeners.push(Listener::bind(&https.listen, Some(onus_http::tls::server(&https.certificate, &https.key)?))?);
    }
    ready(&listeners.iter().map(Listener::url).collect::<Result<Vec<_>>>()?, &first);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut last = Instant::now();
            while !stop.load(Ordering::Relaxed) {
                std::thread::sleep(Duration::from_millis(50));
                if last.elapsed().as_secs() >= config.checkpoints.every_seconds {
                    writer.checkpoint().map_or_else(|error| warn(format!("no checkpoint: {error}")), drop);
                    last = Instant::now();
                }
            }
        });
        let served = onus_http::serve(listeners, stop, Serving(Arc::clone(&writer)));
        stop.store(true, Ordering::Relaxed);
        served
    })?;
    writer.checkpoint().map(drop)
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    // Checked as a whole, the text is not checked again string by string.
    std::str::from_utf8(bytes)
        .map_or_else(|_| serde_json::from_slice(bytes), serde_json::from_str)
        .map_err(|error| Error::refused("invalid-shape", format!("the request is not valid: {error}")))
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

impl Writer {
    fn open(config_file: &Path, config: &Config) -> Result<Self> {
        let (place, identities) = (config.place()?, Identities::new(config)?);
        let scribe = Arc::new(Scribe::new(Rules::new(&config.redact)?, config.trust.clone()));
        let ledger = Ledger::for_small_commits(place.clone())?;
        let notary = Notary::open(&ledger, &config.signing_key, &config.checkpoints.sink)?.into();
        let key_sets = config
            .issuers
            .iter()
            .map(|issuer| &issuer.keys)
            .chain(config.trust_domains.iter().map(|domain| &domain.keys));
        let premises = Premises {
            store: place.to_string(),
            signing_key: config.signing_key.clone(),
            sink: config.checkpoints.sink.clone(),
            config: std::path::absolute(config_file)?,
            key_sets: key_sets.filter(|place| !place.contains("://")).map(PathBuf::from).collect(),
            socket: config.socket.clone(),
            resolved: None,
        };
        let pepper = Digest::of_parts(&[b"retries", &onus_files::read(&config.signing_key, onus_files::MIB)?]);
        Ok(Self {
            ledgers: Ledgers::new(place),
            committer: Committer::start(ledger, Arc::clone(&scribe)),
            notary,
            scribe,
            identities,
            premises,
            pepper,
        })
    }

    fn checkpoint(&self) -> Result<Signed> {
        self.ledgers.with(Job::Checkpoint, |ledger| lock(&self.notary).sign(ledger))
    }

    fn answer(&self, request: &mut Request) -> Result<Response> {
        let caller = self.identities.caller(&request.peer, request.bearer(), Pace::Patient)?;
        if request.method != Method::POST {
            return Err(Error::refused(
                "append-only",
                format!("the writer takes no {}: an entry is never changed", request.method),
            ));
        }
        let (route, most_bytes) = admit(&caller, request.uri.path())?;
        if !matches!(route, Route::Read) {
            caller.workload.spend()?.keep();
        }
        let body = request.body(most_bytes)?;
        Ok(respond(match route {
            Route::Whoami => self.whoami(&caller, &parse(&body)?),
            Route::Action | Route::Ingress => {
                let (draft, committer) = (self.draft(route, &caller, &body, Pace::Patient)?, self.committer.clone());
                return Ok(Response::later(move |responder| record::commit(&committer, draft, None, responder)));
            }
            Route::LastAction => self.last_action(&caller, &parse(&body)?),
            Route::Checkpoint => Ok(json!(self.checkpoint()?)),
            Route::Read => self.ledgers.with(Job::Read, |ledger| ledger.answer_read(&body)),
            Route::Submit => self.ledgers.with(Job::Write, |ledger| {
                ledger.act_as(caller.actor.clone()).answer_submit(&body, caller.may(Right::Witness))
            }),
            Route::Import => {
                self.ledgers.with(Job::Write, |ledger| ledger.act_as(caller.actor.clone()).answer_import(&body))
            }
            Route::Redact => {
                self.ledgers.with(Job::Write, |ledger| ledger.act_as(caller.actor.clone()).answer_redact(&body))
            }
        }))
    }

    fn whoami(&self, caller: &Caller, credentials: &Credentials) -> Result<Value> {
        if credentials.token.is_some() || credentials.relayed.is_some() {
            self.identities.attribute(caller, credentials, Pace::Patient)?;
        }
        let (workload, rights) = (caller.workload.name.clone(), caller.workload.rights.clone());
        Ok(json!(Whoami {
            workload,
            instance: caller.instance.clone(),
            rights,
            premises: self.premises.with_resolved()
        }))
    }

    /// The newest action of the caller's workload for the token's principal, without the text of any input.
    fn last_action(&self, caller: &Caller, credentials: &Credentials) -> Result<Value> {
        let (who, _) = self.identities.attribute(caller, credentials, Pace::Patient)?;
        let (mut own, mut searched) = (None, 0);
        self.ledgers.with(Job::Read, |ledger| {
            ledger.each_entry(&Filter { kind: Some(Kind::Action), ..Filter::default() }, |entry| {
                let is_own = |body: &Value| {
                    who.workload.is_some()
                        && body["workload"] == json!(who.workload)
                        && body["principal"] == json!(who.principal)
                };
                own = entry.body.filter(is_own).map(|body| OwnAction { leaf: entry.leaf, body });
                searched += 1;
                Ok(own.is_none() && searched < MOST_SEARCHED)
            })
        })?;
        own.as_mut()
            .and_then(|own| own.body.pointer_mut("/motivating_input/excerpt"))
            .into_iter()
            .for_each(|excerpt| *excerpt = json!(""));
        Ok(json!(own))
    }
}
