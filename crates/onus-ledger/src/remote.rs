//! A ledger behind the writer. Rows are read across the connection; a write is a request that the writer judges.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use onus_core::json::{self, Value};
use onus_core::{Digest, Error, ErrorKind, Result};
use onus_http::{Address, Bytes, Client, HeaderMap, Method, StatusCode, header};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol::{Blob, Failure, MOST_BYTES, Query, Route};
use crate::store::{Access, EventRow, Mark, Page, Row, Select, Store, StoredReceipt, Visit, scan_in_pages};

/// Before each attempt. Every request can be repeated safely, except a redaction, which then says that it was done.
const PAUSES_MS: [u64; 5] = [0, 20, 100, 400, 1000];

pub struct Remote {
    client: RefCell<Client>,
    base: String,
    /// During a read, entries from this index on are not seen.
    horizon: Cell<Option<u64>>,
}

/// Codes are constants here, and text on the wire.
fn intern(code: &str) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.get(code).copied().unwrap_or_else(|| {
        let kept = String::leak(code.to_owned());
        known.insert(kept);
        kept
    })
}

fn error_of(status: StatusCode, body: &[u8]) -> Error {
    let Ok(failure) = json::parse::<Value>(body).and_then(|body| json::from_value::<Failure>(&body["error"])) else {
        return Error::not_evaluable(
            "unreachable",
            format!("the answer, with status {status}, is not that of an onus writer"),
        );
    };
    let kind = match status.as_u16() {
        500 => ErrorKind::Altered,
        422 | 429 | 503 => ErrorKind::NotEvaluable,
        _ => ErrorKind::Refused,
    };
    Error { kind, code: intern(&failure.code), message: failure.message, hint: failure.hint }
}

impl Remote {
    pub(crate) fn new(address: Address) -> Result<Self> {
        let base = format!("{}/v1/", address.path().trim_end_matches('/'));
        Ok(Self { client: Client::new(address)?.into(), base, horizon: Cell::default() })
    }

    pub fn post<T: DeserializeOwned>(&self, route: Route, request: &impl Serialize) -> Result<T> {
        let body = Bytes::from(json::to_value(request).to_string());
        let patience =
            Duration::from_secs(if matches!(route, Route::Action | Route::Ingress | Route::Whoami) { 10 } else { 600 });
        let mut answer = Err(Error::usage("no attempt was made"));
        for pause in PAUSES_MS {
            std::thread::sleep(Duration::from_millis(pause));
            answer = self.send(Method::POST, route.as_str(), body.clone(), patience);
            if !answer.as_ref().is_err_and(|error| ["unreachable", "store", "rate-limit"].contains(&error.code)) {
                break;
            }
        }
        json::parse(&answer?)
    }

    /// One attempt at any request.
    pub fn send(&self, method: Method, path: &str, body: Bytes, patience: Duration) -> Result<Bytes> {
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
        let (head, body) = client.send(method, &format!("{}{path}", self.base), headers, body, patience)?.into_parts();
        let body = client.read(body, MOST_BYTES, patience)?;
        if head.status.is_success() { Ok(body) } else { Err(error_of(head.status, &body)) }
    }

    pub(crate) fn candidates(&self, low: Digest, high: Digest, most: u32) -> Result<Vec<u64>> {
        self.read(&Query::Candidates(low, high, most))
    }

    pub(crate) fn newest(&self, before: u64) -> Result<Vec<u64>> {
        self.read(&Query::Newest(before))
    }

    fn read<T: DeserializeOwned>(&self, query: &Query<'_>) -> Result<T> {
        self.post(Route::Read, query)
    }
}

fn no_raw_write<T>() -> Result<T> {
    Err(Error::refused("append-only", "only the writer writes to its store"))
}

fn no_raw_index<T>() -> Result<T> {
    Err(Error::usage("only the writer reads its index"))
}

impl Store for Remote {
    fn origin(&self) -> Result<String> {
        self.read(&Query::Origin)
    }

    fn size(&self) -> Result<u64> {
        self.horizon.get().map_or_else(|| self.read(&Query::Size), Ok)
    }

    fn begin(&self, access: Access) -> Result<()> {
        if access == Access::Write { no_raw_write() } else { self.size().map(|size| self.horizon.set(Some(size))) }
    }

    fn commit(&self) -> Result<()> {
        self.rollback();
        Ok(())
    }

    fn rollback(&self) {
        self.horizon.set(None);
    }

    fn scan(&self, select: Select<'_>, visit: &mut Visit<'_>) -> Result<()> {
        let horizon = self.horizon.get().unwrap_or(u64::MAX);
        // A later redaction is seen, because its effect is.
        let is_seen =
            |row: &Row| row.index < horizon || (matches!(select, Select::Keys(..)) && row.keys.topic == "redaction");
        let mut visit_seen = |row| if is_seen(&row) { visit(row) } else { Ok(!matches!(select, Select::From(_))) };
        scan_in_pages(select, &mut visit_seen, |select, limit| self.read(&Query::Scan(select, limit)))
    }

    fn few(&self, select: Select<'_>, many: u32) -> Result<Option<Vec<Row>>> {
        // Rows past the horizon count too: they may have taken the place of rows before it.
        let mut rows: Vec<Row> = self.read(&Query::Scan(select, many))?;
        let are_all = rows.len() < many as usize;
        rows.retain(|row| self.horizon.get().is_none_or(|horizon| row.index < horizon));
        Ok(are_all.then_some(rows))
    }

    fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>> {
        Ok(self.read::<Option<Blob>>(&Query::Blob(digest))?.map(|blob| blob.0))
    }

    fn blobs_between(&self, low: Digest, high: Digest) -> Result<Vec<Digest>> {
        self.read(&Query::Blobs(low, high))
    }

    fn faults(&self) -> Result<Vec<String>> {
        self.read(&Query::Faults)
    }

    /// The writer keeps its receipts to itself.
    fn receipts(&self, _: Option<&str>) -> Result<Vec<(String, StoredReceipt)>> {
        Ok(Vec::new())
    }

    fn remote(&self) -> Option<&Self> {
        Some(self)
    }

    fn is_owner(&self) -> Result<bool> {
        Ok(false)
    }

    fn append(&self, _: &Row) -> Result<()> {
        no_raw_write()
    }

    fn set_size(&self, _: u64) -> Result<()> {
        no_raw_write()
    }

    fn put_blob(&self, _: Digest, _: &[u8]) -> Result<()> {
        no_raw_write()
    }

    fn put_receipt(&self, _: &str, _: StoredReceipt) -> Result<()> {
        no_raw_write()
    }

    fn marks(&self, _: Range<u64>) -> Result<Vec<Mark>> {
        no_raw_index()
    }

    fn pages(&self, _: Range<u64>) -> Result<Vec<Page>> {
        no_raw_index()
    }

    fn put_pages(&self, _: &[Page]) -> Result<()> {
        no_raw_write()
    }

    fn append_after(&self, _: Digest, _: &[EventRow<'_>], _: &[Page]) -> Result<bool> {
        no_raw_write()
    }

    fn erase(&self, _: Digest, _: &[u64]) -> Result<()> {
        no_raw_write()
    }

    fn scrub(&self) -> Result<bool> {
        no_raw_write()
    }
}
