//! The contents of files at a revision.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::PoisonError;

use onus_core::{Code, Error, Result};

use crate::{Oid, Repository};

const MOST_BLOB_BYTES: u64 = 256 << 20;

/// One `git cat-file --batch` that answers every read.
pub struct Reader {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

enum Object {
    Blob(Oid, Vec<u8>),
    Commit(Oid),
    TooLarge,
    Other,
    End,
}

fn read_object(output: &mut impl BufRead) -> Result<Object> {
    let mut header = Vec::new();
    output.read_until(b'\n', &mut header)?;
    let header = String::from_utf8_lossy(&header);
    let words: Vec<_> = header.split_whitespace().collect();
    let (oid, kind, size) = match words[..] {
        [] => return Ok(Object::End),
        [oid, kind, size] if let (Ok(oid), Ok(size)) = (oid.parse(), size.parse::<u64>()) => {
            (oid, kind, size)
        }
        _ => return Ok(Object::Other),
    };
    if kind != "blob" || size > MOST_BLOB_BYTES {
        std::io::copy(&mut output.take(size + 1), &mut std::io::sink())?;
        return Ok(match kind {
            "blob" => Object::TooLarge,
            "commit" => Object::Commit(oid),
            _ => Object::Other,
        });
    }
    let mut bytes = vec![0; size as usize + 1];
    output.read_exact(&mut bytes)?;
    bytes.pop();
    Ok(Object::Blob(oid, bytes))
}

impl Repository {
    fn object(&self, name: &str) -> Result<Object> {
        let mut slot = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        let mut reader = match slot.take() {
            Some(reader) => reader,
            None => {
                let mut child = self
                    .git()
                    .args(["cat-file", "--batch"])
                    .spawn(Stdio::null())?;
                let Some(output) = child.stdout.take() else {
                    return Ok(Object::End);
                };
                Reader {
                    child,
                    output: BufReader::new(output),
                }
            }
        };
        reader
            .child
            .stdin
            .iter_mut()
            .try_for_each(|stdin| stdin.write_all(format!("{name}\n").as_bytes()))?;
        let object = read_object(&mut reader.output)?;
        *slot = Some(reader).filter(|_| !matches!(object, Object::End));
        Ok(object)
    }

    /// The commit whose hash starts with these digits. It starts no new process.
    pub fn commit_by_hash(&self, digits: &str) -> Result<Option<Oid>> {
        if !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        Ok(
            if let Object::Commit(id) = self.object(&format!("{digits}^{{commit}}"))? {
                Some(id)
            } else {
                None
            },
        )
    }

    /// `None` where `at` has no file of that name.
    pub fn file(&self, at: &Oid, path: &str) -> Result<Option<Vec<u8>>> {
        if path.contains(['\n', '\0'])
            || path.split('/').any(|part| ["", ".", ".."].contains(&part))
        {
            return Ok(None);
        }
        let unreadable = |why: &str| {
            Error::not_evaluable(Code::GitFailed, format!("{path} at {} {why}", at.short()))
        };
        let object = self.object(&format!("{at}:{path}"))?;
        match object {
            Object::Blob(_, bytes) => Ok(Some(bytes)),
            Object::TooLarge => Err(unreadable("is larger than the limit of 256 MiB")),
            Object::End => Err(unreadable("cannot be read")),
            Object::Other
                if self.incomplete.is_some()
                    && self.files(at)?.iter().any(|known| known == path) =>
            {
                Err(unreadable("was left out of this clone"))
            }
            Object::Other | Object::Commit(_) => Ok(None),
        }
    }

    pub fn text(&self, at: &Oid, path: &str) -> Result<Option<String>> {
        Ok(self
            .file(at, path)?
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn files(&self, at: &Oid) -> Result<Vec<String>> {
        self.git()
            .args(["ls-tree", "-r", "-z", "--name-only", at.as_str()])
            .names()
    }

    /// Visits every version of every file, in no order, until `visit` returns false. Returns whether it saw them all.
    pub fn each_blob(&self, mut visit: impl FnMut(&Oid, &[u8]) -> bool) -> Result<bool> {
        let listing = [
            "cat-file",
            "--batch-all-objects",
            "--unordered",
            "--batch-check=%(objecttype) %(objectname)",
        ];
        let listed = self.git().args(listing).text()?;
        let blobs: String = listed
            .split_inclusive('\n')
            .filter_map(|line| line.strip_prefix("blob "))
            .collect();
        let mut whole = true;
        self.git()
            .args(["cat-file", "--batch", "--buffer"])
            .input(blobs)
            .stream(|output| {
                loop {
                    match read_object(output)? {
                        Object::End => return Ok(true),
                        Object::Blob(oid, bytes) if visit(&oid, &bytes) => {}
                        Object::Blob(..) => {
                            whole = false;
                            return Ok(false);
                        }
                        _ => whole = false,
                    }
                }
            })?;
        Ok(whole)
    }
}
