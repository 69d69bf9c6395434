//! An error, such as divergence, against size. Errors span decades, so their axis is logarithmic.

use super::labels::{self, Area, LETTER, LINE, Label};
use super::svg::{Svg, WIDTH};
use crate::base::text::size;
use crate::forward::Estimate;

const TOP: f64 = 44.0;
const BOTTOM: f64 = 340.0;
/// Between the outermost points and the sides.
const INSET: f64 = 56.0;
/// A smaller error is rounding noise, and is drawn here.
const LEAST_ERROR: f64 = 1e-6;

pub struct Point {
    pub name: String,
    pub bytes: u64,
    pub error: Estimate,
}

/// Where the names do not fit beside their points, those are numbered, and a key follows.
pub fn scatter(error_name: &str, mut points: Vec<Point>) -> Svg {
    points.retain(|point| point.error.mean.is_finite());
    points.sort_by(|a, b| a.bytes.cmp(&b.bytes).then(b.error.mean.total_cmp(&a.error.mean)));
    let (Some(smallest), Some(largest)) = (points.first(), points.last()) else { return Svg::chart(0.0) };
    let log = |error: f64| error.max(LEAST_ERROR).log10();
    let logs = || points.iter().map(|point| log(point.error.mean));
    let (low, high) = (logs().fold(f64::MAX, f64::min).floor(), logs().fold(f64::MIN, f64::max).floor() + 1.0);
    let y_of = |error: f64| BOTTOM - (log(error).clamp(low, high) - low) / (high - low) * (BOTTOM - TOP);
    let left = LETTER * (2.0 - low).max(high + 1.0) + 8.0;
    let (least, range) = (smallest.bytes as f64, (largest.bytes - smallest.bytes) as f64);
    let x_of = |bytes: f64| {
        left + INSET + if range > 0.0 { (bytes - least) / range } else { 0.5 } * (WIDTH - left - 2.0 * INSET)
    };

    let mut plot = Svg::group("scatter");
    plot.add(Svg::text("tick", (0.0, LINE / 2.0), format!("{error_name} (lower is better), by size")));
    let steps: &[f64] = if high - low > 3.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    for power in low as i32..=high as i32 {
        for tick in steps.iter().map(|step| step * 10f64.powi(power)).filter(|&tick| log(tick) < high + 0.01) {
            let decimals = (-power).max(0) as usize;
            plot.add_level(left, y_of(tick), &format!("{tick:.decimals$}"));
        }
    }
    let shares: &[f64] = if range > 0.0 { &[0.0, 0.5, 1.0] } else { &[0.0] };
    for bytes in shares.iter().map(|share| least + share * range) {
        plot.add(Svg::text("tick middle", (x_of(bytes), BOTTOM + LINE), size(bytes as u64)));
    }

    let places = Vec::from_iter(points.iter().map(|point| (x_of(point.bytes as f64), y_of(point.error.mean))));
    for (Point { name, error, .. }, &(x, y)) in points.iter().zip(&places) {
        let (top, bottom) = (y_of(error.mean + error.standard_error), y_of(error.mean - error.standard_error));
        let mut point = Svg::group("");
        point.add(Svg::title(name));
        point.add(Svg::path("error", format!("M{x:.1} {top:.1}V{bottom:.1}")));
        point.add(Svg::dot((x, y), 4.5));
        plot.add(point);
    }

    let (within, mut bottom) =
        (Area { left, top: LINE, right: WIDTH, bottom: BOTTOM + LINE / 2.0 }, BOTTOM + 2.0 * LINE);
    let names = Vec::from_iter(points.iter().map(|point| point.name.as_str()));
    let labels = labels::names(&names, &places, within).unwrap_or_else(|| {
        bottom = add_key(&mut plot, &points, bottom);
        labels::numbers(&places, within)
    });
    labels.into_iter().for_each(|Label { text, place }| plot.add(Svg::text("", place, text)));
    let mut svg = Svg::chart(bottom);
    svg.add(plot);
    svg
}

/// From `top` on. Returns where it ends.
fn add_key(plot: &mut Svg, points: &[Point], mut top: f64) -> f64 {
    let indent = 4.0 * LETTER;
    for (number, Point { name, bytes, .. }) in (1..).zip(points) {
        plot.add(Svg::text("end", (indent - LETTER, top + LINE / 2.0), number));
        for line in textwrap::wrap(&format!("{name}, {}", size(*bytes)), ((WIDTH - indent) / LETTER) as usize) {
            plot.add(Svg::text("", (indent, top + LINE / 2.0), line));
            top += LINE;
        }
    }
    top
}
