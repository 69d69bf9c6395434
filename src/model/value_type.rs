//! The types of metadata values, and reading a value of each from text.

use super::gguf::type_of;
use super::{Array, Value};

/// In the order of their GGUF numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    Bool,
    String,
    Array,
    U64,
    I64,
    F64,
}

impl ValueType {
    /// An empty array may name a type that does not exist.
    fn of_number(number: u32) -> Self {
        use ValueType::*;
        [U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64]
            .get(number as usize)
            .copied()
            .unwrap_or(Array)
    }

    pub fn name(self) -> &'static str {
        ["u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "string", "array", "u64", "i64", "f64"][self as usize]
    }

    /// None unless the text is a value that the type holds. A string is the very text.
    pub fn parse(self, text: &str) -> Option<Value> {
        let word = text.trim();
        let float = || word.parse::<f64>().ok().filter(|number| number.is_finite());
        // 1e5 and 4096.0 are whole numbers too.
        let whole =
            || word.parse().ok().or(float().filter(|number| number.fract() == 0.0).map(|number| number as i128));
        match self {
            Self::U8 => whole()?.try_into().ok().map(Value::U8),
            Self::I8 => whole()?.try_into().ok().map(Value::I8),
            Self::U16 => whole()?.try_into().ok().map(Value::U16),
            Self::I16 => whole()?.try_into().ok().map(Value::I16),
            Self::U32 => whole()?.try_into().ok().map(Value::U32),
            Self::I32 => whole()?.try_into().ok().map(Value::I32),
            Self::U64 => whole()?.try_into().ok().map(Value::U64),
            Self::I64 => whole()?.try_into().ok().map(Value::I64),
            Self::F32 => word.parse().ok().filter(|number: &f32| number.is_finite()).map(Value::F32),
            Self::F64 => float().map(Value::F64),
            Self::Bool => word.to_lowercase().parse().ok().map(Value::Bool),
            Self::String => Some(text.into()),
            Self::Array => None,
        }
    }
}

impl Value {
    pub(crate) fn value_type(&self) -> ValueType {
        ValueType::of_number(type_of(self))
    }

    pub(crate) fn describe_type(&self) -> String {
        match self {
            Self::Array(array) => format!("an array of {}", array.element_type().name()),
            value => value.value_type().name().into(),
        }
    }
}

impl Array {
    pub(crate) fn element_type(&self) -> ValueType {
        ValueType::of_number(self.element_type)
    }
}
