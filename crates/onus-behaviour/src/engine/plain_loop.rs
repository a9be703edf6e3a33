//! Generates the runtime's inner loop for a plain claim: the model inlined, and its result compared in a register.
//!
//! It comes before the model in the file, so no macro of the model can change it.

use onus_binary::Platform;
use onus_binary::ctype::{CType, Parameter, Prototype};
use onus_core::text::join;

use crate::claim::axis::Axis;

const TEMPLATE: &str = include_str!("plain_loop.c.in");

/// The body of a C function from `rank` to the argument's value; it mirrors `Axis::key_at` and `Axis::value_of`.
fn value_of_rank(axis: Axis) -> String {
    let (alternating, first, step) = axis.shape();
    let mut key = format!(
        "{}ull + {}ull * (rank - {}ull)",
        first as u64, step as u64, alternating as u64
    );
    if alternating > 0 {
        let zigzag = if axis.skew() == 0 {
            "((rank >> 1) ^ ((rank & 1) - 1)) + 1"
        } else {
            "(rank >> 1) ^ -(rank & 1)"
        };
        key = if alternating == axis.count() {
            zigzag.to_owned()
        } else {
            format!("__builtin_expect(rank < {alternating}ull, 1) ? {zigzag} : {key}")
        };
    }
    let value = match axis.ty {
        CType::Float => "onus_float((int64_t)key < 0 ? (uint32_t)~key | 1u << 31 : (uint32_t)key)",
        CType::Double => "onus_double((int64_t)key < 0 ? ~key | (uint64_t)1 << 63 : key)",
        _ => "key",
    };
    format!("uint64_t key = {key}; return {value};")
}

pub fn source(
    prototype: &Prototype,
    axes: &[Axis],
    platform: Platform,
    switches_context: bool,
) -> String {
    let each = |line: &dyn Fn(usize, Axis) -> String, separator| {
        join(
            axes.iter()
                .enumerate()
                .map(|(index, &axis)| line(index, axis)),
            separator,
        )
    };
    let or_void = |list: String| {
        if list.is_empty() {
            "void".to_owned()
        } else {
            list
        }
    };
    // Integers travel exactly as in a single call: natively as whole registers, and elsewhere as the compiler passes them.
    let register = |ty: CType| {
        if ty.is_floating() || !platform.is_native() {
            ty
        } else {
            CType::Integer {
                bytes: 8,
                signed: false,
            }
        }
    };
    let mut in_registers = Prototype {
        returns: register(prototype.returns),
        ..prototype.clone()
    };
    for (parameter, index) in in_registers.parameters.iter_mut().zip(0..) {
        *parameter = Parameter {
            name: format!("onus_{index}"),
            ty: register(parameter.ty),
        };
    }
    let agree = match prototype.returns {
        CType::Float => "onus_float_bits(a) == onus_float_bits(b) || (a != a && b != b)",
        CType::Double => "onus_double_bits(a) == onus_double_bits(b) || (a != a && b != b)",
        _ => "a == b",
    };
    let compared = if prototype.returns == CType::Bool {
        "uint8_t".to_owned()
    } else {
        prototype.returns.to_string()
    };
    let outer = &axes[..axes.len().saturating_sub(1)];
    let carry = join(
        outer.iter().enumerate().rev().map(|(index, axis)| {
            format!(
                "rank[{index}]++ == {}ull && (rank[{index}] = 0, 1)",
                axis.last_rank()
            )
        }),
        " && ",
    );
    let swept = |index: usize, _| {
        format!(
            "onus_argument{index}({})",
            if index + 1 == axes.len() {
                "last".to_owned()
            } else {
                format!("rank[{index}]")
            }
        )
    };
    [
        ("@COUNT@", axes.len().to_string()),
        ("@LAST_INDEX@", outer.len().to_string()),
        (
            "@LAST_RANK@",
            format!("{}ull", axes.last().map_or(0, |axis| axis.last_rank())),
        ),
        ("@SWITCHES@", u8::from(switches_context).to_string()),
        ("@RETURNS@", prototype.returns.to_string()),
        ("@COMPARED@", compared),
        ("@TARGET@", in_registers.declare_as_called("onus_target")),
        ("@AGREE@", agree.to_owned()),
        (
            "@TYPES@",
            or_void(each(&|_, axis| axis.ty.to_string(), ", ")),
        ),
        (
            "@ARGUMENT_FUNCTIONS@",
            each(
                &|index, axis| {
                    format!(
                        "static inline {} onus_argument{index}(uint64_t rank) {{ {} }}",
                        axis.ty,
                        value_of_rank(axis)
                    )
                },
                "\n",
            ),
        ),
        ("@SWEPT@", each(&swept, ", ")),
        (
            "@CARRY@",
            if carry.is_empty() {
                "0".to_owned()
            } else {
                carry
            },
        ),
    ]
    .iter()
    .fold(TEMPLATE.to_owned(), |source, (name, value)| {
        source.replace(name, value)
    })
}
