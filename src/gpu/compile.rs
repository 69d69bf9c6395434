//! From shader source to a pipeline, with a layout read off the shader itself.

use std::borrow::Cow;
use std::error::Error;
use std::path::Path;

use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, StorageAccess};

use super::{Gpu, GpuError};

/// A shader that parses and validates, and the entry point to run.
#[derive(Clone)]
pub struct Module {
    pub(super) naga: naga::Module,
    entry: String,
    /// The buffers that the entry point uses.
    pub slots: Vec<(Slot, wgpu::BufferBindingType)>,
    pub push_constant_bytes: u32,
    /// The largest uniform or push-constant block, without the padding at its end.
    pub parameter_words: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub group: u32,
    pub binding: u32,
}

pub struct Pipeline {
    pub(super) handle: wgpu::ComputePipeline,
    pub(super) layouts: Vec<wgpu::BindGroupLayout>,
    pub(super) slots: Vec<Slot>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Checks {
    On,
    /// Only for the shaders in this repository.
    Off,
}

impl Module {
    pub fn from_wgsl(source: &str, path: &Path, entry: Option<&str>) -> Result<Self, GpuError> {
        let parsed = naga::front::wgsl::parse_str(source);
        let module = parsed
            .map_err(|error| GpuError::Compile(error.emit_to_string_with_path(source, &path.to_string_lossy())))?;
        Self::new(module, source, path, entry)
    }

    pub fn from_glsl(source: &str, path: &Path, entry: Option<&str>) -> Result<Self, GpuError> {
        // Kernels often require extensions that they never use. What they do use and naga lacks is
        // still refused, at the line that uses it.
        let is_extension = |line: &str| line.trim_start().starts_with("#extension");
        let source: String =
            source.lines().flat_map(|line| [if is_extension(line) { "" } else { line }, "\n"]).collect();
        let parsed = naga::front::glsl::Frontend::default().parse(&naga::ShaderStage::Compute.into(), &source);
        let module = parsed
            .map_err(|error| GpuError::Compile(error.emit_to_string_with_path(&source, &path.to_string_lossy())))?;
        Self::new(module, &source, path, entry)
    }

    pub fn from_spirv(bytes: &[u8], path: &Path, entry: Option<&str>) -> Result<Self, GpuError> {
        let options = naga::front::spv::Options { strict_capabilities: false, ..Default::default() };
        let parsed = naga::front::spv::parse_u8_slice(bytes, &options);
        Self::new(parsed.map_err(|error| GpuError::Compile(format!("{}: {error}", path.display())))?, "", path, entry)
    }

    fn new(mut naga: naga::Module, source: &str, path: &Path, entry: Option<&str>) -> Result<Self, GpuError> {
        // GLSL's `writeonly` has no counterpart in WebGPU; reading as well changes nothing.
        for (_, variable) in naga.global_variables.iter_mut() {
            if let AddressSpace::Storage { access } = &mut variable.space {
                *access |= StorageAccess::LOAD;
            }
        }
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
        let (mut slots, mut push_constant_bytes, mut parameter_words) = (Vec::new(), 0, 0);
        let uses = info.get_entry_point(index);
        for (_, variable) in naga.global_variables.iter().filter(|(handle, _)| !uses[*handle].is_empty()) {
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
            slots.extend(variable.binding.map(|at| (Slot { group: at.group, binding: at.binding }, kind)));
        }
        Ok(Self { entry: naga.entry_points[index].name.clone(), naga, slots, push_constant_bytes, parameter_words })
    }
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
        let groups = module.slots.iter().map(|(slot, _)| slot.group.saturating_add(1)).max().unwrap_or(0);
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
            let handle = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&layout),
                module: &self.shader_module(module, checks),
                entry_point: Some(&module.entry),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants,
                    zero_initialize_workgroup_memory: checks == Checks::On,
                },
                cache: None,
            });
            Ok(Pipeline { handle, layouts, slots: module.slots.iter().map(|(slot, _)| *slot).collect() })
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
        let entry = |&(slot, ty): &(Slot, _)| wgpu::BindGroupLayoutEntry {
            binding: slot.binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> = module.slots.iter().filter(|(slot, _)| slot.group == group).map(entry).collect();
        self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
    }
}
