//! Whether a block of a cache follows its rule.
//!
//! The bytes cannot be compared with an encoder's: a value on the boundary between two codes may take either, and some
//! scales then depend on which it took.

use half::{bf16, f16};

use super::bits::u16_at;
use super::cache_rule::CacheRule;
use super::{CodecError, Effort, Format, fields, registry};

/// How near a boundary `x / d` must be to take the farther code: in steps between levels, or in units if those are less.
const BOUNDARY_SLACK: f64 = 1e-3;

impl CacheRule {
    /// What is wrong with each of `blocks` as the encoding of its part of `values`, if anything.
    pub fn faults(
        self,
        format: &'static Format,
        values: &[f32],
        blocks: &[u8],
    ) -> Result<Vec<Option<String>>, CodecError> {
        if let Self::AsEncoder = self {
            return faults_beside_encoder(format, values, blocks);
        }
        let pairs = values.chunks(format.block_weights()).zip(blocks.chunks(format.block_bytes()));
        Ok(pairs.map(|(values, block)| self.fault(format, values, block)).collect())
    }

    fn fault(self, format: &'static Format, values: &[f32], block: &[u8]) -> Option<String> {
        if let Self::Float = self {
            return fault_of_float(format, values[0], block);
        }
        let x = rotated(format, values.to_vec());
        let (got, (d, minimum)) = (levels_in(format, block), self.scale_and_minimum(&x));
        if d != 0.0 {
            let levels = self.levels();
            for (index, (x, &got)) in x.iter().zip(&got).enumerate() {
                let place = (x - minimum) / d;
                let nearest = levels.iter().min_by(|a, b| (place - *a).abs().total_cmp(&(place - *b).abs()))?;
                let slack = 2.0 * BOUNDARY_SLACK * (levels[1] - levels[0]).min(1.0);
                if (place - got).abs() > (place - nearest).abs() + slack {
                    return Some(format!(
                        "value {index} has the level {got:.4}, and x / d is {place:.4}, nearest to {nearest:.4}"
                    ));
                }
            }
        }
        let stored = self.stored_scale(d, &x, &got);
        fields::of(format.fields, block).into_iter().find_map(|field| {
            let (got, want) =
                (f16::from_f32(field.value?), f16::from_f64(if field.name == "m" { minimum } else { stored }));
            (steps_apart(got, want) > 1).then(|| format!("{} is {got:e}, and should be {want:e}", field.name))
        })
    }

    fn levels(self) -> Vec<f64> {
        match self {
            Self::Float | Self::AsEncoder => Vec::new(),
            Self::Magnitude => (-127..=127).map(f64::from).collect(),
            Self::Peak(count) => (0..count).map(|code| f64::from(code) - f64::from(count / 2)).collect(),
            Self::Range(count) => (0..count).map(f64::from).collect(),
            Self::Refitted(levels) | Self::RootMeanSquare(levels) | Self::KeptNorm(levels) => {
                levels.iter().map(|&level| level.into()).collect()
            }
        }
    }

    fn scale_and_minimum(self, x: &[f64]) -> (f64, f64) {
        let top = x.iter().fold(0.0, |top: f64, &x| if x.abs() > top.abs() { x } else { top });
        match self {
            Self::Float | Self::AsEncoder => (1.0, 0.0),
            Self::Magnitude => (top.abs() / 127.0, 0.0),
            Self::Peak(_) | Self::Refitted(_) => (top / self.levels()[0], 0.0),
            Self::Range(count) => {
                let (least, greatest) =
                    x.iter().fold((x[0], x[0]), |(least, greatest), &x| (x.min(least), x.max(greatest)));
                ((greatest - least) / f64::from(count - 1), least)
            }
            Self::RootMeanSquare(_) => (norm(x) / (x.len() as f64).sqrt(), 0.0),
            Self::KeptNorm(_) => (norm(x), 0.0),
        }
    }

    fn stored_scale(self, d: f64, x: &[f64], levels: &[f64]) -> f64 {
        let sum = |term: fn(f64, f64) -> f64| x.iter().zip(levels).map(|(&x, &level)| term(x, level)).sum::<f64>();
        match self {
            Self::Refitted(_) if d != 0.0 => sum(|x, level| x.powi(3) * level) / sum(|x, level| (x * level).powi(2)),
            Self::KeptNorm(_) => d / norm(levels),
            _ => d,
        }
    }
}

fn norm(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum::<f64>().sqrt()
}

fn rotated(format: &Format, mut values: Vec<f32>) -> Vec<f64> {
    if let Some(rotate) = format.rotate_input {
        rotate(&mut values);
    }
    values.into_iter().map(f64::from).collect()
}

/// They are what the block decodes to with scales of 1 and no minimum.
fn levels_in(format: &'static Format, block: &[u8]) -> Vec<f64> {
    let (mut plain, mut levels) = (block.to_vec(), vec![0.0; format.block_weights]);
    for field in fields::of(format.fields, block).iter().filter(|field| field.value.is_some()) {
        let value = if field.name == "m" { f16::ZERO } else { f16::ONE };
        plain[field.offset..][..2].copy_from_slice(&value.to_le_bytes());
    }
    format.decode(&plain, &mut levels).expect("it is one block of a format that decodes");
    rotated(format, levels)
}

fn steps_apart(a: f16, b: f16) -> u32 {
    let rank = |value: f16| i32::from(value.to_bits() & 0x7fff) * if value.is_sign_negative() { -1 } else { 1 };
    rank(a).abs_diff(rank(b))
}

/// The other code for a value on a boundary costs next to nothing, and a scale that is one f16 step off moves each value by up to 2^-10 of itself.
fn faults_beside_encoder(
    format: &'static Format,
    values: &[f32],
    blocks: &[u8],
) -> Result<Vec<Option<String>>, CodecError> {
    let (mut theirs, mut decoded) = (vec![0; blocks.len()], vec![0.0; 2 * values.len()]);
    format.encode(values, None, Effort::Fast, &mut theirs)?;
    format.decode(&[blocks, &theirs].concat(), &mut decoded)?;
    let (got, want) = decoded.split_at(values.len());
    let [values, got, want] = [values, got, want].map(|all| all.chunks(format.block_weights()));
    let distance = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>().sqrt();
    let fault = |((values, got), want): ((&[f32], &[f32]), &[f32])| {
        let (error, least, norm) =
            (distance(values, got), distance(values, want), distance(values, &vec![0.0; values.len()]));
        let is_near = error <= least * (1.0 + BOUNDARY_SLACK) + norm / 1024.0 || least.is_nan();
        (!is_near).then(|| format!("it decodes to {error:.3e} from its values, and the encoder's block to {least:.3e}"))
    };
    Ok(values.zip(got).zip(want).map(fault).collect())
}

fn fault_of_float(format: &'static Format, value: f32, block: &[u8]) -> Option<String> {
    let mut got = [0.0];
    format.decode(block, &mut got).expect("it is one value of a format that decodes");
    let is_right = if *format == registry::F16 {
        // WGSL and Vulkan allow a conversion to take either neighbour.
        let (got, nearest) = (f16::from_bits(u16_at(block, 0)), f16::from_f32(value));
        let is_between = (got.to_f32() - value) * (nearest.to_f32() - value) < 0.0;
        got == nearest || steps_apart(got, nearest) == 1 && is_between
    } else if *format == registry::BF16 {
        got[0] == bf16::from_f32(value).to_f32()
    } else {
        got[0] == value
    };
    (!is_right).then(|| format!("{value:e} has become {:e}", got[0]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vectors(path: &str) -> Option<Vec<u8>> {
        std::fs::read(format!("{}/testdata/vectors/{path}", env!("CARGO_MANIFEST_DIR"))).ok()
    }

    /// The vectors are those of ggml and of the forks. Their rows from the sixth on are too small or too large for an f16.
    #[test]
    fn other_projects_blocks_follow_the_rules_and_no_changed_code_does() {
        let input: Vec<f32> = bytemuck::pod_collect_to_vec(&vectors("input.f32").unwrap());
        let mut tried = 0;
        for format in Format::all().filter(|format| format.is_quantized()) {
            let (Some(rule), Some(blocks)) = (format.cache_rule, vectors(&format!("{format}/blocks.bin"))) else {
                continue;
            };
            for (values, block) in input[..4 * 128].chunks(format.block_weights).zip(blocks.chunks(format.block_bytes))
            {
                assert_eq!(rule.fault(format, values, block), None, "{format}");
                // The byte after the minimum, where there is one, holds codes in each of them.
                for (byte, change) in [(0, 4), (4, 1)] {
                    let mut changed = block.to_vec();
                    changed[byte] ^= change;
                    assert!(rule.fault(format, values, &changed).is_some(), "{format}, byte {byte}");
                }
            }
            tried += 1;
        }
        assert!(tried >= 8, "{tried}");
    }
}
