//! Tests of the real binary, each in a scratch folder. One crate, so that it is linked once.

mod adapters;
mod bad_input;
mod bench;
mod best;
mod browser;
mod calibrate;
mod check;
mod codebooks;
mod conversations;
mod damage;
mod drafts;
mod drop_in;
mod edit;
mod equalize;
mod eval;
mod families;
#[cfg(unix)]
mod faults;
#[cfg(target_os = "linux")]
mod file_systems;
mod folders;
mod forks;
mod hardware;
mod huggingface;
mod importance;
mod inspect;
mod layout;
mod limits;
mod llama_cpp;
mod losses;
mod manifests;
mod old_and_new;
mod ordinary_files;
mod packings;
mod plan;
mod prequantized;
mod projectors;
mod promises;
mod pruning;
mod publishing;
mod quantize;
mod release;
mod remote;
#[cfg(target_os = "linux")]
mod resources;
mod runners;
mod safeguards;
mod shaders;
mod shards;
mod shipped;
mod sinks;
mod sizes;
mod support;
mod texts;
mod verify;
