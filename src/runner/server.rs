//! The other end of the protocol, for the processes that qtool starts of itself.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::case_files::{self, PROTOCOL, Stored};
use super::interface::{Loaded, Stop};
use crate::error::{Context, Error, Result};

/// Lines, each a word and the rest.
pub type Answer = Vec<(&'static str, String)>;

pub fn say(word: &str, rest: &str) -> io::Result<()> {
    // On a line of its own, whatever a library has printed.
    writeln!(io::stdout(), "\nqtool {word} {}", rest.replace('\n', " "))
}

/// Tells the other end why this one cannot start.
pub fn refuse(error: &Error) -> Result<()> {
    Ok(say("failed", &error.to_string())?)
}

/// Says the facts, and then gives each request and its folder to `answer`, until there are no more.
pub fn converse(facts: &[(&str, String)], mut answer: impl FnMut(&str, &Path) -> Result<Answer, Stop>) -> Result<()> {
    facts.iter().try_for_each(|(name, value)| say(name, value))?;
    say("ready", &PROTOCOL.to_string())?;
    for line in io::stdin().lines() {
        let line = line?;
        let (request, folder) = line.split_once(' ').unwrap_or((&line, ""));
        let lines = answer(request, folder.as_ref()).unwrap_or_else(|stop| match stop {
            Stop::Skipped(reason) => vec![("unsupported", reason)],
            Stop::Failed(reason) => vec![("failed", reason)],
            Stop::Fatal(error) => vec![("failed", error.to_string())],
        });
        lines.iter().try_for_each(|(word, rest)| say(word, rest))?;
    }
    Ok(())
}

/// Runs and times cases.
pub fn serve<'a>(facts: &[(&str, String)], load: impl Fn(&Stored) -> Result<Box<dyn Loaded + 'a>, Stop>) -> Result<()> {
    let mut last: Option<(PathBuf, Box<dyn Loaded>)> = None;
    converse(facts, |request, folder| {
        let mut loaded = match last.take().filter(|(known, _)| known == folder) {
            Some((_, loaded)) => loaded,
            None => load(&Stored::read(folder)?)?,
        };
        let answer = if request == "time" { time(&mut *loaded) } else { run(&mut *loaded, folder) };
        last = Some((folder.to_owned(), loaded));
        answer
    })
}

fn run(loaded: &mut dyn Loaded, folder: &Path) -> Result<Answer, Stop> {
    let output = loaded.run()?;
    case_files::write_output(folder, &output).with_context(|| folder.display().to_string())?;
    let faults = output.faults.into_iter().map(|fault| ("fault", fault));
    Ok(faults.chain(output.excuse.map(|excuse| ("excuse", excuse))).chain([("done", String::new())]).collect())
}

fn time(loaded: &mut dyn Loaded) -> Result<Answer, Stop> {
    Ok(vec![("times", loaded.time()?.samples.iter().map(|sample| format!("{sample} ")).collect())])
}
