//! Parsing flag values that name things, with the lists that help and completions show.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, TypedValueParser};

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
