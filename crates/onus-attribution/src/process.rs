//! The process at the other end of a Unix socket.

use std::sync::LazyLock;

use onus_core::Digest;
use onus_http::Peer;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub uid: u32,
    /// Its number and start time, which no other process since that boot shares.
    pub instance: Option<String>,
    /// Only a privileged reader, or the same user, can see it.
    pub executable_sha256: Option<Digest>,
}

fn instance_of(pid: i32) -> Option<String> {
    static BOOT: LazyLock<Option<String>> = LazyLock::new(|| {
        Some(
            std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
                .ok()?
                .get(..8)?
                .to_owned(),
        )
    });
    let status = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The name, in brackets, may hold anything; the start time is the twentieth field after it.
    let ticks = status.rsplit_once(')')?.1.split_whitespace().nth(19)?;
    Some(format!(
        "process {pid} started at tick {ticks} of boot {}",
        BOOT.as_ref()?
    ))
}

#[cfg(unix)]
fn executable_of(pid: i32) -> Option<Digest> {
    use std::collections::BTreeMap;
    use std::io::Read;
    use std::os::unix::fs::MetadataExt;
    static KNOWN: std::sync::Mutex<BTreeMap<(u64, u64, i64, i64), Digest>> =
        std::sync::Mutex::new(BTreeMap::new());
    let mut file = std::fs::File::open(format!("/proc/{pid}/exe")).ok()?;
    let metadata = file
        .metadata()
        .ok()
        .filter(|metadata| metadata.len() <= 512 * onus_files::MIB)?;
    let version = (
        metadata.dev(),
        metadata.ino(),
        metadata.ctime(),
        metadata.ctime_nsec(),
    );
    if let Some(known) = crate::serving::lock(&KNOWN).get(&version) {
        return Some(*known);
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    let digest = Digest::of(&bytes);
    Some(
        *crate::serving::lock(&KNOWN)
            .entry(version)
            .or_insert(digest),
    )
}

#[cfg(not(unix))]
fn executable_of(_: i32) -> Option<Digest> {
    None
}

impl Process {
    /// A peer with an SVID is known by that alone, which saves a digest of its executable.
    pub fn of<'a>(peer: &'a Peer, svid: Option<&str>) -> Option<&'a Self> {
        svid.is_none()
            .then(|| peer.once(|| Self::read(peer))?.as_ref())?
    }

    pub fn read(peer: &Peer) -> Option<Self> {
        let (uid, pid) = peer.credentials?;
        // From another PID namespace, the kernel gives 0.
        let pid = pid.filter(|pid| *pid > 0);
        Some(Self {
            uid,
            instance: pid.and_then(instance_of),
            executable_sha256: pid.and_then(executable_of),
        })
    }
}
