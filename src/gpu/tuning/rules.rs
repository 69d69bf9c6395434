//! The tuning that a problem gets unless a user has searched for a better one.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::file::{Entry, SavedTuning};
use super::flash::{FlashSettings, most_seen, sums_in_halves};
use super::hardware::Hardware;
use crate::error::{Result, bail};
use crate::format::Format;
use crate::ops::{InputPrecision, Op, OpShape, Problem};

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
    /// With f32 activations, whether a pass before puts them in the order in which threads read them.
    pub transpose_inputs: bool,
    /// With f32 activations, whether codes become floats by way of f16.
    pub codes_as_halves: bool,
    /// Whether each workgroup copies the format's codebook to its own memory.
    pub stage_codebook: bool,
    /// For `matmul`, a place in the list of tiles, unless the shape decides.
    pub tile: Option<usize>,
    /// For `attention`. The portable kernel takes only its chunk.
    pub flash: FlashSettings,
}

/// The most keys in a chunk, times the threads. The scores of larger chunks take so much workgroup memory that
/// too few workgroups run at once.
const CHUNK_BY_THREADS: usize = 512 * 64;
/// As many small workgroups as a large GPU runs at once.
const RESIDENT_WORKGROUPS: usize = 1024;
/// Those that sum in f16 have so many registers that fewer do.
const RESIDENT_WITH_HALF_SUMS: usize = 640;

/// The most partial sums in a workgroup's memory. They also leave a quarter of what the adapter has for the rest.
const MOST_SHARES: usize = 4096;

/// A larger codebook is read faster through the cache than by each workgroup copying it.
const MOST_STAGED_WORDS: usize = 512;

/// Below this, a matrix has too few rows to fill a large GPU with wide workgroups.
const SMALL_ROWS: usize = 3072;
/// From here up a matrix is like an output layer: long to read, and with workgroups to spare.
const LARGE_ROWS: usize = 1 << 15;
const LONG_COLS: usize = 8192;
const TALL_ROWS: usize = 8192;

/// Like an output matrix, a down matrix or an up matrix.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Large,
    Long,
    Tall,
}

impl Shape {
    fn of(rows: usize, cols: usize) -> Option<Self> {
        match (rows, cols > LONG_COLS) {
            (LARGE_ROWS.., _) => Some(Self::Large),
            (SMALL_ROWS.., true) => Some(Self::Long),
            (TALL_ROWS.., _) => Some(Self::Tall),
            _ => None,
        }
    }
}

/// Where sweeps found something better than the rules. An entry serves every problem of its [`Shape`].
static SHIPPED: LazyLock<SavedTuning> =
    LazyLock::new(|| serde_json::from_str(include_str!("h100.json")).expect("it is a saved tuning"));

/// For the formats whose decoding limits the speed: the rows that a thread best works on at once.
fn slow_rows(format: &Format) -> Option<usize> {
    if format.rotate_input.is_some() { Some(11) } else { format.shader?.slow_rows }
}

fn codebook_words(format: &Format) -> usize {
    format.shader.map_or(0, |shader| (shader.codebook)().len())
}

/// The weights that a thread decodes at a time.
pub fn unit_weights(format: &Format) -> usize {
    if format.is_quantized() { 32 } else { 8 }
}

pub fn heads_per_key(problem: &Problem) -> usize {
    match problem.shape {
        OpShape::Scores(shape) => shape.heads / shape.key_heads,
        OpShape::Attention(shape) => shape.heads / shape.key_heads,
        _ => 1,
    }
}

/// How many query heads share each decoded key. Their queries have to stay in registers, and rotated ones pass through workgroup memory.
pub fn heads_at_once(problem: &Problem) -> usize {
    let is_wide = problem.row_types().any(|(format, cols)| format.rotate_input.is_some() && cols > 512);
    (1..=if is_wide { 2 } else { 4 }).rfind(|heads| heads_per_key(problem).is_multiple_of(*heads)).unwrap_or(1)
}

fn is_rotated(problem: &Problem) -> bool {
    problem.format.rotate_input.is_some()
}

impl Tuning {
    /// Chosen by sweeps on an H100; `docs/shaders.md` says how to run one.
    pub fn for_problem(problem: &Problem, hardware: Hardware) -> Self {
        let stage_codebook = (1..=MOST_STAGED_WORDS).contains(&codebook_words(problem.format));
        let has_codebook = problem.format.scheme().is_some();
        let tuning = match (problem.op(), problem.activations) {
            (Op::Dequant | Op::GetRows | Op::SetRows | Op::Matmul, _) => return Self::of(128, 1),
            // Small kernels, since compiling them is what takes the time there.
            (Op::Swiglu | Op::Attention, _) if hardware.software => Self::of(32, 1),
            _ if hardware.software => Self::of(32, 2),
            (Op::Attention, _) if !problem.formats().any(Format::is_quantized) => Self::of(128, 4),
            (Op::Attention, _) => Self::of(64, if problem.format.bits_per_weight() > 6.0 { 4 } else { 2 }),
            (Op::Experts, _) => Self { round_in_place: true, ..Self::of(128, 4).within_row(problem) },
            (Op::Scores, _) if !is_rotated(problem) => Self::of(64, 4),
            (Op::Scores, _) => Self::of(32, if problem.rows >= 1 << 20 { 8 } else { 4 }),
            (Op::Matvec, _) if has_codebook && problem.counts().batch == 1 && problem.rows >= SMALL_ROWS => {
                Self::for_codebook(problem, stage_codebook).within(problem)
            }
            (_, InputPrecision::F32 | InputPrecision::F16) => {
                Self::for_f32(problem).with_exception(problem).within(problem)
            }
            (_, InputPrecision::Int8) => Self::for_int8(problem).with_exception(problem).within(problem),
        };
        Self { stage_codebook, ..tuning }
    }

    /// A layer's kernels share the instruction cache. So where memory sets the speed, shorter ones with fewer rows win there.
    pub fn in_model(self, problem: &Problem) -> Self {
        let is_quick_to_decode = slow_rows(problem.format).is_none() && problem.format.scheme().is_none();
        if !self.round_in_place || !is_quick_to_decode {
            return self;
        }
        Self { rows: self.rows.min(if problem.cols > LONG_COLS { 8 } else { 4 }), ..self }
    }

    pub(super) fn of(threads: usize, rows: usize) -> Self {
        Self {
            threads,
            rows,
            batches: 2,
            round_in_place: false,
            transpose_inputs: false,
            codes_as_halves: true,
            stage_codebook: false,
            tile: None,
            flash: FlashSettings::default(),
        }
    }

    /// Loading f32 inputs costs about as much as a row of codes, so it pays to share them widely. A
    /// pass that transposes them pays where threads would read 128 bytes apart, or read many.
    fn for_f32(problem: &Problem) -> Self {
        let format = problem.format;
        let is_large = problem.rows >= LARGE_ROWS;
        let transpose_inputs = format.is_quantized()
            && problem.rows >= SMALL_ROWS
            && (format.block_weights() < 256 || problem.counts().batch > 2);
        let (threads, rows) = match problem.counts().batch {
            3.. => (64, 4),
            _ if !format.is_quantized() => (128, 2),
            1 if format.block_bytes().is_multiple_of(16) => (if is_large { 32 } else { 128 }, 4),
            1 if transpose_inputs && !is_large => (128, 4),
            _ => (if is_large { 64 } else { 128 }, 8),
        };
        Self { transpose_inputs, ..Self::of(threads, (rows / problem.counts().matrices).max(2)) }
    }

    /// A pass that rounds the inputs takes 3 µs. Up to a large matrix, rounding them again in every
    /// workgroup is cheaper, if each has many rows to share that.
    fn for_int8(problem: &Problem) -> Self {
        let (is_large, is_long) = (problem.rows >= LARGE_ROWS, problem.cols > LONG_COLS);
        let slow_rows = slow_rows(problem.format);
        let in_place = |threads, rows| Self { round_in_place: true, ..Self::of(threads, rows) };
        match problem.counts().batch {
            5.. => Self::of(32, 4),
            2.. => Self::of(64, 4),
            _ if is_large && let Some(rows) = slow_rows => Self::of(if rows <= 4 { 32 } else { 128 }, rows),
            _ if is_large && problem.format.bits_per_weight() < 2.5 => Self::of(32, 8),
            _ if is_large => Self::of(128, 3),
            _ if problem.op() == Op::Swiglu => in_place(128, 6),
            _ if is_long && slow_rows.is_some() => Self::of(256, 4),
            _ if is_long => in_place(256, 11),
            _ => in_place(128, slow_rows.map_or(12, |rows| rows.max(6))),
        }
    }

    /// Looking points up limits these formats. Many rows share the cost of a staged codebook, which takes the room of more.
    fn for_codebook(problem: &Problem, is_staged: bool) -> Self {
        let (is_int8, rows) = (problem.activations == InputPrecision::Int8, if is_staged { 8 } else { 11 });
        let tuning = match Shape::of(problem.rows, problem.cols) {
            Some(Shape::Large) => Self::of(64, if is_int8 { rows } else { 8 }),
            Some(Shape::Long) => Self::of(256, if is_int8 { rows } else { 4 }),
            _ => Self::of(128, if is_int8 || is_staged { 11 } else { 6 }),
        };
        Self { round_in_place: is_int8 && problem.rows < LARGE_ROWS, transpose_inputs: !is_int8, ..tuning }
    }

    fn with_exception(self, problem: &Problem) -> Self {
        let Some(shape) = Shape::of(problem.rows, problem.cols) else { return self };
        let has_shape = |entry: &&Entry| Shape::of(entry.rows as usize, entry.cols as usize) == Some(shape);
        match SHIPPED.entries_like(problem).find(has_shape) {
            Some(entry) => self.with(&entry.settings),
            None => self,
        }
    }

    /// With no more threads than a row has work for, and enough workgroups to fill a large GPU.
    fn within(self, problem: &Problem) -> Self {
        Self { rows: if problem.rows < SMALL_ROWS { self.rows.min(4) } else { self.rows }, ..self.within_row(problem) }
    }

    fn within_row(self, problem: &Problem) -> Self {
        let units = problem.cols / unit_weights(problem.format);
        Self { threads: self.threads.min(units.next_power_of_two().max(32)), ..self }
    }

    /// Whole batches for any format, few enough for workgroup memory to hold their scores, and for the GPU to be full.
    pub fn chunk(&self, problem: &Problem, hardware: Hardware) -> usize {
        let batch = (self.threads * self.rows * 32 / problem.cols).next_power_of_two();
        // A head that is no power of two leaves part of a batch over.
        let spare = if problem.row_types().all(|(_, cols)| cols == problem.cols && cols.is_power_of_two()) {
            0
        } else {
            self.threads * self.rows
        };
        let room = (hardware.workgroup_bytes / 16 - self.threads * (self.rows + 1) - 32).saturating_sub(spare);
        let across = problem.counts().batch * problem.counts().lines_each / heads_at_once(problem);
        let seen =
            if let OpShape::Attention(shape) = problem.shape { most_seen(&shape, problem.rows) } else { problem.rows };
        let resident = if sums_in_halves(problem, hardware) { RESIDENT_WITH_HALF_SUMS } else { RESIDENT_WORKGROUPS };
        let filling = if hardware.software { 128 } else { (seen * across / resident).next_power_of_two() };
        (self.flash.chunk.unwrap_or(filling.clamp(64, CHUNK_BY_THREADS / self.threads)).min(room) / batch).max(1)
            * batch
    }

    /// Lowered until the sums for each row fit the workgroup.
    pub fn fitted(mut self, problem: &Problem, hardware: Hardware) -> Self {
        let sums_per_row = match problem.op() {
            Op::Dequant | Op::GetRows | Op::SetRows | Op::Matmul => return self,
            Op::Attention => {
                let lanes = problem.row_types().map(|(format, cols)| cols / unit_weights(format)).fold(1, usize::max);
                let threads = self.threads.min(128).max(lanes.next_power_of_two());
                return Self { threads, rows: self.rows.min(512 / threads).min(8), ..self };
            }
            Op::Experts => 1,
            Op::Scores => heads_at_once(problem),
            Op::Matvec | Op::Swiglu => problem.counts().matrices * problem.counts().batch,
        };
        let shares = MOST_SHARES.min(hardware.workgroup_bytes / 4 * 3 / 4);
        let room = shares - if self.stage_codebook { codebook_words(problem.format) } else { 0 };
        let too_many = |tuning: &Self| tuning.rows * sums_per_row > tuning.threads.min(room / tuning.threads);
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
    pub fn with(mut self, settings: &BTreeMap<String, usize>) -> Self {
        for (name, value) in settings {
            self.set(name, *value).expect("settings are checked when they are read");
        }
        self
    }

    pub(super) fn set(&mut self, name: &str, value: usize) -> Result<()> {
        match (name, value) {
            ("threads", 32 | 64 | 128 | 256) => self.threads = value,
            ("rows", 1..=32) => self.rows = value,
            ("batches", 1..=64) => self.batches = value,
            ("tile", 0..8) => self.tile = Some(value),
            ("chunk", 1..=4096) => self.flash.chunk = Some(value),
            ("subgroups", 1 | 2 | 4 | 8) => self.flash.subgroups = Some(value),
            ("keys", 16 | 32 | 64) => self.flash.keys = Some(value),

            ("round_in_place", 0 | 1) => self.round_in_place = value == 1,
            ("transpose_inputs", 0 | 1) => self.transpose_inputs = value == 1,
            ("codes_as_halves", 0 | 1) => self.codes_as_halves = value == 1,
            ("stage_codebook", 0 | 1) => self.stage_codebook = value == 1,
            _ => bail!(Invalid, "{name}={value} is not a tuning"),
        }
        Ok(())
    }
}
