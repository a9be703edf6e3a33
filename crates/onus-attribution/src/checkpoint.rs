//! Signed checkpoints and inclusion proofs, as C2SP's signed-note, tlog-checkpoint and tlog-proof have them. Pure.

use std::fmt;
use std::str::FromStr;

use base64::prelude::*;
use onus_core::entry::Leaf;
use onus_core::json::{self, Value};
use onus_core::merkle::{Head, leaf_hash};
use onus_core::{Code, Digest, Error, ErrorKind, Result};
use onus_ledger::Landmark;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

const ED25519_TYPE: u8 = 1;
const PRIVATE: &str = "PRIVATE+KEY+";
const PROOF_HEADER: &str = "c2sp.org/tlog-proof@v1";
const MOST_SIGNATURES: usize = 100;

fn forged(message: &str) -> Error {
    Error {
        kind: ErrorKind::Altered,
        ..Error::refused(Code::BadProof, message)
    }
}

fn hash_of(line: &str) -> Option<Digest> {
    BASE64_STANDARD
        .decode(line)
        .ok()?
        .try_into()
        .ok()
        .map(Digest)
}

fn number_of(text: &str) -> Option<u64> {
    text.parse()
        .ok()
        .filter(|number: &u64| number.to_string() == text)
}

/// `name+id+key`, of a verifier or a signer.
fn split_key(text: &str) -> Option<(&str, &str, [u8; 32])> {
    let (name, rest) = text.trim().split_once('+')?;
    let (id, key) = rest.split_once('+')?;
    Some((
        name,
        id,
        BASE64_STANDARD
            .decode(key)
            .ok()?
            .strip_prefix(&[ED25519_TYPE])?
            .try_into()
            .ok()?,
    ))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VerifierKey {
    pub name: String,
    public: Vec<u8>,
}

impl VerifierKey {
    fn id(&self) -> Vec<u8> {
        Digest::of_parts(&[self.name.as_bytes(), &[b'\n', ED25519_TYPE], &self.public]).0[..4]
            .to_vec()
    }

    fn with_key(&self, key: &[u8]) -> String {
        format!(
            "{}+{}+{}",
            self.name,
            hex::encode(self.id()),
            BASE64_STANDARD.encode([&[ED25519_TYPE], key].concat())
        )
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_key(&self.public))
    }
}

impl FromStr for VerifierKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = split_key(text).map(|(name, id, public)| {
            (
                id,
                Self {
                    name: name.to_owned(),
                    public: public.into(),
                },
            )
        });
        key.filter(|(id, key)| *id == hex::encode(key.id()))
            .map(|(_, key)| key)
            .ok_or_else(|| {
                Error::unreadable("this is not a verifier key: NAME+ID+BASE64")
                    .hint("`onus checkpoint` prints it")
            })
    }
}

pub struct Signer {
    pair: Ed25519KeyPair,
    pub verifier: VerifierKey,
}

impl Signer {
    fn of(name: &str, seed: &[u8]) -> Result<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed)
            .map_err(|error| Error::unreadable(error.to_string()))?;
        Ok(Self {
            verifier: VerifierKey {
                name: name.to_owned(),
                public: pair.public_key().as_ref().into(),
            },
            pair,
        })
    }

    /// The text of a new key's file.
    pub fn generate(name: &str) -> Result<String> {
        let seed = onus_ledger::random_hex::<32>()?.parse::<Digest>()?.0;
        Ok(format!(
            "{PRIVATE}{}\n",
            Self::of(name, &seed)?.verifier.with_key(&seed)
        ))
    }

    pub fn read(text: &str) -> Result<Self> {
        let (name, _, seed) = text
            .strip_prefix(PRIVATE)
            .and_then(split_key)
            .ok_or_else(|| Error::unreadable("this is not a signing key"))?;
        Self::of(name, &seed)
    }

    pub fn sign(&self, checkpoint: &Landmark) -> String {
        let text = format!(
            "{}\n{}\n{}\n",
            checkpoint.origin,
            checkpoint.head.size,
            BASE64_STANDARD.encode(checkpoint.head.root.0)
        );
        let signature = [
            &self.verifier.id(),
            self.pair.sign(text.as_bytes()).as_ref(),
        ]
        .concat();
        format!(
            "{text}\n— {} {}\n",
            self.verifier.name,
            BASE64_STANDARD.encode(signature)
        )
    }
}

/// Reads a checkpoint. Given keys, one of them must have signed it.
pub fn open(note: &str, keys: &[VerifierKey]) -> Result<Landmark> {
    let malformed = || {
        Error::unreadable("this is not a signed checkpoint")
            .hint("it is what `onus checkpoint` prints, to its last newline")
    };
    let is_text = note.ends_with('\n') && !note.contains(|letter| letter < ' ' && letter != '\n');
    let (text, signatures) = note.split_at(
        note.rfind("\n\n")
            .filter(|_| is_text)
            .ok_or_else(malformed)?
            + 1,
    );
    let signature = |line: &str| {
        let (name, signature) = line.strip_prefix("— ")?.split_once(' ')?;
        Some((
            name.to_owned(),
            BASE64_STANDARD
                .decode(signature)
                .ok()
                .filter(|bytes| bytes.len() > 4)?,
        ))
    };
    let signatures = signatures[1..]
        .lines()
        .map(signature)
        .collect::<Option<Vec<_>>>();
    let mut is_signed = keys.is_empty();
    for (name, bytes) in signatures
        .filter(|all| (1..=MOST_SIGNATURES).contains(&all.len()))
        .ok_or_else(malformed)?
    {
        if let Some(key) = keys
            .iter()
            .find(|key| key.name == name && key.id() == bytes[..4])
        {
            UnparsedPublicKey::new(&ED25519, &key.public)
                .verify(text.as_bytes(), &bytes[4..])
                .map_err(|_| forged("the checkpoint's signature is false"))?;
            is_signed = true;
        }
    }
    if !is_signed {
        return Err(forged("the checkpoint is not signed by that key"));
    }
    let mut lines = text.lines();
    let mut read = || {
        Some(Landmark {
            origin: lines.next()?.to_owned(),
            head: Head {
                size: number_of(lines.next()?)?,
                root: hash_of(lines.next()?)?,
            },
        })
    };
    read().ok_or_else(malformed)
}

/// The entry as the proof's `extra` line carries it, byte for byte.
#[derive(Serialize, Deserialize)]
pub struct Carried {
    pub leaf: String,
    pub body: Option<String>,
}

pub fn write_proof(entry: &Carried, index: u64, hashes: &[Digest], checkpoint: &str) -> String {
    let hashes: String = hashes
        .iter()
        .map(|hash| BASE64_STANDARD.encode(hash.0) + "\n")
        .collect();
    format!(
        "{PROOF_HEADER}\nextra {}\nindex {index}\n{hashes}\n{checkpoint}",
        BASE64_STANDARD.encode(json::canonical(entry))
    )
}

pub struct Proved {
    pub checkpoint: Landmark,
    pub leaf: Leaf,
    pub body: Option<Value>,
}

pub fn check_proof(proof: &str, keys: &[VerifierKey]) -> Result<Proved> {
    let read = || {
        let (head, checkpoint) = proof.split_once("\n\n")?;
        let mut lines = head.lines();
        lines.next().filter(|first| *first == PROOF_HEADER)?;
        let entry: Carried = serde_json::from_slice(
            &BASE64_STANDARD
                .decode(lines.next()?.strip_prefix("extra ")?)
                .ok()?,
        )
        .ok()?;
        Some((
            entry,
            number_of(lines.next()?.strip_prefix("index ")?)?,
            lines.map(hash_of).collect::<Option<Vec<_>>>()?,
            checkpoint,
        ))
    };
    let (entry, index, hashes, note) =
        read().ok_or_else(|| Error::unreadable("this is not a proof that `onus prove` wrote"))?;
    let checkpoint = open(note, keys)?;
    if !checkpoint
        .head
        .includes(index, leaf_hash(entry.leaf.as_bytes()), &hashes)
    {
        return Err(forged("the entry is not in the tree of the checkpoint"));
    }
    let leaf: Leaf = json::parse(entry.leaf.as_bytes())?;
    if entry
        .body
        .as_ref()
        .is_some_and(|body| Digest::of(body.as_bytes()) != leaf.body_sha256)
    {
        return Err(forged("the body is not the one that its leaf names"));
    }
    Ok(Proved {
        checkpoint,
        leaf,
        body: entry
            .body
            .map(|body| json::parse(body.as_bytes()))
            .transpose()?,
    })
}

#[cfg(test)]
mod tests {
    use onus_core::merkle::{Frontier, consistency_proof, inclusion_proof};

    use super::*;

    fn vectors() -> Value {
        serde_json::from_slice(
            &std::fs::read(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/../../vectors/attribution.json"
            ))
            .unwrap(),
        )
        .unwrap()
    }

    #[test]
    fn proofs_are_the_known_ones_and_no_altered_one_verifies() {
        let (vectors, mut tree) = (vectors(), Frontier::default());
        let rows: Vec<_> = (0..1000)
            .map(|n| tree.push(format!("entry-{n}").as_bytes()))
            .collect();
        let mut node =
            |last: u64, level: u32| Ok(Digest(rows[last as usize].as_chunks().0[level as usize]));
        let head = |case: &Value, size, root| Head {
            size: json::from_value(&case[size]).unwrap(),
            root: json::from_value(&case[root]).unwrap(),
        };
        let spoiled = |proof: &[Digest]| {
            let changed = (0..proof.len())
                .map(|at| [&proof[..at], &[Digest([7; 32])], &proof[at + 1..]].concat());
            changed
                .chain([[proof, &[Digest([7; 32])]].concat()])
                .chain(proof.split_last().map(|(_, rest)| rest.to_vec()))
                .collect::<Vec<_>>()
        };
        for case in vectors["inclusion"].as_array().unwrap() {
            let (head, index) = (head(case, "size", "root"), case["index"].as_u64().unwrap());
            let (proof, leaf) = (
                inclusion_proof(index, head.size, &mut node).unwrap(),
                node(index, 0).unwrap(),
            );
            assert_eq!(json::to_value(&proof), case["proof"]);
            assert!(head.includes(index, leaf, &proof) && !head.includes(index + 1, leaf, &proof));
            assert!(
                spoiled(&proof)
                    .iter()
                    .all(|proof| !head.includes(index, leaf, proof))
            );
        }
        for case in vectors["consistency"].as_array().unwrap() {
            let (old, new) = (
                head(case, "old_size", "old_root"),
                head(case, "new_size", "new_root"),
            );
            let proof = consistency_proof(old.size, new.size, &mut node).unwrap();
            assert_eq!(json::to_value(&proof), case["proof"]);
            assert!(new.extends(old, &proof) && (old == new || !old.extends(new, &proof)));
            assert!(spoiled(&proof).iter().all(|proof| !new.extends(old, proof)));
            assert!(
                old.size == 0
                    || !new.extends(
                        Head {
                            root: Digest([7; 32]),
                            ..old
                        },
                        &proof
                    )
            );
        }
    }

    #[test]
    fn known_notes_open_and_their_variants_get_their_verdicts() {
        let known = &vectors()["checkpoint"];
        let keys = [known["verifier_key"]
            .as_str()
            .unwrap()
            .parse::<VerifierKey>()
            .unwrap()];
        assert_eq!(keys[0].to_string(), known["verifier_key"]);
        assert_eq!(
            open(known["note"].as_str().unwrap(), &keys)
                .unwrap()
                .head
                .size,
            1000
        );
        for variant in known["variants"].as_array().unwrap() {
            assert_eq!(
                open(variant["note"].as_str().unwrap(), &keys).is_ok(),
                variant["valid"],
                "{}",
                variant["case"]
            );
        }
    }
}
