//! Reads values from their places, and converts them between types as each decompiler means it.

use onus_binary::code::registers::Operation;
use onus_core::Result;

use crate::Dialect;
use crate::translator::Translator;
use crate::types::{Type, WORD};
use crate::value::{Form, RESULT_TYPE, Scalar, Value};

fn literal(number: i128, ty: &Type) -> String {
    let (high, low) = ((number >> 64) as u64, number as u64);
    if ty.width() > 8 {
        format!(
            "(({})((onus_u128){high:#x}ull << 64 | {low:#x}ull))",
            ty.in_c()
        )
    } else {
        format!("(({}){low:#x}ull)", ty.in_c())
    }
}

impl Translator<'_> {
    /// Where it lies. A variable whose address is taken may be read by a callee.
    pub fn address_of(&mut self, value: &Value, escapes: bool) -> Result<String> {
        match &value.form {
            Form::Variable(name) => Ok(format!("((onus_u64)&{name})")),
            Form::Memory(address) => {
                if let Some(slot) = self.slots.get_mut(address) {
                    slot.escapes |= escapes;
                }
                Ok(address.clone())
            }
            _ => Err(self
                .cursor
                .error("it takes the address of something that has none")),
        }
    }

    /// The integer type that holds all of a small array or struct.
    pub fn as_integer(&self, ty: &Type) -> Result<Type> {
        if !ty.is_aggregate() {
            return Ok(ty.clone());
        }
        match self.size_of(ty)? {
            bytes @ 1..=16 => Ok(Type::unsigned(bytes)),
            bytes => Err(self.cursor.error(format!(
                "onus does not compute with values of {bytes} bytes"
            ))),
        }
    }

    /// As C reads it: an array or a function stands for its address.
    pub fn read(&mut self, value: Value) -> Result<Scalar> {
        let ty = match (&value.form, &value.ty) {
            (Form::Memory(_), Type::Array(item, _)) => {
                (**item).clone().pointer(self.pointer_bytes())
            }
            (Form::Memory(_), Type::Function(_)) => value.ty.clone().pointer(self.pointer_bytes()),
            _ => return self.read_whole(value),
        };
        Ok(Scalar {
            text: self.address_of(&value, true)?,
            ty,
        })
    }

    /// As a decompiler reads it in arithmetic: an array stands for its bytes.
    pub fn read_whole(&mut self, mut value: Value) -> Result<Scalar> {
        if let (Form::Memory(address), Type::Void) = (&value.form, &value.ty) {
            value.form = Form::Memory(self.doubted("a read without a size", address));
        }
        let ty = match &value.ty {
            Type::Function(_) => {
                return Ok(Scalar {
                    text: self.address_of(&value, false)?,
                    ty: value.ty.pointer(self.pointer_bytes()),
                });
            }
            Type::Void => self.register_type(true),
            other => self.as_integer(other)?,
        };
        let text = match value.form {
            Form::Computed(text) if value.ty == Type::Void => format!("({text}, 0L)"),
            Form::Computed(text) | Form::Variable(text) => text,
            Form::Literal(number) => literal(number, &ty),
            Form::Call(call) => Scalar {
                text: call.replace(RESULT_TYPE, &ty.in_c()),
                ty: ty.clone(),
            }
            .to(&ty),
            Form::Memory(address) if ty.width().is_power_of_two() => {
                format!("(*({}_at *){address})", ty.in_c())
            }
            Form::Memory(address) => Scalar {
                text: format!("onus_load({address}, {})", ty.width()),
                ty: Type::unsigned(16),
            }
            .to(&ty),
        };
        Ok(Scalar { text, ty })
    }

    /// For an assignment or a `return`.
    pub fn convert(&mut self, mut value: Value, to: &Type) -> Result<String> {
        let takes_bytes = to.is_aggregate() || to.width() > 8;
        let to = &self.as_integer(to)?;
        let is_ghidra = self.scope.dialect == Dialect::Ghidra;
        // Ghidra and angr give a call the type of the variable that receives it, whatever they call its result elsewhere.
        let follows_variable = is_ghidra
            || (self.scope.dialect == Dialect::Angr && value.ty.is_float() == to.is_float());
        let is_unsized = value.ty == Type::Void && !matches!(value.form, Form::Computed(_));
        if is_unsized || (matches!(value.form, Form::Call(_)) && follows_variable) {
            value.ty = to.clone();
        }
        let is_literal = matches!(value.form, Form::Literal(_));
        let scalar = if takes_bytes {
            self.read_whole(value)?
        } else {
            self.read(value)?
        };
        // Ghidra writes every conversion out, so without one the bits are moved.
        if is_ghidra && scalar.ty.is_float() != to.is_float() && !is_literal {
            return Ok(scalar.as_bits_of(to));
        }
        Ok(self.as_in_c(&scalar, to))
    }

    fn as_in_c(&self, scalar: &Scalar, to: &Type) -> String {
        if *to == Type::Bool && self.scope.dialect != Dialect::Ghidra {
            return format!("((onus_u8)({} != 0))", scalar.text);
        }
        scalar.to(to)
    }

    pub fn cast(&mut self, mut value: Value, to: Type) -> Result<Value> {
        let is_ghidra = self.scope.dialect == Dialect::Ghidra;
        if to == Type::Void {
            return Ok(Value::computed(self.read(value)?.text, to));
        }
        if matches!(
            (&value.form, &value.ty),
            (Form::Call(_) | Form::Memory(_), Type::Void)
        ) && !to.is_float()
        {
            value.ty = self.as_integer(&to)?;
        }
        // angr casts an array where it means to read a number from its start.
        if let (Form::Memory(address), Type::Array(..), Type::Integer { .. }, Dialect::Angr) =
            (&value.form, &value.ty, &to, self.scope.dialect)
        {
            return Ok(Value::memory(
                self.doubted("an array in place of a number", address),
                to,
            ));
        }
        let takes_bytes = to.is_aggregate() || (is_ghidra && to.width() != self.pointer_bytes());
        let is_bits = to.is_aggregate();
        let to = self.as_integer(&to)?;
        let mut scalar = if takes_bytes {
            self.read_whole(value)?
        } else {
            self.read(value)?
        };
        if scalar.ty.is_float() != to.is_float() && is_ghidra {
            // Ghidra writes a conversion and a change of type alike. Only the instructions tell which it is.
            let conversion = if to.is_float() {
                Operation::IntegerToFloat
            } else {
                Operation::FloatToInteger
            };
            if is_bits || !self.image.has(conversion) {
                return Ok(Scalar {
                    text: scalar.as_bits_of(&to),
                    ty: to,
                }
                .value());
            }
            // The processor converts to signed integers only.
            if !to.is_float() {
                let signed = Type::signed(to.width().max(4));
                scalar = Scalar {
                    text: scalar.to(&signed),
                    ty: signed,
                };
            }
        }
        Ok(Scalar {
            text: self.as_in_c(&scalar, &to),
            ty: to,
        }
        .value())
    }

    pub fn assign(&mut self, target: Value, source: Value) -> Result<Value> {
        if let Form::Memory(address) = &target.form {
            // Ghidra sometimes writes a constant back to where it read it. No instruction does.
            if self.read_only.contains(address) && self.scope.dialect == Dialect::Ghidra {
                return Ok(self.read(source)?.value());
            }
            self.uses.stores_outside_frame |=
                !address.contains("onus_frame") && !address.contains("&onus_v");
        }
        if target.ty.is_aggregate() && source.ty.is_aggregate() && self.size_of(&target.ty)? > 16 {
            let (to, from) = (
                self.address_of(&target, false)?,
                self.address_of(&source, false)?,
            );
            let size = self.size_of(&target.ty)?;
            return Ok(Value::computed(
                format!("onus_copy({to}, {from}, {size})"),
                Type::Void,
            ));
        }
        // angr stores through `void *`, or into an array, as much as it has to store.
        let is_unsized = matches!(target.ty, Type::Array(..))
            && !source.ty.is_aggregate()
            && self.scope.dialect == Dialect::Angr;
        let ty = if is_unsized || matches!(target.ty, Type::Void | Type::Function(_)) {
            source.ty.clone()
        } else {
            target.ty.clone()
        };
        let mut text = self.convert(source, &ty)?;
        if is_unsized {
            text = self.doubted("an array in place of a number", &text);
        }
        let ty = self.as_integer(&ty)?;
        let stored = match target.form {
            Form::Variable(name) => format!("{name} = {text}"),
            Form::Memory(address) if ty.width().is_power_of_two() => {
                format!("*({}_at *){address} = {text}", ty.in_c())
            }
            Form::Memory(address) => format!("onus_store({address}, {}, {text})", ty.width()),
            _ => {
                return Err(self
                    .cursor
                    .error("it assigns to something that is no variable"));
            }
        };
        Ok(Value::computed(stored, ty))
    }

    /// So many bytes of a value from an offset on, as a place if the value has one.
    pub fn part(&mut self, whole: Value, offset: u64, ty: Type) -> Result<Value> {
        if matches!(whole.form, Form::Variable(_) | Form::Memory(_)) {
            let address = self.address_of(&whole, false)?;
            return Ok(Value::memory(
                if offset == 0 {
                    address
                } else {
                    format!("({address} + {offset})")
                },
                ty,
            ));
        }
        let bits = self.read_whole(whole)?.bits();
        let shifted = Scalar {
            text: format!("((onus_u128){} >> {})", bits.text, offset.min(15) * 8),
            ty: Type::unsigned(16),
        };
        let ty = self.as_integer(&ty)?;
        Ok(Scalar {
            text: shifted.as_bits_of(&ty),
            ty,
        }
        .value())
    }

    pub fn word(&mut self, value: Value) -> Result<String> {
        Ok(self.read(value)?.to(&WORD))
    }
}
