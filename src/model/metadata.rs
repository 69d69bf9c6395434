//! A model's keys and values. Strings are bytes, since real vocabularies are not all UTF-8.

/// Keys and values in file order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub(super) entries: Vec<(Vec<u8>, Value)>,
}

/// A value of any GGUF type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant is its GGUF type")]
pub enum Value {
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    F32(f32),
    Bool(bool),
    String(Vec<u8>),
    Array(Array),
    U64(u64),
    I64(i64),
    F64(f64),
}

/// Values of one type. They stay as the file has them, so a large vocabulary costs one allocation.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub(super) element_type: u32,
    pub(super) len: usize,
    pub(super) encoded: Vec<u8>,
}

impl Metadata {
    /// The keys and values in order.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Value)> {
        self.entries.iter().map(|(key, value)| (key.as_slice(), value))
    }

    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.iter().find(|(name, _)| *name == key.as_bytes()).map(|(_, value)| value)
    }

    /// The value of a key, if it is a string in UTF-8.
    pub fn text(&self, key: &str) -> Option<&str> {
        match self.get(key)? {
            Value::String(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// `general.architecture`, or nothing.
    pub(crate) fn architecture(&self) -> &str {
        self.text("general.architecture").unwrap_or_default()
    }

    /// The value of the architecture's key of this name, if it is a count.
    pub(crate) fn count(&self, name: &str) -> Option<u64> {
        self.get(&format!("{}.{name}", self.architecture()))?.as_u64()
    }

    pub(crate) fn array(&self, key: &str) -> Option<&Array> {
        if let Value::Array(array) = self.get(key)? { Some(array) } else { None }
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = (&[u8], &mut Value)> {
        self.entries.iter_mut().map(|(key, value)| (key.as_slice(), value))
    }

    /// Removes the key and appends it, as llama.cpp does.
    pub(crate) fn set(&mut self, key: &str, value: Value) {
        self.retain(|name| name != key.as_bytes());
        self.entries.push((key.into(), value));
    }

    /// A key that is there keeps its place.
    pub(crate) fn replace(&mut self, key: &str, value: Value) {
        match self.entries.iter_mut().find(|(name, _)| name == key.as_bytes()) {
            Some((_, old)) => *old = value,
            None => self.entries.push((key.into(), value)),
        }
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&[u8]) -> bool) {
        self.entries.retain(|(key, _)| keep(key));
    }
}

impl Value {
    /// The value, if it is an integer of any width and not negative.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::U8(value) => Some(value.into()),
            Self::U16(value) => Some(value.into()),
            Self::U32(value) => Some(value.into()),
            Self::U64(value) => Some(value),
            Self::I8(value) => value.try_into().ok(),
            Self::I16(value) => value.try_into().ok(),
            Self::I32(value) => value.try_into().ok(),
            Self::I64(value) => value.try_into().ok(),
            _ => None,
        }
    }

    pub(crate) fn as_f32(&self) -> Option<f32> {
        if let Self::F32(value) = self { Some(*value) } else { None }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl Array {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}
