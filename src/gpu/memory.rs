//! How much memory a GPU has. wgpu does not say, so each backend's own API is asked.

#![expect(unsafe_code)]

use wgpu::Adapter;
use wgpu::hal::api;

#[cfg(target_vendor = "apple")]
pub fn bytes_of(adapter: &Adapter) -> Option<u64> {
    use objc2_metal::MTLDevice;
    // SAFETY: the device is only read, while `adapter` keeps it alive.
    let metal = unsafe { adapter.as_hal::<api::Metal>() }?;
    Some(metal.raw_device().recommendedMaxWorkingSetSize())
}

#[cfg(windows)]
pub fn bytes_of(adapter: &Adapter) -> Option<u64> {
    // SAFETY: the adapter is only read, while `adapter` keeps it alive.
    let Some(dx12) = (unsafe { adapter.as_hal::<api::Dx12>() }) else { return in_vulkan(adapter) };
    // The default group is the GPU's local memory.
    Some(dx12.raw_adapter().query_video_memory_info(Default::default()).ok()?.Budget)
}

#[cfg(not(any(windows, target_vendor = "apple")))]
pub fn bytes_of(adapter: &Adapter) -> Option<u64> {
    in_vulkan(adapter)
}

#[cfg(not(target_vendor = "apple"))]
fn in_vulkan(adapter: &Adapter) -> Option<u64> {
    const DEVICE_LOCAL: u32 = 1;
    // SAFETY: the handles are only read, while `adapter` keeps them alive.
    let memory = unsafe {
        let vulkan = adapter.as_hal::<api::Vulkan>()?;
        vulkan.shared_instance().raw_instance().get_physical_device_memory_properties(vulkan.raw_physical_device())
    };
    let heaps = memory.memory_heaps_as_slice().iter().filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0);
    heaps.map(|heap| heap.size).max()
}
