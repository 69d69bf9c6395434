//! From shader source to a pipeline, with a layout read off the shader itself.

use std::borrow::Cow;
use std::error::Error;
use std::path::Path;
use std::sync::LazyLock;

use naga::valid::{Capabilities, GlobalUse, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Barrier, Statement, StorageAccess};
use regex::{Captures, Regex};

use super::lines::Lines;
use super::preprocess::Source;
use super::specialize::specialize;
use super::{Gpu, GpuError, unchecked};

/// A shader that parses and validates, and the entry point to run.
#[derive(Clone)]
pub struct Module {
    pub(super) naga: naga::Module,
    pub(super) entry: String,
    pub(super) lines: Lines,
    /// The buffers that the entry point uses.
    pub(super) buffers: Vec<Buffer>,
    push_constant_bytes: u32,
    /// The largest uniform or push-constant block, without the padding at its end.
    pub parameter_words: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub variable: naga::Handle<naga::GlobalVariable>,
    slot: Slot,
    /// Where the shader's text has it, which differs for an alias.
    pub declared: Slot,
    kind: wgpu::BufferBindingType,
    pub is_written: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub group: u32,
    pub binding: u32,
}

pub struct Pipeline {
    pub(super) handle: wgpu::ComputePipeline,
    pub(super) layouts: Vec<wgpu::BindGroupLayout>,
    /// Each with the slot that the shader's text has for it.
    pub(super) slots: Vec<(Slot, Slot)>,
    pub(super) push_constant_words: usize,
    /// Of the members of its uniform, and of the variables of group 0 by their bindings.
    parameter_names: Vec<String>,
    buffer_names: Vec<(u32, String)>,
}

impl Pipeline {
    /// Fails unless the shader has these parameters in this order, and these buffers at bindings from 0 on.
    pub(super) fn check_names(&self, parameters: &[&str], buffers: &[&str]) -> Result<(), GpuError> {
        let is_in_place = |(binding, name): &(u32, String)| buffers.get(*binding as usize) == Some(&name.as_str());
        if self.parameter_names == parameters && self.buffer_names.iter().all(is_in_place) {
            return Ok(());
        }
        Err(GpuError::Compile(format!(
            "it has {:?} and {:?}, and is given {parameters:?} and {buffers:?}",
            self.parameter_names, self.buffer_names
        )))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Checks {
    On,
    /// Only for the shaders in this repository.
    Off,
}

impl Module {
    pub fn from_wgsl(source: &str, path: &Path, entry: Option<&str>) -> Result<Self, GpuError> {
        // naga has the subgroup functions, but refuses the line that asks for them.
        static SUBGROUPS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)enable[ \t]+subgroups[ \t]*;|\bsubgroups[ \t]*,|,[ \t]*subgroups\b").expect("it is valid")
        });
        static DIRECTIVE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?m)^[ \t]*enable(?-u:\b)[^;]*;").expect("it is valid"));
        let source =
            &*DIRECTIVE.replace_all(source, |line: &Captures<'_>| SUBGROUPS.replace(&line[0], "").into_owned());
        let parsed = naga::front::wgsl::parse_str(source);
        let module = parsed
            .map_err(|error| GpuError::Compile(error.emit_to_string_with_path(source, &path.to_string_lossy())))?;
        Self::new(module, source, path, entry)
    }

    pub fn from_glsl(source: &str, path: &Path, entry: Option<&str>) -> Result<Self, GpuError> {
        if Regex::new(r"\b(u?int8_t|[ui]8vec[234])\b").expect("it is valid").is_match(source) {
            return Err(GpuError::Beyond("8-bit storage"));
        }
        // Kernels often require extensions that they never use. What they do use and naga lacks is
        // still refused, at the line that uses it.
        let is_extension = |line: &str| line.trim_start().starts_with("#extension");
        let source: String =
            source.lines().flat_map(|line| [if is_extension(line) { "" } else { line }, "\n"]).collect();
        // naga lacks these, and its `barrier()` orders all memory by itself.
        let memory_barrier =
            Regex::new(r"\b(groupMemoryBarrier|memoryBarrier(Shared|Buffer)?)[ \t]*\([ \t]*\)").expect("it is valid");
        let source = memory_barrier.replace_all(&source, "");
        let parsed = naga::front::glsl::Frontend::default().parse(&naga::ShaderStage::Compute.into(), &source);
        let module = parsed
            .map_err(|error| GpuError::Compile(error.emit_to_string_with_path(&source, &path.to_string_lossy())))?;
        Self::new(module, &source, path, entry)
    }

    /// `constants` are specialization constants, by name or by id.
    pub fn from_spirv(
        bytes: &[u8],
        path: &Path,
        entry: Option<&str>,
        constants: &[(&str, f64)],
    ) -> Result<Self, GpuError> {
        let words = specialize(bytes, constants)?;
        let options = naga::front::spv::Options { strict_capabilities: false, ..Default::default() };
        let parsed = naga::front::spv::parse_u8_slice(bytemuck::cast_slice(&words), &options);
        Self::new(parsed.map_err(|error| GpuError::Compile(format!("{}: {error}", path.display())))?, "", path, entry)
    }

    fn new(mut naga: naga::Module, source: &str, path: &Path, entry: Option<&str>) -> Result<Self, GpuError> {
        // GLSL's `writeonly` has no counterpart in WebGPU; reading as well changes nothing.
        for (_, variable) in naga.global_variables.iter_mut() {
            if let AddressSpace::Storage { access } = &mut variable.space {
                *access |= StorageAccess::LOAD;
            }
        }
        let declared = separate_aliases(&mut naga);
        let info = validate(&naga).map_err(|error| {
            GpuError::Compile(match source {
                "" => {
                    let causes = std::iter::successors(Some(error.as_inner() as &dyn Error), |&cause| cause.source());
                    causes.fold(path.display().to_string(), |message, cause| format!("{message}: {cause}"))
                }
                _ => error.emit_to_string_with_path(source, &path.to_string_lossy()),
            })
        })?;

        let index =
            find_entry(&naga, entry).map_err(|fault| GpuError::Compile(format!("{}: {fault}", path.display())))?;
        let (mut buffers, mut push_constant_bytes, mut parameter_words) = (Vec::new(), 0, 0);
        let uses = info.get_entry_point(index);
        for (handle, variable) in naga.global_variables.iter().filter(|(handle, _)| !uses[*handle].is_empty()) {
            if matches!(variable.space, AddressSpace::Uniform | AddressSpace::Immediate) {
                parameter_words = parameter_words.max(unpadded_size(&naga, variable.ty) as usize / 4);
            }
            let kind = match variable.space {
                AddressSpace::Uniform => wgpu::BufferBindingType::Uniform,
                AddressSpace::Storage { access } => {
                    wgpu::BufferBindingType::Storage { read_only: !access.contains(StorageAccess::STORE) }
                }
                AddressSpace::Immediate => {
                    push_constant_bytes = naga.types[variable.ty].inner.size(naga.to_ctx());
                    continue;
                }
                _ => continue,
            };
            if let (Some(slot), Some(declared)) = (slot_of(variable), declared[handle.index()]) {
                let is_written = uses[handle].intersects(GlobalUse::WRITE | GlobalUse::ATOMIC);
                buffers.push(Buffer { variable: handle, slot, declared, kind, is_written });
            }
        }
        let entry = naga.entry_points[index].name.clone();
        Ok(Self { entry, naga, buffers, push_constant_bytes, parameter_words, lines: Lines::new(source, path) })
    }

    /// For one that was parsed from this source's text.
    pub fn with_lines_of(mut self, source: &Source) -> Self {
        (self.lines.files, self.lines.origins) = (source.files.clone(), source.origins.clone());
        self
    }

    /// For each slot that the entry point uses, the one that the shader's text has for it.
    pub(super) fn declared_slots(&self) -> Vec<(Slot, Slot)> {
        self.buffers.iter().map(|buffer| (buffer.slot, buffer.declared)).collect()
    }

    /// Those that the entry point uses.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.buffers.iter().map(|buffer| buffer.declared)
    }

    fn parameter_names(&self) -> Vec<String> {
        let mut variables = self.naga.global_variables.iter().map(|(_, variable)| variable);
        let parameters =
            variables.find(|variable| matches!(variable.space, AddressSpace::Uniform | AddressSpace::Immediate));
        match parameters.map(|variable| &self.naga.types[variable.ty].inner) {
            Some(naga::TypeInner::Struct { members, .. }) => {
                members.iter().filter_map(|member| member.name.clone()).collect()
            }
            _ => Vec::new(),
        }
    }

    fn buffer_names(&self) -> Vec<(u32, String)> {
        let named = |buffer: &Buffer| {
            Some((buffer.declared.binding, self.naga.global_variables[buffer.variable].name.clone()?))
        };
        self.buffers.iter().filter(|buffer| buffer.slot.group == 0).filter_map(named).collect()
    }

    pub fn uses_subgroups(&self) -> bool {
        // GLSL's `barrier()` names every scope, and so subgroups too.
        let mut module = self.naga.clone();
        let entries = module.entry_points.iter_mut().map(|entry| &mut entry.function);
        module
            .functions
            .iter_mut()
            .map(|(_, function)| function)
            .chain(entries)
            .for_each(|it| simplify_barriers(&mut it.body));
        let without = Capabilities::all() - Capabilities::SUBGROUP - Capabilities::SUBGROUP_BARRIER;
        Validator::new(ValidationFlags::all(), without).validate(&module).is_err()
    }
}

fn simplify_barriers(block: &mut naga::Block) {
    for statement in block.iter_mut() {
        match statement {
            Statement::ControlBarrier(scope) if scope.contains(Barrier::WORK_GROUP) => scope.remove(Barrier::SUB_GROUP),
            Statement::Block(inner) => simplify_barriers(inner),
            Statement::If { accept: first, reject: second, .. }
            | Statement::Loop { body: first, continuing: second, .. } => {
                [first, second].into_iter().for_each(simplify_barriers);
            }
            Statement::Switch { cases, .. } => cases.iter_mut().for_each(|case| simplify_barriers(&mut case.body)),
            _ => {}
        }
    }
}

fn slot_of(variable: &naga::GlobalVariable) -> Option<Slot> {
    variable.binding.map(|at| Slot { group: at.group, binding: at.binding })
}

fn free_slot(module: &naga::Module, group: u32) -> Slot {
    let taken: Vec<_> = module.global_variables.iter().filter_map(|(_, variable)| slot_of(variable)).collect();
    (0..).map(|binding| Slot { group, binding }).find(|slot| !taken.contains(slot)).expect("bindings are few")
}

/// Vulkan lets several variables view one binding, and wgpu does not. So each gets its own, to be bound to the same
/// buffer, which must then be writable through all or none. Returns the slots as they were.
fn separate_aliases(module: &mut naga::Module) -> Vec<Option<Slot>> {
    let before: Vec<_> =
        module.global_variables.iter().map(|(handle, found)| (handle, slot_of(found), found.space)).collect();
    for &(handle, slot, _) in &before {
        let Some(slot) = slot else { continue };
        let aliases = || before.iter().filter(|other| other.1 == Some(slot));
        if aliases().any(|other| other.0 < handle) {
            let Slot { group, binding } = free_slot(module, slot.group);
            module.global_variables[handle].binding = Some(naga::ResourceBinding { group, binding });
        }
        for alias in aliases() {
            if let (AddressSpace::Storage { access }, AddressSpace::Storage { access: theirs }) =
                (&mut module.global_variables[handle].space, alias.2)
            {
                *access |= theirs;
            }
        }
    }
    before.into_iter().map(|(_, slot, _)| slot).collect()
}

/// Whether the adapter has what the shader uses is for wgpu to say, later.
pub(super) fn validate(module: &naga::Module) -> Result<ModuleInfo, Box<naga::WithSpan<naga::valid::ValidationError>>> {
    Validator::new(ValidationFlags::all(), Capabilities::all()).validate(module)
}

fn unpadded_size(module: &naga::Module, of: naga::Handle<naga::Type>) -> u32 {
    match &module.types[of].inner {
        naga::TypeInner::Struct { members, .. } => {
            members.last().map_or(0, |last| last.offset + unpadded_size(module, last.ty))
        }
        other => other.size(module.to_ctx()),
    }
}

fn find_entry(module: &naga::Module, wanted: Option<&str>) -> Result<usize, String> {
    let compute = module.entry_points.iter().enumerate().filter(|(_, entry)| entry.stage == naga::ShaderStage::Compute);
    let (indices, names): (Vec<_>, Vec<_>) = compute.map(|(index, entry)| (index, entry.name.as_str())).unzip();
    let wanted = wanted.unwrap_or(if let [only] = names[..] { only } else { "main" });
    let position = names.iter().position(|name| *name == wanted);
    position
        .map(|at| indices[at])
        .ok_or_else(|| format!("there is no compute entry point {wanted:?}; it has {names:?}"))
}

impl Gpu {
    pub(super) fn compile(
        &self,
        module: &Module,
        constants: &[(&str, f64)],
        checks: Checks,
    ) -> Result<Pipeline, GpuError> {
        let groups = module.buffers.iter().map(|buffer| buffer.slot.group.saturating_add(1)).max().unwrap_or(0);
        if groups > self.device.limits().max_bind_groups {
            return Err(GpuError::Compile(format!("it uses {groups} bind groups, more than this adapter has")));
        }
        let pipeline = self.guarded(|| {
            let layouts: Vec<_> = (0..groups).map(|group| self.bind_group_layout(module, group)).collect();
            let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label: None,
                bind_group_layouts: &layouts.iter().map(Some).collect::<Vec<_>>(),
                immediate_size: module.push_constant_bytes,
            });
            let descriptor = wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&layout),
                module: &self.shader_module(module, checks),
                entry_point: Some(&module.entry),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants,
                    zero_initialize_workgroup_memory: checks == Checks::On,
                },
                cache: None,
            };
            let create = || self.device.create_compute_pipeline(&descriptor);
            let handle = if checks == Checks::Off { unchecked::without_checks(create) } else { create() };
            let slots = module.declared_slots();
            Ok(Pipeline {
                handle,
                layouts,
                slots,
                push_constant_words: module.push_constant_bytes as usize / 4,
                parameter_names: module.parameter_names(),
                buffer_names: module.buffer_names(),
            })
        });
        pipeline
            .map_err(|error| if let GpuError::Rejected(message) = error { GpuError::Compile(message) } else { error })
    }

    fn shader_module(&self, module: &Module, checks: Checks) -> wgpu::ShaderModule {
        let source = wgpu::ShaderSource::Naga(Cow::Owned(module.naga.clone()));
        let descriptor = wgpu::ShaderModuleDescriptor { label: None, source };
        match checks {
            Checks::On => self.device.create_shader_module(descriptor),
            // SAFETY: our shaders' loops are bounded by the shape, they divide by nothing that can be
            // zero, and they index tables by masked codes and buffers by the shape that the buffers
            // were made for, whatever bytes the blocks hold.
            #[expect(unsafe_code)]
            Checks::Off => unsafe {
                self.device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
            },
        }
    }

    fn bind_group_layout(&self, module: &Module, group: u32) -> wgpu::BindGroupLayout {
        let entry = |&Buffer { slot, kind: ty, .. }: &Buffer| wgpu::BindGroupLayoutEntry {
            binding: slot.binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> = module.buffers.iter().filter(|buffer| buffer.slot.group == group).map(entry).collect();
        self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
    }
}
