//! Hands arbitrary bytes to each parser. A target may refuse them, and must not panic, hang or break its promise.
//!
//! Internal to onus: only the command line is a stable interface.

mod targets;

use std::path::Path;

use onus_core::Result;

onus_core::words! {
    pub enum Target {
        Patterns = "patterns", Prototypes = "prototypes", Claims = "claims", Reports = "reports", Logs = "logs",
        Coverage = "coverage", Lockfiles = "lockfiles", Bundles = "bundles", Protocol = "protocol", Lab = "lab",
        Exports = "exports", Binaries = "binaries", Results = "results", Sentences = "sentences", Writer = "writer",
    }
}

impl Target {
    pub fn run(self, input: &[u8]) -> Result<()> {
        let (kind, rest) = input.split_at(
            input
                .iter()
                .position(|byte| *byte == b'\n')
                .map_or(0, |end| end + 1),
        );
        let (kind, text) = (
            str::from_utf8(kind).unwrap_or_default().trim(),
            String::from_utf8_lossy(input),
        );
        let folder = tempfile::tempdir()?;
        let file = |name: &str, bytes| {
            std::fs::write(folder.path().join(name), bytes).map(|()| folder.path().join(name))
        };
        match self {
            Self::Patterns => targets::pattern(&text),
            Self::Prototypes => targets::prototype(&text),
            Self::Claims => targets::claims(&file("claims.toml", input)?, None),
            Self::Exports => targets::export(kind, &file("export.c", rest)?),
            Self::Binaries => targets::binary(&file("binary", input)?),
            Self::Results => targets::results(kind, &file("results", rest)?),
            Self::Sentences => targets::sentences(&text),
            Self::Writer => targets::writer(kind, &file("writer.toml", rest)?),
            Self::Reports => targets::report(&file("report.md", input)?, &text),
            Self::Logs => targets::log(kind, &file("log.c", rest)?),
            Self::Coverage => targets::coverage(&file("data", input)?),
            Self::Lockfiles if kind.is_empty() || kind.contains(['/', '\0']) => Ok(()),
            Self::Lockfiles => targets::lockfile(&file(kind, rest)?),
            Self::Bundles => targets::bundle(input),
            Self::Protocol => targets::request(kind, rest),
            Self::Lab => targets::lab(kind, rest),
        }
    }

    /// Sound inputs to start from. Where a target reads several formats, the first line says which.
    pub fn seeds(self) -> Vec<Vec<u8>> {
        let read = |name: &str| {
            std::fs::read_to_string(own_folder().join(name))
                .unwrap_or_else(|error| panic!("{name}: {error}"))
        };
        // A seed that starts with `!` is the command that makes it.
        let made = |command: &str| {
            let folder = tempfile::tempdir().expect("a scratch folder");
            let source = own_folder().join("../../vectors/cite/conn.c");
            let status = std::process::Command::new("sh")
                .args(["-c", command])
                .env("SOURCE", source)
                .current_dir(&folder)
                .status();
            assert!(status.is_ok_and(|status| status.success()), "{command}");
            std::fs::read(folder.path().join("out")).expect("the command writes `out`")
        };
        let whole = |seed: &str| {
            seed.strip_prefix('@').map_or_else(
                || seed.to_owned(),
                |name| read(&format!("../../{}", name.trim())),
            )
        };
        read(&format!("seeds/{self}.txt"))
            .split("\n-----\n")
            .map(|seed| {
                seed.strip_prefix('!')
                    .map_or_else(|| whole(seed).into_bytes(), made)
            })
            .collect()
    }
}

fn own_folder() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_is_accepted() {
        let refused = Target::ALL.iter().flat_map(|target| {
            target
                .seeds()
                .into_iter()
                .enumerate()
                .filter_map(move |(number, seed)| {
                    Some(format!("{target} {number}: {}", target.run(&seed).err()?))
                })
        });
        assert_eq!(refused.collect::<Vec<_>>(), [""; 0]);
    }
}
