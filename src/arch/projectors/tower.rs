//! One encoder of a projector, with what joins it to the text model: its tensors, under a checkpoint's names and GGUF's.

use std::collections::BTreeMap;

use crate::arch::checkpoint::Rename;
use crate::arch::layout::{Layout, Sizes, float32};
use crate::model::{Metadata, Model, Tensor, Value};

/// What llama.cpp reads for every tower, and for one that takes pictures.
const KEYS: [&str; 5] =
    ["embedding_length", "feed_forward_length", "block_count", "attention.head_count", "attention.layer_norm_epsilon"];
const VISION_KEYS: [&str; 4] = ["image_size", "patch_size", "image_mean", "image_std"];

/// A [`Rename`] here has the start of each name, and what follows, such as `.bias`, carries over.
pub struct Tower {
    /// llama.cpp's `projector_type`.
    pub kind: &'static str,
    /// The section of its keys: `vision` or `audio`.
    pub sense: &'static str,
    pub(super) globals: &'static [&'static [Rename]],
    /// The first are the encoder's own.
    pub(super) blocks: &'static [Blocks],
    /// How many may follow those that are run.
    pub(super) idle_blocks: u64,
    /// GGUF's names that some models lack.
    pub(super) optional: &'static [&'static str],
    /// The starts of a checkpoint's names that llama.cpp has no use for.
    pub(super) unused: &'static [&'static str],
    /// Tensors that are the text model's embedding of a token, and those tokens.
    pub embeddings: &'static [(&'static str, &'static str)],
    /// The last matrix, and which of its dimensions is the text model's width.
    pub(super) last: (&'static str, usize),
    /// The architectures of the text models that it is made for, unless any will do.
    pub families: &'static [&'static str],
}

/// Numbered sets of tensors.
pub(super) struct Blocks {
    /// What comes before the number.
    pub theirs: &'static str,
    pub ours: &'static str,
    /// GGUF's numbers, in the checkpoint's order. With none, they are the checkpoint's.
    pub numbers: Option<fn(&Metadata) -> Vec<u64>>,
    pub renames: &'static [&'static [Rename]],
}

impl Tower {
    pub(super) const VISION: Self = Self {
        kind: "",
        sense: "vision",
        globals: &[],
        blocks: &[],
        idle_blocks: 0,
        optional: &[],
        unused: &[],
        embeddings: &[],
        last: ("", 1),
        families: &[],
    };

    pub fn is_in(&self, metadata: &Metadata) -> bool {
        metadata.get(&format!("clip.has_{}_encoder", self.sense)) == Some(&Value::Bool(true))
    }

    fn size(&self, metadata: &Metadata, setting: &str) -> Option<u64> {
        Sizes(metadata).get(&format!("{}.{setting}", self.sense))
    }

    /// Whether a checkpoint's tensor is in one of its modules, and so must have a name in the GGUF.
    pub fn needs(&self, name: &str) -> bool {
        let module = |name: &str| name.split('.').next().map(str::to_owned);
        let mut starts = self.globals.iter().copied().flatten().map(|(theirs, ..)| theirs);
        starts.any(|theirs| module(theirs) == module(name)) && !self.unused.iter().any(|start| name.starts_with(start))
    }

    /// One tensor may give several.
    pub fn rename(&self, name: &str, metadata: &Metadata) -> Vec<(String, Layout)> {
        let in_block = self.blocks.iter().find_map(|blocks| {
            let (number, rest) = name.strip_prefix(blocks.theirs)?.split_once('.')?;
            let number = number.parse::<u16>().ok()?.into();
            let number = blocks.numbers.map_or(Some(number), |all| all(metadata).get(number as usize).copied())?;
            Some((format!("{}{number}.", blocks.ours), rest, blocks.renames))
        });
        let (prefix, name, renames) = in_block.unwrap_or((String::new(), name, self.globals));
        let renamed = |&(theirs, ours, layout): &Rename| {
            let end = name.strip_prefix(theirs).filter(|end| end.is_empty() || end.starts_with('.'))?;
            // Gemma 4 wraps a matrix in a module that clamps its inputs and outputs.
            let end = end.strip_prefix(".linear").unwrap_or(end);
            Some((format!("{prefix}{ours}{end}"), layout))
        };
        renames.iter().copied().flatten().filter_map(renamed).collect()
    }

    /// The width of the text model that it is for.
    pub fn output_width(&self, model: &Model) -> Option<u64> {
        model.tensor(self.last.0)?.shape().get(self.last.1).copied()
    }

    /// The first way in which the model's keys and tensors are not those of such a tower.
    pub fn fault(&self, model: &Model) -> Option<String> {
        let metadata = model.metadata();
        let of_pictures = if self.sense == "vision" { &VISION_KEYS[..] } else { &["num_mel_bins"] };
        let mut keys = KEYS.iter().chain(of_pictures).map(|key| format!("clip.{}.{key}", self.sense));
        let lacks =
            keys.find(|key| metadata.get(key).is_none()).or_else(|| Some(format!("tensor {}", self.missing(model)?)));
        lacks.map(|name| format!("it has no {name}")).or_else(|| self.fault_in_blocks(model))
    }

    /// All blocks are alike, which shows a bias or a clamp that was lost. llama.cpp would run without it.
    fn fault_in_blocks(&self, model: &Model) -> Option<String> {
        let (start, mut blocks) = (self.blocks[0].ours, BTreeMap::<u64, BTreeMap<String, &[u64]>>::new());
        for tensor in model.tensors() {
            let name = tensor.name();
            let Some((number, rest)) = name.strip_prefix(start).and_then(|rest| rest.split_once('.')) else { continue };
            blocks.entry(number.parse().unwrap_or(u64::MAX)).or_default().insert(rest.into(), tensor.trimmed_shape());
        }
        let [count, width] =
            ["block_count", "embedding_length"].map(|key| self.size(model.metadata(), key).unwrap_or(0));
        let (Some(first), Some(&last)) = (blocks.get(&0), blocks.keys().next_back()) else {
            return Some("it has no blocks".into());
        };
        if last >= count.saturating_add(self.idle_blocks) {
            return Some(format!("it has tensors of block {last}, and its block_count is {count}"));
        }
        if first.get("ln2.weight") != Some(&&[width][..]) {
            return Some(format!("its embedding_length is {width}, and its blocks have another width"));
        }
        blocks.iter().find_map(|(number, block)| {
            let name = first.keys().chain(block.keys()).find(|name| first.get(*name) != block.get(*name))?;
            Some(format!("{start}0.{name} and {start}{number}.{name} are not both there, in one shape"))
        })
    }

    /// The first tensor that llama.cpp needs and the model lacks.
    fn missing(&self, model: &Model) -> Option<String> {
        let metadata = model.metadata();
        let of_blocks = self.blocks.iter().flat_map(|blocks| {
            // A count from a damaged file may be huge, but the first block that is not there ends the search.
            let numbers: Box<dyn Iterator<Item = u64>> = match blocks.numbers {
                Some(numbers) => Box::new(numbers(metadata).into_iter()),
                None => Box::new(0..self.size(metadata, "block_count").unwrap_or(0)),
            };
            numbers.map(|number| (format!("{}{number}.", blocks.ours), blocks.renames))
        });
        let needed = [(String::new(), self.globals)].into_iter().chain(of_blocks).flat_map(|(prefix, renames)| {
            let names = renames.iter().copied().flatten().map(|(_, ours, _)| ours);
            names.filter(|ours| !self.optional.contains(ours)).map(move |ours| format!("{prefix}{ours}"))
        });
        let is_there = |name: &String| model.tensor(name).or(model.tensor(&format!("{name}.weight"))).is_some();
        needed.chain(self.embeddings.iter().map(|(name, _)| (*name).into())).find(|name| !is_there(name))
    }
}

impl Blocks {
    pub const fn vision(theirs: &'static str, renames: &'static [&'static [Rename]]) -> Self {
        Self { theirs, ours: "v.blk.", numbers: None, renames }
    }
}

/// From a matrix whose rows go pixel by pixel, the kernel of a convolution, which goes colour by colour.
pub(super) fn by_colour(tensor: Tensor, sizes: Sizes<'_>) -> Option<Tensor> {
    let ([_, width], side) = (tensor.shape(), sizes.get("vision.patch_size")?) else { return float32(tensor, sizes) };
    let width = Some(*width).filter(|_| tensor.row_length() == 3 * side * side)?;
    tensor.decoded()?.reshaped(&[3, side * side, width])?.transposed()?.reshaped(&[side, side, 3, width])
}
