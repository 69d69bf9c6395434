//! How a model is quantized, whatever its types and files are.

use std::path::PathBuf;

use super::plan::{Preset, TypeRecipe};
use crate::calibrate::TextOptions;
use crate::format::Effort;
use crate::forward::DeviceChoice;
use crate::round::RoundOptions;

pub struct Method {
    /// With calibration, matrices are also rounded with error feedback.
    pub importance: ImportanceSource,
    /// By default, what each output's preset needs.
    pub equalize: Option<EqualizePolicy>,
    pub effort: Effort,
    /// With calibration: whether a preset that stands for a size gives only that, and the types are chosen within it.
    pub chooses_types: bool,
    /// With calibration: whether each matrix also makes up for the errors of those before it.
    pub correct: bool,
    /// With correction: whether errors are fed back across rows too, and whether the scales are then distilled.
    pub across_rows: bool,
    pub distils: bool,
    /// With calibration: whether finished layers are kept beside the output, so that an interrupted run can go on.
    pub journal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EqualizePolicy {
    Equalize,
    /// Give an equalized model's tensors back as the original had them.
    Undo,
    /// Keep whatever scales the input has.
    Leave,
}

pub enum ImportanceSource {
    /// From the weights and the norms; for an output that is being equalized or whose types need more, from a probe.
    Estimate,
    Probe,
    /// Several are merged.
    Imatrix {
        paths: Vec<PathBuf>,
        filter: ImatrixFilter,
    },
    Calibration {
        text: TextOptions,
        device: DeviceChoice,
        /// Where to save what the model writes.
        save_text: Option<PathBuf>,
    },
}

/// Which entries of an importance matrix to use, by parts of their names.
pub enum ImatrixFilter {
    Only(Vec<String>),
    AllBut(Vec<String>),
}

impl Method {
    pub fn plain(importance: ImportanceSource) -> Self {
        Self {
            importance,
            equalize: None,
            effort: Effort::Normal,
            chooses_types: false,
            correct: false,
            across_rows: false,
            distils: false,
            journal: false,
        }
    }

    /// With all that calibration allows.
    pub fn at_its_best(self) -> Self {
        Self { chooses_types: true, correct: true, across_rows: true, distils: true, journal: true, ..self }
    }

    pub fn calibrates(&self) -> bool {
        matches!(self.importance, ImportanceSource::Calibration { .. })
    }

    /// The preset within whose size it chooses the types, if it does.
    pub(super) fn chooses_within(&self, recipe: &TypeRecipe) -> Option<&'static Preset> {
        let TypeRecipe::Preset(preset) = recipe else { return None };
        (self.chooses_types && preset.is_a_size()).then_some(preset)
    }

    pub(super) fn rounding(&self) -> RoundOptions {
        RoundOptions {
            effort: self.effort,
            correct: self.correct,
            across_rows: self.across_rows,
            distils: self.distils,
        }
    }

    /// For digests: it differs between ways of rounding.
    pub(super) fn rounding_number(&self) -> u64 {
        u64::from(self.correct) + 4 * u64::from(self.across_rows) + 8 * u64::from(self.distils)
    }

    /// Whether outputs that start from one model can share a pass over the text.
    pub(super) fn shares_passes(&self) -> bool {
        !self.correct && !self.journal
    }
}

impl ImatrixFilter {
    pub fn parts(&self) -> &[String] {
        let (Self::Only(parts) | Self::AllBut(parts)) = self;
        parts
    }

    pub fn keeps(&self, name: &str) -> bool {
        self.parts().iter().any(|part| name.contains(part)) == matches!(self, Self::Only(_))
    }
}
