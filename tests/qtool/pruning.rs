//! Dropping layers, in every family.

use crate::support::seeded::Family;
use crate::support::{assert_says, checkpoint};

/// What a layer adds to the stream goes through one of these.
const LAST_MATRICES: [&str; 7] =
    ["o_proj", "out_proj", "c_proj", "down_proj", "output_linear", ".w2", "per_layer_projection"];

#[test]
fn without_a_layer_that_does_nothing_a_model_computes_the_same_or_is_refused() {
    let mut pruned = 0;
    for mut family in Family::all() {
        for (name, _, weights) in family.tensors.iter_mut().filter(|(name, ..)| !name.contains("norm")) {
            let is_first = name.contains("layers.0.") || name.contains("h.0.");
            if is_first && LAST_MATRICES.iter().any(|part| name.contains(part)) {
                weights.fill(0.0);
            } else if is_first && name.ends_with("layer_scalar") {
                weights.fill(1.0);
            }
        }
        let scratch = checkpoint::of_family(&family);
        let run = scratch.run("quantize model out.gguf --to f32 --prune-layers 0 --split-max-tensors 1000");
        if run.code != Some(0) {
            assert_says(&run.exits(2).stderr, &["layer"]);
            continue;
        }
        let file = scratch.files().into_iter().find(|name| name.starts_with("out")).unwrap();
        let kld = scratch.divergences(&format!("model {file}"))[0];
        assert!(kld < 1e-7, "{}: {kld}", family.name);
        pruned += 1;
    }
    assert!(pruned >= 20, "{pruned}");
}
