//! Saved runs of `bench`, with figures that are made up.

use serde_json::{Value, json};

const FORMATS: [(&str, f64); 6] =
    [("f16", 16.0), ("q8_0", 8.5), ("q4_k", 4.5), ("q4_polar", 5.125), ("iq2_xxs", 2.0625), ("turbo3_b128_v2", 3.125)];

/// A card that generates 1,000, 250 and 200 tokens a second, and whose int8 kernels are twice as fast as its f32 ones,
/// all times `speed`.
pub fn made_up(card: &str, speed: f64) -> Value {
    let (mut measured, mut results, ceiling) = (Vec::new(), Vec::new(), 3200.0 * speed);
    for (model, tokens_s, bytes) in
        [("Llama-3.2-1B", 1000.0, 8e8), ("Llama-3-8B", 250.0, 4.9e9), ("Qwen3-30B-A3B", 200.0, 1.86e10)]
    {
        for (context, share) in [(0, 1.0), (4096, 0.9), (16_384, 0.75)] {
            let test = |test: &str, tokens_s: f64| {
                json!({
                    "model": format!("{model} Q4_K_M"), "model_bytes": bytes as u64, "generated": true, "runtime": "qtool",
                    "test": test, "context": context, "cache_type_k": "f16", "cache_type_v": "f16", "path": "planned",
                    "tokens_s": tokens_s * share * speed, "spread_percent": 0.5, "samples": 7,
                    "watts": 400.0, "celsius": 61.0, "clock_mhz": 1980.0, "tokens_j": tokens_s * share * speed / 400.0,
                })
            };
            let mut generating = test("tg128", tokens_s);
            (generating["ceiling_gb_s"], generating["ceiling_percent"]) = (ceiling.into(), 42.0.into());
            measured.extend([test("pp512", 40.0 * tokens_s), generating]);
        }
    }
    for (format, bits) in FORMATS {
        for (tokens, path) in [1, 2, 8].into_iter().flat_map(|tokens| [(tokens, "f32"), (tokens, "int8")]) {
            let bytes = 14_336.0 * 4096.0 * bits / 8.0;
            let gb_s =
                speed * (1000.0 + 30.0 * bits) * if path == "int8" { 2.0 } else { 1.0 } / f64::from(tokens).sqrt();
            results.push(json!({
                "kernel": "qtool", "op": "matvec", "format": format, "rows": 14_336, "cols": 4096, "tokens": tokens,
                "activations": path, "bytes": bytes as u64, "median_us": bytes / gb_s / 1e3, "spread_percent": 1.0, "gb_s": gb_s,
                "ceiling_gb_s": ceiling, "ceiling_percent": 100.0 * gb_s / ceiling, "runtime_checks": false,
            }));
        }
    }
    json!({
        "schema": 1, "qtool_version": "0.6.0", "date": "2027-01-01", "cpu": "A CPU", "os": "linux x86_64",
        "adapter": { "name": card, "kind": "discrete", "backend": "vulkan", "driver": "Driver 1.2", "memory_bytes": 24_000_000_000_u64 },
        "timing": "gpu timestamps", "ceiling_gb_s": ceiling, "slowed_percent": 0.0, "measured": measured, "results": results,
    })
}
