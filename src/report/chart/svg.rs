//! The few SVG elements that charts are made of.

use serde::Serialize;

pub const WIDTH: f64 = 520.0;
/// Room for a digit of a wide font, at the size that a phone gets.
pub const LETTER: f64 = 9.0;
/// As many as the style sheet has.
const COLOURS: usize = 8;

#[derive(Serialize)]
pub struct Svg {
    /// Of a chart.
    #[serde(skip)]
    pub(super) height: f64,
    tag: &'static str,
    attributes: Vec<(&'static str, String)>,
    text: String,
    children: Vec<Self>,
}

/// The class of a series. Once the colours are used up, lines are dashed.
pub fn series_class(index: usize) -> String {
    format!("s{}{}", index % COLOURS, if index / COLOURS % 2 == 1 { " dashed" } else { "" })
}

impl Svg {
    pub fn chart(height: f64) -> Self {
        let chart = Self { height, ..Self::new("svg", "") };
        chart.with("viewBox", format!("0 0 {WIDTH} {height}")).with("role", "img".into())
    }

    /// Its elements, as a group with this corner.
    pub(super) fn placed(self, (x, y): (f64, f64)) -> Self {
        Self { children: self.children, ..Self::group("") }.with("transform", format!("translate({x} {y})"))
    }

    pub fn group(class: &str) -> Self {
        Self::new("g", class)
    }

    /// What a browser shows when the pointer rests on the element that has it.
    pub fn title(text: &str) -> Self {
        Self { text: text.into(), ..Self::new("title", "") }
    }

    pub fn text(class: &str, (x, y): (f64, f64), text: impl ToString) -> Self {
        Self { text: text.to_string(), ..Self::new("text", class).at([("x", x), ("y", y)]) }
    }

    pub fn path(class: &str, steps: String) -> Self {
        Self::new("path", class).with("d", steps)
    }

    pub fn bar(class: &str, (x, y): (f64, f64), width: f64) -> Self {
        Self::new("rect", class).at([("x", x), ("y", y), ("width", width), ("height", 12.0), ("rx", 2.0)])
    }

    pub fn dot((x, y): (f64, f64), radius: f64) -> Self {
        Self::new("circle", "").at([("cx", x), ("cy", y), ("r", radius)])
    }

    pub fn line_through(points: &[(f64, f64)]) -> Self {
        let points = Vec::from_iter(points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")));
        Self::new("polyline", "").with("points", points.join(" "))
    }

    pub fn add(&mut self, child: Self) {
        self.children.push(child);
    }

    /// A line across the chart at a value of its vertical axis, with that value to its left.
    pub fn add_level(&mut self, left: f64, y: f64, label: &str) {
        self.add(Self::path("grid", format!("M{left} {y:.1}H{WIDTH}")));
        self.add(Self::text("tick end", (left - 8.0, y), label));
    }

    fn new(tag: &'static str, class: &str) -> Self {
        let element = Self { height: 0.0, tag, attributes: Vec::new(), text: String::new(), children: Vec::new() };
        if class.is_empty() { element } else { element.with("class", class.into()) }
    }

    fn with(mut self, name: &'static str, value: String) -> Self {
        self.attributes.push((name, value));
        self
    }

    fn at<const N: usize>(self, lengths: [(&'static str, f64); N]) -> Self {
        lengths.into_iter().fold(self, |element, (name, length)| element.with(name, format!("{length:.1}")))
    }
}
