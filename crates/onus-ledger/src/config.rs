//! The user's own configuration. A project can never supply it.

use std::env;
use std::path::PathBuf;

use onus_core::Result;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// Users whose asserted and imported evidence counts as if onus had witnessed it.
    #[serde(default)]
    trust: Vec<String>,
}

pub fn user_folder() -> Option<PathBuf> {
    // A relative path would be looked up inside whatever project is open.
    let folder = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let home = folder("XDG_CONFIG_HOME").or_else(|| Some(folder("HOME")?.join(".config")));
    Some(home.or_else(|| folder("APPDATA"))?.join("onus"))
}

pub fn trusted_actors() -> Result<Vec<String>> {
    let Some(path) = user_folder()
        .map(|folder| folder.join("config.toml"))
        .filter(|path| path.exists())
    else {
        return Ok(Vec::new());
    };
    onus_files::parse_toml::<Config>(
        &path,
        &onus_files::roots::own(|| onus_files::read_text(&path, onus_files::MIB))?,
    )
    .map(|config| config.trust)
}
