//! Chooses inputs where a domain is too large to run whole: boundaries and the function's own constants, then chance.

use fastrand::Rng;
use onus_binary::ctype::CType;

use super::search::Strategy;
use crate::claim::axis::{Axis, key_of};
use crate::claim::items::Numbers;
use crate::claim::space::{Input, Part};
use crate::values::Value;

const MOST_COMBINATIONS: u128 = 40_000;

pub struct Chooser {
    axes: Vec<Axis>,
    /// Per parameter, ranks: the ends, zero and the constants; and those with all their neighbours and relatives.
    core: Vec<Vec<u64>>,
    wide: Vec<Vec<u64>>,
}

fn float_key(axis: Axis, number: f64) -> i128 {
    let bits = if axis.ty == CType::Float {
        (number as f32).to_bits().into()
    } else {
        number.to_bits()
    };
    key_of(&Value::from_bits(axis.ty, bits)).unwrap_or_default()
}

/// What a number in an instruction may stand for in this parameter.
fn readings(axis: Axis, number: i64) -> [i128; 3] {
    let key = |bits: i64| key_of(&Value::from_bits(axis.ty, bits as u64)).unwrap_or_default();
    if axis.ty.is_floating() {
        [
            key(number),
            float_key(axis, number as f64),
            -1 - key(number),
        ]
    } else {
        [
            key(number),
            key(number.wrapping_neg()),
            key(number & 0xffff_ffff),
        ]
    }
}

fn ranks(axis: Axis, keys: impl Iterator<Item = i128>) -> Vec<u64> {
    let mut ranks: Vec<_> = keys.filter_map(|key| axis.rank_of(key)).collect();
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}

impl Chooser {
    pub fn new(axes: Vec<Axis>, constants: &[i64]) -> Self {
        let (mut core, mut wide) = (Vec::new(), Vec::new());
        for &axis in &axes {
            let mut keys = vec![axis.low, axis.high, axis.key_at(0)];
            keys.extend(
                [0, 1]
                    .iter()
                    .chain(constants)
                    .flat_map(|&number| readings(axis, number)),
            );
            core.push(ranks(axis, keys.iter().copied()));

            let powers = (0..64).map(|bit| 1i64 << bit);
            // A range test compiles to a subtraction and a comparison, so its ends are sums and differences.
            let few = &constants[..constants.len().min(16)];
            let pairs = few.iter().flat_map(|&a| {
                few.iter()
                    .flat_map(move |&b| [a.wrapping_add(b), a.wrapping_sub(b), a ^ b])
            });
            keys.extend(
                powers
                    .chain((1..19).map(|n| 10i64.pow(n)))
                    .chain(pairs)
                    .flat_map(|number| readings(axis, number)),
            );
            if axis.ty.is_floating() {
                let special = [
                    0.5,
                    1.5,
                    2.5,
                    0.1,
                    f64::INFINITY,
                    f64::NAN,
                    f64::MAX,
                    f64::MIN_POSITIVE,
                    f32::MAX.into(),
                    f32::MIN_POSITIVE.into(),
                ];
                keys.extend(
                    special
                        .into_iter()
                        .flat_map(|number| [float_key(axis, number), float_key(axis, -number)]),
                );
            }
            wide.push(ranks(
                axis,
                keys.iter().flat_map(|&key| [key - 1, key, key + 1]),
            ));
        }
        Self { axes, core, wide }
    }

    /// Distinct inputs, smallest first.
    pub fn directed(&self) -> Vec<Input> {
        let mut inputs = combinations(&self.core);
        for index in 0..self.wide.len() {
            let plain = |(other, axis): (usize, &Axis)| {
                if other == index {
                    self.wide[index].clone()
                } else {
                    ranks(*axis, [axis.key_at(0), 1, -1, axis.high].into_iter())
                }
            };
            inputs.extend(combinations(
                &self.axes.iter().enumerate().map(plain).collect::<Vec<_>>(),
            ));
        }
        inputs.extend(combinations(&self.wide));
        inputs.sort_unstable();
        inputs.dedup();
        inputs
            .into_iter()
            .map(|ranks| ranks.into_iter().map(Part::Number).collect())
            .collect()
    }

    /// Pushes a random rank for each axis onto `drawn`.
    pub fn draw(&self, random: &mut Rng, drawn: &mut Vec<u64>) {
        let start = drawn.len();
        for index in 0..self.axes.len() {
            let any = random.u64(..=self.axes[index].last_rank());
            drawn.push(
                self.draw_telling(index, any, &drawn[start..], random)
                    .unwrap_or(any),
            );
        }
    }

    /// A rank that is likelier than `any` to show a fault: small, near a constant, or near an earlier argument.
    fn draw_telling(
        &self,
        index: usize,
        any: u64,
        earlier: &[u64],
        random: &mut Rng,
    ) -> Option<u64> {
        let axis = self.axes[index];
        let near = |key: i128, random: &mut Rng| axis.rank_of(key + random.i128(-2..=2));
        match random.u8(..8) {
            1 => random.choice(&self.core[index]).copied(),
            2 => random.choice(&self.wide[index]).copied(),
            3 => {
                let key = axis.key_at(*random.choice(&self.wide[index])?);
                axis.rank_of(
                    key ^ i128::from(random.u64(..) >> random.u32(..64)) << random.u32(..32),
                )
            }
            4 if index > 0 => {
                let other = random.usize(..index);
                near(self.axes[other].key_at(earlier[other]), random)
            }
            5 if axis.ty.is_floating() => {
                let fraction = f64::from(random.i32(..) >> random.u32(..32))
                    / f64::from(1 << random.u32(..12));
                near(float_key(axis, fraction), random)
            }
            0 | 5 => Some(any >> random.u32(..64)),
            _ => None,
        }
    }
}

/// For a space of numbers alone: random draws, which need no feedback and so run fastest.
impl Strategy for Chooser {
    fn propose(&self, _: u64, random: &mut Rng, words: &mut Vec<u64>) {
        let start = words.len();
        self.draw(random, words);
        for (word, axis) in words[start..].iter_mut().zip(&self.axes) {
            *word = Numbers(*axis).bits(*word);
        }
    }
}

/// Every combination, or a fixed sample where those are too many.
fn combinations(choices: &[Vec<u64>]) -> Vec<Vec<u64>> {
    let total = choices.iter().fold(1u128, |total, choice| {
        total.saturating_mul(choice.len() as u128)
    });
    let mut random = Rng::with_seed(0);
    let combination = |mut number: u128| {
        let mut pick = |choice: &Vec<u64>| {
            let index = if total > MOST_COMBINATIONS {
                random.usize(..choice.len())
            } else {
                (number % choice.len() as u128) as usize
            };
            number /= choice.len() as u128;
            choice[index]
        };
        choices.iter().map(&mut pick).collect()
    };
    (0..total.min(MOST_COMBINATIONS)).map(combination).collect()
}
