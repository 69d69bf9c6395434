//! Tests of the real binary, each in a scratch folder. One crate, so that it is linked once.

mod bad_input;
mod bench;
mod calibrate;
mod drop_in;
mod huggingface;
mod inspect;
mod llama_cpp;
mod plan;
mod quantize;
mod shards;
mod shipped;
mod sizes;
mod support;
mod verify;
