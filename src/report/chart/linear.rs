//! Bar and line charts, on axes that start at zero.

use super::svg::{Svg, WIDTH, series_class};
use crate::base::text::distinct;

pub struct Bar {
    pub series: usize,
    pub value: f64,
    pub spread_percent: f64,
    pub ceiling: Option<f64>,
}

/// From zero to a round number, in round steps.
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    fn reaching(values: impl Iterator<Item = f64>) -> Self {
        let largest = values.fold(1e-9, f64::max);
        let power = 10f64.powf((largest / 7.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|factor| factor * power)
            .into_iter()
            .find(|step| largest / step <= 7.0)
            .unwrap_or(10.0 * power);
        Self { step, steps: ((largest / step).ceil() as u32).clamp(1, 7) }
    }

    fn share(&self, value: f64) -> f64 {
        value / (self.step * f64::from(self.steps))
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10().floor()).max(0.0) as usize;
        (0..=self.steps).map(move |index| {
            (f64::from(index) / f64::from(self.steps), format!("{:.decimals$}", self.step * f64::from(index)))
        })
    }
}

/// Horizontal bars, in a labelled group for each name. `describe` words a value.
pub fn bars(groups: &[(String, Vec<Bar>)], describe: fn(f64) -> String) -> Svg {
    const LEFT: f64 = 122.0;
    const PLOT: f64 = WIDTH - LEFT - 84.0;
    const PITCH: f64 = 14.0;
    const GAP: f64 = 6.0;
    let axis =
        Axis::reaching(groups.iter().flat_map(|(_, bars)| bars).map(|bar| bar.value.max(bar.ceiling.unwrap_or(0.0))));
    let bottom: f64 = groups.iter().map(|(_, bars)| bars.len() as f64 * PITCH + GAP).sum();

    let mut svg = Svg::chart(bottom + 20.0);
    for (share, label) in axis.ticks() {
        let x = LEFT + share * PLOT;
        svg.add(Svg::path("grid", format!("M{x:.1} 0V{bottom}")));
        svg.add(Svg::text("tick middle", (x, bottom + 10.0), label));
    }
    let mut y = GAP / 2.0;
    for (name, bars) in groups {
        svg.add(Svg::text("end", (LEFT - 8.0, y + bars.len() as f64 * PITCH / 2.0), name));
        for bar in bars {
            let (corner, middle) = ((LEFT, y + 1.0), y + PITCH / 2.0);
            if let Some(ceiling) = bar.ceiling {
                svg.add(Svg::bar("track", corner, axis.share(ceiling) * PLOT));
                svg.add(Svg::text("tick end", (WIDTH, middle), format!("{:.0}%", 100.0 * bar.value / ceiling)));
            }
            svg.add(Svg::bar(&series_class(bar.series), corner, axis.share(bar.value) * PLOT));
            let end = |sign: f64| {
                LEFT + axis.share(bar.value * (1.0 + sign * bar.spread_percent / 100.0)).clamp(0.0, 1.0) * PLOT
            };
            svg.add(Svg::path("error", format!("M{:.1} {}v6m0-3H{:.1}m0-3v6", end(-1.0), middle - 3.0, end(1.0))));
            svg.add(Svg::text("end", (WIDTH - 40.0, middle), describe(bar.value)));
            y += PITCH;
        }
        y += GAP;
    }
    svg
}

/// A line through each list of points.
pub fn lines(lines: &[Vec<(f64, f64)>], x_name: &str) -> Svg {
    const LEFT: f64 = 48.0;
    const TOP: f64 = 10.0;
    const BOTTOM: f64 = 300.0;
    let points = || lines.iter().flatten();
    let axis = Axis::reaching(points().map(|point| point.1));
    let (least, greatest) =
        points().fold((f64::MAX, f64::MIN), |(least, greatest), point| (least.min(point.0), greatest.max(point.0)));
    let x_of = |value: f64| LEFT + 12.0 + (value - least) / (greatest - least).max(1.0) * (WIDTH - LEFT - 24.0);
    let y_of = |share: f64| BOTTOM - share * (BOTTOM - TOP);

    let mut svg = Svg::chart(BOTTOM + 40.0);
    for (share, label) in axis.ticks() {
        svg.add_level(LEFT, y_of(share), &label);
    }
    for x in distinct(points().map(|point| point.0 as u64)) {
        svg.add(Svg::text("tick middle", (x_of(x as f64), BOTTOM + 12.0), x));
    }
    svg.add(Svg::text("tick middle", ((LEFT + WIDTH) / 2.0, BOTTOM + 30.0), x_name));
    for (index, line) in lines.iter().enumerate() {
        let places: Vec<_> = line.iter().map(|&(x, y)| (x_of(x), y_of(axis.share(y)))).collect();
        let mut series = Svg::group(&series_class(index));
        series.add(Svg::line_through(&places));
        places.into_iter().for_each(|place| series.add(Svg::dot(place, 3.0)));
        svg.add(series);
    }
    svg
}
