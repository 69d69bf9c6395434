//! Factors for a tensor's rows and columns.

/// An empty list stands for ones.
#[derive(Debug, Default, PartialEq)]
pub struct Scaling {
    pub rows: Vec<f32>,
    /// One row's worth, or several, each for an equal share of the rows.
    pub columns: Vec<f32>,
}

impl Scaling {
    /// Gives `out` the factor of each weight from `first` on, for a tensor of `rows` rows of `row_length`.
    pub fn factors(&self, (row_length, rows): (u64, u64), mut first: u64, mut out: &mut [f32]) {
        let sets = self.columns.len() as u64 / row_length;
        while !out.is_empty() {
            let (row, column) = (first / row_length, first % row_length);
            let (part, rest) = out.split_at_mut(out.len().min((row_length - column) as usize));
            let of_row = self.rows.get(row as usize).copied().unwrap_or(1.0);
            if let Some(rows_per_set) = rows.checked_div(sets) {
                let columns = &self.columns[(row / rows_per_set * row_length + column) as usize..];
                part.iter_mut().zip(columns).for_each(|(factor, of_column)| *factor = of_row * of_column);
            } else {
                part.fill(of_row);
            }
            (first, out) = (first + part.len() as u64, rest);
        }
    }
}
