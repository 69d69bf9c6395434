//! Tests against llama.cpp's own programs, which must be on the PATH: `cargo test -- --ignored`.

use std::process::Command;

use crate::support::models::{Shape, TINY, imatrix, spiky};
use crate::support::seeded::{Encoder, Family};
use crate::support::{Run, Scratch, assert_says, checkpoint, entries};

fn llama(scratch: &Scratch, command_line: &str) -> Run {
    let mut words = command_line.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).current_dir(scratch.path(".")).output();
    Run::from(output.expect("llama.cpp b9222 must be on the PATH")).exits(0)
}

fn perplexity(scratch: &Scratch, arguments: &str, chunks: usize) -> f64 {
    // Its log is written by another thread, and now and then it exits before the last lines are out.
    let attempt = |_| {
        let log = llama(scratch, &format!("llama-perplexity {arguments}")).stdout;
        log.split_once(&format!("[{chunks}]"))?.1.split(',').next()?.parse().ok()
    };
    (0..20).find_map(attempt).expect("llama-perplexity prints a result")
}

/// Of a longer text, qtool spreads its chunks over the whole, and llama-imatrix takes the first.
fn keep_two_chunks(scratch: &Scratch, characters: usize) {
    scratch.write("text.txt", String::from_iter(checkpoint::text().chars().take(characters)));
}

/// Those that b9222 has.
fn families() -> Vec<Family> {
    Family::all().into_iter().filter(|family| family.name != "lfm3").collect()
}

/// The presets that b9222 has.
fn shared_presets(scratch: &Scratch) -> Vec<String> {
    let formats = scratch.json("formats");
    let names = entries(&formats["presets"]).map(|preset| preset["name"].as_str().unwrap().to_owned());
    let ours =
        ["q4_polar", "turbo3", "mxfp4", "nvfp4", "q2_0", "f8_e4m3", "q2_k_l", "q3_k_xl", "q4_k_l", "q5_k_l", "q6_k_l"];
    names.filter(|name| !ours.contains(&name.as_str())).collect()
}

#[test]
#[ignore = "needs llama.cpp"]
fn every_preset_gives_llama_quantizes_types() {
    let deep = Shape { layers: 18, heads: 8, key_heads: 4, tied: false, ..TINY };
    for shape in [
        deep,
        Shape { key_heads: 2, tied: true, ..deep },
        Shape { layers: 80, key_heads: 1, ..deep },
        Shape { experts: 8, ..deep },
        Shape { experts: 4, ..deep },
        Shape { architecture: "falcon", ..deep },
        Shape { width: 384, ..deep },
    ] {
        let scratch = Scratch::with(&shape.hollow());
        // The second expert never ran.
        let (name, counts) = match shape.experts as usize {
            0 => ("blk.0.ffn_down.weight", vec![1.0]),
            experts => ("blk.0.ffn_down_exps.weight", (0..experts).map(|expert| f32::from(expert != 1)).collect()),
        };
        imatrix(&[(name, spiky(shape.width as usize * counts.len(), 0), &counts)]).write(&scratch.path("i.gguf"));
        let (low, others): (Vec<_>, Vec<_>) =
            shared_presets(&scratch).into_iter().partition(|name| name.starts_with("iq") && !name.starts_with("iq4"));
        let with_importance = low.iter().map(String::as_str).chain(["q4_0", "q5_0", "iq4_xs", "q4_k_m"]);
        let with_importance = with_importance.map(|preset| format!("--imatrix i.gguf in.gguf {preset}"));
        for preset in others.iter().map(|preset| format!("in.gguf {preset}")).chain(with_importance) {
            let log = llama(&scratch, &format!("llama-quantize --dry-run {preset}")).stderr;
            let theirs: Vec<_> = log.lines().filter(|line| line.starts_with('[')).collect();
            let ours = scratch.json(&format!("quantize --dry-run {preset}"));
            assert_eq!(theirs.len(), entries(&ours["tensors"]).len());
            for (line, tensor) in theirs.iter().zip(entries(&ours["tensors"])) {
                // A line ends with the new type in brackets, unless the type stays.
                let their_type = line.rsplit_once('(').map_or("f16", |(_, end)| end.trim_end_matches(')'));
                assert_says(line, &[tensor["name"].as_str().unwrap()]);
                assert_eq!(tensor["to"], their_type.to_lowercase(), "{preset} for {shape:?}: {line}");
            }
        }
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn a_run_with_no_search_writes_llama_quantizes_very_file() {
    let scratch = Scratch::with(&TINY.random());
    for preset in ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q1_0", "tq1_0", "tq2_0", "bf16", "f32"] {
        llama(&scratch, &format!("llama-quantize --pure in.gguf theirs.gguf {preset}"));
        scratch.ok(&format!("quantize in.gguf ours.gguf --force --pure --effort fast --to {preset}"));
        assert!(scratch.read("ours.gguf") == scratch.read("theirs.gguf"), "{preset}");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_runs_what_we_write() {
    let scratch = Scratch::with(&TINY.random());
    scratch.write("text.txt", "The quick brown fox jumps over the lazy dog. ".repeat(8));
    let perplexity = |model: &str| {
        perplexity(&scratch, &format!("-dev none --check-tensors -m {model} -f text.txt -c 128 -b 128 --chunks 1"), 1)
    };
    let with_codebooks = ["iq1_s", "iq1_m", "iq2_s", "iq3_xxs"];
    let others = ["q2_k", "q3_k_l", "q4_k_m", "q5_0", "iq4_xs", "mxfp4", "nvfp4", "tq1_0 --pure", "tq2_0 --pure"];
    for preset in others.into_iter().chain(with_codebooks) {
        scratch.ok(&format!("quantize in.gguf q.gguf --force --to {preset}"));
        scratch.ok("quantize q.gguf back.gguf --force --to f32");
        let ratio = perplexity("q.gguf") / perplexity("back.gguf");
        assert!((ratio - 1.0).abs() < 0.02, "{preset}: llama.cpp reads other weights than we do ({ratio})");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn our_forward_pass_and_importance_matrix_are_llama_cpps() {
    for model_type in ["llama", "qwen2", "qwen3", "gpt2", "sentencepiece"] {
        let scratch = checkpoint::scratch(model_type);
        let mut chunk = 128;
        if model_type == "sentencepiece" {
            TINY.random().write(&scratch.path("in.gguf"));
            chunk = 512;
        } else {
            scratch.ok("quantize model in.gguf --to f32");
        }
        keep_two_chunks(&scratch, if chunk == 128 { 350 } else { 900 });
        let run = format!("-dev none -m in.gguf -f text.txt -c {chunk} -b {chunk} --chunks 2");
        let ours = scratch.json("inspect in.gguf --against in.gguf --text text.txt --chunks 2");
        let ratio = ours["divergence"]["perplexity"]["mean"].as_f64().unwrap() / perplexity(&scratch, &run, 2);
        assert!((ratio - 1.0).abs() < 0.002, "{model_type}: {ratio}");

        scratch.ok("quantize in.gguf out.gguf --to q4_0 --calibrate text.txt --chunks 2 --save-imatrix ours.gguf");
        llama(&scratch, &format!("llama-imatrix {run} -o theirs.gguf"));
        scratch.ok(r"inspect ours.gguf --against theirs.gguf --filter blk\. --max-error 0.01");
        llama(&scratch, "llama-quantize --imatrix ours.gguf in.gguf accepted.gguf q4_0");
        scratch.ok("quantize in.gguf --to q4_0 --imatrix theirs.gguf");
    }
}

/// What llama-perplexity saves for `--kl-divergence`: a header, the tokens, and for each scored token a step, a least
/// value, and a number of steps for each entry of the vocabulary.
fn saved_log_probabilities(file: &[u8]) -> (Vec<u32>, Vec<Vec<f32>>) {
    let word = |index: usize| u32::from_le_bytes(file[8..].as_chunks().0[index]);
    let (tokens, vocabulary) = (word(0) as usize * word(2) as usize, word(1) as usize);
    let position = |bytes: &[u8]| {
        let [step, least] = [0, 1].map(|index| f32::from_le_bytes(bytes.as_chunks().0[index]));
        bytes[8..].as_chunks().0.iter().map(|steps| least + step * f32::from(u16::from_le_bytes(*steps))).collect()
    };
    ((3..3 + tokens).map(word).collect(), file[20 + 4 * tokens..].chunks(8 + 2 * vocabulary).map(position).collect())
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_gives_transformers_logits_for_every_family_that_we_import() {
    for mut family in families() {
        let scratch = checkpoint::of_family(&family);
        scratch.ok("quantize model in.gguf --to f32");
        // The first tokens of the vocabulary are the printable characters, in order.
        scratch.write("text.txt", family.tokens.repeat(2).iter().map(|&token| b'!' + token as u8).collect::<Vec<_>>());
        let run = "-dev none -m in.gguf -f text.txt -c 32 -b 32 --chunks 1 --no-escape -fa off -ctk f32 -ctv f32";
        llama(&scratch, &format!("llama-perplexity {run} --kl-divergence-base logits"));
        let (tokens, theirs) = saved_log_probabilities(&scratch.read("logits"));
        assert_eq!(tokens, family.tokens);

        for logits in &mut family.logits {
            let (total, top) =
                (logits.iter().map(|logit| logit.exp()).sum::<f32>(), logits.iter().fold(f32::MIN, |a, b| a.max(*b)));
            // It saves nothing finer of the logits that are over 16 below the top one.
            logits.iter_mut().for_each(|logit| *logit = logit.max(top - 16.0) - total.ln());
        }
        // Those 16 nats are saved in 65,535 steps. Its GELU goes through a table of f16.
        let has_gelu = family.name == "gpt2" || family.name.starts_with("gemma");
        let is_near = family.distance(&theirs) < if has_gelu { 2e-2 } else { 1e-3 };
        // It rounds the ends of YaRN's ramp, whatever the config says.
        assert_eq!(is_near, family.name != "gpt_oss-untruncated", "{}: {}", family.name, family.distance(&theirs));

        let perplexity = |positions: &[Vec<f32>]| {
            let nats = positions.iter().zip(&tokens[17..]).map(|(position, &next)| -position[next as usize]);
            (nats.sum::<f32>() / positions.len() as f32).exp()
        };
        let ratio = perplexity(&theirs) / perplexity(&family.logits);
        assert!(!is_near || (ratio - 1.0).abs() < 0.002, "{}: {ratio}", family.name);
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_gives_transformers_output_for_every_embedder_and_reranker() {
    for encoder in Encoder::all() {
        let scratch = checkpoint::of_encoder(&encoder);
        scratch.ok("quantize model in.gguf --to f32");
        scratch.write("text.txt", encoder.texts.join("\t"));
        // A reranker's scores are printed rightly only as text.
        let form = if encoder.texts.len() == 1 { " --embd-output-format array" } else { "" };
        let attempt = |_| {
            let run = format!("llama-embedding -dev none -m in.gguf -f text.txt -fa off --embd-normalize -1{form}");
            let printed = llama(&scratch, &run).stdout;
            match printed.split_once("rerank score 0:") {
                Some((_, rest)) => Some([vec![rest.split_whitespace().next()?.parse().ok()?]]),
                None => serde_json::from_str(&printed).ok(),
            }
        };
        let [theirs]: [Vec<f32>; 1] = (0..20).find_map(attempt).expect("llama-embedding prints a result");
        assert_eq!(theirs.len(), encoder.output.len());
        // Its GELU goes through a table of f16.
        let is_near = theirs.iter().zip(&encoder.output).all(|(theirs, expected)| (theirs - expected).abs() < 1e-2);
        assert!(is_near, "{}: {theirs:?} against {:?}", encoder.name, encoder.output);
    }
}

/// Of two chunks, with nothing rounded.
fn exact_perplexity(scratch: &Scratch, file: &str) -> f64 {
    let run = "-dev none -f text.txt -c 128 -b 128 --chunks 2 -fa off -ctk f32 -ctv f32";
    perplexity(scratch, &format!("{run} -m {file}"), 2)
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_applies_the_scales_of_fp8_unless_we_warn() {
    for family in families().into_iter().filter(|family| family.name != "gpt2") {
        let (name, scratch) = (family.name.clone(), checkpoint::in_fp8(family));
        let is_warned = scratch.ok("quantize model scaled.gguf --to f32").stderr.contains("misapplies");
        scratch.ok("quantize decoded plain.gguf --to f32");
        let ratio = exact_perplexity(&scratch, "scaled.gguf") / exact_perplexity(&scratch, "plain.gguf");
        assert_eq!((ratio - 1.0).abs() > 0.002, is_warned, "{name}: {ratio}");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_applies_every_scale_that_we_add() {
    let mut ratios = Vec::new();
    // llama.cpp departs from transformers, and so from qtool, on that setting.
    for family in families().into_iter().filter(|family| !family.name.ends_with("untruncated")) {
        let (name, scratch) = (family.name.clone(), checkpoint::of_family(&family));
        scratch.ok("quantize model q.gguf --to nvfp4");
        if !scratch.ok("inspect q.gguf --tensors").stdout.contains(".scale") {
            continue;
        }
        scratch.ok("quantize q.gguf back.gguf --to f32");
        let ours = &scratch.json("eval back.gguf --text text.txt --chunks 2")["original"]["perplexity"];
        let ratio = exact_perplexity(&scratch, "back.gguf") / ours.as_f64().unwrap();
        ratios.push((name, ratio));
    }
    assert!(ratios.len() >= 10 && ratios.iter().all(|(_, ratio)| (ratio - 1.0).abs() < 0.005), "{ratios:?}");
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_loads_draft_layers_unless_we_say_to_prune_them() {
    for name in checkpoint::WITH_DRAFTS {
        let scratch = checkpoint::of_family(&checkpoint::with_draft_layer(Family::named(name)));
        let is_warned = scratch.ok("quantize model kept.gguf --to f32").stderr.contains("prune them");
        scratch.ok("quantize model pruned.gguf --to f32 --prune-layers 4");
        let pruned = exact_perplexity(&scratch, "pruned.gguf");
        if is_warned {
            let mut load = Command::new("llama-perplexity");
            load.args(["-dev", "none", "-c", "128", "--chunks", "1", "-f"]).arg(scratch.path("text.txt"));
            assert!(!load.arg("-m").arg(scratch.path("kept.gguf")).output().unwrap().status.success(), "{name}");
        } else {
            assert_eq!(exact_perplexity(&scratch, "kept.gguf"), pruned, "{name}");
        }
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn our_importance_for_each_expert_is_llama_cpps() {
    let scratch = checkpoint::of_family(&Family::named("granitemoe"));
    scratch.ok("quantize model in.gguf --to f32");
    keep_two_chunks(&scratch, 350);
    scratch.ok("quantize in.gguf out.gguf --to q4_0 --calibrate text.txt --chunks 2 --save-imatrix ours.gguf");
    let run = "-dev none -m in.gguf -f text.txt -c 128 -b 128 --chunks 2 -fa off -ctk f32 -ctv f32";
    llama(&scratch, &format!("llama-imatrix {run} -o theirs.gguf"));
    scratch.ok(r"inspect ours.gguf --against theirs.gguf --filter blk\. --max-error 0.01");
    llama(&scratch, "llama-quantize --imatrix ours.gguf in.gguf accepted.gguf q4_0");
}

#[test]
#[ignore = "needs llama.cpp"]
fn eval_gives_llama_perplexitys_divergence() {
    let scratch = Scratch::with(&TINY.random());
    scratch.write("text.txt", checkpoint::text());
    scratch.ok("quantize in.gguf --to f32,q4_0 --pure");
    scratch.ok("quantize in.gguf equalized.gguf --to q3_k_s --equalize");
    let run = "llama-perplexity -dev none --kl-divergence-base base -c 512 -b 512 --chunks 2";
    llama(&scratch, &format!("{run} -m in-F32.gguf -f text.txt"));
    for (file, cache) in
        [("in-Q4_0.gguf", ""), ("equalized.gguf", ""), ("in-F32.gguf", " --cache-type-k q4_0 --cache-type-v q4_0")]
    {
        // As in `perplexity`, the last lines of its log can be lost.
        let attempt = |_| {
            let log = llama(&scratch, &format!("{run} -m {file} --kl-divergence{cache}")).stdout;
            log.split_once("Mean    KLD:")?.1.split_whitespace().next()?.parse::<f64>().ok()
        };
        let theirs = (0..20).find_map(attempt).unwrap();
        let ours = &scratch.json(&format!("eval in-F32.gguf {file} --text text.txt --chunks 2{cache}"))["results"][0];
        let kld = ours["kld"].as_f64().unwrap();
        // A value that the two round to different codes of the cache changes every later token.
        let tolerance = if cache.is_empty() { 0.02 } else { 0.05 };
        assert!((kld / theirs - 1.0).abs() < tolerance, "{file}: {kld} against {theirs}");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_loads_our_shards_and_pruned_models() {
    let scratch = Scratch::with(&TINY.random());
    scratch.write("text.txt", checkpoint::text());
    let run =
        |model: &str| perplexity(&scratch, &format!("-dev none -m {model} -f text.txt -c 128 -b 128 --chunks 1"), 1);
    // The last layer, since b9222 gives the layers after a pruned one the wrong weights.
    llama(&scratch, "llama-quantize --prune-layers 1 in.gguf theirs.gguf f32");
    let report = scratch.json("quantize --prune-layers 1 in.gguf ours.gguf f32 --split-max-size 100k");
    assert_eq!(run(report["output"].as_str().unwrap()), run("theirs.gguf"));
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_gives_the_same_perplexity_with_a_converted_adapter_as_with_the_merged_file() {
    for name in ["llama", "gpt2", "qwen3_moe", "qwen3_5_text"] {
        let scratch = crate::adapters::adapted(Family::named(name), (4, 2.0), serde_json::json!({}));
        scratch.ok("quantize model base.gguf --to f32");
        scratch.ok("quantize lora a.gguf --base base.gguf --to f32");
        scratch.ok("quantize base.gguf merged.gguf --lora lora --to f32");
        let [plain, applied, merged] = ["base.gguf", "base.gguf --lora a.gguf", "merged.gguf"].map(|model| {
            perplexity(&scratch, &format!("-dev none -t 1 -f text.txt -c 64 -b 64 --chunks 2 -m {model}"), 2)
        });
        assert!((applied - merged).abs() < 0.1 * (plain - merged).abs(), "{name}: {plain}, {applied}, {merged}");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn llama_cpp_takes_an_edited_template_token_and_number() {
    let scratch = Scratch::with(&TINY.random());
    scratch.write("t.jinja", "{% for m in messages %}EDITED {{ m.content }}{% endfor %}");
    scratch.ok(
        "edit in.gguf --set-file chat_template=t.jinja --token 2=<end> --set eos_token_id=<end> --set freq_base=500000",
    );
    let run = llama(&scratch, "llama-completion -dev none -t 1 -v --jinja -st -p a -n 1 -m in.gguf");
    assert_says(&(run.stderr + &run.stdout), &["EDITED a", "2 '<end>'", "= 500000.0"]);
}

#[test]
#[ignore = "needs llama.cpp"]
fn the_cache_is_the_size_that_llama_cpp_logs_in_every_family() {
    let size = regex::Regex::new(r"(?:KV|RS) buffer size = +(\S+) MiB").unwrap();
    for name in ["llama", "gemma3_text", "gemma4_text", "gpt_oss", "deepseek_v3", "qwen3_next", "lfm2"] {
        let scratch = checkpoint::of_family(&Family::named(name));
        scratch.ok("quantize model m.gguf --to f16");
        let log =
            llama(&scratch, "llama-completion -dev none -t 1 -fit off -v -no-cnv -p a -n 0 -c 8000 -m m.gguf").stderr;
        let theirs: f64 = size.captures_iter(&log).map(|found| found[1].parse::<f64>().unwrap()).sum();
        let ours =
            scratch.json("inspect m.gguf --context 8000")["memory"]["cache_bytes"].as_f64().unwrap() / 1_048_576.0;
        assert!((ours - theirs).abs() < 0.011, "{name}: {ours} and {theirs}");
    }
}

#[test]
#[ignore = "needs llama.cpp"]
fn the_check_takes_llama_cpps_own_vocabularies_and_chat_templates() {
    let (scratch, source) = (Scratch::with(&TINY.random()), std::env::var("LLAMA_CPP_SOURCE").unwrap());
    let files = |folder: &str, ending: &'static str| {
        let paths = std::fs::read_dir(format!("{source}/{folder}"))
            .unwrap()
            .map(|file| file.unwrap().path().display().to_string());
        Vec::from_iter(paths.filter(|path| path.ends_with(ending)))
    };
    let vocabularies = files("models", ".gguf").into_iter().map(|path| format!("inspect {path} --check --filter ^$"));
    let templates = files("models/templates", ".jinja").into_iter();
    let commands = Vec::from_iter(
        vocabularies.chain(templates.map(|path| format!("edit in.gguf --dry-run --set-file chat_template={path}"))),
    );
    let refused = commands.iter().map(|command| (command, scratch.run(command))).filter(|(_, run)| run.code != Some(0));
    let refused = Vec::from_iter(refused.map(|(command, run)| format!("{command}: {}{}", run.stdout, run.stderr)));
    assert!(commands.len() > 30 && refused.is_empty(), "{refused:#?}");
}
