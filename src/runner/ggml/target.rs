//! What names a llama.cpp: its folder, or a TOML file with that and the cases to skip or to expect to fail.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::build::Build;
use super::install::Installation;
use crate::base::patience::Patience;
use crate::base::user_file;
use crate::error::{Context, Result};
use crate::runner::rules::{Rule, Rules, one_or_several};

#[derive(Clone)]
pub struct Target {
    /// As the user named it.
    pub path: PathBuf,
    pub folder: PathBuf,
    pub build: Arc<Build>,
    pub(super) rules: Rules,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    /// Relative to the file.
    ggml: PathBuf,
    #[serde(default, deserialize_with = "one_or_several")]
    skip: Vec<Rule>,
    #[serde(default, deserialize_with = "one_or_several")]
    expect_fail: Vec<Rule>,
}

impl Target {
    pub fn open(path: &Path, patience: Patience) -> Result<Self> {
        let (folder, rules) = if user_file::is_toml(path) && !path.is_dir() {
            let Written { ggml, skip, expect_fail } = user_file::read_toml(path)?;
            (path.parent().unwrap_or(Path::new("")).join(ggml), Rules { skip, expect_fail })
        } else {
            (path.to_owned(), Rules::default())
        };
        let build = Build::open(&folder, patience)?;
        rules.check(&Installation::find(&folder)?.backends()).context(path.display())?;
        Ok(Self { path: path.to_owned(), folder, build, rules })
    }
}
