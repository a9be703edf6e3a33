//! Signs checkpoints and copies them to a sink. It never signs two that contradict each other.

use std::io::Write;
use std::path::{Path, PathBuf};

use onus_core::json::{self, json};
use onus_core::{Code, Error, Result};
use onus_ledger::protocol::Route;
use onus_ledger::{Landmark, Ledger, Place};
use serde::{Deserialize, Serialize};

use crate::checkpoint::{self, Carried, Signer, VerifierKey};

const ENDING: &str = "checkpoint";
pub const VERIFIER_FILE: &str = "verifier.key";
/// Once a key was rotated: every verifier key of the sink, one on each line.
const ALL_VERIFIERS_FILE: &str = "verifier.keys";

#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Signed {
    pub checkpoint: String,
    pub verifier_key: String,
}

pub struct Notary {
    signer: Signer,
    sink: PathBuf,
    last: Option<Landmark>,
}

/// The checkpoint files in a sink, oldest first.
pub fn files_in(sink: &Path) -> Result<Vec<PathBuf>> {
    let files = sink.read_dir().and_then(|files| {
        files
            .map(|file| Ok(file?.path()))
            .collect::<std::io::Result<Vec<_>>>()
    });
    let mut files = files.map_err(|error| onus_files::cannot_read(sink, &error))?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == ENDING));
    files.sort();
    Ok(files)
}

pub fn read_checkpoint(file: &Path, keys: &[VerifierKey]) -> Result<Landmark> {
    checkpoint::open(
        &onus_files::read_text(file, onus_files::MIB)?.replace("\r\n", "\n"),
        keys,
    )
    .map_err(|error| error.at(file.display()))
}

/// Where a ledger without a writer has its signing key and its checkpoints.
pub fn own_files(ledger: &Ledger) -> Result<(PathBuf, PathBuf)> {
    let folder = match ledger.place() {
        Place::Folder(folder) => folder.clone(),
        _ => {
            let home = onus_ledger::user_folder().ok_or_else(|| {
                Error::not_evaluable(Code::Io, "there is no home folder for the signing key")
            })?;
            home.join("ledgers")
                .join(json::digest(&ledger.origin()?).short())
        }
    };
    Ok((folder.join("signing.key"), folder.join("checkpoints")))
}

/// The writer's checkpoint, or one signed here.
pub fn checkpoint_of(ledger: &Ledger) -> Result<Signed> {
    if let Some(writer) = ledger.writer() {
        return writer.post(Route::Checkpoint, &json!({}));
    }
    let (key, sink) = own_files(ledger.must_exist()?)?;
    Notary::open(ledger, &key, &sink)?.sign(ledger)
}

/// A proof that needs nothing but the verifier key, which is returned with it.
pub fn prove(ledger: &Ledger, entry: &onus_ledger::Entry) -> Result<(String, Signed)> {
    let signed = checkpoint_of(ledger)?;
    let (leaf, hashes) = ledger.inclusion(
        entry.leaf.index,
        checkpoint::open(&signed.checkpoint, &[])?.head,
    )?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let carried = Carried {
        leaf: text(&leaf),
        body: entry.body.as_ref().map(|body| text(&json::canonical(body))),
    };
    Ok((
        checkpoint::write_proof(&carried, entry.leaf.index, &hashes, &signed.checkpoint),
        signed,
    ))
}

fn make_key(path: &Path, name: &str) -> Result<()> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    onus_files::private::create_folder(folder)?;
    let text = Signer::generate(name)?;
    // A temporary file is readable by its owner alone.
    let written = tempfile::NamedTempFile::new_in(folder).and_then(|mut file| {
        file.write_all(text.as_bytes())
            .and_then(|()| file.as_file().sync_all())?;
        file.persist_noclobber(path).map_err(|error| error.error)
    });
    match written {
        Err(error) if !path.exists() => Err(Error::not_evaluable(
            Code::Io,
            format!("cannot write {}: {error}", path.display()),
        )),
        _ => Ok(()),
    }
}

/// Replaces the signing key. Both verifier keys are published first, so a rotation that is cut short can be repeated.
pub fn rotate(ledger: &Ledger, key: &Path, sink: &Path) -> Result<(VerifierKey, PathBuf)> {
    let (current, all) = (sink.join(VERIFIER_FILE), sink.join(ALL_VERIFIERS_FILE));
    let earlier =
        onus_files::read_text(if all.exists() { &all } else { &current }, onus_files::MIB)?;
    let text = Signer::generate(&ledger.origin()?)?;
    let verifier = Signer::read(&text)?.verifier;
    onus_files::write(&all, format!("{}\n{verifier}\n", earlier.trim()).as_bytes())?;
    // Nothing else in onus may write over a key, so each new one is made beside the old.
    let (new_key, new_verifier) = (key.with_extension("new"), current.with_extension("new"));
    onus_files::write_private(&new_key, |file| Ok(file.write_all(text.as_bytes())?))?;
    onus_files::write(&new_verifier, format!("{verifier}\n").as_bytes())?;
    std::fs::rename(&new_key, key)?;
    std::fs::rename(&new_verifier, &current)?;
    Ok((verifier, all))
}

/// What the sink's checkpoints cover, and a restored store lacks.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Loss {
    /// The size of the newest checkpoint that the store still continues.
    pub proved_size: u64,
    pub restored_size: u64,
    /// The size and the root of the newest checkpoint. Entries after it may be lost too.
    pub signed_size: u64,
    pub signed_root: onus_core::Digest,
    /// Where the checkpoints that the store does not continue are kept.
    pub set_aside_in: PathBuf,
    #[serde(skip)]
    files: Vec<PathBuf>,
}

pub fn loss(ledger: &Ledger, sink: &Path) -> Result<Loss> {
    let (origin, head) = (ledger.origin()?, ledger.head()?);
    let (mut files, mut newest, mut proved_size) = (Vec::new(), None, 0);
    for file in files_in(sink)?.into_iter().rev() {
        let signed = read_checkpoint(&file, &[])?;
        if signed.origin != origin {
            return Err(Error::altered(format!(
                "{} is of another log than the store",
                file.display()
            )));
        }
        if ledger.extends(head, signed.head)? {
            proved_size = signed.head.size;
            break;
        }
        newest.get_or_insert(signed.head);
        files.push(file);
    }
    let newest = newest.ok_or_else(|| {
        Error::usage("the store continues every checkpoint, so nothing is known to be lost")
    })?;
    let set_aside_in = sink.join(format!("lost-{}-{}", newest.size, newest.root.short()));
    Ok(Loss {
        proved_size,
        restored_size: head.size,
        signed_size: newest.size,
        signed_root: newest.root,
        set_aside_in,
        files,
    })
}

impl Loss {
    pub(crate) fn set_checkpoints_aside(&self) -> Result<()> {
        onus_files::create_folder(&self.set_aside_in)?;
        // The newest goes last, since the writer does not start while it is there.
        for file in self.files.iter().rev() {
            std::fs::rename(
                file,
                self.set_aside_in.join(file.file_name().unwrap_or_default()),
            )?;
        }
        Ok(())
    }
}

impl Notary {
    /// Makes the key if the sink is new. With another key than before, nothing in the sink could be verified together.
    pub fn open(ledger: &Ledger, key: &Path, sink: &Path) -> Result<Self> {
        let published = sink.join(VERIFIER_FILE);
        let other_key = |what: &str| {
            Error::refused(
                Code::LostKey,
                format!(
                    "{} {what} the key of the checkpoints in {}",
                    key.display(),
                    sink.display()
                ),
            )
            .hint("put that key back; to start over with a new one, move the sink away")
        };
        if !key.exists() {
            let has_signed =
                published.exists() || files_in(sink).is_ok_and(|files| !files.is_empty());
            // Another process may have made both the key and the sink since the first look.
            if has_signed && !key.exists() {
                return Err(other_key("is gone, and was"));
            }
            make_key(key, &ledger.origin()?)?;
        }
        let signer = Signer::read(&onus_files::read_text(key, onus_files::MIB)?)
            .map_err(|error| error.at(key.display()))?;
        onus_files::create_folder(sink)?;
        let last = files_in(sink)?
            .pop()
            .map(|file| read_checkpoint(&file, &[]))
            .transpose()?;
        if !published.exists() {
            onus_files::write(&published, format!("{}\n", signer.verifier).as_bytes())
                .or_else(|error| published.exists().then_some(()).ok_or(error))?;
        }
        if onus_files::read_text(&published, onus_files::MIB)?.trim() != signer.verifier.to_string()
        {
            return Err(other_key("is not"));
        }
        Ok(Self {
            signer,
            sink: sink.to_owned(),
            last,
        })
    }

    pub fn sign(&mut self, ledger: &Ledger) -> Result<Signed> {
        let now = Landmark {
            origin: ledger.origin()?,
            head: ledger.head()?,
        };
        if let Some(last) = &self.last
            && (last.origin != now.origin || !ledger.extends(now.head, last.head)?)
        {
            let message = format!(
                "the log does not continue the checkpoint of size {} in {}",
                last.head.size,
                self.sink.display()
            );
            return Err(Error::altered(message)
                .hint("`onus verify --checkpoint` with that folder says where they part; after a restore from a backup, run `onus writer restore`"));
        }
        let checkpoint = self.signer.sign(&now);
        if self.last.as_ref() != Some(&now) {
            onus_files::write(
                &self.sink.join(format!("{:020}.{ENDING}", now.head.size)),
                checkpoint.as_bytes(),
            )?;
            self.last = Some(now);
        }
        Ok(Signed {
            checkpoint,
            verifier_key: self.signer.verifier.to_string(),
        })
    }
}
