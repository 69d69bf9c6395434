//! Keys that a user sets in the output.

use std::str::FromStr;

use crate::arch::keys::{Expected, is_layout};
use crate::check::Header;
use crate::error::{Error, Result, bail, ensure, error};
use crate::model::{Metadata, Model, Value, ValueType};

/// A key to set, written as `KEY=TYPE:VALUE`.
#[derive(Clone, Debug)]
pub struct KeyOverride {
    key: String,
    value: Value,
}

impl FromStr for KeyOverride {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('=').and_then(|(key, rest)| Some((key, rest.split_once(':')?)));
        let (key, (kind, text)) =
            parts.filter(|(key, _)| !key.is_empty()).ok_or_else(|| error!(Invalid, "write it as KEY=TYPE:VALUE"))?;
        ensure!(
            !is_layout(key),
            Invalid,
            "{key} says how the file is laid out, so another value would make it unreadable"
        );
        let value = match kind.to_lowercase().as_str() {
            "int" => {
                let number: i64 = text.parse()?;
                number.try_into().map(Value::U32).or(number.try_into().map(Value::I32)).unwrap_or(Value::I64(number))
            }
            "float" => ValueType::F32.parse(text).ok_or_else(|| error!(Invalid, "it must be a finite number"))?,
            "bool" => Value::Bool(text.to_lowercase().parse()?),
            "str" => text.into(),
            _ => bail!(Invalid, "the type must be int, float, bool or str"),
        };
        Ok(Self { key: key.into(), value })
    }
}

/// The model's keys with these set. It refuses the problems that they would add.
pub fn overridden(model: &Model, overrides: &[KeyOverride]) -> Result<Metadata> {
    let mut metadata = model.metadata().clone();
    for KeyOverride { key, value } in overrides {
        // `int:500000` serves for a float.
        let takes_float = Expected::of(key, metadata.architecture()) == Some(Expected::One(ValueType::F32));
        match value.as_u64() {
            Some(number) if takes_float => metadata.set(key, Value::F32(number as f32)),
            _ => metadata.set(key, value.clone()),
        };
    }
    let added = Header::of(model).added_in(&model.derive(metadata.clone(), model.tensors().to_vec()));
    ensure!(
        added.is_empty(),
        Invalid,
        "with the keys that are overridden it would fail its check: {}",
        added.join("; ")
    );
    Ok(metadata)
}
