//! `qtool release`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::progress::Progress;
use super::{Console, device, exit, remedy, signals, threads, values};
use crate::base::monitor::Monitor;
use crate::base::text::distinct;
use crate::error::{Result, ensure};
use crate::quantize::plan::Preset;
use crate::quantize::{Method, NamedRecipe, Quantized};
use crate::release::{Forecast, Listener, ReleaseOptions, release};
use crate::report;
use crate::report::quantize::{QuantizeReport, warnings};

const EXAMPLES: &str = "\
Examples:
  qtool release ./model -o out/ --dry-run            says how long it will take, and how much disk
  qtool release ./model -o out/                      the files, the card and the checksums; run it again to go on
  qtool release ./model -o out/ --to q4_k_m,q8_0 --text prose.txt --text code.txt
  hf upload OWNER/NAME out/";

/// Make a folder that is ready for the Hugging Face Hub: a ladder of quantized files, checked and judged, and their card
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A Hugging Face folder, or a GGUF in floats
    model: PathBuf,

    /// The folder to fill. What is up to date there is kept, and so is what you wrote in the card
    #[arg(long, short, value_name = "FOLDER", value_hint = clap::ValueHint::DirPath)]
    output: PathBuf,

    /// The presets [default: four to six that suit the model's size]
    #[arg(long, value_name = "PRESET", value_delimiter = ',', hide_possible_values = true,
        value_parser = values::named(Preset::all().iter().map(Preset::name), NamedRecipe::parse))]
    to: Vec<NamedRecipe>,

    /// Text to judge the files on; may be repeated, and a .jsonl holds conversations [default: text that the model writes]
    #[arg(long, value_name = "FILE")]
    text: Vec<PathBuf>,

    /// Take quantize --probe in place of --best: seconds for each file, and no importance matrix
    #[arg(long)]
    quick: bool,

    /// Say what would be made, how long it takes and how much disk it needs, and stop
    #[arg(long)]
    dry_run: bool,

    /// The model's name on the Hub, for the card [default: from the Hub's cache, or the model's own files]
    #[arg(long, value_name = "OWNER/NAME", value_parser = hub_id)]
    base_model: Option<String>,

    /// How many chunks of 512 tokens to calibrate on [default: 128, or up to 512 on a fast card]
    #[arg(long, value_name = "N", conflicts_with = "quick", value_parser = clap::value_parser!(u16).range(1..))]
    chunks: Option<u16>,

    /// Write a model that is larger than this in shards
    #[arg(long, value_name = "SIZE", default_value = "50GB", value_parser = values::size)]
    split_max_size: u64,

    /// Replace files of the same names that no release made
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    device: device::Args,

    #[command(flatten)]
    threads: threads::Args,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        threads::start(self.threads.threads, threads::cpus())?;
        let options = ReleaseOptions {
            model: self.model,
            folder: self.output,
            presets: self.to,
            texts: self.text,
            calibrates: !self.quick,
            chunks: self.chunks.map(usize::from),
            hub_id: self.base_model,
            most_file_bytes: self.split_max_size,
            replaces: self.force,
            device: self.device.choice()?,
            dry_run: self.dry_run,
        };
        let progress = &Progress::new(console);
        let printer = &mut Printer { console, progress, is_dry_run: self.dry_run };
        let Some(released) = release(&options, printer, progress).map_err(remedy::for_release)? else {
            return Ok(ExitCode::SUCCESS);
        };
        progress.clear();

        report::release::warnings(&released).iter().for_each(|warning| progress.warn(warning));
        if released.source.hub_id.is_none() {
            let guess = report::release::base_model(&released.source).unwrap_or("nothing");
            progress.warn(&format!(
                "the card has {guess} for its base_model; give the name on the Hub with --base-model OWNER/NAME"
            ));
        }
        let pages = released.publish(&report::release::card(&released), &report::release::plot(&released), progress)?;
        console.print(&if console.json {
            report::release::json(&released, &pages, &progress.warnings())
        } else {
            report::release::text(&released, &options.folder, console.colour)
        })?;
        Ok(exit::of_checks(released.passed()))
    }
}

struct Printer<'a> {
    console: &'a Console,
    progress: &'a Progress<'a>,
    is_dry_run: bool,
}

impl Listener for Printer<'_> {
    fn starting(&mut self, forecast: &Forecast) -> Result<()> {
        self.progress.clear();
        signals::defer();
        if self.is_dry_run && self.console.json {
            return self.console.print(&report::json(report::release::forecast_json(forecast)));
        }
        self.console.say(&report::release::forecast(forecast, self.console.colour))
    }

    /// Fallbacks are left out: the card has each file's size and divergence.
    fn made(&mut self, Quantized { input, outputs, outcome }: &Quantized, method: &Method) -> Result<()> {
        let reports = QuantizeReport::all(input, outputs, outcome.as_ref(), method.correct, false);
        let own = reports
            .iter()
            .flat_map(|report| [warnings::about_plan(report.plan), warnings::about_losses(report)].concat());
        let of_run = outcome.iter().flat_map(|outcome| outcome.warnings.clone());
        distinct(of_run.chain(own)).iter().for_each(|warning| self.progress.warn(warning));
        Ok(())
    }
}

fn hub_id(text: &str) -> Result<String> {
    ensure!(
        crate::model::hub::is_repository(text),
        Invalid,
        "the Hub's names are OWNER/NAME, of letters, digits, '-', '_' and '.'"
    );
    Ok(text.into())
}
