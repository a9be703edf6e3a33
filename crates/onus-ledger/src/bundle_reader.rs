//! Cuts a bundle into its values as it streams by, so that memory does not grow with the file.

use std::io::Read;

use onus_core::{Code, Error, Result, json};

/// The largest single record or revision.
const MOST_VALUE_BYTES: usize = 64 << 20;
/// UTF-16, as PowerShell writes it, is decoded whole.
const MOST_UTF16_BYTES: u64 = 64 << 20;
const CHUNK: usize = 1 << 18;

pub struct Reader<R> {
    source: R,
    buffer: Vec<u8>,
    at: usize,
    dropped: usize,
}

impl<R: Read> Reader<R> {
    pub fn new(source: R) -> Result<Self> {
        let mut reader = Self {
            source,
            buffer: Vec::new(),
            at: 0,
            dropped: 0,
        };
        reader.fill()?;
        if reader.buffer.starts_with(b"\xef\xbb\xbf") {
            reader.at = 3;
        } else if reader.buffer.iter().take(4).any(|&byte| byte == 0) {
            reader
                .source
                .by_ref()
                .take(MOST_UTF16_BYTES)
                .read_to_end(&mut reader.buffer)?;
            if reader.buffer.len() as u64 > MOST_UTF16_BYTES {
                let message = format!(
                    "it is not UTF-8, and larger than the limit of {} MiB",
                    MOST_UTF16_BYTES >> 20
                );
                return Err(Error::refused(Code::TooLarge, message)
                    .hint("save a bundle with `onus export -o FILE`"));
            }
            reader.buffer = onus_core::text::decode(&reader.buffer)?.into_bytes();
        }
        Ok(reader)
    }

    /// Reads more, and keeps what is not yet consumed. Returns false at the end.
    fn fill(&mut self) -> Result<bool> {
        self.buffer.drain(..self.at);
        self.dropped += std::mem::take(&mut self.at);
        // Doubling keeps the rescanning of one long value linear.
        let wanted = CHUNK.max(self.buffer.len());
        self.buffer.reserve(wanted);
        let read = self
            .source
            .by_ref()
            .take(wanted as u64)
            .read_to_end(&mut self.buffer);
        Ok(read.map_err(|error| Error::unreadable(error.to_string()))? > 0)
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.buffer.get(self.at).copied() {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                Some(byte) => return Ok(Some(byte)),
                None if self.fill()? => {}
                None => return Ok(None),
            }
        }
    }

    fn eat(&mut self, byte: u8) -> Result<bool> {
        let found = self.peek()? == Some(byte);
        self.at += usize::from(found);
        Ok(found)
    }

    fn expected(&self, what: &str) -> Error {
        Error::unreadable(format!(
            "not valid JSON: expected {what} at byte {}",
            self.dropped + self.at
        ))
    }

    /// The bytes of the next value, which are not yet known to be valid.
    pub fn value(&mut self) -> Result<&[u8]> {
        self.peek()?;
        loop {
            if let Some(length) = json::text::value_length(&self.buffer[self.at..]) {
                self.at += length;
                return Ok(&self.buffer[self.at - length..self.at]);
            }
            if self.buffer.len() - self.at > MOST_VALUE_BYTES {
                return Err(Error::refused(
                    Code::TooLarge,
                    format!("one value is larger than {} MiB", MOST_VALUE_BYTES >> 20),
                ));
            }
            if !self.fill()? {
                return Err(self.expected("a whole value").hint("the file is cut short"));
            }
        }
    }

    fn sequence(
        &mut self,
        open: u8,
        close: u8,
        mut each: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if !self.eat(open)? {
            let found: json::Value = json::parse(self.value()?)?;
            let wanted = if open == b'[' { "a list" } else { "an object" };
            return Err(Error::refused(
                Code::InvalidShape,
                format!(
                    "expected {wanted}, found {}",
                    onus_core::text::clip(&found.to_string(), 40)
                ),
            ));
        }
        if self.eat(close)? {
            return Ok(());
        }
        loop {
            each(self)?;
            if self.eat(close)? {
                return Ok(());
            }
            if !self.eat(b',')? {
                return Err(self.expected(&format!("`,` or `{}`", char::from(close))));
            }
        }
    }

    pub fn items(&mut self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut position = 0;
        self.sequence(b'[', b']', |reader| {
            position += 1;
            reader
                .value()
                .and_then(&mut each)
                .map_err(|error| error.at(format!("item {position}")))
        })
    }

    pub fn list<T: serde::de::DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.items(|bytes| json::parse(bytes).map(|item| items.push(item)))?;
        Ok(items)
    }

    /// Reads the whole file as one object. `each` must consume the value of the key that it is given.
    pub fn members(&mut self, mut each: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.sequence(b'{', b'}', |reader| {
            if reader.peek()? != Some(b'"') {
                return Err(reader.expected("a key"));
            }
            let key: String = json::parse(reader.value()?)?;
            if !reader.eat(b':')? {
                return Err(reader.expected("`:`"));
            }
            each(reader, &key).map_err(|error| error.at(onus_core::text::clip(&key, 40)))
        })?;
        self.peek()?
            .map_or(Ok(()), |_| Err(self.expected("the end of the file")))
    }
}
