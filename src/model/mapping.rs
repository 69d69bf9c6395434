//! Parts of files that are mapped into memory, and which file an address belongs to.

use std::collections::BTreeMap;
use std::io;
use std::ops::Deref;
use std::sync::Mutex;

use memmap2::{Mmap, MmapOptions};

use crate::base::handle::Handle;
use crate::base::lock::locked;

/// By first address: the length, and what to say if the file can no longer fill it.
static MAPPED: Mutex<BTreeMap<usize, (usize, String)>> = Mutex::new(BTreeMap::new());

pub struct Mapping(Mmap);

impl Mapping {
    pub(super) fn new(handle: &Handle, offset: u64, bytes: usize, fault_message: String) -> io::Result<Self> {
        let file = handle.file()?;
        // A private map, since some FUSE file systems refuse a shared one.
        // SAFETY: another process may write to the file, but any bytes are valid blocks, and each job checks at its end that
        // its inputs are unchanged. If the file shrinks, the read raises SIGBUS, which the command line turns into an error.
        #[expect(unsafe_code)]
        let map = unsafe { MmapOptions::new().offset(offset).len(bytes).map_copy_read_only(&*file) }?;
        locked(&MAPPED).insert(map.as_ptr().addr(), (bytes, fault_message));
        Ok(Self(map))
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        locked(&MAPPED).remove(&self.0.as_ptr().addr());
    }
}

/// Calls `report` with the message for the file that is mapped at `address`, if one is.
///
/// A handler of SIGBUS may call this. It allocates nothing, and no thread reads a mapping while it holds the lock.
#[cfg(unix)]
pub fn explain_fault(address: usize, report: impl FnOnce(&str)) {
    if let Some((start, (bytes, message))) = locked(&MAPPED).range(..=address).next_back()
        && address - start < *bytes
    {
        report(message);
    }
}
