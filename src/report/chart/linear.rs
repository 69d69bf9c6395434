//! Bar and line charts, on axes that start at zero.

use std::collections::BTreeSet;

use super::svg::{LETTER, Svg, WIDTH, series_class};

pub struct Bar {
    pub series: usize,
    pub value: f64,
    pub spread_percent: f64,
    /// How far a track behind it goes.
    pub ceiling: Option<f64>,
    /// Two short columns that follow its value. Either may be empty.
    pub notes: [String; 2],
}

/// From zero to a round number, in round steps.
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    fn reaching(values: impl Iterator<Item = f64>, most_steps: u32) -> Self {
        let most = f64::from(most_steps);
        let largest = values.fold(1e-9, f64::max);
        let power = 10f64.powf((largest / most).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|factor| factor * power)
            .into_iter()
            .find(|step| largest / step <= most)
            .unwrap_or(10.0 * power);
        Self { step, steps: ((largest / step).ceil() as u32).clamp(1, most_steps) }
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

/// Horizontal bars, in a labelled group for each name. `describe` words a value. None for one bar, which shows nothing.
pub fn bars(groups: &[(String, Vec<Bar>)], describe: fn(f64) -> String) -> Option<Svg> {
    const PITCH: f64 = 18.0;
    const GAP: f64 = 4.0;
    const MOST_LETTERS: usize = 17;
    const LEAST_WHISKER: f64 = 4.0;
    let groups = Vec::from_iter(groups.iter().filter(|(_, bars)| !bars.is_empty()));
    let all = || groups.iter().flat_map(|(_, bars)| bars);
    all().nth(1)?;
    let column =
        |letters: Option<usize>| letters.filter(|&count| count > 0).map_or(0.0, |count| LETTER * count as f64 + 12.0);
    let width_of =
        |text: &dyn Fn(&Bar) -> String| column(all().map(|bar| text(bar).chars().count().min(MOST_LETTERS)).max());
    let left = column(groups.iter().map(|(name, _)| name.chars().count().min(MOST_LETTERS)).max());
    let notes_end = [WIDTH - width_of(&|bar| bar.notes[1].clone()), WIDTH];
    let values_end = notes_end[0] - width_of(&|bar| bar.notes[0].clone());
    let plot = (values_end - width_of(&|bar| describe(bar.value)) - left).max(1.0);
    let axis =
        Axis::reaching(all().map(|bar| bar.value.max(bar.ceiling.unwrap_or(0.0))), (plot / 56.0).max(1.0) as u32);
    let bottom: f64 = groups.iter().map(|(_, bars)| bars.len() as f64 * PITCH + GAP).sum();

    let mut svg = Svg::chart(bottom + 20.0);
    for (share, label) in axis.ticks() {
        let x = left + share * plot;
        svg.add(Svg::path("grid", format!("M{x:.1} 0V{bottom}")));
        svg.add(Svg::text("tick middle", (x, bottom + 10.0), label));
    }
    let mut y = GAP / 2.0;
    for (name, bars) in &groups {
        svg.add(Svg::text("end", (left - 8.0, y + bars.len() as f64 * PITCH / 2.0), shortened(name, MOST_LETTERS)));
        for bar in bars {
            let (corner, middle) = ((left, y + 3.0), y + PITCH / 2.0);
            if let Some(ceiling) = bar.ceiling {
                svg.add(Svg::bar("track", corner, axis.share(ceiling) * plot));
            }
            for (note, end) in bar.notes.iter().zip(notes_end).filter(|(note, _)| !note.is_empty()) {
                svg.add(Svg::text("tick end", (end, middle), shortened(note, MOST_LETTERS)));
            }
            svg.add(Svg::bar(&series_class(bar.series), corner, axis.share(bar.value) * plot));
            let end = |sign: f64| {
                left + axis.share(bar.value * (1.0 + sign * bar.spread_percent / 100.0)).clamp(0.0, 1.0) * plot
            };
            if end(1.0) - end(-1.0) >= LEAST_WHISKER {
                svg.add(Svg::path("error", format!("M{:.1} {}v6m0-3H{:.1}m0-3v6", end(-1.0), middle - 3.0, end(1.0))));
            }
            svg.add(Svg::text("end", (values_end, middle), describe(bar.value)));
            y += PITCH;
        }
        y += GAP;
    }
    Some(svg)
}

fn shortened(text: &str, most: usize) -> String {
    if text.chars().count() <= most { text.into() } else { text.chars().take(most - 1).chain(['…']).collect() }
}

/// A line through each list of points. None unless one has two.
pub fn lines(lines: &[Vec<(f64, f64)>], x_name: &str) -> Option<Svg> {
    const TOP: f64 = 10.0;
    const BOTTOM: f64 = 200.0;
    const MARGIN: f64 = 32.0;
    lines.iter().find(|line| line.len() > 1)?;
    let points = || lines.iter().flatten();
    let axis = Axis::reaching(points().map(|point| point.1), 6);
    let left = axis.ticks().map(|(_, label)| LETTER * label.len() as f64 + 8.0).fold(0.0, f64::max);
    let places = BTreeSet::from_iter(points().map(|point| point.0 as u64));
    let (least, greatest) = (*places.first()? as f64, *places.last()? as f64);
    let x_of =
        |value: f64| left + 12.0 + (value - least) / (greatest - least).max(1.0) * (WIDTH - left - 12.0 - MARGIN);
    let y_of = |share: f64| BOTTOM - share * (BOTTOM - TOP);

    let mut svg = Svg::chart(BOTTOM + 44.0);
    for (share, label) in axis.ticks() {
        svg.add_level(left, y_of(share), &label);
    }
    let mut free_from = f64::MIN;
    for place in places {
        let (x, half) = (x_of(place as f64), LETTER * place.to_string().len() as f64 / 2.0);
        if x - half >= free_from {
            svg.add(Svg::text("tick middle", (x, BOTTOM + 16.0), place));
            free_from = x + half + 4.0;
        }
    }
    svg.add(Svg::text("tick middle", ((left + WIDTH) / 2.0, BOTTOM + 34.0), x_name));
    for (index, line) in lines.iter().enumerate() {
        let mut places: Vec<_> = line.iter().map(|&(x, y)| (x_of(x), y_of(axis.share(y)))).collect();
        places.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut series = Svg::group(&series_class(index));
        series.add(Svg::line_through(&places));
        places.into_iter().for_each(|place| series.add(Svg::dot(place, 3.0)));
        svg.add(series);
    }
    Some(svg)
}
