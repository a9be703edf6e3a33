//! Turns a triaged report into a finding for the gate, and a reply to its author.

use onus_core::text::{clip, markdown};

use super::citation::{Kind, Status};
use super::mentions::file_name;
use super::triaged::Triaged;
use crate::markup::Block;
use crate::source::Language;

/// The block as it was written, in a fence longer than any inside it.
fn fenced(block: &Block) -> String {
    let fence = onus_core::text::fence_for(&block.text);
    format!("{fence}{}\n{}\n{fence}\n", block.tag, block.text)
}

impl Triaged {
    /// The first cited line that exists, as `path:L12`.
    fn evidence(&self) -> Option<String> {
        let placed = self.citations.iter().filter(|citation| {
            citation.status == Status::Found
                && citation.version.is_none()
                && [Kind::Line, Kind::Snippet].contains(&citation.kind)
        });
        placed
            .filter_map(|citation| {
                onus_core::regex!(r"^(?:at )?(.+?):(\d+)( reads|$)").captures(&citation.note)
            })
            .map(|place| format!("{}:L{}", &place[1], &place[2]))
            .next()
    }

    fn poc_lines(&self, block: &Block) -> String {
        let guessed = if block.text.contains("#include") {
            "c"
        } else if block.text.contains("require(") {
            "js"
        } else {
            "py"
        };
        let ending = match (block.tag.as_str(), Language::of(&block.tag)) {
            ("", _) => guessed,
            (_, Language::Python) => "py",
            (_, Language::JavaScript) => "js",
            ("c++", _) => "cpp",
            (tag, _) => tag,
        };
        let name = file_name(block)
            .filter(|name| !self.files.contains(name))
            .unwrap_or_else(|| format!("poc.{ending}"));
        let commands = match Language::of(&name) {
            Language::Python => format!("Reproduce: python3 {name}"),
            Language::JavaScript => format!("Reproduce: node {name}"),
            Language::C => {
                // Enough for a small project. A larger one needs its own recipe, given to the gate with --build.
                let cited = self
                    .citations
                    .iter()
                    .filter(|citation| {
                        citation.kind == Kind::Path && citation.status == Status::Found
                    })
                    .map(|citation| &citation.note);
                let sources: Vec<_> = cited
                    .filter(|path| {
                        Language::of(path) == Language::C
                            && !path.ends_with(['h'])
                            && !path.ends_with("hpp")
                    })
                    .collect();
                let folders = sources
                    .iter()
                    .filter_map(|path| Some(format!("-I{}", path.rsplit_once('/')?.0)));
                let compiler = if name.ends_with(".c") { "cc" } else { "c++" };
                let words = [compiler, "-g", "-fsanitize=address", "-I.", "-Iinclude"]
                    .map(str::to_owned)
                    .into_iter()
                    .chain(folders)
                    .chain([name.clone()])
                    .chain(sources.iter().map(|path| (*path).clone()));
                format!(
                    "Build: {} -o poc\n  Reproduce: ./poc\n  Expect: output \"AddressSanitizer\"",
                    onus_core::text::shell_command(words)
                )
            }
            _ => String::new(),
        };
        format!("  {commands}\n\nFile: {name}\n{}", fenced(block))
    }

    pub fn finding(&self) -> String {
        let claim = clip(&self.reading.title.replace(['"', '`'], "'"), 160);
        let mut out = format!("BUG #1 INCONCLUSIVE — the reporter writes \"{claim}\"\n");
        out.extend(self.evidence().map(|place| {
            format!(
                "  Evidence: {place} (commit {})\n",
                self.version().commit.short()
            )
        }));
        let poc = self.reading.pocs.first();
        let why = if poc.is_some() {
            "nobody has run the proof of concept yet"
        } else {
            "the report has no proof of concept"
        };
        out += &format!("  Gate 4 (PoC Verification) NOT EVALUATED: {why}.\n");
        out + &poc.map(|block| self.poc_lines(block)).unwrap_or_default()
    }

    pub fn reply(&self) -> String {
        let mut out = format!(
            "Thank you for your report. We compared it with {} ({}).\n",
            markdown(&self.version().name),
            self.version().commit.short()
        );
        let missing: Vec<_> = self
            .citations
            .iter()
            .filter(|citation| citation.status == Status::Missing)
            .collect();
        if !missing.is_empty() {
            out += "\nWe could not find these there. Could you check them, or tell us which source you used?\n\n";
            out.extend(missing.iter().map(|citation| {
                format!(
                    "- the {} {}: {}\n",
                    citation.kind,
                    markdown(&citation.shown()),
                    markdown(&citation.note)
                )
            }));
        }
        let wanted = [
            (
                !self.versions.is_stated,
                "the exact version or commit that you tested",
            ),
            (
                self.evidence().is_none(),
                "the file and line of the faulty code",
            ),
            (
                self.reading.pocs.is_empty(),
                "a complete program or input that shows the problem, and the commands to build and run it",
            ),
            (
                !self.reading.has_crash,
                "the output that you saw, such as a sanitizer's report",
            ),
        ];
        if wanted.iter().any(|(lacks, _)| *lacks) {
            out += "\nTo assess it, we would also need:\n\n";
            out.extend(
                wanted
                    .iter()
                    .filter(|(lacks, _)| *lacks)
                    .map(|(_, what)| format!("- {what}\n")),
            );
        }
        out + "\nWe have not run anything yet, so none of this is a judgement of the report itself.\n"
    }
}
