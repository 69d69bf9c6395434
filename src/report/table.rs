//! The one look of every terminal table.

use comfy_table::{Attribute, Cell, CellAlignment, presets};

/// Aligned columns with no borders. A heading that starts with `>` aligns its column right.
pub struct Table(comfy_table::Table);

impl Table {
    pub fn new(headings: &[impl AsRef<str>], colour: bool) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).force_no_tty();
        if colour {
            table.enforce_styling();
        }
        let cell = |heading: &str| Cell::new(heading.trim_start_matches('>')).add_attribute(Attribute::Bold);
        table.set_header(headings.iter().map(|heading| cell(heading.as_ref())));
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((2, 0));
            if heading.as_ref().starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        self.0.add_row(cells.into_iter().map(Into::into).collect::<Vec<Cell>>());
    }

    pub fn render(&self) -> String {
        self.0.trim_fmt() + "\n"
    }
}

/// A relative error, to three significant digits.
pub fn relative_error(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..1e-4 => format!("{value:.2e}"),
        _ => format!("{value:.*}", (2.0 - value.log10().floor()).max(0.0) as usize),
    }
}
