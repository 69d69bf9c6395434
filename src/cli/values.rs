//! Parsing flag values that name things, with the lists that help and completions show.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, TypedValueParser};

use crate::error::{Result, ensure, error};
use crate::format::Format;

/// Offers `names`, but parses with a function that forgives spelling and words its own errors.
#[derive(Clone)]
pub struct Named<P> {
    names: Vec<&'static str>,
    parse: P,
}

pub fn named<P>(names: impl IntoIterator<Item = &'static str>, parse: P) -> Named<P> {
    Named { names: names.into_iter().collect(), parse }
}

/// Any format's name; those that `offered` picks are the ones shown.
pub fn format(offered: fn(&Format) -> bool) -> impl TypedValueParser<Value = &'static Format> {
    named(Format::all().filter(|format| offered(format)).map(Format::name), Format::by_name)
}

/// The same, where a build or a manifest may define the format, so that it can only be looked up later.
pub fn format_name(offered: fn(&Format) -> bool) -> impl TypedValueParser<Value = String> {
    named(Format::all().filter(|format| offered(format)).map(Format::name), str::parse::<String>)
}

impl<T, E, P> TypedValueParser for Named<P>
where
    T: Clone + Send + Sync + 'static,
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
    P: Fn(&str) -> Result<T, E> + Clone + Send + Sync + 'static,
{
    type Value = T;

    fn parse_ref(&self, command: &clap::Command, arg: Option<&clap::Arg>, value: &OsStr) -> Result<T, clap::Error> {
        self.parse.parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.names.iter().map(PossibleValue::new)))
    }
}

/// `4GB`, `4G` and `4000M` are powers of 1000, and `4GiB` of 1024.
pub fn size(text: &str) -> Result<u64> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(|character: char| character.is_alphabetic()).unwrap_or(lower.len()));
    let lacks_unit = unit.is_empty() && number.contains('.') && number.parse().is_ok_and(|bytes: f64| bytes < 1000.0);
    ensure!(!lacks_unit, Invalid, "it has no unit; did you mean {number}GB?");
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000.0f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let bytes = number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * base.powi(power as i32));
    // The nudge keeps 4.35 * 1e9 from falling a byte short.
    let bytes = bytes.filter(|bytes| (1.0..1e18).contains(bytes)).map(|bytes| (bytes + 0.01) as u64);
    bytes.ok_or_else(|| error!(Invalid, "write a size such as 4.2GB, 500M or 4GiB"))
}

/// `PATH` or `PATH:SCALE`.
pub fn scaled_path(text: &str) -> Result<(std::path::PathBuf, f32)> {
    let scaled = text.rsplit_once(':').and_then(|(path, scale)| Some((path, scale.trim().parse::<f32>().ok()?)));
    let (path, scale) = scaled.unwrap_or((text, 1.0));
    ensure!(scale.is_finite(), Invalid, "the scale must be a finite number");
    Ok((path.into(), scale))
}

pub fn positive(text: &str) -> Result<f64> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or_else(|| error!(Invalid, "it must be a number above 0"))
}

/// A bound on an error.
pub fn limit(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|limit: &f64| limit.is_finite() && *limit >= 0.0)
        .ok_or("it must be a finite number, 0 or more")
}

/// Rows and columns.
pub fn shape(text: &str) -> Result<(usize, usize)> {
    const MOST_WEIGHTS: u64 = 1 << 31;
    const MOST_COLS: u64 = 1 << 17;

    let size = |text: &str| text.trim().parse::<u32>().ok().filter(|&size| size > 0).map(u64::from);
    let sizes = text.split_once(['x', 'X', '×']).and_then(|(rows, cols)| size(rows).zip(size(cols)));
    let (rows, cols) = sizes.ok_or_else(|| error!(Invalid, "write it as ROWSxCOLS, such as 4096x14336"))?;
    ensure!(
        cols <= MOST_COLS && rows * cols <= MOST_WEIGHTS,
        Invalid,
        "a shape may have {MOST_COLS} columns and {MOST_WEIGHTS} weights at most"
    );
    Ok((rows as usize, cols as usize))
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_take_both_kinds_of_unit() {
        let sizes =
            ["4GB", "4G", "4000M", "4.35 gb", "4GiB", "1.5kib", "123", "123B"].map(|text| super::size(text).unwrap());
        assert_eq!(sizes, [4_000_000_000, 4_000_000_000, 4_000_000_000, 4_350_000_000, 4 << 30, 1536, 123, 123]);
        for text in ["", "GB", "-4G", "0", "4 bits", "4,2GB", "1e30", "nan"] {
            assert!(super::size(text).is_err(), "{text}");
        }
    }
}
