//! Running cases in another process. One that crashes or hangs costs its case, and is started again for the next.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tempfile::{NamedTempFile, TempDir};

use super::case_files::{self, PROTOCOL};
use super::interface::{Loaded, Purpose, Stop, Timing};
use crate::base::lock::locked;
use crate::base::text::printable;
use crate::error::{Context, Result, bail, ensure, error};
use crate::gpu::adapter::AdapterInfo;
use crate::ops::Problem;
use crate::ops::data::Data;
use crate::ops::output::Output;

/// As the first argument, makes qtool the other end of this protocol.
pub const SERVE: &str = "__serve";
const LONGEST_LINE: u64 = 1 << 16;
/// The most of what a process wrote to stderr that a failure quotes.
const MOST_LAST_WORDS: u16 = 400;
/// Of the facts, and of the faults of one case, that are kept.
const MOST_NOTES: usize = 64;

#[derive(Clone)]
pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub folder: Option<PathBuf>,
    pub environment: Vec<(&'static str, String)>,
    /// For each answer.
    pub timeout: Duration,
}

pub struct Process {
    launch: Launch,
    /// What it said before it was ready.
    facts: BTreeMap<String, String>,
    pub adapter: AdapterInfo,
    running: Mutex<Option<Running>>,
}

struct Running {
    child: Child,
    /// Each is a word and the rest of its line.
    answers: Receiver<(String, String)>,
    stderr: NamedTempFile,
}

struct LoadedCase<'a> {
    process: &'a Process,
    running: MutexGuard<'a, Option<Running>>,
    folder: TempDir,
    problem: Problem,
    sets: usize,
}

impl Launch {
    pub fn of_qtool(arguments: &[&std::ffi::OsStr], timeout: Duration) -> Result<Self> {
        let arguments = [SERVE.into()].into_iter().chain(arguments.iter().map(OsString::from)).collect();
        Ok(Self { program: std::env::current_exe()?, arguments, folder: None, environment: Vec::new(), timeout })
    }

    /// A program with a folder in its name is found from `folder`, as it is in a shell there.
    pub fn of_user(words: &[String], folder: &Path, timeout: Duration) -> Result<Self> {
        let (program, arguments) = words.split_first().ok_or_else(|| error!(Invalid, "a command is empty"))?;
        let (program, folder) = (Path::new(program), std::path::absolute(folder.join("."))?);
        let program = if program.components().count() > 1 { folder.join(program) } else { program.into() };
        let arguments = arguments.iter().map(OsString::from).collect();
        Ok(Self { program, arguments, folder: Some(folder), environment: Vec::new(), timeout })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs(self.environment.iter().cloned());
        self.folder.as_ref().map(|folder| command.current_dir(folder));
        command
    }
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

    pub fn load(&self, problem: &Problem, data: &Data, purpose: Purpose) -> Result<Box<dyn Loaded + '_>, Stop> {
        let folder = tempfile::Builder::new().prefix("qtool-case-").tempdir().context("a temporary folder")?;
        case_files::write(folder.path(), problem, data, purpose.copies(problem, &self.adapter), &[])?;
        let running = locked(&self.running);
        Ok(Box::new(LoadedCase { process: self, running, folder, problem: *problem, sets: data.sets.len() }))
    }
}

impl Running {
    fn start(launch: &Launch) -> Result<(Self, BTreeMap<String, String>)> {
        let stderr = NamedTempFile::new().context("a temporary file")?;
        let spawned = launch.command().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.reopen()?).spawn();
        let mut child = spawned.with_context(|| format!("cannot run {}", launch.program.display()))?;
        let (mut stdout, (sender, answers)) =
            (BufReader::new(child.stdout.take().expect("it is piped")), mpsc::sync_channel(64));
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

        let (mut running, mut facts, started) = (Self { child, answers, stderr }, BTreeMap::new(), Instant::now());
        loop {
            match running.answer(started, launch.timeout) {
                Ok((word, version)) if word == "ready" => {
                    let speaks_ours = version == PROTOCOL.to_string();
                    ensure!(speaks_ours, Invalid, "it speaks protocol {version:?}, and this qtool speaks {PROTOCOL}");
                    return Ok((running, facts));
                }
                Ok((word, reason)) if word == "failed" => bail!(Invalid, "{reason}"),
                Ok(fact) => facts.extend((facts.len() < MOST_NOTES).then_some(fact)),
                Err(fate) => bail!(Invalid, "it never said \"qtool ready {PROTOCOL}\": {fate}"),
            }
        }
    }

    /// The error says what became of the process.
    fn answer(&mut self, asked: Instant, timeout: Duration) -> Result<(String, String), String> {
        let left = timeout.checked_sub(asked.elapsed()).ok_or(RecvTimeoutError::Timeout);
        let fate = match left.and_then(|left| self.answers.recv_timeout(left)) {
            Ok(answer) => return Ok(answer),
            Err(RecvTimeoutError::Timeout) => format!("it gave no answer in {} s", timeout.as_secs_f64()),
            Err(RecvTimeoutError::Disconnected) => match self.stop() {
                Some(status) => format!("it ended with {status}"),
                None => "it closed its output".into(),
            },
        };
        let mut log = Vec::new();
        // A log that is shorter cannot be sought in so, and is read from its start.
        let _ = self.stderr.seek(SeekFrom::End(-i64::from(MOST_LAST_WORDS)));
        let _ = (&self.stderr).take(MOST_LAST_WORDS.into()).read_to_end(&mut log);
        let last_words = String::from_utf8_lossy(&log);
        let lines: Vec<_> = last_words.trim().lines().map(|line| printable(line.trim().as_bytes())).collect();
        let last_lines = lines[lines.len().saturating_sub(2)..].join(" / ");
        Err(if lines.is_empty() { fate } else { format!("{fate}, after saying: {last_lines}") })
    }

    /// Closing its input asks it to end. It is killed if that takes long.
    fn stop(&mut self) -> Option<std::process::ExitStatus> {
        drop(self.child.stdin.take());
        for _ in 0..200 {
            match self.child.try_wait() {
                Ok(None) => std::thread::sleep(Duration::from_millis(5)),
                ended => return ended.ok().flatten(),
            }
        }
        drop(self.child.kill().and_then(|()| self.child.wait()));
        None
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

impl LoadedCase<'_> {
    /// The rest of the line that starts with `wanted`, and the notes before it.
    fn ask(&mut self, request: &str, wanted: &str) -> Result<(String, Output), Stop> {
        let launch = &self.process.launch;
        let mut running = match self.running.take() {
            Some(running) => running,
            None => Running::start(launch).map_err(|error| Stop::Failed(format!("it did not start again: {error}")))?.0,
        };
        // If it has died, reading its answer says how.
        let input = running.child.stdin.as_mut().expect("it is open until the process is stopped");
        drop(input.write_all(format!("{request} {}\n", self.folder.path().display()).as_bytes()));

        let (asked, mut notes) = (Instant::now(), Output::default());
        let result = loop {
            let (word, rest) = running.answer(asked, launch.timeout).map_err(Stop::Failed)?;
            match word.as_str() {
                "fault" => notes.faults.extend((notes.faults.len() < MOST_NOTES).then_some(rest)),
                "excuse" => notes.excuse = Some(rest),
                "unsupported" => break Err(Stop::Skipped(if rest.is_empty() { word } else { rest })),
                "failed" => break Err(Stop::Failed(format!("it failed: {rest}"))),
                _ if word == wanted => break Ok((rest, notes)),
                _ => return Err(Stop::Failed(format!("it answered {request:?} with {word:?}, and not {wanted:?}"))),
            }
        };
        *self.running = Some(running);
        result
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
