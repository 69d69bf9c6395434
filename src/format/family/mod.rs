//! One module for each family of formats: its layouts, decoders and encoders.

pub mod float;
pub mod fp4;
mod hadamard;
pub mod iq;
pub mod iq4;
mod iq_grids;
mod iq_schemes;
pub mod kquant;
pub mod legacy;
pub mod lowbit;
pub mod polar;
pub mod tbq;
pub mod ternary;
pub mod turbo;
