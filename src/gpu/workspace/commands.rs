//! Dispatches before they are bound, and after.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use super::pool::Buffer;
use super::typed::{Binding, Call};
use crate::gpu::bound::{Dispatch, record};
use crate::gpu::builtin::fold_grid;
use crate::gpu::compile::Slot;
use crate::gpu::inputs::{ALIGNMENT_WORDS, Window};
use crate::gpu::interpreted::Interpreter;
use crate::gpu::kernel::{Part, Resource, checked_grid};
use crate::gpu::shader::Shader;
use crate::gpu::{Builtin, Gpu, GpuError};

/// One of the ops that `verify` checks and `bench` times. Its weights, or its cache, are laid out as its part says.
pub struct OpCall<'a> {
    pub part: Part,
    pub weights: Binding<'a>,
    pub codebook: Arc<Buffer>,
    pub output: &'a Buffer,
}

/// What some calls have in common.
#[derive(Clone, Copy, Default)]
pub struct OpInputs<'a> {
    pub floats: Binding<'a>,
    pub indices: Binding<'a>,
    pub sinks: Binding<'a>,
}

#[derive(Default)]
pub struct Commands {
    list: Vec<Command>,
    /// The parameters and lists of them all.
    words: Vec<u32>,
    /// For the commands that are added from now on.
    pub label: &'static str,
    /// Of the next one.
    pub flops: u64,
}

struct Command {
    name: &'static str,
    label: &'static str,
    shader: Arc<Shader>,
    groups: [u64; 3],
    /// For the bindings of group 0, in order.
    places: Vec<Place>,
    /// What the shader must call its parameters and its buffers.
    names: Option<[Vec<&'static str>; 2]>,
    flops: u64,
}

/// The first word, and how many.
enum Place {
    In(wgpu::Buffer, (usize, usize)),
    AmongWords((usize, usize)),
    Absent,
}

/// Commands that are bound, and can be submitted again and again.
pub struct Recording {
    commands: Vec<(Command, Dispatch)>,
    words: wgpu::Buffer,
}

impl Commands {
    /// The commands, their words and their arithmetic.
    pub fn sizes(&self) -> (usize, usize, u64) {
        (self.list.len(), self.words.len(), self.list.iter().map(|command| command.flops).sum())
    }

    pub fn shaders(&self) -> Vec<Arc<Shader>> {
        let by_address = HashMap::<_, _>::from_iter(self.list.iter().map(|it| (Arc::as_ptr(&it.shader), &it.shader)));
        by_address.into_values().cloned().collect()
    }

    pub fn add_kernel(&mut self, gpu: &Gpu, builtin: &Builtin, call: &Call<'_>) {
        if call.groups == 0 {
            return;
        }
        let (names, words): (Vec<_>, Vec<_>) = call.params.iter().map(|&(name, param)| (name, param.word())).unzip();
        let (buffer_names, bindings): (Vec<_>, Vec<_>) =
            [("params", Binding::Words(&words))].iter().chain(&call.buffers).copied().unzip();
        let [width, height] = fold_grid(call.groups, gpu.limits.groups_per_dimension);
        self.add(call.name, builtin.shader(&call.variant), [width, height, 1], &bindings).names =
            Some([names, buffer_names]);
    }

    /// Their passes that prepare the inputs come first, and each only once. With no barrier between them, the last dispatches of
    /// the calls can then overlap. `allocate` gives a buffer of so many bytes.
    pub fn add_ops(
        &mut self,
        builtin: &Builtin,
        calls: &[OpCall<'_>],
        inputs: OpInputs<'_>,
        allocate: &dyn Fn(usize) -> Buffer,
    ) {
        let (mut known, mut sizes) = (HashMap::new(), [0; 3]);
        let (mut preparing, mut last) = (Vec::new(), Vec::new());
        for call in calls {
            let mut steps = builtin.steps(&call.part);
            let input_bytes = 4 * call.part.problem.operation().input_vectors() * call.part.input_stride;
            let bytes = steps.iter().map(|step| step.scratch_bytes).fold(input_bytes, usize::max);
            let main = steps.pop().expect("an op has a dispatch");
            let windows = match known.entry(Vec::from_iter(steps.iter().map(|step| step.variant.clone()))) {
                Entry::Occupied(earlier) => *earlier.get(),
                Entry::Vacant(new) => {
                    let words = if steps.is_empty() { 0 } else { bytes.div_ceil(4).next_multiple_of(ALIGNMENT_WORDS) };
                    let windows = sizes.each_mut().map(|size| (std::mem::replace(size, *size + words), words));
                    preparing.extend(steps.into_iter().map(|step| (call, step, windows, 0)));
                    *new.insert(windows)
                }
            };
            last.push((call, main, windows, 2 * call.part.problem.work() as u64));
        }

        let scratch = sizes.map(|words| allocate(4 * words));
        for (call, step, windows, flops) in preparing.into_iter().chain(last) {
            let pass = builtin.pass(step, call.part.limits.groups_per_dimension);
            let binding = |&(_, resource): &(Slot, Resource)| match resource {
                Resource::Params => Binding::Words(&pass.params),
                Resource::Weights(_) => call.weights,
                Resource::Table(_) => unreachable!("only users' kernels have tables"),
                Resource::Input => inputs.floats,
                Resource::Indices => inputs.indices,
                Resource::Sinks => inputs.sinks,
                Resource::Mask => Binding::Absent,
                Resource::Output => Binding::Buffer(call.output),
                Resource::Codebook => Binding::Buffer(&call.codebook),
                Resource::Scratch(index) => Binding::Window(&scratch[index], windows[index]),
            };
            self.flops = flops;
            let bindings = Vec::from_iter(pass.bindings.iter().map(binding));
            self.add(call.part.problem.op().name(), Arc::clone(&pass.shader), pass.groups, &bindings);
        }
    }

    fn add(
        &mut self,
        name: &'static str,
        shader: Arc<Shader>,
        groups: [u64; 3],
        bindings: &[Binding<'_>],
    ) -> &mut Command {
        let mut place = |binding: &Binding<'_>| match *binding {
            Binding::Buffer(buffer) => Place::In(buffer.handle().clone(), (0, buffer.words())),
            Binding::Window(buffer, window) => Place::In(buffer.handle().clone(), window),
            Binding::Words(words) => {
                let (start, room) = (self.words.len(), words.len().max(1).next_multiple_of(ALIGNMENT_WORDS));
                self.words.extend(words);
                self.words.resize(start + room, 0);
                Place::AmongWords((start, room))
            }
            Binding::Absent => Place::Absent,
        };
        let (places, flops) = (bindings.iter().map(&mut place).collect(), std::mem::take(&mut self.flops));
        self.list.push_mut(Command { name, label: self.label, shader, groups, places, names: None, flops })
    }

    pub fn bind(self, gpu: &Gpu) -> Result<Recording, GpuError> {
        let words = gpu.buffer_with(bytemuck::cast_slice(&self.words));
        let bind = |command: Command| {
            let pipeline = command.shader.pipeline(gpu)?;
            if let Some([parameters, buffers]) = &command.names {
                pipeline.check_names(parameters, buffers)?;
            }
            let window = |slot: Slot| {
                let place = &command.places[slot.binding as usize];
                place.window(&words).expect("no variant of a shader uses a buffer that it is not given")
            };
            let Place::AmongWords((start, _)) = command.places[0] else { unreachable!("the parameters come first") };
            let grid = (command.groups, gpu.limits.groups_per_dimension);
            let dispatch = Dispatch::bind(gpu, &pipeline, grid, &self.words[start..], window)?;
            Ok((command, dispatch))
        };
        Ok(Recording { commands: self.list.into_iter().map(bind).collect::<Result<_, GpuError>>()?, words })
    }
}

impl Place {
    fn window<'a>(&'a self, words: &'a wgpu::Buffer) -> Option<Window<'a>> {
        match self {
            Self::In(buffer, window) => Some((buffer, Some(*window))),
            Self::AmongWords(window) => Some((words, Some(*window))),
            Self::Absent => None,
        }
    }
}

impl Recording {
    /// Each once, in order.
    pub fn labels(&self) -> Vec<&'static str> {
        crate::base::text::distinct(self.commands.iter().map(|(command, _)| command.label))
    }

    /// All its commands, or those with a label. Submissions stay short, since some drivers reset a GPU that is busy for two
    /// seconds.
    pub(super) fn submit(&self, gpu: &Gpu, only: Option<&str>) {
        let (mut batch, mut flops) = (Vec::new(), 0);
        let submit = |batch: &[&Dispatch]| {
            gpu.submit(|encoder| record(&mut encoder.begin_compute_pass(&Default::default()), batch.iter().copied()));
        };
        for (command, dispatch) in self.commands.iter().filter(|(it, _)| only.is_none_or(|label| it.label == label)) {
            if flops > 0 && flops + command.flops > gpu.info.flops_at_once() {
                submit(&std::mem::take(&mut batch));
                flops = 0;
            }
            batch.push(dispatch);
            flops += command.flops;
        }
        submit(&batch);
    }

    /// Submits each command by itself, after the interpreter has sampled it. Returns the faults, each with its kernel.
    pub(super) fn submit_interpreted(
        &self,
        gpu: &Gpu,
        (interpreter, subgroup_size): (&Interpreter, u32),
    ) -> Result<Vec<(&'static str, String)>, GpuError> {
        let contents = |place: &Place| {
            let Some((buffer, Some((first, count)))) = place.window(&self.words) else { return Ok(Vec::new()) };
            gpu.inspect(buffer, |words| bytemuck::cast_slice(&words[first..][..count]).to_vec())
        };
        let mut faults = Vec::new();
        for (command, dispatch) in &self.commands {
            let mut buffers = command.places.iter().map(contents).collect::<Result<Vec<_>, _>>()?;
            let grid = checked_grid(command.groups, gpu.limits.groups_per_dimension)?;
            let found = interpreter.sample(&command.shader, (grid, subgroup_size), &mut buffers)?;
            let unsupported = found.unsupported.map(|what| format!("it uses {what}"));
            faults.extend(found.output.faults.into_iter().chain(unsupported).map(|fault| (command.name, fault)));
            gpu.submit(|encoder| record(&mut encoder.begin_compute_pass(&Default::default()), [dispatch]));
        }
        Ok(faults)
    }
}
