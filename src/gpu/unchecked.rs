//! Pipelines in which a Vulkan driver does not check the bounds of buffers.
//!
//! NVIDIA's checks add three integer instructions to every load, and the formats of few bits are limited by just those.
//! Only `VK_EXT_pipeline_robustness` turns them off, and wgpu has no way to ask for it. So wgpu is given a device whose
//! `vkCreateComputePipelines` adds the request.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use ash::vk;

/// The loader's, which serves every device.
static CREATE_PIPELINES: OnceLock<vk::PFN_vkCreateComputePipelines> = OnceLock::new();
const CREATE_PIPELINES_NAME: &CStr = c"vkCreateComputePipelines";

thread_local! {
    static IS_UNCHECKED: Cell<bool> = const { Cell::new(false) };
}

/// The pipelines that `create` makes must stay within their buffers.
pub fn without_checks<T>(create: impl FnOnce() -> T) -> T {
    IS_UNCHECKED.set(true);
    let created = create();
    IS_UNCHECKED.set(false);
    created
}

/// None if the adapter is not Vulkan's, or lacks the extension.
pub fn open(adapter: &wgpu::Adapter, descriptor: &wgpu::DeviceDescriptor<'_>) -> Option<(wgpu::Device, wgpu::Queue)> {
    let wgpu::DeviceDescriptor { required_features: features, required_limits: limits, memory_hints, .. } = descriptor;
    // SAFETY: the device is made from this adapter with the extensions and features that wgpu itself would ask for, and one
    // more that the adapter has. The function that is replaced keeps its signature.
    #[expect(unsafe_code)]
    unsafe {
        let vulkan = adapter.as_hal::<wgpu::hal::api::Vulkan>()?;
        let extension = ash::ext::pipeline_robustness::NAME;
        vulkan.physical_device_capabilities().supports_extension(extension).then_some(())?;
        let (entry, instance) = (vulkan.shared_instance().entry(), vulkan.shared_instance().raw_instance());
        let original = entry.get_instance_proc_addr(instance.handle(), CREATE_PIPELINES_NAME.as_ptr())?;
        CREATE_PIPELINES.get_or_init(|| {
            std::mem::transmute::<unsafe extern "system" fn(), vk::PFN_vkCreateComputePipelines>(original)
        });

        let extensions = vulkan.required_device_extensions(*features);
        let names: Vec<_> = extensions.iter().chain([&extension]).map(|name| name.as_ptr()).collect();
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let mut enabled = vulkan.physical_device_features(&extensions, *features);
        let mut robustness = vk::PhysicalDevicePipelineRobustnessFeaturesEXT::default().pipeline_robustness(true);
        let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&names);
        let info = enabled.add_to_device_create(info).push_next(&mut robustness);
        let handle = instance.create_device(vulkan.raw_physical_device(), &info, None).ok()?.handle();

        let function = |name: &CStr| match name == CREATE_PIPELINES_NAME {
            true => create_pipelines as *const c_void,
            false => instance.get_device_proc_addr(handle, name.as_ptr()).map_or(std::ptr::null(), |found| found as _),
        };
        let device = ash::Device::load_with(function, handle);
        let opened = vulkan.device_from_raw(device, None, &extensions, *features, limits, memory_hints, 0, 0).ok()?;
        adapter.create_device_from_hal(opened, descriptor).ok()
    }
}

#[expect(unsafe_code)]
unsafe extern "system" fn create_pipelines(
    device: vk::Device,
    cache: vk::PipelineCache,
    count: u32,
    infos: *const vk::ComputePipelineCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    pipelines: *mut vk::Pipeline,
) -> vk::Result {
    let create = CREATE_PIPELINES.get().expect("it is set before any device is opened");
    let off = vk::PipelineRobustnessBufferBehaviorEXT::DISABLED;
    let mut robustness = vk::PipelineRobustnessCreateInfoEXT::default().storage_buffers(off).uniform_buffers(off);
    // SAFETY: the caller's arguments are valid for the original, and the copy of its one structure outlives the call.
    unsafe {
        let extended = (IS_UNCHECKED.get() && count == 1).then(|| (*infos).push_next(&mut robustness));
        create(device, cache, count, extended.as_ref().map_or(infos, std::ptr::from_ref), allocator, pipelines)
    }
}
