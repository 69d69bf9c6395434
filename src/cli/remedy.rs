//! The flags that get past an error.

use crate::error::{Error, Remedy};

/// The error's message, and then what to do about it.
pub fn explain(error: &Error) -> String {
    let advice = match error.remedy {
        None => "",
        Some(Remedy::ReplaceOutput) => "; pass --force to replace it",
        Some(Remedy::DraftManifest) => "; `qtool verify --init SHADER..` drafts a manifest beside each shader",
        Some(Remedy::TensorsOnly) => {
            "\n`qtool quantize --tensors-only` converts just the tensors, into a GGUF that llama.cpp cannot run"
        }
        Some(Remedy::UseImatrix) => "; use --imatrix, with a file from llama-imatrix",
        Some(Remedy::GiveImportance) => "; pass its --imatrix or --calibrate here too",
        Some(Remedy::FewerChunks(count)) => &format!("; add more, or pass --chunks {count}"),
        Some(Remedy::AllowCpu) => "; --device cpu does without it",
        Some(Remedy::ChooseCases) => "; choose some with --op, --format or --case",
        Some(Remedy::TimeAgain) => {
            "; run it with the machine otherwise idle, use --against in place of a saved run, or raise --max-regression"
        }
        Some(Remedy::LessText) => "; fewer --chunks or --threads need less",
        Some(Remedy::GiveText) => "; give it text with --calibrate, and add --no-self-calibrate",
        Some(Remedy::Resume) => "; the same command with --resume goes on from there",
        Some(Remedy::ResumeOrReplace) => "; pass --resume to go on with it, or --force to start again",
        Some(Remedy::FinishOrReplace) => "; finish it with --best --resume, or pass --force",
        Some(Remedy::SetFromFile) => "; --set-file takes one from a file",
        Some(Remedy::GiveBase) => {
            "; `qtool quantize` converts it with --base MODEL, and merges it into a model with --lora"
        }
        Some(Remedy::MergeAdapter) => "; merge it into the model with --lora",
        Some(Remedy::AllowRequantize) => "; start from the original, or pass --allow-requantize",
        Some(Remedy::AllowFallbacks) => "; --strict refuses that",
        Some(Remedy::SkipEqualizing) => "; q3_k_s is as small, and --no-equalize writes this one anyway",
        Some(Remedy::InsistOnType) => "; iq1_m and iq2_xxs suit any model, and --pure writes this one anyway",
        Some(Remedy::SetTensorType) => "; give it a --tensor-type",
        Some(Remedy::WriteShards) => "; add --split-max-size or --keep-split",
        Some(Remedy::FewerThreads) => "; try a smaller --threads",
        Some(Remedy::CompareRuns) => ", or use --compare",
        Some(Remedy::SameKernel) => "; pass the same --kernel, or give both manifests one `name`",
    };
    format!("{error}{advice}")
}

/// `release` has few of the flags of the jobs that it runs.
pub fn for_release(error: Error) -> Error {
    let advice = match error.remedy {
        None | Some(Remedy::ReplaceOutput | Remedy::AllowCpu | Remedy::FewerThreads | Remedy::LessText) => {
            return error;
        }
        Some(Remedy::Resume) => "; the same command goes on from there",
        Some(Remedy::FinishOrReplace) => "; finish it without --quick, or delete it",
        Some(Remedy::GiveText) => "; --quick with --text needs none of its text",
        Some(Remedy::AllowRequantize) => "; start from the original",
        Some(_) => "",
    };
    Error::new(error.kind, format!("{error}{advice}"))
}
