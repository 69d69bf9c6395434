//! Expressions over a shape, such as `ceil_div(rows, 4)`, `cols % 256 == 0 && tokens <= 4` or `1 / sqrt(head_size)`.
//!
//! As in C, arithmetic is on integers unless an operand is a float.

use std::convert::Infallible;
use std::fmt;
use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::vec::IntoIter;

use Number::{Float, Integer};
use serde::Deserialize;

use crate::base::names::{self, UnknownName};

/// This bounds the depth of the parser's recursion too.
const MAX_TOKENS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i64),
    Float(f64),
}

/// It is given as many numbers as it takes.
type Operation = fn(&[Number]) -> Option<Number>;

/// From the loosest to the tightest.
const OPERATORS: &[&[(&str, Operation)]] = &[
    &[("||", |x| truth(x[0].is_true() || x[1].is_true()))],
    &[("&&", |x| truth(x[0].is_true() && x[1].is_true()))],
    &[("|", |x| on_integers(x, |a, b| Some(a | b)))],
    &[("^", |x| on_integers(x, |a, b| Some(a ^ b)))],
    &[("&", |x| on_integers(x, |a, b| Some(a & b)))],
    &[
        ("==", |x| truth(x[0].float() == x[1].float())),
        ("!=", |x| truth(x[0].float() != x[1].float())),
        ("<=", |x| truth(x[0].float() <= x[1].float())),
        (">=", |x| truth(x[0].float() >= x[1].float())),
        ("<", |x| truth(x[0].float() < x[1].float())),
        (">", |x| truth(x[0].float() > x[1].float())),
    ],
    &[
        ("<<", |x| on_integers(x, |a, b| a.checked_mul(2i64.checked_pow(b.try_into().ok()?)?))),
        (">>", |x| on_integers(x, |a, b| a.checked_shr(b.try_into().ok()?))),
    ],
    &[("+", |x| on_either(x, i64::checked_add, |a, b| a + b)), ("-", SUBTRACT)],
    &[
        ("*", |x| on_either(x, i64::checked_mul, |a, b| a * b)),
        ("/", |x| on_either(x, i64::checked_div, |a, b| a / b)),
        ("%", |x| on_integers(x, i64::checked_rem)),
    ],
];

const SUBTRACT: Operation = |x| on_either(x, i64::checked_sub, |a, b| a - b);

/// Each with the number of its arguments. `if` is apart, since it evaluates only one of its branches.
const FUNCTIONS: &[(&str, usize, Operation)] = &[
    ("min", 2, |x| on_either(x, |a, b| Some(a.min(b)), f64::min)),
    ("max", 2, |x| on_either(x, |a, b| Some(a.max(b)), f64::max)),
    ("ceil_div", 2, |x| on_integers(x, |a, b| a.checked_add(b.checked_sub(1)?)?.checked_div(b))),
    ("pow", 2, |x| finite(x[0].float().powf(x[1].float()))),
    ("sqrt", 1, |x| finite(x[0].float().sqrt())),
    ("log2", 1, |x| finite(x[0].float().log2())),
    ("float", 1, |x| finite(x[0].float())),
    ("floor", 1, |x| whole(x[0].float().floor())),
    ("ceil", 1, |x| whole(x[0].float().ceil())),
];

fn truth(holds: bool) -> Option<Number> {
    Some(Integer(holds.into()))
}

fn finite(value: f64) -> Option<Number> {
    value.is_finite().then_some(Float(value))
}

fn whole(value: f64) -> Option<Number> {
    (value.abs() < i64::MAX as f64).then_some(Integer(value as i64))
}

fn on_integers(operands: &[Number], operation: fn(i64, i64) -> Option<i64>) -> Option<Number> {
    let [Integer(a), Integer(b)] = *operands else { return None };
    operation(a, b).map(Integer)
}

fn on_either(x: &[Number], of_integers: fn(i64, i64) -> Option<i64>, of_floats: fn(f64, f64) -> f64) -> Option<Number> {
    match x {
        [Integer(_), Integer(_)] => on_integers(x, of_integers),
        _ => finite(of_floats(x[0].float(), x[1].float())),
    }
}

impl Number {
    pub fn float(self) -> f64 {
        match self {
            Integer(value) => value as f64,
            Float(value) => value,
        }
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }
}

/// As a shader would have it: a float always has a point or an exponent.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Integer(value) => write!(f, "{value}"),
            Float(value) => write!(f, "{value:?}"),
        }
    }
}

/// What the names in an expression stand for.
pub trait Variables: Copy + PartialEq {
    fn by_name(name: &str) -> Result<Self, UnknownName>;
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value", bound = "V: Variables")]
pub struct Expression<V> {
    text: String,
    root: Node<V>,
}

#[derive(Clone, Debug)]
enum Node<V> {
    Number(Number),
    Variable(V),
    Apply(&'static str, Operation, Vec<Self>),
    /// A condition, and the values if it holds and if it does not.
    Choose(Vec<Self>),
}

impl<V: Variables> TryFrom<toml::Value> for Expression<V> {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let number = |number| Ok(Self { text: value.to_string(), root: Node::Number(number) });
        match &value {
            toml::Value::String(text) => Self::parse(text).map_err(|fault| format!("in {text:?}: {fault}")),
            toml::Value::Integer(integer) => number(Integer(*integer)),
            toml::Value::Boolean(flag) => number(Integer((*flag).into())),
            toml::Value::Float(float) => number(Float(*float)),
            other => Err(format!("expected a number, or an expression in quotes, not {}", other.type_str())),
        }
    }
}

impl<V: Variables> Expression<V> {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut parser = Parser(tokenize(text)?.into_iter().peekable());
        let root = parser.binary(0)?;
        match parser.0.next() {
            Some(extra) => Err(format!("unexpected {extra:?}")),
            None => Ok(Self { text: text.to_owned(), root }),
        }
    }

    pub fn evaluate(&self, value_of: &impl Fn(V) -> i64) -> Result<Number, String> {
        let fault = || format!("{:?} overflows, divides by zero, or has a float where it needs an integer", self.text);
        self.root.evaluate(value_of).ok_or_else(fault)
    }

    /// The value, if it is an integer within `range`.
    pub fn evaluate_within(&self, range: RangeInclusive<i64>, value_of: &impl Fn(V) -> i64) -> Result<i64, String> {
        match self.evaluate(value_of)? {
            Integer(value) if range.contains(&value) => Ok(value),
            Integer(value) => Err(format!("{:?} comes to {value}, which is out of range", self.text)),
            Float(_) => Err(format!("{:?} is a float; `floor` or `ceil` makes an integer of it", self.text)),
        }
    }

    /// An integer of either sign, or a float's bits.
    pub fn evaluate_word(&self, value_of: &impl Fn(V) -> i64) -> Result<u32, String> {
        match self.evaluate(value_of)? {
            Float(value) => Ok((value as f32).to_bits()),
            Integer(_) => Ok(self.evaluate_within(i32::MIN.into()..=u32::MAX.into(), value_of)? as u32),
        }
    }

    pub fn uses(&self, variable: V) -> bool {
        self.root.uses(variable)
    }

    /// What a variable is divided by, each with whether it is the remainder that is kept.
    pub fn divisors(&self, of: V, value_of: &impl Fn(V) -> i64) -> Vec<(i64, bool)> {
        let mut found = Vec::new();
        self.root.divisions(of, &mut found);
        let divisor = |(symbol, node): (&str, &Node<V>)| {
            let Integer(value) = node.evaluate(value_of)? else { return None };
            Some((if symbol == ">>" { 2i64.checked_pow(value.try_into().ok()?)? } else { value }, symbol == "%"))
        };
        found.into_iter().filter_map(divisor).collect()
    }
}

impl<V: Variables> Node<V> {
    fn evaluate(&self, value_of: &impl Fn(V) -> i64) -> Option<Number> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Variable(variable) => Some(Integer(value_of(*variable))),
            Self::Apply(_, operation, operands) => {
                operation(&operands.iter().map(|operand| operand.evaluate(value_of)).collect::<Option<Vec<_>>>()?)
            }
            Self::Choose(parts) => parts[if parts[0].evaluate(value_of)?.is_true() { 1 } else { 2 }].evaluate(value_of),
        }
    }

    fn operands(&self) -> &[Self] {
        match self {
            Self::Number(_) | Self::Variable(_) => &[],
            Self::Apply(_, _, operands) | Self::Choose(operands) => operands,
        }
    }

    fn uses(&self, wanted: V) -> bool {
        matches!(self, Self::Variable(variable) if *variable == wanted)
            || self.operands().iter().any(|operand| operand.uses(wanted))
    }

    fn divisions<'a>(&'a self, of: V, found: &mut Vec<(&'static str, &'a Self)>) {
        if let Self::Apply(symbol @ ("/" | ">>" | "%"), _, operands) = self
            && operands[0].uses(of)
        {
            found.push((symbol, &operands[1]));
        }
        self.operands().iter().for_each(|operand| operand.divisions(of, found));
    }
}

fn tokenize(text: &str) -> Result<Vec<&str>, String> {
    let is_word = |character: char| character.is_alphanumeric() || character == '_' || character == '.';
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let operator = OPERATORS
            .iter()
            .copied()
            .flatten()
            .filter(|(symbol, _)| rest.starts_with(symbol))
            .max_by_key(|(symbol, _)| symbol.len());
        let length = match operator {
            Some((symbol, _)) => symbol.len(),
            None if is_word(first) => {
                let word = |text: &str| text.find(|character| !is_word(character)).unwrap_or(text.len());
                let (number, after) = rest.split_at(word(rest));
                let has_exponent = number.strip_suffix(['e', 'E']).is_some_and(|digits| digits.parse::<f64>().is_ok());
                number.len() + after.strip_prefix(['-', '+']).filter(|_| has_exponent).map_or(0, |it| 1 + word(it))
            }
            None => first.len_utf8(),
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    if tokens.len() > MAX_TOKENS {
        Err(format!("an expression may have {MAX_TOKENS} parts at most"))
    } else {
        Ok(tokens)
    }
}

struct Parser<'a>(Peekable<IntoIter<&'a str>>);

impl Parser<'_> {
    fn binary<V: Variables>(&mut self, level: usize) -> Result<Node<V>, String> {
        let Some(operators) = OPERATORS.get(level) else { return self.operand() };
        let mut left = self.binary(level + 1)?;
        while let Some((symbol, operation)) = operators.iter().find(|(symbol, _)| self.0.next_if_eq(symbol).is_some()) {
            left = Node::Apply(symbol, *operation, vec![left, self.binary(level + 1)?]);
        }
        Ok(left)
    }

    fn operand<V: Variables>(&mut self) -> Result<Node<V>, String> {
        let token = self.0.next().ok_or("the expression ends too soon")?;
        if token == "(" {
            self.followed_by(")")
        } else if token == "!" {
            Ok(Node::Apply("!", |x| truth(!x[0].is_true()), vec![self.operand()?]))
        } else if token == "-" {
            Ok(Node::Apply("-", SUBTRACT, vec![Node::Number(Integer(0)), self.operand()?]))
        } else if token.starts_with(|first: char| first.is_ascii_digit()) {
            literal(&token.replace('_', "")).map(Node::Number).ok_or_else(|| format!("{token:?} is not a number"))
        } else if !token.starts_with(char::is_alphabetic) {
            Err(format!("unexpected {token:?}"))
        } else if self.0.next_if_eq(&"(").is_none() {
            V::by_name(token).map(Node::Variable).map_err(|error| error.to_string())
        } else if token.eq_ignore_ascii_case("if") {
            self.arguments(3).map(Node::Choose)
        } else {
            let known = FUNCTIONS.iter().map(|&(name, count, operation)| (name, (count, operation)));
            let (count, operation) = names::find("function", token, known).map_err(|error| error.to_string())?;
            Ok(Node::Apply("", operation, self.arguments(count)?))
        }
    }

    fn arguments<V: Variables>(&mut self, count: usize) -> Result<Vec<Node<V>>, String> {
        (1..=count).map(|number| self.followed_by(if number < count { "," } else { ")" })).collect()
    }

    fn followed_by<V: Variables>(&mut self, closer: &str) -> Result<Node<V>, String> {
        let node = self.binary(0)?;
        self.0.next_if_eq(&closer).map(|_| node).ok_or_else(|| format!("expected {closer:?}"))
    }
}

fn literal(text: &str) -> Option<Number> {
    match text.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok().map(Integer),
        None if text.contains(['.', 'e', 'E']) => finite(text.parse().ok()?),
        None => text.parse().ok().map(Integer),
    }
}

/// For an expression of numbers alone.
impl Variables for Infallible {
    fn by_name(name: &str) -> Result<Self, UnknownName> {
        names::find("variable", name, [])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Variables for i64 {
        fn by_name(name: &str) -> Result<Self, UnknownName> {
            names::find("variable", name, [("rows", 70_000), ("cols", 128)])
        }
    }

    fn value(text: &str) -> Result<i64, String> {
        Expression::parse(text)?.evaluate_within(i64::MIN..=i64::MAX, &|value: i64| value)
    }

    #[test]
    fn follows_the_usual_precedence() {
        assert_eq!(value("cols + 1 >> 5 < 1 << 3"), Ok(1));
        assert_eq!(value("2 + 3 * 4 - 10 / 3 - 1"), Ok(10));
        assert_eq!(value("ceil_div(rows, min(ROWS, 65_535)) * (1 + 1)"), Ok(4));
        assert_eq!(value("cols % 32 == 0 && rows <= 65535 || cols > 200"), Ok(0));
    }

    /// The words are those of Python's `struct.pack`, and of the same arithmetic there.
    #[test]
    fn a_float_stands_for_its_bits() {
        for (text, word) in [
            ("1 / sqrt(cols)", 0x3db5_04f3),
            ("pow(2, -8.0 / (1 << floor(log2(12))))", 0x3f00_0000),
            ("float(cols) - 1e+2 + 25e-2", 0x41e2_0000),
            ("if(cols > 200, 1 / 0, -1)", u32::MAX),
            ("1 << 24 | cols & 0xf0 ^ 3", 0x0100_0083),
            ("(1 << 32) * ((1 << ceil(log2(7))) - 7) / 7 + 1", 0x2492_4925),
        ] {
            assert_eq!(Expression::parse(text).unwrap().evaluate_word(&|value: i64| value), Ok(word), "{text}");
        }
    }

    #[test]
    fn says_what_is_wrong() {
        let deep = "(".repeat(10_000);
        for (text, word) in [
            ("row", "did you mean rows"),
            ("1 +", "too soon"),
            ("(1", "expected"),
            ("1 2", "unexpected"),
            ("1.5", "is a float"),
            ("1.5 % 2", "needs an integer"),
            ("sqrt(1, 2)", "expected"),
            ("1 / (cols - 128)", "zero"),
            ("9223372036854775807 + 1", "overflows"),
            (&deep, "at most"),
        ] {
            assert!(value(text).unwrap_err().contains(word), "{text}");
        }
    }
}
