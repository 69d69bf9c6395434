//! Scalar operations as WGSL defines them. A value is its bits, with zeros above them.

use std::cell::Cell;

use half::f16;
use naga::{AtomicFunction, BinaryOperator, MathFunction, Scalar, ScalarKind, UnaryOperator};

/// An offset whose index was out of range. It is beyond every variable, and stays so when more is added.
pub const OUTSIDE: u64 = 1 << 62;

/// One register's values for some threads.
pub type Row = [Cell<u64>];
/// Fills the last row from up to four others, whose type is given.
pub type Function = fn(Scalar, [&Row; 4], &Row);

#[inline(always)]
pub fn to_float(scalar: Scalar, bits: u64) -> f64 {
    match scalar.width {
        4 => f32::from_bits(bits as u32).into(),
        2 => f16::from_bits(bits as u16).to_f64(),
        _ => f64::from_bits(bits),
    }
}

#[inline(always)]
pub fn from_float(scalar: Scalar, value: f64) -> u64 {
    match scalar.width {
        4 => (value as f32).to_bits().into(),
        2 => f16::from_f64(value).to_bits().into(),
        _ => value.to_bits(),
    }
}

#[inline(always)]
fn bit_count(scalar: Scalar) -> u64 {
    8 * u64::from(scalar.width)
}

/// Signed or not, as its type is.
#[inline(always)]
fn to_integer(scalar: Scalar, bits: u64) -> i128 {
    let unused = 64 - bit_count(scalar);
    if scalar.kind == ScalarKind::Sint { ((bits << unused) as i64 >> unused).into() } else { bits.into() }
}

#[inline(always)]
fn truncate(scalar: Scalar, bits: u64) -> u64 {
    bits & u64::MAX >> (64 - bit_count(scalar))
}

/// A [`Function`] from an expression of the scalar type and the operands' bits.
macro_rules! bits {
    (|$scalar:pat_param $(, $operand:ident)*| $result:expr) => {
        |$scalar: Scalar, rows: [&Row; 4], results: &Row| {
            let [$($operand,)* ..] = rows;
            for (thread, result) in results.iter().enumerate() {
                $(let $operand = $operand[thread].get();)*
                result.set($result);
            }
        }
    };
}

/// The same of floats. f64 has room to round a sum, a product or a quotient of f32s just once.
macro_rules! floats {
    (|$($operand:ident),*| $result:expr) => {
        bits!(|scalar $(, $operand)*| {
            $(let $operand = to_float(scalar, $operand);)*
            from_float(scalar, $result)
        })
    };
}

macro_rules! integers {
    (|$($operand:ident),*| $result:expr) => {
        bits!(|scalar $(, $operand)*| {
            $(let $operand = to_integer(scalar, $operand);)*
            truncate(scalar, $result as u64)
        })
    };
}

macro_rules! comparison {
    ($scalar:expr, $operator:tt) => {
        if $scalar.kind == ScalarKind::Float {
            bits!(|scalar, a, b| (to_float(scalar, a) $operator to_float(scalar, b)).into())
        } else {
            bits!(|scalar, a, b| (to_integer(scalar, a) $operator to_integer(scalar, b)).into())
        }
    };
}

/// For one thread.
pub fn apply(function: Function, scalar: Scalar, operands: [u64; 3]) -> u64 {
    let ([a, b, c], result) = (operands.map(|operand| [Cell::new(operand)]), [Cell::new(0)]);
    function(scalar, [&a, &b, &c, &c], &result);
    result[0].get()
}

pub const SELECT: Function = bits!(|_, condition, accept, reject| if condition != 0 { accept } else { reject });
pub const IS_NAN: Function = bits!(|scalar, a| to_float(scalar, a).is_nan().into());
pub const IS_INFINITE: Function = bits!(|scalar, a| to_float(scalar, a).is_infinite().into());

/// Of an offset, an index, a stride and a length. A negative index has its top bit set, and so is beyond any length.
pub const OFFSET_BY_INDEX: Function =
    bits!(|_, offset, index, stride, length| if index < length { offset + index * stride } else { OUTSIDE });

pub const WIDEN_INTEGER: Function = bits!(|scalar, a| to_integer(scalar, a) as u64);
pub const NARROW_INTEGER: Function = bits!(|scalar, a| truncate(scalar, a));

pub fn to_f64(from: Scalar) -> Function {
    match from.kind {
        ScalarKind::Float => bits!(|scalar, a| to_float(scalar, a).to_bits()),
        _ => bits!(|scalar, a| (to_integer(scalar, a) as f64).to_bits()),
    }
}

/// An integer saturates.
pub fn from_f64(to: Scalar) -> Function {
    match to.kind {
        ScalarKind::Float => bits!(|scalar, a| from_float(scalar, f64::from_bits(a))),
        ScalarKind::Sint => bits!(|scalar, a| {
            let greatest = i64::MAX >> (64 - bit_count(scalar));
            truncate(scalar, (f64::from_bits(a) as i64).clamp(-greatest - 1, greatest) as u64)
        }),
        _ => bits!(|scalar, a| (f64::from_bits(a) as u64).min(truncate(scalar, u64::MAX))),
    }
}

pub fn unary(operator: UnaryOperator, scalar: Scalar) -> Function {
    match operator {
        UnaryOperator::Negate if scalar.kind == ScalarKind::Float => floats!(|a| -a),
        UnaryOperator::Negate => integers!(|a| -a),
        UnaryOperator::LogicalNot => bits!(|_, a| a ^ 1),
        UnaryOperator::BitwiseNot => integers!(|a| !a),
    }
}

pub fn binary(operator: BinaryOperator, scalar: Scalar) -> Function {
    use BinaryOperator::*;
    let is_float = scalar.kind == ScalarKind::Float;
    match operator {
        Add if is_float => floats!(|a, b| a + b),
        Subtract if is_float => floats!(|a, b| a - b),
        Multiply if is_float => floats!(|a, b| a * b),
        Divide if is_float => floats!(|a, b| a / b),
        Modulo if is_float => floats!(|a, b| a % b),
        Add => bits!(|scalar, a, b| truncate(scalar, a.wrapping_add(b))),
        Subtract => bits!(|scalar, a, b| truncate(scalar, a.wrapping_sub(b))),
        Multiply => bits!(|scalar, a, b| truncate(scalar, a.wrapping_mul(b))),
        Divide if scalar.kind == ScalarKind::Uint => bits!(|_, a, b| a.checked_div(b).unwrap_or(a)),
        Modulo if scalar.kind == ScalarKind::Uint => bits!(|_, a, b| a.checked_rem(b).unwrap_or(0)),
        Divide => integers!(|a, b| a.checked_div(b).unwrap_or(a)),
        Modulo => integers!(|a, b| a.checked_rem(b).unwrap_or(0)),
        Equal => comparison!(scalar, ==),
        NotEqual => comparison!(scalar, !=),
        Less => comparison!(scalar, <),
        LessEqual => comparison!(scalar, <=),
        Greater => comparison!(scalar, >),
        GreaterEqual => comparison!(scalar, >=),
        And | LogicalAnd => bits!(|_, a, b| a & b),
        InclusiveOr | LogicalOr => bits!(|_, a, b| a | b),
        ExclusiveOr => bits!(|_, a, b| a ^ b),
        ShiftLeft => bits!(|scalar, a, b| truncate(scalar, a << (b & (bit_count(scalar) - 1)))),
        ShiftRight if scalar.kind == ScalarKind::Uint => bits!(|scalar, a, b| a >> (b & (bit_count(scalar) - 1))),
        ShiftRight => {
            bits!(|scalar, a, b| truncate(scalar, (to_integer(scalar, a) >> (b & (bit_count(scalar) - 1))) as u64))
        }
    }
}

/// Of the old value, the operand and, for an exchange that compares, what it is compared with.
pub fn atomic(function: AtomicFunction, scalar: Scalar) -> Function {
    match function {
        AtomicFunction::Add => binary(BinaryOperator::Add, scalar),
        AtomicFunction::Subtract => binary(BinaryOperator::Subtract, scalar),
        AtomicFunction::And => binary(BinaryOperator::And, scalar),
        AtomicFunction::ExclusiveOr => binary(BinaryOperator::ExclusiveOr, scalar),
        AtomicFunction::InclusiveOr => binary(BinaryOperator::InclusiveOr, scalar),
        AtomicFunction::Min => minimum(scalar),
        AtomicFunction::Max => maximum(scalar),
        AtomicFunction::Exchange { compare: None } => bits!(|_, _old, new| new),
        AtomicFunction::Exchange { .. } => bits!(|_, old, new, expected| if old == expected { new } else { old }),
    }
}

pub fn minimum(scalar: Scalar) -> Function {
    if scalar.kind == ScalarKind::Float { floats!(|a, b| a.min(b)) } else { integers!(|a, b| a.min(b)) }
}

pub fn maximum(scalar: Scalar) -> Function {
    if scalar.kind == ScalarKind::Float { floats!(|a, b| a.max(b)) } else { integers!(|a, b| a.max(b)) }
}

/// Those that take each component of a vector by itself.
pub fn componentwise(function: MathFunction, scalar: Scalar) -> Option<Function> {
    use MathFunction::*;
    let is_float = scalar.kind == ScalarKind::Float;
    Some(match function {
        Min => minimum(scalar),
        Max => maximum(scalar),
        Abs if is_float => floats!(|a| a.abs()),
        Abs => integers!(|a| a.unsigned_abs()),
        Sign if is_float => floats!(|a| if a == 0.0 { 0.0 } else { a.signum() }),
        Sign => integers!(|a| a.signum()),
        Clamp if is_float => floats!(|a, low, high| a.max(low).min(high)),
        Clamp => integers!(|a, low, high| a.max(low).min(high)),
        Saturate => floats!(|a| a.clamp(0.0, 1.0)),
        Cos => floats!(|a| a.cos()),
        Cosh => floats!(|a| a.cosh()),
        Sin => floats!(|a| a.sin()),
        Sinh => floats!(|a| a.sinh()),
        Tan => floats!(|a| a.tan()),
        Tanh => floats!(|a| a.tanh()),
        Acos => floats!(|a| a.acos()),
        Asin => floats!(|a| a.asin()),
        Atan => floats!(|a| a.atan()),
        Atan2 => floats!(|a, b| a.atan2(b)),
        Asinh => floats!(|a| a.asinh()),
        Acosh => floats!(|a| a.acosh()),
        Atanh => floats!(|a| a.atanh()),
        Radians => floats!(|a| a.to_radians()),
        Degrees => floats!(|a| a.to_degrees()),
        Ceil => floats!(|a| a.ceil()),
        Floor => floats!(|a| a.floor()),
        Round => floats!(|a| a.round_ties_even()),
        Fract => floats!(|a| a - a.floor()),
        Trunc => floats!(|a| a.trunc()),
        Ldexp => bits!(|scalar, a, power| from_float(scalar, libm::ldexp(to_float(scalar, a), power as i32))),
        Exp => floats!(|a| a.exp()),
        Exp2 => floats!(|a| a.exp2()),
        Log => floats!(|a| a.ln()),
        Log2 => floats!(|a| a.log2()),
        Pow => floats!(|a, b| a.powf(b)),
        Fma => floats!(|a, b, c| a * b + c),
        Mix => floats!(|a, b, share| a * (1.0 - share) + b * share),
        Step => floats!(|edge, a| if edge <= a { 1.0 } else { 0.0 }),
        SmoothStep => floats!(|low, high, a| {
            let share = ((a - low) / (high - low)).clamp(0.0, 1.0);
            share * share * (3.0 - 2.0 * share)
        }),
        Sqrt => floats!(|a| a.sqrt()),
        InverseSqrt => floats!(|a| a.sqrt().recip()),
        QuantizeToF16 => floats!(|a| f16::from_f64(a).to_f64()),
        CountTrailingZeros => bits!(|scalar, a| bit_count(scalar).min(a.trailing_zeros().into())),
        CountLeadingZeros => bits!(|scalar, a| u64::from(a.leading_zeros()) + bit_count(scalar) - 64),
        CountOneBits => bits!(|_, a| a.count_ones().into()),
        ReverseBits => bits!(|scalar, a| a.reverse_bits() >> (64 - bit_count(scalar))),
        FirstTrailingBit => integers!(|a| if a == 0 { -1 } else { a.trailing_zeros() as i32 }),
        FirstLeadingBit => integers!(|a| 127 - (if a < 0 { !a } else { a }).leading_zeros() as i32),
        ExtractBits => bits!(|scalar, a, offset, count| extract_bits(scalar, a, offset, count)),
        InsertBits => bits!(|scalar, a, new, offset, count| insert_bits(scalar, [a, new], offset, count)),
        Dot4I8Packed => bits!(|_, a, b| dot_of_bytes(a, b, |byte| byte.cast_signed().into())),
        Dot4U8Packed => bits!(|_, a, b| dot_of_bytes(a, b, i32::from)),
        _ => return None,
    })
}

/// The two members of the result of `modf` or `frexp`.
pub fn parts(function: MathFunction) -> Option<[Function; 2]> {
    match function {
        MathFunction::Modf => Some([floats!(|a| a.fract()), floats!(|a| a.trunc())]),
        MathFunction::Frexp => Some([
            floats!(|a| libm::frexp(a).0),
            bits!(|scalar, a| libm::frexp(to_float(scalar, a)).1.cast_unsigned().into()),
        ]),
        _ => None,
    }
}

/// For a function that packs a vector into a word: each component's field, of which the low bits count.
pub fn packed_field(function: MathFunction) -> Option<Function> {
    use MathFunction::*;
    #[inline(always)]
    fn normalised(bits: u64, least: f64, largest_code: f64) -> u64 {
        (0.5 + largest_code * to_float(Scalar::F32, bits).clamp(least, 1.0)).floor() as i64 as u64
    }
    Some(match function {
        Pack4x8snorm => bits!(|_, a| normalised(a, -1.0, 127.0)),
        Pack4x8unorm => bits!(|_, a| normalised(a, 0.0, 255.0)),
        Pack2x16snorm => bits!(|_, a| normalised(a, -1.0, 32767.0)),
        Pack2x16unorm => bits!(|_, a| normalised(a, 0.0, 65535.0)),
        Pack2x16float => bits!(|scalar, a| from_float(Scalar::F16, to_float(scalar, a))),
        Pack4xI8 | Pack4xU8 => bits!(|_, a| a),
        Pack4xI8Clamp => integers!(|a| a.clamp(-128, 127)),
        Pack4xU8Clamp => bits!(|_, a| a.min(255)),
        _ => return None,
    })
}

/// For a function that unpacks a word: the component whose field is at a shift.
pub fn unpacked_field(function: MathFunction) -> Option<Function> {
    use MathFunction::*;
    #[inline(always)]
    fn normalised(code: impl Into<f64>, largest_code: f64) -> u64 {
        from_float(Scalar::F32, (code.into() / largest_code).max(-1.0))
    }
    Some(match function {
        Unpack4x8snorm => bits!(|_, word, shift| normalised((word >> shift) as i8, 127.0)),
        Unpack4x8unorm => bits!(|_, word, shift| normalised((word >> shift) as u8, 255.0)),
        Unpack2x16snorm => bits!(|_, word, shift| normalised((word >> shift) as i16, 32767.0)),
        Unpack2x16unorm => bits!(|_, word, shift| normalised((word >> shift) as u16, 65535.0)),
        Unpack2x16float => bits!(|_, word, shift| from_float(Scalar::F32, to_float(Scalar::F16, word >> shift))),
        Unpack4xI8 => bits!(|_, word, shift| i32::from((word >> shift) as i8).cast_unsigned().into()),
        Unpack4xU8 => bits!(|_, word, shift| (word >> shift) & 255),
        _ => return None,
    })
}

/// An offset and a count, kept within the type.
fn field(scalar: Scalar, offset: u64, count: u64) -> (u64, u64) {
    let offset = offset.min(bit_count(scalar));
    (offset, count.min(bit_count(scalar) - offset))
}

fn extract_bits(scalar: Scalar, bits: u64, offset: u64, count: u64) -> u64 {
    match field(scalar, offset, count) {
        (_, 0) => 0,
        (offset, count) => {
            let at_top = truncate(scalar, bits << (bit_count(scalar) - offset - count));
            truncate(scalar, (to_integer(scalar, at_top) >> (bit_count(scalar) - count)) as u64)
        }
    }
}

fn insert_bits(scalar: Scalar, [old, new]: [u64; 2], offset: u64, count: u64) -> u64 {
    match field(scalar, offset, count) {
        (_, 0) => old,
        (offset, count) => {
            let mask = u64::MAX >> (64 - count) << offset;
            old & !mask | new << offset & mask
        }
    }
}

#[inline(always)]
fn dot_of_bytes(a: u64, b: u64, widen: impl Fn(u8) -> i32) -> u64 {
    let product = |shift: u32| widen((a >> shift) as u8) * widen((b >> shift) as u8);
    (product(0) + product(8) + product(16) + product(24)).cast_unsigned().into()
}
