//! How our kernels divide their work. Every choice here is correct everywhere; only the speed differs.

use anyhow::{Context, bail, ensure};

use super::{Activations, Op, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// Threads in a workgroup: 32, 64, 128 or 256.
    pub threads: usize,
    /// Rows, or keys, that a thread works on at once.
    pub rows: usize,
    /// For `scores`, how many times a workgroup does that.
    pub batches: usize,
    /// With int8 activations, whether each thread rounds its own, in place of a pass before.
    pub round_in_place: bool,
    /// With f32 activations, whether codes become floats by way of f16.
    pub codes_as_halves: bool,
}

/// Workgroup memory holds this many partial sums, within the 16 KiB that every adapter has.
const MOST_SHARES: usize = 3072;

impl Tuning {
    pub fn for_problem(problem: &Problem, software: bool) -> Self {
        let base = Self { threads: 64, rows: 4, batches: 4, round_in_place: false, codes_as_halves: true };
        match problem.op {
            Op::Dequant => Self { threads: 128, ..base },
            _ if software => Self { threads: 32, rows: 2, ..base },
            Op::Scores => Self { threads: 128, ..base },
            _ if problem.tokens > 2 && problem.activations == Activations::F32 => Self { rows: 2, ..base },
            _ => base,
        }
    }

    /// Lowered until `sums_per_row` sums for each row fit the workgroup.
    pub(super) fn fitted(mut self, sums_per_row: usize) -> Self {
        let too_many = |tuning: &Self| tuning.rows * sums_per_row > tuning.threads.min(MOST_SHARES / tuning.threads);
        while too_many(&self) {
            if self.rows > 1 {
                self.rows -= 1;
            } else {
                self.threads /= 2;
            }
        }
        self
    }

    /// With some fields replaced.
    pub(super) fn with(mut self, settings: &[(String, usize)]) -> Self {
        for (name, value) in settings {
            self.set(name, *value).expect("a sweep checks its settings");
        }
        self
    }

    fn set(&mut self, name: &str, value: usize) -> anyhow::Result<()> {
        match (name, value) {
            ("threads", 32 | 64 | 128 | 256) => self.threads = value,
            ("rows", 1..=32) => self.rows = value,
            ("batches", 1..=64) => self.batches = value,
            ("round_in_place", 0 | 1) => self.round_in_place = value == 1,
            ("codes_as_halves", 0 | 1) => self.codes_as_halves = value == 1,
            _ => bail!("{name}={value} is not a tuning"),
        }
        Ok(())
    }
}

/// Every combination of the values in `QTOOL_TUNE`, such as `threads=64,128 rows=2,4,8`.
pub struct Sweep(pub(super) Vec<Vec<(String, usize)>>);

impl Sweep {
    pub fn from_environment() -> anyhow::Result<Option<Self>> {
        std::env::var("QTOOL_TUNE").ok().map(|text| Self::parse(&text).context("QTOOL_TUNE")).transpose()
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let mut combinations = vec![Vec::new()];
        let mut probe = Tuning { threads: 0, rows: 0, batches: 0, round_in_place: false, codes_as_halves: false };
        for setting in text.split_whitespace() {
            let (name, values) = setting.split_once('=').context("write each setting as NAME=VALUE,VALUE")?;
            let mut extended = Vec::new();
            for value in values.split(',') {
                let value = value.parse()?;
                probe.set(name, value)?;
                extended.extend(combinations.iter().map(|others: &Vec<_>| [others.clone(), vec![(name.to_owned(), value)]].concat()));
            }
            ensure!(extended.len() <= 1024, "too many combinations");
            combinations = extended;
        }
        Ok(Self(combinations))
    }
}
