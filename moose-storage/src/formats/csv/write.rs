//! Writing CSV and TSV. Columns that the file already had keep their exact text.

use std::io::{self, Write};

use indexmap::IndexMap;
use moose_core::{Tensor, with_array};

use super::head::Head;
use super::records::Records;
use super::scan::Text;
use super::{Csv, cell};
use crate::encode::{Job, Output};
use crate::error::{Result, bail};
use crate::numbers::{Number, Numeric};
use crate::{Source, table};

/// How cells are written.
#[derive(Clone, Copy)]
struct Style {
    delimiter: u8,
    mark: u8,
}

/// A file with columns to keep.
struct Old {
    text: Vec<u8>,
    head: Head,
    header_offset: usize,
    rows: usize,
    style: Style,
}

enum Column<'a> {
    /// The old file's cells at this position.
    Kept(usize),
    New(&'a str, &'a Tensor),
}

pub(in crate::formats) fn save<const DELIMITER: u8>(job: &Job, output: Output) -> Result<()> {
    let (new, rows) = table::columns_of(job)?;
    let mut columns: Vec<_> = new.iter().map(|(name, tensor)| Column::New(name, tensor)).collect();
    let Some(old) = job.open_old(|source| Old::open(source, &new))?.flatten() else {
        let style = Style { delimiter: DELIMITER, mark: b'.' };
        let mut lines = [None].into_iter().chain((0..rows).map(Some));
        return output
            .buffered(|out| Ok(lines.try_for_each(|row| style.row(&columns, &[], row, out))?));
    };

    table::check_rows(rows, old.rows)?;
    columns.retain(|column| !matches!(column, Column::New(name, _) if old.head.names.iter().any(|it| it == name)));
    let held =
        old.head.names.iter().zip(&old.head.columns).map(|(name, column)| match new.get(name) {
            Some(tensor) => Column::New(name, tensor),
            None => Column::Kept(column.position),
        });
    columns.splice(..0, held);
    output.buffered(|out| {
        let (titles, rest) = old.text.split_at(old.header_offset);
        out.write_all(titles)?;
        let mut records = Records { rest, line: 1, delimiter: old.style.delimiter, complete: true };
        let (mut cells, mut lines) = (Vec::new(), [None].into_iter().chain((0..rows).map(Some)));
        while records.next(&mut cells)?.is_some() {
            if !old.head.is_blank(&cells)
                && let Some(row) = lines.next()
            {
                old.style.row(&columns, &cells, row, out)?;
            }
        }
        Ok(())
    })
}

impl Old {
    /// `None` if the new columns replace all that it has.
    fn open(source: &Source, new: &IndexMap<String, Tensor>) -> Result<Option<Old>> {
        let start = Text::open(source)?;
        if Head::find(&start.pending, start.ended, None)?
            .names
            .iter()
            .all(|it| new.contains_key(it))
        {
            return Ok(None);
        }
        let (head, scanned) = Csv(source.clone()).survey()?;
        let Some(header_offset) = head.header_offset else {
            bail!("it has no header to add a name to")
        };
        let style =
            Style { delimiter: head.delimiter, mark: scanned.mark.unwrap_or(head.usual_mark()) };
        Ok(Some(Old { text: source.text()?, head, header_offset, rows: scanned.rows, style }))
    }
}

impl Style {
    /// Writes a row of values, or with `None` the header.
    fn row(
        self,
        columns: &[Column],
        old: &[&[u8]],
        row: Option<usize>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        for (at, column) in columns.iter().enumerate() {
            if at > 0 {
                out.write_all(&[self.delimiter])?;
            }
            match (column, row) {
                (Column::Kept(position), _) => out.write_all(old[*position]),
                (Column::New(name, _), None) => write_text(name, out),
                (Column::New(_, tensor), Some(row)) => {
                    with_array!(tensor, array => self.number(array[row].number(), out),
                        bool array => self.number(array[row].number(), out),
                        string array => write_text(&array[row], out))
                }
            }?;
        }
        out.write_all(b"\n")
    }

    /// Narrow floats are written as the float64 that equals them, which every reader takes exactly.
    fn number(self, number: Number, out: &mut impl Write) -> io::Result<()> {
        let (mut integer, mut float) = (itoa::Buffer::new(), zmij::Buffer::new());
        let text = match number {
            Number::Bool(true) => "True",
            Number::Bool(false) => "False",
            Number::Int(value) => integer.format(value),
            Number::Uint(value) => integer.format(value),
            Number::Float(value) => float.format(value),
        };
        match (self.mark, self.delimiter) {
            (b'.', _) => out.write_all(text.as_bytes()),
            (_, b',') => write!(out, "\"{}\"", text.replace('.', ",")),
            _ => out.write_all(text.replace('.', ",").as_bytes()),
        }
    }
}

/// Quotes around any delimiter keep a spreadsheet from starting a cell, or a formula, mid-text.
fn write_text(text: &str, out: &mut impl Write) -> io::Result<()> {
    let apostrophe = if cell::needs_apostrophe(text) { "'" } else { "" };
    if text.contains([',', ';', '\t', '|', '"', '\n', '\r']) || text.trim() != text {
        write!(out, "\"{apostrophe}{}\"", text.replace('"', "\"\""))
    } else {
        write!(out, "{apostrophe}{text}")
    }
}
