//! Each op as nodes of a ggml graph, built as llama.cpp builds them.

use std::ffi::c_int;

use super::api::{Api, ContextParams, Handle};
use super::backend::Backend;
use crate::format::{Format, registry};
use crate::ops::data::InputSet;
use crate::ops::layout::Buffer;
use crate::ops::shape::{Attention, Experts, GetRows, Matmul, Matvec, Scores, SetRows, Swiglu};
use crate::ops::{OpShape, Problem};
use crate::runner::interface::Stop;

const PRECISION_F32: c_int = 10;

/// Tensors, and the memory that they are given. Both are freed with it.
pub struct Context<'a> {
    backend: &'a Backend,
    pub handle: Handle,
    pub buffers: Vec<Handle>,
}

/// A tensor, and the bytes to put in it.
pub type Filling = (Handle, Vec<u8>);

impl<'a> Context<'a> {
    /// With room for `tensors` descriptions and for a graph of as many.
    pub fn new(backend: &'a Backend, tensors: usize) -> Self {
        let handle = (backend.api.init)(ContextParams {
            bytes: (1 << 20) + 1024 * tensors,
            memory: Handle::NULL,
            no_alloc: true,
        });
        Self { backend, handle, buffers: Vec::new() }
    }

    fn api(&self) -> &'a Api {
        &self.backend.api
    }

    pub fn tensor(&self, format: &Format, shape: [usize; 3]) -> Result<Handle, Stop> {
        let id = self.backend.type_of(format).ok_or_else(|| Stop::Skipped(format!("this ggml has no {format}")))?;
        let [a, b, c] = shape.map(|size| size as i64);
        Ok((self.api().new_tensor_3d)(self.handle, id, a, b, c))
    }

    /// Gives memory to every tensor that has none.
    pub fn allocate(&mut self) -> Result<Handle, Stop> {
        let buffer = (self.api().backend_alloc_ctx_tensors)(self.handle, self.backend.handle());
        self.keep(buffer)
    }

    pub fn keep(&mut self, buffer: Handle) -> Result<Handle, Stop> {
        self.buffers.extend(buffer.non_null());
        buffer.non_null().ok_or_else(|| Stop::Skipped("the device has no room for it".into()))
    }

    /// A tensor for the buffer's bytes, and the matrices within it: the same, unless there are gaps between them.
    pub fn weights(&self, problem: &Problem, buffer: &Buffer) -> Result<(Handle, Handle), Stop> {
        let (cols, rows, matrices) = (buffer.cols, problem.rows, buffer.matrices.len());
        if !problem.layout.interleaved {
            return self.tensor(buffer.format, [cols, rows, matrices]).map(|whole| (whole, whole));
        }
        let whole = self.tensor(buffer.format, [cols, matrices + 1, rows])?;
        Ok((whole, self.view(whole, [cols, rows, matrices], [buffer.strides.row, buffer.strides.matrix], 0)))
    }

    fn view(&self, of: Handle, shape: [usize; 3], strides: [usize; 2], offset: usize) -> Handle {
        let [a, b, c] = shape.map(|size| size as i64);
        (self.api().view_3d)(self.handle, of, a, b, c, strides[0], strides[1], offset)
    }

    /// The result for one set of inputs, whose tensors are added to `fillings`. Also the tensor that the result lies in: itself,
    /// or the cache that it is a view of.
    pub fn node(
        &self,
        problem: &Problem,
        weights: &[Handle],
        set: &InputSet,
        fillings: &mut Vec<Filling>,
    ) -> Result<(Handle, Handle), Stop> {
        let (api, context, Problem { rows, cols, .. }) = (self.api(), self.handle, *problem);
        let mut filled = |format, shape, bytes: &[u8]| {
            self.tensor(format, shape).inspect(|&tensor| fillings.push((tensor, bytes.to_vec())))
        };
        let (floats, indices) = (bytemuck::cast_slice(&set.floats), bytemuck::cast_slice(&set.indices));
        let (f32, i32) = (&registry::F32, &registry::I32);
        let result = match problem.shape {
            OpShape::Dequant(_) => (api.cast)(context, weights[0], self.backend.type_of(f32).unwrap_or(0)),
            OpShape::Matvec(Matvec { tokens }) | OpShape::Matmul(Matmul { tokens }) => {
                (api.mul_mat)(context, weights[0], filled(f32, [cols, tokens, 1], floats)?)
            }
            OpShape::Scores(Scores { heads, .. }) => {
                (api.mul_mat)(context, weights[0], filled(f32, [cols, 1, heads], floats)?)
            }
            OpShape::GetRows(GetRows { tokens }) => {
                (api.get_rows)(context, weights[0], filled(i32, [tokens, 1, 1], indices)?)
            }
            OpShape::Experts(Experts { tokens, used, .. }) => {
                let input = filled(f32, [cols, 1, tokens], floats)?;
                (api.mul_mat_id)(context, weights[0], input, filled(i32, [used, tokens, 1], indices)?)
            }
            OpShape::Swiglu(Swiglu { tokens }) => {
                let swiglu =
                    api.library.function::<extern "C" fn(Handle, Handle, Handle) -> Handle>("ggml_swiglu_split");
                let swiglu = swiglu.ok_or_else(|| Stop::Skipped("this ggml has no swiglu".into()))?;
                let input = filled(f32, [cols, tokens, 1], floats)?;
                let [gate, up] = [weights[0], weights[1]].map(|matrix| (api.mul_mat)(context, matrix, input));
                swiglu(context, gate, up)
            }
            OpShape::SetRows(SetRows { tokens }) => {
                let set_rows =
                    api.library.function::<extern "C" fn(Handle, Handle, Handle, Handle) -> Handle>("ggml_set_rows");
                let set_rows = set_rows.ok_or_else(|| Stop::Skipped("this ggml has no set_rows".into()))?;
                let rows_to_set = Vec::from_iter(set.indices.iter().map(|&row| i64::from(row)));
                let rows_to_set = filled(&registry::I64, [tokens, 1, 1], bytemuck::cast_slice(&rows_to_set))?;
                let cache = self.tensor(problem.format, [cols, rows, 1])?;
                return Ok((set_rows(context, cache, filled(f32, [cols, tokens, 1], floats)?, rows_to_set), cache));
            }
            OpShape::Attention(Attention { tokens, heads, has_sinks, softcap, .. }) => {
                let queries = filled(f32, [cols, heads, tokens], floats)?;
                let by_head = self.view(queries, [cols, tokens, heads], [4 * cols * heads, 4 * cols], 0);
                let mask = filled(&registry::F16, [rows, tokens, 1], bytemuck::cast_slice(&set.whole_mask(rows)))?;
                let scale = (cols as f32).sqrt().recip();
                let result =
                    (api.flash_attn_ext)(context, by_head, weights[0], weights[1], mask, scale, 0.0, softcap as f32);
                if has_sinks {
                    let add_sinks =
                        api.library.function::<extern "C" fn(Handle, Handle)>("ggml_flash_attn_ext_add_sinks");
                    let add_sinks = add_sinks.ok_or_else(|| Stop::Skipped("this ggml has no sinks".into()))?;
                    add_sinks(result, filled(f32, [heads, 1, 1], bytemuck::cast_slice(&set.sinks))?);
                }
                let setters = ["ggml_flash_attn_ext_set_prec", "ggml_prec_set_acc"];
                let set_precision =
                    setters.iter().find_map(|name| api.library.function::<extern "C" fn(Handle, c_int)>(name));
                if let Some(set_precision) = set_precision {
                    set_precision(result, PRECISION_F32);
                }
                result
            }
        };
        Ok((result, result))
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        self.buffers.iter().for_each(|&buffer| (self.api().backend_buffer_free)(buffer));
        (self.api().free)(self.handle);
    }
}
