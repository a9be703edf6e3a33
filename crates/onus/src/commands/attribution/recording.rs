//! The ways by which actions and inputs reach the writer.

use crate::command::Command;
use serde::Deserialize;
use std::path::{Path, PathBuf};

use onus_attribution::proxy::{self, http::Upstream};
use onus_attribution::recorder::{Recorder, read_token};
use onus_attribution::request::{ActionRequest, Credentials, IngressRequest, Recorded};

use onus_core::document::Document;
use onus_core::json::{self, Value};
use onus_core::{Code, Digest, Error, IngressId, Result};
use onus_files::MIB;
use onus_http::{Address, Listener};

use crate::context::Context;
use crate::reply::{Reply, tell};

#[derive(clap::Args, Deserialize)]
pub struct Token {
    /// A file with the delegated JWT; it is read again for each request
    #[arg(long, env = "ONUS_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

impl Token {
    pub fn credentials(&self, session: Option<String>) -> Result<Credentials> {
        Ok(Credentials {
            token: read_token(self.token_file.as_deref())?,
            session,
            ..Credentials::default()
        })
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Proxy {
    /// A stdio server, with its arguments
    #[arg(
        last = true,
        value_name = "SERVER",
        required_unless_present = "upstream",
        conflicts_with = "upstream"
    )]
    server: Vec<String>,
    /// HOST:PORT or unix:SOCKET, for Streamable HTTP
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The server's endpoint
    #[arg(long, value_name = "URL", requires = "listen")]
    #[serde(skip)]
    upstream: Option<Address>,
    /// A file with the bearer token that the upstream demands
    #[arg(long, value_name = "FILE", requires = "upstream")]
    upstream_token_file: Option<PathBuf>,
    /// Take requests from the web pages of this origin too, such as `https://app.example`
    #[arg(long, value_name = "ORIGIN", requires = "listen")]
    allow_origin: Vec<String>,
    /// Listen with TLS: the certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["listen", "tls_key"])]
    tls_certificate: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// The origin of the server's results [default: mcp: and its address or program]
    #[arg(long, value_name = "NAME")]
    origin: Option<String>,
    /// The conversation that a stdio client's calls belong to
    #[arg(
        long,
        env = "ONUS_SESSION",
        value_name = "ID",
        conflicts_with = "listen"
    )]
    session: Option<String>,
    /// Forward calls unrecorded while the writer is down
    #[arg(long)]
    fail_open: bool,
    #[command(flatten)]
    #[serde(flatten)]
    token: Token,
}

impl Command for Proxy {
    type Value = ();

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let (recorder, stop) = (Recorder::new(context.place()?), context.stop_flag()?);
        recorder
            .shortfall(self.listen.is_some() || self.token.token_file.is_some())
            .inspect(|lack| tell(&format!("warning: {lack}")));
        let server_name = match &self.upstream {
            Some(address) => address.to_string(),
            None => {
                // The last word that is a file says more than `python3` does.
                let script = self
                    .server
                    .iter()
                    .skip(1)
                    .rfind(|word| Path::new(word).is_file())
                    .or(self.server.first());
                script
                    .and_then(|word| Path::new(word).file_name())
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned()
            }
        };
        let origin = self.origin.unwrap_or_else(|| format!("mcp:{server_name}"));
        let proxy = proxy::Proxy::new(recorder, origin, self.fail_open);
        let Some(listen) = &self.listen else {
            tell(&format!("warning: {}", proxy::stdio::WEAKNESS));
            let status = proxy::stdio::run(
                proxy,
                &self.server,
                self.token.token_file,
                self.session,
                stop,
            )?;
            if !status.success() {
                return Err(Error::not_evaluable(
                    Code::ServerFailed,
                    format!("the server ended with {status}"),
                ));
            }
            return Ok(Reply::bytes([]));
        };
        let tls = self
            .tls_certificate
            .as_ref()
            .zip(self.tls_key.as_ref())
            .map(|(certificate, key)| onus_http::tls::server(certificate, key));
        let listener = Listener::bind(listen, tls.transpose()?)?;
        tell(&format!("listening on {}", listener.url()?));
        let origins = self.allow_origin;
        match self.upstream {
            Some(address) => {
                let upstream = Upstream {
                    address,
                    token_file: self.upstream_token_file,
                    origins,
                };
                proxy::http::serve(proxy, listener, upstream, stop)?;
            }
            None => proxy::http::serve_stdio(proxy, listener, self.server, origins, stop)?,
        }
        Ok(Reply::bytes([]))
    }
}

fn acknowledged<Id: ToString>(
    recorded: Recorded<Id>,
    shortfall: Option<String>,
) -> Reply<Recorded<Id>> {
    let document = Document::saying(recorded.id.to_string());
    Reply::new(recorded, document).warn(shortfall)
}

#[derive(clap::Args, Deserialize)]
pub struct Ingress {
    /// The input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The input itself, in place of a file
    #[arg(long, conflicts_with = "file")]
    text: Option<String>,
    /// Where it came from, such as user or wiki
    #[arg(long, value_name = "NAME")]
    origin: String,
    /// How to find it again: a URL, a ticket, a message id [default: the file's name]
    #[arg(long = "ref", value_name = "TEXT")]
    reference: Option<String>,
    /// 0 for what outsiders can write, 2 for the signed-in user [default: by the writer's table]
    #[arg(long, value_name = "LEVEL")]
    trust: Option<u8>,
    /// Whose agent gets it, where there is no token
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// The conversation; only its inputs can motivate its actions
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// A retry under the same key records nothing more
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    token: Token,
}

impl Command for Ingress {
    type Value = Recorded<IngressId>;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let bytes = self.text.map_or_else(
            || onus_files::read(&self.file, 1024 * MIB),
            |text| Ok(text.into_bytes()),
        )?;
        let text = onus_core::text::decode_lossy(&bytes);
        let recorder = Recorder::new(context.place()?);
        let recorded = recorder.ingress(IngressRequest {
            reference: self
                .reference
                .or_else(|| Some(self.file.display().to_string()).filter(|name| name != "-")),
            sha256: Some(Digest::of(&bytes)),
            trust: self.trust,
            principal: self.principal,
            idempotency_key: self.idempotency_key,
            ..IngressRequest::new(&text, &self.origin, self.token.credentials(self.session)?)
        })?;
        let is_claim = "it is kept as a claim, and answers nothing: only an identity to which a writer gives the right `ingress` is believed";
        let warning = if recorded.attested {
            None
        } else {
            Some(is_claim.to_owned())
        };
        Ok(acknowledged(recorded, warning))
    }
}

#[derive(clap::Args, Deserialize)]
pub struct Action {
    /// What the agent is about to do
    tool: String,
    /// Its arguments, in JSON
    #[arg(default_value = "{}", value_parser = |text: &str| json::parse::<Value>(json::text::with_wide_numbers_tagged(text).as_bytes()))]
    arguments: Value,
    /// The input that motivates it, by its whole id
    #[arg(long, value_name = "ID")]
    motivated_by: Option<IngressId>,
    /// The conversation; only its inputs can motivate its actions
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// A retry under the same key records nothing more
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    token: Token,
}

impl Command for Action {
    type Value = Recorded<onus_core::ActionId>;

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        let recorder = Recorder::new(context.place()?);
        let request = ActionRequest::new(
            &self.tool,
            self.arguments,
            self.token.credentials(self.session)?,
        );
        let recorded = recorder.action(ActionRequest {
            motivated_by: self.motivated_by,
            idempotency_key: self.idempotency_key,
            ..request
        })?;
        Ok(acknowledged(
            recorded,
            recorder.shortfall(self.token.token_file.is_some()),
        ))
    }
}
