//! Adapts JSON for `serde_json`: it accepts what Python and editors write, and bounds what the parser has to hold.

use super::folder::refuse_git_lfs_pointer;
use anyhow::{Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use std::io::{self, BufRead, BufReader, Read};

/// The rest of a longer string is dropped. No name or setting that the tool uses comes near this.
const MAX_STRING_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 128;
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
/// A parsed value takes up to some hundred bytes.
const MAX_DOCUMENT_VALUES: usize = 200_000;

const UTF8_BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// Python writes these for floats that JSON has no number for. They are read as null.
const NON_FINITE: [&[u8]; 2] = [b"Infinity", b"NaN"];

/// Parses a whole document into memory.
pub fn read_document<T: DeserializeOwned>(file: impl Read) -> Result<T> {
    let mut bytes = Vec::new();
    file.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_DOCUMENT_BYTES, "it is over the limit of {MAX_DOCUMENT_BYTES} bytes");
    parse(adapt(&bytes[..], MAX_DOCUMENT_VALUES)?)
}

/// Parses an adapted document, and says so if it is not JSON at all.
pub fn parse<T: DeserializeOwned>(document: impl Read) -> Result<T> {
    serde_json::from_reader(document).map_err(|error| {
        if error.is_syntax() || error.is_eof() { anyhow!("it is not valid JSON: {error}") } else { error.into() }
    })
}

/// Prepares a document of any size for a visitor that does not keep its values.
pub fn stream(file: impl Read) -> Result<impl Read> {
    adapt(file, usize::MAX)
}

fn adapt(file: impl Read, max_values: usize) -> Result<impl Read> {
    let mut input = BufReader::new(file);
    let start = input.fill_buf()?;
    ensure!(
        !matches!(start, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [_, 0, ..] | [0, ..]),
        "it is UTF-16; save it as UTF-8"
    );
    refuse_git_lfs_pointer(start)?;
    if start.starts_with(UTF8_BYTE_ORDER_MARK) {
        input.consume(UTF8_BYTE_ORDER_MARK.len());
    }
    let filter = Filter { state: State::Outside, depth: 0, values: 0, max_values, output: Vec::new() };
    Ok(BufReader::new(Adapter { input, filter, delivered: 0 }))
}

#[derive(Clone, Copy)]
enum State {
    Outside,
    /// A minus sign is held back, since it may start `-Infinity`.
    AfterMinus,
    /// These bytes of a word in [`NON_FINITE`] are still to come.
    InNonFinite(&'static [u8]),
    InString(StringState),
}

#[derive(Clone, Copy, Default)]
struct StringState {
    len: usize,
    after_backslash: bool,
    /// The digits of a `\u` escape that are still to come.
    hex_digits: u8,
    is_cut: bool,
}

struct Filter {
    state: State,
    depth: usize,
    values: usize,
    max_values: usize,
    output: Vec<u8>,
}

impl Filter {
    fn push(&mut self, byte: u8) -> Result<(), String> {
        match self.state {
            State::InString(string) => self.push_in_string(byte, string),
            State::Outside => self.push_outside(byte)?,
            State::AfterMinus => {
                if byte != b'I' {
                    self.output.push(b'-');
                }
                self.state = State::Outside;
                self.push_outside(byte)?;
            }
            State::InNonFinite([last]) if byte == *last => {
                self.output.extend(b"null");
                self.state = State::Outside;
            }
            State::InNonFinite([next, rest @ ..]) if byte == *next => self.state = State::InNonFinite(rest),
            State::InNonFinite(_) => {
                // The parser refuses this byte, and says on which line it is.
                self.output.push(b'?');
                self.state = State::Outside;
            }
        }
        Ok(())
    }

    fn push_outside(&mut self, byte: u8) -> Result<(), String> {
        if let Some(word) = NON_FINITE.iter().find(|word| word[0] == byte) {
            self.state = State::InNonFinite(&word[1..]);
            return Ok(());
        }
        match byte {
            b'-' => {
                self.state = State::AfterMinus;
                return Ok(());
            }
            b'"' => self.state = State::InString(StringState::default()),
            b',' => self.values += 1,
            b'[' | b'{' => {
                self.values += 1;
                self.depth += 1;
            }
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.output.push(byte);
        if self.depth > MAX_DEPTH {
            return Err(format!("it nests deeper than the limit of {MAX_DEPTH}"));
        }
        if self.values > self.max_values {
            return Err(format!("it has more values than the limit of {}", self.max_values));
        }
        Ok(())
    }

    fn push_in_string(&mut self, byte: u8, mut string: StringState) {
        if byte == b'"' && !string.after_backslash {
            self.output.push(byte);
            self.state = State::Outside;
            return;
        }
        let continues_utf8 = byte & 0xC0 == 0x80;
        let starts_character = !string.after_backslash && string.hex_digits == 0 && !continues_utf8;
        string.is_cut |= starts_character && string.len >= MAX_STRING_BYTES;
        // Only invalid UTF-8 gets this far without the start of a character.
        string.is_cut |= string.len >= 2 * MAX_STRING_BYTES;
        if !string.is_cut {
            self.output.push(byte);
            string.len += 1;
        }
        string.hex_digits =
            if string.after_backslash && byte == b'u' { 4 } else { string.hex_digits.saturating_sub(1) };
        string.after_backslash = byte == b'\\' && !string.after_backslash;
        self.state = State::InString(string);
    }
}

struct Adapter<R> {
    input: BufReader<R>,
    filter: Filter,
    /// This many bytes of the filter's output have been read.
    delivered: usize,
}

impl<R: Read> Read for Adapter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.delivered == self.filter.output.len() {
            self.filter.output.clear();
            self.delivered = 0;
            let bytes = self.input.fill_buf()?;
            let len = bytes.len();
            if len == 0 {
                return Ok(0);
            }
            for &byte in bytes {
                self.filter.push(byte).map_err(io::Error::other)?;
            }
            self.input.consume(len);
        }
        let len = (&self.filter.output[self.delivered..]).read(buffer)?;
        self.delivered += len;
        Ok(len)
    }
}
