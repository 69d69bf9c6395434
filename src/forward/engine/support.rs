//! Which networks can be planned.

use super::cache::CacheLayout;
use super::resident::{bytes_on_gpu, head_norms};
use crate::arch::{Attention, Block, CacheShape, Network, NormKind, Part};
use crate::base::text::size;
use crate::forward::decoder::Session;
use crate::forward::gpu::GpuBackend;
use crate::model::Tensor;
use crate::ops::layout::SLACK_BYTES;

/// For the activations of a prompt, and for the driver.
const WORKING_BYTES: u64 = 1 << 30;
/// `route.wgsl` keeps four words for each in workgroup memory.
const MOST_EXPERTS: usize = 960;
const WIDEST_HEAD: usize = 1024;

/// What keeps a network from the planned path, as a clause.
pub fn obstacle(gpu: &GpuBackend, network: &Network, session: Session) -> Option<String> {
    in_network(gpu, network, session).or_else(|| memory_shortage(gpu, network, session, 0))
}

fn in_network(gpu: &GpuBackend, network: &Network, session: Session) -> Option<String> {
    let binding = gpu.workspace.binding_bytes();
    let in_part = |part: &Part| match part {
        Part::Attention(attention) => in_attention(attention, session),
        Part::Mlp(_) | Part::Experts(_) | Part::DenseAndExperts(_) => {
            let count = part.experts().map_or(0, |experts| experts.router.logits.outputs());
            (count > MOST_EXPERTS).then(|| format!("it has over {MOST_EXPERTS} experts"))
        }
        Part::LatentAttention(_) => Some("it has latent attention".into()),
        Part::DeltaNet(_) | Part::ShortConvolution(_) | Part::StateSpace(_) => Some("it has recurrent layers".into()),
        Part::LayerEmbedding(_) => Some("its layers have embeddings of their own".into()),
    };
    let in_matrix = |tensor: &Tensor| match tensor.row_length() % 8 {
        _ if bytes_on_gpu(tensor) + SLACK_BYTES > binding => {
            Some(format!("{} is larger than a binding", tensor.name()))
        }
        0 => None,
        _ => Some(format!("the rows of {} are no multiple of 8", tensor.name())),
    };
    let in_block = |block: &Block| {
        let lacks_norm = block.pre_norm.is_none() && !matches!(block.part, Part::DenseAndExperts(_));
        in_part(&block.part).or_else(|| lacks_norm.then(|| "a block has no norm before it".into()))
    };
    let in_blocks = network.blocks.iter().find_map(in_block);
    in_blocks.or_else(|| matrices(network).into_iter().find_map(in_matrix))
}

/// As a clause, if the model and its cache do not fit the card with so many bytes to spare.
pub fn memory_shortage(gpu: &GpuBackend, network: &Network, session: Session, spare: u64) -> Option<String> {
    let attentions = network.blocks.iter().filter_map(|block| block.part.attention());
    let (caches, rope_table): (Vec<_>, _) = if in_network(gpu, network, session).is_none() {
        let widest_rope = attentions.clone().filter_map(|part| Some(part.rope.as_ref()?.width)).max().unwrap_or(0);
        let caches = attentions.filter(|part| part.own().is_some()).map(|part| CacheLayout::of(part, session).bytes());
        (caches.collect(), session.tokens.saturating_mul(4 * widest_rope))
    } else {
        (
            network
                .blocks
                .iter()
                .flat_map(|block| [floats_on_slow_path(block, session).saturating_mul(4); 2])
                .collect(),
            0,
        )
    };
    if caches.iter().chain([&rope_table]).any(|&bytes| bytes > gpu.workspace.binding_bytes()) {
        return Some(format!("a context of {} tokens needs a larger buffer than the card allows", session.tokens));
    }
    let bytes = matrices(network).into_iter().map(bytes_on_gpu).chain(caches).map(|bytes| bytes as u64);
    let (needed, has) = (bytes.fold(WORKING_BYTES + spare, u64::saturating_add), gpu.memory_bytes());
    (needed > has).then(|| format!("it takes {} with its cache, and the card has {}", size(needed), size(has)))
}

/// Its keys, and as many values, are kept in f32 whatever type they are rounded to.
fn floats_on_slow_path(block: &Block, session: Session) -> usize {
    let (width, window) = match block.part.sublayer().cache() {
        CacheShape::KeysAndValues { width, window } => (width, window),
        CacheShape::Keys { width } => (width, None),
        CacheShape::Nothing | CacheShape::Recurrent { .. } => return 0,
    };
    session.window.min(window.unwrap_or(usize::MAX)).saturating_mul(session.sequences * width)
}

/// Each once.
fn matrices(network: &Network) -> Vec<&Tensor> {
    let (embedding, mut seen) = (&network.embedding, std::collections::HashSet::new());
    let of_sites = network.sites().flat_map(|site| Vec::from_iter(network.site(site).all_consumers()));
    of_sites.chain([&embedding.tokens]).chain(&embedding.positions).filter(|tensor| seen.insert(tensor.id())).collect()
}

fn in_attention(attention: &Attention, session: Session) -> Option<String> {
    let (layout, norms) =
        (CacheLayout::of(attention, session), Vec::from_iter(head_norms(attention).into_iter().flatten()));
    let has_plain_norms = norms.iter().all(|norm| {
        let is_for_each_head = norm.gain.weights() == attention.heads.width as u64;
        is_for_each_head && norm.kind == NormKind::Rms && norm.bias.is_none() && norm.epsilon == norms[0].epsilon
    });
    let mut formats = [layout.keys.format, layout.values.format].into_iter();
    if let Some(format) = formats.find(|format| !format.is_for_caches() || format.cache_rule.is_none()) {
        return Some(format!("there is no kernel for a cache in {format}"));
    }
    let obstacles = [
        (attention.is_gated || attention.head_gate.is_some(), "its attention is gated"),
        (!has_plain_norms, "its heads' norms are not RMS norms of each head"),
        (layout.wide.width > WIDEST_HEAD, "its heads do not fit the cache's blocks"),
    ];
    obstacles.into_iter().find_map(|(is_there, reason)| is_there.then(|| reason.into()))
}
