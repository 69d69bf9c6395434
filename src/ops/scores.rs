//! `output[head][key] = dot(key, query[head])`, for one token. Query heads share key heads in equal groups.

use super::cases::Cases;
use super::data::{Blocks, Inputs};
use super::operation::Operation;
use super::problem::Problem;
use super::shape::{Counts, OpShape, Scores};
use crate::base::text::plural;
use crate::format::Format;

impl Operation for Scores {
    fn counts(&self) -> Counts {
        Counts { matrices: self.key_heads, ..Counts::of_batch(self.heads) }
    }

    fn with_counts(&self, counts: Counts) -> OpShape {
        Self { heads: counts.batch, key_heads: counts.matrices }.into()
    }

    fn words(&self) -> (&'static str, &'static str) {
        ("key", "head")
    }

    fn describe(&self, problem: &Problem) -> String {
        let (heads, key_heads) = (plural(self.heads, "query head"), plural(self.key_heads, "key head"));
        format!("{} of {}, {heads} on {key_heads}", plural(problem.rows, "key"), problem.cols)
    }

    fn is_sound(&self) -> bool {
        self.heads.is_multiple_of(self.key_heads)
    }

    fn most_tokens(&self) -> usize {
        256
    }

    fn reads_cache(&self) -> bool {
        true
    }

    fn matrix_of(&self, _: &[u32], head: usize) -> usize {
        head / (self.heads / self.key_heads)
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        let (base, layout) = (cases.base, cases.unaligned().of_cache());
        cases.add_kinds_of_blocks();
        cases.add_kinds_of_inputs(base.with(Self { heads: 8, key_heads: 2 }));
        cases.add_every_code(base.with(Self { heads: 8, key_heads: 2 }));
        cases.add_edges();
        cases.add_shape("many-keys", Problem { rows: 1543, ..base });
        cases.add_shape("head-size-256", Problem { cols: 256, ..base });
        cases.add("one-hot-256", Problem { cols: 256, ..base }, Blocks::Arbitrary, Inputs::OneHot);
        cases.add_shape("several-heads", base.with(Self { heads: 3, key_heads: 3 }));
        cases.add_shape("token-stride", Problem { layout, ..base }.with(Self { heads: 3, key_heads: 3 }));
        cases.add_shape("grouped-heads", Problem { layout, ..base }.with(Self { heads: 16, key_heads: 2 }));
        cases.add_shape(
            "grouped-heads-256",
            Problem { cols: 256, layout, ..base }.with(Self { heads: 6, key_heads: 2 }),
        );
        cases.add_shape("one-key-head", base.with(Self { heads: 128, key_heads: 1 }));
        cases.add_shape("most-keys", Problem { rows: 70_001, ..base });
        cases.add_head_sizes(&[64, 80, 96, 112, 192, 576]);
        cases.add_limits(20_011, 150);
    }

    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)> {
        if is_slow { vec![(4096, 128)] } else { vec![(1 << 18, 128), (1 << 22, 128)] }
    }

    fn is_timed_by_default(&self, format: &Format) -> bool {
        format.is_for_caches()
    }
}
