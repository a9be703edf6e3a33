//! The writer's client. Rows are read across the connection; a write is a request that the writer judges.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::Duration;

use onus_core::entry::Kind;
use onus_core::{Code, Digest, Error, Result, json};
use onus_http::{Address, Bytes, Client, HeaderMap, Method, header};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base64_bytes::Blob;
use crate::protocol::{MOST_BYTES, Query, Route, error_of};
use crate::rows::{Row, Select, Source, Visit, scan_in_pages};

/// Before each attempt. Every request can be repeated safely, except a redaction, which then says that it was done.
const PAUSES_MS: [u64; 5] = [0, 20, 100, 400, 1000];

pub struct Remote {
    client: RefCell<Client>,
    base: String,
    /// During a read, entries from this index on are not seen.
    horizon: Cell<Option<u64>>,
}

impl Remote {
    pub(crate) fn new(address: Address) -> Result<Self> {
        let base = format!("{}/v1/", address.path().trim_end_matches('/'));
        Ok(Self {
            client: Client::new(address)?.into(),
            base,
            horizon: Cell::default(),
        })
    }

    pub fn post<T: DeserializeOwned>(&self, route: Route, request: &impl Serialize) -> Result<T> {
        let body = Bytes::from(json::plain(request));
        let patience = Duration::from_secs(
            if matches!(route, Route::Action | Route::Ingress | Route::Whoami) {
                10
            } else {
                600
            },
        );
        let mut answer = Err(Error::usage("no attempt was made"));
        for pause in PAUSES_MS {
            std::thread::sleep(Duration::from_millis(pause));
            answer = self.send(Method::POST, route.as_str(), body.clone(), patience);
            if !answer.as_ref().is_err_and(|error| {
                [Code::Unreachable, Code::Store, Code::RateLimit].contains(&error.code)
            }) {
                break;
            }
        }
        json::parse(&answer?)
    }

    /// One attempt at any request.
    pub fn send(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        patience: Duration,
    ) -> Result<Bytes> {
        let mut headers = HeaderMap::new();
        // Read each time, because an SVID is short-lived and its file is replaced.
        if let Some(path) = std::env::var_os("ONUS_SVID_FILE").filter(|path| !path.is_empty()) {
            headers.insert(
                header::AUTHORIZATION,
                onus_http::bearer(&onus_files::roots::own(|| {
                    onus_files::read_text(Path::new(&path), onus_files::MIB)
                })?)?,
            );
        }
        let mut client = self.client.borrow_mut();
        let (head, body) = client
            .send(
                method,
                &format!("{}{path}", self.base),
                headers,
                body,
                patience,
            )?
            .into_parts();
        let body = client.read(body, MOST_BYTES, patience)?;
        if head.status.is_success() {
            Ok(body)
        } else {
            Err(error_of(head.status, &body))
        }
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, query: &Query<'_>) -> Result<T> {
        self.post(Route::Read, query)
    }
}

impl Source for Remote {
    fn origin(&self) -> Result<String> {
        self.read(&Query::Origin)
    }

    fn size(&self) -> Result<u64> {
        self.horizon
            .get()
            .map_or_else(|| self.read(&Query::Size), Ok)
    }

    fn begin_read(&self) -> Result<()> {
        self.horizon.set(Some(self.size()?));
        Ok(())
    }

    fn end_read(&self) {
        self.horizon.set(None);
    }

    fn scan(&self, select: Select<'_>, visit: &mut Visit<'_>) -> Result<()> {
        let horizon = self.horizon.get().unwrap_or(u64::MAX);
        let mut visit_if_seen = |row: Row| match select {
            _ if row.index < horizon => visit(row),
            // A later redaction is seen, because its effect is.
            Select::Keys(..) if row.keys.topic == Kind::Redaction.as_str() => visit(row),
            Select::From(_) => Ok(false),
            _ => Ok(true),
        };
        scan_in_pages(select, &mut visit_if_seen, |select, limit| {
            self.read(&Query::Page(select, limit))
        })
    }

    fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>> {
        Ok(self
            .read::<Option<Blob>>(&Query::Blob(digest))?
            .map(|blob| blob.0))
    }

    fn blobs_between(&self, low: Digest, high: Digest) -> Result<Vec<Digest>> {
        self.read(&Query::Blobs(low, high))
    }
}
