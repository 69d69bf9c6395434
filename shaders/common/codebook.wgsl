// A table of POINTS values of the type Point, which the host supplies.

#pragma once
#define CODEBOOK
#define INTEGER_CODES

@group(0) @binding(8) var<storage, read> codebook: array<Point, POINTS>;

#ifdef STAGED_CODEBOOK
var<workgroup> staged: array<Point, POINTS>;

fn stage_codebook(thread: u32) {
    for (var i = thread; i < POINTS; i += THREADS) {
        staged[i] = codebook[i];
    }
    workgroupBarrier();
}

fn point(index: u32) -> Point {
    return staged[index];
}
#else
fn stage_codebook(thread: u32) {}

fn point(index: u32) -> Point {
    return codebook[index];
}
#endif
