//! A chart with all that a page would put around it.

use super::svg::{Svg, WIDTH, series_class};

const MARGIN: f64 = 20.0;
const LINE: f64 = 17.0;
const TITLE_LINE: f64 = 22.0;
/// So many fit a line in a wide font.
const LETTERS: usize = 72;
const TITLE_LETTERS: usize = 48;

pub struct Caption<'a> {
    pub title: &'a str,
    pub note: &'a str,
    pub legend: &'a [String],
    /// What was measured, where and when.
    pub source: &'a [String],
}

/// Also returns its width and height.
pub fn captioned(chart: Svg, caption: &Caption<'_>) -> (Svg, [f64; 2]) {
    let mut layout = Layout { all: Svg::group(""), y: MARGIN };
    layout.write("title", caption.title, 0.0);
    layout.write("tick", caption.note, 0.0);
    layout.y += 6.0;
    for (index, name) in caption.legend.iter().enumerate() {
        let (mut key, middle) = (Svg::group(&series_class(index)), layout.y + LINE / 2.0);
        key.add(Svg::line_through(&[(MARGIN, middle), (MARGIN + 16.0, middle)]));
        layout.all.add(key);
        layout.write("", name, 22.0);
    }
    let top = layout.y + 6.0;
    layout.y = top + chart.height + 6.0;
    layout.all.add(chart.placed((MARGIN, top)));
    caption.source.iter().for_each(|line| layout.write("tick", line, 0.0));
    (layout.all, [WIDTH + 2.0 * MARGIN, layout.y + MARGIN])
}

/// In the first colour. Also returns its width and height.
pub fn with_margin(chart: Svg) -> (Svg, [f64; 2]) {
    let (mut all, size) = (Svg::group(&series_class(0)), [WIDTH + MARGIN, chart.height + MARGIN]);
    all.add(chart.placed((MARGIN / 2.0, MARGIN / 2.0)));
    (all, size)
}

struct Layout {
    all: Svg,
    /// Where the next line starts.
    y: f64,
}

impl Layout {
    fn write(&mut self, class: &str, text: &str, indent: f64) {
        let (letters, pitch) = if class == "title" { (TITLE_LETTERS, TITLE_LINE) } else { (LETTERS, LINE) };
        for line in textwrap::wrap(text, letters) {
            self.all.add(Svg::text(class, (MARGIN + indent, self.y + pitch / 2.0), line));
            self.y += pitch;
        }
    }
}
