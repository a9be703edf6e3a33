//! The values of expressions, as pieces of the C that is written.

use crate::types::Type;

/// An expression in the C that is written. Each text is safe as an operand.
#[derive(Debug, Clone)]
pub enum Form {
    Computed(String),
    Literal(i128),
    Variable(String),
    /// What lies at this address.
    Memory(String),
    /// A call, which is written once it is known where its result goes. [`RESULT_TYPE`] stands for that type.
    Call(String),
}

pub const RESULT_TYPE: &str = "\u{1}";

#[derive(Debug, Clone)]
pub struct Value {
    pub form: Form,
    pub ty: Type,
}

impl Value {
    pub fn computed(text: impl std::fmt::Display, ty: Type) -> Self {
        Self {
            form: Form::Computed(format!("(({})({text}))", ty.in_c())),
            ty,
        }
    }

    pub fn memory(address: String, ty: Type) -> Self {
        Self {
            form: Form::Memory(address),
            ty,
        }
    }
}

/// A number or a pointer that is ready to be computed with.
#[derive(Debug, Clone)]
pub struct Scalar {
    pub text: String,
    pub ty: Type,
}

impl Scalar {
    /// As C converts. An integer of an odd size is cut to that size.
    pub fn to(&self, ty: &Type) -> String {
        let (name, unused) = (ty.in_c(), 8 * (ty.width().next_power_of_two() - ty.width()));
        if unused == 0 {
            return if name == self.ty.in_c() {
                self.text.clone()
            } else {
                format!("(({name}){})", self.text)
            };
        }
        let unsigned = Type::unsigned(ty.width()).in_c();
        format!(
            "(({name})(({name})(({unsigned}){} << {unused}) >> {unused}))",
            self.text
        )
    }

    /// Its bits, as an unsigned integer of its size.
    pub fn bits(&self) -> Self {
        let ty = Type::unsigned(self.ty.width());
        let text = if self.ty.is_float() {
            reinterpreted(&self.text, &self.ty, &ty)
        } else {
            self.to(&ty)
        };
        Self { text, ty }
    }

    /// The value of that type with the same bits.
    pub fn as_bits_of(&self, ty: &Type) -> String {
        let carrier = Type::unsigned(ty.width());
        if ty.is_float() {
            reinterpreted(&self.bits().to(&carrier), &carrier, ty)
        } else {
            self.bits().to(ty)
        }
    }

    pub fn value(self) -> Value {
        Value {
            form: Form::Computed(self.text),
            ty: self.ty,
        }
    }
}

fn reinterpreted(text: &str, from: &Type, to: &Type) -> String {
    format!(
        "(((union {{ {} from; {} to; }}){{{text}}}).to)",
        from.in_c(),
        to.in_c()
    )
}
