//! Translates one function: its declarations, its parameters, its frame and its body.

use std::collections::{BTreeMap, HashMap};

use onus_binary::ctype::{CType, Convention};
use onus_core::evidence::Architecture;
use onus_core::{Code, Error, Result, text};

use crate::Dialect;
use crate::declarations::{Declarator, Scope};
use crate::export::chunks;
use crate::image::Image;
use crate::lexer::{Cursor, Kind, lex, unescape};
use crate::translator::{Binding, Global, Translator, Uses};
use crate::types::Type;
use crate::value::{Form, Scalar, Value};

const PRELUDE: &str = include_str!("prelude.h");

/// A parameter or a result, as far as a call is concerned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Passed {
    Scalar(CType),
    /// 16 bytes: a parameter in a vector register, or a result in two general ones.
    Wide,
}

pub struct Translated {
    /// It defines `onus_translated`.
    pub c: String,
    pub parameters: Vec<(String, Passed)>,
    pub result: Passed,
    pub uses: Uses,
    /// On 32-bit x86, what the export says of how it is called.
    pub convention: Convention,
}

fn passed(ty: &Type) -> Passed {
    Passed::Scalar(match ty {
        _ if ty.width() > 8 => return Passed::Wide,
        Type::Void => CType::Void,
        Type::Bool => CType::Bool,
        Type::Float { bytes: 4 } => CType::Float,
        Type::Float { .. } => CType::Double,
        // Of an odd size, only the bytes that fill a whole integer type are compared.
        &Type::Integer { bytes, signed } => CType::Integer {
            bytes: 1 << bytes.ilog2(),
            signed,
        },
        _ => CType::Pointer {
            text: false,
            constant: false,
        },
    })
}

impl<'a> Translator<'a> {
    /// Returns its declaration in the C. With `is_in_vector`, the machine code takes it from a vector register.
    fn parameter(
        &mut self,
        parameter: &Declarator<'a>,
        is_in_vector: bool,
    ) -> Result<(String, Passed)> {
        let ty = match &parameter.ty {
            Type::Array(item, _) if self.scope.dialect != Dialect::Ghidra => {
                (**item).clone().pointer(self.pointer_bytes())
            }
            Type::Function(_) => parameter.ty.clone().pointer(self.pointer_bytes()),
            other => self.as_integer(other)?,
        };
        if ty.width() > 8 && (ty.is_float() || matches!(parameter.ty, Type::Record(_))) {
            return Err(self.cursor.error(format!(
                "onus does not know how `{}` is passed",
                parameter.name
            )));
        }
        let (incoming, own) = (self.fresh_name(), self.fresh_name());
        let carrier = match ty {
            Type::Integer {
                bytes: bytes @ ..=8,
                ..
            } if is_in_vector => Type::Float {
                bytes: bytes.next_power_of_two().max(4),
            },
            Type::Integer { bytes, signed } => Type::Integer {
                bytes: bytes
                    .next_power_of_two()
                    .min(if is_in_vector { 16 } else { 8 }),
                signed,
            },
            _ => ty.clone(),
        };
        let arrived = Scalar {
            text: format!("(({}){incoming})", carrier.in_c()),
            ty: carrier.clone(),
        };
        let first = if is_in_vector {
            arrived.as_bits_of(&ty)
        } else {
            arrived.to(&ty)
        };
        self.definitions += &format!("{} {own} = {first};\n", ty.in_c());
        let kept = if matches!(parameter.ty, Type::Record(_)) {
            Value::memory(format!("((onus_u64)&{own})"), parameter.ty.clone())
        } else {
            Value {
                form: Form::Variable(own),
                ty: ty.clone(),
            }
        };
        self.locals.insert(parameter.name, kept);
        let declared = if carrier.width() > 8 {
            "onus_vector".to_owned()
        } else {
            carrier.in_c()
        };
        Ok((format!("{declared} {incoming}"), passed(&carrier)))
    }

    /// Ghidra lists the parameters in vector registers first, and often gives them no float's type.
    fn parameters(&mut self, parameters: &[Declarator<'a>]) -> Result<Vec<(String, Passed)>> {
        let floats = parameters
            .iter()
            .filter(|parameter| parameter.ty.is_float())
            .count();
        let mut untyped = self.image.float_arguments().saturating_sub(floats);
        // Windows passes by position, so there they keep their order.
        let is_by_position = self.image.binary.platform().abi().home_words > 0;
        if is_by_position {
            untyped = 0;
        }
        let (mut declared, mut is_leading) = (Vec::new(), self.scope.dialect == Dialect::Ghidra);
        for parameter in parameters {
            let is_wide = self
                .as_integer(&parameter.ty)
                .is_ok_and(|ty| ty.width() > 8);
            is_leading &= is_wide
                || matches!(
                    parameter.ty,
                    Type::Float { .. }
                        | Type::Integer {
                            bytes: 4 | 8,
                            signed: false
                        }
                );
            let mut is_in_vector =
                untyped > 0 && !parameter.ty.is_float() && (is_wide || is_leading);
            untyped -= usize::from(is_in_vector);
            is_in_vector |= is_by_position
                && !parameter.ty.is_float()
                && self.image.reads_vector(declared.len());
            declared.push(self.parameter(parameter, is_in_vector)?);
        }
        Ok(declared)
    }

    /// All variables with a place share one frame, since decompiled code steps from one to its neighbours.
    fn frame(&self) -> String {
        let below: Vec<_> = self.slots.values().filter(|slot| slot.offset < 0).collect();
        let bytes = below
            .iter()
            .map(|slot| slot.offset.unsigned_abs())
            .max()
            .unwrap_or(0)
            .next_multiple_of(16);
        if self.binding == Binding::Linked {
            // The return address leaves the stack off its alignment.
            let skew = (16 - self.image.binary.platform().abi().return_bytes) % 16;
            return format!(
                "_Alignas(16) char onus_stack[{bytes} + 256] = {{0}};\nconst onus_u64 onus_frame = (onus_u64)onus_stack + {bytes} + {skew};\n"
            );
        }
        let listed = below.iter().map(|slot| {
            format!(
                "{{{}, {}, {}}}, ",
                slot.offset.unsigned_abs(),
                slot.size,
                u8::from(slot.escapes)
            )
        });
        format!(
            "static const unsigned onus_slots[][3] = {{{}{{0}}}};\nconst onus_u64 onus_frame = (onus_u64)onus_new_frame({bytes}, onus_slots, {});\n",
            text::join(listed, ""),
            below.len()
        )
    }

    fn head(&self, body: &str) -> String {
        let mut head = String::new();
        if self.binding == Binding::Linked {
            head += "#define ONUS_LINKED\n";
        }
        head += PRELUDE;
        if self.binding == Binding::Linked {
            for name in self.uses.places.keys().chain(&self.uses.imports) {
                head += &format!(
                    "extern char onus_at_{name}[] __asm__(ONUS_SYMBOL(\"{name}\")) __attribute__((visibility(\"default\")));\n"
                );
            }
        }
        if body.contains("_mm_") {
            head += "#include <nmmintrin.h>\n#include <wmmintrin.h>\n__attribute__((target(\"sse4.2,pclmul\")))\n";
        }
        head
    }
}

/// `source` is that of a [`crate::Unit`]: declarations, and then one function.
pub fn translate(
    source: &str,
    dialect: Dialect,
    image: &Image<'_>,
    binding: Binding,
) -> Result<Translated> {
    let tokens = lex(source);
    let mut chunks = chunks(source, &tokens);
    let Some((own, body_start)) = chunks
        .pop()
        .and_then(|chunk| Some((chunk.tokens, chunk.body?)))
    else {
        return Err(Error::not_evaluable(
            Code::DoesNotCompile,
            "it does not end with a function",
        ));
    };
    let (mut scope, mut globals) = (
        Scope::new(dialect, image.binary.platform().data_model()),
        HashMap::new(),
    );
    for chunk in &chunks {
        let mut cursor = Cursor::new(source, &tokens[chunk.tokens.clone()]);
        // A declaration that cannot be read defines nothing, so the function is refused only if it needs that one.
        for Declarator { name, ty, .. } in scope.top_level(&mut cursor).unwrap_or_default() {
            let string = (cursor.peek() == "=" && cursor.ahead(1).starts_with('"'))
                .then(|| unescape(cursor.ahead(1)));
            globals.insert(
                name,
                Global {
                    ty,
                    string,
                    has_value: cursor.peek() == "=",
                    address: chunk.address(source, &tokens),
                },
            );
        }
    }
    let mut cursor = Cursor::new(source, &tokens[own.clone()]);
    let head = scope
        .top_level(&mut cursor)?
        .pop()
        .filter(|_| own.start + cursor.at == body_start);
    let Some(Declarator {
        name,
        ty: Type::Function(Some(result)),
        parameters,
    }) = head
    else {
        return Err(cursor.error("onus cannot read its prototype"));
    };
    let labels = cursor
        .tokens
        .windows(2)
        .filter(|pair| pair[0].kind == Kind::Word && pair[1].text == ":")
        .map(|pair| pair[0].text)
        .collect();
    let mut translator = Translator {
        cursor,
        scope,
        image,
        binding,
        name,
        result: Type::Void,
        globals,
        locals: HashMap::new(),
        labels,
        slots: BTreeMap::new(),
        definitions: String::new(),
        uses: Uses::default(),
        products: HashMap::new(),
        read_only: Default::default(),
        placed_labels: Default::default(),
        numbered: 0,
    };
    // Ghidra leaves a result in `xmm0` as `undefined8` where nothing shows it to be a float.
    translator.result = match *result {
        Type::Integer {
            bytes: bytes @ (4 | 8),
            signed: false,
        } if dialect == Dialect::Ghidra && image.returns_float() => Type::Float { bytes },
        _ => (*result).clone(),
    };
    let result = translator.as_integer(&translator.result)?;
    if result.width() > 8
        && (result.is_float() || translator.cursor.tokens[0].text.starts_with("__m128"))
    {
        return Err(translator
            .cursor
            .error("onus does not compare a result of this type"));
    }
    let declared = translator.parameters(&parameters)?;
    let body = translator.body()?;
    let is_stated = |convention: &Convention| {
        tokens[own.start..body_start]
            .iter()
            .any(|token| token.text.strip_prefix("__") == Some(convention.name()))
    };
    // Called by the runtime, a function may leave the stack as it likes. A linked one gets a wrapper.
    let in_registers = [Convention::Fastcall, Convention::Thiscall]
        .into_iter()
        .filter(|_| image.binary.architecture == Architecture::X86)
        .find(is_stated);
    let attribute = in_registers
        .map(|convention| format!("__attribute__(({})) ", convention.name()))
        .unwrap_or_default();
    let c = format!(
        "{}ONUS_ENTRY {attribute}{} onus_translated({})\n{{\n{}{}{body}{}\n}}\n",
        translator.head(&body),
        result.in_c(),
        if declared.is_empty() {
            "void".to_owned()
        } else {
            text::join(declared.iter().map(|(declaration, _)| declaration), ", ")
        },
        translator.frame(),
        translator.definitions,
        translator.bare_return()
    );
    let parameters = parameters
        .iter()
        .zip(declared)
        .map(|(parameter, (_, passed))| (parameter.name.to_owned(), passed));
    Ok(Translated {
        c,
        parameters: parameters.collect(),
        result: passed(&result),
        uses: translator.uses,
        convention: in_registers.unwrap_or_default(),
    })
}
