//! Makes a failing input smaller while it keeps failing.

use crate::Result;

/// An input that can propose smaller versions of itself.
pub trait Shrink: Sized {
    /// Strictly smaller inputs, most promising first.
    fn smaller(&self) -> Vec<Self>;
}

/// Descends until no proposal fails. `first_failing` tries a whole batch, so that one process can serve many inputs;
/// it returns `None` when none fails or its time is up.
pub fn shrink<T: Shrink>(
    mut failing: T,
    mut first_failing: impl FnMut(&[T]) -> Result<Option<usize>>,
) -> Result<T> {
    loop {
        let mut proposals = failing.smaller();
        match first_failing(&proposals)? {
            Some(index) => failing = proposals.swap_remove(index),
            None => return Ok(failing),
        }
    }
}

/// Numbers below `number`, ascending: the smallest ones, and steps down of every size.
pub fn smaller_numbers(number: u64) -> Vec<u64> {
    let steps = (0..u64::BITS).flat_map(|bit| {
        let power = 1u64 << bit;
        [
            power - 1,
            power,
            number >> bit,
            number & !power,
            number & (power - 1),
            number.saturating_sub(power),
        ]
    });
    let mut found: Vec<u64> = (0..16)
        .chain(steps)
        .filter(|&smaller| smaller < number)
        .collect();
    found.sort_unstable();
    found.dedup();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Shrink for u64 {
        fn smaller(&self) -> Vec<Self> {
            smaller_numbers(*self)
        }
    }

    #[test]
    fn any_threshold_is_found_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let threshold = random.u64(..) >> random.u32(1..64);
            let start = random.u64(threshold..);
            assert_eq!(
                shrink(start, |batch| Ok(batch
                    .iter()
                    .position(|&n| n >= threshold)))
                .unwrap(),
                threshold
            );
        }
    }
}
