//! Charts, as trees of SVG elements that a page's template writes out. Their colours come from its style sheet.

mod captioned;
mod labels;
mod linear;
mod scatter;
mod svg;

pub use captioned::{Caption, captioned, with_margin};
pub use linear::{Bar, bars, lines};
pub use scatter::{Point, scatter};
pub use svg::Svg;
