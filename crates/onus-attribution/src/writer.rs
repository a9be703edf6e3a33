//! The writer: alone holds the store and the signing key, and fills in who acted.

mod commit;
mod config;
mod health;
mod identity;
mod jwks;
mod jwt;
mod ledgers;
mod routes;
mod spiffe;
pub mod upkeep;
mod whoami;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use config::Right;
pub use jwt::unverified_subject;
use onus_core::{Code, Digest, Error, Result};
use onus_http::Listener;
use onus_ledger::Ledger;
pub use whoami::{Locations, OwnAction, Whoami};

use self::commit::Committer;
use self::config::Config;
use self::health::Metrics;
use self::identity::Identities;
use self::ledgers::Ledgers;
use self::routes::Writer;
use crate::composer::Composer;
use crate::notary::{Notary, Signed};
use crate::scrub::Rules;
use crate::serving::{lock, warn};

/// Serves until `stop` is set, and reads its configuration again when `reload` is. `ready` gets the addresses and the first checkpoint.
pub fn serve(
    config_file: &Path,
    stop: &AtomicBool,
    reload: &AtomicBool,
    ready: impl FnOnce(&[String], &Signed),
) -> Result<()> {
    let config = Config::read(config_file)?;
    let writer = Arc::new(open(config_file, &config, Arc::default())?);
    let first = writer.checkpoint()?;
    for workload in &config.workloads {
        if [Right::Act, Right::Ingress]
            .iter()
            .all(|right| workload.rights.contains(right))
        {
            warn(format!(
                "{} has the rights `act` and `ingress`, so it can make up its own motives",
                workload.name
            ));
        }
    }
    let mut listeners = Vec::new();
    if let Some(socket) = &config.socket {
        listeners.push(Listener::bind(&format!("unix:{}", socket.display()), None)?);
    }
    if let Some(https) = &config.https {
        listeners.push(Listener::bind(
            &https.listen,
            Some(onus_http::tls::server(&https.certificate, &https.key)?),
        )?);
    }
    ready(
        &listeners
            .iter()
            .map(Listener::url)
            .collect::<Result<Vec<_>>>()?,
        &first,
    );
    let current = Arc::new(Mutex::new(writer));
    let writer = || Arc::clone(&lock(&current));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut last, mut every_seconds) = (Instant::now(), config.checkpoints.every_seconds);
            while !stop.load(Ordering::Relaxed) {
                std::thread::sleep(Duration::from_millis(50));
                if reload.swap(false, Ordering::Relaxed) {
                    match reopen(config_file, &config, &writer()) {
                        Ok((new, config)) => {
                            (*lock(&current), every_seconds) =
                                (Arc::new(new), config.checkpoints.every_seconds);
                            tracing::info!("the configuration was reloaded");
                        }
                        Err(error) => {
                            tracing::error!(why = ?error.message, "the old configuration stays")
                        }
                    }
                }
                if last.elapsed().as_secs() >= every_seconds {
                    if let Err(error) = writer().checkpoint() {
                        tracing::error!(why = ?error.message, "no checkpoint");
                    }
                    last = Instant::now();
                }
            }
        });
        let serving = Arc::clone(&current);
        let served = onus_http::serve(listeners, stop, move |request| {
            let writer = Arc::clone(&lock(&serving));
            writer.answer(request)
        });
        stop.store(true, Ordering::Relaxed);
        served
    })?;
    writer().checkpoint().map(drop)
}

/// Reads a configuration, and opens nothing that it names.
pub fn check_config(file: &Path) -> Result<()> {
    Rules::new(&Config::read(file)?.redact).map(drop)
}

/// Requests that are under way finish with the old one.
fn reopen(config_file: &Path, first: &Config, old: &Writer) -> Result<(Writer, Config)> {
    let config = Config::read(config_file)?;
    if (&config.socket, &config.https, config.place()?.to_string())
        != (&first.socket, &first.https, first.place()?.to_string())
    {
        return Err(Error::refused(
            Code::BadConfig,
            "a new `store`, `socket` or `https` takes a restart",
        ));
    }
    let writer = open(config_file, &config, Arc::clone(&old.metrics))?;
    // A retry that spans the reload must be known, though the signing key may be new.
    Ok((
        Writer {
            pepper: old.pepper,
            ..writer
        },
        config,
    ))
}

fn open(config_file: &Path, config: &Config, metrics: Arc<Metrics>) -> Result<Writer> {
    let place = config.place()?;
    let identities = Identities::new(config)?;
    let composer = Composer::new(Rules::new(&config.redact)?, config.trust.clone());
    let ledger = Ledger::open(place.clone())?;
    ledger.check_writable()?;
    let notary = Notary::open(&ledger, &config.signing_key, &config.checkpoints.sink)?;
    let issuers_keys = config.issuers.iter().map(|issuer| &issuer.keys);
    let key_sets = issuers_keys.chain(config.trust_domains.iter().map(|domain| &domain.keys));
    let locations = Locations {
        store: place.to_string(),
        signing_key: config.signing_key.clone(),
        sink: config.checkpoints.sink.clone(),
        config: std::path::absolute(config_file)?,
        key_sets: key_sets
            .filter(|place| !place.contains("://"))
            .map(PathBuf::from)
            .collect(),
        socket: config.socket.clone(),
        resolved: None,
    };
    Ok(Writer {
        pepper: Digest::of_parts(&[
            b"retries",
            &onus_files::read(&config.signing_key, onus_files::MIB)?,
        ]),
        ledgers: Ledgers::new(place),
        committer: Committer::start(ledger),
        notary: notary.into(),
        composer,
        identities,
        locations,
        issuers: config
            .issuers
            .iter()
            .map(|issuer| issuer.name.clone())
            .collect(),
        metrics,
    })
}
