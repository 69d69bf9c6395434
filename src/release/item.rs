//! One thing that a release has: a GGUF, or a set of shards.

use std::path::PathBuf;

use serde::Serialize;

use crate::quantize::NamedRecipe;

const CALIBRATED: &str = "calibrated";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Model,
    Mmproj,
    Mtp,
    Imatrix,
    Card,
    Plot,
    Checksums,
}

pub struct Item {
    pub kind: Kind,
    /// Without any shard's number.
    pub path: PathBuf,
    /// An importance matrix has none.
    pub preset: Option<NamedRecipe>,
    /// Of its input, and of the settings that hold for every item.
    pub digest: u64,
    pub way: Way,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Plain,
    /// On so many chunks, or on as many as suit the device.
    Calibrated(Option<usize>),
}

impl Item {
    /// Only calibration gives an importance matrix.
    pub fn is_wanted(&self) -> bool {
        self.kind != Kind::Imatrix || self.way != Way::Plain
    }

    /// What its file records.
    pub fn stamp(&self) -> String {
        match self.way {
            Way::Plain => format!("{:016x} plain", self.digest),
            Way::Calibrated(None) => format!("{:016x} {CALIBRATED}", self.digest),
            Way::Calibrated(Some(chunks)) => format!("{:016x} {CALIBRATED} on {chunks} chunks", self.digest),
        }
    }

    /// None if a file with this stamp is out of date, and otherwise whether it is calibrated. A calibrated file is never given
    /// up for a plain one.
    pub fn accepts(&self, stamp: &str) -> Option<bool> {
        let is_calibrated = stamp.starts_with(&format!("{:016x} {CALIBRATED}", self.digest));
        (stamp == self.stamp() || is_calibrated && self.way == Way::Plain).then_some(is_calibrated)
    }
}
