// The grid of the kernels in `forward/`. It is folded into two dimensions, which leaves surplus groups at its end.

#pragma once

struct Invocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
}

fn group_of(at: Invocation) -> u32 {
    return at.group.y * at.groups.x + at.group.x;
}

// For a kernel with a thread for each element.
fn element_of(at: Invocation) -> u32 {
    return group_of(at) * THREADS + at.thread;
}
