//! The functions of ggml that qtool calls. Its structs and its numbers for ops change between releases, so its pointers
//! stay opaque. This is loaded only in a process of its own, where a mismatch can cost no more than a crash.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;

use crate::error::{Result, error};

/// Any of ggml's objects.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Handle(pub *mut c_void);

/// A string that ggml owns.
#[repr(transparent)]
pub struct Text(*const c_char);

#[repr(C)]
pub struct ContextParams {
    pub bytes: usize,
    pub memory: Handle,
    pub no_alloc: bool,
}

#[repr(C)]
pub struct GgufParams {
    pub no_alloc: bool,
    pub context: Handle,
}

/// The start of `ggml_type_traits`, which is the one struct that has to be read: no function gives a type's codec.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TypeTraits {
    name: *const c_char,
    pub block_weights: i64,
    interleave: i64,
    pub block_bytes: usize,
    is_quantized: u8,
    pub to_float: Option<extern "C" fn(*const u8, *mut f32, i64)>,
    pub from_float_ref: Option<extern "C" fn(*const f32, *mut u8, i64)>,
}

/// It is never closed.
pub struct Library(&'static libloading::Library);

impl Handle {
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub fn non_null(self) -> Option<Self> {
        (!self.0.is_null()).then_some(self)
    }
}

#[expect(unsafe_code)]
impl Text {
    pub fn read(&self) -> String {
        // SAFETY: only ggml makes a `Text`, which is then null or a C string that outlives the call.
        if self.0.is_null() { String::new() } else { unsafe { CStr::from_ptr(self.0) }.to_string_lossy().trim().into() }
    }
}

#[expect(unsafe_code)]
impl Library {
    pub fn open(path: &Path) -> Result<Self> {
        // Windows looks for a DLL's own dependencies beside it only with this flag, and only by a whole path.
        #[cfg(windows)]
        let library = {
            use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
            let path = std::path::absolute(path)?;
            // SAFETY: running the library's code is what the user asked for.
            let loaded = unsafe { Library::load_with_flags(&path, LOAD_WITH_ALTERED_SEARCH_PATH) };
            // The error itself names neither the file nor the cause.
            loaded
                .map(libloading::Library::from)
                .map_err(|error| format!("{}: {}", path.display(), std::error::Error::source(&error).unwrap_or(&error)))
        };
        #[cfg(not(windows))]
        // SAFETY: running the library's code is what the user asked for.
        let library = unsafe { libloading::Library::new(path) };
        Ok(Self(Box::leak(Box::new(library.map_err(|error| error!(Invalid, "{error}"))?))))
    }

    /// `F` must be the function's type in ggml's headers.
    pub fn function<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: the callers give the types of ggml.h, ggml-backend.h and gguf.h, and the library is never closed.
        unsafe { self.0.get::<F>(name.as_bytes()) }.ok().map(|symbol| *symbol)
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            pub library: Library,
            $(pub $name: extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            pub fn load(path: &Path) -> Result<Self> {
                let library = Library::open(path)?;
                let missing = |name| error!(Unsupported, "{} is too old or too new: it has no {name}", path.display());
                $(let name = concat!("ggml_", stringify!($name));
                let $name = library.function(name).ok_or_else(|| missing(name))?;)*
                Ok(Self { library, $($name),* })
            }
        }
    };
}

functions! {
    init(ContextParams) -> Handle;
    free(Handle);
    type_name(c_int) -> Text;
    type_size(c_int) -> usize;
    blck_size(c_int) -> i64;
    get_type_traits(c_int) -> Option<&'static TypeTraits>;
    quantize_init(c_int);
    new_tensor_3d(Handle, c_int, i64, i64, i64) -> Handle;
    view_3d(Handle, Handle, i64, i64, i64, usize, usize, usize) -> Handle;
    cast(Handle, Handle, c_int) -> Handle;
    mul_mat(Handle, Handle, Handle) -> Handle;
    mul_mat_id(Handle, Handle, Handle, Handle) -> Handle;
    get_rows(Handle, Handle, Handle) -> Handle;
    flash_attn_ext(Handle, Handle, Handle, Handle, Handle, f32, f32, f32) -> Handle;
    new_graph_custom(Handle, usize, bool) -> Handle;
    build_forward_expand(Handle, Handle);
    graph_n_nodes(Handle) -> c_int;
    graph_node(Handle, c_int) -> Handle;
    backend_reg_dev_count(Handle) -> usize;
    backend_reg_dev_get(Handle, usize) -> Handle;
    backend_reg_get_proc_address(Handle, *const c_char) -> Option<extern "C" fn(Handle, c_int)>;
    backend_dev_description(Handle) -> Text;
    backend_dev_type(Handle) -> c_int;
    backend_dev_memory(Handle, &mut usize, &mut usize);
    backend_dev_init(Handle, *const c_char) -> Handle;
    backend_dev_supports_op(Handle, Handle) -> bool;
    backend_alloc_ctx_tensors(Handle, Handle) -> Handle;
    backend_alloc_buffer(Handle, usize) -> Handle;
    backend_buffer_get_base(Handle) -> Handle;
    backend_buffer_set_usage(Handle, c_int);
    backend_buffer_free(Handle);
    backend_tensor_alloc(Handle, Handle, Handle) -> c_int;
    backend_tensor_set(Handle, *const u8, usize, usize);
    backend_tensor_get(Handle, *mut u8, usize, usize);
    backend_tensor_copy(Handle, Handle);
    backend_free(Handle);
    backend_synchronize(Handle);
    backend_graph_compute(Handle, Handle) -> c_int;
}
