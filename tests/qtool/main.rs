//! Tests of the real binary, each in a scratch folder. One crate, so that it is linked once.

mod bad_input;
mod bench;
mod inspect;
mod llama_cpp;
mod plan;
mod quantize;
mod shipped;
mod support;
mod verify;
