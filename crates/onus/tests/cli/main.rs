//! Drives the real `onus` binary, with real compilers and repositories. A missing tool fails a test.

mod bundles;
mod calls;
mod careless;
mod claims;
mod coverage;
mod deps;
mod gate;
mod history;
mod inspect;
mod lab;
mod layouts;
mod manual;
mod page;
mod refusals;
mod sandbox;
mod signatures;
mod store;
mod support;
mod triage;
mod verify;
