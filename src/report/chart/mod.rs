//! Charts, as trees of SVG elements that a page's template writes out. Their colours come from its style sheet.

mod captioned;
mod linear;
mod scatter;
mod svg;

pub use captioned::{Caption, captioned};
pub use linear::{Bar, bars, lines};
pub use scatter::{Point, scatter};
pub use svg::Svg;
