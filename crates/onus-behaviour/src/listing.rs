//! What a reviewer reads beside a claim: the C that was compared, and the function's own instructions.

use onus_core::Rva;
use onus_core::evidence::{Architecture, Evidence};
use onus_core::probe::Content;
use onus_flow::Probe;

use crate::claim::model::Model;
use crate::claim::scenario::Oracle;
use crate::claim::{Expectation, Predict};
use crate::facts::binary_of;
use crate::target::blocks::{blocks, blocks_through_thunks};
use crate::target::function::Place;

pub struct Line {
    pub rva: Rva,
    pub text: String,
    pub is_unreached: bool,
}

/// Each piece of C in a prediction, with what it is.
pub fn sources(prediction: &Evidence) -> Vec<(&'static str, Content)> {
    let text = |text: String| Content::Text { text };
    let of_model = |model| match model {
        Model::Expression(expression) => ("The result that it expects", text(expression)),
        Model::Source { source, .. } | Model::Exported { source, .. } => ("The model", source),
    };
    let mut sources = Vec::new();
    match Predict::read(prediction).map(|(_, prediction)| prediction.expects) {
        Ok(Expectation::Model { model, .. }) => sources.push(of_model(model)),
        Ok(Expectation::Scenario(scenario)) => {
            sources.extend([
                ("Declarations", scenario.preamble),
                ("Set-up", text(scenario.setup)),
            ]);
            match scenario.oracle {
                Oracle::Model(model) => sources.push(of_model(model)),
                Oracle::Stated(expression) => {
                    sources.extend(expression.map(Model::Expression).map(of_model))
                }
                Oracle::Build { .. } => {}
            }
            sources.push((
                "What must hold afterwards",
                text(scenario.ensure.join("\n")),
            ));
        }
        _ => {}
    }
    sources.retain(|(_, source)| *source != text(String::new()));
    sources
}

/// `None` where the file is no longer at its place, or cannot be decoded.
pub fn instructions(prediction: &Evidence, place: &Place, unreached: &[Rva]) -> Option<Vec<Line>> {
    let (binary, Place::Rva(function)) = (binary_of(prediction.subject.as_ref()?)?, place) else {
        return None;
    };
    if binary.architecture == Architecture::Arm {
        return None;
    }
    let (starts, mut lines) = (
        blocks_through_thunks(&binary, *function),
        Vec::<Line>::new(),
    );
    // A thunk's blocks are followed by those of the function that it leads to.
    let mut rest = &starts[..];
    while let Some(&start) = rest.first() {
        let mut is_unreached = false;
        for instruction in binary.instructions(start, binary.extent_of_code(start)) {
            if starts.contains(&instruction.rva) {
                is_unreached = unreached.contains(&instruction.rva);
            }
            lines.push(Line {
                rva: instruction.rva,
                text: binary.text_of(&instruction),
                is_unreached,
            });
        }
        rest = &rest[blocks(&binary, start).len().clamp(1, rest.len())..];
    }
    Some(lines)
}
