//! Calls, made so that each argument lands in the register in which the machine code has it.

use onus_binary::System;
use onus_binary::abi::{Abi, Passed, Slot};
use onus_core::{Result, regex};

use crate::translator::{Binding, Translator};
use crate::types::{DOUBLE, FLOAT, INT, Type, WORD};
use crate::value::{Form, RESULT_TYPE, Value};

/// The result of a function of the C library. Exports seldom declare these.
fn library_result(name: &str, pointer_bytes: u64) -> Option<Type> {
    let maths = regex!(
        r"^(a?(sin|cos|tan)h?|atan2|exp(2|10|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|floor|ceil|round|trunc|fmod|fm(in|ax)|ldexp|frexp|modf)(f)?$"
    );
    let integer = regex!(
        r"^(mem|strn?(case)?)cmp$|^(atoi|abs|to(low|upp)er|open(64|at)?|close|f?put[cs]|putchar|f?getc|f(close|flush|seek|eof|error)|(__)?v?(f|s|sn)?printf(_chk)?|rand|getpid|pthread_\w+)$"
    );
    Some(match name {
        "__errno_location" | "__error" | "_errno" => INT.pointer(pointer_bytes),
        "__ctype_b_loc" => Type::unsigned(2)
            .pointer(pointer_bytes)
            .pointer(pointer_bytes),
        "__ctype_tolower_loc" | "__ctype_toupper_loc" => {
            INT.pointer(pointer_bytes).pointer(pointer_bytes)
        }
        "strlen" | "strnlen" | "strspn" | "strcspn" | "fread" | "fwrite" | "strtoul" => {
            Type::unsigned(pointer_bytes)
        }
        "strchr" | "strrchr" | "strstr" | "strcpy" | "strncpy" | "strcat" | "strdup" | "getenv"
        | "strerror" => Type::signed(1).pointer(pointer_bytes),
        "strtod" | "atof" => DOUBLE,
        _ if maths.is_match(name) => {
            if name.ends_with('f') && name != "modf" {
                FLOAT
            } else {
                DOUBLE
            }
        }
        _ if integer.is_match(name) => INT,
        _ => return None,
    })
}

/// How many parameters a variadic function of the C library has before its dots.
fn named_parameters(name: &str) -> Option<usize> {
    Some(match name {
        "printf" => 1,
        "fprintf" | "sprintf" | "dprintf" | "asprintf" | "open" | "open64" | "fcntl" | "ioctl"
        | "syslog" | "sscanf" | "__printf_chk" => 2,
        "snprintf" | "openat" | "__fprintf_chk" => 3,
        "__sprintf_chk" => 4,
        "__snprintf_chk" => 5,
        _ => return None,
    })
}

/// For each of the runtime's values of a call, as a digit: how many of its bytes are passed.
fn sizes_of(abi: Abi, arguments: &[Passed]) -> String {
    let (mut sizes, word) = ([b'0'; 24], abi.platform.pointer_bytes());
    // Apple packs what goes on the stack, so only the first of that is at the start of a word.
    let is_packed = abi.platform.system == System::Apple && abi.return_bytes == 0;
    for (argument, slot) in arguments.iter().zip(abi.locate(arguments, 0)) {
        let (at, most) = match slot {
            Slot::Integer(at) => (at, word),
            Slot::Float(at) => (8 + at, 8),
            Slot::Stack(1..) if is_packed && !argument.is_variadic => break,
            Slot::Stack(at) => (16 + at, word),
        };
        for size in sizes
            .iter_mut()
            .skip(at.into())
            .take(argument.bytes.div_ceil(most).into())
        {
            // Two floats of 32-bit ARM share a register.
            *size = (*size + argument.bytes.min(most)).min(b'8');
        }
    }
    String::from_utf8_lossy(&sizes).into_owned()
}

impl Translator<'_> {
    /// The type of a call's result. `Void` leaves it to whatever receives the result.
    fn result_of(&self, callee: &Type, name: &str) -> Type {
        let declared = match callee {
            Type::Pointer(function, _) if let Type::Function(Some(result)) = &**function => {
                Some((**result).clone())
            }
            _ => None,
        };
        let from_library =
            library_result(name, self.pointer_bytes()).filter(|_| self.uses.imports.contains(name));
        from_library.or(declared).unwrap_or(Type::Void)
    }

    /// Without `arguments` it is a jump, of which the decompiler does not say what it passes.
    pub fn call(&mut self, callee: Value, arguments: Option<Vec<Value>>) -> Result<Value> {
        // Ghidra writes `(*pcVar1)()` of a pointer that it may have typed as anything.
        let callee = match callee {
            Value {
                form: form @ Form::Memory(_),
                ty: Type::Integer { bytes: 1, .. },
            } => Value {
                form,
                ty: Type::Function(None),
            },
            other => other,
        };
        let callee = self.read(callee)?;
        let mut known = self
            .uses
            .imports
            .iter()
            .map(|name| (name, self.import_address(name)));
        let name = known
            .find(|(_, address)| address.as_ref() == Some(&callee.text))
            .map(|(name, _)| name.clone());
        self.uses.calls_through_pointer |= name.is_none()
            && !regex!(r"^\((onus_base \+ |\(onus_u64\)onus_at_)\w+\)$").is_match(&callee.text);
        let (name, abi) = (name.unwrap_or_default(), self.image.binary.platform().abi());
        let (result, named) = (self.result_of(&callee.ty, &name), named_parameters(&name));

        let is_jump = arguments.is_none();
        let (mut steps, mut types, mut passed, mut sizes) =
            (String::new(), Vec::new(), Vec::new(), Vec::new());
        for argument in arguments.unwrap_or_default() {
            let mut argument = self.read(argument)?;
            if argument.ty.width() > 8
                && !argument.ty.is_float()
                && !self.image.sets_vector_arguments()
            {
                // angr widens some plain numbers, as it does the factors of a multiplication.
                argument.text = argument.to(&WORD);
                argument.ty = WORD;
            } else if argument.ty.width() > 8 && !argument.ty.is_float() {
                // A vector goes where a double goes. Its upper half is not compared.
                argument.text = argument.as_bits_of(&DOUBLE);
                argument.ty = DOUBLE;
            }
            let (is_float, bytes) = (argument.ty.is_float(), argument.ty.width());
            if is_float && bytes > 8 {
                return Err(self.cursor.error("onus does not pass a long double"));
            }
            let is_variadic = named.is_some_and(|named| passed.len() >= named);
            let ty = match () {
                () if is_float && is_variadic && !abi.counts_floats() => DOUBLE,
                () if is_float => argument.ty.clone(),
                () => Type::signed(bytes.next_power_of_two().max(self.pointer_bytes())),
            };
            let (bytes, held) = (
                if is_float { ty.width() } else { bytes } as u8,
                self.fresh_name(),
            );
            sizes.push(Passed {
                bytes,
                is_float,
                is_variadic,
            });
            steps += &format!("{} {held} = {}; ", ty.in_c(), argument.to(&ty));
            types.push(ty.in_c());
            passed.push(held);
        }
        let function = self.fresh_name();
        steps += &format!("onus_u64 {function} = {}; ", callee.to(&WORD));
        if self.binding == Binding::Alone {
            let sizes = if is_jump {
                "0".to_owned()
            } else {
                format!("\"{}\"", sizes_of(abi, &sizes))
            };
            steps += &format!("onus_call({function}, {sizes}); ");
        }
        // With the dots, the compiler says how many floats it passes, which a function such as `printf` needs to know.
        let types = match named.filter(|named| *named < types.len()) {
            _ if types.is_empty() => "void".to_owned(),
            _ if abi.counts_floats() => format!("{}, ...", types.join(", ")),
            Some(named) => format!("{}, ...", types[..named].join(", ")),
            None => types.join(", "),
        };
        let call = format!(
            "({{ {steps}(({RESULT_TYPE} (*)({types})){function})({}); }})",
            passed.join(", ")
        );
        Ok(Value {
            form: Form::Call(call),
            ty: result,
        })
    }

    /// The C for the address of something that the binary imports under this name in C.
    pub fn import_address(&self, name: &str) -> Option<String> {
        let slot = self.image.binary.import_named(name)?.slots.first()?;
        Some(match self.binding {
            Binding::Alone => format!("((onus_u64)*(void **)(onus_base + {slot}))"),
            Binding::Linked => format!("((onus_u64)onus_at_{name})"),
        })
    }
}
