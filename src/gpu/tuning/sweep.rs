//! Tunings to try.

use super::file::Settings;
use super::rules::Tuning;
use crate::error::{Context, Result, ensure, error};
use crate::ops::{InputPrecision, Op};

/// Every combination of some values, for the ops and activations that they bear on.
#[derive(Clone)]
pub struct Sweep {
    pub combinations: Vec<Settings>,
    pub ops: &'static [Op],
    pub activations: &'static [InputPrecision],
}

const ROW_SUMS: &[Op] = &[Op::Matvec, Op::Swiglu, Op::Experts];
const SEARCH: [(&[Op], &[InputPrecision], &str); 6] = [
    (ROW_SUMS, &[InputPrecision::F32], "threads=32,64,128,256 rows=2,4,6,8,11 transpose_inputs=0,1"),
    (ROW_SUMS, &[InputPrecision::Int8], "threads=32,64,128,256 rows=3,4,8,11,16 round_in_place=0,1"),
    (&[Op::Scores], &InputPrecision::ALL, "threads=32,64,128 rows=2,4,8 batches=2,4"),
    (&[Op::Matmul], &InputPrecision::ALL, "tile=0,1,2,3,4,5,6,7"),
    (&[Op::Attention], &[InputPrecision::F32], "threads=32,64,128 rows=2,4,8 chunk=256,512"),
    (&[Op::Attention], &[InputPrecision::F16], "keys=16,32,64 chunk=256,512,1024"),
];

impl Sweep {
    /// Those that a search of a card tries.
    pub fn to_search() -> Vec<Self> {
        let sweep = |(ops, activations, text)| Self { ops, activations, ..Self::parse(text).expect("these are valid") };
        SEARCH.map(sweep).into()
    }

    /// That of `QTOOL_TUNE`, such as `threads=64,128 rows=2,4,8`.
    pub fn from_environment() -> Result<Option<Self>> {
        std::env::var("QTOOL_TUNE").ok().map(|text| Self::parse(&text).context("QTOOL_TUNE")).transpose()
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut combinations = vec![Settings::new()];
        for setting in text.split_whitespace() {
            let (name, values) =
                setting.split_once('=').ok_or_else(|| error!(Invalid, "write each setting as NAME=VALUE,VALUE"))?;
            let mut extended = Vec::new();
            for value in values.split(',') {
                let value = value.parse()?;
                Tuning::of(32, 1).set(name, value)?;
                let with_value =
                    |others: &Settings| others.clone().into_iter().chain([(name.to_owned(), value)]).collect();
                extended.extend(combinations.iter().map(with_value));
            }
            ensure!(extended.len() <= 1024, Invalid, "too many combinations");
            combinations = extended;
        }
        Ok(Self { combinations, ops: &Op::ALL, activations: &InputPrecision::ALL })
    }
}
