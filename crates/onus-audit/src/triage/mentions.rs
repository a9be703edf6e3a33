//! Finds what a report in free prose says about the project, and tells it from what the reporter wrote.

use std::collections::BTreeSet;

use onus_core::regex;

use super::citation::Kind;
use super::frames;
use crate::markup::{self, Block, Item};
use crate::source::{Language, Part, is_path_in_folder, only};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mention {
    Path(String),
    Line {
        path: String,
        line: u32,
    },
    /// With the file that it is said to be in.
    Symbol {
        name: String,
        path: Option<String>,
        is_function: bool,
    },
    /// A stack frame says that the line lies in the function.
    Frame {
        name: String,
        path: String,
        line: u32,
    },
    /// These two are claimed where the report's words say that they are the project's.
    Commit {
        hash: String,
        is_claimed: bool,
    },
    Snippet {
        code: String,
        tag: String,
        is_claimed: bool,
    },
}

impl Mention {
    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Path(_) => Kind::Path,
            Self::Line { .. } | Self::Frame { .. } => Kind::Line,
            Self::Symbol { .. } => Kind::Symbol,
            Self::Commit { .. } => Kind::Commit,
            Self::Snippet { .. } => Kind::Snippet,
        }
    }

    pub(super) fn text(&self) -> String {
        match self {
            Self::Path(text)
            | Self::Symbol { name: text, .. }
            | Self::Commit { hash: text, .. } => text.clone(),
            Self::Line { path, line } | Self::Frame { path, line, .. } => format!("{path}:{line}"),
            Self::Snippet { code, .. } => code.trim().to_owned(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Reading {
    /// Each with its first line in the report.
    pub mentions: Vec<(usize, Mention)>,
    pub pocs: Vec<Block>,
    /// Names and files that the reporter makes, attaches, proposes, or says are absent.
    pub own_names: BTreeSet<String>,
    /// Every word of the reporter's programs, commands and output.
    pub own_words: BTreeSet<String>,
    /// Names that the report ascribes to another program or library.
    pub others_names: BTreeSet<String>,
    /// Files that the report places code in. A bare name that it only mentions may be anyone's.
    pub claimed_files: BTreeSet<String>,
    project: String,
    pub has_crash: bool,
    pub title: String,
    last_path: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Quote,
    Poc,
    Patch,
    /// Output or commands. Only stack frames in it are about the project.
    Log,
}

fn role_of(block: &Block, heading: &str) -> Role {
    let by_words = |words: &str| {
        match () {
        () if regex!(r"(?i)\b(vulnerable|affected|offending|current|original|relevant|existing|buggy|problematic) (code|function|line|snippet|source)|root cause|\bbefore\b\W*$").is_match(words) => Some(Role::Quote),
        () if regex!(r"(?i)\b((fix(es)?|fixed (code|version))\b|patch|suggest|propos|recommend|mitigat|remediat|should be|instead|solution)|\bafter\b\W*$").is_match(words) => Some(Role::Patch),
        () if regex!(r"(?i)\bpoc\b|proof[ -]of[ -]concept|exploit\b|reproduc|harness|test (case|program)|\bsave\b|\bscript\b").is_match(words) => Some(Role::Poc),
        () => None,
    }
    };
    let is_log = regex!(
        r"(?m)^\s*#\d+\s|Sanitizer|^Traceback|^\s+at .*:\d+|^\S+@\S+[$#] |^\$ |^goroutine \d|panicked at|^==\d+==|^(HTTP/|GET |POST )"
    )
    .is_match(&block.text);
    let looks_like_code = regex!(r"(?m)[;{}:]\s*(//.*|/\*.*)?$|^\s*(return|if|import)\b|\w\(.*\)")
        .is_match(&block.text);
    let is_program = regex!(r"(?m)^\s*int\s+main\s*\(|LLVMFuzzerTestOneInput|__name__\s*==|^#!")
        .is_match(&block.text);
    match (
        Language::of(&block.tag),
        by_words(&block.lead_in).or_else(|| by_words(heading)),
    ) {
        _ if ["diff", "patch"].contains(&block.tag.as_str())
            || regex!(r"(?m)^(@@ |diff --git |\+\+\+ )").is_match(&block.text) =>
        {
            Role::Patch
        }
        _ if is_log && !is_program => Role::Log,
        (Language::Script, _) if block.tag.contains("sh") => Role::Log,
        (Language::Unknown, _) if !block.tag.is_empty() || !looks_like_code => Role::Log,
        (_, Some(role)) => role,
        _ if is_program => Role::Poc,
        _ => Role::Quote,
    }
}

/// Whether the words around a block, or its own first line or gutter, say that it is the project's code.
fn is_said_to_be_a_quote(block: &Block) -> bool {
    let first = block
        .text
        .lines()
        .next()
        .filter(|line| regex!(r"^\s*(//|/\*|# )").is_match(line))
        .unwrap_or_default();
    let said = format!("{} {first}", block.lead_in);
    let is_an_example = regex!(
        r"(?i)\b(example|e\.g|usage|application|pseudo\w*|such as|like|my|I|we|could|would)\b"
    )
    .is_match(&said);
    let names_a_file = regex!(r"[\w/]+\.\w+")
        .find_iter(&said)
        .any(|word| is_source_name(word.as_str()) && word.as_str().contains('/'));
    names_a_file || (!is_an_example && regex!(r"(?i)\b(code|source|function|lines?|snippet|reads|implementation|loop|check)\b|\.\w+:\d").is_match(&said))
}

fn is_source_name(path: &str) -> bool {
    let is_product = regex!(
        r"(?i)^(node|next|vue|react|express|nuxt|three|d3)\.js$|^[\w-]+(\.[\w-]+)*\.(com|org|net|io|se|dev)/|^\w\.\w\."
    )
    .is_match(path);
    let has_ending = path.rsplit('/').next().is_some_and(|name| {
        name.rsplit_once('.')
            .is_some_and(|(stem, _)| !stem.is_empty())
    });
    has_ending
        && !is_product
        && (Language::of(path) != Language::Unknown
            || regex!(r"/.*\.(md|txt|json|am|ac|in|m4|inc|html|xml|S|asm)$").is_match(path))
}

impl Reading {
    fn add(&mut self, line: usize, mention: Mention) {
        self.mentions.push((line, mention));
    }

    /// Returns whether the line is a frame.
    fn read_frame(&mut self, number: usize, line: &str, above: &str) -> bool {
        let Some(frame) = frames::read(line, above) else {
            return frames::is_frame(line);
        };
        self.has_crash = true;
        if frame.is_in_the_runtime() {
            return true;
        }
        let (path, line) = (frame.path, frame.line);
        let files = if frame.function.as_deref() == Some("main") {
            &mut self.own_names
        } else {
            &mut self.claimed_files
        };
        files.extend(path.rsplit('/').next().map(str::to_owned));
        match frame.function {
            Some(name) => {
                self.add(
                    number,
                    Mention::Frame {
                        name: name.clone(),
                        path: path.clone(),
                        line,
                    },
                );
                self.add(
                    number,
                    Mention::Symbol {
                        name,
                        path: Some(path),
                        is_function: true,
                    },
                );
            }
            None => self.add(number, Mention::Line { path, line }),
        }
        true
    }

    /// A link into this project's repository stands for its path or its commit. One into another's says nothing of this.
    fn without_links(&mut self, number: usize, text: &str) -> String {
        let links = regex!(
            r"(?:\[(?<label>[^\]]*)\]\()?\w+://\S*?/(?<project>[^/\s]+)/(?:-/)?(?<kind>blob|tree|commit)/(?<revision>[^/\s#)]+)/?(?<path>[^\s#)?]*)(?<lines>#L\d+(?:-L?\d+)?)?[^\s)]*\)?"
        );
        let mut commits = Vec::new();
        let replaced = links.replace_all(text, |link: &regex::Captures<'_>| {
            if !link["project"].eq_ignore_ascii_case(&self.project) {
                return " ".to_owned();
            }
            commits.extend(
                regex!(r"^[0-9a-f]{7,40}\b")
                    .find(&link["revision"])
                    .map(|hash| hash.as_str().to_owned()),
            );
            let [label, lines] =
                ["label", "lines"].map(|part| link.name(part).map_or("", |part| part.as_str()));
            format!("{label} , {}{lines} ", &link["path"])
        });
        let plain = regex!(r"\w+://\S+|\S+@\S+\.\w+")
            .replace_all(&replaced, " ")
            .replace("\\_", "_");
        for hash in commits {
            self.add(
                number,
                Mention::Commit {
                    hash,
                    is_claimed: true,
                },
            );
        }
        plain
    }

    fn read_places(&mut self, number: usize, text: &str) -> Vec<(usize, String)> {
        let placed = regex!(
            r"(?ix)(?:\blines?\s+(?<before>\d+)(?:\s*(?:\p{Pd}|to)\s*\d+)?\s+(?:of|in)\s+(?:the\s+file\s+)?`?)?
            (?<path>(?:[A-Z]:)?[\w./\\+@-]*\w\.\w+(?:\+\+)?)\b(?<call>\()?`?(?:(?::L?|\#L|[,\s(]+(?:at\s+|on\s+|around\s+|near\s+)?lines?:?\s+~?)(?<after>\d+)(?:\p{Pd}L?(?<last>\d+))?)?"
        );
        let mut paths = Vec::new();
        let is_file = |found: &regex::Captures<'_>| {
            is_source_name(&found["path"])
                || (found.name("after").is_some() && is_path_in_folder(&found["path"]))
        };
        for found in placed
            .captures_iter(text)
            .filter(|found| found.name("call").is_none())
            .filter(is_file)
        {
            let path = found["path"].to_owned();
            let line = found
                .name("after")
                .or(found.name("before"))
                .and_then(|line| line.as_str().parse().ok());
            let (before, after) = (
                &text[..found.get_match().start()],
                &text[found.get_match().end()..],
            );
            let is_made = regex!(r"(?i)\b(attach\w*|save\w*|creat\w+|named|my|our|run|compile|poc|script|servers?|client)\b[^.]{0,30}$").is_match(before) || regex!(r"(?i)^\W*(is )?attached").is_match(after);
            if is_made && line.is_none() && !path.trim_start_matches("./").contains('/') {
                self.own_names
                    .insert(path.trim_start_matches("./").to_owned());
            }
            if line.is_some() || regex!(r"(?i)\b(in|inside|within|of|at|see|files?|source|module|component|location)\b\W*(the\W+)?$").is_match(before) {
                self.claimed_files.insert(path.clone());
            }
            self.add(number, Mention::Path(path.clone()));
            self.last_path = Some(path.clone());
            line.into_iter()
                .chain(
                    found
                        .name("last")
                        .and_then(|last| last.as_str().parse().ok()),
                )
                .for_each(|line| {
                    self.add(
                        number,
                        Mention::Line {
                            path: path.clone(),
                            line,
                        },
                    )
                });
            paths.push((found.name("path").map_or(0, |path| path.start()), path));
        }
        // "Line: 99" is about the file that was named last.
        let rest = placed.replace_all(text, " ");
        for line in regex!(r"(?i)(?:^\W*|\b(?:at|on) )line:?\s+(\d+)")
            .captures_iter(&rest)
            .filter_map(|found| found[1].parse().ok())
            .filter(|_| paths.len() < 2)
        {
            self.last_path
                .clone()
                .into_iter()
                .for_each(|path| self.add(number, Mention::Line { path, line }));
        }
        paths
    }

    fn read_prose(&mut self, number: usize, text: &str) {
        let text = self.without_links(number, text);
        for command in regex!(r"`([^`]* [^`]*)`")
            .captures_iter(&text)
            .filter(|span| !span[1].contains('('))
        {
            self.note_own_words(&command[1]);
        }
        let paths = self.read_places(number, &text);
        let commits = regex!(
            r"(?i)\b(?:commit|revision|changeset|introduced (?:in|by)|came (?:in )?with|fixed (?:in|by))(?: id| hash)?[:\s(`*]+([0-9a-f]{7,40})\b|(?:^|[\s(`])([0-9a-f]{40})\b"
        );
        for found in commits.captures_iter(&text).filter(|found| {
            found.get(1).is_some() || !regex!(r"(?i)sha|hash|build ?id|sum\b").is_match(&text)
        }) {
            if let Some(hash) = found.get(1).or(found.get(2)) {
                self.add(
                    number,
                    Mention::Commit {
                        hash: hash.as_str().to_lowercase(),
                        is_claimed: found.get(1).is_some(),
                    },
                );
            }
        }
        for code in regex!(r"`([^`]*(?:;|\w\([^`]*,[^`]*\))[^`]*)`")
            .captures_iter(&text)
            .filter(|_| {
                regex!(r"(?i)\b(code|line|calls?|does|reads|executes)\b").is_match(&text)
                    && !regex!(r"(?i)\b(I|my|poc|should|instead|with)\b").is_match(&text)
            })
        {
            self.add(
                number,
                Mention::Snippet {
                    code: code[1].to_owned(),
                    tag: String::new(),
                    is_claimed: code[1].trim_end().ends_with(';'),
                },
            );
        }
        let named = regex!(
            r"(?i:(?<kind>function|method|routine|macro):?\s+`?)?\b(?<name>[A-Za-z_]\w*)(?<call>\(\)|\([^()\s][^()]*\)`)?`?"
        );
        for found in named.captures_iter(&text) {
            let Some(name) = found.name("name") else {
                continue;
            };
            let (before, after) = (&text[..name.start()], &text[name.end()..]);
            let in_path = before.ends_with(['/', '-', '\\', '$', '%'])
                || after.starts_with(['/', '='])
                || regex!(r"^\.\w").is_match(after);
            let is_term =
                regex!(r"(?i)^(heap|stack|global|use|out|double)_\w*(overflow|free|bounds|scope)$")
                    .is_match(name.as_str());
            let is_identifier = !is_term
                && regex!(r"[a-z\d]_\w|^[a-z]+[A-Z]|^[A-Z]+_[A-Za-z]*[a-z]")
                    .is_match(name.as_str());
            let noun = regex!(r"(?i)^\s+(function|method|routine|macro)\b")
                .find(&text[found.get_match().end()..]);
            let is_marked = found.name("kind").or(noun).is_some();
            let is_quoted = before.ends_with('`') && after.starts_with('`');
            if !in_path
                && (found.name("call").is_some()
                    || is_marked && (is_identifier || is_quoted)
                    || is_identifier
                        && name.as_str().matches('_').count() >= 2 - usize::from(is_quoted))
            {
                let end = found.get_match().end() + noun.map_or(0, |noun| noun.len());
                let stands_in = |(at, _): &&(usize, String)| {
                    text.get(end..*at).is_some_and(|between| {
                        regex!(
                            r"^`?\s*(\(|(is )?(defined |located )?(in|of|at) )(the file |file )?`?$"
                        )
                        .is_match(between)
                    })
                };
                let is_wished = regex!(r"(?i)\b(no|add\w*|implement|introduc\w+|new|missing|lacks?|like|hypothetical|e\.g\.,?)( an?)?( (new|helper|function))* `?$").is_match(before);
                if is_wished {
                    self.own_names.insert(name.as_str().to_owned());
                }
                let owner =
                    regex!(r"(?i)\b([\w-]+)(?:'s|’s| API| library) (?:\w+ )?`?$").captures(before);
                if owner.is_some_and(|owner| {
                    !owner[1]
                        .to_lowercase()
                        .contains(&self.project.to_lowercase())
                }) || before.ends_with('.')
                {
                    self.others_names.insert(name.as_str().to_owned());
                }
                self.add(
                    number,
                    Mention::Symbol {
                        name: name.as_str().to_owned(),
                        is_function: is_marked || found.name("call").is_some(),
                        path: paths.iter().find(stands_in).map(|(_, path)| path.clone()),
                    },
                );
            }
        }
    }

    fn note_own_words(&mut self, text: &str) {
        self.own_words.extend(
            regex!(r"\w+")
                .find_iter(text)
                .map(|word| word.as_str().to_owned()),
        );
        let run_or_built = regex!(r"\b(?:python[\d.]*|node|perl|ruby|(?:ba)?sh|go run|rustc|javac?|g?cc|clang|[cg]\+\+)\s.*").find_iter(text);
        let files = run_or_built.flat_map(|command| {
            regex!(r"\s(?:\./)?([\w-]+\.\w+)\b").captures_iter(command.as_str())
        });
        self.own_names.extend(files.map(|file| file[1].to_owned()));
    }

    fn read_block(&mut self, block: Block, heading: &str) {
        let role = role_of(&block, heading);
        let numbered = || block.text.lines().zip(block.number..);
        match role {
            Role::Quote => self.add(
                block.number,
                Mention::Snippet {
                    code: block.text.clone(),
                    tag: block.tag.clone(),
                    is_claimed: is_said_to_be_a_quote(&block),
                },
            ),
            Role::Log => {
                let mut above = "";
                for (line, number) in numbered() {
                    if !self.read_frame(number, line, above) {
                        self.note_own_words(line);
                    }
                    above = line;
                }
                let made = regex!(r"(?:>|-o)\s*(\S+)")
                    .captures_iter(&block.text)
                    .map(|found| found[1].to_owned());
                self.own_names.extend(made);
            }
            Role::Patch | Role::Poc => {
                let is_diff = regex!(r"(?m)^[+-]").is_match(&block.text);
                let new = onus_core::text::join(
                    block
                        .text
                        .lines()
                        .filter(|line| role == Role::Poc || !is_diff || line.starts_with('+')),
                    "\n",
                );
                let code = only(&new, Language::of(&block.tag), &[Part::Code]);
                // A patch may bring any new name. A proof of concept calls the project, so only what it defines is its own.
                let own = if role == Role::Patch {
                    regex!(r"(\w+)")
                } else {
                    regex!(
                        r"(?m)(?:\b(?:def|function|class|fn|func|const|let|var)\s+|#define\s+)(\w+)|\b(\w+)\s*\([^;{}]*\)\s*\{|\b(\w+)\s*(?:\[[^\]]*\]\s*[;=]|=[^=])"
                    )
                };
                let names = own.captures_iter(&code).filter_map(|found| {
                    found
                        .iter()
                        .skip(1)
                        .flatten()
                        .next()
                        .map(|name| name.as_str().to_owned())
                });
                // What the report has already said to exist is not new in its patch.
                let was_cited = |name: &String| {
                    role == Role::Patch
                        && self
                            .mentions
                            .iter()
                            .any(|(_, mention)| matches!(mention, Mention::Symbol { name: cited, .. } if cited == name))
                };
                let names: Vec<_> = names.filter(|name| !was_cited(name)).collect();
                self.own_names.extend(names);
                let removed = block
                    .text
                    .lines()
                    .filter(|line| role == Role::Patch && !line.starts_with("--"))
                    .filter_map(|line| line.strip_prefix('-'));
                let removed = Some(onus_core::text::join(removed, "\n"))
                    .filter(|code| !code.trim().is_empty());
                removed.into_iter().for_each(|code| {
                    self.add(
                        block.number,
                        Mention::Snippet {
                            code,
                            tag: String::new(),
                            is_claimed: true,
                        },
                    )
                });
                regex!(r"(?m)^--- a/(\S+)")
                    .captures_iter(&block.text)
                    .for_each(|found| self.add(block.number, Mention::Path(found[1].to_owned())));

                if role == Role::Poc {
                    self.own_names.extend(file_name(&block));
                    self.note_own_words(&block.text);
                    self.pocs.push(block);
                }
            }
        }
    }
}

/// The name under which the reporter says to save a block.
pub fn file_name(block: &Block) -> Option<String> {
    let first = block
        .text
        .lines()
        .next()
        .filter(|line| regex!(r"^\s*(//|/\*|# )").is_match(line))
        .unwrap_or_default();
    let said = format!("{} {first}", block.lead_in);
    let names = regex!(r"(?:^|[\s`(])([\w-]+\.\w+)\b")
        .captures_iter(&said)
        .map(|found| found[1].to_owned());
    names.into_iter().find(|name| {
        Language::of(name) != Language::Unknown
            && (block.tag.is_empty() || Language::of(name) == Language::of(&block.tag))
    })
}

pub fn read(text: &str, project: &str) -> Reading {
    let mut reading = Reading {
        project: project.to_owned(),
        ..Reading::default()
    };
    let (mut heading, mut above) = (String::new(), String::new());
    for item in markup::read(text, |_| false) {
        match item {
            Item::Block(block) => reading.read_block(block, &heading),
            Item::Line(line) => {
                if reading.title.is_empty() && line.plain.split_whitespace().count() > 2 {
                    reading.title = regex!(r"(?i)^(title|subject|summary):\s*")
                        .replace(&line.plain, "")
                        .into_owned();
                }
                if line.is_heading {
                    heading.clone_from(&line.plain);
                }
                let known = reading.mentions.len();
                if !reading.read_frame(line.number, &line.raw, &above) {
                    reading.read_prose(line.number, &line.plain);
                }
                above.clone_from(&line.raw);
                // What a reporter proposes to add is not said to exist.
                if regex!(r"(?i)\b(fix|patch|recommend|mitigat|remediat|solution)")
                    .is_match(&heading)
                    && !line.is_heading
                {
                    let proposed = reading.mentions[known..].iter().filter(|(_, mention)| {
                        reading.mentions[..known]
                            .iter()
                            .all(|(_, earlier)| earlier != mention)
                    });
                    let names: Vec<_> = proposed
                        .filter_map(|(_, mention)| {
                            if let Mention::Symbol { name, .. } = mention {
                                Some(name.clone())
                            } else {
                                None
                            }
                        })
                        .collect();
                    reading.own_names.extend(names);
                }
            }
        }
    }
    let mut seen = BTreeSet::new();
    reading
        .mentions
        .retain(|(_, mention)| seen.insert(mention.clone()));
    reading
}
