//! A report as a value. Every string in it is plain text; a renderer escapes it for its medium.

use crate::Outcome;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Block {
    Heading {
        level: u8,
        text: String,
    },
    Paragraph(String),
    /// One judged thing: its status word, what it is, and lines of detail.
    Verdict {
        outcome: Outcome,
        word: String,
        title: String,
        details: Vec<String>,
    },
    Fields(Vec<(String, String)>),
    Table {
        head: Vec<String>,
        rows: Vec<Vec<String>>,
    },
    List(Vec<String>),
    Code(String),
}

impl Block {
    pub fn outcome(&self) -> Option<Outcome> {
        if let Self::Verdict { outcome, .. } = self { Some(*outcome) } else { None }
    }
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
        self.with(Block::Heading { level, text: text.into() })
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
        self.with(Block::Verdict { outcome, word: word.to_string(), title: title.into(), details })
    }

    /// Fields with no value are left out.
    pub fn fields<'a>(&mut self, fields: impl IntoIterator<Item = (&'a str, String)>) -> &mut Self {
        let filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
        self.with(Block::Fields(filled.map(|(name, value)| (name.to_owned(), value)).collect()))
    }

    pub fn table<const N: usize>(&mut self, head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> &mut Self {
        let rows: Vec<_> = rows.into_iter().map(Vec::from).collect();
        if rows.is_empty() {
            return self.paragraph("None.");
        }
        self.with(Block::Table { head: head.map(str::to_owned).into(), rows })
    }

    pub fn list(&mut self, items: impl IntoIterator<Item = String>) -> &mut Self {
        let items: Vec<_> = items.into_iter().collect();
        if items.is_empty() { self } else { self.with(Block::List(items)) }
    }

    pub fn code(&mut self, text: impl Into<String>) -> &mut Self {
        self.with(Block::Code(text.into()))
    }

    /// With a heading, unless it is empty.
    #[must_use]
    pub fn under(mut self, heading: &str) -> Self {
        self.0.splice(0..0, (!self.0.is_empty()).then(|| Block::Heading { level: 2, text: heading.to_owned() }));
        self
    }

    pub fn append(&mut self, other: Self) -> &mut Self {
        self.0.extend(other.0);
        self
    }
}

/// One job's part of the report on a whole ledger.
#[derive(Debug, Clone)]
pub struct Section {
    /// Its key in the JSON.
    pub name: &'static str,
    pub json: crate::json::Value,
    pub document: Document,
}

impl Section {
    /// The worst of the verdicts that it shows; `None` where it shows none.
    pub fn outcome(&self) -> Option<Outcome> {
        self.document.0.iter().filter_map(Block::outcome).max()
    }
}
