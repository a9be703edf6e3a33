//! Calls, made so that each argument lands in the register in which the machine code has it.

use onus_core::{Result, regex};

use crate::translator::{Binding, Translator};
use crate::types::{DOUBLE, FLOAT, INT, LONG, Type, WORD};
use crate::value::{Form, RESULT_TYPE, Value};

/// The result of a function of the C library. Exports seldom declare these.
fn library_result(name: &str) -> Option<Type> {
    let maths = regex!(
        r"^(a?(sin|cos|tan)h?|atan2|exp(2|10|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|floor|ceil|round|trunc|fmod|fm(in|ax)|ldexp|frexp|modf)(f)?$"
    );
    let integer = regex!(
        r"^(mem|strn?(case)?)cmp$|^(atoi|abs|to(low|upp)er|open(64|at)?|close|f?put[cs]|putchar|f?getc|f(close|flush|seek|eof|error)|(__)?v?(f|s|sn)?printf(_chk)?|rand|getpid|pthread_\w+)$"
    );
    Some(match name {
        "__errno_location" => INT.pointer(),
        "__ctype_b_loc" => Type::unsigned(2).pointer().pointer(),
        "__ctype_tolower_loc" | "__ctype_toupper_loc" => INT.pointer().pointer(),
        "strlen" | "strnlen" | "strspn" | "strcspn" | "fread" | "fwrite" | "strtoul" => WORD,
        "strchr" | "strrchr" | "strstr" | "strcpy" | "strncpy" | "strcat" | "strdup" | "getenv"
        | "strerror" => Type::signed(1).pointer(),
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

impl Translator<'_> {
    /// The type of a call's result. `Void` leaves it to whatever receives the result.
    fn result_of(&self, callee: &Type, name: &str) -> Type {
        let declared = match callee {
            Type::Pointer(function) if let Type::Function(Some(result)) = &**function => {
                Some((**result).clone())
            }
            _ => None,
        };
        let from_library = library_result(name).filter(|_| self.uses.imports.contains(name));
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
        let result = self.result_of(&callee.ty, &name.unwrap_or_default());

        let is_jump = arguments.is_none();
        let (mut steps, mut types, mut passed, mut sizes) =
            (String::new(), Vec::new(), Vec::new(), String::new());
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
            let (ty, held) = (
                if argument.ty.is_float() {
                    argument.ty.clone()
                } else {
                    LONG
                },
                self.fresh_name(),
            );
            match (argument.ty.is_float(), argument.ty.width()) {
                (true, 4) => sizes.push('f'),
                (true, 8) => sizes.push('d'),
                (true, _) => return Err(self.cursor.error("onus does not pass a long double")),
                (false, bytes) => sizes += &bytes.to_string(),
            }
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
                format!("\"{sizes}\"")
            };
            steps += &format!("onus_call({function}, {sizes}); ");
        }
        // With the dots, the compiler says how many floats it passes, which a function such as `printf` needs to know.
        let types = if types.is_empty() {
            "void".to_owned()
        } else {
            format!("{}, ...", types.join(", "))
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

    /// The C for the address of something that the binary imports under exactly this name.
    pub fn import_address(&self, name: &str) -> Option<String> {
        let import = self
            .image
            .binary
            .imports()
            .iter()
            .find(|import| import.name == name)?;
        let slot = import.slots.first()?;
        Some(match self.binding {
            Binding::Alone => format!("(*(onus_u64 *)(onus_base + {slot}))"),
            Binding::Linked => format!("((onus_u64)onus_at_{name})"),
        })
    }
}
