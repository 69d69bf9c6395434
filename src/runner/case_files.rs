//! A case as a folder of files, which is how it reaches another process or another machine. `docs/kernels.md` has the format.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use super::interface::Stop;
use crate::base::text::printable;
use crate::base::user_file;
use crate::error::{Context, Result, ensure, error};
use crate::format::Format;
use crate::ops::data::{Data, InputSet, Weights};
use crate::ops::output::Output;
use crate::ops::{Counts, InputPrecision, Layout, Limits, Op, Problem};

pub const PROTOCOL: u32 = 1;
const DESCRIPTION: &str = "case.txt";
const OUTPUT: &str = "output.bin";
/// This bounds each number of a case, and `MOST_WEIGHTS` their product.
const LARGEST_SIZE: usize = 1 << 31;
const MOST_WEIGHTS: u128 = 1 << 36;

/// A case that was read back.
pub struct Stored {
    pub problem: Problem,
    pub data: Data,
    pub copies: usize,
    fields: Fields,
}

/// `extra` is further lines for the description.
pub fn write(folder: &Path, problem: &Problem, data: &Data, copies: usize, extra: &[(&str, String)]) -> Result<()> {
    let values = problem.counts().value_format.unwrap_or(problem.format);
    let limits = problem.lowered_limits.map_or((0, 0), |limits| (limits.binding_bytes, limits.groups_per_dimension));
    let names = [
        ("op", problem.op().name()),
        ("format", problem.format.name()),
        ("value_format", values.name()),
        ("activations", problem.activations.name()),
    ];
    let numbers = [
        ("rows", problem.rows),
        ("cols", problem.cols),
        ("tokens", problem.counts().batch),
        ("matrices", problem.counts().matrices),
        ("per_token", problem.counts().lines_each),
        ("distinct_rows", data.weights.distinct_rows),
        ("row_bytes", problem.row_bytes()),
        ("value_row_bytes", values.bytes_for(problem.value_cols())),
        ("sets", data.sets.len()),
        ("input_floats", problem.input_floats()),
        ("indices", problem.operation().indices()),
        ("output_floats", problem.output_floats()),
        ("copies", copies),
        ("one_hot", data.is_one_hot().into()),
        ("offset", problem.layout.offset),
        ("interleaved", problem.layout.interleaved.into()),
        ("binding_bytes", limits.0),
        ("max_groups", limits.1 as usize),
    ];
    let mut text = format!("protocol {PROTOCOL}\n");
    text.extend(names.map(|(key, name)| format!("{key} {name}\n")));
    text.extend(
        numbers.into_iter().chain(problem.operation().settings()).map(|(key, number)| format!("{key} {number}\n")),
    );
    text.extend(extra.iter().map(|(key, value)| format!("{key} {}\n", printable(value.as_bytes()))));

    let of_sets = |part: fn(&InputSet) -> &[u8]| data.sets.iter().map(part).collect::<Vec<_>>().concat();
    let mut files = vec![
        (DESCRIPTION, text.into_bytes()),
        ("weights.bin", data.weights.matrices.concat()),
        ("input.bin", of_sets(|set| bytemuck::cast_slice(&set.floats))),
        ("indices.bin", of_sets(|set| bytemuck::cast_slice(&set.indices))),
    ];
    let optional = [
        ("mask.bin", of_sets(|set| bytemuck::cast_slice(&set.mask))),
        ("sinks.bin", of_sets(|set| bytemuck::cast_slice(&set.sinks))),
    ];
    files.extend(optional.into_iter().filter(|(_, bytes)| !bytes.is_empty()));
    let write = || {
        fs::create_dir_all(folder)
            .and_then(|()| files.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes)))
    };
    write().with_context(|| folder.display().to_string())
}

pub fn is_case(folder: &Path) -> bool {
    folder.join(DESCRIPTION).exists()
}

impl Stored {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(DESCRIPTION);
        let text = user_file::read_text(&path)?;
        let pairs = text.lines().filter_map(|line| line.trim().split_once(' '));
        let fields = Fields(pairs.map(|(key, value)| (key.into(), value.trim().into())).collect());
        let described =
            || Ok((fields.problem()?, fields.size("distinct_rows")?, fields.size("sets")?, fields.size("copies")?));
        let (problem, distinct_rows, sets, copies) =
            Result::<_>::with_context(described(), || path.display().to_string())?;

        let sizes = Vec::from_iter(problem.matrix_types().map(|(format, cols)| distinct_rows * format.bytes_for(cols)));
        let bytes = read_exactly(folder, "weights.bin", sizes.iter().map(|&size| size as u128).sum())?;
        let mut rest = &bytes[..];
        let matrices = sizes.iter().filter_map(|&size| rest.split_off(..size)).map(Vec::from).collect();

        let (floats, indices) = (problem.input_floats(), problem.operation().indices());
        ensure!(sets <= 1 << 16 && (sets == 1 || floats + indices > 0), Invalid, "{}: too many sets", path.display());
        let all_floats = read_values::<f32>(folder, "input.bin", sets, floats)?;
        let all_indices = read_values(folder, "indices.bin", sets, indices)?;
        let masks = read_values(folder, "mask.bin", sets, problem.operation().mask_values(&problem))?;
        let sinks = read_values(folder, "sinks.bin", sets, problem.operation().sinks())?;
        let set = |(((floats, indices), mask), sinks): (((Vec<f32>, _), _), _)| {
            let hot = |vector: &[f32]| vector.iter().position(|&input| input != 0.0).unwrap_or(0);
            let is_one_hot = fields.number("one_hot").is_ok_and(|flag| flag == 1);
            let hot_columns = if is_one_hot { floats.chunks(problem.cols).map(hot).collect() } else { Vec::new() };
            InputSet { floats, indices, mask, sinks, hot_columns }
        };
        let sets = all_floats.into_iter().zip(all_indices).zip(masks).zip(sinks).map(set).collect();
        let data = Data { weights: Arc::new(Weights { matrices, distinct_rows }), sets };
        let range = problem.operation().index_range(&problem);
        let are_in_range =
            data.sets.iter().flat_map(|set| &set.indices).all(|&index| range.contains(&(index as usize)));
        ensure!(are_in_range, Invalid, "{}: indices.bin has an index out of range", folder.display());
        Ok(Self { problem, data, copies, fields })
    }

    /// One of the extra lines that it was written with.
    pub fn field(&self, key: &str) -> Option<&str> {
        self.fields.text(key).ok()
    }
}

struct Fields(BTreeMap<String, String>);

impl Fields {
    fn text(&self, key: &str) -> Result<&str> {
        self.0.get(key).map(String::as_str).ok_or_else(|| error!(Invalid, "it has no line for {key}"))
    }

    fn number(&self, key: &str) -> Result<usize> {
        let number = self.text(key)?.parse().ok().filter(|&number| number <= LARGEST_SIZE);
        number.ok_or_else(|| error!(Invalid, "{key} must be a whole number, {LARGEST_SIZE} at most"))
    }

    fn size(&self, key: &str) -> Result<usize> {
        self.number(key).and_then(|size| if size > 0 { Ok(size) } else { Err(error!(Invalid, "{key} must not be 0")) })
    }

    fn problem(&self) -> Result<Problem> {
        let version = self.number("protocol")?;
        ensure!(version == PROTOCOL as usize, Invalid, "it is of protocol {version}, and this qtool reads {PROTOCOL}");
        let (op, format) = (Op::by_name(self.text("op")?)?, Format::by_name(self.text("format")?)?);
        let least = op.problem(format, self.size("rows")?, self.size("cols")?);
        let (binding_bytes, groups_per_dimension) = (self.number("binding_bytes")?, self.number("max_groups")? as u32);
        let counts = Counts {
            batch: self.size("tokens")?,
            matrices: self.size("matrices")?,
            lines_each: self.size("per_token")?,
            value_format: least.counts().value_format.and(Some(Format::by_name(self.text("value_format")?)?)),
        };
        // Cases from before a setting was added have no line for it.
        let shape = least.with_counts(counts).operation().with_settings(&|key| self.number(key).unwrap_or(0));
        let dense = Layout::at(self.number("offset")?);
        let problem = Problem {
            activations: InputPrecision::by_name(self.text("activations")?)?,
            layout: if self.number("interleaved")? == 1 { dense.of_cache() } else { dense },
            lowered_limits: (binding_bytes > 0).then_some(Limits { binding_bytes, groups_per_dimension }),
            ..least.with(shape)
        };
        let sizes = [problem.rows, problem.cols.max(problem.value_cols()), counts.matrices.max(counts.lines_each)];
        let is_sound = sizes.iter().map(|&size| size as u128).product::<u128>() <= MOST_WEIGHTS
            && problem.counts().matrices <= 1 << 16
            && problem.is_within_limits()
            && self.size("distinct_rows")? <= problem.rows
            && problem.has_whole_blocks()
            && problem.formats().all(Format::can_decode)
            && problem.operation().is_defined_for(format)
            && problem.counts() == counts
            && problem.operation().is_sound();
        ensure!(is_sound, Invalid, "its sizes and formats do not make a case of {}", op.name());
        Ok(problem)
    }
}

/// For each set, so many values. With none, the file need not be there.
fn read_values<T: bytemuck::Pod>(folder: &Path, name: &str, sets: usize, count: usize) -> Result<Vec<Vec<T>>> {
    if count == 0 {
        return Ok(vec![Vec::new(); sets]);
    }
    let bytes = read_exactly(folder, name, sets as u128 * count as u128 * size_of::<T>() as u128)?;
    Ok(bytes.chunks(count * size_of::<T>()).map(bytemuck::pod_collect_to_vec).collect())
}

fn read_exactly(folder: &Path, name: &str, bytes: u128) -> Result<Vec<u8>> {
    let path = folder.join(name);
    let read = || {
        let status = fs::metadata(&path)?;
        let found = status.len();
        match u128::from(found) == bytes {
            _ if !status.is_file() => Err(io::Error::other("it is not a regular file")),
            true => fs::read(&path),
            false => Err(io::Error::other(format!("it has {found} bytes, and should have {bytes}"))),
        }
    };
    read().with_context(|| path.display().to_string())
}

pub fn write_output(folder: &Path, output: &Output) -> io::Result<()> {
    fs::write(folder.join(OUTPUT), bytemuck::cast_slice(&output.sets.concat()))
}

pub fn remove_output(folder: &Path) {
    drop(fs::remove_file(folder.join(OUTPUT)));
}

/// An output that is missing, or of the wrong size, fails its case.
pub fn read_output(folder: &Path, problem: &Problem, sets: usize) -> Result<Vec<Vec<u32>>, Stop> {
    let bytes = 4 * problem.output_floats();
    let output =
        read_exactly(folder, OUTPUT, (sets * bytes) as u128).map_err(|error| Stop::Failed(error.to_string()))?;
    Ok(output.chunks(bytes).map(bytemuck::pod_collect_to_vec).collect())
}
