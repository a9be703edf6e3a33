//! What the engine needs of a way to run both sides of a claim.

use std::ops::Range;

use onus_core::Result;
use onus_runner::calls::Circumstances;

use crate::claim::made_up::Word;

/// Is told the position that a run has come to, and may stop it.
pub type GoOn<'a> = &'a mut dyn FnMut(u64) -> bool;

pub trait Executor: Sync {
    /// Runs the positions of a range that is not empty, in one fresh process.
    fn sweep(&self, range: Range<u64>, go_on: GoOn<'_>) -> Result<Progress>;

    /// Runs `count` encoded inputs, at least one, in one fresh process. With `steers`, it notes what each showed that is new.
    fn list(&self, words: &[u64], count: u64, steers: bool, go_on: GoOn<'_>) -> Result<Listed>;
}

/// How a run over several inputs went.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// The first position that is not known to agree.
    pub next: u64,
    /// Whether the run ended at `next` with a disagreement, a crash or a hang.
    pub suspect: bool,
    pub circumstances: Option<Circumstances>,
}

#[derive(Debug, Clone, Copy)]
pub struct Comparison {
    pub operands: [u64; 2],
    /// How many of the run's reads came before it.
    pub reads_before: usize,
}

/// What the model did on one input.
#[derive(Debug, Clone, Default)]
pub struct Trace {
    pub reads: Vec<Word>,
    pub comparisons: Vec<Comparison>,
}

pub struct Listed {
    pub progress: Progress,
    /// Whether it ended in the target's call or in a disagreement, and not in the prediction or the setup.
    pub blames_target: bool,
    /// Where the inputs that showed something new begin.
    pub novel: Vec<usize>,
    /// What the model did on each of those, where the inputs are made up.
    pub traces: Vec<Trace>,
    /// Of the inputs before `progress.next`, so many showed nothing: the binary crashed on them, or had no effect.
    pub uncompared: u64,
    /// Values that the model compared with each other.
    pub compared: Vec<[u64; 2]>,
}

#[cfg(test)]
pub mod fake {
    use onus_binary::ctype::CType;

    use super::*;
    use crate::claim::axis::Axis;
    use crate::claim::items::Numbers;
    use crate::claim::space::{Slot, Space};

    /// Two unsigned numbers, on which the sides differ where the function says so.
    pub struct Pairs(pub Space, pub fn(u64, u64) -> bool);

    impl Pairs {
        pub fn up_to(high: i128, differs: fn(u64, u64) -> bool) -> Self {
            let axis = Axis {
                ty: CType::Integer {
                    bytes: 4,
                    signed: false,
                },
                low: 0,
                high,
            };
            Self(
                Space {
                    slots: vec![Slot::Number(Numbers(axis)); 2],
                },
                differs,
            )
        }
    }

    impl Executor for Pairs {
        fn sweep(&self, mut range: Range<u64>, _: GoOn<'_>) -> Result<Progress> {
            let side = self.0.axes()[1].count() as u64;
            let first = range.find(|at| self.1(at / side, at % side));
            Ok(Progress {
                next: first.unwrap_or(range.end),
                suspect: first.is_some(),
                circumstances: None,
            })
        }

        fn list(&self, words: &[u64], count: u64, _: bool, _: GoOn<'_>) -> Result<Listed> {
            let first = words.chunks(2).position(|pair| self.1(pair[0], pair[1]));
            let progress = Progress {
                next: first.map_or(count, |at| at as u64),
                suspect: first.is_some(),
                circumstances: None,
            };
            Ok(Listed {
                progress,
                blames_target: true,
                novel: Vec::new(),
                traces: Vec::new(),
                uncompared: 0,
                compared: Vec::new(),
            })
        }
    }
}
