//! Loads a case's models. A function of a binary is called through the behaviour job.

use onus_core::Digest;
use onus_flow::World;
use std::cell::RefCell;
use std::path::Path;
use std::time::Duration;

use onus_behaviour::values::{Outcome as Ending, Value as Returned};
use onus_behaviour::{Place, Target, single_call as call};
use onus_binary::ctype::Prototype;
use onus_core::evidence::Environment;
use onus_core::json::{Value, json};
use onus_core::{Code, Error, ErrorKind, Result, Rva};
use onus_lab::case::{Case, ModelSpec};
use onus_lab::model::{Identity, LibraryFunction, Model, Models};
use onus_ledger::{Authorization, Ledger};
use onus_runner::{Confinement, Sandbox};

use crate::context::Context;

/// A function of a binary. An input is the list of its arguments, as `onus call` takes them.
struct Function {
    target: Target,
    spec: ModelSpec,
    sandbox: Sandbox,
    timeout: Duration,
    /// The lab records the whole run; single calls are not kept.
    calls: Ledger,
    environment: RefCell<Option<Environment>>,
}

impl Function {
    fn boxed(
        target: Target,
        case: &Case,
        spec: &ModelSpec,
        sandbox: Sandbox,
    ) -> Result<Box<dyn Model>> {
        let timeout = Duration::from_secs(case.timeout.unwrap_or(10).into());
        Ok(Box::new(Self {
            target,
            spec: spec.clone(),
            sandbox,
            timeout,
            calls: Ledger::in_memory()?,
            environment: RefCell::default(),
        }))
    }

    fn prototype(&self) -> Result<(Rva, Prototype)> {
        let name = self.spec.function.as_deref().unwrap_or_default();
        let rva = self
            .target
            .binary
            .with_instruction_set(self.target.binary.locate(name, None)?);
        Ok((
            rva,
            self.target
                .function(name, Place::Rva(rva), self.spec.prototype.as_deref())?
                .prototype,
        ))
    }
}

impl Model for Function {
    fn answer(&self, inputs: &[&Value]) -> Result<Vec<Value>> {
        let one = |input: &&Value| {
            let words = input
                .as_array()
                .map_or(std::slice::from_ref(*input), Vec::as_slice)
                .iter()
                .map(|word| {
                    word.as_str()
                        .map_or_else(|| word.to_string(), str::to_owned)
                });
            let (function, prototype) = (
                self.spec.function.clone().unwrap_or_default(),
                self.spec.prototype.clone(),
            );
            let request = call::Request {
                function,
                arguments: words.collect(),
                prototype,
                source: None,
                image_base: None,
                timeout: self.timeout,
                sandbox: self.sandbox,
            };
            let called = match call::call(&self.calls, &self.target, &request) {
                Err(error) if error.kind == ErrorKind::Refused && error.code == Code::Usage => {
                    return Ok(json!({"invalid": error.message}));
                }
                called => called?,
            };
            self.environment.replace(called.record.environment);
            let mut result = match called.observation.outcome {
                Ending::Ends(end) => return Ok(json!({"ended": end})),
                Ending::Returns(Returned::Pointer {
                    string: Some(string),
                    ..
                }) => json!({"returns": string}),
                other => json!({"returns": other.to_string()}),
            };
            if !called.observation.buffers.is_empty() {
                result["buffers"] = json!(called.observation.buffers);
            }
            Ok(result)
        };
        inputs.iter().map(one).collect()
    }

    fn as_answer(&self, stated: &Value) -> Result<Option<Value>> {
        let returns = self.prototype()?.1.returns;
        let spelled = |plain: &Value| -> Result<Value> {
            Ok(match plain {
                Value::Object(_) => plain.clone(),
                Value::Null if returns.is_pointer() => json!(Returned::Null.to_string()),
                Value::String(text) if returns.is_pointer() => json!({"text": text}),
                Value::String(text) => json!(Returned::number(returns, text)?.to_string()),
                other => json!(Returned::number(returns, &other.to_string())?.to_string()),
            })
        };
        Ok(match stated.get("returns") {
            Some(number @ (Value::Number(_) | Value::Bool(_))) => {
                let mut answer = stated.clone();
                answer["returns"] = spelled(number)?;
                Some(answer)
            }
            None if !stated.is_object() => Some(json!({"returns": spelled(stated)?})),
            _ => None,
        })
    }

    fn identity(&self) -> Identity {
        Identity::Function {
            sha256: self.target.subject().sha256(),
            function: self.spec.function.clone(),
            prototype: self.spec.prototype.clone(),
        }
    }

    fn environment(&self) -> Environment {
        self.environment
            .borrow()
            .clone()
            .unwrap_or_else(|| Confinement::default().environment())
    }

    fn library_function(&self) -> Result<Option<LibraryFunction>> {
        let (name, (rva, prototype)) = (
            self.spec.function.as_deref().unwrap_or_default(),
            self.prototype()?,
        );
        if prototype.passing != Default::default() {
            let error = Error::not_evaluable(
                Code::CannotExport,
                format!("Python cannot call `{}`", prototype.spell(name)),
            );
            return Err(error.hint("wrap the function in a command to export it"));
        }
        if !self.target.platform.is_native() {
            let error = Error::not_evaluable(
                Code::CannotExport,
                format!("Python cannot load code for {}", self.target.platform),
            );
            return Err(error.hint("wrap `onus call` in a command to export it"));
        }
        let library = self.target.binary.path().canonicalize()?;
        self.target.check_loads_beside(rva).map_err(|error| {
            Error::not_evaluable(Code::CannotExport, error.message)
                .hint("wrap the function in a command to export it")
        })?;
        let types = [prototype.returns]
            .into_iter()
            .chain(prototype.parameters.iter().map(|parameter| parameter.ty));
        Ok(Some(LibraryFunction {
            library,
            rva,
            types: types.map(|ty| ty.to_string()).collect(),
        }))
    }
}

pub fn load(context: &Context, named: &str, fixtures: Option<&Path>) -> Result<(Case, Models)> {
    let (mut case, sandbox) = (Case::load(named, fixtures)?, context.sandbox()?);
    let native = |case: &Case, _: &str, spec: &ModelSpec| -> Result<Box<dyn Model>> {
        let stated = Authorization {
            text: case.authorization.clone().or(context.authorization().text),
            build_command: None,
        };
        let ledger = context
            .ledger_if_any(Path::new("."))?
            .map_or_else(Ledger::in_memory, Ok)?;
        let (target, _) = Target::authorized(
            &ledger,
            &case.folder.join(spec.binary.clone().unwrap_or_default()),
            None,
            &stated,
        )?;
        Function::boxed(target, case, spec, sandbox)
    };
    let models = Models::of(&case, sandbox, &native)?;
    models.restate(&mut case.fixtures)?;
    Ok((case, models))
}

/// For a replay: the function in the second party's own copy of the binary.
pub fn find_function(
    case: &Case,
    spec: &ModelSpec,
    digest: Digest,
    world: &World<'_>,
) -> Result<Box<dyn Model>> {
    let target = world.open_digest(
        digest,
        &spec.binary.clone().unwrap_or_default().to_string_lossy(),
        |path| {
            let target = Target::open(path, None)?;
            let subject = target.subject().clone();
            Ok((target, subject))
        },
    )?;
    Function::boxed(target, case, spec, world.sandbox)
}
