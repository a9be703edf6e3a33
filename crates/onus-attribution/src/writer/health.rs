//! What an operator's monitoring asks of the writer.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use onus_ledger::protocol::Route;

use crate::serving::lock;

type RouteAndStatus = (&'static str, u16);

/// These outlive a reload of the configuration.
#[derive(Default)]
pub struct Metrics {
    /// How many requests there were and how long they took, by route and HTTP status.
    requests: Mutex<BTreeMap<RouteAndStatus, (u64, Duration)>>,
    last_checkpoint: AtomicI64,
    cannot_sign: AtomicBool,
}

impl Metrics {
    pub fn count(&self, route: Option<Route>, status: u16, took: Duration) {
        let mut requests = lock(&self.requests);
        let (count, time) = requests
            .entry((route.map_or("other", Route::as_str), status))
            .or_default();
        *count += 1;
        *time += took;
    }

    pub fn note_checkpoint(&self, is_signed: bool) {
        self.cannot_sign.store(!is_signed, Ordering::Relaxed);
        if is_signed {
            self.last_checkpoint
                .store(jiff::Timestamp::now().as_second(), Ordering::Relaxed);
        }
    }

    pub fn cannot_sign(&self) -> bool {
        self.cannot_sign.load(Ordering::Relaxed)
    }

    /// In Prometheus's text format.
    pub fn exposition(&self, entries: u64) -> String {
        let mut text = format!(
            "# HELP onus_entries Entries in the log.\n# TYPE onus_entries gauge\nonus_entries {entries}\n\
             # HELP onus_last_checkpoint_timestamp_seconds When the log was last signed.\n\
             # TYPE onus_last_checkpoint_timestamp_seconds gauge\nonus_last_checkpoint_timestamp_seconds {}\n\
             # HELP onus_request_seconds Requests, by route and HTTP status.\n# TYPE onus_request_seconds summary\n",
            self.last_checkpoint.load(Ordering::Relaxed)
        );
        for ((route, status), (count, time)) in lock(&self.requests).iter() {
            let labels = format!("{{route=\"{route}\",status=\"{status}\"}}");
            let _ = writeln!(text, "onus_request_seconds_count{labels} {count}");
            let _ = writeln!(
                text,
                "onus_request_seconds_sum{labels} {}",
                time.as_secs_f64()
            );
        }
        text
    }
}
