//! What goes into a release.

use super::folder::Folder;
use super::item::{Item, Kind, Way};
use super::options::ReleaseOptions;
use super::source::Source;
use crate::arch::drafts;
use crate::base::monitor::Monitor;
use crate::error::{Result, ensure};
use crate::model::Tensor;
use crate::quantize::plan::TypeRecipe;
use crate::quantize::{Contents, NamedRecipe, default_stem, input_digest};

/// For models of at least so many weights. A larger model bears fewer bits, and more of its users need them.
const LADDERS: [(u64, &[&str]); 4] = [
    (30_000_000_000, &["iq2_xxs", "iq2_m", "q3_k_m", "q4_k_m", "q5_k_m", "q8_0"]),
    (6_000_000_000, &["iq2_m", "q3_k_m", "q4_k_m", "q5_k_m", "q6_k", "q8_0"]),
    (1_000_000_000, &["q3_k_m", "q4_k_m", "q5_k_m", "q6_k", "q8_0"]),
    (0, &["q4_k_m", "q5_k_m", "q6_k", "q8_0"]),
];
/// From so many bits on, a weight's error is small beside that of the runtime's own rounding, and calibration is not worth its time.
const LEAST_PLAIN_BITS: f64 = 8.0;
const PROJECTOR_TYPE: &str = "f16";
const DRAFT_TYPE: &str = "q8_0";

pub fn all(source: &Source, options: &ReleaseOptions, folder: &Folder, monitor: &dyn Monitor) -> Result<Vec<Item>> {
    let with_settings = |digest| xxhash_rust::xxh3::xxh3_64_with_seed(&options.most_file_bytes.to_le_bytes(), digest);
    let calibrated = if options.calibrates { Way::Calibrated(options.chunks) } else { Way::Plain };
    let item = |kind, contents, preset: NamedRecipe, digest, way| Item {
        kind,
        path: options.folder.join(format!("{}-{}.gguf", default_stem(&options.model, contents), preset.label)),
        preset: Some(preset),
        digest: with_settings(digest),
        way,
    };

    let mut items = Vec::new();
    for preset in ladder(source, options, folder, monitor)? {
        let gains = matches!(preset.recipe, TypeRecipe::Preset(it) if it.base.bits_per_weight() < LEAST_PLAIN_BITS);
        items.push(item(
            Kind::Model,
            Contents::TextModel,
            preset,
            source.digest,
            if gains { calibrated } else { Way::Plain },
        ));
    }
    if let Some(projector) = &source.projector {
        let digest = input_digest(projector, monitor)?;
        items.push(item(Kind::Mmproj, Contents::Projector, NamedRecipe::parse(PROJECTOR_TYPE)?, digest, Way::Plain));
    }
    if drafts::first_layer(&source.model).is_some() {
        items.push(item(Kind::Mtp, Contents::DraftLayers, NamedRecipe::parse(DRAFT_TYPE)?, source.digest, Way::Plain));
    }
    // A run that does not calibrate keeps an earlier run's, while that is up to date.
    let path = options.folder.join(format!("{}-imatrix.gguf", source.name));
    items.push(Item { kind: Kind::Imatrix, path, preset: None, digest: with_settings(source.digest), way: calibrated });

    if !options.replaces {
        items.iter().filter(|item| item.is_wanted()).try_for_each(|item| folder.check_is_ours(item))?;
    }
    Ok(items)
}

/// An upload takes all that is in the folder, so the presets that an earlier run put there stay part of the release.
fn ladder(
    source: &Source,
    options: &ReleaseOptions,
    folder: &Folder,
    monitor: &dyn Monitor,
) -> Result<Vec<NamedRecipe>> {
    let mut presets = options.presets.clone();
    if presets.is_empty() {
        let weights = source.model.tensors().iter().map(Tensor::weights).sum::<u64>();
        let (_, names) = LADDERS.iter().find(|(least, _)| weights >= *least).expect("the last ladder is for any size");
        presets = names.iter().map(|name| NamedRecipe::parse(name)).collect::<Result<_, _>>()?;
    }
    for (index, preset) in presets.iter().enumerate() {
        let is_new = presets[..index].iter().all(|earlier| earlier.recipe.name() != preset.recipe.name());
        ensure!(is_new, Invalid, "the ladder has {} twice", preset.label);
    }
    for path in folder.released() {
        let label = path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix(&source.name)?.strip_prefix('-'));
        if let Some(preset) =
            label.and_then(|label| NamedRecipe::parse(label).ok().filter(|preset| preset.label == label))
            && presets.iter().all(|known| known.label != preset.label)
        {
            monitor.note(&format!(
                "{} stays in the ladder, since it is in the folder; delete it to drop it",
                preset.label
            ));
            presets.push(preset);
        }
    }
    Ok(presets)
}
