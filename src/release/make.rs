//! Making the files that the folder lacks, by runs of `quantize`.

use std::path::PathBuf;
use std::time::Duration;

use super::card::Scores;
use super::folder::Folder;
use super::forecast::{encoding_time, judging_time};
use super::item::{Item, Kind, Way};
use super::options::ReleaseOptions;
use super::source::Source;
use crate::base::monitor::Monitor;
use crate::calibrate::TextOptions;
use crate::error::Result;
use crate::output::{Inputs, Target};
use crate::quantize::plan::{PlanOptions, Split};
use crate::quantize::{self, Contents, Goal, ImportanceSource, Method, QuantizeOptions, Quantized, Replace, quantize};
use crate::round::{Journal, MemoryUse};

pub trait Listener {
    /// Before any long work. From here on the run may have temporary files.
    fn starting(&mut self, forecast: &Forecast) -> Result<()>;

    /// After each run of `quantize`.
    fn made(&mut self, quantized: &Quantized, method: &Method) -> Result<()>;
}

#[derive(Default)]
pub struct Forecast {
    pub files: Vec<Planned>,
    pub time: Duration,
    /// The most that the run takes at once, beside what is there.
    pub disk_bytes: u64,
    /// For calibration, if there is any to do.
    pub memory: Option<MemoryUse>,
    /// Where the model runs, if it has to.
    pub device: Option<String>,
}

pub struct Planned {
    pub kind: Kind,
    pub path: PathBuf,
    pub preset: Option<String>,
    /// Of a file that is still to be made, the most.
    pub bytes: u64,
    pub is_calibrated: bool,
    /// Whether an earlier run has made it.
    pub is_kept: bool,
}

pub struct Work<'a> {
    options: &'a ReleaseOptions,
    /// One run makes all of these.
    calibrated: Vec<&'a Item>,
    plain: Vec<&'a Item>,
    /// Without calibration.
    forecast: Forecast,
}

/// Adds what calibration takes to the forecast, once `quantize` has timed that.
struct Announcer<'a> {
    forecast: Forecast,
    listener: &'a mut dyn Listener,
}

struct Silent;

impl<'a> Work<'a> {
    /// It refuses what `quantize` would.
    pub fn plan(
        options: &'a ReleaseOptions,
        source: &Source,
        items: &'a [Item],
        scores: &Scores,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let folder = Folder::read(&options.folder)?;
        let mut work = Self { options, calibrated: Vec::new(), plain: Vec::new(), forecast: Forecast::default() };
        let (mut largest_calibrated, mut to_judge) = (0, 0);
        for item in items {
            let found = folder.find(item);
            let bytes = match &found {
                Some((model, _)) => model.file_bytes(),
                None if !item.is_wanted() => continue,
                None => work.bytes_of(item, source)?,
            };
            match (&found, item.way) {
                // The texts and the prices that all the presets share lie in the first one's journal.
                (Some(_), Way::Calibrated(_)) if Journal::left_for(&item.path).is_some() => work.calibrated.push(item),
                (Some(_), _) => {}
                (None, Way::Calibrated(_)) => {
                    work.calibrated.push(item);
                    largest_calibrated = largest_calibrated.max(bytes);
                }
                (None, Way::Plain) => {
                    Journal::check_none_for(&item.path)?;
                    work.plain.push(item);
                }
            }
            to_judge += usize::from(item.kind == Kind::Model && (found.is_none() || scores.is_empty()));
            work.forecast.disk_bytes += if found.is_some() { 0 } else { bytes };
            work.forecast.files.push(Planned {
                kind: item.kind,
                path: item.path.clone(),
                preset: item.preset.as_ref().map(|preset| preset.label.clone()),
                bytes,
                is_calibrated: found.as_ref().map_or(item.way != Way::Plain, |(_, is_calibrated)| *is_calibrated),
                is_kept: found.is_some(),
            });
        }
        if largest_calibrated == 0 {
            work.calibrated.clear();
        }
        // A model's rounded blocks are kept in a file of their own until it is written.
        work.forecast.disk_bytes += largest_calibrated;
        work.forecast.time = work.plain.iter().map(|item| encoding_time(item, source)).sum::<Result<_>>()?;
        if to_judge > 0 {
            let (time, device) = judging_time(source, to_judge, &options.device, monitor)?;
            (work.forecast.time, work.forecast.device) = (work.forecast.time + time, Some(device));
        }
        if !options.dry_run {
            Target::new(&items[0].path, &Inputs::default(), true)?.check_room(work.forecast.disk_bytes)?;
        }
        Ok(work)
    }

    /// A dry run stops at the forecast.
    pub fn run(mut self, listener: &mut dyn Listener, monitor: &dyn Monitor) -> Result<()> {
        let (forecast, dry_run) = (std::mem::take(&mut self.forecast), self.options.dry_run);
        if self.calibrated.is_empty() {
            listener.starting(&forecast)?;
        } else {
            let options = self.options_for(&self.calibrated, dry_run);
            let quantized = quantize(&options, &mut Announcer { forecast, listener }, monitor)?;
            if !dry_run {
                listener.made(&quantized, &options.method)?;
            }
        }
        if dry_run {
            return Ok(());
        }
        for kind in [Kind::Model, Kind::Mmproj, Kind::Mtp] {
            let items = Vec::from_iter(self.plain.iter().copied().filter(|item| item.kind == kind));
            if !items.is_empty() {
                let options = self.options_for(&items, false);
                listener.made(&quantize(&options, &mut Silent, monitor)?, &options.method)?;
            }
        }
        Ok(())
    }

    fn bytes_of(&self, item: &Item, source: &Source) -> Result<u64> {
        if item.kind == Kind::Imatrix {
            let columns = source.network.matrices().into_iter().map(|matrix| matrix.experts() * matrix.row_length());
            return Ok(size_of::<f32>() as u64 * columns.sum::<u64>());
        }
        let options = QuantizeOptions { method: plain_method(item), resume: false, ..self.options_for(&[item], true) };
        Ok(quantize(&options, &mut Silent, &())?.outputs[0].plan.output_bytes())
    }

    /// The items are made in one way, from one input.
    fn options_for(&self, items: &[&Item], dry_run: bool) -> QuantizeOptions {
        let (options, first) = (self.options, items[0]);
        let method = match first.way {
            Way::Plain => plain_method(first),
            Way::Calibrated(chunks) => {
                let text = TextOptions { files: Vec::new(), writes_own: true, chunks, parses_special: false };
                Method::plain(ImportanceSource::Calibration { text, device: options.device.clone(), save_text: None })
                    .at_its_best()
            }
        };
        QuantizeOptions {
            input: options.model.clone(),
            contents: match first.kind {
                Kind::Mmproj => Contents::Projector,
                Kind::Mtp => Contents::DraftLayers,
                _ => Contents::TextModel,
            },
            base: None,
            adapters: Vec::new(),
            goal: Goal::Recipes(items.iter().filter_map(|item| item.preset.clone()).collect()),
            // With its separator, it is taken for a folder before it exists.
            output: Some(options.folder.join("")),
            replace: Replace::Anything,
            plan: PlanOptions {
                split: Split::IfOver(options.most_file_bytes),
                stamp: Some(first.stamp()),
                ..PlanOptions::default()
            },
            rule_files: Vec::new(),
            save_imatrix: items
                .iter()
                .find(|item| item.kind == Kind::Imatrix && !dry_run)
                .map(|item| item.path.clone()),
            records_provenance: true,
            only_shard: None,
            resume: method.journal && !dry_run,
            method,
            skip_existing: false,
            dry_run,
            save_plan: None,
        }
    }
}

fn plain_method(item: &Item) -> Method {
    Method::plain(if item.kind == Kind::Model { ImportanceSource::Probe } else { ImportanceSource::Estimate })
}

impl quantize::Listener for Silent {}

impl quantize::Listener for Announcer<'_> {
    fn starting(&mut self, calibration: Option<&quantize::Forecast>) -> Result<()> {
        if let Some(quantize::Forecast { time, memory, device }) = calibration {
            self.forecast.time += *time;
            (self.forecast.memory, self.forecast.device) = (Some(*memory), Some(device.clone()));
        }
        self.listener.starting(&self.forecast)
    }
}
