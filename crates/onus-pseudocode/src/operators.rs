//! The operators of C, on the operands that decompilers give them.

use onus_core::Result;

use crate::Dialect;
use crate::translator::Translator;
use crate::types::{BYTE, INT, Type, WORD};
use crate::value::{Form, Scalar, Value};

impl Translator<'_> {
    /// An array is an address beside `+`, `-` and comparisons, unless the other operand is too wide to be one.
    fn operands(&mut self, operator: &str, left: Value, right: Value) -> Result<(Scalar, Scalar)> {
        let is_wide = |value: &Value| matches!(value.ty, Type::Integer { bytes: 9.., .. });
        let computes = ["*", "/", "%", "&", "|", "^", "<<", ">>"].contains(&operator);
        if self.scope.dialect == Dialect::Ghidra && (computes || is_wide(&left) || is_wide(&right))
        {
            return Ok((self.read_whole(left)?, self.read_whole(right)?));
        }
        Ok((self.read(left)?, self.read(right)?))
    }

    fn offset(
        &self,
        pointer: &Scalar,
        item: &Type,
        operator: &str,
        count: &Scalar,
    ) -> Result<Value> {
        let size = self.size_of(item)?;
        Ok(Value::computed(
            format!("{} {operator} {} * {size}", pointer.text, count.to(&WORD)),
            pointer.ty.clone(),
        ))
    }

    pub fn binary(&mut self, operator: &str, left: Value, right: Value) -> Result<Value> {
        let constant = if let Form::Literal(number) = right.form {
            number
        } else {
            0
        };
        let (mut left, mut right) = self.operands(operator, left, right)?;
        // angr writes the upper half of a product as a shift that is too far for C, and does not say whether it is signed.
        if operator == ">>" && constant >= 8 * i128::from(left.ty.width().max(4)) {
            let wide = Type::Integer {
                bytes: 16,
                signed: left.ty.is_signed(),
            };
            let product = self
                .products
                .get(&left.text)
                .map(|[first, second]| format!("{} * {}", first.to(&wide), second.to(&wide)));
            left = Scalar {
                text: self.doubted(
                    "a shift past the end of its operand",
                    &product.unwrap_or_else(|| left.to(&wide)),
                ),
                ty: wide,
            };
        }
        match (operator, &left.ty, &right.ty) {
            ("&&" | "||", ..) => {
                return Ok(Value::computed(
                    format!("{} {operator} {}", left.text, right.text),
                    INT,
                ));
            }
            ("-", Type::Pointer(item, _), Type::Pointer(..)) => {
                let size = self.size_of(item)?.max(1);
                return Ok(Value::computed(
                    format!(
                        "({})({} - {}) / {size}",
                        self.register_type(true).in_c(),
                        left.text,
                        right.text
                    ),
                    self.register_type(true),
                ));
            }
            ("+", Type::Pointer(..), Type::Pointer(..)) => {}
            ("+" | "-", Type::Pointer(item, _), _) => {
                return self.offset(&left, item, operator, &right);
            }
            ("+", _, Type::Pointer(item, _)) => return self.offset(&right, item, operator, &left),
            _ => {}
        }
        if ["&", "|", "^", "<<", ">>"].contains(&operator) {
            for operand in [&mut left, &mut right]
                .into_iter()
                .filter(|operand| operand.ty.is_float())
            {
                *operand = operand.bits();
            }
        }
        let is_shift = ["<<", ">>"].contains(&operator);
        let ty = left.ty.common(if is_shift { &left.ty } else { &right.ty });
        let second = if is_shift {
            right.to(&INT)
        } else {
            right.to(&ty)
        };
        let text = format!("{} {operator} {second}", left.to(&ty));
        if ["==", "!=", "<", ">", "<=", ">="].contains(&operator) {
            return Ok(Value::computed(text, INT));
        }
        let carrier = Type::Integer {
            bytes: ty.width().next_power_of_two(),
            signed: ty.is_signed(),
        };
        let computed = Scalar {
            text: format!("({text})"),
            ty: if ty.is_float() { ty.clone() } else { carrier },
        };
        let text = computed.to(&ty);
        if operator == "*" {
            self.products.insert(text.clone(), [left, right]);
        }
        Ok(Scalar { text, ty }.value())
    }

    pub fn unary(&mut self, operator: &str, value: Value) -> Result<Value> {
        match (operator, &value.form) {
            // In C, `-0x80000000` is positive. No decompiler means that.
            ("-", &Form::Literal(number)) => {
                let bytes = if number <= 1 << 31 {
                    value.ty.width()
                } else {
                    value.ty.width().max(8)
                };
                Ok(Value {
                    form: Form::Literal(number.wrapping_neg()),
                    ty: Type::signed(bytes),
                })
            }
            ("&", Form::Computed(_)) if matches!(value.ty, Type::Pointer(..)) => Ok(value),
            ("&", _) => {
                let address = self.address_of(&value, true)?;
                Ok(Scalar {
                    text: address,
                    ty: value.ty.pointer(self.pointer_bytes()),
                }
                .value())
            }
            ("*", _) => {
                let pointer = self.read(value)?;
                let ty = if let Type::Pointer(item, _) = &pointer.ty {
                    (**item).clone()
                } else {
                    self.register_type(false)
                };
                Ok(Value::memory(pointer.to(&WORD), ty))
            }
            ("!", _) => Ok(Value::computed(format!("!{}", self.read(value)?.text), INT)),
            _ => {
                let operand = self.read_whole(value)?;
                let operand = if operator == "~" && operand.ty.is_float() {
                    operand.bits()
                } else {
                    operand
                };
                let ty = operand.ty.common(&operand.ty);
                Ok(Value::computed(
                    format!("{operator}{}", operand.to(&ty)),
                    ty,
                ))
            }
        }
    }

    pub fn index(&mut self, array: Value, index: Value) -> Result<Value> {
        let is_address = |value: &Value| matches!(value.ty, Type::Pointer(..) | Type::Array(..));
        // Ghidra's arrays in registers are held as integers.
        let array = if !is_address(&array)
            && !is_address(&index)
            && self.scope.dialect == Dialect::Ghidra
        {
            Scalar {
                text: self.address_of(&array, false)?,
                ty: BYTE.pointer(self.pointer_bytes()),
            }
            .value()
        } else {
            array
        };
        let (array, index) = (self.read(array)?.value(), self.read(index)?.value());
        let address = self.binary("+", array, index)?;
        self.unary("*", address)
    }

    pub fn member(&mut self, whole: Value, name: &str) -> Result<Value> {
        if let Type::Record(tag) = &whole.ty
            && let Some((offset, ty)) = self
                .scope
                .records
                .get(tag)
                .and_then(|record| record.fields.get(name))
                .cloned()
        {
            return self.part(whole, offset, ty);
        }
        match crate::intrinsics::part_named(name) {
            Some((offset, ty)) => self.part(whole, offset, ty),
            None => Err(self
                .cursor
                .error(format!("the export does not define the field `{name}`"))),
        }
    }

    /// `target operator= source`, with the target's address worked out once. It gives the old value or the new one.
    pub fn update(
        &mut self,
        operator: &str,
        mut target: Value,
        source: Value,
        gives_old: bool,
    ) -> Result<Value> {
        let mut steps = String::new();
        if let Form::Memory(address) = &target.form
            && !self.slots.contains_key(address)
        {
            let held = self.fresh_name();
            steps = format!("onus_u64 {held} = {address}; ");
            target.form = Form::Memory(held);
        }
        let (old, held) = (self.read_whole(target.clone())?, self.fresh_name());
        steps += &format!("{} {held} = {}; ", old.ty.in_c(), old.text);
        let new = self.binary(
            operator,
            Value {
                form: Form::Variable(held.clone()),
                ty: old.ty.clone(),
            },
            source,
        )?;
        let stored = self.assign(target, new)?;
        let stored = self.read(stored)?.text;
        let last = if gives_old {
            format!("{stored}; {held}")
        } else {
            stored
        };
        Ok(Value::computed(format!("({{ {steps}{last}; }})"), old.ty))
    }

    pub fn choose(&mut self, condition: Value, yes: Value, no: Value) -> Result<Value> {
        let (condition, yes, no) = (self.read(condition)?, self.read(yes)?, self.read(no)?);
        let pointer = [&yes.ty, &no.ty]
            .into_iter()
            .find(|ty| matches!(ty, Type::Pointer(..)));
        let ty = pointer.cloned().unwrap_or_else(|| yes.ty.common(&no.ty));
        Ok(Value::computed(
            format!("{} ? {} : {}", condition.text, yes.to(&ty), no.to(&ty)),
            ty,
        ))
    }
}
