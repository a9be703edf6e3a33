//! Reads a sanitizer's report: where the bad access was, and whose memory it touched.

use onus_core::regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gate::problem::Rule;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Frame {
    pub function: String,
    pub path: String,
    pub line: u32,
    /// It tells two calls on one line apart, within one report.
    #[serde(skip)]
    pub address: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Crash {
    /// Such as `heap-buffer-overflow`.
    pub kind: String,
    /// Innermost first, without the frames of the sanitizer and the C library.
    pub stack: Vec<Frame>,
    pub allocated_by: Option<Frame>,
    pub freed_by: Option<Frame>,
    /// The whole stack of that, innermost first.
    #[serde(skip)]
    pub freeing: Vec<Frame>,
}

pub fn is_runtime(path: &str) -> bool {
    regex!(r"libsanitizer/|compiler-rt/|sanitizer_common|/(csu|sysdeps|nptl|libio|stdio-common)/|^\.?/?(stdlib|string|malloc|misc)/|^/usr/(include|lib)/").is_match(path)
}

pub fn frame(line: &str) -> Option<Frame> {
    let (_, [address, function, path, number]) =
        regex!(r"^\s*#\d+\s+0x([0-9a-f]+)\s+in\s+(.+?)\s+(\S+?):(\d+)(?::\d+)?\s*$")
            .captures(line)?
            .extract();
    Some(Frame {
        function: function.to_owned(),
        path: path.to_owned(),
        line: number.parse().ok()?,
        address: u64::from_str_radix(address, 16).ok()?,
    })
}

/// The first report in `output`.
pub fn read(output: &str) -> Option<Crash> {
    let start = regex!(
        r"(?m)(?:ERROR|WARNING): \w+Sanitizer: (?:attempting )?([\w-]+)|^(\S+?):(\d+):\d+: runtime error: ([^:\n]*)"
    )
    .captures(output)?;
    let mut crash = Crash {
        kind: start.get(1).or(start.get(4))?.as_str().to_owned(),
        ..Crash::default()
    };
    crash.stack.extend(start.get(2).map(|path| Frame {
        function: String::new(),
        path: path.as_str().to_owned(),
        line: start[3].parse().unwrap_or(0),
        address: 0,
    }));
    let (mut section, mut seen_frames) = ("access", false);
    for line in output[start.get_match().end()..]
        .lines()
        .take_while(|line| !line.starts_with("SUMMARY:"))
    {
        let is_frame = line.trim_start().starts_with('#');
        if let Some(global) =
            regex!(r"global variable '([^']+)' defined in '([^':]+):(\d+)").captures(line)
        {
            crash.allocated_by.get_or_insert(Frame {
                function: global[1].to_owned(),
                path: global[2].to_owned(),
                line: global[3].parse().unwrap_or(0),
                address: 0,
            });
        } else if !is_frame && seen_frames {
            section = [
                ("freed by", "freed"),
                ("allocated by", "allocated"),
                ("located in stack of", "allocated"),
            ]
            .iter()
            .find(|(words, _)| line.contains(words))
            .map_or("", |(_, name)| name);
        }
        seen_frames |= is_frame;
        let frame = frame(line).filter(|frame| !is_runtime(&frame.path));
        if section == "freed" {
            crash.freeing.extend(frame.clone());
        }
        match (section, frame) {
            ("access", Some(frame)) => crash.stack.push(frame),
            // An allocator's wrapper allocates for whoever called it.
            ("allocated" | "freed", Some(frame))
                if regex!(r"(?i)(alloc|strn?dup|free)$").is_match(&frame.function) => {}
            ("allocated", Some(frame)) => _ = crash.allocated_by.get_or_insert(frame),
            ("freed", Some(frame)) => _ = crash.freed_by.get_or_insert(frame),
            _ => {}
        }
    }
    Some(crash)
}

impl std::fmt::Display for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}{}{}:{}",
            self.function,
            if self.function.is_empty() { "" } else { " at " },
            self.path,
            self.line
        )
    }
}

impl Crash {
    /// Why the crash may be the proof of concept's own doing: a code and a sentence.
    pub fn own_fault(&self, is_project: impl Fn(&Frame) -> bool) -> Option<(Rule, String)> {
        let others = self.allocated_by.iter().chain(&self.freed_by);
        if !self.stack.is_empty() && !self.stack.iter().chain(others).any(&is_project) {
            return Some((
                Rule::NotInProject,
                format!(
                    "the {} is in {}, and never enters the project's code",
                    self.kind, self.stack[0]
                ),
            ));
        }
        let (culprit, deed) = match (&self.freed_by, &self.allocated_by) {
            (Some(frame), _) => (frame, "freed"),
            (None, Some(frame)) => (frame, "allocated"),
            (None, None) => return None,
        };
        let why = format!(
            "the {} is on memory that the proof of concept itself {deed} ({culprit}), so the misuse may be its own",
            self.kind
        );
        (!is_project(culprit)).then_some((Rule::OwnBuffer, why))
    }
}
