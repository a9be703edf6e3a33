//! Reads a C prototype, as written in a header or by a decompiler.

use onus_binary::ctype::{CType, Convention, DataModel, INTEGER_NAMES, Parameter, Prototype};
use onus_core::{Code, Error, Result, regex, text};

const MOST_PARAMETERS: usize = 22;
const MOST_BYTES: usize = 4096;

/// Words that say nothing about how a value is passed.
const NOISE: &[&str] = &[
    "extern",
    "static",
    "inline",
    "register",
    "volatile",
    "restrict",
    "__restrict",
    "__restrict__",
    "__fastcall",
    "__cdecl",
    "__stdcall",
    "__thiscall",
    "__ms_abi",
    "__noreturn",
    "_Noreturn",
];
const BASIC: &[&str] = &[
    "void", "char", "short", "int", "long", "signed", "unsigned", "float", "double", "__int8",
    "__int16", "__int32", "__int64",
];

pub struct Parsed {
    pub name: Option<String>,
    pub prototype: Prototype,
}

/// Looks up a type name that C itself does not have.
pub type Typedefs<'a> = &'a dyn Fn(&str) -> Option<CType>;

pub fn is_identifier(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn is_type_word(word: &str) -> bool {
    BASIC.contains(&word)
        || INTEGER_NAMES
            .iter()
            .any(|(.., names)| names.contains(&word))
}

/// Words and single marks, without comments.
pub fn tokens(source: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut found, mut rest) = (Vec::new(), source.trim_start());
    while let Some(first) = rest.chars().next() {
        let comment_end = [("/*", "*/"), ("//", "\n")]
            .into_iter()
            .find(|(open, _)| rest.starts_with(open))
            .map(|(_, close)| close);
        let length = match comment_end {
            Some(close) => rest[2..]
                .find(close)
                .map_or(rest.len(), |at| 2 + at + close.len()),
            None if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            None => first.len_utf8(),
        };
        if comment_end.is_none() {
            found.push(&rest[..length]);
        }
        rest = rest[length..].trim_start();
    }
    found
}

pub fn parse(source: &str, model: DataModel, typedefs: Typedefs<'_>) -> Result<Parsed> {
    parse_tokens(source, model, typedefs)
        .map_err(|error| error.at(format!("prototype `{}`", text::clip(source.trim(), 120))))
}

fn bad(message: impl Into<String>) -> Error {
    Error::refused(Code::BadPrototype, message)
}

fn parse_tokens(source: &str, model: DataModel, typedefs: Typedefs<'_>) -> Result<Parsed> {
    if source.len() > MOST_BYTES {
        return Err(bad(format!("it is longer than {MOST_BYTES} bytes")));
    }
    let attribute = regex!(
        r"__attribute__\s*\(\(\s*_*(ms_abi|cdecl|stdcall|fastcall|thiscall)_*\s*\)\)|\[\[gnu::(ms_abi)\]\]"
    );
    let source = attribute.replace_all(source, " __$1$2 ");
    let source = regex!(r"\b(WINAPI|APIENTRY|CALLBACK)\b").replace_all(&source, "__stdcall");
    let mut words = tokens(&source);
    // What stands inside the brackets is said of a callback.
    let head = || {
        words
            .iter()
            .take_while(|word| **word != "(")
            .chain(words.iter().rev().take_while(|word| **word != ")"))
    };
    let is_stated = |convention: &Convention| {
        head().any(|word| word.strip_prefix("__") == Some(convention.name()))
    };
    let convention = Convention::OF_X86
        .into_iter()
        .chain([Convention::Microsoft])
        .find(is_stated)
        .unwrap_or_default();
    words.retain(|word| !NOISE.contains(word));
    words.pop_if(|last| *last == ";");
    let (Some(open), Some(&")")) = (words.iter().position(|&word| word == "("), words.last())
    else {
        return Err(
            bad("it has no parameter list").hint("write it as C does: int name(int a, char *b)")
        );
    };
    let (returns, name) = declarator(&words[..open], model, typedefs)?;
    let list = &words[open + 1..words.len() - 1];
    let mut parameters: Vec<Parameter> = Vec::new();
    let mut depth = 0;
    let separates = |word: &&str| {
        depth += i32::from(*word == "(") - i32::from(*word == ")");
        depth == 0 && *word == ","
    };
    let mut parts: Vec<_> = if matches!(list, [] | ["void"]) {
        Vec::new()
    } else {
        list.split(separates).collect()
    };
    // `...` may stand before the arguments that this call passes to it.
    let ellipsis = parts
        .iter()
        .position(|part| *part == [".", ".", "."])
        .filter(|&at| at + 1 < parts.len());
    if let Some(at) = ellipsis {
        parts.remove(at);
    }
    for (index, part) in parts.into_iter().enumerate() {
        let (ty, name) = declarator(part, model, typedefs)?;
        let name = name.unwrap_or_else(|| format!("arg{}", index + 1));
        if BASIC.contains(&name.as_str())
            || ["__int128", "struct", "union", "enum"].contains(&name.as_str())
        {
            return Err(bad(format!(
                "`{name}` stands where a parameter's name would"
            )));
        }
        if ty == CType::Void || parameters.iter().any(|earlier| earlier.name == name) {
            return Err(bad(format!(
                "the parameter `{name}` is void or appears twice"
            )));
        }
        parameters.push(Parameter { name, ty });
    }
    if parameters.len() > MOST_PARAMETERS {
        return Err(bad(format!(
            "it has more than {MOST_PARAMETERS} parameters"
        )));
    }
    let mut prototype = Prototype::new(returns, parameters);
    prototype.passing.convention = convention;
    if let Some(first) = ellipsis {
        prototype.promote_from(first);
    }
    Ok(Parsed { name, prototype })
}

fn declarator(
    words: &[&str],
    model: DataModel,
    typedefs: Typedefs<'_>,
) -> Result<(CType, Option<String>)> {
    if words.first() == Some(&".") {
        return Err(bad("`...` does not say what is passed")
            .hint("list the arguments of this call after it: `int f(int n, ..., float x)`"));
    }
    if let Some(open) = words.iter().position(|&word| word == "(") {
        return match words[open..] {
            ["(", "*", ref rest @ ..] if words.last() == Some(&")") => {
                let name = rest
                    .iter()
                    .find(|word| !["*", "const"].contains(word))
                    .filter(|word| is_identifier(word));
                Ok((
                    CType::Pointer {
                        text: false,
                        constant: false,
                    },
                    name.map(|name| (*name).to_owned()),
                ))
            }
            _ => Err(bad("its parentheses do not match")),
        };
    }
    let (words, is_array) = words
        .iter()
        .position(|&word| word == "[")
        .map_or((words, false), |at| (&words[..at], true));
    if let Some(stray) = words
        .iter()
        .find(|word| !is_identifier(word) && !["*", "&"].contains(word))
    {
        return Err(bad(format!("`{stray}` is not expected here")));
    }
    let constant = words
        .iter()
        .take_while(|&&word| word != "*")
        .any(|&word| word == "const");
    let stars = words.iter().filter(|word| !is_identifier(word)).count() + usize::from(is_array);
    let mut names: Vec<_> = words
        .iter()
        .copied()
        .filter(|&word| is_identifier(word) && word != "const")
        .collect();
    let type_length = match names[..] {
        ["struct" | "union" | "enum" | "class", _, ..] => 2,
        _ => names
            .iter()
            .take_while(|word| BASIC.contains(word))
            .count()
            .max(1),
    };
    let name = (names.len() == type_length + 1)
        .then(|| names.pop())
        .flatten()
        .map(str::to_owned);
    if names.len() != type_length {
        return Err(bad(format!(
            "`{}` is not a type and a name",
            words.join(" ")
        )));
    }
    if stars > 0 {
        return Ok((
            CType::Pointer {
                text: stars == 1 && names == ["char"],
                constant,
            },
            name,
        ));
    }
    Ok((value_type(&names, model, typedefs)?, name))
}

fn value_type(words: &[&str], model: DataModel, typedefs: Typedefs<'_>) -> Result<CType> {
    let unsupported = || {
        bad(format!(
            "`{}` is not a type that onus knows or can pass",
            words.join(" ")
        ))
        .hint("use an integer type such as uint32_t, float, double or a pointer")
    };
    let named = |name: &str| {
        INTEGER_NAMES
            .iter()
            .find(|(.., names)| names.contains(&name))
            .map(|&(bytes, signed, _)| CType::Integer { bytes, signed })
    };
    let sized: Vec<_> = words
        .iter()
        .copied()
        .filter(|word| !["signed", "unsigned", "int"].contains(word))
        .collect();
    let integer = |bytes| CType::Integer {
        bytes,
        signed: !words.contains(&"unsigned"),
    };
    Ok(match (words, &sized[..]) {
        (["void"], _) => CType::Void,
        (["bool" | "_Bool"], _) => CType::Bool,
        (["float"], _) => CType::Float,
        (["double"], _) => CType::Double,
        (["char"], _) => CType::Integer {
            bytes: 1,
            signed: model.is_char_signed,
        },
        (["wchar_t"], _) => model.wide_char,
        (["size_t" | "uintptr_t"], _) => CType::Integer {
            bytes: model.pointer_bytes,
            signed: false,
        },
        (["ssize_t" | "intptr_t" | "ptrdiff_t"], _) => CType::Integer {
            bytes: model.pointer_bytes,
            signed: true,
        },
        (["ulong"], _) => CType::Integer {
            bytes: model.long_bytes,
            signed: false,
        },
        (_, ["char" | "__int8"]) => integer(1),
        (_, ["short" | "__int16"]) => integer(2),
        (["enum", name], _) => typedefs(name).unwrap_or(integer(4)),
        (_, [] | ["__int32"]) => integer(4),
        (_, ["long"]) => integer(model.long_bytes),
        (_, ["long", "long"] | ["__int64"]) => integer(8),
        ([name], _) => named(name)
            .or_else(|| typedefs(name))
            .ok_or_else(unsupported)?,
        _ => return Err(unsupported()),
    })
}

/// Whether two prototypes pass and return the same things.
pub fn same_call(a: &Prototype, b: &Prototype) -> bool {
    a.passing == b.passing
        && a.returns.agrees_with(b.returns)
        && a.parameters.len() == b.parameters.len()
        && a.parameters
            .iter()
            .zip(&b.parameters)
            .all(|(a, b)| a.ty.agrees_with(b.ty))
}

/// A prototype in a record: its declaration under the name `f`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declaration(pub Prototype);

impl std::fmt::Display for Declaration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.spell("f"))
    }
}

impl std::str::FromStr for Declaration {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, DataModel::NATIVE, &|_| None).map(|parsed| Self(parsed.prototype))
    }
}

onus_core::serde_as_text!(Declaration);

#[cfg(test)]
mod tests {
    use super::*;

    fn read(source: &str) -> Result<String> {
        source
            .parse::<Declaration>()
            .map(|declaration| declaration.to_string())
    }

    #[test]
    fn headers_and_decompilers_are_read() {
        for (source, expected) in [
            (
                "unsigned long crc32(unsigned long crc, const char *buf, unsigned len);",
                "uint64_t f(uint64_t crc, const char *buf, uint32_t len)",
            ),
            (
                "__int64 __fastcall sub_1(unsigned __int8 a1, _DWORD *a2)",
                "__attribute__((fastcall)) int64_t f(uint8_t a1, void *a2)",
            ),
            (
                "undefined4 FUN_1(ushort param_1) // note",
                "uint32_t f(uint16_t param_1)",
            ),
            (
                "long long int (short, signed char, bool /* on */)",
                "int64_t f(int16_t arg1, int8_t arg2, _Bool arg3)",
            ),
            (
                "char *g(struct s *p, int (*cb)(int, int), char *argv[], enum e k)",
                "char *f(void *p, void *cb, void *argv, int32_t k)",
            ),
            ("void g(void)", "void f(void)"),
            (
                "int __attribute__((ms_abi)) g(int a)",
                "__attribute__((ms_abi)) int32_t f(int32_t a)",
            ),
            (
                "double g(int n, ..., float x)",
                "double f(int32_t n, ..., float x)",
            ),
        ] {
            assert_eq!(read(source).unwrap(), expected);
            assert_eq!(read(expected).unwrap(), expected);
        }
    }

    #[test]
    fn widths_and_signs_are_the_targets() {
        use onus_core::evidence::{Architecture::*, Format::*};
        for (format, architecture, expected) in [
            (
                Elf,
                X86_64,
                "int64_t f(int8_t a, uint64_t b, int32_t c, int64_t d)",
            ),
            (
                Pe,
                X86_64,
                "int32_t f(int8_t a, uint64_t b, uint16_t c, int64_t d)",
            ),
            (
                Elf,
                Arm64,
                "int64_t f(uint8_t a, uint64_t b, uint32_t c, int64_t d)",
            ),
            (
                MachO,
                Arm64,
                "int64_t f(int8_t a, uint64_t b, int32_t c, int64_t d)",
            ),
            (
                Elf,
                X86,
                "int32_t f(int8_t a, uint32_t b, int32_t c, int64_t d)",
            ),
        ] {
            let parsed = parse(
                "long f(char a, size_t b, wchar_t c, long long d)",
                DataModel::of(format, architecture),
                &|_| None,
            );
            assert_eq!(parsed.unwrap().prototype.spell("f"), expected);
        }
    }

    #[test]
    fn what_cannot_be_passed_is_refused() {
        for source in [
            "int f",
            "int f(int,)",
            "int f(struct s v)",
            "long double f(int)",
            "int f(uLong n)",
            "int f(int, ...)",
            "int f(int a, int a)",
            "f(int)",
            "int f(int a b)",
        ] {
            assert_eq!(
                read(source).unwrap_err().code,
                Code::BadPrototype,
                "{source}"
            );
        }
    }

    #[test]
    fn no_soup_of_tokens_panics() {
        let pieces = [
            "int", "(", ")", ",", "*", "[", "]", "x", "struct", "const", ".", "/*", "*/", "é", " ",
            "unsigned", ";",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        let accepted = (0..20_000).filter(|_| {
            read(
                &(0..random.usize(..9))
                    .map(|_| pieces[random.usize(..pieces.len())])
                    .collect::<Vec<_>>()
                    .join(" "),
            )
            .is_ok()
        });
        assert!(accepted.count() < 100);
    }

    #[test]
    fn a_types_keyword_is_no_name() {
        for written in [
            "int f(uint6 char *)",
            "int f(size_t unsigned)",
            "int f(unsigned __int128)",
            "int f(int (*int)())",
        ] {
            assert_eq!(
                parse(written, DataModel::NATIVE, &|_| None)
                    .err()
                    .map(|error| error.code),
                Some(Code::BadPrototype),
                "{written}"
            );
        }
        assert_eq!(
            read("int f(void (*const back)(int))").unwrap(),
            "int32_t f(void *back)"
        );
    }
}
