//! How much memory this process may still take.

/// Within a container's limit and the process's own, where there are any.
pub fn free_bytes() -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let available = Some(system.available_memory()).filter(|&bytes| bytes > 0);
    [in_container, available].into_iter().chain(own_limits()).flatten().min()
}

#[cfg(target_os = "linux")]
fn own_limits() -> [Option<u64>; 2] {
    use rustix::process::{Resource, getrlimit};
    [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current)
}

#[cfg(not(target_os = "linux"))]
fn own_limits() -> [Option<u64>; 0] {
    []
}
