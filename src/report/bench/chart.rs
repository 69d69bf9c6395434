//! Bar and line charts as inline SVG. Their colours come from the page's style sheet.

use std::fmt::Write;

use super::sheet::figure;
use crate::report::page::escape;
use crate::text::distinct;

pub const COLOURS: usize = 8;
const WIDTH: f64 = 520.0;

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

/// Horizontal bars, in a labelled group for each name.
pub fn bars(groups: &[(String, Vec<Bar>)]) -> String {
    const LEFT: f64 = 122.0;
    const PLOT: f64 = WIDTH - LEFT - 84.0;
    const PITCH: f64 = 14.0;
    const GAP: f64 = 6.0;
    let axis =
        Axis::reaching(groups.iter().flat_map(|(_, bars)| bars).map(|bar| bar.value.max(bar.ceiling.unwrap_or(0.0))));
    let bottom: f64 = groups.iter().map(|(_, bars)| bars.len() as f64 * PITCH + GAP).sum();

    let mut svg = open(bottom + 20.0);
    for (share, label) in axis.ticks() {
        let x = LEFT + share * PLOT;
        let _ = write!(
            svg,
            r#"<path class="grid" d="M{x:.1} 0V{bottom}"/><text class="tick middle" x="{x:.1}" y="{}">{label}</text>"#,
            bottom + 10.0
        );
    }
    let mut y = GAP / 2.0;
    for (name, bars) in groups {
        let _ = write!(
            svg,
            r#"<text class="end" x="{}" y="{}">{}</text>"#,
            LEFT - 8.0,
            y + bars.len() as f64 * PITCH / 2.0,
            escape(name)
        );
        for bar in bars {
            let rectangle = |class: &str, value| {
                format!(
                    r#"<rect class="{class}" x="{LEFT}" y="{}" width="{:.1}" height="12" rx="2"/>"#,
                    y + 1.0,
                    axis.share(value) * PLOT
                )
            };
            svg.extend(bar.ceiling.map(|ceiling| rectangle("track", ceiling)));
            svg += &rectangle(&format!("s{}", bar.series % COLOURS), bar.value);
            let middle = y + PITCH / 2.0;
            let end = |sign: f64| {
                LEFT + axis.share(bar.value * (1.0 + sign * bar.spread_percent / 100.0)).clamp(0.0, 1.0) * PLOT
            };
            let _ = write!(
                svg,
                r#"<path class="error" d="M{:.1} {}v6m0-3H{:.1}m0-3v6"/>"#,
                end(-1.0),
                middle - 3.0,
                end(1.0)
            );
            let _ = write!(svg, r#"<text class="end" x="{}" y="{middle}">{}</text>"#, WIDTH - 40.0, figure(bar.value));
            svg.extend(bar.ceiling.map(|ceiling| {
                format!(r#"<text class="tick end" x="{WIDTH}" y="{middle}">{:.0}%</text>"#, 100.0 * bar.value / ceiling)
            }));
            y += PITCH;
        }
        y += GAP;
    }
    svg + "</svg>"
}

/// A line through each list of points.
pub fn lines(lines: &[Vec<(f64, f64)>], x_name: &str) -> String {
    const LEFT: f64 = 48.0;
    const TOP: f64 = 10.0;
    const BOTTOM: f64 = 300.0;
    let points = || lines.iter().flatten();
    let axis = Axis::reaching(points().map(|point| point.1));
    let (least, greatest) =
        points().fold((f64::MAX, f64::MIN), |(least, greatest), point| (least.min(point.0), greatest.max(point.0)));
    let x_of = |value: f64| LEFT + 12.0 + (value - least) / (greatest - least).max(1.0) * (WIDTH - LEFT - 24.0);
    let y_of = |share: f64| BOTTOM - share * (BOTTOM - TOP);

    let mut svg = open(BOTTOM + 40.0);
    for (share, label) in axis.ticks() {
        let y = y_of(share);
        let _ = write!(
            svg,
            r#"<path class="grid" d="M{LEFT} {y:.1}H{WIDTH}"/><text class="tick end" x="{}" y="{y:.1}">{label}</text>"#,
            LEFT - 8.0
        );
    }
    for x in distinct(points().map(|point| point.0 as u64)) {
        let _ = write!(svg, r#"<text class="tick middle" x="{:.1}" y="{}">{x}</text>"#, x_of(x as f64), BOTTOM + 12.0);
    }
    let _ =
        write!(svg, r#"<text class="tick middle" x="{}" y="{}">{x_name}</text>"#, (LEFT + WIDTH) / 2.0, BOTTOM + 30.0);
    for (index, line) in lines.iter().enumerate() {
        let places: Vec<_> = line.iter().map(|&(x, y)| (x_of(x), y_of(axis.share(y)))).collect();
        let path: Vec<_> = places.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        let dashed = if index / COLOURS % 2 == 1 { " dashed" } else { "" };
        let _ = write!(svg, r#"<g class="s{}{dashed}"><polyline points="{}"/>"#, index % COLOURS, path.join(" "));
        svg.extend(places.iter().map(|(x, y)| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3"/>"#)));
        svg += "</g>";
    }
    svg + "</svg>"
}

fn open(height: f64) -> String {
    format!(r#"<svg viewBox="0 0 {WIDTH} {height}" role="img">"#)
}
