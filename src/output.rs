//! Output files that appear whole or not at all.
//!
//! One is written beside its target under a temporary name, synced, then renamed. Its writer holds
//! a lock on it, so a temporary file that is not locked was left by a run that was killed, and one
//! that is locked belongs to a run that is still writing.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, ErrorKind, Remedy};
use crate::text;

const TEMPORARY_SUFFIX: &str = ".qtool-tmp";

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("{} already exists", .0.display())]
    Exists(PathBuf),
    #[error("{} is the input; choose another output", .0.display())]
    IsInput(PathBuf),
    #[error("{} is a model, and a report would replace it; name the report's own file", .0.display())]
    IsModel(PathBuf),
    #[error("{} is not a regular file; name a file to write", .0.display())]
    NotAFile(PathBuf),
    #[error("{} is named for two reports", .0.display())]
    TwoReports(PathBuf),
    #[error("another run is writing {}; wait for it, or choose another output", .0.display())]
    Busy(PathBuf),
    #[error("not enough space for {}: it needs {} and the disk has {} free",
        path.display(), text::size(*needed), text::size(*free))]
    NoSpace { path: PathBuf, needed: u64, free: u64 },
    #[error("cannot write {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl From<OutputError> for Error {
    fn from(error: OutputError) -> Self {
        match error {
            OutputError::Exists(_) => Self::new(ErrorKind::Invalid, error).with_remedy(Remedy::ReplaceOutput),
            OutputError::IsInput(_)
            | OutputError::IsModel(_)
            | OutputError::NotAFile(_)
            | OutputError::TwoReports(_) => Self::new(ErrorKind::Invalid, error),
            OutputError::Busy(_) | OutputError::NoSpace { .. } | OutputError::Io { .. } => {
                Self::new(ErrorKind::Io, error)
            }
        }
    }
}

/// A path that may be written.
#[derive(Clone, Debug)]
pub struct Target {
    path: PathBuf,
    replace: bool,
}

/// A target's contents so far. Dropping it deletes them.
pub struct PendingFile {
    target: Target,
    destination: PathBuf,
    temporary: NamedTempFile,
}

impl Target {
    /// Checks that `path` is none of `inputs`, through links too, and is new unless `replace`.
    pub fn new(path: &Path, inputs: &[PathBuf], replace: bool) -> Result<Self, OutputError> {
        let owned = path.to_owned();
        match path.metadata() {
            Ok(status) if !status.is_file() => Err(OutputError::NotAFile(owned)),
            Ok(_) if inputs.iter().any(|input| same_file::is_same_file(input, path).unwrap_or(false)) => {
                Err(OutputError::IsInput(owned))
            }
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

    /// A report replaces an earlier one without being asked to, but never a model. It comes after the
    /// work, so a folder that cannot be written is found out now.
    pub fn for_report(path: &Path, inputs: &[PathBuf]) -> Result<Self, OutputError> {
        let target = Self::new(path, inputs, true)?;
        let mut magic = [0; 4];
        let is_gguf = File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && &magic == b"GGUF";
        let is_model = is_gguf || path.extension().is_some_and(|extension| extension == "safetensors");
        if is_model {
            return Err(OutputError::IsModel(path.to_owned()));
        }
        target.create(0)?;
        Ok(target)
    }

    /// [`Target::for_report`] for each of `paths` that is given. No two may be one file.
    pub fn for_reports<const N: usize>(
        paths: [&Option<PathBuf>; N],
        inputs: &[PathBuf],
    ) -> Result<[Option<Self>; N], OutputError> {
        let mut targets = [const { None::<Self> }; N];
        for (index, path) in paths.into_iter().enumerate() {
            let Some(path) = path else { continue };
            if targets.iter().flatten().any(|earlier| is_same_place(&earlier.path, path)) {
                return Err(OutputError::TwoReports(path.clone()));
            }
            targets[index] = Some(Self::for_report(path, inputs)?);
        }
        Ok(targets)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fails unless the disk has room for `bytes`. It makes the folder if need be, and clears leftovers from it.
    pub fn check_space(&self, bytes: u64) -> Result<(), OutputError> {
        let destination = self.destination();
        let folder = folder_of(&destination);
        fs::create_dir_all(folder).map_err(|cause| self.failure(cause))?;
        sweep(folder);
        // Some network file systems report no size at all; the writes will tell.
        match fs4::statvfs(folder) {
            Ok(space) if space.total_space() > 0 && space.available_space() < bytes => {
                Err(OutputError::NoSpace { path: self.path.clone(), needed: bytes, free: space.available_space() })
            }
            _ => Ok(()),
        }
    }

    /// Starts a file of `bytes` zeros.
    pub fn create(&self, bytes: u64) -> Result<PendingFile, OutputError> {
        self.check_space(bytes)?;
        let destination = self.destination();
        let temporary = create_locked(&destination, bytes).map_err(|cause| self.failure(cause))?;
        // Two runs would each report success, and could leave a set of shards that is part one's and part the other's.
        let is_a_rival = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default();
            Some(name) != temporary.path().file_name()
                && name.to_string_lossy().starts_with(&temporary_prefix(&destination))
        };
        if sweep(folder_of(&destination)).iter().any(is_a_rival) {
            return Err(OutputError::Busy(self.path.clone()));
        }
        Ok(PendingFile { target: self.clone(), destination, temporary })
    }

    /// A link to an existing file is written through, as a shell's `>` would.
    fn destination(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }

    /// Writes a small file whole.
    pub fn write(&self, contents: &[u8]) -> Result<(), OutputError> {
        let pending = self.create(contents.len() as u64)?;
        pending.file().write_all(contents).map_err(|cause| self.failure(cause))?;
        pending.finish()
    }

    pub fn failure(&self, cause: io::Error) -> OutputError {
        OutputError::Io { path: self.path.clone(), cause }
    }
}

impl PendingFile {
    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Any thread may call this.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), OutputError> {
        write_all_at(self.file(), bytes, offset).map_err(|cause| self.target.failure(cause))
    }

    /// Makes the contents durable and gives them their name.
    pub fn finish(self) -> Result<(), OutputError> {
        let Self { target, destination, temporary } = self;
        if let Ok(replaced) = destination.metadata() {
            // Some file systems have no permissions to keep.
            let _ = temporary.as_file().set_permissions(replaced.permissions());
        }
        temporary.as_file().sync_all().map_err(|cause| target.failure(cause))?;
        let renamed =
            if target.replace { temporary.persist(&destination) } else { temporary.persist_noclobber(&destination) };
        match renamed {
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Err(OutputError::Exists(target.path)),
            Err(failed) => Err(target.failure(failed.error)),
            Ok(_) => {
                // This makes the new name durable too, on the systems that can sync a folder.
                let _ = File::open(folder_of(&destination)).and_then(|folder| folder.sync_all());
                Ok(())
            }
        }
    }
}

#[cfg(unix)]
pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match std::os::windows::fs::FileExt::seek_write(file, &bytes[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => done += count,
        }
    }
    Ok(())
}

/// Whether two paths lead to one file, which need not exist yet.
pub fn is_same_place(a: &Path, b: &Path) -> bool {
    let resolved = |path: &Path| {
        let folder = folder_of(path).canonicalize().or_else(|_| std::path::absolute(folder_of(path)));
        folder.ok().map(|folder| folder.join(path.file_name().unwrap_or_default()))
    };
    same_file::is_same_file(a, b).unwrap_or_else(|_| resolved(a) == resolved(b))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// It tells targets apart, though a long name has to be cut.
fn temporary_prefix(destination: &Path) -> String {
    let name = destination.file_name().unwrap_or_default();
    let (shown, hash) = (name.to_string_lossy(), xxh3_64(name.as_encoded_bytes()));
    format!(".{}.{hash:016x}.", &shown[..shown.floor_char_boundary(128)])
}

fn create_locked(destination: &Path, bytes: u64) -> io::Result<NamedTempFile> {
    let prefix = temporary_prefix(destination);
    let mut builder = tempfile::Builder::new();
    builder.prefix(&prefix).suffix(TEMPORARY_SUFFIX);
    // As for any new file, the umask decides; the default for temporary files is private.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    loop {
        let temporary = builder.tempfile_in(folder_of(destination))?;
        // Where locks are not supported, no other run can take one and delete this file either.
        let _ = temporary.as_file().lock();
        // Another run may have taken it for a leftover in the moment before it was locked.
        if temporary.path().exists() {
            temporary.as_file().set_len(bytes)?;
            return Ok(temporary);
        }
    }
}

/// Removes the temporary files of runs that were killed, and returns those of live ones.
fn sweep(folder: &Path) -> Vec<PathBuf> {
    let mut live = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name.as_encoded_bytes().starts_with(b".")
            && name.as_encoded_bytes().ends_with(TEMPORARY_SUFFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
        {
            // A shared lock, so that two sweeps do not take each other for writers.
            match file.try_lock_shared() {
                Ok(()) => drop(fs::remove_file(entry.path())),
                Err(TryLockError::WouldBlock) => live.push(entry.path()),
                Err(TryLockError::Error(_)) => {}
            }
        }
    }
    live
}
