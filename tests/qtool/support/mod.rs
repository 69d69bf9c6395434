//! Running qtool in a scratch folder.

pub mod checkpoint;
pub mod gguf;
pub mod models;
pub mod runs;
pub mod seeded;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use qtool::model::Model;
use serde_json::Value;

pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub struct Scratch(tempfile::TempDir);

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder that holds `in.gguf`.
    pub fn with(model: &gguf::Builder) -> Self {
        let scratch = Self::new();
        model.write(&scratch.path("in.gguf"));
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Copies every file of a folder of the project here.
    pub fn copy_from(&self, folder: &str) -> &Self {
        for file in std::fs::read_dir(project_file(folder)).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), self.0.path().join(file.file_name())).unwrap();
        }
        self
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.text(name);
        assert_says(&text, &[from]);
        self.write(name, text.replace(from, to));
    }

    pub fn model(&self, name: &str) -> Model {
        Model::open(self.path(name)).unwrap()
    }

    pub fn files(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// qtool with `arguments`, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_qtool"));
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.command(arguments).output().unwrap().into()
    }

    /// A shell script, in which `qtool` is the one under test.
    pub fn shell(&self, script: &str) -> Run {
        let script = format!("qtool() {{ \"$0\" \"$@\"; }}; {script}");
        Command::new("sh")
            .args(["-c", &script, env!("CARGO_BIN_EXE_qtool")])
            .current_dir(self.0.path())
            .output()
            .unwrap()
            .into()
    }

    #[track_caller]
    pub fn ok(&self, arguments: &str) -> Run {
        self.run(arguments).exits(0)
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.ok(&format!("{arguments} --json")).json()
    }

    /// Each other model's mean KL divergence from the first, on a chunk of text.
    #[track_caller]
    pub fn divergences(&self, models: &str) -> Vec<f64> {
        self.write("text.txt", checkpoint::text());
        let report = self.json(&format!("eval {models} --text text.txt --chunks 2"));
        entries(&report["results"]).map(|result| result["kld"].as_f64().unwrap()).collect()
    }

    /// Checks that a command could not run, said each of `words`, and left the folder as it was.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, words: &[&str]) {
        let before = self.files();
        assert_says(&self.run(arguments).exits(2).stderr, words);
        assert_eq!(self.files(), before);
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let report: Value = serde_json::from_str(&self.stdout).unwrap();
        assert_eq!(report["schema"], 1);
        report
    }
}

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}

/// The entries of a JSON array.
pub fn entries(array: &Value) -> std::slice::Iter<'_, Value> {
    array.as_array().unwrap().iter()
}

pub fn weights_of(model: &Model, name: &str) -> Vec<f32> {
    let tensor = model.tensor(name).unwrap();
    let (mut blocks, mut weights) = (vec![0; tensor.bytes() as usize], vec![0.0; tensor.weights() as usize]);
    model.read(tensor, 0, &mut blocks).unwrap();
    tensor.format().decode(&blocks, &mut weights).unwrap();
    weights
}

/// The entry of a report's `tensors` for `name.weight`.
#[track_caller]
pub fn tensor<'a>(report: &'a Value, name: &str) -> &'a Value {
    entries(&report["tensors"]).find(|tensor| tensor["name"] == format!("{name}.weight")).unwrap()
}

/// Each tensor's type in a report of `quantize`.
pub fn types(report: &Value) -> Vec<&str> {
    entries(&report["tensors"]).map(|tensor| tensor["to"].as_str().unwrap()).collect()
}

pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
