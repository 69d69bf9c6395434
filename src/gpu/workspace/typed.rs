//! Declaring a kernel as a struct, with a field for each parameter, buffer and flag of its shader.

use super::pool::Buffer;
use crate::gpu::preprocess::ShaderVariant;

/// In a workgroup, for most kernels.
pub const THREADS: usize = 256;

/// One run of a kernel.
pub struct Call<'a> {
    pub(super) name: &'static str,
    pub variant: ShaderVariant,
    /// The members of the shader's `Params`, in order, by name.
    pub params: Vec<(&'static str, Param)>,
    /// The shader's bindings from 1 on, in order, by name.
    pub buffers: Vec<(&'static str, Binding<'a>)>,
    pub groups: usize,
}

#[derive(Clone, Copy)]
pub enum Param {
    Count(usize),
    Float(f32),
}

#[derive(Clone, Copy, Default)]
pub enum Binding<'a> {
    Buffer(&'a Buffer),
    /// From a word that is a multiple of 64, so many words.
    Window(&'a Buffer, (usize, usize)),
    /// A short list that is sent with the dispatch.
    Words(&'a [u32]),
    /// The shader must not use it.
    #[default]
    Absent,
}

/// A field that sets one of the preprocessor's flags.
pub trait Flag {
    fn flag(self, field: &'static str) -> Option<&'static str>;
}

/// `kernel! { Name in "file" { params {..} buffers {..} flags {..} constants {..} threads N groups |it| count } }`.
///
/// A buffer that is there sets the flag of its name, so that a shader can leave out an optional one. The struct converts to a
/// [`Call`].
macro_rules! kernel {
    ($name:ident in $file:literal {
        params { $($param:ident: $param_type:ty),* }
        buffers { $($buffer:ident: $buffer_type:ty),* }
        $(flags { $($flag:ident: $flag_type:ty),* })?
        $(constants { $($constant:ident: $constant_name:literal),* })?
        threads $threads:tt
        groups |$it:ident| $groups:expr
    }) => {
        pub struct $name<'a> {
            $(pub $param: $param_type,)*
            $(pub $buffer: $buffer_type,)*
            $($(pub $flag: $flag_type,)*)?
            $($(pub $constant: usize,)*)?
        }

        impl<'a> From<$name<'a>> for super::typed::Call<'a> {
            fn from($it: $name<'a>) -> Self {
                let buffers = vec![$((stringify!($buffer), super::typed::Binding::from($it.$buffer))),*];
                let flags = [$($(super::typed::Flag::flag($it.$flag, stringify!($flag))),*)?];
                let constants = vec![("THREADS", $threads) $($(, ($constant_name, $it.$constant))*)?];
                let source = include_str!(concat!("../../../shaders/forward/", $file, ".wgsl"));
                Self {
                    name: $file,
                    variant: super::typed::variant(source, constants, &flags, &buffers),
                    params: vec![$((stringify!($param), $it.$param.into())),*],
                    buffers,
                    groups: $groups,
                }
            }
        }
    };
}
pub(super) use kernel;

pub(super) fn variant(
    source: &'static str,
    constants: Vec<(&'static str, usize)>,
    flags: &[Option<&'static str>],
    buffers: &[(&'static str, Binding<'_>)],
) -> ShaderVariant {
    let present = buffers.iter().filter(|(_, binding)| !matches!(binding, Binding::Absent)).map(|(name, _)| *name);
    let flags = flags.iter().flatten().copied().chain(present).collect();
    ShaderVariant { files: vec![source], constants, flags, unroll: true }
}

impl Param {
    pub(super) fn word(self) -> u32 {
        match self {
            Self::Count(count) => count as u32,
            Self::Float(float) => float.to_bits(),
        }
    }
}

impl From<usize> for Param {
    fn from(count: usize) -> Self {
        Self::Count(count)
    }
}

impl From<f32> for Param {
    fn from(float: f32) -> Self {
        Self::Float(float)
    }
}

impl<'a> From<&'a Buffer> for Binding<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self::Buffer(buffer)
    }
}

impl<'a, T: bytemuck::Pod> From<&'a [T]> for Binding<'a> {
    fn from(list: &'a [T]) -> Self {
        Self::Words(bytemuck::cast_slice(list))
    }
}

impl<'a, T: Into<Binding<'a>>> From<Option<T>> for Binding<'a> {
    fn from(binding: Option<T>) -> Self {
        binding.map_or(Self::Absent, Into::into)
    }
}

impl Flag for bool {
    fn flag(self, field: &'static str) -> Option<&'static str> {
        self.then_some(field)
    }
}

impl Flag for &'static str {
    fn flag(self, _: &'static str) -> Option<&'static str> {
        Some(self)
    }
}

impl Flag for Option<&'static str> {
    fn flag(self, _: &'static str) -> Option<&'static str> {
        self
    }
}
