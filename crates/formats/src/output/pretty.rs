//! The formats for people: the Pretty family and Vertical. They show a bounded number of rows, all in one table.

use std::io::Write;

use arrow::array::ArrayRef;
use itertools::Itertools;
use pando_types::text::{Printer, Style};
use pando_types::{DataType, Field, Result, TimeZone};

use super::{Epilogue, WriteRows};
use crate::Options;
use crate::format::Grid;
use crate::options::{PRETTY_MAX_ROWS, PRETTY_ROW_NUMBERS};

pub struct Writer {
    fields: Vec<Field>,
    /// `None` for Vertical.
    grid: Option<Grid>,
    zone: TimeZone,
    max_rows: usize,
    numbered: bool,
    shown: Vec<Vec<String>>,
    total_rows: usize,
}

pub fn aligns_right(ty: &DataType) -> bool {
    (ty.is_number() || ty.is_date_or_time()) && *ty.base() != DataType::Bool
}

fn width(text: &str) -> usize {
    text.lines().map(|line| line.chars().count()).max().unwrap_or(0)
}

impl Writer {
    pub fn new(fields: Vec<Field>, grid: Option<Grid>, Options { settings, zone, .. }: &Options) -> Self {
        let (max_rows, numbered) = (settings.get(PRETTY_MAX_ROWS) as usize, settings.get(PRETTY_ROW_NUMBERS));
        Self { fields, grid, zone: *zone, max_rows, numbered, shown: Vec::new(), total_rows: 0 }
    }

    /// The text of each cell of the first `rows` rows.
    fn cells(&self, columns: &[ArrayRef], rows: usize) -> Vec<Vec<String>> {
        let printers = (self.fields.iter().zip(columns))
            .map(|(field, column)| Style::Bare.printer(&field.ty, column, self.zone, "ᴺᵁᴸᴸ".as_bytes()))
            .collect_vec();
        let cell = |print: &Printer, row| {
            let mut bytes = Vec::with_capacity(32);
            print(row, &mut bytes);
            String::from_utf8_lossy_owned(bytes)
        };
        (0..rows).map(|row| printers.iter().map(|print| cell(print, row)).collect()).collect()
    }

    fn vertical(&self, title: &str, cells: &[String], out: &mut Vec<u8>) -> Result<()> {
        writeln!(out, "{title}\n{}", "─".repeat(width(title)))?;
        let widest = self.fields.iter().map(|field| width(&field.name)).max().unwrap_or(0) + 1;
        for (field, cell) in self.fields.iter().zip(cells) {
            writeln!(out, "{:widest$} {cell}", format!("{}:", field.name))?;
        }
        Ok(())
    }

    fn table(&self, grid: Grid, rows: &[Vec<String>], out: &mut Vec<u8>) -> Result<()> {
        let names = self.fields.iter().map(|field| field.name.as_str()).collect_vec();
        let widest = |column: usize| rows.iter().map(|row| width(&row[column])).fold(width(names[column]), usize::max);
        let widths = (0..names.len()).map(widest).collect_vec();
        let margin = if self.numbered { rows.len().to_string().len() + 2 } else { 0 };
        // `frame` is the left edge, the filler, the joint between columns and the right edge.
        let mut line = |label: &str, frame: &str, cells: &[&str]| {
            let Some((left, filler, joint, right)) = frame.chars().collect_tuple() else { return writeln!(out) };
            let cell = |(column, &wide): (usize, &usize)| {
                let text = cells.get(column).unwrap_or(&"");
                let padding = filler.to_string().repeat(wide - width(text));
                let (before, after) =
                    if aligns_right(&self.fields[column].ty) { (&padding[..], "") } else { ("", &padding[..]) };
                format!("{filler}{before}{text}{after}{filler}")
            };
            let middle = widths.iter().enumerate().map(cell).join(&joint.to_string());
            match grid {
                // ClickHouse ends the header one space sooner than the rows.
                Grid::Space if cells == names => writeln!(out, "{label:>margin$}{}", &middle[..middle.len() - 1]),
                Grid::Space => writeln!(out, "{label:>margin$}{middle}"),
                _ => writeln!(out, "{label:>margin$}{left}{middle}{right}"),
            }
        };
        let (head, body): (&[(&str, &[&str])], _) = match grid {
            Grid::Full => (&[("┏━┳┓", &[]), ("┃ ┃┃", &names), ("┡━╇┩", &[])], "│ ││"),
            Grid::Compact => (&[("┌─┬┐", &names)], "│ ││"),
            Grid::Space => (&[("    ", &names), ("", &[])], "    "),
        };
        head.iter().try_for_each(|(frame, cells)| line("", frame, cells))?;
        for (row, number) in rows.iter().zip(1..) {
            if grid == Grid::Full && number > 1 {
                line("", "├─┼┤", &[])?;
            }
            for at in 0..row.iter().map(|cell| cell.lines().count()).fold(1, usize::max) {
                let label = if self.numbered && at == 0 { format!("{number}. ") } else { String::new() };
                line(&label, body, &row.iter().map(|cell| cell.lines().nth(at).unwrap_or_default()).collect_vec())?;
            }
        }
        if grid != Grid::Space {
            line("", "└─┴┘", &[])?;
        }
        Ok(())
    }
}

impl WriteRows for Writer {
    fn write(&mut self, columns: &[ArrayRef], rows: usize, _: &mut Vec<u8>) -> Result<()> {
        self.shown.extend(self.cells(columns, rows.min(self.max_rows - self.shown.len())));
        self.total_rows += rows;
        Ok(())
    }

    fn finish(&mut self, Epilogue { totals, extremes, .. }: &Epilogue, out: &mut Vec<u8>) -> Result<()> {
        match self.grid {
            _ if self.shown.is_empty() => {}
            Some(grid) => self.table(grid, &self.shown, out)?,
            None => {
                for (cells, number) in self.shown.iter().zip(1..) {
                    out.extend((number > 1).then_some(b'\n'));
                    self.vertical(&format!("Row {number}:"), cells, out)?;
                }
            }
        }
        if self.total_rows > self.shown.len() {
            writeln!(out, "\nShowed {} out of {} rows.", self.shown.len(), self.total_rows)?;
        }
        let sections = [(totals, "Totals:", &["Totals:"][..]), (extremes, "Extremes:", &["Min:", "Max:"])];
        out.extend((self.grid.is_none() && (totals.is_some() || extremes.is_some())).then_some(b'\n'));
        for (batch, title, row_titles) in sections {
            let Some(batch) = batch else { continue };
            let rows = self.cells(batch.columns(), batch.num_rows());
            if let Some(grid) = self.grid {
                writeln!(out, "\n{title}")?;
                self.table(grid, &rows, out)?;
                continue;
            }
            for (cells, title) in rows.iter().zip(row_titles) {
                out.push(b'\n');
                self.vertical(title, cells, out)?;
            }
        }
        Ok(())
    }
}
