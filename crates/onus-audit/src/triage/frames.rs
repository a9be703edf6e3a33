//! Reads the stack frames of sanitizers, gdb, valgrind, Python, Node, Java, Go and Rust.

use onus_core::regex;

use crate::gate::verify::sanitizer::is_runtime;

pub struct Frame {
    /// Without its module, class and parameters. `None` where the frame has no plain name.
    pub function: Option<String>,
    pub path: String,
    pub line: u32,
}

/// Whether the line is part of a stack, with a place or without.
pub fn is_frame(line: &str) -> bool {
    regex!(r"^\s*#\d+\s+(0x|[\w:~]+(\s|$))").is_match(line)
}

/// Go and Rust give the function on the line `above` its place.
pub fn read(line: &str, above: &str) -> Option<Frame> {
    let forms = [
        regex!(
            r"^\s*#\d+\s+(?:0x\w+\s+)?(?:in\s+)?(?<function>[^\s(]+)\s?(?:\(.*\))?\s+(?:at\s+)?(?<path>[^\s(]+?):(?<line>\d+)"
        ),
        regex!(r"(?:at|by)\s0x\w+:\s(?<function>[\w:~]+).*\((?<path>[^():\s]+):(?<line>\d+)\)"),
        regex!(r#"File\s"(?<path>[^"]+)",\sline\s(?<line>\d+),\sin\s(?<function>\S+)"#),
        regex!(
            r"^\s+at\s(?:async\s|new\s)?(?<function>[^\s(]+)\s?(?:\[.*\]\s)?\((?<path>[^()]+?):(?<line>\d+)(?::\d+)?\)"
        ),
        regex!(r"^\s+(?:at )?(?<path>\S+\.(?:go|rs)):(?<line>\d+)(?: \+0x\w+|:\d+)?$"),
    ];
    let found = forms.iter().find_map(|form| form.captures(line))?;
    let function = match found.name("function") {
        Some(function) => regex!(r"[(<].*|\.(isra|part|constprop|cold|lto_priv)\b.*")
            .replace(function.as_str(), "")
            .into_owned(),
        None => regex!(r"\([^()]*\)$|::h[0-9a-f]{16}$|\.func\d.*")
            .replace(above.trim(), "")
            .into_owned(),
    };
    let name = function.rsplit([':', '.', ' ']).next().filter(|name| {
        regex!(r"^\w+$").is_match(name)
            && !found
                .name("function")
                .is_some_and(|whole| whole.as_str().ends_with('>'))
    });
    Some(Frame {
        function: name.map(str::to_owned),
        path: found["path"].to_owned(),
        line: found["line"].parse().ok()?,
    })
}

impl Frame {
    pub fn is_in_the_runtime(&self) -> bool {
        let of_others = regex!(
            r"^node:|/lib/python\d|^<|^vg_replace|^[amt]san_|^sanitizer_|/go/src/|^/rustc/|^(runtime|testing)/"
        );
        (is_runtime(&self.path) || of_others.is_match(&self.path))
            && installed(&self.path).is_none()
    }
}

/// For a file that pip or npm installed, its path from the package's folder on.
pub fn installed(path: &str) -> Option<&str> {
    let folders =
        regex!(r"^(?:.*[/\\])?(?:site-packages|dist-packages|node_modules)[/\\](?:@[^/\\]+[/\\])?");
    folders.find(path).map(|above| &path[above.end()..])
}
