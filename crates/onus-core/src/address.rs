//! The one reader of addresses and offsets, as people and their tools write them.

/// A number whose base its spelling may leave open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Address {
    /// `0x10` or `10h`. It says nothing of the numbers beside it.
    Marked(u64),
    /// `00000010`, `1a2b` or `ram:1000`: hex as tools print it, which shows that the numbers beside it are hex too.
    Printed(u64),
    /// `10`, which is sixteen to a disassembler and ten to a spreadsheet.
    Bare { decimal: u64, hex: u64 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Radix {
    Decimal,
    Hex,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        // Ghidra may put the memory space first, and IDA the segment.
        let (has_space, text) = match text.split_once(':') {
            Some((space, rest))
                if space.starts_with(|c: char| c.is_ascii_alphabetic() || "._".contains(c)) =>
            {
                (true, rest)
            }
            _ => (false, text),
        };
        // WinDbg parts the halves of an address with a backtick.
        let lower = text.to_ascii_lowercase().replace(['_', '`', '\''], "");
        let marked = lower.strip_prefix("0x").or(lower
            .strip_suffix('h')
            .filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit())));
        let digits = marked.unwrap_or(&lower);
        if !text.starts_with(|c: char| c.is_ascii_hexdigit())
            || !digits.bytes().all(|byte| byte.is_ascii_hexdigit())
        {
            return None;
        }
        let is_padded = digits.len() > 1 && digits.starts_with('0');
        Some(
            match (
                u64::from_str_radix(digits, 16).ok(),
                digits.parse::<u64>().ok(),
            ) {
                (Some(hex), _) if marked.is_some() => Self::Marked(hex),
                (Some(hex), Some(decimal)) if !is_padded && !has_space => {
                    Self::Bare { decimal, hex }
                }
                (Some(hex), _) => Self::Printed(hex),
                // It has too many digits for hex.
                (None, Some(decimal)) if marked.is_none() => Self::Marked(decimal),
                (None, _) => return None,
            },
        )
    }

    /// `radix` decides only where the spelling does not.
    pub fn value(self, radix: Radix) -> u64 {
        match (self, radix) {
            (Self::Marked(value) | Self::Printed(value), _) => value,
            (Self::Bare { decimal, .. }, Radix::Decimal) => decimal,
            (Self::Bare { hex, .. }, Radix::Hex) => hex,
        }
    }

    /// The bases in which a column of numbers may be written. Where there are two, something else must settle it.
    pub fn radixes(column: impl IntoIterator<Item = Self>) -> &'static [Radix] {
        let mut is_open = false;
        for number in column {
            match number {
                Self::Printed(_) => return &[Radix::Hex],
                Self::Bare { decimal, hex } => is_open |= decimal != hex,
                Self::Marked(_) => {}
            }
        }
        if is_open {
            &[Radix::Decimal, Radix::Hex]
        } else {
            &[Radix::Hex]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_number_leaves_its_base_open() {
        for text in ["0x10", "0X1_0", "10h", " 010H "] {
            assert_eq!(Address::parse(text), Some(Address::Marked(16)), "{text}");
        }
        for text in [
            "00000010",
            "ram:10",
            ".text:0000000000000010",
            "00000000`00000010",
        ] {
            assert_eq!(Address::parse(text), Some(Address::Printed(16)), "{text}");
        }
        assert_eq!(Address::parse("1A"), Some(Address::Printed(26)));
        assert_eq!(
            Address::parse("10"),
            Some(Address::Bare {
                decimal: 10,
                hex: 16
            })
        );
        for text in [
            "",
            "0x",
            "-1",
            "+1",
            "main",
            "each",
            "_f",
            "A::f",
            "External[0009d78e]",
            "1.01E+05",
            "0001:0130",
        ] {
            assert_eq!(Address::parse(text), None, "{text}");
        }
    }

    #[test]
    fn one_printed_number_makes_its_column_hex() {
        let radixes = |column: &str| {
            Address::radixes(column.split(' ').map(|text| Address::parse(text).unwrap()))
        };
        assert_eq!(radixes("10 1c"), [Radix::Hex]);
        assert_eq!(radixes("10 0x1c"), [Radix::Decimal, Radix::Hex]);
    }
}
