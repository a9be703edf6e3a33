//! Writes the C that both sides of a scenario run.

use std::fmt::Write;

use onus_binary::ctype::Prototype;
use onus_core::{regex, text};
use onus_runner::runtime::API;

use crate::claim::Plan;
use crate::claim::scenario::{Declared, Observed, Oracle, Scenario, Shape, Variable};
use crate::prototype::is_identifier;

const USUAL_HEADERS: [&str; 6] = ["limits", "math", "stdbool", "stdio", "stdlib", "string"];

pub struct Source {
    /// Up to the claim's own code.
    pub head: String,
    pub body: String,
    /// What each label of a transcript stands for.
    pub labels: Vec<String>,
}

fn literal(text: &str) -> String {
    format!(
        "\"{}\"",
        text::join(text.bytes().map(|byte| format!("\\{byte:03o}")), "")
    )
}

/// On lines of its own, so that the compiler names the key, and a comment in it ends there.
fn quoted(key: &str, code: &str) -> String {
    format!("\n#line 1 \"{key}\"\n{code}\n")
}

impl Source {
    fn label(&mut self, name: &str) -> usize {
        self.labels.push(name.to_owned());
        self.labels.len() - 1
    }

    fn line(&mut self, line: impl AsRef<str>) {
        let _ = writeln!(self.body, "{}", line.as_ref());
    }

    /// Every input is read first and in order, since the others may depend on any of them.
    fn inputs(&mut self, scenario: &Scenario) {
        let mut values = Vec::new();
        for (at, Variable { name, shape }) in scenario.variables.iter().enumerate() {
            let read = match shape {
                Shape::MadeUp(_) => continue,
                Shape::Number(numbers) if numbers.0.ty.is_floating() => {
                    format!("ONUS_REAL({}, onus_number())", numbers.0.ty)
                }
                Shape::Number(numbers) => format!("({})onus_number()", numbers.0.ty),
                Shape::Items(items) => {
                    let ty = if items.is_string && items.each.size() == 1 {
                        "char".to_owned()
                    } else {
                        items.each.0.ty.to_string()
                    };
                    self.line(format!("size_t onus_count_{at};"));
                    format!(
                        "({ty} *)onus_items({}, ONUS_ITEM_KIND({ty}), sizeof({ty}), {}, &onus_count_{at})",
                        self.label(name),
                        u8::from(items.is_string)
                    )
                }
                Shape::Struct(ty) => format!(
                    "({ty} *)onus_allocate({}, ONUS_STRUCT, sizeof({ty}))",
                    self.label(name)
                ),
                Shape::LengthOf(other) => {
                    values.push((
                        1,
                        name,
                        format!(
                            "onus_count_{}",
                            scenario.items_named(name, other).map_or(0, |(at, _)| at)
                        ),
                    ));
                    continue;
                }
                Shape::Out { count, of } => {
                    let bytes = format!("({}) * sizeof({of})", quoted("over", count));
                    values.push((
                        2,
                        name,
                        format!(
                            "({of} *)onus_allocate({}, ONUS_ITEM_KIND({of}), {bytes})",
                            self.label(name)
                        ),
                    ));
                    continue;
                }
                Shape::Value(value) => {
                    values.push((3, name, format!("({})", quoted("over", value))));
                    continue;
                }
            };
            self.line(format!("__auto_type onus_input_{at} = {read};"));
            values.push((0, name, format!("onus_input_{at}")));
            if matches!(shape, Shape::Items(_))
                && is_identifier(name)
                && scenario
                    .variables
                    .iter()
                    .all(|other| other.name != format!("{name}_length"))
            {
                self.line(format!("size_t {name}_length = onus_count_{at};"));
            }
        }
        values.sort_by_key(|(turn, ..)| *turn);
        for (_, name, value) in values {
            self.line(format!(
                "{}{name} = {value};",
                if is_identifier(name) {
                    "__auto_type "
                } else {
                    ""
                }
            ));
        }
    }

    fn effects(&mut self, scenario: &Scenario) {
        let compares = !matches!(scenario.oracle, Oracle::Stated(_));
        // A claim that speaks of `thrown` says itself which exceptions are right.
        let expects_throws =
            !compares && crate::prototype::tokens(&scenario.judging_code()).contains(&"thrown");
        if !expects_throws {
            let emits = if scenario.oracle == Oracle::Stated(None) {
                "onus_emit(ONUS_RESULT, ONUS_TEXT, \"a return\", 8)"
            } else {
                "ONUS_EMIT(ONUS_RESULT, result)"
            };
            self.line(format!("if (*onus_thrown) onus_emit(ONUS_RESULT, ONUS_TEXT, onus_thrown, __builtin_strlen(onus_thrown)); else {emits};"));
        } else if scenario.oracle != Oracle::Stated(None) {
            self.line("ONUS_EMIT(ONUS_RESULT, result);");
        }
        for observed in &scenario.observe {
            let label = self.label(&observed.to_string());
            self.line(match observed {
                Observed::Value(value) => {
                    format!("ONUS_EMIT({label}, {});", value.replace('\n', " "))
                }
                Observed::Bytes { bytes, length } => format!(
                    "onus_emit({label}, ONUS_BYTES, ({}), ({}));",
                    quoted("observe", bytes),
                    quoted("observe", length)
                ),
            });
        }
        if compares {
            let structs = scenario
                .variables
                .iter()
                .filter(|variable| matches!(variable.shape, Shape::Struct(_)));
            structs
                .for_each(|variable| self.line(format!("ONUS_CLEAR_PADDING({});", variable.name)));
            self.line("onus_emit_buffers(); onus_emit_calls(); onus_emit_effects();");
        }
        if let Some(calls) = &scenario.calls {
            let log = text::join(calls.iter().map(|call| format!("{call}\n")), "");
            self.line(format!(
                "if (onus_is_target) onus_emit_calls(); else onus_emit(ONUS_CALLS, ONUS_TEXT, {}, {});",
                literal(&log),
                log.len()
            ));
        }
        for condition in &scenario.ensure {
            let label = self.label(&format!("({condition})"));
            self.line(format!(
                "errno = onus_errno; onus_holds = !onus_is_target || ({}); ONUS_EMIT({label}, onus_holds);",
                quoted("ensure", condition)
            ));
        }
    }

    /// `predicting` is the prototype of the model or of the other build, which may take its arguments in another way.
    pub fn of(
        Plan {
            scenario, is_plain, ..
        }: &Plan,
        prototype: &Prototype,
        predicting: &Prototype,
        preamble: &str,
        is_cxx: bool,
    ) -> Self {
        // Reading them takes most of the compiler's time, and a plain claim has no C of its own that could use them.
        let usual = if *is_plain {
            String::new()
        } else {
            USUAL_HEADERS
                .map(|name| format!("#include <{name}.h>\n"))
                .concat()
        };
        let labels = [
            "the result",
            "the calls",
            "a buffer of the setup",
            "the output",
            "the globals",
        ]
        .map(str::to_owned)
        .into();
        let mut source = Self {
            head: format!("#undef _GNU_SOURCE\n#define _GNU_SOURCE\n{API}{usual}"),
            body: format!("{preamble}\n"),
            labels,
        };
        let declaration = match &scenario.declared {
            Declared::Plainly => prototype.declare_as_called("onus_function"),
            Declared::As(written) => regex!(r"(?-u)[A-Za-z_]\w*\s*\(")
                .replace(
                    written.trim().trim_start_matches("extern "),
                    "onus_function(",
                )
                .into_owned(),
            Declared::InHeader(name) => format!("__typeof__({name}) onus_function"),
        };
        source.line(format!(
            "typedef {};",
            quoted("prototype", declaration.trim_end_matches(';'))
        ));
        source.line(match scenario.declared {
            Declared::Plainly => format!(
                "typedef {};",
                predicting.declare_as_called("onus_prediction")
            ),
            _ => "typedef onus_function onus_prediction;".to_owned(),
        });
        source.line("void onus_side(int onus_is_target, void *onus_called) {");
        source.inputs(scenario);
        source.line(quoted("setup", &scenario.setup) + ";");
        // The arguments are worked out first, so that a crash in one is not taken for the function's.
        for (at, argument) in scenario.args.iter().enumerate() {
            source.line(format!(
                "ONUS_ARGUMENT onus_argument_{at} = ((void)0, ({}));",
                quoted("args", argument)
            ));
        }
        let passed = |at: usize| match prototype.parameters.get(at) {
            // Behind `...`, nothing else would convert it to the parameter's type.
            Some(parameter) if prototype.is_promoted(at) || predicting.is_promoted(at) => {
                format!("({})onus_argument_{at}", parameter.ty)
            }
            _ => format!("onus_argument_{at}"),
        };
        let passed = text::join((0..scenario.args.len()).map(passed), ", ");
        let call_as = |ty: &str| format!("ONUS_OR_ZERO((({ty} *)onus_called)({passed}))");
        let call = call_as("onus_function");
        source.line(format!(
            "#line 1 \"call\"\n{{ ONUS_RESULT_OF(((onus_function *)onus_called)({passed})) onus_result = ONUS_ZERO; int onus_holds; const char *onus_thrown = \"\"; onus_enter(); ONUS_TRY"));
        source.line(match &scenario.oracle {
            Oracle::Stated(Some(result)) => {
                format!(
                    "if (onus_is_target) onus_result = {call}; else onus_result = ({});",
                    quoted("expect", result)
                )
            }
            Oracle::Stated(None) => format!("if (onus_is_target) onus_result = {call};"),
            _ if predicting.passing == prototype.passing => format!("onus_result = {call};"),
            _ => {
                format!(
                    "if (onus_is_target) onus_result = {call}; else onus_result = {};",
                    call_as("onus_prediction")
                )
            }
        });
        source.line(
            "ONUS_CATCH onus_leave(); int onus_errno = errno; __auto_type result = onus_result;",
        );
        if is_cxx {
            source.line("const std::string thrown = *onus_thrown ? onus_thrown + sizeof ONUS_THROWS - 1 : \"\";");
        }
        source.effects(scenario);
        source.line("onus_finish();");
        // With no result on the prediction's side, there is none to tear down.
        let needs_result = matches!(scenario.oracle, Oracle::Stated(_))
            && crate::prototype::tokens(&scenario.teardown).contains(&"result");
        source.line(format!(
            "if (onus_is_target || {}) {{ {}; }} }} }}",
            u8::from(!needs_result),
            quoted("teardown", &scenario.teardown)
        ));
        source
    }
}
