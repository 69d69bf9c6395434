//! Checkpoints made from a seed, with no code of qtool's. The library's own tests include this file too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

/// Bell-shaped values, the same on every platform.
pub fn noise(seed: u64, count: u64) -> Vec<f32> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut draw = || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state.to_le_bytes().into_iter().map(f32::from).sum::<f32>() - 1020.0) / 4096.0
    };
    (0..count).map(|_| draw()).collect()
}

/// A name, a shape with the row length last, and the weights.
pub type Weights = (String, Vec<u64>, Vec<f32>);

/// A name, a type, a shape and the bytes.
pub type Stored<'a> = (String, &'a str, Vec<u64>, Vec<u8>);

pub fn stored<'a>((name, shape, weights): &Weights, dtype: &'a str) -> Stored<'a> {
    let bytes = weights.iter().flat_map(|&weight| match dtype {
        "F32" => weight.to_le_bytes().to_vec(),
        "F16" => half::f16::from_f32(weight).to_le_bytes().to_vec(),
        "BF16" => half::bf16::from_f32(weight).to_le_bytes().to_vec(),
        _ => vec![0],
    });
    (name.clone(), dtype, shape.clone(), bytes.collect())
}

pub fn safetensors(tensors: &[Weights], dtype: &str) -> Vec<u8> {
    mixed_safetensors(tensors.iter().map(|tensor| stored(tensor, dtype)))
}

pub fn mixed_safetensors<'a>(tensors: impl IntoIterator<Item = Stored<'a>>) -> Vec<u8> {
    let (mut header, mut data) = (json!({}), Vec::new());
    for (name, dtype, shape, bytes) in tensors {
        let start = data.len();
        data.extend(bytes);
        header[name] = json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, data.len()] });
    }
    // The data starts at an odd offset, as it does in some real files.
    let mut header = header.to_string();
    header += &" ".repeat(1 - header.len() % 2);
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

/// GPT-2's kind: every byte, five merges and a control token, which leaves two rows of padding.
pub fn tokenizer() -> Value {
    let is_shown = |byte: &u32| matches!(byte, 33..=126 | 161..=172 | 174..);
    let bytes = (0..256).filter(is_shown).chain(256..324).map(|code| char::from_u32(code).unwrap().to_string());
    let merges = ["Ġ t", "h e", "Ġt he", "i n", "Ġ a"];
    let vocabulary: Value = bytes.chain(merges.map(|merge| merge.replace(' ', ""))).zip(0..).collect();
    json!({
        "added_tokens": [{ "id": 261, "content": "<|end|>", "special": true }],
        "pre_tokenizer": { "type": "ByteLevel", "add_prefix_space": false },
        "model": { "type": "BPE", "vocab": vocabulary, "merges": merges },
    })
}

const VOCABULARY: usize = 264;

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata").join(name)
}

fn cases_in(name: &str) -> Vec<String> {
    let files = folder(name).read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut cases = Vec::from_iter(files.filter_map(|file| Some(file.strip_suffix(".json")?.to_owned())));
    cases.sort();
    cases
}

pub fn tensors_of(recipes: &Value) -> Vec<Weights> {
    let tensor = |(seed, tensor): (u64, &Value)| {
        let shape: Vec<u64> = serde_json::from_value(tensor["shape"].clone()).unwrap();
        let [mean, scale] = ["mean", "scale"].map(|key| tensor[key].as_f64().unwrap() as f32);
        let weights = noise(seed, shape.iter().product()).into_iter().map(|draw| mean + scale * draw).collect();
        (tensor["name"].as_str().unwrap().to_owned(), shape, weights)
    };
    (1..).zip(recipes.as_array().unwrap()).map(tensor).collect()
}

/// A case of `testdata/families/`.
pub struct Family {
    pub name: String,
    pub config: Value,
    pub tensors: Vec<Weights>,
    pub tokens: Vec<u32>,
    /// By transformers, from the middle token to the last but one.
    pub logits: Vec<Vec<f32>>,
}

impl Family {
    pub fn all() -> Vec<Self> {
        cases_in("families").iter().map(|name| Self::named(name)).collect()
    }

    pub fn named(name: &str) -> Self {
        let path = &folder("families").join(format!("{name}.json"));
        let recipe: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let logits = std::fs::read(path.with_extension("logits.f32")).unwrap();
        let logits: Vec<_> = logits.as_chunks().0.iter().map(|logit| f32::from_le_bytes(*logit)).collect();
        Self {
            name: name.into(),
            tensors: tensors_of(&recipe["tensors"]),
            tokens: serde_json::from_value(recipe["tokens"].clone()).unwrap(),
            logits: logits.chunks(VOCABULARY).map(Vec::from).collect(),
            config: recipe["config"].clone(),
        }
    }

    pub fn write(&self, folder: &Path) {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.join("config.json"), self.config.to_string()).unwrap();
        std::fs::write(folder.join("tokenizer.json"), tokenizer().to_string()).unwrap();
        std::fs::write(folder.join("model.safetensors"), safetensors(&self.tensors, "F32")).unwrap();
    }

    /// The largest difference from transformers' logits.
    pub fn distance(&self, logits: &[Vec<f32>]) -> f32 {
        assert_eq!(logits.concat().len(), self.logits.concat().len());
        let differences =
            logits.concat().into_iter().zip(self.logits.concat()).map(|(ours, theirs)| (ours - theirs).abs());
        differences.max_by(f32::total_cmp).unwrap()
    }
}

/// A case of `testdata/encoders/`: an embedder or a reranker.
#[derive(serde::Deserialize)]
#[allow(dead_code, reason = "only the library's tests read the tokens and the gradient")]
pub struct Encoder {
    #[serde(skip)]
    pub name: String,
    /// Both by their paths in the checkpoint.
    pub files: BTreeMap<String, Value>,
    weights: BTreeMap<String, Value>,
    /// A text, or a query and a document; and what transformers makes of it.
    pub texts: Vec<String>,
    pub tokens: Vec<u32>,
    pub output: Vec<f32>,
    /// Of the first output, by the second token's embedding.
    pub gradient: Vec<f32>,
}

impl Encoder {
    pub fn all() -> Vec<Self> {
        cases_in("encoders").iter().map(|name| Self::named(name)).collect()
    }

    pub fn named(name: &str) -> Self {
        let file = std::fs::read(folder("encoders").join(format!("{name}.json"))).unwrap();
        Self { name: name.into(), ..serde_json::from_slice(&file).unwrap() }
    }

    pub fn write(&self, folder: &Path) {
        let files = self.files.iter().map(|(path, json)| (path, json.to_string().into_bytes()));
        let weights = self.weights.iter().map(|(path, recipes)| (path, safetensors(&tensors_of(recipes), "F32")));
        for (path, bytes) in files.chain(weights) {
            std::fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
            std::fs::write(folder.join(path), bytes).unwrap();
        }
    }
}
