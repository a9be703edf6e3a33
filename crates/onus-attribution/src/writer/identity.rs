//! Who calls, what it may do, and for whom it acts.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use onus_core::entry::Actor;
use onus_core::text::join;
use onus_core::{Code, Digest, Error, Result};
use onus_http::Peer;

use super::config::{Config, Right, User};
use super::jwt::{Delegation, Svid, Verifier};
use super::spiffe::SpiffeId;
use crate::entry::{Attribution, Session};
use crate::process::Process;
use crate::request::Credentials;
use crate::serving::lock;

pub struct Workload {
    pub name: String,
    pub rights: Vec<Right>,
    uid: Option<u32>,
    executable_sha256: Option<Digest>,
    spiffe_id: Option<SpiffeId>,
    rate: f64,
    /// Requests that it may still make, and when that was so.
    allowance: Mutex<(f64, Instant)>,
}

impl Workload {
    /// Counts one request against the workload's rate.
    pub fn spend(&self) -> Result<()> {
        let mut allowance = lock(&self.allowance);
        let left = (allowance.0 + allowance.1.elapsed().as_secs_f64() * self.rate).min(self.rate);
        if left < 1.0 {
            return Err(Error::not_evaluable(
                Code::RateLimit,
                format!(
                    "{} makes more than {} requests a second",
                    self.name, self.rate
                ),
            ));
        }
        *allowance = (left - 1.0, Instant::now());
        Ok(())
    }
}

pub struct Caller {
    pub workload: Arc<Workload>,
    pub instance: Option<String>,
    pub actor: Actor,
    attested_by: String,
    executable_sha256: Option<Digest>,
}

impl Caller {
    fn new(
        workload: Arc<Workload>,
        instance: Option<String>,
        attested_by: String,
        executable_sha256: Option<Digest>,
    ) -> Arc<Self> {
        let more = instance
            .iter()
            .map(|instance| ("instance".to_owned(), instance.as_str().into()))
            .collect();
        let actor = Actor {
            user: Some(workload.name.clone()),
            more,
        };
        Arc::new(Self {
            workload,
            instance,
            actor,
            attested_by,
            executable_sha256,
        })
    }

    pub fn may(&self, right: Right) -> bool {
        self.workload.rights.contains(&right)
    }

    pub fn needs(&self, any_of: &[Right]) -> Result<()> {
        if any_of.iter().any(|right| self.may(*right)) {
            return Ok(());
        }
        Err(Error::refused(
            Code::NotAllowed,
            format!(
                "the writer does not give {} the right `{}`",
                self.workload.name,
                join(any_of, "` or `")
            ),
        )
        .hint("its `rights` are in the writer's configuration"))
    }
}

pub struct Identities {
    workloads: Vec<Arc<Workload>>,
    delegations: Verifier<Delegation>,
    svids: Verifier<Svid>,
}

fn uid_of(user: &User) -> Result<u32> {
    match user {
        User::Id(id) => Ok(*id),
        User::Name(name) => {
            // `id` knows the users of a directory service too.
            let output = std::process::Command::new("id")
                .args(["-u", "--", name])
                .output()?;
            let id = name
                .parse()
                .or_else(|_| String::from_utf8_lossy(&output.stdout).trim().parse());
            id.map_err(|_| {
                Error::refused(
                    Code::BadConfig,
                    format!("this machine has no user `{name}`"),
                )
            })
        }
    }
}

impl Identities {
    pub fn new(config: &Config) -> Result<Self> {
        let (mut workloads, rate) = (
            Vec::<Arc<Workload>>::new(),
            f64::from(config.requests_per_second),
        );
        for listed in &config.workloads {
            let (uid, executable_sha256) = (
                listed.user.as_ref().map(uid_of).transpose()?,
                listed.executable_sha256,
            );
            if let Some(twin) = workloads.iter().find(|other| {
                uid.is_some() && (other.uid, other.executable_sha256) == (uid, executable_sha256)
            }) {
                return Err(Error::refused(
                    Code::BadConfig,
                    format!(
                        "the workloads `{}` and `{}` have one user, so nothing tells them apart",
                        twin.name, listed.name
                    ),
                ));
            }
            let (name, rights, spiffe_id) = (
                listed.name.clone(),
                listed.rights.clone(),
                listed.spiffe_id.clone(),
            );
            workloads.push(Arc::new(Workload {
                name,
                rights,
                uid,
                executable_sha256,
                spiffe_id,
                rate,
                allowance: Mutex::new((rate, Instant::now())),
            }));
        }
        workloads.sort_by_key(|workload| workload.executable_sha256.is_none());
        Ok(Self {
            workloads,
            delegations: Verifier::of_issuers(config)?,
            svids: Verifier::of_trust_domains(config)?,
        })
    }

    pub fn caller(&self, peer: &Peer, bearer: Option<&str>) -> Result<Arc<Caller>> {
        let identified = match bearer {
            Some(svid) => self.identify(Some(svid), None),
            // The workload is looked up each time, so that a reload takes rights from open connections too.
            None => self.identify(None, Process::of(peer, None)),
        };
        identified?.ok_or_else(|| {
            Error::refused(
                Code::UnknownCaller,
                "over HTTPS the writer needs a JWT-SVID",
            )
            .hint("name its file in ONUS_SVID_FILE")
        })
    }

    fn identify(
        &self,
        svid: Option<&str>,
        process: Option<&Process>,
    ) -> Result<Option<Arc<Caller>>> {
        let find = |who: &str, is_it: &dyn Fn(&Workload) -> bool| {
            let unknown = || {
                Error::refused(
                    Code::UnknownCaller,
                    format!("the writer's configuration has no workload for {who}"),
                )
                .hint("add a [[workload]] with that `user` or `spiffe_id`, and send the writer SIGHUP")
            };
            self.workloads
                .iter()
                .find(|workload| is_it(workload))
                .cloned()
                .ok_or_else(unknown)
        };
        if let Some(svid) = svid.map(|svid| self.svids.svid(svid)).transpose()? {
            let workload = find(&svid.id.to_string(), &|workload| {
                workload.spiffe_id.as_ref() == Some(&svid.id)
            })?;
            let attested_by = format!("a JWT-SVID of {}", svid.id);
            return Ok(Some(Caller::new(
                workload,
                svid.instance.clone(),
                attested_by,
                None,
            )));
        }
        let Some(&Process {
            uid,
            ref instance,
            executable_sha256,
        }) = process
        else {
            return Ok(None);
        };
        let is_it = |workload: &Workload| {
            workload.uid == Some(uid)
                && (workload.executable_sha256.is_none()
                    || workload.executable_sha256 == executable_sha256)
        };
        let workload = find(&format!("user {uid}"), &is_it)?;
        let attested_by = format!("the socket's credentials, user {uid}");
        Ok(Some(Caller::new(
            workload,
            instance.clone(),
            attested_by,
            executable_sha256,
        )))
    }

    pub fn delegation(&self, token: &str) -> Result<Arc<Delegation>> {
        self.delegations.delegation(token)
    }

    pub fn session(&self, caller: &Caller, credentials: &Credentials) -> Result<Session> {
        let delegation = credentials
            .token
            .as_deref()
            .map(|token| self.delegation(token))
            .transpose()?;
        let sid = delegation
            .as_ref()
            .and_then(|delegation| delegation.session.as_deref());
        Ok(credentials.session(
            sid,
            caller.may(Right::Ingress) || caller.may(Right::Declare),
        ))
    }

    /// Who acts, and whether it is believed about its motive.
    pub fn attribute(
        &self,
        caller: &Caller,
        credentials: &Credentials,
    ) -> Result<(Attribution, bool)> {
        let behind = match &credentials.relayed {
            Some(relayed) => caller
                .needs(&[Right::Relay])
                .and_then(|()| self.identify(relayed.svid.as_deref(), relayed.process.as_ref()))?,
            None => None,
        };
        let agent = if credentials.relayed.is_some() {
            behind.as_deref()
        } else {
            Some(caller)
        };
        agent
            .iter()
            .try_for_each(|agent| agent.needs(&[Right::Act]))?;
        let mut who = Attribution {
            relayed_by: credentials
                .relayed
                .as_ref()
                .map(|_| caller.workload.name.clone()),
            ..Attribution::default()
        };
        if let Some(token) = &credentials.token {
            let Delegation {
                issuer,
                principal,
                is_machine,
                actors,
                session: _,
            } = &*self.delegation(token)?;
            if let Some((current, Caller { workload, .. })) = actors.last().zip(agent)
                && *current != workload.name
                && workload
                    .spiffe_id
                    .as_ref()
                    .is_none_or(|id| id.to_string() != *current)
            {
                return Err(Error::refused(
                    Code::WrongActor,
                    format!(
                        "the token's current actor is {current}, and the caller is {}",
                        workload.name
                    ),
                ));
            }
            who.chain = (!actors.is_empty())
                .then(|| [principal].into_iter().chain(actors).cloned().collect());
            who.principal_is_machine = *is_machine;
            (who.principal, who.issuer) = (Some(principal.clone()), Some(issuer.clone()));
        }
        let Some(agent) = agent else {
            return Ok((who, false));
        };
        let who = Attribution {
            workload: Some(agent.workload.name.clone()),
            instance: agent.instance.clone(),
            attested_by: Some(agent.attested_by.clone()),
            executable_sha256: agent.executable_sha256,
            ..who
        };
        Ok((who, agent.may(Right::Declare)))
    }
}
