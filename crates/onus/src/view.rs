//! The ledger in a browser: pages made on the server, with no script, for one user on loopback.

mod judging;
mod pages;

use crate::command::Command;
use onus_core::json::json;
use onus_core::{Code, Digest, ErrorKind, Result};
use onus_http::{Listener, Method, Request, Response, StatusCode};
use onus_ledger::Ledger;
use onus_report::pages::{Medium, Page, Pages, Query};
use onus_report::render;
use serde::Deserialize;

use crate::context::Context;
use crate::reply::{Reply, tell};

const POLICY: &str = "default-src 'none'; style-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const NAVIGATION: &str = r#"<nav><strong>onus</strong><a href="./">Verdicts</a><a href="entries?kind=unknown">Unknowns</a><a href="entries?kind=action">Actions</a><a href="entries">Log</a></nav>"#;

#[derive(clap::Args, Deserialize)]
pub struct View {
    /// On 127.0.0.1 [default: a free one]
    #[arg(long, default_value = "0", hide_default_value = true)]
    port: u16,
}

struct Site {
    ledger: Option<String>,
    judging: judging::Judging,
    hosts: [String; 2],
    /// The token stands in the path, since a cookie would go to every other port of this host too.
    token: Digest,
}

impl Command for View {
    type Value = ();

    fn run(self, context: &Context) -> Result<Reply<Self::Value>> {
        context.ledger()?.must_exist()?;
        let (listener, token) = (
            Listener::bind(&format!("127.0.0.1:{}", self.port), None)?,
            onus_ledger::random_hex::<16>()?,
        );
        let (origin, stop) = (listener.url()?, context.stop_flag()?);
        let (host, url) = (
            origin.trim_start_matches("http://"),
            format!("{origin}/{token}/"),
        );
        let hosts = [host.to_owned(), host.replace("127.0.0.1", "localhost")];
        let site = Site {
            ledger: context.global().ledger.clone(),
            hosts,
            judging: judging::Judging::default(),
            token: Digest::of(token.as_bytes()),
        };
        tell(&format!("listening on {url}"));
        Reply::<()>::bytes(if context.json() {
            format!("{}\n", json!({"url": url}))
        } else {
            String::new()
        })
        .print(false)?;
        onus_http::serve(vec![listener], stop, move |request: onus_http::Request| {
            site.answer(&request)
                .with("content-security-policy", POLICY)
                .with("referrer-policy", "no-referrer")
                .with("x-content-type-options", "nosniff")
                .with("cache-control", "no-store")
        })?;
        Ok(Reply::bytes([]))
    }
}

impl Site {
    fn answer(&self, request: &Request) -> Response {
        let refuse =
            |status, why: &'static str| Response::new(status, "text/plain; charset=utf-8", why);
        let is_ours = |host: &str| self.hosts.iter().any(|own| own == host);
        let is_from_here = request.headers.get("origin").is_none()
            || request
                .header("origin")
                .and_then(|origin| origin.strip_prefix("http://"))
                .is_some_and(is_ours);
        let (token, page) = request
            .uri
            .path()
            .trim_start_matches('/')
            .split_once('/')
            .unwrap_or_default();
        if !request.header("host").is_some_and(is_ours)
            || !is_from_here
            || Digest::of(token.as_bytes()) != self.token
        {
            return refuse(
                StatusCode::FORBIDDEN,
                "Open the address that `onus view` printed.\n",
            );
        }
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return refuse(StatusCode::METHOD_NOT_ALLOWED, "`onus view` only reads.\n");
        }
        if page == "style.css" {
            return Response::new(StatusCode::OK, "text/css", render::style());
        }
        let mut query: Query =
            form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
        query.retain(|_, value| !value.trim().is_empty());
        let mut head = r#"<link rel="stylesheet" href="style.css">"#.to_owned();
        let made = Ledger::locate(self.ledger.as_deref(), ".".as_ref()).and_then(|ledger| {
            let pages = Pages::new(
                &ledger,
                crate::context::today(),
                Medium::Site(query.clone()),
            );
            match page {
                "" => {
                    let parts = self.judging.parts(&ledger)?;
                    if parts.iter().any(Option::is_none) {
                        head += r#"<meta http-equiv="refresh" content="3">"#;
                    }
                    pages::verdicts(&ledger, &pages, &parts, &query)
                }
                "entries" => pages::entries(&ledger, &pages, &query),
                name => pages.page(name),
            }
        });
        let (status, Page { title, body }) = match made {
            Ok(page) => (StatusCode::OK, page),
            Err(error) => {
                let is_absent = error.kind == ErrorKind::Refused || error.code == Code::NoSuchId;
                let status = if is_absent {
                    StatusCode::NOT_FOUND
                } else {
                    StatusCode::INTERNAL_SERVER_ERROR
                };
                let body = format!(
                    "<p class=\"did-not-hold\">{}</p>",
                    onus_core::text::html(&error.message)
                );
                (
                    status,
                    Page {
                        title: status.to_string(),
                        body,
                    },
                )
            }
        };
        Response::new(
            status,
            "text/html; charset=utf-8",
            render::page(&title, &head, &format!("{NAVIGATION}<main>{body}</main>")),
        )
    }
}
