//! What a run may read. Nothing is readable unless it is granted here, and what is hidden stays so inside a granted folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use onus_core::regex;

/// The system's programs, libraries and data. `/usr/src` and most of `/etc` hold projects and keys, and are not here.
const SYSTEM: &str = "/bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /gnu/store /var/lib/rustup
    /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libx32 /usr/libexec /usr/include /usr/share /usr/games
    /usr/local/bin /usr/local/sbin /usr/local/lib /usr/local/lib64 /usr/local/libexec /usr/local/include /usr/local/share
    /etc/ld.so.cache /etc/ld.so.conf /etc/ld.so.conf.d /etc/alternatives /etc/passwd /etc/group /etc/nsswitch.conf
    /etc/hosts /etc/host.conf /etc/gai.conf /etc/protocols /etc/services /etc/localtime /etc/timezone /etc/locale.alias
    /etc/os-release /etc/debian_version /etc/lsb-release /etc/mime.types /etc/magic /etc/terminfo /etc/fonts
    /etc/ssl/certs /etc/ssl/openssl.cnf /etc/pki/ca-trust /etc/crypto-policies
    /sys/devices/system/cpu /sys/fs/cgroup /sys/kernel/mm /dev/fd /dev/stdin /dev/stdout /dev/stderr";

/// How far below a project's folder its secrets are looked for. A run starts often, and a project may be huge.
const SECRETS_DEPTH: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct Readable {
    /// As they were named, so that the links on the way to each are known.
    granted: BTreeSet<PathBuf>,
    /// Real paths.
    hidden: BTreeSet<PathBuf>,
}

/// A [`Readable`] in the terms of a kernel that can only grant.
#[derive(Debug, Default)]
pub struct Grants {
    /// Real paths of files, and of folders with all that is in them.
    pub whole: BTreeSet<PathBuf>,
    /// Folders that hold something hidden. They can be listed, and the rest of their content is in `whole`.
    pub listed: BTreeSet<PathBuf>,
    /// Links that lead to what is granted, or lie in a listed folder. A link itself grants nothing.
    pub links: BTreeSet<PathBuf>,
}

/// Whether files of this name hold credentials by convention.
pub fn is_secret_name(name: &str) -> bool {
    let is_sample = regex!(r"(?i)[._-](example|sample|template|dist|defaults?)\b").is_match(name);
    let is_secret = regex!(
        r"(?ix)^\.env(rc)?($|[._-])|\.env$|^\.dev\.vars$
        |^\.(netrc|npmrc|pypirc|pgpass|my\.cnf|git-credentials|htpasswd|vault[_-](token|pass\w*)|secrets?|aws|ssh|gnupg|kube|azure|docker|direnv|terraform|claude)$
        |^id_(rsa|dsa|ecdsa|ed25519)$|^kubeconfig|^settings\.local\.json$|^local\.(properties|settings\.json)$|^wp-config\.php$
        |\.(pem|key|p12|pfx|jks|keystore|kdbx|tfvars|tfstate(\.backup)?|token|secret)$
        |^(secrets?|credentials|local_settings)(\.(py|js|rb|php|sh))?$
        |(^|[._-])(secrets?|credentials?|tokens?|passwords?|service[_-]?account|auth)([._-][\w.-]*)?\.(json|ya?ml|toml|txt|ini|conf|cfg|properties)$"
    );
    is_secret.is_match(name) && !is_sample
}

/// Whether a file is a secret by its own name or its folder's. It is for files that onus reads on a stranger's word.
pub fn is_secret(real: &Path) -> bool {
    real.iter()
        .rev()
        .take(2)
        .any(|name| is_secret_name(&name.to_string_lossy()))
}

/// Whether a folder of this name holds installed packages, whose files are nobody's secrets whatever they are called.
pub fn holds_packages(name: &str) -> bool {
    [
        "node_modules",
        "site-packages",
        "vendor",
        ".venv",
        "venv",
        ".yarn",
    ]
    .contains(&name)
}

pub(crate) fn home() -> Option<PathBuf> {
    std::env::home_dir()?.canonicalize().ok()
}

/// Whether a folder holds everything of a user or a machine, and so is no project's or toolchain's own.
pub(crate) fn is_common_ground(folder: &Path) -> bool {
    let Ok(real) = folder.canonicalize() else {
        return true;
    };
    let is_temporary = std::env::temp_dir()
        .canonicalize()
        .is_ok_and(|temporary| temporary == real);
    let shared = [
        "/", "/etc", "/home", "/mnt", "/opt", "/root", "/run", "/srv", "/tmp", "/usr", "/var",
        "/var/tmp",
    ];
    let is_settings = home().is_some_and(|home| {
        let first = real
            .strip_prefix(&home)
            .ok()
            .map(|inside| inside.components().count());
        first == Some(0)
            || (first == Some(1)
                && real
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes()[0] == b'.'))
    });
    is_temporary || is_settings || shared.iter().any(|shared| real == Path::new(shared))
}

/// A folder that cannot be listed has nothing to grant or to hide.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| {
        (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        )
    })
}

impl Readable {
    pub(crate) fn system() -> Self {
        let mut readable = Self::default();
        readable
            .granted
            .extend(SYSTEM.split_whitespace().map(PathBuf::from));
        // Cross compilers have a folder named after their target, and Debian moves a runtime's own files to /etc.
        let is_toolchains =
            regex!(r"-(linux|w64|none)-|^(python[\d.]*|pypy3?|perl|java.*|clang|R|php)$");
        let named = entries(Path::new("/usr")).chain(entries(Path::new("/etc")));
        readable.granted.extend(
            named
                .filter(|(name, _)| is_toolchains.is_match(name))
                .map(|(_, path)| path),
        );
        readable
    }

    pub fn grant(&mut self, path: impl Into<PathBuf>) {
        self.granted.insert(path.into());
    }

    pub fn hide(&mut self, path: &Path) {
        self.hidden.extend(path.canonicalize());
    }

    pub fn covers(&self, real: &Path) -> bool {
        let is_granted = self
            .granted
            .iter()
            .filter_map(|path| path.canonicalize().ok())
            .any(|path| real.starts_with(path));
        is_granted && !real.ancestors().any(|above| self.hidden.contains(above))
    }

    pub fn add(&mut self, other: &Self) {
        self.granted.extend(other.granted.iter().cloned());
        self.hidden.extend(other.hidden.iter().cloned());
    }

    /// A folder in which the user works, or the checkout around it, without its ledger, its git settings and its secrets.
    /// The home folder is none.
    pub fn project(folder: &Path) -> Self {
        let mut readable = Self::default();
        let real = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
        if !is_common_ground(folder) {
            readable.grant_without_secrets(folder, SECRETS_DEPTH);
        }
        if !real.join(".git").exists() {
            let mut above = real
                .ancestors()
                .skip(1)
                .take_while(|above| !is_common_ground(above));
            if let Some(checkout) = above.find(|above| above.join(".git").exists()) {
                readable.grant_without_secrets(checkout, SECRETS_DEPTH);
            }
        }
        readable
    }

    /// A folder of installed packages, without the credentials of its package manager.
    pub fn grant_packages(&mut self, folder: &Path) {
        self.grant_without_secrets(folder, 1);
        self.grant_program(&folder.join("bin/python"));
    }

    pub(crate) fn grant_without_secrets(&mut self, folder: &Path, depth: usize) {
        self.grant(folder);
        let mut pending = vec![(folder.to_owned(), depth)];
        while let Some((folder, depth)) = pending.pop() {
            let is_of_packages = folder
                .file_name()
                .is_some_and(|name| holds_packages(&name.to_string_lossy()));
            // A package may be called anything, and none starts with a dot.
            for (name, path) in entries(&folder).filter(|(name, path)| {
                (!is_of_packages || name.starts_with('.')) && !path.is_symlink()
            }) {
                if is_secret_name(&name) || name.starts_with("ledger.db") || name == ".onus" {
                    self.hide(&path);
                } else if name == ".git" {
                    // The address of a remote may hold a token.
                    self.hide(&path.join("config"));
                } else if depth > 1 && !is_of_packages && path.is_dir() {
                    pending.push((path, depth - 1));
                }
            }
        }
    }

    /// The shared objects that a file may load by name: those beside it, and one folder further down.
    pub fn grant_plugins_beside(&mut self, file: &Path) {
        let Some(folder) = file.parent().filter(|_| !is_system(file)) else {
            return;
        };
        let below = entries(folder).filter(|(_, path)| path.is_dir() && !is_common_ground(folder));
        let all = entries(folder).chain(below.flat_map(|(_, path)| entries(&path)));
        let is_library = |name: &str| regex!(r"\.so(\.\d+)*$").is_match(name);
        let is_one = |(name, path): &(String, PathBuf)| {
            is_library(name)
                && path
                    .canonicalize()
                    .is_ok_and(|real| real.is_file() && is_library(&real.to_string_lossy()))
        };
        self.granted
            .extend(all.filter(is_one).map(|(_, path)| path));
    }

    /// What the user named is granted whole, whatever is hidden in it.
    pub(crate) fn grants(&self, named: &[PathBuf]) -> Grants {
        let mut grants = Grants::default();
        for path in self.granted.iter().chain(named) {
            grants.note_links_on(path, 0);
        }
        grants
            .whole
            .extend(named.iter().filter_map(|path| path.canonicalize().ok()));
        // A path that does not exist on this machine needs no rule, and /proc has one of its own.
        let real = self
            .granted
            .iter()
            .filter_map(|path| path.canonicalize().ok());
        let mut pending: Vec<_> = real.filter(|path| !path.starts_with("/proc")).collect();
        while let Some(path) = pending.pop() {
            match self
                .hidden
                .range(path.clone()..)
                .next()
                .filter(|hidden| hidden.starts_with(&path))
            {
                None => _ = grants.whole.insert(path),
                Some(hidden) if *hidden == path => {}
                Some(_) => {
                    for (_, inner) in entries(&path) {
                        if inner.is_symlink() {
                            _ = grants.links.insert(inner)
                        } else {
                            pending.push(inner)
                        }
                    }
                    grants.listed.insert(path);
                }
            }
        }
        grants
    }
}

pub(crate) fn is_system(path: &Path) -> bool {
    SYSTEM
        .split_whitespace()
        .any(|folder| path.starts_with(folder))
}

impl Grants {
    fn note_links_on(&mut self, path: &Path, depth: usize) {
        /// The kernel's own limit on links in one lookup.
        const MOST_LINKS: usize = 40;
        for part in path
            .ancestors()
            .filter(|part| depth < MOST_LINKS && !part.starts_with("/proc"))
        {
            let (Ok(target), Some(parent), Some(name)) =
                (part.read_link(), part.parent(), part.file_name())
            else {
                continue;
            };
            let Ok(parent) = parent.canonicalize() else {
                continue;
            };
            if self.links.insert(parent.join(name)) {
                self.note_links_on(&parent.join(target), depth + 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_known_by_their_names() {
        for name in [
            ".env",
            ".env.local",
            "prod.env",
            ".npmrc",
            "server.key",
            "secrets.yml",
            "client_secret_1.json",
        ] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in [
            ".env.example",
            "env.c",
            "token.c",
            "tokenizer.json",
            "auth.py",
            "keys.h",
            "token_leak.py",
        ] {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
