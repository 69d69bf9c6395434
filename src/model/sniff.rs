//! Saying what a file really is, when it is not what was expected.

pub const START_BYTES: usize = 512;

pub const PYTORCH: &str = "a PyTorch checkpoint, which is a pickle and can run code when it is loaded; \
                           download the model's safetensors files, or save it again with transformers";

const HTML: &str = "an HTML page, probably saved by a download that failed";

pub fn is_html(start: &[u8]) -> bool {
    describe(start) == HTML
}

/// Whether a file begins as safetensors do: a length, then a JSON object.
pub fn is_safetensors(start: &[u8]) -> bool {
    matches!(start, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

/// Completes "it is ...", from a file's first bytes.
pub fn describe(start: &[u8]) -> &'static str {
    let start = &start[..start.len().min(START_BYTES)];
    let text = String::from_utf8_lossy(start).to_ascii_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    match start {
        [] => "empty",
        _ if text.starts_with("version https://git-lfs") => "a Git LFS pointer; run `git lfs pull` to fetch the model",
        _ if text.starts_with("<!doctype html") || text.starts_with("<html") => HTML,
        [b'P', b'K', 3, 4, ..] if text.contains(".pkl") => PYTORCH,
        [b'P', b'K', 3, 4, ..] => "a zip archive; unpack it first",
        [0x1f, 0x8b, ..] => "compressed with gzip; unpack it first",
        _ if is_safetensors(start) => "a safetensors file",
        [0x80, 2..=5, ..] => PYTORCH,
        [b'l', b'm', b'g', b'g', ..] | [b'f', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            "in one of the GGML formats that came before GGUF"
        }
        _ if start.iter().take(24).all(|&byte| byte == 0) => {
            "zeros at the start, like a download or a conversion that did not finish"
        }
        _ if text.starts_with('{') => "JSON text",
        _ => "something that qtool does not recognise",
    }
}
