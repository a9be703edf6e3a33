//! The words that each decompiler has for what C cannot say.

use std::rc::Rc;

use onus_core::{Result, regex};

use crate::translator::Translator;
use crate::types::{BYTE, DOUBLE, FLOAT, INT, Type, WIDE, WORD};
use crate::value::{Form, Scalar, Value};

/// A field that names a part of a wide value: Ghidra's `_8_4_`, or IDA's `m128i_i32`.
pub fn part_named(name: &str) -> Option<(u64, Type)> {
    if let Some(parts) = regex!(r"^_(\d{1,9})_(\d{1,9})_$").captures(name) {
        let size = parts[2].parse().ok().filter(|size| *size > 0)?;
        let ty = if size <= 16 {
            Type::unsigned(size)
        } else {
            Type::Array(Rc::new(BYTE), size)
        };
        return Some((parts[1].parse().ok()?, ty));
    }
    // A field that its struct lacks has its offset in its name, and no size.
    if let Some(parts) = regex!(r"^field_(?:0x)?([0-9a-f]{1,8})$").captures(name) {
        return Some((u64::from_str_radix(&parts[1], 16).ok()?, Type::Void));
    }
    let parts = regex!(r"^m(?:64|128[id]?)_([iuf])(8|16|32|64)$").captures(name)?;
    let bytes = parts[2].parse::<u64>().ok()? / 8;
    let item = if &parts[1] == "f" {
        Type::Float { bytes }
    } else {
        Type::Integer {
            bytes,
            signed: &parts[1] == "i",
        }
    };
    Some((0, Type::Array(Rc::new(item), 16 / bytes)))
}

/// A size that is `None` is that of the arguments.
enum Intrinsic {
    Concatenate(Option<(u64, u64)>),
    /// So many bytes from the offset that the second argument gives.
    Piece(u64),
    Extend {
        from: u64,
        to: u64,
        signed: bool,
    },
    /// IDA's `BYTE2` or `HIDWORD`. No index stands for the highest part.
    Part {
        ty: Type,
        index: Option<u64>,
    },
    Insert,
    Overflows {
        operation: &'static str,
        signed: bool,
        bytes: Option<u64>,
    },
    Rotate {
        left: bool,
        bytes: Option<u64>,
    },
    SameBits(Type),
    /// A function of `prelude.h` on the bits of an integer, which also gets their size.
    OfBits(&'static str, Option<u64>),
    OfFloat(&'static str),
    /// A function of `prelude.h` that takes and gives words.
    OfWords(&'static str, usize),
    IsNegative,
    Magnitude(u64),
    ThreadLocal(u64),
    Nothing,
    Open,
}

/// Ghidra puts two sizes into one name: `CONCAT44`, `SUB168`, `CONCAT124`.
fn two_sizes(digits: &str, fits: impl Fn(u64, u64) -> bool) -> Option<(u64, u64)> {
    let size = |digits: &str| {
        digits
            .parse()
            .ok()
            .filter(|size| (1..=16).contains(size) && !digits.starts_with('0'))
    };
    let mut splits =
        (1..digits.len()).filter_map(|at| size(&digits[..at]).zip(size(&digits[at..])));
    splits.find(|&(first, second)| fits(first, second))
}

fn with_sizes(name: &str) -> Option<Intrinsic> {
    let parts = regex!(r"^(?:__)?([A-Z]+)([0-9]{1,4})(?:__)?$").captures(name)?;
    let digits = &parts[2];
    let size = digits
        .parse()
        .ok()
        .filter(|size| [1, 2, 4, 8, 16].contains(size));
    Some(match &parts[1] {
        "CONCAT" => {
            let whole = two_sizes(digits, |high, low| [2, 4, 8, 16].contains(&(high + low)));
            Intrinsic::Concatenate(Some(
                whole.or_else(|| two_sizes(digits, |high, low| high + low <= 16))?,
            ))
        }
        "PAIR" | "SPAIR" => {
            let half = digits
                .parse::<u64>()
                .ok()
                .filter(|bits| [16, 32, 64, 128].contains(bits))?
                / 16;
            Intrinsic::Concatenate(Some((half, half)))
        }
        "SUB" => Intrinsic::Piece(two_sizes(digits, |from, to| from >= to)?.1),
        "ZEXT" | "SEXT" => {
            let (from, to) = two_sizes(digits, |from, to| from <= to)?;
            Intrinsic::Extend {
                from,
                to,
                signed: &parts[1] == "SEXT",
            }
        }
        "CARRY" | "SCARRY" => Intrinsic::Overflows {
            operation: "add",
            signed: &parts[1] == "SCARRY",
            bytes: Some(size?),
        },
        "SBORROW" => Intrinsic::Overflows {
            operation: "sub",
            signed: true,
            bytes: Some(size?),
        },
        "ROL" | "ROR" => Intrinsic::Rotate {
            left: &parts[1] == "ROL",
            bytes: Some(size?),
        },
        _ => return None,
    })
}

fn unit_size(unit: &str) -> u64 {
    match unit.as_bytes()[0].to_ascii_uppercase() {
        b'B' => 1,
        b'W' => 2,
        b'D' => 4,
        _ => 8,
    }
}

fn with_unit(name: &str) -> Option<Intrinsic> {
    if let Some(parts) = regex!(r"^(S?)(LO|HI|)(BYTE|WORD|DWORD)(\d{0,2})$").captures(name) {
        let ty = Type::Integer {
            bytes: unit_size(&parts[3]),
            signed: !parts[1].is_empty(),
        };
        let index = match &parts[2] {
            "LO" => Some(0),
            "HI" => None,
            _ => Some(parts[4].parse().ok()?),
        };
        return Some(Intrinsic::Part { ty, index });
    }
    if let Some(parts) = regex!(r"^RO([LR])([BWDQ])$").captures(name) {
        return Some(Intrinsic::Rotate {
            left: &parts[1] == "L",
            bytes: Some(unit_size(&parts[2])),
        });
    }
    let parts = regex!(r"^__readfs(byte|word|dword|qword)$").captures(name)?;
    Some(Intrinsic::ThreadLocal(unit_size(&parts[1])))
}

fn intrinsic_named(name: &str) -> Option<Intrinsic> {
    use Intrinsic::*;
    let overflows = |operation, signed| Overflows {
        operation,
        signed,
        bytes: None,
    };
    Some(match name {
        "CONCAT" | "COMBINE" => Concatenate(None),
        "_INSERT" => Insert,
        "__CFADD__" => overflows("add", false),
        "__OFADD__" => overflows("add", true),
        "__CFSUB__" => overflows("sub", false),
        "__OFSUB__" => overflows("sub", true),
        "__OFUMUL__" => overflows("mul", false),
        "__OFSMUL__" | "__OFMUL__" => overflows("mul", true),
        "__ROL__" | "__ROR__" => Rotate {
            left: name == "__ROL__",
            bytes: None,
        },
        "COERCE_FLOAT" | "__int_as_float" => SameBits(FLOAT),
        "COERCE_DOUBLE" | "__longlong_as_double" => SameBits(DOUBLE),
        "COERCE_INT" => SameBits(INT),
        "COERCE_UNSIGNED_INT" | "__float_as_int" => SameBits(Type::unsigned(4)),
        "COERCE__INT64" => SameBits(Type::signed(8)),
        "COERCE_UNSIGNED_INT64" | "__double_as_longlong" => SameBits(WORD),
        "POPCOUNT" | "__popcnt" | "__popcnt64" | "_popcnt" => OfBits("popcount", None),
        "LZCOUNT" | "Clz" | "ClzNat" | "__lzcnt" | "__lzcnt64" => OfBits("leading_zeros", None),
        "Ctz" | "CtzNat" | "_tzcnt_u32" | "_tzcnt_u64" => OfBits("trailing_zeros", None),
        "_byteswap_ushort" | "__builtin_bswap16" => OfBits("swap_bytes", Some(2)),
        "_byteswap_ulong" | "bswap32" | "__builtin_bswap32" => OfBits("swap_bytes", Some(4)),
        "_byteswap_uint64" | "bswap64" | "__builtin_bswap64" => OfBits("swap_bytes", Some(8)),
        "_bswap" => OfBits("swap_bytes", None),
        "ABS" | "fabs" | "fabsf" => OfFloat("fabs"),
        "SQRT" | "fsqrt" => OfFloat("sqrt"),
        "ROUND" => OfFloat("nearbyint"),
        "TRUNC" => OfFloat("trunc"),
        "FLOOR" => OfFloat("floor"),
        "CEIL" => OfFloat("ceil"),
        "NAN" | "isnan" => OfFloat("isnan"),
        "qmemcpy" | "builtin_memcpy" | "__builtin_memcpy" => OfWords("copy", 3),
        "builtin_strncpy" | "__builtin_strncpy" => OfWords("copy_string", 3),
        "__builtin_strcpy" => OfWords("copy_whole_string", 2),
        "__builtin_memset" => OfWords("fill", 3),
        "_bittest" | "_bittest64" => OfWords("bit_at", 2),
        "TEST_BITD" | "TEST_BITQ" => OfWords("bit_of", 2),
        "__SETS__" => IsNegative,
        "abs8" => Magnitude(1),
        "abs16" => Magnitude(2),
        "abs32" => Magnitude(4),
        "abs64" => Magnitude(8),
        "LOCK" | "UNLOCK" | "_mm_prefetch" | "_mm_pause" | "_mm_mfence" | "_mm_sfence" => Nothing,
        // These keep every register, and a run that fails their check is a crash of the binary.
        "__security_check_cookie"
        | "_security_check_cookie"
        | "__chkstk"
        | "__chkstk_darwin"
        | "___chkstk_darwin" => Nothing,
        "_ccall"
        | "halt_baddata"
        | "halt_unimplemented"
        | "invalidInstructionException"
        | "swi"
        | "SoftwareBreakpoint"
        | "software_interrupt"
        | "UndefinedInstructionException"
        | "BUG"
        | "JUMPOUT"
        | "__debugbreak"
        | "trap"
        | "breakpoint" => Open,
        _ => return with_sizes(name).or_else(|| with_unit(name)),
    })
}

impl Translator<'_> {
    /// `None`, with nothing read, where the name is no word of a decompiler's.
    pub fn intrinsic(&mut self, name: &str) -> Result<Option<Value>> {
        if let Some(intrinsic) = intrinsic_named(name) {
            let arguments = self.arguments()?;
            return self.apply(name, intrinsic, arguments).map(Some);
        }
        // IDA and angr write these for instructions too, in a binary that does not import them.
        let inlined = [
            ("memcpy", "copy", 3),
            ("memset", "fill", 3),
            ("strncpy", "copy_string", 3),
            ("strcpy", "copy_whole_string", 2),
        ];
        if let Some(&(_, helper, count)) = inlined.iter().find(|(known, ..)| *known == name)
            && self.import_address(name).is_none()
        {
            let arguments = self.arguments()?;
            return self
                .apply(name, Intrinsic::OfWords(helper, count), arguments)
                .map(Some);
        }
        // angr writes these for a few instructions that do nearly the same.
        if regex!(r"^(fm(in|ax)f?|is(alpha|alnum|digit|lower|upper|space)|to(lower|upper))$")
            .is_match(name)
            && self.import_address(name).is_none()
            && !self.globals.contains_key(name)
        {
            let arguments = self
                .arguments()?
                .into_iter()
                .map(|argument| self.read(argument))
                .collect::<Result<Vec<_>>>()?;
            let ty = arguments.first().map_or(INT, |first| first.ty.common(&INT));
            let call = format!(
                "__builtin_{name}({})",
                onus_core::text::join(arguments.iter().map(|argument| &argument.text), ", ")
            );
            return Ok(Some(Value::computed(self.doubted(name, &call), ty)));
        }
        self.vector_operation(name)
    }

    fn scalars<const COUNT: usize>(
        &mut self,
        name: &str,
        arguments: Vec<Value>,
    ) -> Result<[Scalar; COUNT]> {
        let scalars = arguments
            .into_iter()
            .map(|argument| self.read_whole(argument))
            .collect::<Result<Vec<_>>>()?;
        scalars.try_into().map_err(|_| {
            self.cursor.error(format!(
                "`{name}` takes {}",
                onus_core::text::count(COUNT, "argument")
            ))
        })
    }

    fn apply(
        &mut self,
        name: &str,
        intrinsic: Intrinsic,
        mut arguments: Vec<Value>,
    ) -> Result<Value> {
        let cut = |scalar: &Scalar, ty: Type| Scalar {
            text: if scalar.ty.is_float() {
                scalar.as_bits_of(&ty)
            } else {
                scalar.to(&ty)
            },
            ty,
        };
        let of_wide = |text: String, ty: Type| {
            cut(
                &Scalar {
                    text: format!("({text})"),
                    ty: WIDE,
                },
                ty,
            )
            .value()
        };
        let widths = arguments
            .iter()
            .filter(|argument| !matches!(argument.form, Form::Literal(_)))
            .map(|argument| argument.ty.width());
        let widest = widths.max().unwrap_or(4);
        Ok(match intrinsic {
            Intrinsic::Concatenate(sizes) => {
                let [high, low] = self.scalars(name, arguments)?;
                let (high_bytes, low_bytes) = sizes.unwrap_or((high.ty.width(), low.ty.width()));
                let [high, low] = [
                    cut(&high, Type::unsigned(high_bytes)),
                    cut(&low, Type::unsigned(low_bytes)),
                ]
                .map(|half| half.to(&WIDE));
                let ty = Type::Integer {
                    bytes: (high_bytes + low_bytes).min(16),
                    signed: name.starts_with("__S"),
                };
                of_wide(format!("{high} << {} | {low}", 8 * low_bytes.min(15)), ty)
            }
            Intrinsic::Piece(bytes) => {
                let [whole, offset] = self.scalars(name, arguments)?;
                of_wide(
                    format!("{} >> 8 * {}", cut(&whole, WIDE).text, offset.text),
                    Type::unsigned(bytes),
                )
            }
            Intrinsic::Extend { from, to, signed } => {
                let [narrow] = self.scalars(name, arguments)?;
                cut(
                    &cut(
                        &narrow,
                        Type::Integer {
                            bytes: from,
                            signed,
                        },
                    ),
                    Type::Integer { bytes: to, signed },
                )
                .value()
            }
            Intrinsic::Part { ty, index } => {
                let whole = arguments
                    .pop()
                    .ok_or_else(|| self.cursor.error(format!("`{name}` takes 1 argument")))?;
                let offset = index.map_or(
                    self.size_of(&whole.ty)?.saturating_sub(ty.width()),
                    |index| index * ty.width(),
                );
                self.part(whole, offset, ty)?
            }
            Intrinsic::Insert => {
                let [whole, offset, part] = self.scalars(name, arguments)?;
                let bytes = part.ty.width();
                let inserted = format!(
                    "onus_insert({}, {}, {}, {bytes})",
                    whole.bits().text,
                    offset.text,
                    part.bits().text
                );
                of_wide(
                    inserted,
                    if offset.text.contains(")0x8ull") {
                        WIDE
                    } else {
                        Type::unsigned(whole.ty.width())
                    },
                )
            }
            Intrinsic::Overflows {
                operation,
                signed,
                bytes,
            } => {
                let ty = Type::Integer {
                    bytes: bytes.unwrap_or(widest),
                    signed,
                };
                let [first, second] = self
                    .scalars(name, arguments)?
                    .map(|operand| operand.to(&ty));
                Value::computed(
                    format!(
                        "__builtin_{operation}_overflow({first}, {second}, &({}){{0}})",
                        ty.in_c()
                    ),
                    Type::Bool,
                )
            }
            Intrinsic::Rotate { left, bytes } => {
                let [number, count] = self.scalars(name, arguments)?;
                let ty = Type::unsigned(bytes.unwrap_or(number.ty.width()).min(8));
                let sign = if left { "" } else { "-" };
                Value::computed(
                    format!(
                        "onus_rotate_left({}, {sign}{}, {})",
                        number.to(&ty),
                        count.to(&INT),
                        ty.width()
                    ),
                    ty,
                )
            }
            Intrinsic::SameBits(ty) => {
                let [value] = self.scalars(name, arguments)?;
                Scalar {
                    text: value.as_bits_of(&ty),
                    ty,
                }
                .value()
            }
            Intrinsic::OfBits(function, bytes) => {
                let [number] = self.scalars(name, arguments)?;
                let ty = Type::unsigned(bytes.unwrap_or(number.ty.width()).min(8));
                Value::computed(
                    format!(
                        "onus_{function}({}, {})",
                        cut(&number, ty.clone()).text,
                        ty.width()
                    ),
                    ty,
                )
            }
            Intrinsic::OfFloat(function) => {
                let [number] = self.scalars(name, arguments)?;
                let ty = Type::Float {
                    bytes: number.ty.width().next_power_of_two().max(4),
                };
                let real = if number.ty.is_float() {
                    number.text
                } else {
                    number.as_bits_of(&ty)
                };
                match (function, ty.width()) {
                    ("isnan", _) => {
                        Value::computed(format!("__builtin_isnan({real}) != 0"), Type::Bool)
                    }
                    (_, 4) => Value::computed(format!("__builtin_{function}f({real})"), ty),
                    (_, 8) => Value::computed(format!("__builtin_{function}({real})"), ty),
                    _ => Value::computed(format!("__builtin_{function}l({real})"), ty),
                }
            }
            Intrinsic::OfWords(function, count) if arguments.len() == count => {
                let words = arguments
                    .into_iter()
                    .map(|argument| self.word(argument))
                    .collect::<Result<Vec<_>>>()?;
                self.uses.stores_outside_frame |=
                    !function.starts_with("bit") && !words[0].contains("onus_frame");
                Value::computed(format!("onus_{function}({})", words.join(", ")), WORD)
            }
            Intrinsic::OfWords(_, count) => {
                return Err(self
                    .cursor
                    .error(format!("`{name}` takes {count} arguments")));
            }
            Intrinsic::IsNegative => {
                let [number] = self.scalars(name, arguments)?;
                Value::computed(
                    format!("{} < 0", number.to(&Type::signed(number.ty.width()))),
                    Type::Bool,
                )
            }
            Intrinsic::Magnitude(bytes) => {
                let [number] = self.scalars(name, arguments)?;
                Value::computed(
                    format!("onus_magnitude({})", number.to(&Type::signed(bytes))),
                    Type::unsigned(bytes),
                )
            }
            Intrinsic::ThreadLocal(bytes) => {
                let [offset] = self.scalars(name, arguments)?;
                Value::memory(
                    format!("(onus_thread() + {})", offset.to(&INT)),
                    Type::unsigned(bytes),
                )
            }
            Intrinsic::Nothing => Value::computed("0", Type::Void),
            Intrinsic::Open => self.left_open(name),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_in_a_name_are_split_as_ghidra_means_them() {
        for (name, expected) in [
            ("CONCAT44", (4, 4)),
            ("CONCAT124", (12, 4)),
            ("CONCAT115", (1, 15)),
            ("CONCAT102", (10, 2)),
        ] {
            let Some(Intrinsic::Concatenate(Some((high, low)))) = with_sizes(name) else {
                panic!("{name}")
            };
            assert_eq!((high, low), expected);
        }
        assert!(matches!(with_sizes("SUB1612"), Some(Intrinsic::Piece(12))));
        assert!(matches!(
            with_sizes("ZEXT116"),
            Some(Intrinsic::Extend {
                from: 1,
                to: 16,
                ..
            })
        ));
    }
}
