//! The ways of cutting text into words that byte-level vocabularies use, under llama.cpp's names.

#[derive(Debug)]
pub struct PreTokenizer {
    /// `tokenizer.ggml.pre`. qtool writes the first, unless the family has its own among them.
    pub names: &'static [&'static str],
    /// Each pattern in turn cuts its matches apart from the rest.
    pub patterns: &'static [&'static str],
    /// Whether a word that is a token is taken whole, whatever the merges would make of it.
    pub whole_words: bool,
}

/// What a family's GGUF says of its vocabulary, that the tokenizer's files do not.
#[derive(Default)]
pub struct Conventions {
    /// Its name for its pre-tokenizer.
    pub pre_tokenizer: Option<&'static str>,
    /// A kind of special token, as GGUF's keys name it, and the token for where no file names one.
    pub special_tokens: &'static [(&'static str, &'static str)],
    /// Whether it is merged pair by pair, though it marks spaces as SentencePiece does.
    pub is_gemma4: bool,
}

pub const GLM_CONVENTIONS: Conventions = Conventions {
    pre_tokenizer: Some("glm4"),
    special_tokens: &[
        ("bos", "[gMASK]"),
        ("eot", "<|user|>"),
        ("unknown", "<|endoftext|>"),
        ("eom", "<|observation|>"),
    ],
    is_gemma4: false,
};

pub const GPT2_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
pub const DIGIT: &str = r"\p{N}";

const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const GPT4O_WORDS: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const fn merged(names: &'static [&'static str], patterns: &'static [&'static str]) -> PreTokenizer {
    PreTokenizer { names, patterns, whole_words: false }
}

const fn whole(names: &'static [&'static str], patterns: &'static [&'static str]) -> PreTokenizer {
    PreTokenizer { names, patterns, whole_words: true }
}

/// The patterns are spelled as in the models' own `tokenizer.json`, by which import knows them.
#[rustfmt::skip]
pub static PRE_TOKENIZERS: &[PreTokenizer] = &[
    merged(&["gpt-2", "phi-2", "gigachat", "a.x-4.0", "mellum", "trillion", "granite-docling", "roberta-bpe", "modern-bert"], &[GPT2_WORDS]),
    merged(&["smollm", "refact", "starcoder", "minerva-7b", "mellum2"], &[DIGIT, GPT2_WORDS]),
    whole(&["llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0", "lfm2", "glm4", "glm5"], &[LLAMA3_WORDS]),
    merged(&["smaug-bpe", "dbrx", "chatglm-bpe"], &[LLAMA3_WORDS]),
    merged(&["qwen2", "deepseek-r1-qwen", "kormo", "f2llmv2", "megrez", "solar-open"], &[
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]),
    merged(&["qwen35"], &[
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]),
    merged(&["seed-coder"], &[
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]),
    whole(&["minicpm5"], &[
        r"\p{N}{1,3}",
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}+| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]),
    whole(&["tekken", "pixtral"], &[concat!(
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
        r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    )]),
    merged(&["gpt-4o", "kanana2", "talkie"], &[GPT4O_WORDS]),
    // gpt-oss asks for whole words, and llama.cpp merges them. In a vocabulary made from ranks, those agree.
    whole(&["gpt-4o"], &[GPT4O_WORDS]),
    merged(&["kimi-k2"], &[concat!(
        r"[\p{Han}]+|",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    )]),
    merged(&["deepseek-v3", "joyai-llm"], &[
        r"\p{N}{1,3}",
        "[一-龥\u{3040}-ゟ゠-ヿ]+",
        r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"##,
    ]),
    merged(&["deepseek-coder"], &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\u{d7ff}]+", DIGIT]),
    merged(&["deepseek-llm"], &[
        r"[\r\n]",
        r"\s?[A-Za-zµÀ-ÖØ-öø-ƺƼ-ƿǄ-ʓʕ-ʯͰ-ͳͶͷͻ-ͽͿΆΈ-ΊΌΎ-ΡΣ-ϵϷ-ҁҊ-ԯԱ-ՖႠ-ჅᎠ-Ᏽᏸ-ᏽᲐ-ᲺᲽ-Ჿᴀ-ᴫᵫ-ᵷᵹ-ᶚḀ-ἕἘ-Ἕἠ-ὅὈ-Ὅὐ-ὗὙὛὝὟ-ώᾀ-ᾴᾶ-ᾼιῂ-ῄῆ-ῌῐ-ΐῖ-Ίῠ-Ῥῲ-ῴῶ-ῼℂℇℊ-ℓℕℙ-ℝℤΩℨK-ℭℯ-ℴℹℼ-ℿⅅ-ⅉⅎↃↄⰀ-ⱻⱾ-ⳤⳫ-ⳮⳲⳳꙀ-ꙭꚀ-ꚛꜢ-ꝯꝱ-ꞇꞋ-ꞎꭰ-ꮿﬀ-ﬆﬓ-ﬗＡ-Ｚａ-ｚ𐐀-𐑏𐒰-𐓓𐓘-𐓻𐲀-𐲲𐳀-𐳲𑢠-𑣟𞤀-𞥃]+",
        "\\s?[!-/:-~！-／：-～‘-‟\u{3000}-。]+",
        r"\s+$",
        "[一-龥ࠀ-一가-\u{d7ff}]+",
        DIGIT,
    ]),
    merged(&["viking"], &[" ?[^(\\s|.,!?…。，、।۔،)]+", DIGIT]),
];

impl PreTokenizer {
    pub fn named(name: &str) -> Option<&'static Self> {
        PRE_TOKENIZERS.iter().find(|known| known.names.contains(&name))
    }
}

/// The values of `tokenizer.ggml.token_type`.
pub mod token_type {
    pub const NORMAL: i32 = 1;
    pub const UNKNOWN: i32 = 2;
    pub const CONTROL: i32 = 3;
    pub const USER_DEFINED: i32 = 4;
    pub const UNUSED: i32 = 5;
    pub const BYTE: i32 = 6;
}

/// What a SentencePiece vocabulary has for a space.
pub const SPACE_MARK: &str = "\u{2581}";
