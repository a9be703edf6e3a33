//! The one writer of canonical JSON (RFC 8785), from which every id and leaf is made.
//!
//! serde_json escapes strings exactly as the RFC does. This adds the rest: every number is written as ECMAScript writes
//! a double, and the members of an object are sorted by the UTF-16 code units of their names.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::io::{Result, Write};

use serde::Serialize;

pub fn canonical(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    let output = RefCell::new(Vec::with_capacity(256));
    let formatter = Formatter {
        output: &output,
        members: Vec::new(),
        open_objects: Vec::new(),
    };
    value
        .serialize(&mut serde_json::Serializer::with_formatter(
            Output(&output),
            formatter,
        ))
        .expect("the types of onus have string keys and serialise without error");
    output.into_inner()
}

/// serde_json writes through this, while the formatter looks back at what was written.
struct Output<'a>(&'a RefCell<Vec<u8>>);

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.0.borrow_mut().extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Where `"name":value` stands in the output.
struct Member {
    start: usize,
    end_of_name: usize,
    end: usize,
}

impl Member {
    fn compare_names(&self, other: &Self, output: &[u8]) -> Ordering {
        let quoted = [self, other].map(|member| &output[member.start..member.end_of_name]);
        if quoted
            .iter()
            .all(|name| name.is_ascii() && !name.contains(&b'\\'))
        {
            let [left, right] = quoted.map(|name| &name[1..name.len() - 1]);
            return left.cmp(right);
        }
        let [left, right] =
            quoted.map(|name| serde_json::from_slice::<String>(name).expect("serde_json wrote it"));
        left.encode_utf16().cmp(right.encode_utf16())
    }
}

struct Formatter<'a> {
    output: &'a RefCell<Vec<u8>>,
    /// The members of all open objects, the innermost last.
    members: Vec<Member>,
    /// For each open object, where its own start in `members`.
    open_objects: Vec<usize>,
}

/// Rewrites the members at the end of `output` in order. Of two with one name, the later stays, as it would in a map.
fn sort(members: &mut [Member], output: &mut Vec<u8>) {
    if members.is_sorted_by(|left, right| left.compare_names(right, output).is_lt()) {
        return;
    }
    let start = members[0].start;
    members.sort_by(|left, right| left.compare_names(right, output));
    let mut sorted = Vec::with_capacity(output.len() - start);
    for namesakes in members.chunk_by(|left, right| left.compare_names(right, output).is_eq()) {
        let last = &namesakes[namesakes.len() - 1];
        if !sorted.is_empty() {
            sorted.push(b',');
        }
        sorted.extend_from_slice(&output[last.start..last.end]);
    }
    output.truncate(start);
    output.extend(sorted);
}

macro_rules! write_as_double {
    ($($method:ident: $number:ty),+) => {
        $(fn $method<W: ?Sized + Write>(&mut self, writer: &mut W, value: $number) -> Result<()> {
            writer.write_all(ryu_js::Buffer::new().format_finite(value as f64).as_bytes())
        })+
    };
}

impl serde_json::ser::Formatter for Formatter<'_> {
    // Narrower integers are written the same either way.
    write_as_double!(write_i64: i64, write_u64: u64, write_i128: i128, write_u128: u128, write_f32: f32, write_f64: f64);

    fn begin_object<W: ?Sized + Write>(&mut self, writer: &mut W) -> Result<()> {
        self.open_objects.push(self.members.len());
        writer.write_all(b"{")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, writer: &mut W, first: bool) -> Result<()> {
        if !first {
            writer.write_all(b",")?;
        }
        let start = self.output.borrow().len();
        self.members.push(Member {
            start,
            end_of_name: start,
            end: start,
        });
        Ok(())
    }

    fn end_object_key<W: ?Sized + Write>(&mut self, _: &mut W) -> Result<()> {
        if let Some(member) = self.members.last_mut() {
            member.end_of_name = self.output.borrow().len();
        }
        Ok(())
    }

    fn end_object_value<W: ?Sized + Write>(&mut self, _: &mut W) -> Result<()> {
        if let Some(member) = self.members.last_mut() {
            member.end = self.output.borrow().len();
        }
        Ok(())
    }

    fn end_object<W: ?Sized + Write>(&mut self, writer: &mut W) -> Result<()> {
        let first = self.open_objects.pop().unwrap_or_default();
        sort(&mut self.members[first..], &mut self.output.borrow_mut());
        self.members.truncate(first);
        writer.write_all(b"}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn written(value: &impl Serialize) -> String {
        String::from_utf8(canonical(value)).unwrap()
    }

    #[test]
    fn names_are_sorted_by_utf_16_at_every_depth() {
        let value =
            json!({"\u{ff61}": {"a!": 1, "a": {}}, "\u{1f600}": [], "\n": null, "[": 2, "\"": 3});
        assert_eq!(
            written(&value),
            "{\"\\n\":null,\"\\\"\":3,\"[\":2,\"\u{1f600}\":[],\"\u{ff61}\":{\"a\":{},\"a!\":1}}"
        );
    }

    #[test]
    fn a_struct_is_written_as_its_json_value_would_be() {
        #[derive(Serialize)]
        struct Unsorted {
            z: (u64, f32, f64, u8),
            m: u8,
            #[serde(flatten)]
            more: Value,
        }
        let value = Unsorted {
            z: (u64::MAX, 0.5, -0.0, 7),
            m: 1,
            more: json!({"a": 1e21, "m": 2}),
        };
        assert_eq!(
            written(&value),
            r#"{"a":1e+21,"m":2,"z":[18446744073709552000,0.5,0,7]}"#
        );
        assert_eq!(written(&value), written(&json!(value)));
    }
}
