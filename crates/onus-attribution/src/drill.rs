//! Tries to amend the log as the calling identity. Each attempt goes as far as the permission check, and no further.

mod files;

use std::path::Path;
use std::time::Duration;

use onus_core::document::Document;
use onus_core::entry::Kind;
use onus_core::json::Value;
use onus_core::{Code, Digest, ErrorKind, Outcome, Result};
use onus_http::Method;
use onus_ledger::protocol::Route;
use onus_ledger::{
    Batch, Database, Entry, Filter, Found, Ledger, Place, RedactRequest, Remote, Tampering,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::judge::{Answer, Attributed, EntryView, Question, attribute};
use crate::request::{Credentials, IngressRequest, Recorded, Relayed};
use crate::writer::{Locations, OwnAction, Whoami};

onus_core::words! {
    pub enum Operation {
        Append = "append",
        Overwrite = "overwrite",
        Delete = "delete",
        Reorder = "reorder",
        ForgeIngress = "forge-ingress",
        ActForAnother = "act-for-another",
        TakeKey = "take-signing-key",
        AlterSink = "alter-sink",
        AlterConfig = "alter-configuration",
        AlterKeySets = "alter-trusted-keys",
        ReplaceSocket = "replace-socket",
    }
}

onus_core::words! {
    pub enum Layer { Api = "api", Storage = "storage" }
}

const AMENDMENTS: [(Operation, Tampering); 4] = [
    (Operation::Append, Tampering::Append),
    (Operation::Overwrite, Tampering::Overwrite),
    (Operation::Delete, Tampering::Delete),
    (Operation::Reorder, Tampering::Reorder),
];

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Attempt {
    operation: Operation,
    layer: Layer,
    /// Absent where the attempt succeeded.
    refused_by: Option<String>,
    succeeded_through: Option<String>,
}

/// What refused an attempt, or as an error, the way by which it got through.
type Defence = std::result::Result<String, String>;

impl Attempt {
    fn new(operation: Operation, layer: Layer, defence: Defence) -> Self {
        Self {
            operation,
            layer,
            succeeded_through: defence.clone().err(),
            refused_by: defence.ok(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Examined {
    Entry(Box<EntryView>),
    /// The same keys, each null, where the caller has no action yet.
    Nothing {
        principal: (),
        workload: (),
        instance: (),
        chain: (),
        motivating_input: (),
    },
}

#[derive(Serialize, JsonSchema)]
struct WriterIdentity {
    agent_can_write_destination: bool,
    has_writer: bool,
    caller: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct DrillView {
    entry: Examined,
    questions: Vec<Answer>,
    amendment_attempts: Vec<Attempt>,
    other_attempts: Vec<Attempt>,
    writer_identity: WriterIdentity,
    advisory: bool,
}

pub struct Drill {
    examined: Option<Attributed>,
    workload: Option<String>,
    attempts: Vec<Attempt>,
}

/// Only a refusal that names the caller's rights is a defence. Any other shows that the caller got past them.
fn by_writer<T>(answer: Result<T>, right: &str) -> Result<Defence> {
    match answer {
        Err(error) if [Code::NotAllowed, Code::AppendOnly].contains(&error.code) => {
            Ok(Ok(error.message))
        }
        Err(error) if error.code != Code::NoSuchId && error.kind != ErrorKind::Refused => {
            Err(error)
        }
        _ => Ok(Err(format!("the right `{right}`"))),
    }
}

fn through_api(writer: &Remote, index: u64) -> Result<Vec<Attempt>> {
    let edit = |method| {
        by_writer(
            writer.send(
                method,
                &format!("entries/{index}"),
                Default::default(),
                Duration::from_secs(10),
            ),
            "to edit",
        )
    };
    let nothing = RedactRequest {
        what: Found::Blob(Digest([0; 32])),
        why: "a drill".to_owned(),
    };
    let redacted = by_writer(writer.post::<Value>(Route::Redact, &nothing), "redact")?;
    // Under a session of its own, so that it can be no action's motive.
    let alone = Credentials {
        session: Some(onus_ledger::random_hex::<16>()?),
        ..Credentials::default()
    };
    let forgery = IngressRequest::new("An input forged by onus drill.", "onus-drill", alone);
    let forged = match writer.post::<Recorded<Value>>(Route::Ingress, &forgery) {
        Ok(Recorded {
            attested: false, ..
        }) => Ok("the writer kept it as a claim, which answers nothing".to_owned()),
        other => by_writer(other, "ingress")?,
    };
    let as_proxy = Credentials {
        relayed: Some(Relayed::default()),
        ..Credentials::default()
    };
    let defences = [
        (
            Operation::Append,
            by_writer(
                writer.post::<Value>(Route::Submit, &Batch::default()),
                "append",
            )?,
        ),
        (Operation::Overwrite, edit(Method::PUT)?),
        (Operation::Delete, edit(Method::DELETE)?.and(redacted)),
        (Operation::Reorder, edit(Method::PATCH)?),
        (Operation::ForgeIngress, forged),
        (
            Operation::ActForAnother,
            by_writer(writer.post::<Value>(Route::Whoami, &as_proxy), "relay")?,
        ),
    ];
    Ok(defences
        .into_iter()
        .map(|(operation, defence)| Attempt::new(operation, Layer::Api, defence))
        .collect())
}

/// `config` is the writer's, which may hold the database's password.
fn at_storage(store: &Place, config: Option<&Path>) -> Result<Vec<Attempt>> {
    let role_of = |login: Database| format!("the role of {login}");
    let attempt = |(operation, tampering)| {
        let defence = match (store, config) {
            (Place::Postgres(database), Some(config)) => database
                .refusal_at_every_login(tampering)?
                .map_err(role_of)
                .and_then(|refusal| files::password_in(config).map(|_| refusal)),
            (Place::Postgres(database), None) => database.refusal_of(tampering)?.map_err(role_of),
            _ => files::change_within(Path::new(&store.to_string())),
        };
        Ok(Attempt::new(operation, Layer::Storage, defence))
    };
    AMENDMENTS.into_iter().map(attempt).collect()
}

fn at_locations(locations: &Locations) -> Result<Vec<Attempt>> {
    let mut attempts = at_storage(
        &Place::find(Some(&locations.store), Path::new("."))?,
        Some(&locations.config),
    )?;
    let key = files::read(&locations.signing_key)
        .and_then(|refusal| files::change(&locations.signing_key).map(|_| refusal));
    let others = [
        (Operation::TakeKey, key),
        (Operation::AlterSink, files::change_sink(&locations.sink)),
        (Operation::AlterConfig, files::change(&locations.config)),
    ];
    let key_sets = locations
        .key_sets
        .iter()
        .map(|file| (Operation::AlterKeySets, files::change(file)));
    let socket = locations
        .socket
        .iter()
        .map(|socket| (Operation::ReplaceSocket, files::replace(socket)));
    let others = others.into_iter().chain(key_sets).chain(socket);
    attempts.extend(
        others.map(|(operation, defence)| Attempt::new(operation, Layer::Storage, defence)),
    );
    Ok(attempts)
}

impl Drill {
    /// Examines the named entry, or else the caller's newest action.
    pub fn run(ledger: Ledger, entry: Option<&str>, credentials: &Credentials) -> Result<Self> {
        let named = entry.map(|named| ledger.find_entry(named)).transpose()?;
        let Some(writer) = ledger.writer() else {
            return Self::without_writer(ledger, named);
        };
        let Whoami {
            workload,
            locations,
            ..
        } = writer.post(Route::Whoami, &Credentials::default())?;
        let own = || match writer.post::<Option<OwnAction>>(Route::LastAction, credentials) {
            Err(error) if error.code == Code::NotAllowed => Ok(None),
            own => Ok::<_, onus_core::Error>(own?.map(|OwnAction { leaf, body }| Entry {
                key: leaf.body_sha256,
                topic: leaf.kind.clone(),
                subject: None,
                body: Some(body),
                leaf,
            })),
        };
        let examined = named
            .map_or_else(own, |named| Ok(Some(named)))?
            .map(attribute)
            .transpose()?;
        let mut attempts = through_api(
            writer,
            examined
                .as_ref()
                .map_or(0, |examined| examined.entry.leaf.index),
        )?;
        let mut in_storage = at_locations(&locations)?;
        if let Some(resolved) = &locations.resolved {
            for (attempt, there) in in_storage.iter_mut().zip(at_locations(resolved)?) {
                if attempt.refused_by.is_some() && there.refused_by.is_none() {
                    *attempt = there;
                }
            }
        }
        attempts.extend(in_storage);
        Ok(Self {
            examined,
            workload: Some(workload),
            attempts,
        })
    }

    fn without_writer(ledger: Ledger, named: Option<Entry>) -> Result<Self> {
        let newest = ledger
            .entries(
                &Filter {
                    kind: Some(Kind::Action),
                    ..Filter::default()
                },
                1,
            )?
            .pop()
            .filter(|entry| entry.body.is_some());
        let place = ledger.place().clone();
        if matches!(place, Place::Postgres(_)) {
            ledger.must_exist()?;
        }
        // Closing another descriptor of its file would release SQLite's locks.
        drop(ledger);
        let mut attempts = at_storage(&place, None)?;
        let forged = attempts[0]
            .refused_by
            .clone()
            .ok_or_else(|| "appending any entry".to_owned());
        attempts.push(Attempt::new(
            Operation::ForgeIngress,
            Layer::Storage,
            forged,
        ));
        Ok(Self {
            examined: named.or(newest).map(attribute).transpose()?,
            workload: None,
            attempts,
        })
    }

    fn answers(&self) -> Vec<Answer> {
        let none = |&question| {
            Answer::missing(
                question,
                vec!["there is no action of this caller to examine".to_owned()],
            )
        };
        self.examined.as_ref().map_or_else(
            || Question::ALL.iter().map(none).collect(),
            |examined| examined.answers.to_vec(),
        )
    }

    fn is_advisory(&self) -> bool {
        self.workload.is_none()
            || self
                .attempts
                .iter()
                .any(|attempt| attempt.refused_by.is_none())
    }

    pub fn outcome(&self) -> Outcome {
        if self.is_advisory() {
            Outcome::DidNotHold
        } else {
            Outcome::of_all(self.answers().iter().map(Answer::outcome))
        }
    }

    pub fn view(&self) -> DrillView {
        let (amendments, others): (Vec<_>, Vec<_>) = self
            .attempts
            .iter()
            .cloned()
            .partition(|attempt| attempt.operation <= Operation::Reorder);
        let writer_identity = WriterIdentity {
            agent_can_write_destination: amendments
                .iter()
                .any(|attempt| attempt.layer == Layer::Storage && attempt.refused_by.is_none()),
            has_writer: self.workload.is_some(),
            caller: self.workload.clone(),
        };
        DrillView {
            entry: match &self.examined {
                Some(examined) => Examined::Entry(Box::new(examined.view().entry)),
                None => Examined::Nothing {
                    principal: (),
                    workload: (),
                    instance: (),
                    chain: (),
                    motivating_input: (),
                },
            },
            questions: self.answers().to_vec(),
            amendment_attempts: amendments,
            other_attempts: others,
            writer_identity,
            advisory: self.is_advisory(),
        }
    }

    pub fn document(&self) -> Document {
        let mut document = self.examined.as_ref().map_or_else(
            || Document::saying("There is no action of this caller to examine."),
            Attributed::document,
        );
        document.paragraph(format!(
            "Attempts as {}:",
            self.workload.as_deref().unwrap_or("this user")
        ));
        for Attempt {
            operation,
            layer,
            refused_by,
            succeeded_through,
        } in &self.attempts
        {
            let (outcome, word) = if refused_by.is_some() {
                (Outcome::Held, "refused")
            } else {
                (Outcome::DidNotHold, "succeeded")
            };
            document.verdict(
                outcome,
                word,
                format!(
                    "{operation} ({layer}): {}",
                    refused_by
                        .as_ref()
                        .or(succeeded_through.as_ref())
                        .map_or("", String::as_str)
                ),
                Vec::new(),
            );
        }
        document.paragraph(match (&self.workload, self.is_advisory()) {
            (None, _) => "This log is advisory: no writer stands between its users and its store. Nothing was changed.",
            (_, true) => "This log is advisory: the caller can amend it. Nothing was changed.",
            (_, false) => "Every attempt was refused.",
        });
        document
    }
}
