//! The bytes of `json::canonical` without a tree of values in between, for what each action needs.

use std::cell::Cell;

use onus_core::json::{self, Object, Value};
use onus_core::{Digest, IngressId};

use crate::entry::{Action, Attribution, Motive};

pub trait Canonical {
    fn write(&self, out: &mut Vec<u8>);

    fn canonical(&self) -> Vec<u8> {
        with_written(b"", self, <[u8]>::to_vec)
    }

    fn digest_after(&self, salt: &[u8]) -> Digest {
        with_written(salt, self, Digest::of)
    }
}

/// One buffer serves again and again, and so stays in the processor's cache.
fn with_written<T>(before: &[u8], value: &(impl Canonical + ?Sized), read: impl FnOnce(&[u8]) -> T) -> T {
    thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut out = BUFFER.take();
    out.extend_from_slice(before);
    value.write(&mut out);
    let result = read(&out);
    out.clear();
    out.shrink_to(4096);
    BUFFER.set(out);
    result
}

macro_rules! canonical {
    ($($kind:ty => $write:expr,)+) => {
        $(impl Canonical for $kind {
            fn write(&self, out: &mut Vec<u8>) {
                let write: fn(&mut Vec<u8>, &Self) = $write;
                write(out, self);
            }
        })+
    };
}

canonical! {
    str => json::write_string,
    String => |out, text| json::write_string(out, text),
    Value => json::write_value,
    Object => json::write_object,
    bool => |out, truth| json::write_value(out, &Value::Bool(*truth)),
    Digest => |out, digest| [b"\"", &digest.hex()[..], b"\""].iter().for_each(|part| out.extend_from_slice(part)),
    IngressId => |out, id| json::write_string(out, &id.to_string()),
    Motive => |out, motive| json::write_value(out, &json::to_value(motive)),
}

impl<T: Canonical + ?Sized> Canonical for &T {
    fn write(&self, out: &mut Vec<u8>) {
        T::write(self, out);
    }
}

impl<T: Canonical> Canonical for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.write(out),
            None => out.extend_from_slice(b"null"),
        }
    }
}

impl<T: Canonical> Canonical for Vec<T> {
    fn write(&self, out: &mut Vec<u8>) {
        json::write_list(out, self, |out, item| item.write(out));
    }
}

impl<A: Canonical, B: Canonical, C: Canonical> Canonical for (A, B, C) {
    fn write(&self, out: &mut Vec<u8>) {
        json::write_list::<&dyn Canonical>(out, &[&self.0, &self.1, &self.2], |out, item| item.write(out));
    }
}

impl Canonical for Action {
    fn write(&self, out: &mut Vec<u8>) {
        let Self {
            who,
            tool,
            server,
            session,
            arguments,
            arguments_sha256,
            salt,
            motivating_input,
            also_in,
            may_be_in,
            claims,
        } = self;
        let Attribution {
            principal,
            principal_is_machine,
            issuer,
            chain,
            workload,
            instance,
            attested_by,
            executable_sha256,
            relayed_by,
        } = who;
        macro_rules! members {
            ($($name:ident)+) => {
                $(out.extend_from_slice(concat!(",\"", stringify!($name), "\":").as_bytes());
                $name.write(out);)+
            };
        }
        out.extend_from_slice(b"{\"also_in\":");
        also_in.write(out);
        members!(arguments arguments_sha256 attested_by chain claims executable_sha256 instance issuer);
        if !may_be_in.is_empty() {
            members!(may_be_in);
        }
        members!(motivating_input principal);
        if *principal_is_machine {
            members!(principal_is_machine);
        }
        members!(relayed_by salt server session tool workload);
        out.push(b'}');
    }
}

#[cfg(test)]
mod tests {
    use onus_core::json::json;

    use super::*;

    #[test]
    fn the_bytes_are_those_of_the_general_writer() {
        let (digest, odd) = (Digest::of(b""), json!({"\u{ff61}": 1.0, "\u{1f600}": [1e21, "\"\n\u{7f}é"], "a": null}));
        let input = IngressId(digest);
        let least = json!({"tool": "t", "arguments": null, "arguments_sha256": digest, "salt": "", "also_in": [], "claims": {}});
        let most = json!({
            "principal": "p\"", "issuer": "i", "chain": ["p", "\\"], "workload": "w", "instance": "n", "attested_by": "a",
            "executable_sha256": digest, "relayed_by": "r", "tool": "t\t", "server": "v", "session": "s", "arguments": odd,
            "arguments_sha256": Digest::of(b"a"), "salt": "00", "also_in": [input, input], "claims": odd,
            "may_be_in": [input], "principal_is_machine": true,
            "motivating_input": {
                "ingress": input, "ref": "r", "sha256": digest, "excerpt": "e", "origin": "o", "trust": 1,
                "link": "derived", "matched": ["m"],
            },
        });
        for body in [least, most] {
            let action: Action = json::from_value(&body).unwrap();
            assert_eq!(String::from_utf8(action.canonical()), String::from_utf8(json::canonical(&action)));
        }
        let triple = (true, None::<&str>, (Some("\n"), false, &odd));
        assert_eq!(triple.digest_after(b"salt"), Digest::of_parts(&[b"salt", &json::canonical(&triple)]));
    }
}
