//! The types of ik_llama.cpp, as of its `8337e4cd3`. qtool knows their names and sizes, and cannot decode them.

/// Its id and name, a block's weights and bytes, and the bytes of the scales that come before each row.
type Row = (u32, &'static str, u64, u64, u64);

#[rustfmt::skip]
static TYPES: &[Row] = &[
    (133, "q6_0", 32, 26, 0), (134, "iq1_bn", 64, 13, 2), (135, "iq2_bn", 64, 16, 4), (136, "q8_k64", 64, 68, 0),
    (137, "iq2_k", 256, 76, 0), (138, "iq3_k", 256, 110, 0), (139, "iq4_k", 256, 144, 0), (140, "iq5_k", 256, 176, 0),
    (141, "iq6_k", 256, 212, 0), (144, "iq4_ks", 256, 136, 4), (145, "iq2_ks", 256, 70, 2), (146, "iq4_kss", 256, 128, 4),
    (147, "q8_k16", 64, 64, 20), (148, "q8_k32", 256, 296, 0), (149, "q8_kr8", 256, 296, 0), (150, "q8_k128", 128, 140, 0),
    (151, "q8_kv", 32, 32, 8), (152, "iq5_ks", 256, 168, 4), (153, "iq2_kt", 256, 68, 4), (154, "iq3_kt", 256, 100, 4),
    (155, "iq4_kt", 256, 128, 4), (156, "iq3_ks", 256, 102, 2), (157, "iq2_kl", 256, 86, 2), (158, "iq1_kt", 256, 56, 4),
    (202, "q4_0_r8", 32, 18, 0), (206, "q5_0_r4", 32, 22, 0), (208, "q8_0_r8", 32, 34, 0), (210, "q2_k_r4", 256, 84, 0),
    (211, "q3_k_r4", 256, 110, 0), (212, "q4_k_r4", 256, 144, 0), (213, "q5_k_r4", 256, 176, 0), (214, "q6_k_r4", 256, 210, 0),
    (216, "iq2_xxs_r4", 256, 66, 0), (217, "iq2_xs_r4", 256, 74, 0), (218, "iq3_xxs_r4", 256, 98, 0), (219, "iq1_s_r4", 32, 6, 2),
    (220, "iq4_nl_r4", 32, 18, 0), (221, "iq3_s_r4", 256, 110, 0), (222, "iq2_s_r4", 256, 82, 0), (223, "iq4_xs_r8", 256, 136, 0),
    (229, "iq1_m_r4", 32, 7, 2), (230, "bf16_r16", 1, 2, 0), (233, "q6_0_r4", 32, 26, 0), (335, "iq2_bn_r4", 64, 16, 4),
    (337, "iq2_k_r4", 256, 76, 0), (338, "iq3_k_r4", 256, 110, 0), (339, "iq4_k_r4", 256, 144, 0), (340, "iq5_k_r4", 256, 176, 0),
    (344, "iq4_ks_r4", 256, 136, 4), (352, "iq5_ks_r4", 256, 168, 4), (353, "mxfp4_r8", 32, 17, 0), (397, "q8_k_r16", 256, 258, 0),
    (398, "q8_kv_r8", 32, 32, 4), (399, "q8_k_r8", 256, 258, 0),
];

#[derive(Clone, Copy)]
pub struct IkType(&'static Row);

impl IkType {
    pub fn of(id: u32) -> Option<Self> {
        TYPES.iter().find(|row| row.0 == id).map(Self)
    }

    pub fn name(self) -> &'static str {
        self.0.1
    }

    /// None for a shape that it cannot hold.
    pub fn stored_bytes(self, shape: &[u64]) -> Option<u64> {
        let (&(_, _, block_weights, block_bytes, before_row), (length, rest)) = (self.0, shape.split_first()?);
        let row_bytes = (length / block_weights).checked_mul(block_bytes)?.checked_add(before_row)?;
        rest.iter()
            .try_fold(row_bytes, |bytes, &size| bytes.checked_mul(size))
            .filter(|_| length.is_multiple_of(block_weights))
    }
}
