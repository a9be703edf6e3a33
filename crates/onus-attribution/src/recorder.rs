//! Records through the writer where there is one, and otherwise as claims in the ledger itself.

use std::path::Path;

use onus_core::json::Value;
use onus_core::{ActionId, Digest, Error, IngressId, Result};
use onus_http::Pool;
use onus_ledger::protocol::Route;
use onus_ledger::{Event, Ledger, Place, RetryKey, random_hex};

use crate::composer::Composer;
use crate::entry::Attribution;
use crate::request::{ActionRequest, Credentials, IngressRequest, Recorded, check_idempotency_key};

const WITHOUT_WRITER: &str = "there is no writer, so this log is advisory: which human, which workload and run, through what \
     chain, and on what input all go unanswered, and are kept as claims";
const WITHOUT_TOKEN: &str =
    "there is no token, so which human and through what chain go unanswered";

/// Read for each request, because tokens are renewed.
pub fn read_token(file: Option<&Path>) -> Result<Option<String>> {
    file.map(|file| {
        onus_files::read_text(file, onus_files::MIB).map(|token| token.trim().to_owned())
    })
    .transpose()
}

/// To a store, for calls that arrive together. PostgreSQL takes 100 by default, from all its clients.
const MOST_CONNECTIONS: usize = 12;

pub struct Recorder {
    place: Place,
    ledgers: Pool<Ledger>,
    composer: Composer,
}

impl Recorder {
    pub fn new(place: Place) -> Self {
        // A writer makes larger commits of more requests.
        let ledgers = Pool::of_at_most(if matches!(place, Place::Writer(_)) {
            usize::MAX
        } else {
            MOST_CONNECTIONS
        });
        Self {
            place,
            ledgers,
            composer: Composer::default(),
        }
    }

    pub fn has_writer(&self) -> bool {
        matches!(self.place, Place::Writer(_))
    }

    /// Which questions its entries cannot answer.
    pub fn shortfall(&self, has_token: bool) -> Option<String> {
        if self.has_writer() {
            (!has_token).then_some(WITHOUT_TOKEN)
        } else {
            Some(WITHOUT_WRITER)
        }
        .map(str::to_owned)
    }

    fn with<T>(&self, work: impl FnOnce(&Ledger) -> Result<T>) -> Result<T> {
        self.ledgers
            .with(|| Ledger::open(self.place.clone()), |ledger| work(ledger))
    }

    /// Has the writer check the credentials, and records nothing.
    pub fn check(&self, credentials: &Credentials) -> Result<()> {
        self.with(|ledger| {
            ledger.writer().map_or(Ok(()), |writer| {
                writer.post::<Value>(Route::Whoami, credentials).map(drop)
            })
        })
    }

    /// Where a client can get a token that the writer accepts.
    pub fn issuers(&self) -> Result<Vec<String>> {
        self.with(|ledger| match ledger.writer() {
            Some(writer) => Ok(writer
                .post::<crate::writer::Whoami>(Route::Whoami, &Credentials::default())?
                .issuers),
            None => Ok(Vec::new()),
        })
    }

    pub fn action(&self, mut request: ActionRequest) -> Result<Recorded<ActionId>> {
        self.with(|ledger| {
            if let Some(writer) = ledger.writer() {
                request.idempotency_key.get_or_insert(random_hex::<16>()?);
                return writer.post(Route::Action, &request);
            }
            let retry_key = retry_key(request.idempotency_key.as_deref(), || request.asked(None))?;
            ledger.create()?;
            let subject = request
                .credentials
                .token
                .as_deref()
                .and_then(crate::writer::unverified_subject);
            request
                .claims
                .extend(subject.map(|subject| ("principal".to_owned(), subject.into())));
            let session = request.credentials.session(None, false);
            // Here a declared motive is no more of a claim than all else.
            append(
                ledger,
                self.composer
                    .action(ledger, request, Attribution::default(), session, true)?,
                retry_key,
                ActionId,
            )
        })
    }

    pub fn ingress(&self, mut request: IngressRequest) -> Result<Recorded<IngressId>> {
        self.with(|ledger| match ledger.writer() {
            Some(writer) => {
                request.idempotency_key.get_or_insert(random_hex::<16>()?);
                writer.post(Route::Ingress, &request)
            }
            None => {
                let session = request.credentials.session(None, false);
                let asked = || request.asked(request.principal.as_deref());
                let retry_key = retry_key(request.idempotency_key.as_deref(), asked)?;
                append(
                    ledger,
                    self.composer.ingress(request, None, session, None)?,
                    retry_key,
                    IngressId,
                )
            }
        })
    }
}

/// The store keeps only a digest of the key, so the key can salt the digest of the request.
fn retry_key(key: Option<&str>, asked: impl FnOnce() -> Vec<u8>) -> Result<Option<RetryKey>> {
    let Some(key) = key else { return Ok(None) };
    check_idempotency_key(key)?;
    Ok(Some(RetryKey::without_writer(
        key,
        Digest::of_parts(&[key.as_bytes(), &asked()]),
    )))
}

fn append<Id>(
    ledger: &Ledger,
    mut event: Event,
    retry_key: Option<RetryKey>,
    id: fn(Digest) -> Id,
) -> Result<Recorded<Id>> {
    event.retry_key = retry_key;
    let appended = ledger
        .append_events(vec![event])?
        .pop()
        .ok_or_else(|| Error::altered("nothing was appended"))??;
    Ok(Recorded {
        id: id(appended.key),
        index: appended.index,
        attested: false,
    })
}
