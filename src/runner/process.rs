//! Running cases in another process. One that crashes or hangs costs its case, and is started again for the next.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, SeekFrom, Write};
use std::path::Path;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::case_files::{self, PROTOCOL};
use super::interface::{Loaded, Purpose, Stop, Timing};
use super::launch::{Launch, Started};
use crate::base::lock::locked;
use crate::base::patience::{GaveUp, Patience};
use crate::base::text::printable;
use crate::error::{Context, Result, bail, ensure};
use crate::gpu::adapter::AdapterInfo;
use crate::ops::Problem;
use crate::ops::data::Data;
use crate::ops::output::Output;

const LONGEST_LINE: u64 = 1 << 16;
/// The most of what a process wrote to stderr that a failure quotes.
const MOST_LAST_WORDS: u64 = 400;
/// Of the facts, and of the faults of one case, that are kept.
const MOST_NOTES: usize = 64;

/// For a process to end once its input is closed, or its output. A sanitizer may have much to check first.
const TIME_TO_END: Duration = Duration::from_secs(10);

pub struct Process {
    launch: Launch,
    /// What it said before it was ready.
    facts: BTreeMap<String, String>,
    pub adapter: AdapterInfo,
    running: Mutex<Option<Running>>,
}

struct Running {
    started: Started,
    /// Each is a word and the rest of its line.
    answers: Receiver<(String, String)>,
    /// Of its log, what it had written when it was ready.
    greeting_bytes: u64,
}

struct LoadedCase<'a> {
    process: &'a Process,
    running: MutexGuard<'a, Option<Running>>,
    folder: TempDir,
    problem: Problem,
    sets: usize,
}

impl Process {
    pub fn start(launch: Launch) -> Result<Self> {
        let (running, facts) = Running::start(&launch)?;
        let fact = |name: &str, default: &str| facts.get(name).map_or(default, String::as_str).to_owned();
        let adapter = AdapterInfo {
            name: fact("device", "an unnamed device"),
            kind: fact("kind", "other"),
            backend: fact("backend", "command"),
            driver: fact("driver", "its own driver"),
            memory_bytes: fact("memory", "").parse().ok(),
            ..AdapterInfo::default()
        };
        Ok(Self { launch, facts, adapter, running: Mutex::new(Some(running)) })
    }

    pub fn fact(&self, name: &str) -> Option<&str> {
        self.facts.get(name).map(String::as_str)
    }

    /// Ends it, and says why that shows a fault, if it does.
    pub fn finish(&self) -> Option<String> {
        let mut running = locked(&self.running).take()?;
        let status = running.stop(self.launch.patience).filter(|status| !status.success())?;
        Some(running.with_last_words(format!("after its last case it ended with {status}")))
    }

    pub fn load(&self, problem: &Problem, data: &Data, purpose: Purpose) -> Result<Box<dyn Loaded + '_>, Stop> {
        let folder = tempfile::Builder::new().prefix("qtool-case-").tempdir().context("a temporary folder")?;
        case_files::write(folder.path(), problem, data, purpose.copies(problem, &self.adapter), &[])?;
        let running = locked(&self.running);
        Ok(Box::new(LoadedCase { process: self, running, folder, problem: *problem, sets: data.sets.len() }))
    }

    /// For a request that is no case. It is done on the files in `folder`.
    pub fn request(&self, request: &str, folder: &Path) -> Result<(), Stop> {
        self.ask(&mut locked(&self.running), (request, folder), "done").map(drop)
    }

    /// The rest of the line that starts with `wanted`, and the notes before it.
    fn ask(
        &self,
        slot: &mut Option<Running>,
        (request, folder): (&str, &Path),
        wanted: &str,
    ) -> Result<(String, Output), Stop> {
        let launch = &self.launch;
        let mut running = match slot.take() {
            Some(running) => running,
            None => Running::start(launch).map_err(|error| Stop::Failed(format!("it did not start again: {error}")))?.0,
        };
        // If it has died, reading its answer says how.
        let input = running.started.child.stdin.as_mut().expect("it is open until the process is stopped");
        drop(input.write_all(format!("{request} {}\n", folder.display()).as_bytes()));

        let (asked, mut notes) = (Instant::now(), Output::default());
        let result = loop {
            let (word, rest) = running.answer(asked, launch.patience).map_err(Stop::Failed)?;
            match word.as_str() {
                "fault" => notes.faults.extend((notes.faults.len() < MOST_NOTES).then_some(rest)),
                "excuse" => notes.excuse = Some(rest),
                "unsupported" => break Err(Stop::Skipped(if rest.is_empty() { word } else { rest })),
                "failed" => break Err(Stop::Failed(format!("it failed: {rest}"))),
                _ if word == wanted => break Ok((rest, notes)),
                _ => return Err(Stop::Failed(format!("it answered {request:?} with {word:?}, and not {wanted:?}"))),
            }
        };
        *slot = Some(running);
        result
    }
}

impl Running {
    fn start(launch: &Launch) -> Result<(Self, BTreeMap<String, String>)> {
        let mut process = launch.start(true)?;
        let (mut stdout, (sender, answers)) =
            (BufReader::new(process.child.stdout.take().expect("it is piped")), mpsc::sync_channel(64));
        std::thread::spawn(move || {
            let mut line = Vec::new();
            while (&mut stdout).take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|bytes| bytes > 0) {
                // Libraries print to stdout too.
                if let Some(answer) = printable(line.trim_ascii()).strip_prefix("qtool ") {
                    let (word, rest) = answer.split_once(' ').unwrap_or((answer, ""));
                    drop(sender.send((word.to_owned(), rest.trim().to_owned())));
                }
                line.clear();
            }
        });

        let (mut running, mut facts, started) =
            (Self { started: process, answers, greeting_bytes: 0 }, BTreeMap::new(), Instant::now());
        loop {
            match running.answer(started, launch.patience) {
                Ok((word, version)) if word == "ready" => {
                    let speaks_ours = version == PROTOCOL.to_string();
                    ensure!(speaks_ours, Invalid, "it speaks protocol {version:?}, and this qtool speaks {PROTOCOL}");
                    running.greeting_bytes = running.started.log_bytes();
                    return Ok((running, facts));
                }
                Ok((word, reason)) if word == "failed" => bail!(Invalid, "{reason}"),
                Ok(fact) => facts.extend((facts.len() < MOST_NOTES).then_some(fact)),
                Err(fate) => bail!(Invalid, "it never said \"qtool ready {PROTOCOL}\": {fate}"),
            }
        }
    }

    /// The error says what became of the process.
    fn answer(&mut self, asked: Instant, patience: Patience) -> Result<(String, String), String> {
        let left = Patience { timeout: patience.timeout.saturating_sub(asked.elapsed()), ..patience };
        let answer = patience.check(asked).and_then(|()| {
            left.wait(|slice| match self.answers.recv_timeout(slice) {
                Err(RecvTimeoutError::Timeout) => None,
                answer => Some(answer.ok()),
            })
        });
        let fate = match answer {
            Ok(Some(answer)) => return Ok(answer),
            Ok(None) => {
                self.stop(patience).map_or("it closed its output".into(), |status| format!("it ended with {status}"))
            }
            Err(GaveUp::TimedOut(_)) => format!("it gave no answer in {} s", patience.timeout.as_secs_f64()),
            Err(interrupted) => interrupted.to_string(),
        };
        Err(self.with_last_words(fate))
    }

    fn with_last_words(&mut self, fate: String) -> String {
        let from = self.started.log_bytes().saturating_sub(MOST_LAST_WORDS).max(self.greeting_bytes);
        let lines = self.started.said(SeekFrom::Start(from), MOST_LAST_WORDS);
        let last_lines = lines[lines.len().saturating_sub(2)..].join(" / ");
        if lines.is_empty() { fate } else { format!("{fate}, after saying: {last_lines}") }
    }

    /// None if it does not end when asked to.
    fn stop(&mut self, patience: Patience) -> Option<ExitStatus> {
        self.started.wait(Patience { timeout: patience.timeout.min(TIME_TO_END), ..patience }).ok()?.ok()
    }
}

impl LoadedCase<'_> {
    fn ask(&mut self, request: &str, wanted: &str) -> Result<(String, Output), Stop> {
        self.process.ask(&mut self.running, (request, self.folder.path()), wanted)
    }
}

impl Loaded for LoadedCase<'_> {
    fn run(&mut self) -> Result<Output, Stop> {
        case_files::remove_output(self.folder.path());
        let (_, notes) = self.ask("run", "done")?;
        Ok(Output { sets: case_files::read_output(self.folder.path(), &self.problem, self.sets)?, ..notes })
    }

    fn time(&mut self) -> Result<Timing, Stop> {
        let started = Instant::now();
        let (line, _) = self.ask("time", "times")?;
        let is_possible = |time: &f64| (1e-6..1e12).contains(time);
        let samples: Option<Vec<_>> =
            line.split_whitespace().map(|word| word.parse().ok().filter(is_possible)).collect();
        let samples = samples.filter(|samples| !samples.is_empty());
        let samples = samples.ok_or_else(|| Stop::Failed(format!("its times are not microseconds: {line:?}")))?;
        let clock = self.process.fact("clock").unwrap_or("its own clock").into();
        Ok(Timing {
            sample_time: (started.elapsed() / samples.len() as u32).min(Duration::from_millis(50)),
            samples,
            clock,
        })
    }
}
