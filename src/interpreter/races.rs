//! Which accesses barriers have ordered, and the accesses to each scalar that a later one could race with.

use naga::Barrier;

use super::fault::{Access, AccessKind};

const PAGE_SCALARS: usize = 64;

/// The times up to which accesses are over.
pub struct Ordering {
    pub now: u64,
    pub workgroup_start: u64,
    workgroup_barrier: u64,
    /// Of any scope. Front ends split a barrier for buffers into two statements, so any is taken to order those.
    any_barrier: u64,
    subgroup_barriers: Vec<u64>,
    subgroup_size: u32,
    /// Whether a subgroup's threads are taken to finish each instruction before any starts the next.
    is_lockstep: bool,
}

/// Of one scalar.
#[derive(Clone, Copy, Default)]
pub struct History {
    write: Access,
    /// How many threads wrote that same value with no barrier between them, which does no harm.
    writers: u32,
    reads: Pair,
    updates: Pair,
}

/// The latest access of a kind, and an earlier one by another thread: of another subgroup, if there is such a one.
#[derive(Clone, Copy, Default)]
struct Pair([Access; 2]);

/// The histories of a variable's or a buffer's scalars, kept only where they are touched.
#[derive(Default)]
pub struct Histories([Vec<Option<Box<[History; PAGE_SCALARS]>>>; 4]);

impl Ordering {
    pub fn new(threads: usize, subgroup_size: u32, is_lockstep: bool) -> Self {
        let subgroup_barriers = vec![0; threads.div_ceil(subgroup_size as usize)];
        let (now, workgroup_start, workgroup_barrier, any_barrier) = (0, 0, 0, 0);
        Self { now, workgroup_start, workgroup_barrier, any_barrier, subgroup_barriers, subgroup_size, is_lockstep }
    }

    pub fn start_workgroup(&mut self) {
        (self.workgroup_start, self.workgroup_barrier) = (self.now, self.now);
    }

    pub fn pass_workgroup_barrier(&mut self, scope: Barrier) {
        self.any_barrier = self.now;
        if scope.contains(Barrier::WORK_GROUP) {
            self.workgroup_barrier = self.now;
        }
    }

    pub fn pass_subgroup_barrier(&mut self, threads: &[u32]) {
        for thread in threads {
            self.subgroup_barriers[(thread / self.subgroup_size) as usize] = self.now;
        }
    }

    fn share_subgroup(&self, a: u32, b: u32) -> bool {
        a ^ b < self.subgroup_size
    }

    /// Whether `earlier`, if it is an access at all, could still be under way for `thread`.
    fn is_concurrent(&self, earlier: &Access, thread: u32, is_buffer: bool) -> bool {
        if earlier.time <= self.workgroup_start {
            // Workgroups share buffers, and nothing orders one after another.
            return is_buffer && earlier.time > 0;
        }
        let barrier = if is_buffer { self.any_barrier } else { self.workgroup_barrier };
        if earlier.thread == thread || earlier.time <= barrier {
            return false;
        }
        let subgroup_barrier = if self.is_lockstep {
            self.now - 1
        } else {
            self.subgroup_barriers[(thread / self.subgroup_size) as usize]
        };
        !self.share_subgroup(earlier.thread, thread) || earlier.time > subgroup_barrier
    }
}

impl Histories {
    /// Of the scalar that starts at this byte.
    pub fn at(&mut self, byte: usize) -> &mut History {
        // Most scalars are words, so those get pages of their own.
        let (pages, word) = (&mut self.0[byte % 4], byte / 4);
        if pages.len() <= word / PAGE_SCALARS {
            pages.resize_with(word / PAGE_SCALARS + 1, || None);
        }
        let page = pages[word / PAGE_SCALARS].get_or_insert_with(|| Box::new([History::default(); PAGE_SCALARS]));
        &mut page[word % PAGE_SCALARS]
    }
}

/// What decides whether an access races.
pub struct Circumstances<'a> {
    pub ordering: &'a Ordering,
    pub is_buffer: bool,
    pub threads: u32,
    /// For a write, whether the scalar has that value already.
    pub changes_nothing: bool,
}

impl History {
    pub fn is_written(&self, ordering: &Ordering) -> bool {
        self.write.time > ordering.workgroup_start
    }

    /// Notes an access, or returns one that it races with.
    pub fn add(&mut self, access: Access, circumstances: &Circumstances<'_>) -> Result<(), Access> {
        let Circumstances { ordering, is_buffer, threads, changes_nothing } = *circumstances;
        let is_concurrent = |earlier: &Access| ordering.is_concurrent(earlier, access.thread, is_buffer);
        let check = |pair: &Pair| pair.0.into_iter().find(is_concurrent).map_or(Ok(()), Err);

        let meets_write = is_concurrent(&self.write);
        let is_harmless = match access.kind {
            AccessKind::Write => changes_nothing,
            // Every thread has written it, so each reads what it wrote itself.
            AccessKind::Read => !is_buffer && self.writers >= threads,
            AccessKind::Update => false,
        };
        if meets_write && !is_harmless {
            return Err(self.write);
        }
        match access.kind {
            AccessKind::Read => {
                check(&self.updates)?;
                self.reads.add(access, circumstances);
            }
            AccessKind::Update => {
                check(&self.reads)?;
                self.updates.add(access, circumstances);
            }
            AccessKind::Write => {
                check(&self.reads)?;
                check(&self.updates)?;
                self.writers = if meets_write && self.write.time == access.time { self.writers + 1 } else { 1 };
                self.write = access;
            }
        }
        Ok(())
    }
}

impl Pair {
    fn add(&mut self, access: Access, Circumstances { ordering, is_buffer, .. }: &Circumstances<'_>) {
        let [latest, other] = &mut self.0;
        let is_live = |earlier: &Access| ordering.is_concurrent(earlier, access.thread, *is_buffer);
        let is_elsewhere =
            other.time <= ordering.workgroup_start || !ordering.share_subgroup(other.thread, access.thread);
        let keeps_other = is_live(other) && is_elsewhere;
        if !keeps_other && (latest.thread != access.thread || is_live(latest)) {
            *other = *latest;
        }
        *latest = access;
    }
}
