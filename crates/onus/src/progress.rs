//! How far a long command has come: a bar on a terminal, and lines for `onus mcp` to pass on.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::context::Context;
use crate::reply::tell;

/// Starts a line on stderr that `onus mcp` passes on as progress.
pub const PROGRESS: &str = "progress: ";

/// The bar goes when this is dropped.
pub struct Progress {
    bar: ProgressBar,
    is_served: bool,
    told_percent: AtomicU64,
}

impl Progress {
    pub fn new(context: &Context) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {elapsed}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::no_length()
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        Self {
            bar,
            is_served: !context.global().only_within.is_empty(),
            told_percent: AtomicU64::new(u64::MAX),
        }
    }

    /// Keeps the clock running through steps that report nothing themselves.
    #[must_use]
    pub fn ticking(self) -> Self {
        self.bar.enable_steady_tick(Duration::from_millis(500));
        self
    }

    pub fn show(&self, doing: impl std::fmt::Display, done: u64, total: u64) {
        self.bar.set_length(total);
        self.bar.set_position(done);
        self.bar.set_message(doing.to_string());
        let percent = (u128::from(done) * 100 / u128::from(total.max(1))) as u64;
        if self.is_served && self.told_percent.swap(percent, Ordering::Relaxed) != percent {
            tell(&format!("{PROGRESS}{doing}: {percent}%"));
        }
    }
}
