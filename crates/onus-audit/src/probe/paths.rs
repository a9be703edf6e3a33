//! The files that a record names, as a second party supplies them.

use std::path::{Path, PathBuf};

use onus_core::{Code, Error, Result};
use onus_flow::World;

/// Data that a verdict rests on is the second party's own, never the bundle's: `given` with `flag`, or in its project.
pub fn supplied(
    world: &World<'_>,
    recorded: Option<&str>,
    given: Option<&Path>,
    flag: &str,
) -> Result<Option<PathBuf>> {
    let Some(recorded) = recorded else {
        return Ok(None);
    };
    match given
        .map(Path::to_owned)
        .or_else(|| world.in_project(recorded))
    {
        Some(path) => Ok(Some(path)),
        None => Err(Error::not_evaluable(
            Code::TargetMissing,
            format!("it read {recorded}, which the project does not have"),
        )
        .hint(format!("name yours with {flag}"))),
    }
}
