//! `inspect --check` beside llama.cpp, on models that are damaged in seeded ways.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use fastrand::Rng;
use qtool::model::{Model, Value};
use regex::Regex;

use crate::support::gguf::Builder;
use crate::support::seeded::Family;
use crate::support::{Scratch, checkpoint, entries};

/// A model of f32 tensors, in parts that can be changed.
#[derive(Clone)]
struct Parts {
    /// An array is its elements.
    keys: Vec<(String, Result<Value, Vec<Value>>)>,
    tensors: Vec<(String, Vec<u64>)>,
}

/// The keys and the tensors that llama.cpp's source names for an architecture.
struct Loader {
    keys: Vec<String>,
    tensors: Vec<String>,
}

impl Loader {
    fn of(architecture: &str) -> Self {
        let folder = PathBuf::from(std::env::var("LLAMA_CPP_SOURCE").expect("LLAMA_CPP_SOURCE is set")).join("src");
        let read = |file: &str| std::fs::read_to_string(folder.join(file)).unwrap();
        let own = read(&format!(
            "models/{}.cpp",
            architecture.replace("gpt-oss", "openai-moe").replace("glm4moe", "glm4-moe")
        ));
        let (tables, shared) = (read("llama-arch.cpp"), read("llama-model.cpp") + &read("llama-vocab.cpp"));
        let named_in = |kind: &str, sources: &[&str]| {
            let entry = Regex::new(&format!(r#"\{{ *(LLM_{kind}_\w+), *"([^"]+)" *\}}"#)).unwrap();
            let is_used = |id: &str| {
                sources.iter().any(|source| [",", ")"].iter().any(|end| source.contains(&format!("{id}{end}"))))
            };
            let used = entry.captures_iter(&tables).filter(|entry| is_used(&entry[1]));
            Vec::from_iter(used.map(|entry| entry[2].replace("%s", architecture)))
        };
        Self { keys: named_in("KV", &[&own, &shared]), tensors: named_in("TENSOR", &[&own]) }
    }
}

fn encoded(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::U32(number) => (4, number.to_le_bytes().into()),
        Value::I32(number) => (5, number.to_le_bytes().into()),
        Value::F32(number) => (6, number.to_le_bytes().into()),
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::String(bytes) => (8, bytes.to_vec()),
        Value::U64(number) => (10, number.to_le_bytes().into()),
        other => panic!("no converter writes {other:?}"),
    }
}

impl Parts {
    fn of(model: &Model) -> Self {
        let key = |(key, value): (&[u8], &Value)| {
            let value = if let Value::Array(array) = value { Err(array.iter().collect()) } else { Ok(value.clone()) };
            (String::from_utf8_lossy(key).into_owned(), value)
        };
        let is_read = |(key, _): &(String, _)| !key.starts_with("general.") || key == "general.architecture";
        let tensors = model.tensors().iter().map(|tensor| (tensor.name(), tensor.shape().to_vec())).collect();
        Self { keys: model.metadata().iter().map(key).filter(is_read).collect(), tensors }
    }

    fn build(&self) -> Builder {
        let with_key = |model: Builder, (key, value): &(String, Result<Value, Vec<Value>>)| match value {
            Ok(Value::String(text)) => model.text(key, text),
            Ok(value) => model.key(key, encoded(value).0, &encoded(value).1),
            Err(all) => model.array(
                key,
                all.first().map_or(4, |one| encoded(one).0),
                &Vec::from_iter(all.iter().map(|one| encoded(one).1)),
            ),
        };
        let with_tensor = |model: Builder, (name, shape): &(String, Vec<u64>)| {
            model.f32(name, shape, &vec![0.5; shape.iter().product::<u64>() as usize])
        };
        self.tensors.iter().fold(self.keys.iter().fold(Builder::default(), with_key), with_tensor)
    }

    fn set(&mut self, key: &str, value: Value) -> String {
        let done = format!("{key} set to {value:?}");
        self.keys.push((key.into(), Ok(value)));
        done
    }

    /// Sets a key that the loader reads, or adds a tensor that it knows, whether or not the model has one.
    fn damage_from(&mut self, loader: &Loader, rng: &mut Rng) -> String {
        if rng.u8(..4) == 0 {
            let stem = rng.choice(&loader.tensors).unwrap().replace("%d", &rng.u8(..2).to_string());
            let name = format!("{stem}.{}", rng.choice(["weight", "bias", "scale"]).unwrap());
            let shape = rng.choice([vec![1], vec![64], vec![96], vec![64, 64]]).unwrap();
            self.tensors.retain(|(other, _)| *other != name);
            self.tensors.push((name.clone(), shape.clone()));
            return format!("{name} made {shape:?}");
        }
        let key = rng.choice(&loader.keys).unwrap();
        let number = rng.choice([0, 1, 2, 3, 7, 64, 100_000]).unwrap();
        let one = match rng.u8(..8) {
            0..4 => Value::U32(number),
            4 => Value::F32(rng.choice([0.0, -1.0, 0.5, 1e30, f32::NAN]).unwrap()),
            5 => Value::Bool(rng.bool()),
            6 => Value::I32(-(number as i32)),
            _ => "other".into(),
        };
        if rng.u8(..5) > 0 {
            return self.set(key, one);
        }
        let all = vec![one; rng.choice([0, 1, 2, 4, 600]).unwrap()];
        self.keys.push((key.clone(), Err(all.clone())));
        format!("{key} set to {} of {:?}", all.len(), all.first())
    }

    /// Changes what the model has. Returns what it did.
    fn damage(&mut self, rng: &mut Rng) -> String {
        let (key, tensor) = (rng.usize(..self.keys.len()), rng.usize(..self.tensors.len()));
        let ((name, value), (tensor_name, shape)) = (self.keys[key].clone(), self.tensors[tensor].clone());
        match (rng.u8(..16), value) {
            (0 | 1, _) => format!("{} removed", self.tensors.remove(tensor).0),
            (2, _) => {
                self.tensors[tensor].1[rng.usize(..shape.len())] += 32;
                format!("{tensor_name} made {:?}", self.tensors[tensor].1)
            }
            (3, _) => {
                self.tensors[tensor].0 = tensor_name.replacen('_', "-", 1).replace("output.", "head.");
                format!("{tensor_name} renamed")
            }
            (4, _) => {
                let name =
                    rng.choice(["blk.0.extra.weight", "blk.40.attn_norm.weight", "blk.1.ffn_norm.bias"]).unwrap();
                self.tensors.retain(|(other, _)| other != name);
                self.tensors.push((name.into(), vec![64]));
                format!("{name} added")
            }
            (5, _) => match rng.u8(..4) {
                0 => self.set("tokenizer.ggml.pre", "made-up".into()),
                1 => self.set("tokenizer.ggml.eos_token_id", Value::U32(100_000)),
                2 => self.set("tokenizer.chat_template", "{% for m in messages %}".into()),
                _ => self.set("tokenizer.chat_template", "{{ messages[0] }".into()),
            },
            (6..=8, _) => format!("{} removed", self.keys.remove(key).0),
            (9 | 10, Ok(Value::U32(number))) => {
                self.set(&name, rng.choice([Value::U64(number.into()), Value::F32(number as f32)]).unwrap())
            }
            (9 | 10, _) => self.set(&name, Value::U32(1)),
            (_, Ok(Value::U32(number))) => {
                self.set(&name, Value::U32(rng.choice([0, number / 2, number + 1, 2 * number]).unwrap()))
            }
            (_, Ok(Value::String(_))) => self.set(&name, "other".into()),
            (_, Ok(_)) => self.set(&name, "1".into()),
            (_, Err(mut all)) => {
                all.pop();
                self.keys[key].1 = Err(all);
                format!("{name} shortened")
            }
        }
    }
}

/// It must load the model, take its template, and run it for a token.
fn runs_in_llama_cpp(scratch: &Scratch) -> bool {
    let script = "ulimit -c 0; exec llama-completion -dev none -t 1 -fit off --jinja -st -p a -n 1 -c 256 -m m.gguf";
    let mut command = Command::new("sh");
    command.args(["-c", script]).env("GGML_NO_BACKTRACE", "1").current_dir(scratch.path(".")).stdin(Stdio::null());
    command.output().unwrap().status.success()
}

#[test]
#[ignore = "needs llama.cpp"]
fn the_check_passes_nothing_that_llama_cpp_refuses_and_blames_it_for_nothing_that_it_runs() {
    let number = |name: &str, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (rng, each) = (&mut Rng::with_seed(number("QTOOL_DAMAGE_SEED", 1)), number("QTOOL_DAMAGE_EACH", 20));
    let (mut wrong, mut counts) = (Vec::new(), [[0; 2]; 2]);
    for name in [
        "llama",
        "gpt2",
        "qwen2",
        "qwen3_moe",
        "gemma3_text",
        "gemma4_text",
        "gpt_oss",
        "deepseek_v3",
        "glm4_moe",
        "granite",
        "lfm2",
        "qwen3_next",
    ] {
        let scratch = checkpoint::of_family(&Family::named(name));
        scratch.ok("quantize model in.gguf --to f32");
        let model = scratch.model("in.gguf");
        let (sound, loader) = (Parts::of(&model), Loader::of(model.metadata().text("general.architecture").unwrap()));
        sound.build().write(&scratch.path("m.gguf"));
        assert!(runs_in_llama_cpp(&scratch), "{name}");
        scratch.ok("inspect m.gguf --check");
        for _ in 0..each {
            let mut parts = sound.clone();
            let done = if rng.bool() { parts.damage(rng) } else { parts.damage_from(&loader, rng) };
            parts.build().write(&scratch.path("m.gguf"));
            let (runs, report) = (runs_in_llama_cpp(&scratch), scratch.run("inspect m.gguf --check --json").json());
            let problems = Vec::from_iter(entries(&report["problems"]).map(|problem| problem.as_str().unwrap()));
            counts[usize::from(runs)][usize::from(problems.is_empty())] += 1;
            let is_wrong = match runs {
                true => problems.iter().any(|problem| problem.contains("llama.cpp refuses")),
                false => problems.is_empty() && report["runtimes"] != "llama.cpp newer than b9222",
            };
            if is_wrong {
                wrong.push(format!("{name}, {done}: it runs: {runs}; {problems:?}; {}", report["not_checked"]));
            }
        }
    }
    println!("llama.cpp refuses, then runs; for each, the check fails, then passes: {counts:?}");
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(counts[0][0] > 0 && counts[1][1] > 0);
}
