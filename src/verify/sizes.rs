//! Telling a kernel's right cases from its wrong ones by their sizes alone.

use crate::ops::Problem;

/// More would fit any set of failures.
const MOST_TERMS: usize = 2;
/// With fewer right problems, their largest size is more likely chance than a limit.
const LEAST_FOR_BOUND: usize = 4;
const LARGEST_MULTIPLE: usize = 1024;

type Test = Box<dyn Fn(&Problem) -> bool>;
type Size = fn(&Problem) -> usize;

const SIZES: [(&str, Size); 3] = [("cols", |it| it.cols), ("rows", |it| it.rows), ("tokens", |it| it.counts().batch)];

/// In a manifest's words, a simple one that holds for all the right problems and for none of the wrong.
pub fn telling_condition(right: &[Problem], wrong: &[Problem]) -> Option<String> {
    let mut terms = Vec::<(String, Test)>::new();
    for (name, size) in SIZES {
        // The least step that tells any apart comes first, since a larger one would rule out more than it must.
        for step in (1..=LARGEST_MULTIPLE.ilog2()).map(|power| 1 << power) {
            terms.push((format!("{name} % {step} == 0"), Box::new(move |problem| size(problem).is_multiple_of(step))));
        }
    }
    for (name, size) in SIZES.into_iter().filter(|_| right.len() >= LEAST_FOR_BOUND) {
        let most = right.iter().map(size).max()?;
        terms.push((format!("{name} <= {most}"), Box::new(move |problem| size(problem) <= most)));
    }
    terms.retain(|(_, holds)| right.iter().all(holds));

    let (mut left, mut chosen) = (wrong.to_vec(), Vec::new());
    while !left.is_empty() && chosen.len() < MOST_TERMS {
        let (text, holds) =
            terms.iter().min_by_key(|(_, holds)| left.iter().filter(|problem| holds(problem)).count())?;
        left.retain(holds);
        chosen.push(text.as_str());
    }
    (left.is_empty() && !right.is_empty() && !chosen.is_empty()).then(|| chosen.join(" && "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::registry;
    use crate::ops::Op;

    fn condition(right: &[(usize, usize)], wrong: &[(usize, usize)]) -> Option<String> {
        let problems = |sizes: &[(usize, usize)]| {
            Vec::from_iter(sizes.iter().map(|&(rows, cols)| Op::Matvec.problem(&registry::Q4_0, rows, cols)))
        };
        telling_condition(&problems(right), &problems(wrong))
    }

    #[test]
    fn only_failures_that_sizes_explain_get_a_condition() {
        assert_eq!(condition(&[(37, 1024), (1, 4096)], &[(37, 96), (5, 128)]).unwrap(), "cols % 256 == 0");
        assert_eq!(
            condition(&[(64, 96), (8, 4096), (2, 32), (16, 64)], &[(37, 96), (8, 14336)]).unwrap(),
            "rows % 2 == 0 && cols <= 4096"
        );
        assert_eq!(condition(&[(37, 96), (64, 1024)], &[(37, 96)]), None);
        assert_eq!(condition(&[(1, 96)], &[(37, 96)]), None);
        assert_eq!(condition(&[], &[(37, 96)]), None);
        assert_eq!(condition(&[(37, 96)], &[]), None);
    }
}
