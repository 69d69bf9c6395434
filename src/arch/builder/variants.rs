//! The tensors that llama.cpp loads in some variant of a family, such as a reranker, and that qtool does not run.

use super::Builder;

/// Parts of the names of matrices that take the residual stream, and of those that take something else.
const FROM_THE_STREAM: [&str; 5] = ["cls.", "dense_2.", "token_types.", "attn_qkv_gate.", "ssm_beta_alpha."];
const OTHERS: [&str; 4] = ["dense_3.", "ffn_latent_", "ffn_norm_ada_", "nextn."];

impl Builder<'_> {
    /// A bias or a scale goes by the weight that it belongs to. Whatever else a network leaves out is damage.
    pub(super) fn is_of_a_variant(&self, name: &str) -> bool {
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
        let weight = self.model.tensor(&format!("{stem}.weight"));
        let Some(weight) = weight.filter(|weight| !self.used_tensors.contains(&weight.name[..])) else { return false };
        let (has, shape) = (|part: &&str| name.contains(part), weight.trimmed_shape());
        if stem.starts_with("rope_f") {
            let head = self
                .size("attention.head_count")
                .and_then(|heads| self.size_or("attention.key_length", self.width / heads));
            let rotated = head.and_then(|head| self.size_or("rope.dimension_count", head));
            return rotated.is_ok_and(|rotated| shape == [rotated as u64 / 2]);
        }
        match stem {
            // A classifier may have one output.
            "cls.norm" | "cls.output" => shape[0] == self.width as u64,
            _ if OTHERS.iter().any(has) => shape.len() == 2 || name.contains("norm"),
            _ => FROM_THE_STREAM.iter().any(has) && shape.len() == 2 && shape[0] == self.width as u64,
        }
    }
}
