//! Columns that line up.

use std::fmt::{self, Display};

/// Each column is as wide as its widest cell, and no line ends in a space.
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl Display>) -> Table {
        let mut table = Table { rows: Vec::new() };
        table.row(header);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Display>) {
        self.rows.push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }

    /// Drops the columns with these headers, unless they are `wanted`.
    pub fn keep_if(mut self, wanted: bool, headers: &[&str]) -> Table {
        while let Some(column) = self.rows[0].iter().position(|header| !wanted && headers.contains(&header.as_str())) {
            self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
        }
        self
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width =
            |column| self.rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max();
        let widths: Vec<usize> = (0..).map_while(width).collect();
        for row in &self.rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                line.extend([cell, &" ".repeat(width - cell.chars().count() + 2)].map(String::as_str));
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pads_by_characters() {
        let mut table = Table::new(["GROUP", "LAG"]);
        table.row(["größer", "1"]);
        table.row(["g", ""]);
        assert_eq!(table.to_string(), "GROUP   LAG\ngrößer  1\ng\n");
    }
}
