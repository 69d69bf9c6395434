//! The `qtool` command.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

fn main() -> std::process::ExitCode {
    qtool::run_command_line()
}

/// The system's allocator, but running out is a message and status 2, where Rust would abort.
struct Explaining;

#[global_allocator]
static ALLOCATOR: Explaining = Explaining;

fn explained(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        // Neither of these allocates or unwinds.
        let megabytes = bytes.div_ceil(1_000_000);
        let _ =
            writeln!(std::io::stderr(), "error: out of memory: it needs at least {megabytes} MB more than it may have");
        std::process::exit(2);
    }
    #[cfg(target_os = "linux")]
    prefer_huge_pages(block, bytes);
    block
}

/// Calibration fills gigabytes of fresh memory on all threads. With small pages, the faults take longer than the work.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the standard library has no madvise")]
fn prefer_huge_pages(block: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    if bytes >= 2 * HUGE_PAGE {
        let skipped = block.align_offset(HUGE_PAGE);
        // SAFETY: the range lies within the block, and this advice changes none of its contents.
        unsafe {
            libc::madvise(block.add(skipped).cast(), (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE)
        };
    }
}

#[expect(unsafe_code, reason = "an allocator cannot be written without")]
// SAFETY: every call goes to `System` with its arguments unchanged, and returns what that does.
unsafe impl GlobalAlloc for Explaining {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are `System`'s conditions.
        explained(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        explained(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above, and `block` came from `System`.
        explained(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
