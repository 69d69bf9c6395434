//! Naming the points of a plot so that no name can be taken for another point's.

use textwrap::core::display_width;

/// Room for a letter of a wide font, and for a line.
pub const LETTER: f64 = 12.0;
pub const LINE: f64 = 22.0;
/// From a point's middle to its label.
const GAP: f64 = 9.0;
const MOST_LETTERS: usize = 14;

pub type Place = (f64, f64);

/// Its left end, at the height of its middle.
pub struct Label {
    pub text: String,
    pub place: Place,
}

#[derive(Clone, Copy)]
pub struct Area {
    pub left: f64,
    pub top: f64,
    pub right: f64,
    pub bottom: f64,
}

/// The names without the words that all of them start with, each beside its point. None if they do not all fit so.
pub fn names(names: &[&str], points: &[Place], within: Area) -> Option<Vec<Label>> {
    let mut word_ends = names.first()?.match_indices(['-', '/']).map(|(at, _)| at + 1);
    let shared =
        word_ends.rfind(|&end| names.iter().all(|name| name.len() > end && name.starts_with(&names[0][..end])));
    let texts = Vec::from_iter(names.iter().map(|name| name[shared.unwrap_or(0)..].to_owned()));
    let is_short = texts.iter().all(|text| display_width(text) <= MOST_LETTERS);
    let is_apart = (0..points.len()).all(|one| points[..one].iter().all(|other| distance(points[one], *other) > LINE));
    let labels = place_all(texts.into_iter().zip(points.iter().copied()), points, within);
    (is_short && is_apart && labels.len() == names.len()).then_some(labels)
}

/// Each point's number, from 1. Points that lie together share a label, and one that finds no room is left out.
pub fn numbers(points: &[Place], within: Area) -> Vec<Label> {
    let mut groups = Vec::<(String, Place)>::new();
    for (number, &point) in (1..).zip(points) {
        match groups.iter_mut().find(|(_, first)| distance(*first, point) <= LINE) {
            Some((text, _)) => *text += &format!(",{number}"),
            None => groups.push((format!("{number}"), point)),
        }
    }
    let firsts = Vec::from_iter(groups.iter().map(|(_, first)| *first));
    place_all(groups.into_iter(), &firsts, within)
}

/// A label must be nearer to its own point than to any other.
fn place_all(texts: impl Iterator<Item = (String, Place)>, points: &[Place], within: Area) -> Vec<Label> {
    let (mut labels, mut taken) = (Vec::new(), Vec::<Area>::new());
    for (text, own @ (x, y)) in texts {
        let width = LETTER * display_width(&text) as f64;
        let (right, left, middle, step) = (x + GAP, x - GAP - width, x - width / 2.0, GAP + LINE / 2.0);
        let corners = [
            (right, y),
            (right, y - step),
            (left, y),
            (left, y + step),
            (middle, y - step),
            (middle, y + step),
            (right, y + step),
            (left, y - step),
        ];
        let area = |(left, y): Place| Area { left, top: y - LINE / 2.0, right: left + width, bottom: y + LINE / 2.0 };
        let is_free = |area: Area| {
            let is_clear = |point: &Place| *point == own || area.distance_to(*point) > 1.5 * area.distance_to(own);
            within.holds(area) && points.iter().all(is_clear) && taken.iter().all(|other| !other.overlaps(area))
        };
        if let Some(place) = corners.into_iter().find(|&corner| is_free(area(corner))) {
            taken.push(area(place));
            labels.push(Label { text, place });
        }
    }
    labels
}

fn distance(one: Place, other: Place) -> f64 {
    (one.0 - other.0).hypot(one.1 - other.1)
}

impl Area {
    fn holds(self, other: Self) -> bool {
        self.left <= other.left && other.right <= self.right && self.top <= other.top && other.bottom <= self.bottom
    }

    fn overlaps(self, other: Self) -> bool {
        self.left < other.right && other.left < self.right && self.top < other.bottom && other.top < self.bottom
    }

    fn distance_to(self, point @ (x, y): Place) -> f64 {
        distance(point, (x.clamp(self.left, self.right), y.clamp(self.top, self.bottom)))
    }
}
