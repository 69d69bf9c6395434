//! Bytes that can be read at any offset, and reading them in order.

use std::fmt::Debug;
use std::io::{self, Read};
use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::base::handle::Handle;

const LEAST_FETCH: u64 = 1024;
const MOST_FETCH: u64 = 32 << 20;

/// Bytes of a fixed length that can be read at any offset, from any thread.
pub trait ReadAt: Debug + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// The length when it was opened.
    fn bytes(&self) -> u64;

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// If it is a file on this machine.
    fn handle(&self) -> Option<&Handle> {
        None
    }

    /// A hint that these bytes will be read soon.
    fn prefetch(&self, _offset: u64, _bytes: u64) {}

    /// Whether it has been written to since it was opened.
    fn has_changed(&self) -> io::Result<bool> {
        Ok(false)
    }

    /// Whether its name now leads to another file.
    fn is_replaced(&self) -> io::Result<bool> {
        Ok(false)
    }
}

/// A reader that can be told how much more will be read.
pub trait ReadAhead: Read {
    /// At least so many bytes are still to come.
    fn expect(&mut self, _bytes: u64) {}
}

impl ReadAhead for &[u8] {}

/// It fetches up to twice as far as it knows that it will read. So a header on a server takes few requests, and no more than
/// twice its own bytes.
pub struct Sequential<'a> {
    contents: &'a dyn ReadAt,
    buffer: io::Cursor<Vec<u8>>,
    /// Of the contents, where the buffer ends and how far they are known to be needed.
    fetched: u64,
    needed: u64,
}

impl<'a> Sequential<'a> {
    pub fn new(contents: &'a dyn ReadAt) -> Self {
        Self { contents, buffer: io::Cursor::default(), fetched: 0, needed: 0 }
    }

    fn buffered(&self) -> u64 {
        self.buffer.get_ref().len() as u64 - self.buffer.position()
    }
}

impl Read for Sequential<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.buffered() == 0 {
            self.expect(out.len() as u64);
            let end = self.needed.saturating_mul(2).max(LEAST_FETCH).min(self.contents.bytes());
            self.buffer.get_mut().resize((end - self.fetched).min(MOST_FETCH) as usize, 0);
            self.buffer.set_position(0);
            self.contents.read_exact_at(self.buffer.get_mut(), self.fetched)?;
            self.fetched += self.buffered();
        }
        self.buffer.read(out)
    }
}

impl ReadAhead for Sequential<'_> {
    fn expect(&mut self, bytes: u64) {
        self.needed = self.needed.max((self.fetched - self.buffered()).saturating_add(bytes));
    }
}
