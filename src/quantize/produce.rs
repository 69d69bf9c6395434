//! Carrying plans out: rounding the outputs that are calibrated, and then writing them all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::encode::{Blocks, Loss};
use super::method::Method;
use super::self_check::SelfCheck;
use super::write::{OpenFiles, Output, Writer};
use crate::base::monitor::Monitor;
use crate::base::text::distinct;
use crate::calibrate::Calibration;
use crate::error::Result;
use crate::model::imatrix::Imatrix;
use crate::output::{Batch, finish_all};
use crate::round::{self, Journal, Rounded, Storage, Types};

#[derive(Default)]
pub struct Outcome {
    /// For each output, in the order of its plan; none for a tensor that this run did not write.
    pub losses: Vec<Vec<Option<Loss>>>,
    /// For each output, or empty if none was calibrated.
    pub self_checks: Vec<Option<SelfCheck>>,
    /// Where the model ran on text, if it did.
    pub device: Option<String>,
    pub warnings: Vec<String>,
    pub elapsed: Duration,
}

/// Works on rayon's threads. The outputs' plans have the same tensors. Also returns the importance matrix of the model before
/// any equalizing, if rounding has measured that.
pub fn produce(outputs: &mut [Output], method: &Method, monitor: &dyn Monitor) -> Result<(Outcome, Option<Imatrix>)> {
    let started = Instant::now();
    check_room(outputs, method)?;
    // This keeps other runs from writing the same files, before any long work.
    let mut left = Vec::new();
    for (index, output) in outputs.iter().enumerate().filter(|(_, output)| output.is_written()) {
        left.push((index, Batch::new(output.targets().map(|(_, target)| target))?));
    }
    left.iter().flat_map(|&(index, _)| &outputs[index].journal).try_for_each(Journal::begin)?;

    let losses = outputs.iter().map(|output| vec![None; output.plan.tensors.len()]).collect();
    let (mut outcome, mut imatrix, mut finished) = (Outcome { losses, ..Outcome::default() }, None, Vec::new());
    while let Some(&(first, _)) = left.first() {
        let prepared = Arc::clone(&outputs[first].prepared);
        let goes_with_first =
            |index: usize| index == first || method.shares_passes() && Arc::ptr_eq(&outputs[index].prepared, &prepared);
        let (group, batches): (Vec<_>, Vec<_>) = left.extract_if(.., |(index, _)| goes_with_first(*index)).unzip();

        let importance = prepared.importance(&prepared.measured);
        let mut writer = Writer::new(&prepared.model, method.effort, &importance, monitor);
        let mut rounded = None;
        if let Some(calibration) = &prepared.calibration {
            writer.rounding_digest = Some(rounding_digest(calibration, method, monitor)?);
            rounded = Some(round_group(outputs, &group, calibration, method, &writer)?);
        }
        let files =
            Vec::from_iter(group.iter().zip(batches).map(|(&index, batch)| OpenFiles::new(&outputs[index], batch)));
        for (&index, losses) in group.iter().zip(writer.write(&files)?) {
            outcome.losses[index] = losses;
        }
        for files in files {
            let (journal, pending) = (&files.output.journal, Vec::from_iter(files.into_pending()));
            if pending.is_empty() {
                journal.iter().for_each(Journal::remove_layers);
            }
            finished.extend(pending);
        }

        for &index in &group {
            outputs[index].plan.tensors.iter_mut().for_each(|tensor| tensor.blocks = None);
        }
        let Some(rounded) = rounded else { continue };
        outcome.warnings = distinct(outcome.warnings.into_iter().chain(rounded.warnings()));
        if let Some(mut measured) = rounded.imatrix
            && imatrix.is_none()
        {
            prepared.scales.undo_in_importance(&mut measured.importance, &prepared.model)?;
            imatrix = Some(measured);
        }
    }
    finish_all(finished)?;
    for output in outputs {
        // Beside an output that was kept, finished layers are another run's.
        if let Some(journal) = &output.journal
            && (output.is_written() || !journal.has_work())
        {
            journal.remove();
        }
    }
    Ok((Outcome { elapsed: started.elapsed(), ..outcome }, imatrix))
}

fn check_room(outputs: &[Output], method: &Method) -> Result<()> {
    let Some((_, first)) = outputs.iter().flat_map(Output::targets).next() else { return Ok(()) };
    let mut bytes = 0;
    for output in outputs.iter().filter(|output| output.is_written()) {
        let written: u64 = output.targets().map(|(file, _)| output.plan.files[file].bytes).sum();
        let rounded = if method.correct { output.plan.output_bytes() } else { written };
        bytes += written + if method.calibrates() { rounded } else { 0 };
    }
    Ok(first.check_room(bytes)?)
}

/// Of what decides the rounded blocks, beside the model and the plan.
fn rounding_digest(calibration: &Calibration, method: &Method, monitor: &dyn Monitor) -> Result<u64> {
    let tokens = bytemuck::cast_slice(&calibration.chunks(monitor)?.tokens);
    Ok(xxhash_rust::xxh3::xxh3_64_with_seed(tokens, method.rounding_number()))
}

/// Rounds the outputs of `group` in one pass, and gives their plans the blocks.
fn round_group(
    outputs: &mut [Output],
    group: &[usize],
    calibration: &Calibration,
    method: &Method,
    writer: &Writer<'_>,
) -> Result<Rounded> {
    let types_of = |output: &Output| -> Types {
        // Correcting needs the matrices before, even those that go in another job's shard.
        let wanted =
            output.plan.tensors.iter().enumerate().filter(|&(index, _)| method.correct || output.writes(index));
        let rounded = wanted.filter(|(_, tensor)| !(tensor.to.is_quantized() && tensor.is_copied()));
        rounded.map(|(_, tensor)| (tensor.source.name.clone(), tensor.to)).collect()
    };
    let (types, first) = (Vec::from_iter(group.iter().map(|&index| types_of(&outputs[index]))), &outputs[group[0]]);
    let storage = match &first.journal {
        Some(journal) => Storage::Journal { journal, digest: writer.whole_digest(&first.plan)? },
        None => Storage::Beside(&first.files[0].0),
    };
    let rounded = round::round(calibration, &types, method.rounding(), storage, writer.monitor)?;

    for (&index, model) in group.iter().zip(&rounded.models) {
        for planned in &mut outputs[index].plan.tensors {
            if let Some(tensor) = model.tensor_like(&planned.source)
                && tensor.id() != planned.source.id()
            {
                planned.blocks = Some(Blocks { clamped: rounded.clamped_blocks(tensor), tensor: tensor.clone() });
            }
        }
    }
    Ok(rounded)
}
