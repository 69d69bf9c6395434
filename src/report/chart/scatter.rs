//! Divergence against size. Divergences span decades, so their axis is logarithmic.

use super::svg::{Svg, WIDTH};
use crate::base::text::size;
use crate::forward::Estimate;

const LEFT: f64 = 56.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 320.0;
/// Room to the right of the largest file for its label, and the height of a label.
const LABEL_WIDTH: f64 = 84.0;
const LABEL_HEIGHT: f64 = 13.0;
const LABEL_LETTERS: usize = 12;
/// A smaller divergence is rounding noise, and is drawn here.
const LEAST_KLD: f64 = 1e-6;

pub struct Point {
    pub name: String,
    pub bytes: u64,
    pub kld: Estimate,
}

pub fn scatter(mut points: Vec<Point>) -> Svg {
    points.retain(|point| point.kld.mean.is_finite());
    points.sort_by(|a, b| b.kld.mean.total_cmp(&a.kld.mean));
    let (Some(worst), Some(best)) = (points.first(), points.last()) else { return Svg::chart(0.0) };
    let log = |kld: f64| kld.max(LEAST_KLD).log10();
    let (low, high) = (log(best.kld.mean).floor(), log(worst.kld.mean).floor() + 1.0);
    let y_of = |kld: f64| BOTTOM - (log(kld).clamp(low, high) - low) / (high - low) * (BOTTOM - TOP);
    let sizes = || points.iter().map(|point| point.bytes as f64);
    let (least, most) = (0.97 * sizes().fold(f64::MAX, f64::min), 1.01 * sizes().fold(1.0, f64::max));
    let x_of = |bytes: f64| LEFT + (bytes - least) / (most - least) * (WIDTH - LEFT - LABEL_WIDTH);

    let mut svg = Svg::chart(BOTTOM + 24.0);
    let steps: &[f64] = if high - low > 3.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    for power in low as i32..=high as i32 {
        for tick in steps.iter().map(|step| step * 10f64.powi(power)).filter(|&tick| log(tick) < high + 0.01) {
            let decimals = (-power).max(0) as usize;
            svg.add_level(LEFT, y_of(tick), &format!("{tick:.decimals$}"));
        }
    }
    for bytes in (0..=4).map(|step| least + (most - least) * f64::from(step) / 4.0) {
        svg.add(Svg::text("tick middle", (x_of(bytes), BOTTOM + 14.0), size(bytes as u64)));
    }

    let mut placed: Vec<(f64, f64)> = Vec::new();
    for (Point { name, bytes, kld }, label) in points.iter().zip(labels(&points)) {
        let (x, y) = (x_of(*bytes as f64), y_of(kld.mean));
        let near = placed.iter().filter(|(other, _)| (other - x).abs() < LABEL_WIDTH);
        let label_y = near.fold(y, |y, (_, above)| y.max(above + LABEL_HEIGHT));
        placed.push((x, label_y));
        let (top, bottom) = (y_of(kld.mean + kld.standard_error), y_of(kld.mean - kld.standard_error));
        let mut point = Svg::group("");
        point.add(Svg::title(name));
        point.add(Svg::path("error", format!("M{x:.1} {top:.1}V{bottom:.1}")));
        point.add(Svg::dot((x, y), 3.5));
        point.add(Svg::text("", (x + 7.0, label_y), label));
        svg.add(point);
    }
    svg
}

/// The names without the words that all of them start with, and at most their last letters.
fn labels(points: &[Point]) -> impl Iterator<Item = &str> {
    let first = &points[0].name;
    let mut word_ends = first.match_indices('-').map(|(at, _)| at + 1);
    let shared = word_ends.rfind(|&end| points.iter().all(|point| point.name.starts_with(&first[..end]))).unwrap_or(0);
    points.iter().map(move |point| {
        let label = point.name[shared..].trim_end_matches(".gguf");
        &label[label.char_indices().rev().nth(LABEL_LETTERS - 1).map_or(0, |(at, _)| at)..]
    })
}
