use std::str::FromStr;

use onus_core::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SpiffeId(String);

const SCHEME: &str = "spiffe://";

impl SpiffeId {
    pub fn trust_domain(&self) -> &str {
        self.0[SCHEME.len()..].split('/').next().unwrap_or_default()
    }
}

impl FromStr for SpiffeId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_segment = |part: &str| {
            !part.is_empty()
                && part
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        let mut parts = text.strip_prefix(SCHEME).unwrap_or_default().split('/');
        let is_domain = |domain: &str| {
            is_segment(domain)
                && domain.len() <= 255
                && !domain.contains(|letter: char| letter.is_ascii_uppercase())
        };
        if text.len() <= 2048
            && parts.next().is_some_and(is_domain)
            && parts.all(|part| is_segment(part) && part != "." && part != "..")
        {
            return Ok(Self(text.to_owned()));
        }
        Err(Error::usage(format!(
            "`{}` is not a SPIFFE ID",
            onus_core::text::clip(text, 100)
        )))
    }
}

impl std::fmt::Display for SpiffeId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

onus_core::serde_as_text!(SpiffeId);

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_standards_ids_are_read() {
        let read = |text: &str| {
            text.parse::<super::SpiffeId>()
                .map(|id| id.trust_domain().to_owned())
                .ok()
        };
        assert_eq!(
            read("spiffe://a-b.example/Ns/x_1").as_deref(),
            Some("a-b.example")
        );
        for bad in [
            "spiffe://",
            "spiffe://A/x",
            "spiffe://a/",
            "spiffe://a//x",
            "spiffe://a/..",
            "spiffe://a:1",
            "spiffe://u@a",
            "spiffe://a/x?q",
            "spiffe://a/%41",
            "https://a",
        ] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
