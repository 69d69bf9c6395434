//! Saying what a file really is, when it is not what was expected.

/// Completes "it is ...", from a file's first bytes.
pub fn describe(start: &[u8]) -> &'static str {
    let start = &start[..start.len().min(512)];
    let text = String::from_utf8_lossy(start).to_ascii_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    match start {
        [] => "empty",
        _ if text.starts_with("version https://git-lfs") => "a Git LFS pointer; run `git lfs pull` to fetch the model",
        _ if text.starts_with("<!doctype html") || text.starts_with("<html") => {
            "an HTML page, probably saved by a download that failed"
        }
        [b'P', b'K', 3, 4, ..] => "a zip archive or a PyTorch checkpoint",
        [0x1f, 0x8b, ..] => "compressed with gzip; unpack it first",
        [0x80, 2..=5, ..] if start.get(8) != Some(&b'{') => "a Python pickle",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "a safetensors file; convert it to GGUF first",
        [b'l', b'm', b'g', b'g', ..] | [b'f', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            "in one of the GGML formats that came before GGUF"
        }
        _ if start.iter().take(24).all(|&byte| byte == 0) => {
            "zeros at the start, like a download or a conversion that did not finish"
        }
        _ if text.starts_with('{') => "JSON text",
        _ => "something that does not begin with the bytes GGUF",
    }
}
