//! transformers' `tojson`, which is Python's `json.dumps`. Jinja's own escapes for HTML, and spaces its output otherwise.

use std::io::{self, Write};

use minijinja::value::{Kwargs, Value};
use minijinja::{Error, ErrorKind};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// No template indents by more, and a huge one would only take memory.
const MOST_INDENT: usize = 64;

struct Python {
    is_ascii: bool,
    indent: Option<usize>,
    /// Between items, and after a key.
    separators: [String; 2],
    depth: usize,
    has_items: bool,
}

pub fn tojson(value: &Value, ensure_ascii: Option<bool>, arguments: Kwargs) -> Result<String, Error> {
    let invalid = |cause: serde_json::Error| Error::new(ErrorKind::InvalidOperation, cause.to_string());
    let indent = arguments.get::<Option<usize>>("indent")?.map(|indent| indent.min(MOST_INDENT));
    let usual = [if indent.is_some() { "," } else { ", " }, ": "].map(String::from);
    let separators = arguments.get::<Option<Vec<String>>>("separators")?.and_then(|both| both.try_into().ok());
    let is_ascii = ensure_ascii.or(arguments.get("ensure_ascii")?).unwrap_or(false);
    let mut json = serde_json::to_value(value).map_err(invalid)?;
    if arguments.get::<Option<bool>>("sort_keys")? == Some(true) {
        json.sort_all_objects();
    }
    arguments.assert_all_used()?;
    let formatter = Python { is_ascii, indent, separators: separators.unwrap_or(usual), depth: 0, has_items: false };
    let mut bytes = Vec::new();
    json.serialize(&mut Serializer::with_formatter(&mut bytes, formatter)).map_err(invalid)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

impl Python {
    fn open<W: Write + ?Sized>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        (self.depth, self.has_items) = (self.depth + 1, false);
        out.write_all(bracket)
    }

    fn start_item<W: Write + ?Sized>(&mut self, out: &mut W, is_first: bool) -> io::Result<()> {
        if !is_first {
            out.write_all(self.separators[0].as_bytes())?;
        }
        self.has_items = true;
        self.break_line(out)
    }

    fn close<W: Write + ?Sized>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        // What has just been closed is an item of what holds it.
        if std::mem::replace(&mut self.has_items, true) {
            self.break_line(out)?;
        }
        out.write_all(bracket)
    }

    fn break_line<W: Write + ?Sized>(&self, out: &mut W) -> io::Result<()> {
        self.indent.map_or(Ok(()), |indent| write!(out, "\n{}", " ".repeat(indent * self.depth)))
    }
}

impl Formatter for Python {
    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"[")
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, is_first: bool) -> io::Result<()> {
        self.start_item(out, is_first)
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"{")
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, is_first: bool) -> io::Result<()> {
        self.start_item(out, is_first)
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(self.separators[1].as_bytes())
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }

    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        if !self.is_ascii {
            return out.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => out.write_all(&[byte]),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }
}
