//! Starting other programs so that none of them, and nothing that they start, outlives its use.
//!
//! Each gets a tag in its environment, which its own children inherit even if they leave its process group. A guard, which is
//! qtool again, waits for a pipe from us to close and then kills every process with that tag. The pipe closes however we end.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tempfile::NamedTempFile;

use crate::base::patience::{GaveUp, Patience};
use crate::base::text::{printable, size};
use crate::error::{Context, Error, Result, ensure, error};

/// As the first argument, makes qtool one of its own helpers.
pub const SERVE: &str = "__serve";
/// A process that is killed may have started another just before.
const MOST_SWEEPS: usize = 20;
/// Of the end of a log, where the cause of a failure is looked for.
const LAST_BYTES: u16 = 2000;

#[derive(Clone)]
pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub folder: Option<PathBuf>,
    pub environment: Vec<(&'static str, String)>,
    /// For each answer, or for the whole of a build.
    pub patience: Patience,
}

/// Dropping it kills the program and all that it has started.
pub struct Started {
    pub child: Child,
    guard: Child,
    /// Its stderr, and its stdout too unless that is a pipe.
    log: File,
}

impl Launch {
    pub fn of_qtool(arguments: &[&std::ffi::OsStr], patience: Patience) -> Result<Self> {
        let arguments = [SERVE.into()].into_iter().chain(arguments.iter().map(OsString::from)).collect();
        Ok(Self { program: std::env::current_exe()?, arguments, folder: None, environment: Vec::new(), patience })
    }

    /// A program with a folder in its name is found from `folder`, as it is in a shell there.
    pub fn of_user(words: &[String], folder: &Path, patience: Patience) -> Result<Self> {
        let (program, arguments) = words.split_first().ok_or_else(|| error!(Invalid, "a command is empty"))?;
        let (program, folder) = (Path::new(program), std::path::absolute(folder.join("."))?);
        let program = if program.components().count() > 1 { folder.join(program) } else { program.into() };
        let arguments = arguments.iter().map(OsString::from).collect();
        Ok(Self { program, arguments, folder: Some(folder), environment: Vec::new(), patience })
    }

    /// One that `converses` has pipes for its stdin and stdout.
    pub fn start(&self, converses: bool) -> Result<Started> {
        if converses { self.spawn(Stdio::piped(), Some(Stdio::piped())) } else { self.spawn(Stdio::null(), None) }
    }

    /// Runs it to its end, and returns what it wrote to stdout.
    pub fn output(&self, input: &[u8], most_bytes: u64) -> Result<Vec<u8>> {
        // With files in place of pipes, it may read and write in any order.
        let file = || tempfile::tempfile().context("a temporary file");
        let (mut stdin, mut stdout) = (file()?, file()?);
        stdin.write_all(input).and_then(|()| stdin.rewind()).context("a temporary file")?;
        let mut started = self.spawn(stdin.into(), Some(stdout.try_clone()?.into()))?;
        let name = self.program.file_name().unwrap_or_default().display();
        let status = started.wait(self.patience).map_err(Error::from).context(&name)??;
        let said = started.said(SeekFrom::End(-i64::from(LAST_BYTES)), LAST_BYTES.into());
        let cause = said.iter().find(|line| line.contains("error")).or(said.last());
        let cause = cause.map_or(String::new(), |cause| format!(", after saying: {cause}"));
        ensure!(status.success(), Invalid, "{name} ended with {status}{cause}");

        ensure!(stdout.metadata()?.len() <= most_bytes, Invalid, "{name} wrote more than {}", size(most_bytes));
        let mut output = Vec::new();
        stdout.rewind().and_then(|()| stdout.read_to_end(&mut output))?;
        Ok(output)
    }

    /// With no `stdout`, that goes to the log too.
    fn spawn(&self, stdin: Stdio, stdout: Option<Stdio>) -> Result<Started> {
        let (log, tag) =
            (NamedTempFile::new().context("a temporary file")?, format!("QTOOL_JOB_{:016X}", fastrand::u64(..)));
        let mut guard = Command::new(std::env::current_exe()?);
        guard.args([SERVE, "guard", &tag]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // Ctrl-C goes to our whole process group.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut guard, 0);
        let guard = guard.spawn().context("cannot start qtool again")?;

        let (mut command, stderr) = (Command::new(&self.program), log.reopen()?);
        command.args(&self.arguments).envs(self.environment.iter().cloned()).env(tag, "1");
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command.stdin(stdin).stdout(stdout.map_or_else(|| stderr.try_clone().map(Stdio::from), Ok)?);
        let child = command.stderr(stderr).spawn().with_context(|| format!("cannot run {}", self.program.display()))?;
        Ok(Started { child, guard, log: log.into_file() })
    }
}

impl Started {
    /// Closes its stdin, which asks it to end, and waits for that.
    pub fn wait(&mut self, patience: Patience) -> Result<io::Result<ExitStatus>, GaveUp> {
        drop(self.child.stdin.take());
        patience.wait(|_| {
            std::thread::sleep(Duration::from_millis(2));
            self.child.try_wait().transpose()
        })
    }

    /// The bytes in its log so far.
    pub fn log_bytes(&self) -> u64 {
        self.log.metadata().map_or(0, |status| status.len())
    }

    /// The lines in so many bytes of what it has written to its log, from a place there.
    pub fn said(&mut self, from: SeekFrom, most_bytes: u64) -> Vec<String> {
        let mut bytes = Vec::new();
        // A log that is shorter than the distance from its end is read from its start.
        let _ = self.log.rewind().and_then(|()| self.log.seek(from));
        let _ = (&self.log).take(most_bytes).read_to_end(&mut bytes);
        String::from_utf8_lossy(&bytes).trim().lines().map(|line| printable(line.trim_end().as_bytes())).collect()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
        // This closes its stdin first.
        drop(self.guard.wait());
    }
}

/// What a guard does.
pub(super) fn guard(tag: &OsStr) -> Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let (mut system, mut entry) = (System::new()?, tag.to_owned());
    entry.push("=1");
    for _ in 0..MOST_SWEEPS {
        let environments = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, environments);
        let tagged = system.processes().values().filter(|process| process.environ().contains(&entry));
        let tagged = Vec::from_iter(tagged);
        if tagged.is_empty() {
            break;
        }
        for process in tagged {
            process.kill();
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
