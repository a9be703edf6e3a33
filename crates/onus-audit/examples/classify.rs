//! For the benchmark: `classify REPOSITORY COMMIT...` prints each commit with its class.

use std::io::Write;

use onus_audit::history::{Classified, KnownFixes};
use onus_core::Result;
use onus_git::{Oid, Repository};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let repository = Repository::open(arguments.next().unwrap_or_default().as_ref())?;
    let commits = arguments
        .map(|hash| hash.parse())
        .collect::<Result<Vec<Oid>>>()?;
    let none_listed = KnownFixes::default();
    let mut classified = Classified::new(&repository, &none_listed, &repository.resolve("HEAD")?)?;
    classified.load(&commits)?;
    Ok(commits.iter().try_for_each(|commit| {
        writeln!(std::io::stdout(), "{commit} {}", classified.class(commit))
    })?)
}
