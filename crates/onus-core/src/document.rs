//! A report as a value. Every string in it is plain text; a renderer escapes it for its medium.

use crate::verdict::{Outcome, Verdict};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Block {
    Heading {
        level: u8,
        text: String,
    },
    Paragraph(String),
    Verdict(Verdict),
    Fields(Vec<(String, String)>),
    Table {
        head: Vec<String>,
        rows: Vec<Vec<String>>,
    },
    List(Vec<String>),
    Code(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Document(pub Vec<Block>);

impl Document {
    pub fn saying(text: impl Into<String>) -> Self {
        Self(vec![Block::Paragraph(text.into())])
    }

    fn with(&mut self, block: Block) -> &mut Self {
        self.0.push(block);
        self
    }

    pub fn heading(&mut self, level: u8, text: impl Into<String>) -> &mut Self {
        self.with(Block::Heading {
            level,
            text: text.into(),
        })
    }

    pub fn paragraph(&mut self, text: impl Into<String>) -> &mut Self {
        self.with(Block::Paragraph(text.into()))
    }

    pub fn verdict(
        &mut self,
        outcome: Outcome,
        word: impl ToString,
        title: impl Into<String>,
        details: Vec<String>,
    ) -> &mut Self {
        self.with(Block::Verdict(
            Verdict::new(outcome, word, title).with_details(details),
        ))
    }

    pub fn verdicts<'a>(&mut self, verdicts: impl IntoIterator<Item = &'a Verdict>) -> &mut Self {
        self.0
            .extend(verdicts.into_iter().cloned().map(Block::Verdict));
        self
    }

    /// Fields with no value are left out.
    pub fn fields<'a>(&mut self, fields: impl IntoIterator<Item = (&'a str, String)>) -> &mut Self {
        let filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
        self.with(Block::Fields(
            filled
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        ))
    }

    pub fn table<const N: usize>(
        &mut self,
        head: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> &mut Self {
        let rows: Vec<_> = rows.into_iter().map(Vec::from).collect();
        if rows.is_empty() {
            return self.paragraph("None.");
        }
        self.with(Block::Table {
            head: head.map(str::to_owned).into(),
            rows,
        })
    }

    pub fn list(&mut self, items: impl IntoIterator<Item = String>) -> &mut Self {
        let items: Vec<_> = items.into_iter().collect();
        if items.is_empty() {
            self
        } else {
            self.with(Block::List(items))
        }
    }

    pub fn code(&mut self, text: impl Into<String>) -> &mut Self {
        self.with(Block::Code(text.into()))
    }

    /// With a heading, unless it is empty.
    #[must_use]
    pub fn under(mut self, heading: &str) -> Self {
        if !self.0.is_empty() {
            self.0.insert(
                0,
                Block::Heading {
                    level: 2,
                    text: heading.to_owned(),
                },
            );
        }
        self
    }

    pub fn append(&mut self, other: Self) -> &mut Self {
        self.0.extend(other.0);
        self
    }
}
