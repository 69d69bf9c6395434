//! Choosing the instruction set at run time.

use std::sync::LazyLock;

use fearless_simd::Level;

use crate::base::names::normalise;
use crate::error::always_of_kind;

/// Runs `$body` compiled for `$level`, with `$simd` bound to its token.
///
/// `fearless_simd::dispatch!` would also compile an SSE4.2 copy of every codec, which gains nothing.
macro_rules! with_simd {
    ($level:expr, $simd:pat => $body:expr) => {{
        let level: fearless_simd::Level = $level;
        #[cfg(target_arch = "x86_64")]
        let result = if let Some(token) = level.as_avx512() {
            $crate::format::simd::with_simd!(@run token, $simd => $body)
        } else if let Some(token) = level.as_avx2() {
            $crate::format::simd::with_simd!(@run token, $simd => $body)
        } else {
            let token = level.as_sse2().expect("every x86-64 CPU has SSE2");
            $crate::format::simd::with_simd!(@run token, $simd => $body)
        };
        #[cfg(not(target_arch = "x86_64"))]
        let result = fearless_simd::dispatch!(level, $simd => $body);
        result
    }};
    (@run $token:ident, $simd:pat => $body:expr) => {{
        let $simd = $token;
        fearless_simd::Simd::vectorize($token, #[inline(always)] || $body)
    }};
}
pub(crate) use with_simd;

/// `QTOOL_SIMD` holds something other than the name of an instruction set.
#[derive(Clone, Debug, thiserror::Error)]
#[error("QTOOL_SIMD is {0:?}; it must be baseline, avx2, avx512 or neon")]
pub struct UnknownLevel(String);

always_of_kind!(Invalid: UnknownLevel);

static CHOSEN: LazyLock<Result<(&str, Level), UnknownLevel>> = LazyLock::new(|| {
    let cap = normalise(&std::env::var_os("QTOOL_SIMD").unwrap_or_default().to_string_lossy());
    let cap_bits = if cap.is_empty() { u32::MAX } else { vector_bits(&cap).ok_or(UnknownLevel(cap))? };
    let widest = available_levels().into_iter().rfind(|(name, _)| vector_bits(name) <= Some(cap_bits));
    Ok(widest.unwrap_or(("baseline", Level::baseline())))
});

fn vector_bits(name: &str) -> Option<u32> {
    match name {
        "baseline" => Some(0),
        "neon" => Some(128),
        "avx2" => Some(256),
        "avx512" => Some(512),
        _ => None,
    }
}

/// The instruction sets of this CPU, narrowest first.
pub fn available_levels() -> Vec<(&'static str, Level)> {
    #[cfg(target_arch = "x86_64")]
    let wider =
        [("avx2", Level::new().as_avx2().map(Level::Avx2)), ("avx512", Level::new().as_avx512().map(Level::Avx512))];
    #[cfg(target_arch = "aarch64")]
    let wider = [("neon", Level::new().as_neon().map(Level::Neon))];
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let wider: [(&str, Option<Level>); 0] = [];

    let wider = wider.into_iter().filter_map(|(name, level)| Some((name, level?)));
    std::iter::once(("baseline", Level::baseline())).chain(wider).collect()
}

/// The name of the widest instruction set that the CPU has and `QTOOL_SIMD` allows.
pub fn chosen_level() -> Result<&'static str, UnknownLevel> {
    CHOSEN.clone().map(|(name, _)| name)
}

/// The instruction set to run with. A bad `QTOOL_SIMD`, which the command line refuses, caps nothing.
pub fn level() -> Level {
    CHOSEN.as_ref().map_or_else(|_| Level::new(), |(_, level)| *level)
}
