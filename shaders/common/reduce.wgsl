// Combining one value from each thread of a workgroup. All its threads must call these.

#pragma once

var<workgroup> parts: array<f32, THREADS>;

fn reduce(value: f32, thread: u32, is_sum: bool) -> f32 {
    workgroupBarrier();
    parts[thread] = value;
    for (var span = THREADS / 2u; span > 0u; span /= 2u) {
        workgroupBarrier();
        if thread < span {
            parts[thread] = select(max(parts[thread], parts[thread + span]), parts[thread] + parts[thread + span], is_sum);
        }
    }
    workgroupBarrier();
    return parts[0];
}

fn workgroup_sum(value: f32, thread: u32) -> f32 {
    return reduce(value, thread, true);
}

fn workgroup_max(value: f32, thread: u32) -> f32 {
    return reduce(value, thread, false);
}
