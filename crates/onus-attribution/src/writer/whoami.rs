//! What the writer tells a caller about itself, for the drill.

use std::path::PathBuf;

use onus_core::entry::Leaf;
use onus_core::json::Value;
use serde::{Deserialize, Serialize};

use super::config::Right;

/// Where the writer keeps things, so that a drill can try them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Locations {
    pub store: String,
    pub signing_key: PathBuf,
    pub sink: PathBuf,
    pub config: PathBuf,
    /// Whoever can change one of them can issue tokens.
    pub key_sets: Vec<PathBuf>,
    pub socket: Option<PathBuf>,
    /// The same with links followed, where that differs. A caller cannot see those inside the writer's folders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved: Option<Box<Self>>,
}

impl Locations {
    pub(super) fn with_resolved(&self) -> Self {
        let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
        let resolved = Self {
            store: real(&PathBuf::from(&self.store)).display().to_string(),
            signing_key: real(&self.signing_key),
            sink: real(&self.sink),
            config: real(&self.config),
            key_sets: self.key_sets.iter().map(real).collect(),
            socket: self.socket.as_ref().map(real),
            resolved: None,
        };
        Self {
            resolved: (resolved != *self).then(|| resolved.into()),
            ..self.clone()
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Whoami {
    pub workload: String,
    pub instance: Option<String>,
    pub rights: Vec<Right>,
    pub locations: Locations,
    #[serde(default)]
    pub issuers: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct OwnAction {
    pub leaf: Leaf,
    pub body: Value,
}
