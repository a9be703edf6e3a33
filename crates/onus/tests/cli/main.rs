//! Drives the real `onus` binary, with real compilers and repositories. A missing tool fails a test.

mod bundles;
mod calls;
mod claims;
mod inspect;
mod manual;
mod refusals;
mod sandbox;
mod store;
mod support;
