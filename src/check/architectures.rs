//! The architectures that llama.cpp has.

/// The architectures of llama.cpp b9222, and those that `f5e6915c2` has besides.
const ARCHITECTURES: &str = "\
    afmoe apertus arcee arctic arwkv7 baichuan bailingmoe bailingmoe2 bert bitnet bloom chameleon chatglm clip \
    codeshell cogvlm cohere2 command-r dbrx deci deepseek deepseek2 deepseek2-ocr dots1 dream ernie4_5 ernie4_5-moe \
    eurobert exaone exaone-moe exaone4 falcon falcon-h1 gemma gemma-embedding gemma2 gemma3 gemma3n gemma4 glm-dsa \
    glm4 glm4moe gpt-oss gpt2 gptj gptneox granite granitehybrid granitemoe grok grovemoe hunyuan-dense hunyuan-moe \
    hunyuan_vl internlm2 jais jais2 jamba jina-bert-v2 jina-bert-v3 kimi-linear lfm2 lfm2moe llada llada-moe llama \
    llama-embed llama4 maincoder mamba mamba2 mellum mimo2 minicpm minicpm3 minimax-m2 mistral3 mistral4 modern-bert \
    mpt nemotron nemotron_h nemotron_h_moe neo-bert nomic-bert nomic-bert-moe olmo olmo2 olmoe openelm orion \
    paddleocr pangu-embedded phi2 phi3 phimoe plamo plamo2 plamo3 plm qwen qwen2 qwen2moe qwen2vl qwen3 qwen35 \
    qwen35moe qwen3moe qwen3next qwen3vl qwen3vlmoe refact rnd1 rwkv6 rwkv6qwen2 rwkv7 seed_oss smallthinker smollm3 \
    stablelm starcoder starcoder2 step35 t5 t5encoder wavtokenizer-dec xverse";
const RECENT_ARCHITECTURES: &str = "\
    bailingmoe3 beam clef clover_moe cohere2moe deepseek32 deepseek4 deepseek41 dflash domynedge dots3note eagle3 \
    flint gemma-embedding2 gemma4-assistant glm5-next granite_swa graniteswitch hrm_text hy_v3 hy_v4 inkling2 \
    inkling2_loop k2-horizon kimi-k3 kimi-k31 kokoro kolibri1 laguna lfm3 limite maion-coder maple metis16 \
    minimax-01 minimax-m3 mistral-large4 moshi muse-glimmer muse-spark nanbeige pockettts qwen3tts qwen4exp \
    ricursive sensenova_u1 spark2_5 talkie tiny-voca vllm-decision2 xing4_0 zaya1 zonos3";

pub fn is_in_b9222(architecture: &str) -> bool {
    ARCHITECTURES.split(' ').any(|name| name == architecture)
}

pub fn is_recent(architecture: &str) -> bool {
    RECENT_ARCHITECTURES.split(' ').any(|name| name == architecture)
}
