//! The error that every job returns: a kind for programs, a message for people, and sometimes a remedy.
//!
//! Messages name no command-line flag. Where an option would get past the error, a [`Remedy`] says which, and the
//! command line words it.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// A model or an importance matrix is cut short, corrupt, or at odds with itself.
    Damaged,
    /// The input is sound, but needs something that qtool does not implement.
    Unsupported,
    /// The request cannot be met, or a file that the user wrote has a mistake in it.
    Invalid,
    /// There is no GPU, or it failed.
    Gpu,
    /// The caller stopped the job.
    Interrupted,
}

/// A change of options that would get past an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    ReplaceOutput,
    DraftManifest,
    TensorsOnly,
    UseImatrix,
    /// A saved plan was made with measured importance, and this run has none.
    GiveImportance,
    FewerChunks(usize),
    LessText,
    /// In place of the model's own.
    GiveText,
    /// A run has left its work for a later one.
    Resume,
    ResumeOrReplace,
    /// The same, for a run that could not go on with that work.
    FinishOrReplace,
    /// What was given as a value may be the name of a file that holds it.
    SetFromFile,
    GiveBase,
    MergeAdapter,
    AllowRequantize,
    AllowFallbacks,
    SkipEqualizing,
    /// A preset would ruin the model.
    InsistOnType,
    SetTensorType,
    WriteShards,
    FewerThreads,
    ChooseCases,
    /// Timings are too noisy for a gate.
    TimeAgain,
    /// The GPU that was asked for cannot do the work.
    AllowCpu,
    CompareRuns,
    SameKernel,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub remedy: Option<Remedy>,
    message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, remedy: None, message: message.to_string() }
    }

    pub fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted; nothing unfinished was kept")
    }

    pub fn no_threads(cause: impl Display) -> Self {
        Self::new(
            ErrorKind::Io,
            format_args!("there is too little memory to start a thread, or a limit on them: {cause}"),
        )
    }

    pub fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    /// Puts the file, tensor or step that the error is about before its message.
    pub fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

/// `error!(Kind, "format", ..)`, or `error!(Kind + Remedy, "format", ..)`.
macro_rules! error {
    ($kind:ident + $remedy:ident, $($message:tt)+) => {
        $crate::error::error!($kind, $($message)+).with_remedy($crate::error::Remedy::$remedy)
    };
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($message)+))
    };
}

macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+))
    };
}

macro_rules! ensure {
    ($holds:expr, $($error:tt)+) => {
        match $holds {
            true => {}
            false => $crate::error::bail!($($error)+),
        }
    };
}

pub(crate) use {bail, ensure, error};

/// [`Error::about`], on a result.
pub trait Context<T>: Sized {
    fn with_context<S: Display>(self, subject: impl FnOnce() -> S) -> Result<T>;

    fn context(self, subject: impl Display) -> Result<T> {
        self.with_context(|| subject)
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn with_context<S: Display>(self, subject: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|error| error.into().about(subject()))
    }
}

/// Lets `?` convert errors that are always of one kind.
macro_rules! always_of_kind {
    ($kind:ident: $($source:ty),+) => {
        $(impl From<$source> for $crate::error::Error {
            fn from(source: $source) -> Self {
                Self::new($crate::error::ErrorKind::$kind, source)
            }
        })+
    };
}
pub(crate) use always_of_kind;

always_of_kind!(Io: std::io::Error, csv::Error, quick_junit::SerializeError, rayon::ThreadPoolBuildError, sysinfo::Error);
always_of_kind!(Invalid: std::num::ParseIntError, std::num::ParseFloatError, std::str::ParseBoolError);
always_of_kind!(Invalid: regex::Error, serde_json::Error, toml::de::Error);
