//! SSE operations, which are left to the compiler's own intrinsics.

use onus_core::{Result, regex};

use crate::translator::Translator;
use crate::types::{INT, LONG, Type, WIDE};
use crate::value::Value;

/// Ghidra's names for instructions. Its first argument is the old destination, which a shuffle does not read.
const INSTRUCTIONS: [(&str, &str, usize); 16] = [
    ("pshuflw", "shufflelo_epi16", 1),
    ("pshufhw", "shufflehi_epi16", 1),
    ("pshufb", "shuffle_epi8", 0),
    ("pmaddwd", "madd_epi16", 0),
    ("pmulhw", "mulhi_epi16", 0),
    ("pmulhuw", "mulhi_epu16", 0),
    ("pmulld", "mullo_epi32", 0),
    ("psadbw", "sad_epu8", 0),
    ("psubusb", "subs_epu8", 0),
    ("psubusw", "subs_epu16", 0),
    ("paddusb", "adds_epu8", 0),
    ("paddusw", "adds_epu16", 0),
    ("packuswb", "packus_epi16", 0),
    ("packsswb", "packs_epi16", 0),
    ("packssdw", "packs_epi32", 0),
    ("pmovzxbd", "cvtepu8_epi32", 1),
];

impl Translator<'_> {
    /// `None`, with nothing read, where the name is no such operation.
    pub fn vector_operation(&mut self, name: &str) -> Result<Option<Value>> {
        let instruction = INSTRUCTIONS.iter().find(|(known, ..)| *known == name);
        let Some((operation, unread)) = instruction
            .map(|&(_, operation, unread)| (operation, unread))
            .or(name.strip_prefix("_mm_").map(|operation| (operation, 0)))
        else {
            return Ok(None);
        };
        let mut arguments: Vec<_> = self.arguments()?.into_iter().skip(unread).collect();
        if regex!(r"^(load|store)u?_(si128|p[sd])$").is_match(operation) && !arguments.is_empty() {
            let place = Value::memory(self.word(arguments.remove(0))?, WIDE);
            return match arguments.pop() {
                Some(stored) => self.assign(place, stored).map(Some),
                None => Ok(Some(place)),
            };
        }
        // The last arguments of these are numbers, and all others are vectors.
        let numbers = match operation {
            _ if regex!(r"^(set|cvtsi(32|64)_)").is_match(operation) => arguments.len(),
            _ if operation.starts_with("insert") => 2,
            _ => usize::from(regex!(r"^(shuffle(lo|hi)?_(epi16|epi32|p[sd])|extract|b?s[lr][la]i|alignr|blend_|clmul)").is_match(operation)),
        };
        let vector = match regex!(r"^cvtt?(p[sd]|epi|si128)|_([ps][sd])$").captures(operation) {
            Some(parts) if parts[0].ends_with('s') => "__m128",
            Some(parts) if parts[0].ends_with('d') => "__m128d",
            _ => "__m128i",
        };
        let (first_number, mut passed) = (arguments.len().saturating_sub(numbers), Vec::new());
        for (at, argument) in arguments.into_iter().enumerate() {
            let argument = self.read_whole(argument)?;
            passed.push(if at < first_number {
                format!("({vector}){}", argument.bits().to(&WIDE))
            } else {
                argument.text
            });
        }
        let ty = match operation {
            "cvtsi128_si64" | "extract_epi64" => LONG,
            "extract_epi16" => Type::unsigned(2),
            _ if regex!(r"^(cvtsi128|extract|movemask)").is_match(operation) => INT,
            _ => WIDE,
        };
        Ok(Some(Value::computed(
            format!("_mm_{operation}({})", passed.join(", ")),
            ty,
        )))
    }
}
