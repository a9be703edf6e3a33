//! The writer: alone holds the store and the signing key, and fills in who acted.

mod commit;
mod config;
mod identity;
mod jwks;
mod jwt;
mod process;
mod spiffe;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use config::Right;
pub use jwt::unverified_subject;
use onus_core::entry::{Kind, Leaf};
use onus_core::json::{self, Value, json};
use onus_core::{ActionId, Digest, Error, IngressId, Result};
use onus_http::{Listener, Method, Pool, Request, Response};
use onus_ledger::protocol::{MOST_BYTES, Route, respond};
use onus_ledger::{Appended, Event, Filter, Ledger, Place};
pub use process::Process;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::commit::Committer;
use self::config::Config;
use self::identity::{Caller, Identities};
use crate::notary::{Notary, Signed};
use crate::request::{ActionRequest, Credentials, IngressRequest, Recorded};
use crate::scribe::Scribe;
use crate::scrub::Rules;
use crate::{lock, warn};

const MOST_ACTION_BYTES: usize = 1 << 20;
/// The text of an input may be six times as long in JSON.
const MOST_INGRESS_BYTES: usize = 8 << 20;
const MOST_KEY_BYTES: usize = 200;
/// How far back `last-action` looks.
const MOST_SEARCHED: usize = 100_000;

/// Where the writer keeps things, so that a drill can try them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Premises {
    pub store: String,
    pub signing_key: PathBuf,
    pub sink: PathBuf,
    pub config: PathBuf,
    /// Whoever can change one of them can issue tokens.
    pub key_sets: Vec<PathBuf>,
    pub socket: Option<PathBuf>,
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

pub struct Writer {
    place: Place,
    ledgers: Pool<Ledger>,
    committer: Committer,
    notary: Mutex<Notary>,
    scribe: Scribe,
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
        let serving = Arc::clone(&writer);
        let served = onus_http::serve(listeners, stop, move |mut request| {
            serving.answer(&mut request).unwrap_or_else(|error| respond(Err(error)))
        });
        stop.store(true, Ordering::Relaxed);
        served
    })?;
    writer.checkpoint().map(drop)
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| Error::refused("invalid-shape", format!("the request is not valid: {error}")))
}

impl Writer {
    fn open(config_file: &Path, config: &Config) -> Result<Self> {
        let (place, identities) = (config.place()?, Identities::new(config)?);
        let scribe = Scribe::new(Rules::new(&config.redact)?, config.trust.clone());
        #[cfg(unix)]
        if let Place::Folder(folder) = &place {
            use std::os::unix::fs::DirBuilderExt;
            // Whoever can read the file needs no right to read.
            let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.map_err(|error| Error::from(error).at(folder.display()))?;
        }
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
        };
        let pepper = Digest::of_parts(&[b"retries", &onus_files::read(&config.signing_key, onus_files::MIB)?]);
        Ok(Self {
            place,
            ledgers: Pool::default(),
            committer: Committer::start(ledger),
            notary,
            scribe,
            identities,
            premises,
            pepper,
        })
    }

    fn with_ledger<T>(&self, work: impl FnOnce(&mut Ledger) -> Result<T>) -> Result<T> {
        self.ledgers.with(|| Ledger::open(self.place.clone()), work)
    }

    fn checkpoint(&self) -> Result<Signed> {
        self.with_ledger(|ledger| lock(&self.notary).sign(ledger))
    }

    fn answer(&self, request: &mut Request) -> Result<Response> {
        let caller = self.identities.caller(request)?;
        if request.method != Method::POST {
            return Err(Error::refused(
                "append-only",
                format!("the writer takes no {}: an entry is never changed", request.method),
            ));
        }
        let route: Route = request.uri.path().strip_prefix("/v1/").unwrap_or_default().parse()?;
        let (any_of, most_bytes): (&[Right], _) = match route {
            Route::Whoami => (Right::ALL, MOST_ACTION_BYTES),
            Route::Read | Route::Checkpoint => (&[Right::Read], MOST_ACTION_BYTES),
            Route::Submit | Route::Import => (&[Right::Append, Right::Witness], MOST_BYTES),
            Route::Redact => (&[Right::Redact], MOST_ACTION_BYTES),
            Route::Action | Route::LastAction => (&[Right::Act, Right::Relay], MOST_ACTION_BYTES),
            Route::Ingress => (&[Right::Ingress, Right::Act], MOST_INGRESS_BYTES),
        };
        caller.needs(any_of)?;
        if !matches!(route, Route::Read) {
            caller.workload.spend()?;
        }
        let body = request.body(most_bytes)?;
        Ok(respond(match route {
            Route::Whoami => self.whoami(&caller, &parse(&body)?),
            Route::Action => return self.action(&caller, parse(&body)?),
            Route::Ingress => return self.ingress(&caller, parse(&body)?),
            Route::LastAction => self.last_action(&caller, &parse(&body)?),
            Route::Checkpoint => Ok(json!(self.checkpoint()?)),
            Route::Read => self.with_ledger(|ledger| ledger.answer_read(&body)),
            Route::Submit => self
                .with_ledger(|ledger| ledger.act_as(caller.actor()).answer_submit(&body, caller.may(Right::Witness))),
            Route::Import => self.with_ledger(|ledger| ledger.act_as(caller.actor()).answer_import(&body)),
            Route::Redact => self.with_ledger(|ledger| ledger.act_as(caller.actor()).answer_redact(&body)),
        }))
    }

    fn whoami(&self, caller: &Caller, credentials: &Credentials) -> Result<Value> {
        if credentials.token.is_some() || credentials.relayed.is_some() {
            self.identities.attribute(caller, credentials)?;
        }
        let (workload, rights) = (caller.workload.name.clone(), caller.workload.rights.clone());
        Ok(json!(Whoami { workload, instance: caller.instance.clone(), rights, premises: self.premises.clone() }))
    }

    /// A retry may bring a renewed token, so only the principal is part of what must be the same.
    fn once(&self, caller: &Caller, key: Option<&str>, asked: &impl Serialize) -> Result<Option<(String, Digest)>> {
        match key {
            Some(key) if key.is_empty() || key.len() > MOST_KEY_BYTES || key.contains(char::is_control) => {
                Err(Error::usage(format!("an idempotency key is 1 to {MOST_KEY_BYTES} bytes of text")))
            }
            _ => Ok(key.map(|key| {
                (
                    format!("{} {}", caller.workload.name, Digest::of_parts(&[&self.pepper.0, key.as_bytes()])),
                    Digest::of_parts(&[&self.pepper.0, &json::canonical(asked)]),
                )
            })),
        }
    }

    fn commit<Id: Serialize + 'static>(
        &self,
        mut event: Event,
        caller: &Caller,
        once: Option<(String, Digest)>,
        attested: bool,
        id: fn(Digest) -> Id,
    ) -> Response {
        (event.once, event.actor, event.is_attested) = (once, Some(caller.actor()), attested);
        let recorded =
            move |appended: Appended| json!(Recorded { id: id(appended.key), index: appended.index, attested });
        let committer = self.committer.clone();
        Response::later(move |caller| {
            committer.commit(event, move |appended| caller.send(respond(appended.map(recorded))))
        })
    }

    fn action(&self, caller: &Caller, request: ActionRequest) -> Result<Response> {
        let (who, may_declare) = self.identities.attribute(caller, &request.credentials)?;
        let once = self.once(
            caller,
            request.idempotency_key.as_deref(),
            &(&who.principal, &request.tool, &request.arguments),
        )?;
        let event = self.with_ledger(|ledger| self.scribe.action(ledger, request, who, may_declare))?;
        Ok(self.commit(event, caller, once, true, ActionId))
    }

    fn ingress(&self, caller: &Caller, request: IngressRequest) -> Result<Response> {
        let vouched_by = caller.may(Right::Ingress).then(|| caller.workload.name.clone());
        let principal = match &request.credentials.token {
            Some(token) if vouched_by.is_some() => Some(self.identities.delegation(token)?.principal.clone()),
            Some(_) => self.identities.attribute(caller, &request.credentials)?.0.principal,
            None => None,
        };
        let once =
            self.once(caller, request.idempotency_key.as_deref(), &(&principal, &request.origin, &request.text))?;
        let attested = vouched_by.is_some();
        Ok(self.commit(self.scribe.ingress(request, principal, vouched_by)?, caller, once, attested, IngressId))
    }

    /// The newest action of the caller's workload for the token's principal, without the text of any input.
    fn last_action(&self, caller: &Caller, credentials: &Credentials) -> Result<Value> {
        let (who, _) = self.identities.attribute(caller, credentials)?;
        let (mut own, mut searched) = (None, 0);
        self.with_ledger(|ledger| {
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
