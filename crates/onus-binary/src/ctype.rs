//! C types, as far as a call can tell them apart.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CType {
    Void,
    Bool,
    Integer {
        bytes: u8,
        signed: bool,
    },
    Float,
    Double,
    /// `text` is true where it points at `char`.
    Pointer {
        text: bool,
        constant: bool,
    },
}

impl CType {
    /// Whether the two are passed and read alike. What a pointer points at makes no difference to a call.
    pub fn agrees_with(self, other: Self) -> bool {
        self == other || (self.is_pointer() && other.is_pointer())
    }

    pub fn is_pointer(self) -> bool {
        matches!(self, Self::Pointer { .. })
    }

    pub fn is_floating(self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }
}

impl fmt::Display for CType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Void => f.write_str("void"),
            Self::Bool => f.write_str("_Bool"),
            Self::Integer { bytes, signed } => {
                write!(f, "{}int{}_t", if signed { "" } else { "u" }, u32::from(bytes) * 8)
            }
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Pointer { text, constant } => {
                write!(f, "{}{} *", if constant { "const " } else { "" }, if text { "char" } else { "void" })
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub ty: CType,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prototype {
    pub returns: CType,
    pub parameters: Vec<Parameter>,
}

impl Prototype {
    /// A declaration in types of fixed width.
    pub fn declare(&self, name: &str) -> String {
        let typed = |ty: CType, name: &str| format!("{ty}{}{name}", if ty.is_pointer() { "" } else { " " });
        let parameters: Vec<_> = self.parameters.iter().map(|parameter| typed(parameter.ty, &parameter.name)).collect();
        format!(
            "{}({})",
            typed(self.returns, name),
            if parameters.is_empty() { "void".to_owned() } else { parameters.join(", ") }
        )
    }
}
