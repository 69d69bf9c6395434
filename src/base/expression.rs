//! Integer expressions over a shape, such as `ceil_div(rows, 4)` or `cols % 256 == 0 && tokens <= 4`.

use std::convert::Infallible;
use std::iter::Peekable;
use std::vec::IntoIter;

use serde::Deserialize;

use crate::base::names::UnknownName;

/// This bounds the depth of the parser's recursion too.
const MAX_TOKENS: usize = 200;

type Operation = fn(i64, i64) -> Option<i64>;

/// From the loosest to the tightest.
const OPERATORS: &[&[(&str, Operation)]] = &[
    &[("||", |a, b| Some((a != 0 || b != 0).into()))],
    &[("&&", |a, b| Some((a != 0 && b != 0).into()))],
    &[
        ("==", |a, b| Some((a == b).into())),
        ("!=", |a, b| Some((a != b).into())),
        ("<=", |a, b| Some((a <= b).into())),
        (">=", |a, b| Some((a >= b).into())),
        ("<", |a, b| Some((a < b).into())),
        (">", |a, b| Some((a > b).into())),
    ],
    &[
        ("<<", |a, b| a.checked_mul(2i64.checked_pow(b.try_into().ok()?)?)),
        (">>", |a, b| a.checked_shr(b.try_into().ok()?)),
    ],
    &[("+", i64::checked_add), ("-", i64::checked_sub)],
    &[("*", i64::checked_mul), ("/", i64::checked_div), ("%", i64::checked_rem)],
];

const FUNCTIONS: &[(&str, Operation)] = &[
    ("min", |a, b| Some(a.min(b))),
    ("max", |a, b| Some(a.max(b))),
    ("ceil_div", |a, b| a.checked_add(b.checked_sub(1)?)?.checked_div(b)),
];

/// What the names in an expression stand for.
pub trait Variables: Copy + PartialEq {
    fn by_name(name: &str) -> Result<Self, UnknownName>;
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value", bound = "V: Variables")]
pub struct Expression<V> {
    text: String,
    root: Node<V>,
}

#[derive(Debug)]
enum Node<V> {
    Number(i64),
    Variable(V),
    Apply(&'static str, Operation, Box<[Self; 2]>),
}

impl<V: Variables> TryFrom<toml::Value> for Expression<V> {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let number = |number: i64| Ok(Self { text: value.to_string(), root: Node::Number(number) });
        match &value {
            toml::Value::String(text) => Self::parse(text).map_err(|fault| format!("in {text:?}: {fault}")),
            toml::Value::Integer(integer) => number(*integer),
            toml::Value::Boolean(flag) => number((*flag).into()),
            // A parameter is a word, so a float stands for its bits.
            toml::Value::Float(float) => number((*float as f32).to_bits().into()),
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

    pub fn evaluate(&self, value_of: &impl Fn(V) -> i64) -> Result<i64, String> {
        self.root.evaluate(value_of).ok_or_else(|| format!("{:?} overflows or divides by zero", self.text))
    }

    /// The value, if it lies within `range`.
    pub fn evaluate_within(
        &self,
        range: std::ops::RangeInclusive<i64>,
        value_of: &impl Fn(V) -> i64,
    ) -> Result<i64, String> {
        let value = self.evaluate(value_of)?;
        if range.contains(&value) {
            Ok(value)
        } else {
            Err(format!("{:?} comes to {value}, which is out of range", self.text))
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
            let value = node.evaluate(value_of)?;
            Some((if symbol == ">>" { 2i64.checked_pow(value.try_into().ok()?)? } else { value }, symbol == "%"))
        };
        found.into_iter().filter_map(divisor).collect()
    }
}

impl<V: Variables> Node<V> {
    fn evaluate(&self, value_of: &impl Fn(V) -> i64) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Variable(variable) => Some(value_of(*variable)),
            Self::Apply(_, operation, operands) => {
                operation(operands[0].evaluate(value_of)?, operands[1].evaluate(value_of)?)
            }
        }
    }

    fn uses(&self, wanted: V) -> bool {
        match self {
            Self::Number(_) => false,
            Self::Variable(variable) => *variable == wanted,
            Self::Apply(_, _, operands) => operands.iter().any(|operand| operand.uses(wanted)),
        }
    }

    fn divisions<'a>(&'a self, of: V, found: &mut Vec<(&'static str, &'a Self)>) {
        if let Self::Apply(symbol, _, operands) = self {
            if ["/", ">>", "%"].contains(symbol) && operands[0].uses(of) {
                found.push((symbol, &operands[1]));
            }
            operands.iter().for_each(|operand| operand.divisions(of, found));
        }
    }
}

fn tokenize(text: &str) -> Result<Vec<&str>, String> {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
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
            None if is_word(first) => rest.find(|character| !is_word(character)).unwrap_or(rest.len()),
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
            left = Node::Apply(symbol, *operation, Box::new([left, self.binary(level + 1)?]));
        }
        Ok(left)
    }

    fn operand<V: Variables>(&mut self) -> Result<Node<V>, String> {
        let token = self.0.next().ok_or("the expression ends too soon")?;
        if token == "(" {
            self.followed_by(")")
        } else if token == "!" {
            Ok(Node::Apply("!", |a, b| Some((a == b).into()), Box::new([self.operand()?, Node::Number(0)])))
        } else if token.starts_with(|first: char| first.is_ascii_digit()) {
            token.replace('_', "").parse().map(Node::Number).map_err(|_| format!("{token:?} is not a whole number"))
        } else if !token.starts_with(char::is_alphabetic) {
            Err(format!("unexpected {token:?}"))
        } else if self.0.next_if_eq(&"(").is_some() {
            let function = crate::base::names::find("function", token, FUNCTIONS.iter().copied())
                .map_err(|error| error.to_string())?;
            Ok(Node::Apply("", function, Box::new([self.followed_by(",")?, self.followed_by(")")?])))
        } else {
            V::by_name(token).map(Node::Variable).map_err(|error| error.to_string())
        }
    }

    fn followed_by<V: Variables>(&mut self, closer: &str) -> Result<Node<V>, String> {
        let node = self.binary(0)?;
        self.0.next_if_eq(&closer).map(|_| node).ok_or_else(|| format!("expected {closer:?}"))
    }
}

/// For an expression of numbers alone.
impl Variables for Infallible {
    fn by_name(name: &str) -> Result<Self, UnknownName> {
        crate::base::names::find("variable", name, [])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Variables for i64 {
        fn by_name(name: &str) -> Result<Self, UnknownName> {
            crate::base::names::find("variable", name, [("rows", 70_000), ("cols", 128)])
        }
    }

    fn value(text: &str) -> Result<i64, String> {
        Expression::parse(text)?.evaluate(&|value: i64| value)
    }

    #[test]
    fn follows_the_usual_precedence() {
        assert_eq!(value("cols + 1 >> 5 < 1 << 3"), Ok(1));
        assert_eq!(value("2 + 3 * 4 - 10 / 3 - 1"), Ok(10));
        assert_eq!(value("ceil_div(rows, min(ROWS, 65_535)) * (1 + 1)"), Ok(4));
        assert_eq!(value("cols % 32 == 0 && rows <= 65535 || cols > 200"), Ok(0));
    }

    #[test]
    fn says_what_is_wrong() {
        let deep = "(".repeat(10_000);
        for (text, word) in [
            ("row", "did you mean rows"),
            ("1 +", "too soon"),
            ("(1", "expected"),
            ("1 2", "unexpected"),
            ("1.5", "unexpected"),
            ("1 / (cols - 128)", "zero"),
            ("9223372036854775807 + 1", "overflows"),
            (&deep, "at most"),
        ] {
            assert!(value(text).unwrap_err().contains(word), "{text}");
        }
    }
}
