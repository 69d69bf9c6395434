//! The types of a ggml library that is loaded in this process, and their codecs.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::{fs, io};

use super::api::{Api, GgufParams, Handle};
use super::build::{BuildType, DECODE, ENCODE, INPUT, OUTPUT, TYPES};
use super::install::Installation;
use crate::error::{Result, error};
use crate::format::Format;
use crate::format::foreign::Codec;
use crate::runner::interface::Stop;
use crate::runner::server;

/// Forks number their types from anywhere below this.
const TYPE_IDS: std::ops::Range<c_int> = 0..1024;
/// The reader refuses a length that is not whole blocks, and this is for blocks of any likely size.
const PROBE_LENGTH: u64 = (1 << 10) * 9 * 5 * 7 * 11 * 13;

#[derive(Clone, Copy)]
struct Functions {
    sizes: (usize, usize),
    decode: Option<extern "C" fn(*const u8, *mut f32, i64)>,
    encode: Option<extern "C" fn(*const f32, *mut u8, i64)>,
}

impl Codec for Functions {
    fn decode(&self, blocks: &[u8], weights: &mut [f32]) -> Result<(), String> {
        // The library reads whole fields, so they must be aligned as its allocator would have them.
        let aligned: Vec<u64> = bytemuck::pod_collect_to_vec(blocks);
        self.decode.ok_or("it has no decoder")?(aligned.as_ptr().cast(), weights.as_mut_ptr(), weights.len() as i64);
        Ok(())
    }

    fn encode(&self, weights: &[f32], blocks: &mut [u8]) -> Result<(), String> {
        let mut aligned = vec![0u64; blocks.len().div_ceil(8)];
        self.encode.ok_or("it has no encoder")?(weights.as_ptr(), aligned.as_mut_ptr().cast(), weights.len() as i64);
        blocks.copy_from_slice(&bytemuck::cast_slice(&aligned)[..blocks.len()]);
        Ok(())
    }
}

/// Each format that it has, with its id. Those that only it has are added to the registry.
pub fn formats(api: &Api) -> Result<Vec<(&'static Format, c_int)>> {
    let row = |(listed, functions): (BuildType, Functions)| {
        Some((listed.format("", Box::new(functions)).ok()?, listed.id as c_int))
    };
    Ok(list(api)?.into_iter().filter_map(row).collect())
}

/// Says what types a build has, and then encodes and decodes them.
pub fn serve(folder: &Path) -> Result<()> {
    let load = || Api::load(&Installation::find(folder)?.base).and_then(|api| Ok((list(&api)?, api)));
    let (types, api) = match load() {
        Ok(loaded) => loaded,
        Err(error) => return server::refuse(&error),
    };
    let listed = serde_json::json!(Vec::from_iter(types.iter().map(|(listed, _)| listed)));
    server::converse(&[(TYPES, listed.to_string())], |request, folder| {
        let unknown = || Stop::Failed(format!("{request:?} is no request"));
        let (verb, id) = request.split_once(':').ok_or_else(unknown)?;
        let (listed, functions) = types.iter().find(|(listed, _)| id.parse() == Ok(listed.id)).ok_or_else(unknown)?;
        (api.quantize_init)(listed.id as c_int);
        let failed = |error: io::Error| Stop::Failed(error.to_string());
        let (input, (block_weights, block_bytes)) = (fs::read(folder.join(INPUT)).map_err(failed)?, functions.sizes);
        let output = match verb {
            DECODE => {
                let mut weights = vec![0.0; input.len() / block_bytes * block_weights];
                functions.decode(&input, &mut weights).map(|()| bytemuck::cast_slice(&weights).to_vec())
            }
            ENCODE => {
                let mut blocks = vec![0; input.len() / 4 / block_weights * block_bytes];
                functions.encode(&bytemuck::pod_collect_to_vec(&input), &mut blocks).map(|()| blocks)
            }
            _ => return Err(unknown()),
        };
        fs::write(folder.join(OUTPUT), output.map_err(Stop::Failed)?).map_err(failed)?;
        Ok(vec![("done", String::new())])
    })
}

fn list(api: &Api) -> Result<Vec<(BuildType, Functions)>> {
    let (folder, mut types) = (tempfile::tempdir()?, Vec::new());
    for id in TYPE_IDS {
        if !is_type(api, id, &folder.path().join("type.gguf"))? {
            continue;
        }
        let sizes @ (block_weights, block_bytes) = ((api.blck_size)(id) as usize, (api.type_size)(id));
        // Its functions are where qtool looks only if the fields before them are.
        let traits = (api.get_type_traits)(id).filter(|it| (it.block_weights as usize, it.block_bytes) == sizes);
        let (decode, encode) = (traits.and_then(|it| it.to_float), traits.and_then(|it| it.from_float_ref));
        let (name, can_decode, can_encode) = ((api.type_name)(id).read(), decode.is_some(), encode.is_some());
        let listed = BuildType { id: id as u32, name, block_weights, block_bytes, can_decode, can_encode };
        types.push((listed, Functions { sizes, decode, encode }));
    }
    Ok(types)
}

/// ggml does not say how many types it has, and asking about one too many aborts. Its GGUF reader just refuses.
fn is_type(api: &Api, id: c_int, path: &Path) -> Result<bool> {
    let read = api.library.function::<extern "C" fn(*const c_char, GgufParams) -> Handle>("gguf_init_from_file");
    let read = read.ok_or_else(|| error!(Unsupported, "it has no gguf_init_from_file"))?;
    let (one, length) = (1u64.to_le_bytes(), PROBE_LENGTH.to_le_bytes());
    // Version 3, one tensor, no keys; then the tensor's name, its one dimension, its type and its offset.
    let header: [&[u8]; 10] =
        [b"GGUF", &[3, 0, 0, 0], &one, &[0; 8], &one, b"t", &one[..4], &length, &id.to_le_bytes(), &[0; 40]];
    fs::write(path, header.concat())?;
    let path = CString::new(path.as_os_str().as_encoded_bytes()).map_err(|error| error!(Io, "{error}"))?;
    Ok(read(path.as_ptr(), GgufParams { no_alloc: true, context: Handle::NULL }).non_null().is_some())
}
