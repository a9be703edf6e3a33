//! Finds what a name stands for: a variable, a register, a place in the frame, or something in the binary.

use std::rc::Rc;

use onus_binary::code::registers::Register;
use onus_binary::{SymbolKind, System};
use onus_core::evidence::Architecture;
use onus_core::{Result, Rva, regex};

use crate::Dialect;
use crate::image::spelled_address;
use crate::translator::{Binding, Slot, Translator};
use crate::types::{BYTE, DOUBLE, FLOAT, INT, LONG, Type, WORD};
use crate::value::{Form, Scalar, Value};

/// No real frame is larger, and the runtime's is not.
const MOST_FRAME_BYTES: u64 = 1 << 18;

fn hex(digits: &str) -> Option<i64> {
    u64::from_str_radix(digits, 16)
        .ok()
        .map(|number| number as i64)
}

/// The offset from the return address that a variable's name or comment gives.
fn frame_offset(name: &str, line: &str, dialect: Dialect) -> Option<i64> {
    let (sign, digits) = match dialect {
        Dialect::Ghidra => {
            let parts =
                regex!(r"^(?:local_|[a-zA-Z]+Stack_|(in_stack_|local_res|[a-zA-Z]+StackX_|[a-zA-Z]+Stack))([0-9a-f]+)$")
                    .captures(name)?;
            (if parts.get(1).is_some() { 1 } else { -1 }, parts.get(2)?)
        }
        Dialect::BinaryNinja => {
            let parts = regex!(r"^(?:var|(arg))_([0-9a-f]+)(?:_\d+)?$").captures(name)?;
            (if parts.get(1).is_some() { 1 } else { -1 }, parts.get(2)?)
        }
        Dialect::Ida | Dialect::Angr => {
            let parts = regex!(r"//.*\[[rex]?bp([-+])(?:0x)?([0-9A-Fa-f]+)h?\]").captures(line)?;
            (if &parts[1] == "+" { 1 } else { -1 }, parts.get(2)?)
        }
    };
    hex(digits.as_str())?.checked_mul(sign)
}

/// The type that a generated name spells. Without one, the instruction that uses it decides.
fn spelled_type(kind: &str, pointer_bytes: u64) -> Option<Type> {
    Some(match kind {
        "FUN" | "sub" | "LAB" | "loc" => Type::Function(None),
        "PTR" | "off" | "funcs" => BYTE.pointer(pointer_bytes),
        "s" | "asc" => Type::Array(Rc::new(Type::signed(1)), 0),
        "CHAR" => Type::signed(1),
        "byte" | "BYTE" | "unk" | "stru" => BYTE,
        "word" | "WORD" | "USHORT" => Type::unsigned(2),
        "dword" | "DWORD" | "UINT" => Type::unsigned(4),
        "qword" | "QWORD" | "ULONG" => WORD,
        "SHORT" => Type::signed(2),
        "INT" => INT,
        "LONG" => LONG,
        "xmmword" => Type::unsigned(16),
        "flt" | "FLOAT" => FLOAT,
        "dbl" | "DOUBLE" => DOUBLE,
        _ => return None,
    })
}

/// The type in a name such as `piRam00104020`, where each letter is the first of a type's name.
fn type_of_letters(letters: &str, accessed: &Type, pointer_bytes: u64) -> Type {
    let width = accessed.width();
    match letters.as_bytes() {
        b"pc" => Type::signed(1).pointer(pointer_bytes),
        b"pl" | b"pul" => Type::signed(pointer_bytes).pointer(pointer_bytes),
        b"pi" => INT.pointer(pointer_bytes),
        [b'p', b'p', ..] => Type::unsigned(pointer_bytes).pointer(pointer_bytes),
        [b'p', ..] => BYTE.pointer(pointer_bytes),
        [b'f' | b'd'] => Type::Float { bytes: width },
        [b'i' | b'l' | b's' | b'c'] => Type::signed(width),
        _ => Type::unsigned(width),
    }
}

impl<'a> Translator<'a> {
    fn in_frame(&mut self, offset: i64, ty: Type, size: u64) -> Result<Value> {
        if offset.unsigned_abs().max(size) > MOST_FRAME_BYTES {
            return Err(self.cursor.error("its frame is larger than 256 KiB"));
        }
        let address = format!("(onus_frame + {offset})");
        let slot = self.slots.entry(address.clone()).or_insert(Slot {
            offset,
            size,
            escapes: false,
        });
        slot.size = slot.size.max(size);
        Ok(Value::memory(address, ty))
    }

    /// What a variable holds before the function sets it. Its name may give its register, or else the comment on `line`.
    fn first_value(&mut self, name: &str, line: &str) -> String {
        let abi = self.image.binary.platform().abi();
        if [
            "in_FS_OFFSET",
            "in_GS_OFFSET",
            "unaff_FS_OFFSET",
            "unaff_GS_OFFSET",
            "fsbase",
            "gsbase",
        ]
        .contains(&name)
        {
            return "onus_thread()".to_owned();
        }
        let named = regex!(r"^(?:in|unaff|entry)_(\w+?)(?:_[QD]a)?$")
            .captures(name)
            .and_then(|parts| abi.register_named(&parts[1]));
        self.uses.registers |= named.map_or(0, Register::bit);
        let commented = regex!(r"//\s*([a-z0-9]+)")
            .captures(line)
            .and_then(|parts| abi.register_named(&parts[1]));
        match named.or(commented).map(|register| u32::from(register.0)) {
            Some(number @ 0..16) => format!("onus_register({number})"),
            Some(number) => format!(
                "((onus_u128)onus_register({}) << 64 | onus_register({}))",
                2 * number - 15,
                2 * number - 16
            ),
            None => "((onus_u128)ONUS_UNSET << 64 | ONUS_UNSET)".to_owned(),
        }
    }

    /// `line` is that of its declaration, with the comment.
    pub fn declare(&mut self, name: &'a str, mut ty: Type, line: &str) -> Result<Value> {
        if ty == Type::Void {
            ty = BYTE;
        }
        let size = self.size_of(&ty)?;
        let is_in_register = self.scope.dialect == Dialect::Ghidra
            && regex!(r"Var\d+$|^(in|unaff|extraout)_").is_match(name);
        let value = if let Some(offset) = frame_offset(name, line, self.scope.dialect) {
            self.in_frame(offset, ty, size)?
        } else if ty.is_aggregate() && !is_in_register {
            if size > MOST_FRAME_BYTES {
                return Err(self.cursor.error("its frame is larger than 256 KiB"));
            }
            let own = self.fresh_name();
            self.definitions += &format!("_Alignas(16) char {own}[{size}] = {{0}};\n");
            Value::memory(format!("((onus_u64)&{own})"), ty)
        } else {
            let (ty, own) = (self.as_integer(&ty)?, self.fresh_name());
            let first = Scalar {
                text: self.first_value(name, line),
                ty: Type::unsigned(16),
            };
            self.definitions += &format!("{} {own} = {};\n", ty.in_c(), first.as_bits_of(&ty));
            Value {
                form: Form::Variable(own),
                ty,
            }
        };
        self.locals.insert(name, value.clone());
        Ok(value)
    }

    /// The address of something in the binary.
    pub fn place(&mut self, name: &str, rva: Rva) -> String {
        let name = regex!(r"[^0-9A-Za-z_]").replace_all(name, "_").into_owned();
        self.uses.places.insert(name.clone(), rva);
        let address = match self.binding {
            Binding::Alone => format!("(onus_base + {rva})"),
            Binding::Linked => format!("((onus_u64)onus_at_{name})"),
        };
        if self
            .image
            .binary
            .section_at(rva)
            .is_some_and(|section| !section.writable)
        {
            self.read_only.insert(address.clone());
        }
        address
    }

    pub fn string(&mut self, bytes: &[u8]) -> Value {
        let address = match self.image.string(bytes) {
            Some(rva) if !self.image.binary.shows_references() => {
                let address = self.place(&format!("s_{:08x}", rva.0), rva);
                self.doubted("which copy of a string it uses", &address)
            }
            Some(rva) => self.place(&format!("s_{:08x}", rva.0), rva),
            None => format!(
                "((onus_u64)\"{}\")",
                onus_core::text::join(bytes.iter().map(|byte| format!("\\{byte:03o}")), "")
            ),
        };
        Value::computed(address, Type::signed(1).pointer(self.pointer_bytes()))
    }

    /// Ghidra's name for what a call left in a register. Only the upper part of a result is known.
    fn left_by_call(&mut self, name: &str, local: Value) -> Value {
        if name.starts_with("extraout_var") && !local.ty.is_float() && local.ty.width() < 8 {
            let whole = (local.ty.width() + 1).next_power_of_two();
            return Value::computed(
                format!("onus_last_answer() >> {}", 8 * (whole - local.ty.width())),
                local.ty,
            );
        }
        match local.form {
            Form::Variable(own) => {
                Value::memory(self.doubted(name, &format!("(onus_u64)&{own}")), local.ty)
            }
            _ => local,
        }
    }

    fn import(&mut self, name: &str) -> Option<String> {
        // IDA and Binary Ninja put an underscore before the name of a stub, or take some away.
        let spellings = [
            name,
            name.strip_prefix('_').unwrap_or(name),
            &format!("_{name}"),
            &format!("__{name}"),
        ];
        let (name, address) = spellings
            .iter()
            .find_map(|name| Some((*name, self.import_address(name)?)))?;
        self.uses.imports.insert(name.to_owned());
        Some(address)
    }

    fn of_binary(&mut self, written: &str) -> Result<Option<Value>> {
        let qualified = regex!(r"^::0x([0-9a-f]+)::(.*)").captures(written);
        let name = qualified
            .as_ref()
            .and_then(|parts| parts.get(2))
            .map_or(written.trim_start_matches("::"), |name| name.as_str());
        let (declared, mut address, string) = match self.globals.get(name) {
            Some(global) => (
                Some(global.ty.clone()),
                global.address,
                global.string.clone(),
            ),
            None => (None, None, None),
        };
        address = qualified
            .and_then(|parts| hex(&parts[1]))
            .map(|number| number as u64)
            .or(address);
        if name == self.name && self.binding == Binding::Linked {
            return Ok(Some(Value::memory(
                "((onus_u64)onus_translated)".to_owned(),
                Type::Function(Some(Rc::new(self.result.clone()))),
            )));
        }
        let is_called = self.cursor.peek() == "(";
        let binary = self.image.binary;
        let symbol = binary
            .symbol_named(name)
            .ok()
            .filter(|symbol| symbol.kind != SymbolKind::Indirect);
        let unnamed = regex!(r"^([a-zA-Z]+)Ram([0-9a-f]{8,16})$").captures(name);
        let spelled = spelled_address(name).filter(|_| symbol.is_none());
        address = address
            .or(spelled.map(|(_, address)| address))
            .or_else(|| Some(hex(&unnamed.as_ref()?[2])? as u64));
        let rva = match (address, symbol) {
            _ if name == self.name => self.image.function,
            // angr takes some numbers for the addresses of globals.
            (Some(address), _)
                if name.starts_with("g_") && self.image.rva_of(address).is_none() =>
            {
                return Ok(Some(Value::memory(
                    format!("{address:#x}ull"),
                    declared.unwrap_or(BYTE),
                )));
            }
            (Some(address), _) => self.image.rva_of(address).ok_or_else(|| {
                self.cursor
                    .error(format!("`{name}` is outside {}", binary.subject().name))
                    .hint("pass --image-base with the address at which the decompiler loaded it")
            })?,
            (None, Some(symbol)) => symbol.rva,
            (None, None) if let Some(bytes) = string => return Ok(Some(self.string(&bytes))),
            (None, None) => {
                let is_data = !is_called
                    && regex!(
                        r"^_*(std(in|out|err)p?|stack_chk_guard|opt(arg|ind|err|opt)|environ)$"
                    )
                    .is_match(name);
                let ty = match declared {
                    Some(ty) if is_data || matches!(ty, Type::Function(_)) => ty,
                    _ if is_data => {
                        if name.contains("opt") && !name.ends_with("arg") {
                            INT
                        } else {
                            BYTE.pointer(self.pointer_bytes())
                        }
                    }
                    _ => Type::Function(None),
                };
                return Ok(self.import(name).map(|address| Value::memory(address, ty)));
            }
        };
        // 32-bit ARM has its constants among the code.
        let is_constant = binary.is_code(rva)
            && binary.architecture == Architecture::Arm
            && !is_called
            && symbol.is_none()
            && name != self.name
            && spelled.is_none_or(|(kind, _)| !["FUN", "sub", "LAB", "loc"].contains(&kind));
        let is_code = binary.is_code(rva) && !is_constant;
        let rva = if is_code && (is_called || name == self.name) {
            binary.with_instruction_set(rva)
        } else {
            rva
        };
        let is_indexed =
            self.cursor.peek() == "[" || (self.cursor.peek(), self.cursor.ahead(1)) == (")", "[");
        let accessed = self
            .image
            .type_at(rva)
            .or_else(|| self.image.indexed_type().filter(|_| is_indexed))
            .or(is_constant.then_some(Type::unsigned(4)));
        let is_pointer = unnamed
            .as_ref()
            .is_some_and(|parts| parts[1].starts_with('p'));
        let is_sized = declared.is_some()
            || is_pointer
            || spelled.is_some_and(|(kind, _)| spelled_type(kind, self.pointer_bytes()).is_some())
            || is_code;
        // Without a size, what receives its value decides how much is read. A table's items cannot be guessed so.
        if accessed.is_none() && !is_sized {
            let address = self.place(name, rva);
            let address = if is_indexed {
                self.doubted(&format!("the size of {name}"), &address)
            } else {
                address
            };
            return Ok(Some(Value::memory(
                address,
                if is_indexed { BYTE } else { Type::Void },
            )));
        }
        let accessed = accessed.unwrap_or(self.register_type(false));
        let ty = match (
            declared,
            unnamed,
            spelled.and_then(|(kind, _)| spelled_type(kind, self.pointer_bytes())),
        ) {
            (Some(declared), ..) => declared,
            (_, Some(parts), _) => type_of_letters(&parts[1], &accessed, self.pointer_bytes()),
            (_, _, Some(spelled))
                if self.cursor.peek() == "["
                    && !matches!(spelled, Type::Array(..))
                    && !name.starts_with("PTR") =>
            {
                Type::Array(Rc::new(spelled), 0)
            }
            (_, _, Some(spelled)) => spelled,
            _ if is_code => Type::Function(None),
            _ if self.cursor.peek() == "[" && accessed != self.register_type(false) => {
                Type::Array(Rc::new(accessed), 0)
            }
            _ => accessed,
        };
        let ty = match ty {
            Type::Integer {
                bytes,
                signed: false,
            } if name.contains("DAT_") && self.image.is_signed_at(rva) => Type::signed(bytes),
            other => other,
        };
        if self
            .globals
            .get(name)
            .is_some_and(|global| global.has_value)
        {
            self.uses.unread_values.insert(name.to_owned());
        }
        Ok(Some(Value::memory(self.place(name, rva), ty)))
    }

    pub fn named(&mut self, name: &'a str) -> Result<Value> {
        if let Some(local) = self.locals.get(name).cloned() {
            return Ok(if name.starts_with("extraout_") {
                self.left_by_call(name, local)
            } else {
                local
            });
        }
        if let Some(&number) = self.scope.constants.get(name) {
            return Ok(Value {
                form: Form::Literal(number),
                ty: if i32::try_from(number).is_ok() {
                    INT
                } else {
                    LONG
                },
            });
        }
        if self.cursor.peek() == "("
            && let Some(value) = self.intrinsic(name)?
        {
            return Ok(value);
        }
        if let Some(value) = self.of_binary(name)? {
            return Ok(value);
        }
        match name {
            "true" => Ok(Value {
                form: Form::Literal(1),
                ty: INT,
            }),
            "false" => Ok(Value {
                form: Form::Literal(0),
                ty: INT,
            }),
            "NULL" | "nullptr" => Ok(Value {
                form: Form::Literal(0),
                ty: self.register_type(true),
            }),
            "tpidr_el0" => Ok(Value::computed("onus_thread()", WORD)),
            "errno" if self.image.binary.platform().system == System::Linux => {
                self.uses.imports.insert("__errno_location".to_owned());
                Ok(Value::memory(
                    "((onus_u64)__errno_location())".to_owned(),
                    INT,
                ))
            }
            "NAN" => Ok(Value::computed("__builtin_nan(\"\")", DOUBLE)),
            "INFINITY" => Ok(Value::computed("__builtin_inf()", DOUBLE)),
            // Ghidra's name for the stack pointer on entry. Code that uses it may touch any of the frame.
            "register0x00000020" | "register0x00000010" | "register0x00000008"
            | "register0x00000054" => {
                self.in_frame(-4096, BYTE, 4096)?;
                let own = self.fresh_name();
                self.definitions += &format!("onus_u64 {own} = onus_frame;\n");
                let pointer = Value {
                    form: Form::Variable(own),
                    ty: BYTE.pointer(self.pointer_bytes()),
                };
                self.locals.insert(name, pointer.clone());
                Ok(pointer)
            }
            _ if let Some(offset) = name.strip_prefix("stack0x").and_then(hex) => self.in_frame(
                if self.pointer_bytes() == 4 {
                    (offset as i32).into()
                } else {
                    offset
                },
                BYTE,
                1,
            ),
            _ if self.scope.dialect == Dialect::Angr
                && regex!(r"^(tmp_\d+|cc_\w+|[re]?[sb]p|fs|stack_base|vvar_\d+)$")
                    .is_match(name) =>
            {
                let open = self.left_open(name);
                Ok(Value::memory(self.word(open)?, WORD))
            }
            _ => Err(self.cursor.error(format!(
                "neither the export nor the binary says where `{name}` is"
            ))),
        }
    }
}
