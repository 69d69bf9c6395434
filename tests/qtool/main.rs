//! Tests of the real binary, each in a scratch folder. One crate, so that it is linked once.

mod adapters;
mod bad_input;
mod bench;
mod best;
mod calibrate;
mod codebooks;
mod damage;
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
mod huggingface;
mod importance;
mod inspect;
mod layout;
mod limits;
mod llama_cpp;
mod ordinary_files;
mod plan;
mod prequantized;
mod promises;
mod publishing;
mod quantize;
mod remote;
#[cfg(target_os = "linux")]
mod resources;
mod runners;
mod shaders;
mod shards;
mod shipped;
mod sizes;
mod support;
mod texts;
mod verify;
