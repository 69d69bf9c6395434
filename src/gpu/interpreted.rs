//! Running a kernel in the interpreter, on the bytes that an adapter would be given.

use std::cell::{Cell, OnceCell};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use lru::LruCache;
use naga::back::pipeline_constants::process_overrides;

use super::compile::{Slot, validate};
use super::faults::Lowered;
use super::inputs::{self, OF_EACH_SET};
use super::kernel::{Kernel, Part, Resource};
use super::shader::Shader;
use super::{GpuError, resident};
use crate::base::lock::locked;
use crate::base::patience::{GaveUp, Patience};
use crate::interpreter::{Fault, Halt, Machine, Program};
use crate::ops::data::{Data, InputSet};
use crate::ops::layout::POISON;
use crate::ops::output::Output;
use crate::ops::{Limits, Problem};

/// Enough for the shaders of the cases that run at once, at each width.
const KEPT_PROGRAMS: NonZeroUsize = NonZeroUsize::new(48).unwrap();
/// A workgroup's loops are taken not to end after so many turns, and so many more for each product of the whole problem.
const LEAST_TURNS: u64 = 1 << 20;
const TURNS_PER_PRODUCT: u64 = 8;
/// Of a kernel with a dispatch for each token, so many of the first and of the last are sampled, and the first of each shader.
const SAMPLED_PASSES: usize = 2;

/// A shader, which keeps its address its own, and that shader lowered or what keeps it from that.
type Kept = (Arc<Shader>, Result<Arc<Lowered>, String>);

/// The index of the buffer at a slot of the shader's text or, for none, of the push constants.
type BufferFor<'a> = &'a dyn Fn(Option<Slot>) -> usize;

pub struct Interpreter {
    /// By the shader's address and the width of a subgroup.
    programs: Mutex<LruCache<(usize, u32), Kept>>,
    patience: Patience,
}

/// In the interpreter's units of work, which are about nanoseconds.
#[derive(Clone, Copy)]
pub struct Limit {
    /// For the workgroups at the corners of each grid.
    pub sample: u64,
    /// For whole sets of inputs, of which as many are run as fit.
    pub whole: u64,
}

#[derive(Default)]
pub struct Interpretation {
    /// The results of the sets that were run whole, and any fault.
    pub output: Output,
    /// Whether that fault could hang a GPU.
    pub may_hang: bool,
    pub has_endless_loop: bool,
    /// Whether every workgroup of the sample came to its end.
    pub is_sampled: bool,
    /// Of any one workgroup's loops.
    pub most_turns: u64,
    /// What the shader uses that cannot be interpreted.
    pub unsupported: Option<String>,
}

/// Why a run ended before its last workgroup.
enum End {
    /// It is noted in the interpretation.
    Noted,
    OutOfWork,
    Error(GpuError),
}

/// One case, or one dispatch, at one width.
struct Session<'a> {
    interpreter: &'a Interpreter,
    subgroup_size: u32,
    turn_limit: u64,
    started: Instant,
    work_left: u64,
    found: Interpretation,
}

/// The rows of a problem that fit one binding.
struct Slice {
    rows: Range<usize>,
    part: Part,
    /// The bytes of each binding of weights, once it has been run.
    weights: OnceCell<Vec<Vec<u8>>>,
}

impl From<GpuError> for End {
    fn from(error: GpuError) -> Self {
        Self::Error(error)
    }
}

impl Interpreter {
    pub fn new(patience: Patience) -> Self {
        Self { programs: Mutex::new(LruCache::new(KEPT_PROGRAMS)), patience }
    }

    /// Lets go of the shaders that it has run, and so of their pipelines.
    pub fn forget(&self) {
        locked(&self.programs).clear();
    }

    pub fn run(
        &self,
        (kernel, limits): (&dyn Kernel, Limits),
        (problem, data): (&Problem, &Data),
        subgroup_size: u32,
        limit: Limit,
    ) -> Result<Interpretation, GpuError> {
        let parts = resident::split(limits, problem, kernel.conventions())?;
        let slices =
            Vec::from_iter(parts.into_iter().map(|(rows, part)| Slice { rows, part, weights: OnceCell::new() }));
        let mut session = self.session(subgroup_size, problem.work() as u64, limit.sample);
        let ended = session.run_case(&slices, kernel, problem, data, limit.whole);
        session.finish(ended)
    }

    /// The corners of one dispatch. `buffers` are those of group 0, in order.
    pub(super) fn sample(
        &self,
        shader: &Arc<Shader>,
        (grid, subgroup_size): ([u32; 3], u32),
        buffers: &mut [Vec<u8>],
    ) -> Result<Interpretation, GpuError> {
        let mut session = self.session(subgroup_size, 0, u64::MAX);
        let buffer_for = |slot: Option<Slot>| slot.map_or(0, |slot| slot.binding as usize);
        let ended = session.dispatch(shader, grid, (buffers, &buffer_for), &mut corners(grid).into_iter());
        session.finish(ended.map(drop))
    }

    fn session(&self, subgroup_size: u32, products: u64, work_left: u64) -> Session<'_> {
        let (turn_limit, started) = (LEAST_TURNS + TURNS_PER_PRODUCT * products, Instant::now());
        Session { interpreter: self, subgroup_size, turn_limit, started, work_left, found: Interpretation::default() }
    }

    fn lowered(&self, shader: &Arc<Shader>, subgroup_size: u32) -> Result<Result<Arc<Lowered>, String>, GpuError> {
        let key = (Arc::as_ptr(shader).addr(), subgroup_size);
        if let Some((_, lowered)) = locked(&self.programs).get(&key) {
            return Ok(lowered.clone());
        }
        let lowered = lower(shader, subgroup_size)?.map(Arc::new);
        locked(&self.programs).put(key, (Arc::clone(shader), lowered.clone()));
        Ok(lowered)
    }
}

fn lower(shader: &Shader, subgroup_size: u32) -> Result<Result<Lowered, String>, GpuError> {
    let module = shader.module()?;
    let info = validate(&module.naga).map_err(|error| GpuError::Compile(error.to_string()))?;
    let (constants, entry) = (shader.constants.iter().cloned().collect(), (naga::ShaderStage::Compute, &*module.entry));
    let (naga, info) = process_overrides(&module.naga, &info, Some(entry), &constants)
        .map_err(|error| GpuError::Compile(error.to_string()))?;
    let entry = naga.entry_points.iter().position(|found| (found.stage, &*found.name) == entry).expect("it is kept");
    let program = Program::new(&naga, &info, entry, subgroup_size);
    Ok(program.map(|program| Lowered { program, lines: module.lines.clone(), slots: module.declared_slots() }))
}

/// The first workgroup, and the last along the first axis, the first two and all three.
fn corners(grid: [u32; 3]) -> Vec<[u32; 3]> {
    if grid.contains(&0) {
        return Vec::new();
    }
    let [x, y, z] = grid.map(|count| count - 1);
    let mut corners = vec![[0, 0, 0], [x, 0, 0], [x, y, 0], [x, y, z]];
    corners.dedup();
    corners
}

impl Session<'_> {
    fn finish(self, ended: Result<(), End>) -> Result<Interpretation, GpuError> {
        if let Err(End::Error(error)) = ended { Err(error) } else { Ok(self.found) }
    }

    fn run_case(
        &mut self,
        slices: &[Slice],
        kernel: &dyn Kernel,
        problem: &Problem,
        data: &Data,
        work_for_whole: u64,
    ) -> Result<(), End> {
        // The last slice is the ragged one.
        let last = &slices[slices.len() - 1];
        let work_per_set = self.run_slice(last, kernel, data, &data.sets[0], true)?.0;
        let work_per_set = work_per_set.saturating_mul((problem.rows / last.rows.len()) as u64).max(1);
        self.found.is_sampled = true;

        // The sample is no exact measure of the rest.
        self.work_left = work_for_whole.saturating_mul(2);
        for (index, set) in data.sets.iter().enumerate().take((work_for_whole / work_per_set) as usize) {
            let outputs = slices.iter().map(|slice| Ok(self.run_slice(slice, kernel, data, set, false)?.1));
            for (slice, words) in slices.iter().zip(outputs.collect::<Result<Vec<_>, End>>()?) {
                self.found.output.add(problem, index, &slice.rows, &words);
            }
        }
        Ok(())
    }

    /// Returns the work that all its workgroups take, and its output.
    fn run_slice(
        &mut self,
        Slice { rows, part, weights }: &Slice,
        kernel: &dyn Kernel,
        data: &Data,
        set: &InputSet,
        is_sample: bool,
    ) -> Result<(u64, Vec<u32>), End> {
        let output = inputs::with_guards(Output::blank(&part.problem, &data.weights));
        let conventions = kernel.conventions();
        let passes = kernel.passes(&Part { length: inputs::length(conventions, set)?, ..*part })?;
        let of_set = inputs::of_set(part, conventions, passes.iter().any(|pass| pass.binds(Resource::Mask)), set);
        let weights = match weights.get() {
            Some(weights) => weights,
            None => {
                let contents = resident::contents(kernel, part, rows, &data.weights)?;
                weights.get_or_init(|| contents)
            }
        };
        // A sample leaves most of what an earlier pass would write as it was, and poison there would be taken for an index.
        let unwritten = if is_sample { 0 } else { POISON };
        let scratch = inputs::scratch_bytes(passes.iter()).into_iter().map(|bytes| vec![unwritten; bytes]);
        let mut all = vec![
            (Resource::Params, Vec::new()),
            (Resource::Output, bytemuck::cast_slice(&output).to_vec()),
            (Resource::Codebook, inputs::codebook(part.problem.format)),
        ];
        all.extend(OF_EACH_SET.into_iter().zip(of_set));
        all.extend((0..).map(Resource::Scratch).zip(scratch));
        all.extend((0..).map(Resource::Table).zip(kernel.tables().iter().cloned().map(inputs::padded)));
        all.extend((0..).map(Resource::Weights).zip(weights.iter().cloned()));
        let (resources, mut buffers): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        let mut work = buffers.iter().map(|buffer| buffer.len() as u64).sum::<u64>();

        let mut work_of_pass = 0;
        for (index, pass) in passes.iter().enumerate() {
            let is_in_the_middle = index >= SAMPLED_PASSES && index + SAMPLED_PASSES < passes.len();
            let is_new = || passes[..index].iter().all(|earlier| !Arc::ptr_eq(&earlier.shader, &pass.shader));
            if !is_sample || !is_in_the_middle || is_new() {
                buffers[0] = inputs::padded(bytemuck::cast_slice(&pass.params).to_vec());
                let buffer_for = |slot: Option<Slot>| {
                    let resource = slot.map_or(Resource::Params, |slot| pass.resource_at(slot));
                    resources.iter().position(|&known| known == resource).expect("each resource has a buffer")
                };
                let grid @ [x, y, z] = pass.grid(part.limits.groups_per_dimension)?;
                let mut every = (0..z).flat_map(|z| (0..y).flat_map(move |y| (0..x).map(move |x| [x, y, z])));
                let groups: &mut dyn Iterator<Item = _> =
                    if is_sample { &mut corners(grid).into_iter() } else { &mut every };
                let most = self.dispatch(&pass.shader, grid, (&mut buffers, &buffer_for), groups)?;
                work_of_pass = most.saturating_mul(pass.groups.iter().product());
            }
            work = work.saturating_add(work_of_pass);
        }
        Ok((work, bytemuck::pod_collect_to_vec(&buffers[1])))
    }

    /// Returns the most work that a workgroup took.
    fn dispatch(
        &mut self,
        shader: &Arc<Shader>,
        grid: [u32; 3],
        (buffers, buffer_for): (&mut [Vec<u8>], BufferFor<'_>),
        groups: &mut dyn Iterator<Item = [u32; 3]>,
    ) -> Result<u64, End> {
        let lowered = self.interpreter.lowered(shader, self.subgroup_size)?.map_err(|feature| {
            self.found.unsupported = Some(feature);
            End::Noted
        })?;
        let (gave_up, work_left, started) = (Cell::new(None::<GaveUp>), self.work_left, self.started);
        let should_stop = |work: u64| {
            gave_up.set(self.interpreter.patience.check(started).err());
            work > work_left || gave_up.get().is_some()
        };
        let memory = (buffers, |space| buffer_for(lowered.declared_slot(space)));
        let mut machine =
            Machine::new(&lowered.program, grid, memory, shader.allowances, self.turn_limit, &should_stop);
        let mut most_work = 0;
        for group in groups {
            let before = machine.work;
            let ended = machine.run_workgroup(group);
            most_work = most_work.max(machine.work - before);
            self.found.most_turns = self.found.most_turns.max(machine.turns);
            match ended {
                Ok(()) => {}
                Err(Halt::Stopped) => {
                    return Err(gave_up.get().map_or(End::OutOfWork, |cause| GpuError::Interpreting(cause).into()));
                }
                Err(Halt::Fault(fault)) => {
                    self.found.output.faults.push(lowered.describe(&fault));
                    self.found.has_endless_loop = matches!(fault, Fault::LongLoop { .. });
                    self.found.may_hang = matches!(fault, Fault::LongLoop { .. } | Fault::DivergentBarrier { .. });
                    return Err(End::Noted);
                }
            }
        }
        self.work_left = work_left.saturating_sub(machine.work);
        Ok(most_work)
    }
}
