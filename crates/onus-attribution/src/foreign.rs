//! Grades another system's JSON Lines log by the same four questions.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use onus_core::json::{self, Value};
use onus_core::text::clip;
use onus_core::{Code, Error, Result};
use serde::{Deserialize, Serialize};

use crate::judge::{Answer, Question};
use crate::proxy::without_lone_surrogates;

const OTEL: &str = include_str!("foreign/otel.toml");
const GUESSED: &str = include_str!("foreign/guessed.toml");
/// What languages and loggers print where a value is missing.
const PLACEHOLDERS: [&str; 16] = [
    "",
    "unknown",
    "none",
    "null",
    "nil",
    "nan",
    "n/a",
    "undefined",
    "object object",
    "unset",
    "not set",
    "missing",
    "anonymous",
    "redacted",
    "masked",
    "hidden",
];
const MOST_LINE_BYTES: u64 = 64 * onus_files::MIB;

onus_core::words! {
    pub enum Filler {
        /// Something that the agent cannot influence.
        Platform = "platform",
        Agent = "agent",
        /// The field is only a key into another record.
        Join = "join",
        Unknown = "unknown",
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Paths {
    One(String),
    FirstOf(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Field {
    at: Paths,
    filled_by: Filler,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Map {
    /// The values that mark a line as an action.
    #[serde(default)]
    only: BTreeMap<String, Value>,
    principal: Option<Field>,
    workload: Option<Field>,
    instance: Option<Field>,
    chain: Option<Field>,
    input: Option<Field>,
    origin: Option<Field>,
}

/// A dotted path, in which keys may have dots of their own; or a JSON pointer.
fn lookup<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    if path.starts_with('/') {
        return value.pointer(path);
    }
    let step = |key: &str| {
        value
            .get(key)
            .or_else(|| value.get(key.parse::<usize>().ok()?))
    };
    step(path).or_else(|| {
        path.match_indices('.')
            .find_map(|(at, _)| lookup(step(&path[..at])?, &path[at + 1..]))
    })
}

fn says_something(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(_) => false,
        Value::String(text) => {
            let bare = text
                .trim_matches(|letter: char| !letter.is_alphanumeric())
                .to_lowercase();
            !PLACEHOLDERS.contains(&bare.as_str()) && !bare.starts_with("unknown_service")
        }
        Value::Array(items) => !items.is_empty() && items.iter().all(says_something),
        // `{"id": null, "type": "user"}` names nobody.
        Value::Object(members) => members
            .get("id")
            .map_or_else(|| members.values().any(says_something), says_something),
        Value::Number(_) => true,
    }
}

/// The field's value, or why it answers nothing.
fn read(name: &str, field: Option<&Field>, line: &Value) -> std::result::Result<String, String> {
    let field = field.ok_or_else(|| format!("the map has no `{name}`"))?;
    let paths = match &field.at {
        Paths::One(path) => std::slice::from_ref(path),
        Paths::FirstOf(paths) => paths,
    };
    let found = paths.iter().find_map(|path| {
        Some((
            path,
            lookup(line, path).filter(|value| says_something(value))?,
        ))
    });
    let (path, value) = found.ok_or_else(|| format!("the line has no {name}"))?;
    match field.filled_by {
        Filler::Platform => Ok(clip(
            &value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned),
            200,
        )),
        Filler::Agent => Err(format!("the agent sets `{path}`")),
        Filler::Join => Err(format!("`{path}` needs a join with another record")),
        Filler::Unknown => Err(format!("nothing says who fills `{path}`; say so in a map")),
    }
}

impl Map {
    /// A file, or the preset `otel`.
    pub fn named(name: &Path) -> Result<Self> {
        let is_preset = !name.exists()
            && ["otel", "opentelemetry", "otel-genai"]
                .iter()
                .any(|preset| name.as_os_str().eq_ignore_ascii_case(preset));
        let source = if is_preset {
            OTEL.to_owned()
        } else {
            onus_files::read_text(name, onus_files::MIB)?
        };
        if source.trim_start().starts_with('{') {
            return serde_json::from_str(&source)
                .map_err(|error| Error::unreadable(format!("{}: {error}", name.display())));
        }
        onus_files::parse_toml(name, &source)
    }

    fn grade(&self, line: &Value) -> [Answer; 4] {
        let ask = |question, fields: &[(&str, &Option<Field>)]| {
            let read: Vec<_> = fields
                .iter()
                .map(|(name, field)| read(name, field.as_ref(), line))
                .collect();
            match read
                .iter()
                .cloned()
                .collect::<std::result::Result<Vec<_>, _>>()
            {
                Ok(values) => Answer::given(question, values.join(", "), Vec::new()),
                Err(_) => Answer::missing(
                    question,
                    read.into_iter()
                        .filter_map(std::result::Result::err)
                        .collect(),
                ),
            }
        };
        [
            ask(Question::Human, &[("principal", &self.principal)]),
            ask(
                Question::Workload,
                &[("workload", &self.workload), ("instance", &self.instance)],
            ),
            ask(Question::Chain, &[("chain", &self.chain)]),
            ask(
                Question::Motive,
                &[("input", &self.input), ("origin", &self.origin)],
            ),
        ]
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// OTLP's list of keys and values.
fn plain(attributes: &Value) -> json::Object {
    items(attributes)
        .iter()
        .filter_map(|pair| Some((pair["key"].as_str()?.to_owned(), untagged(&pair["value"]))))
        .collect()
}

fn untagged(value: &Value) -> Value {
    match value.as_object().and_then(|tagged| tagged.iter().next()) {
        Some((tag, inner)) if tag == "kvlistValue" => plain(&inner["values"]).into(),
        Some((tag, inner)) if tag == "arrayValue" => {
            items(&inner["values"]).iter().map(untagged).collect()
        }
        other => other.map(|(_, inner)| inner.clone()).unwrap_or_default(),
    }
}

/// The spans of an OTLP export, each in the shape that an SDK's console exporter prints.
fn spans_of(export: &Value) -> Vec<Value> {
    let mut spans = Vec::new();
    for resource in items(&export["resourceSpans"]) {
        let shared = json::json!({"attributes": plain(&resource["resource"]["attributes"])});
        for span in items(&resource["scopeSpans"])
            .iter()
            .flat_map(|scope| items(&scope["spans"]))
        {
            spans.push(json::json!({"attributes": plain(&span["attributes"]), "resource": shared, "parent_id": span["parentSpanId"]}));
        }
    }
    spans
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Graded {
    /// A question is answered where every action answers it. Otherwise the reason is that of the first that does not.
    pub questions: Vec<Answer>,
    pub actions: usize,
    /// Entries that `only` in the map says are no actions.
    pub left_out: usize,
    /// For each question, how many actions answer it.
    pub answering: [usize; 4],
}

pub fn grade(path: &Path, mut map: Option<Map>) -> Result<Graded> {
    let mut graded = Graded {
        questions: Vec::new(),
        actions: 0,
        left_out: 0,
        answering: [0; 4],
    };
    let mut reader: Box<dyn BufRead> = Box::new(BufReader::new(onus_files::open(path)?));
    if matches!(
        reader
            .fill_buf()
            .map_err(|error| onus_files::cannot_read(path, &error))?,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..]
    ) {
        reader = Box::new(std::io::Cursor::new(onus_files::read_text(
            path,
            16 * MOST_LINE_BYTES,
        )?));
    }
    for number in 1.. {
        let mut bytes = Vec::new();
        if reader
            .by_ref()
            .take(MOST_LINE_BYTES)
            .read_until(b'\n', &mut bytes)?
            == 0
        {
            break;
        }
        let bytes = bytes
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(&bytes)
            .trim_ascii();
        if bytes.is_empty() {
            continue;
        }
        let unreadable = |error| {
            Error::unreadable(format!(
                "{}:{number}: not a JSON object: {error}",
                path.display()
            ))
            .hint("each line holds one object, of at most 64 MiB")
        };
        let text = String::from_utf8_lossy(bytes);
        let line = Value::Object(
            serde_json::from_str(&without_lone_surrogates(&text)).map_err(unreadable)?,
        );
        let is_otlp = line.get("resourceSpans").is_some();
        let is_span =
            is_otlp || (line.get("attributes").is_some() && line.get("resource").is_some());
        let map = match &mut map {
            Some(map) => map,
            none => none.insert(onus_files::parse_toml(
                path,
                if is_span { OTEL } else { GUESSED },
            )?),
        };
        let entries = if is_otlp { spans_of(&line) } else { vec![line] };
        for entry in &entries {
            if map
                .only
                .iter()
                .all(|(path, wanted)| lookup(entry, path) == Some(wanted))
            {
                graded.add(number, map.grade(entry));
            } else {
                graded.left_out += 1;
            }
        }
    }
    if graded.actions == 0 {
        return Err(Error::not_evaluable(
            Code::EmptyList,
            format!("{} holds no action", path.display()),
        )
        .hint("check `only` in the map"));
    }
    Ok(graded)
}

impl Graded {
    fn add(&mut self, line: usize, answers: [Answer; 4]) {
        self.actions += 1;
        for (at, mut answer) in answers.into_iter().enumerate() {
            self.answering[at] += usize::from(answer.answered_from_single_entry);
            answer
                .why
                .iter_mut()
                .for_each(|why| *why = format!("line {line}: {why}"));
            match self.questions.get_mut(at) {
                None => self.questions.push(answer),
                Some(known)
                    if known.answered_from_single_entry && !answer.answered_from_single_entry =>
                {
                    *known = answer
                }
                Some(known) => drop(
                    known
                        .answer
                        .take_if(|known| Some(&*known) != answer.answer.as_ref()),
                ),
            }
        }
    }
}
