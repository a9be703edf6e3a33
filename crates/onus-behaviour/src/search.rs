//! Chooses inputs where a domain is too large to run whole: boundaries and the function's own constants, then chance.

use fastrand::Rng;
use onus_binary::ctype::CType;

use crate::domain::{Axis, Domain, Ranks, key_of};
use crate::values::Value;

const MOST_COMBINATIONS: u128 = 40_000;
pub const DRAWS_PER_BATCH: u64 = 1 << 18;

pub struct Chooser<'a> {
    domain: &'a Domain,
    /// Per parameter, ranks: the ends, zero and the constants; and those with all their neighbours and relatives.
    core: Vec<Vec<u64>>,
    wide: Vec<Vec<u64>>,
}

fn float_key(axis: Axis, number: f64) -> i128 {
    let bits = if axis.ty == CType::Float { (number as f32).to_bits().into() } else { number.to_bits() };
    key_of(&Value::from_bits(axis.ty, bits)).unwrap_or_default()
}

/// What a number in an instruction may stand for in this parameter.
fn readings(axis: Axis, number: i64) -> [i128; 3] {
    let key = |bits: i64| key_of(&Value::from_bits(axis.ty, bits as u64)).unwrap_or_default();
    if axis.ty.is_floating() {
        [key(number), float_key(axis, number as f64), -1 - key(number)]
    } else {
        [key(number), key(number.wrapping_neg()), key(number & 0xffff_ffff)]
    }
}

fn ranks(axis: Axis, keys: impl Iterator<Item = i128>) -> Vec<u64> {
    let mut ranks: Vec<_> = keys.filter_map(|key| axis.rank_of(key)).collect();
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}

impl<'a> Chooser<'a> {
    pub fn new(domain: &'a Domain, constants: &[i64]) -> Self {
        let (mut core, mut wide) = (Vec::new(), Vec::new());
        for &axis in &domain.0 {
            let mut keys = vec![axis.low, axis.high, axis.key_at(0)];
            keys.extend([0, 1].iter().chain(constants).flat_map(|&number| readings(axis, number)));
            core.push(ranks(axis, keys.iter().copied()));

            let powers = (0..64).map(|bit| 1i64 << bit);
            // A range test compiles to a subtraction and a comparison, so its ends are sums and differences.
            let few = &constants[..constants.len().min(16)];
            let pairs =
                few.iter().flat_map(|&a| few.iter().flat_map(move |&b| [a.wrapping_add(b), a.wrapping_sub(b), a ^ b]));
            keys.extend(
                powers.chain((1..19).map(|n| 10i64.pow(n))).chain(pairs).flat_map(|number| readings(axis, number)),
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
                keys.extend(special.into_iter().flat_map(|number| [float_key(axis, number), float_key(axis, -number)]));
            }
            wide.push(ranks(axis, keys.iter().flat_map(|&key| [key - 1, key, key + 1])));
        }
        Self { domain, core, wide }
    }

    /// Distinct inputs, smallest first.
    pub fn directed(&self) -> Vec<Ranks> {
        let mut inputs = combinations(&self.core);
        for index in 0..self.wide.len() {
            let plain = |(other, axis): (usize, &Axis)| {
                if other == index {
                    self.wide[index].clone()
                } else {
                    ranks(*axis, [axis.key_at(0), 1, -1, axis.high].into_iter())
                }
            };
            inputs.extend(combinations(&self.domain.0.iter().enumerate().map(plain).collect::<Vec<_>>()));
        }
        inputs.extend(combinations(&self.wide));
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }

    /// The ranks of `count` inputs, end to end. A seed and a batch's number always give the same ones.
    pub fn draw(&self, seed: u64, batch: u64, count: u64) -> Vec<u64> {
        let mut random = Rng::with_seed(seed.rotate_left(32) ^ batch);
        let axes = &self.domain.0;
        let mut drawn: Vec<u64> = Vec::with_capacity(count as usize * axes.len());
        for _ in 0..count {
            for (index, &axis) in axes.iter().enumerate() {
                let any = random.u64(..=axis.last_rank());
                let near = |key: i128, random: &mut Rng| axis.rank_of(key + random.i128(-2..=2));
                let chosen = match random.u8(..8) {
                    0 => Some(any >> random.u32(..64)),
                    1 => random.choice(&self.core[index]).copied(),
                    2 => random.choice(&self.wide[index]).copied(),
                    3 => random.choice(&self.wide[index]).and_then(|&rank| {
                        axis.rank_of(
                            axis.key_at(rank) ^ i128::from(random.u64(..) >> random.u32(..64)) << random.u32(..32),
                        )
                    }),
                    4 if index > 0 => {
                        let earlier = random.usize(..index);
                        near(axes[earlier].key_at(drawn[drawn.len() - index + earlier]), &mut random)
                    }
                    5 if axis.ty.is_floating() => near(
                        float_key(
                            axis,
                            f64::from(random.i32(..) >> random.u32(..32)) / f64::from(1 << random.u32(..12)),
                        ),
                        &mut random,
                    ),
                    5 => Some(any >> random.u32(..64)),
                    _ => None,
                };
                drawn.push(chosen.unwrap_or(any));
            }
        }
        drawn
    }
}

/// Every combination, or a fixed sample where those are too many.
fn combinations(choices: &[Vec<u64>]) -> Vec<Ranks> {
    let total = choices.iter().fold(1u128, |total, choice| total.saturating_mul(choice.len() as u128));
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
