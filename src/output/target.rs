//! Paths that may be written, and all that is checked before any work is done for them.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use file_id::{FileId, get_file_id};

use super::earlier::{is_in_cache, is_report};
use super::error::OutputError;
use super::staging::sweep;

#[derive(Clone, Debug)]
pub struct Target {
    path: PathBuf,
    replace: bool,
}

/// The files that no output may replace.
#[derive(Default)]
pub struct Inputs(HashSet<FileId>);

impl FromIterator<PathBuf> for Inputs {
    fn from_iter<I: IntoIterator<Item = PathBuf>>(paths: I) -> Self {
        Self(paths.into_iter().filter_map(|path| get_file_id(path).ok()).collect())
    }
}

impl Target {
    /// Checks that `path` is none of `inputs`, through links too, and is new unless `replace`.
    pub fn new(path: &Path, inputs: &Inputs, replace: bool) -> Result<Self, OutputError> {
        let owned = path.to_owned();
        match path.metadata() {
            Ok(status) if !status.is_file() => Err(OutputError::NotAFile(owned)),
            Ok(_) if get_file_id(path).is_ok_and(|id| inputs.0.contains(&id)) => Err(OutputError::IsInput(owned)),
            Ok(_) if is_stream(path) => Err(OutputError::IsStream(owned)),
            Err(_) if path.is_symlink() => Err(OutputError::DanglingLink(owned)),
            Ok(_) if path.canonicalize().is_ok_and(|file| is_in_cache(&file)) => Err(OutputError::InCache(owned)),
            Ok(_) if !replace => Err(OutputError::Exists(owned)),
            // `missing/../model.gguf` does not exist now, and would be the input once the folder does.
            Err(_) if folder_of(path).components().any(|part| part == std::path::Component::ParentDir) => {
                match folder_of(path).metadata() {
                    Ok(_) => Ok(Self { path: owned, replace }),
                    Err(cause) => Err(OutputError::Io { path: owned, cause }),
                }
            }
            _ if path.file_name().is_none() || path.to_string_lossy().ends_with(std::path::is_separator) => {
                Err(OutputError::NotAFile(owned))
            }
            _ => Ok(Self { path: owned, replace }),
        }
    }

    /// A report replaces an earlier one without being asked to, and nothing else. It comes after the
    /// work, so a folder that cannot be written is found out now.
    pub fn for_report(path: &Path, inputs: &Inputs) -> Result<Self, OutputError> {
        let target = Self::new(path, inputs, true)?;
        let mut magic = [0; 4];
        let is_gguf = File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && &magic == b"GGUF";
        let is_model = is_gguf || path.extension().is_some_and(|extension| extension == "safetensors");
        if is_model {
            return Err(OutputError::IsModel(path.to_owned()));
        }
        if path.exists() && !is_report(path).map_err(|cause| target.failure(cause))? {
            return Err(OutputError::NotAReport(path.to_owned()));
        }
        target.check_room(0)?;
        Ok(target)
    }

    /// Refuses now what [`Target::for_report`] would once the work is done, and two reports in one file.
    pub fn check_reports(paths: &[PathBuf], inputs: &Inputs) -> Result<(), OutputError> {
        for (index, path) in paths.iter().enumerate() {
            if paths[..index].iter().any(|earlier| is_same_place(earlier, path)) {
                return Err(OutputError::TwoReports(path.clone()));
            }
            Self::for_report(path, inputs)?;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn replaces(&self) -> bool {
        self.replace
    }

    /// Fails unless its folder can be written, or made, and has room for `bytes`. It clears leftovers from there.
    pub fn check_room(&self, bytes: u64) -> Result<(), OutputError> {
        let destination = self.destination();
        let folder =
            destination.ancestors().skip(1).find(|folder| folder.symlink_metadata().is_ok()).unwrap_or(Path::new("."));
        sweep(folder);
        // Some network file systems report no size at all; the writes will tell.
        match fs4::statvfs(folder) {
            Ok(space) if space.total_space() > 0 && space.available_space() < bytes => {
                Err(OutputError::NoSpace { path: self.path.clone(), needed: bytes, free: space.available_space() })
            }
            _ => tempfile::tempfile_in(folder).map(drop).map_err(|cause| self.failure(cause)),
        }
    }

    /// A link to an existing file is written through, as a shell's `>` would.
    pub(super) fn destination(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }

    pub fn failure(&self, cause: io::Error) -> OutputError {
        OutputError::Io { path: self.path.clone(), cause }
    }
}

/// Such as `/dev/stdout` when that is a log.
fn is_stream(path: &Path) -> bool {
    let is_ours =
        |stream: &str| get_file_id(stream).is_ok_and(|stream| get_file_id(path).is_ok_and(|file| file == stream));
    path.starts_with("/dev/fd") || path.starts_with("/proc") || ["/dev/stdout", "/dev/stderr"].into_iter().any(is_ours)
}

/// Whether two paths lead to one file, which need not exist yet.
pub fn is_same_place(a: &Path, b: &Path) -> bool {
    let resolved = |path: &Path| {
        let folder = folder_of(path).canonicalize().or_else(|_| std::path::absolute(folder_of(path)));
        folder.ok().map(|folder| folder.join(path.file_name().unwrap_or_default()))
    };
    match (get_file_id(a), get_file_id(b)) {
        (Ok(a), Ok(b)) => a == b,
        _ => resolved(a) == resolved(b),
    }
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
