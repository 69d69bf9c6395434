//! What the names in a shader, and its file's name, are likely to mean.

use crate::format::Format;
use crate::gpu::reflect::{BufferUse, Interface, Word};
use crate::ops::Op;

/// Stands for the workgroups along the first axis, in a grid that is folded into two.
pub const GRID_WIDTH: &str = "{width}";

/// A name that has one of the parts, the first that does. Parts of one or two letters must be the whole name.
#[rustfmt::skip]
const BUFFERS: &[(&str, &[&str])] = &[
    ("gate", &["gate"]), ("up", &["up", "upw", "wup", "upproj"]), ("mask", &["mask"]), ("sinks", &["sink"]),
    ("indices", &["ids", "idx", "index", "indices"]),
    ("values", &["v", "vbuf", "vcache", "cachev", "value"]),
    ("weights", &["k", "w", "a", "kbuf", "kcache", "cachek", "key", "weight", "block", "quant", "matrix", "packed", "src0"]),
    ("input", &["q", "x", "b", "qbuf", "query", "input", "activation", "vec", "src1"]),
];

/// Whole names, after any prefix that means "number of". The likeliest meaning comes first.
#[rustfmt::skip]
const WORDS: &[(&[&str], &[&str])] = &[
    (&["rows"], &["rows", "row", "outfeatures", "outdim", "kv", "keys"]),
    (&["cols"], &["cols", "col", "columns", "infeatures", "indim", "headdim", "headsize", "dim", "ne00"]),
    (&["rows", "tokens"], &["m", "ne01"]), (&["cols"], &["k"]), (&["rows", "tokens", "cols", "rows * cols"], &["n"]),
    (&["blocks_per_row"], &["blocksperrow", "rowblocks", "bpr"]),
    (&["blocks_per_row", "blocks"], &["blocks", "nb", "blockcount"]),
    (&["rows * cols"], &["elements", "ne", "nel", "count", "total"]),
    (&["tokens"], &["tokens", "batch", "batchsize", "vecs"]),
    (&["heads"], &["heads", "head", "qheads"]), (&["key_heads"], &["kvheads", "keyheads", "headkv"]),
    (&["length", "rows"], &["seqlen", "length", "len", "kvlen", "contextlen"]),
    (&["length - 1"], &["pos", "position", "past"]),
    (&["key_heads * head_size"], &["kvdim"]),
    (&["experts"], &["experts"]), (&["experts_used"], &["expertsused", "used", "topk"]),
    (&[GRID_WIDTH], &["gridx", "gridwidth", "dispatchx", "groupsx", "workgroupsx"]),
    (&["weight_offset", "weight_offset / block_bytes", "weight_offset / 4"], &["weightoffset", "offset", "off", "offsetsrc0"]),
    (&["row_stride", "row_stride / block_bytes", "row_stride / 4"], &["rowstride", "stride", "rowbytes", "stride01"]),
    (&["1 / sqrt(head_size)", "1.0"], &["scale", "invsqrtd", "smscale", "softmaxscale"]),
];

const ANY_INTEGER: [&str; 8] = ["rows", "cols", "blocks_per_row", "0", "tokens", "1", "blocks", "row_bytes"];
const ANY_FLOAT: [&str; 3] = ["1.0", "1 / sqrt(cols)", "0.0"];

/// In lower case, with only its letters and digits, so that `Q4_K` is found in `matvec-q4k`.
pub fn squeezed(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

/// What a buffer that is only read holds, and whether its name is more than a letter or two that people use for anything.
pub fn contents(buffer: &BufferUse) -> Option<(&'static str, bool)> {
    let of_name = |name: &String| {
        let name = squeezed(name);
        let has = |part: &&str| if part.len() > 2 { name.contains(part) } else { name == *part };
        BUFFERS.iter().find(|(_, parts)| parts.iter().any(has)).map(|(holds, _)| (*holds, name.len() > 2))
    };
    buffer.names.iter().find_map(of_name)
}

/// The expressions that a parameter may stand for, and whether its name says so.
pub fn meanings(word: &Word) -> (&'static [&'static str], bool) {
    let name = squeezed(&word.name);
    if name.is_empty() || ["pad", "unused", "reserved"].iter().any(|start| name.starts_with(start)) {
        return (&["0"], true);
    }
    let spellings = ["", "num", "n"].into_iter().filter_map(|prefix| name.strip_prefix(prefix));
    let known = spellings.filter_map(|name| WORDS.iter().find(|(_, names)| names.contains(&name))).next();
    match known.filter(|(meanings, _)| meanings.contains(&"1.0") == word.is_float) {
        Some((meanings, _)) => (meanings, meanings.len() == 1),
        None => (if word.is_float { &ANY_FLOAT } else { &ANY_INTEGER }, false),
    }
}

pub fn op(file_name: &str, interface: &Interface) -> Op {
    let (name, is_read) = (squeezed(file_name), |buffer: &&BufferUse| !buffer.is_written && !buffer.holds_parameters);
    let read = Vec::from_iter(interface.buffers.iter().filter(is_read).map(|buffer| Some(contents(buffer)?.0)));
    let (reads, says) =
        (|holds| read.contains(&Some(holds)), |words: &[&str]| words.iter().any(|word| name.contains(word)));
    match read.len() {
        _ if says(&["setrows"]) => Op::SetRows,
        ..=1 => Op::Dequant,
        2 if reads("indices") || says(&["getrows"]) => Op::GetRows,
        3.. if reads("values") || says(&["attention", "attn"]) => Op::Attention,
        3.. if reads("indices") => Op::Experts,
        _ if reads("gate") || says(&["swiglu"]) => Op::Swiglu,
        _ if says(&["score"]) => Op::Scores,
        _ if says(&["matmul", "gemm", "mulmm"]) => Op::Matmul,
        _ => Op::Matvec,
    }
}

/// The likeliest first. Those in the file's name come before those in its text, and each before its other layouts.
pub fn formats(file_name: &str, text: &str) -> (Vec<&'static Format>, bool) {
    let all = || Format::all().filter(|format| format.can_decode() && !format.is_foreign());
    let name = squeezed(file_name).replace("half", "f16").replace("fp16", "f16").replace("fp32", "f32");
    let text = text.to_lowercase();
    let mut named = Vec::from_iter(all().filter(|format| name.contains(&squeezed(format.name()))));
    // The longest match is the one that is meant, and floats may only be the type of the input.
    named.sort_by_key(|format| (!format.is_quantized(), std::cmp::Reverse(format.name().len())));
    let is_named = !named.is_empty();
    if !is_named {
        named.extend(all().filter(|format| text.contains(format.name())));
        named.sort_by_key(|format| (!format.is_quantized(), std::cmp::Reverse(text.matches(format.name()).count())));
    }
    let is_layout = |format: &&Format| named.iter().any(|named| format.name().starts_with(named.name()));
    let others = all().filter(is_layout).chain(all().filter(|_| !is_named));
    let mut formats = Vec::new();
    for format in named.iter().copied().chain(others) {
        formats.extend(Some(format).filter(|format| !formats.contains(format)));
    }
    (formats, is_named)
}

/// The number after one of these words, as in `row4` or `batch_8`.
pub fn number_after(file_name: &str, words: &[&str]) -> Option<usize> {
    let after = |word: &&str| {
        let rest = file_name.to_lowercase().rsplit_once(word)?.1.trim_start_matches(['_', '-']).to_owned();
        rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
    };
    words.iter().find_map(after).filter(|number| (1..=256).contains(number))
}
