//! Workgroup memory and buffers, with every access checked.

use super::fault::{Access, AccessKind, Fault};
use super::program::{Address, Program, Space};
use super::races::{Circumstances, Histories, Ordering};

/// What the shader's own runtime makes safe, and the shader relies on.
#[derive(Clone, Copy, Default)]
pub struct Allowances {
    /// A read out of bounds gives zero.
    pub robust_reads: bool,
    /// Workgroup memory starts as zeros.
    pub zeroed_memory: bool,
    /// A subgroup's threads need no barrier between them.
    pub lockstep_subgroups: bool,
}

pub struct Memory<'a> {
    program: &'a Program,
    allowances: Allowances,
    pub ordering: Ordering,
    /// The caller's buffers, and then one for each variable in workgroup memory.
    regions: Vec<Region<'a>>,
    /// For each variable.
    region_of: Vec<usize>,
}

struct Region<'a> {
    bytes: Bytes<'a>,
    /// None where nothing can write.
    histories: Option<Histories>,
}

enum Bytes<'a> {
    Buffer(&'a mut [u8]),
    Workgroup(Vec<u8>),
}

impl Region<'_> {
    fn bytes(&mut self) -> &mut [u8] {
        match &mut self.bytes {
            Bytes::Buffer(bytes) => bytes,
            Bytes::Workgroup(bytes) => bytes,
        }
    }
}

impl<'a> Memory<'a> {
    pub fn new(
        program: &'a Program,
        allowances: Allowances,
        buffers: &'a mut [Vec<u8>],
        buffer_for: impl Fn(Space) -> usize,
    ) -> Self {
        let mut regions =
            Vec::from_iter(buffers.iter_mut().map(|buffer| Region { bytes: Bytes::Buffer(buffer), histories: None }));
        let mut region_of = Vec::new();
        for variable in &program.variables {
            if let Space::Workgroup { bytes } = variable.space {
                region_of.push(regions.len());
                regions.push(Region { bytes: Bytes::Workgroup(vec![0; bytes]), histories: Some(Histories::default()) });
                continue;
            }
            let region = buffer_for(variable.space);
            region_of.push(region);
            if let Space::Buffer { is_writable: true, .. } = variable.space {
                regions[region].histories = Some(Histories::default());
            }
        }
        let ordering = Ordering::new(program.threads(), program.subgroup_size, allowances.lockstep_subgroups);
        Self { program, allowances, ordering, regions, region_of }
    }

    pub fn start_workgroup(&mut self) {
        self.ordering.start_workgroup();
        for region in &mut self.regions {
            if let Bytes::Workgroup(bytes) = &mut region.bytes {
                bytes.fill(0);
            }
        }
    }

    pub fn size_of(&mut self, variable: usize) -> usize {
        self.regions[self.region_of[variable]].bytes().len()
    }

    /// Returns the scalar, and replaces it with what `change` makes of it, if anything.
    #[inline]
    pub fn access(
        &mut self,
        address: &Address,
        offset: u64,
        thread: u32,
        kind: AccessKind,
        change: impl FnOnce(u64) -> Option<u64>,
    ) -> Result<u64, Fault> {
        let Address { variable, place, .. } = *address;
        let region = &mut self.regions[self.region_of[variable]];
        let start = usize::try_from(offset + address.fixed as u64).unwrap_or(usize::MAX / 2);
        let Some(bytes) = region.bytes().get_mut(start..start + address.bytes) else {
            let is_write = kind != AccessKind::Read;
            let is_allowed = !is_write && self.allowances.robust_reads;
            return if is_allowed {
                Ok(0)
            } else {
                Err(Fault::OutOfBounds { variable: Some(variable), is_write, place })
            };
        };
        let old = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let new = change(old);
        if let Some(new) = new {
            bytes.copy_from_slice(&new.to_le_bytes()[..address.bytes]);
        }

        let is_buffer = matches!(region.bytes, Bytes::Buffer(_));
        let Some(histories) = &mut region.histories else { return Ok(old) };
        let (history, ordering) = (histories.at(start), &self.ordering);
        let mut access = Access { thread, kind, place, time: ordering.now };
        if !is_buffer && kind != AccessKind::Write && !history.is_written(ordering) && !self.allowances.zeroed_memory {
            return Err(Fault::ReadOfUnwritten { variable, read: access });
        }
        // Atomics in a buffer are how workgroups meet. In workgroup memory, a load or a store that meets an update has lost
        // its barrier.
        if address.is_atomic && (is_buffer || kind == AccessKind::Read && self.program.has_compare_exchange) {
            access.kind = AccessKind::Update;
        }
        let threads = self.program.threads() as u32;
        match history.add(access, &Circumstances { ordering, is_buffer, threads, changes_nothing: new == Some(old) }) {
            Ok(()) => Ok(old),
            Err(earlier) => {
                let is_across_workgroups = earlier.time <= ordering.workgroup_start;
                Err(Fault::Race { variable, earlier, later: access, is_across_workgroups })
            }
        }
    }
}
