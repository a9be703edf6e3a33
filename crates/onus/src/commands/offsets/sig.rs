use super::{builds, entries, files, patterns};
use crate::command::commands;

commands! {
    pub enum Sig -> SigValue by "do" {
        /// Find patterns in a binary, and say how unique each is
        Scan(patterns::Scan),
        /// Write a pattern in another dialect
        Convert(patterns::Convert),
        /// Make an entry, with its signature and its proof
        Add(entries::Add),
        /// Carry the entries of one build to the next
        Carry(builds::Carry),
        /// List entries by age, with what needs work
        Status(entries::Status),
        /// Refresh entries by a run that names them, or by your own observation
        Verify(entries::Verify),
        /// Note an alternative that you considered and rejected
        Reject(entries::Reject),
        /// Say which entries an entry depends on
        Depend(entries::Depend),
        /// End an entry
        Retire(entries::Retire),
        /// Compare the entries of two builds
        Diff(builds::Diff),
        /// Write the Markdown logs, and tables for programs
        Export(files::Export),
        /// Read a Markdown log, and check it against its binary
        Import(files::Import),
        /// Check the constants in source code against their entries
        Lint(files::Lint),
    }
}
