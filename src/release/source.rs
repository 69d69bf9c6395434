//! What a release is made from, opened and checked.

use std::hash::Hasher;

use xxhash_rust::xxh3::Xxh3;

use super::options::ReleaseOptions;
use crate::arch::Network;
use crate::base::monitor::Monitor;
use crate::base::text::printable;
use crate::check::Header;
use crate::error::{Context, Result, ensure};
use crate::forward::{Extent, ModelSet, Text, check_predicts_tokens};
use crate::import::{self, Imported};
use crate::model::{Model, is_remote};
use crate::output::is_same_place;
use crate::quantize::{Contents, default_stem, input_digest};

/// llama.cpp's `-hf` takes no file with one of these in its name for the model.
const COMPANIONS_WORDS: [&str; 6] = ["mmproj", "mtp-", "imatrix", "dflash-", "eagle3-", "dspark-"];

pub struct Source {
    pub model: Model,
    pub network: Network,
    pub projector: Option<Model>,
    /// What the files' names start with.
    pub name: String,
    pub hub_id: Option<String>,
    /// The user's texts to judge on, and how many tokens of them are run.
    pub texts: Vec<Text>,
    pub(super) text_tokens: usize,
    /// Of the model's keys and weights.
    pub(super) digest: u64,
}

impl Source {
    pub(super) fn open(options: &ReleaseOptions, monitor: &dyn Monitor) -> Result<Self> {
        let path = &options.model;
        ensure!(!is_remote(path), Invalid, "{} is a URL; download it", path.display());
        let Imported { model, warnings, in_projector } = import::open(path)?;
        let is_beside_config =
            import::files(&model).iter().any(|file| is_same_place(file, &options.folder.join(import::CARD)));
        ensure!(
            !is_beside_config,
            Invalid,
            "{} holds the model itself, with its own card; name another folder",
            options.folder.display()
        );
        let texts = Text::read_all(&options.texts)?;
        let set = ModelSet::new(&model, &[], &texts, Extent::default())?;
        check_predicts_tokens(&set.original, "a release").context(path.display())?;
        let projector = if in_projector.is_empty() { None } else { Some(import::open_projector(path)?.model) };

        warnings.iter().for_each(|warning| monitor.warn(warning));
        for problem in Header::of(&model).problems {
            monitor.warn(&format!("every file will fail its check, as the model does: {problem}"));
        }
        let name = default_stem(path, Contents::TextModel);
        if let Some(word) = COMPANIONS_WORDS.iter().find(|word| format!("{name}-").contains(*word)) {
            monitor.warn(&format!(
                "llama.cpp's -hf will not find the files, since {} has \"{word}\" in it",
                printable(name.as_bytes())
            ));
        }
        Ok(Self {
            hub_id: options.hub_id.clone().or_else(|| import::hub_id(&model)),
            digest: input_digest(&model, monitor)?,
            text_tokens: set.texts.iter().map(|text| text.chunks.tokens.len()).sum(),
            network: set.original,
            model,
            projector,
            name,
            texts,
        })
    }

    /// Of all that decides a file's scores, beside the file.
    pub(super) fn judging_digest(&self) -> u64 {
        let mut hash = Xxh3::with_seed(self.digest);
        for text in &self.texts {
            std::hash::Hash::hash(&(&text.text, text.is_jsonl), &mut hash);
        }
        hash.finish()
    }
}
