//! Reading the cells of one row.

use super::cell::{self, Look, Notation, Refusal};
use super::decimal;
use super::head::Head;
use super::scan::Stop;
use crate::error::{Error, Result};
use crate::numbers::{Number, ReadAs};

pub(super) const NOT_UTF8: &str = "is not UTF-8: save the file as \"CSV UTF-8\"";

/// A row of values. Its errors say where a cell is and what is wrong, never what it holds.
pub(super) struct Row<'a> {
    pub head: &'a Head,
    /// The text that the cells are parts of.
    pub block: &'a [u8],
    pub cells: &'a [&'a [u8]],
    pub line: usize,
    pub notation: Notation,
}

impl Row<'_> {
    /// The number at a position in the row, if it is of the commonest kind.
    #[inline(always)]
    pub fn common_number(&self, position: usize) -> Option<Number> {
        let cell = self.cells[position];
        let cell = if let [b'"', inside @ .., b'"'] = cell { inside } else { cell };
        let end = cell.as_ptr_range().end.addr() - self.block.as_ptr().addr();
        decimal::parse(&self.block[..end], cell.len(), self.notation.mark)
            .or_else(|| cell::boolean(cell))
    }

    /// The number in a column. One that a later cell may yet settle is put down in `doubt`.
    pub fn number(&self, column: usize, doubt: &mut Option<Error>) -> Result<Number, Stop> {
        let cell = self.cells[self.head.columns[column].position];
        self.notation
            .number(cell::content(cell))
            .or_else(|refusal| self.refused(column, refusal, doubt))
    }

    #[cold]
    fn refused(
        &self,
        column: usize,
        refusal: Refusal,
        doubt: &mut Option<Error>,
    ) -> Result<Number, Stop> {
        const AMBIGUOUS: &str =
            "may have decimals or thousands: save the numbers without thousands separators";
        let cause = match (refusal, self.notation.mark) {
            (Refusal::Shows(mark), None) => return Err(Stop::Learnt(mark)),
            (Refusal::Shows(_), Some(_)) => "has another decimal mark than other cells",
            (Refusal::Ambiguous, Some(_)) => AMBIGUOUS,
            (Refusal::Ambiguous, None) => {
                doubt.get_or_insert_with(|| self.fault(column, AMBIGUOUS));
                return Ok(Number::Int(0));
            }
            (Refusal::NotANumber, _) => {
                let cell = self.cells[self.head.columns[column].position];
                match cell::look(cell) {
                    _ if str::from_utf8(cell).is_err() => NOT_UTF8,
                    // Between spaces, an empty cell is more likely padding.
                    Look::Empty if self.head.delimiter == b' ' => "is empty",
                    // pandas writes NaN as an empty cell.
                    Look::Empty => return Ok(Number::Float(f64::NAN)),
                    Look::Missing => "marks a missing value: fill it in, or write nan",
                    Look::Text => "is text, among numbers",
                    _ => {
                        "is not a plain number: dates, units, currency and percent signs are not read"
                    }
                }
            }
        };
        Err(self.fault(column, cause).into())
    }

    /// The text in a column. A number is text only if the load `is_declared` to be.
    pub fn text(&self, column: usize, is_declared: bool) -> Result<String> {
        let cell = self.cells[self.head.columns[column].position];
        match cell::look(cell) {
            Look::Empty => Err(self.fault(column, "is empty")),
            Look::Number if !is_declared => {
                let first = self.head.first_line;
                Err(self.fault(column, &format!("is a number, but on line {first} it is text")))
            }
            _ => cell::text(cell).map_err(|_| self.fault(column, NOT_UTF8)),
        }
    }

    #[cold]
    pub fn misfit(&self, column: usize, read_as: ReadAs) -> Error {
        match cell::look(self.cells[self.head.columns[column].position]) {
            Look::Empty => {
                self.fault(column, "is empty, and only floats have a NaN to stand for that")
            }
            _ => self.fault(column, &read_as.misfit()),
        }
    }

    fn fault(&self, column: usize, cause: &str) -> Error {
        Error::new(format_args!(
            "line {}: the cell in column {:?} {cause}",
            self.line, self.head.names[column]
        ))
    }
}
