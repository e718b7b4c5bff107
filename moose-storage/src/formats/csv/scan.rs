//! One pass over a table's rows, in blocks that are parsed side by side.

use std::io::Read;

use rayon::prelude::*;

use super::cell::{self, Look, Notation, Refusal};
use super::head::Head;
use super::records::{Records, count_lines};
use crate::error::{Error, Result, bail};
use crate::numbers::Number;
use crate::{Source, limits};

const BLOCK_BYTES: usize = 1 << 20;

/// A table's text, read a block at a time.
pub(super) struct Text {
    reader: Box<dyn Read + Send>,
    /// What has been read and not yet handed out.
    pub pending: Vec<u8>,
    pub ended: bool,
}

impl Text {
    /// Reads enough to judge the table's layout.
    pub fn open(source: &Source) -> Result<Text> {
        let mut text =
            Text { reader: Box::new(source.text_reader()?), pending: Vec::new(), ended: false };
        while !text.ended
            && count_lines(&text.pending) < 8
            && text.pending.len() < limits::CSV_ROW_BYTES
        {
            text.read_more()?;
        }
        if text.pending.iter().take(4096).any(|&byte| byte == 0) {
            bail!("it is not text: if it is a workbook or an archive, export the table as CSV");
        }
        Ok(text)
    }

    fn read_more(&mut self) -> Result<()> {
        let wanted = BLOCK_BYTES.max(self.pending.len());
        self.ended =
            self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.pending)? < wanted;
        Ok(())
    }

    /// The next whole rows, which start on `line`.
    fn block(&mut self, delimiter: u8, line: usize) -> Result<Vec<u8>> {
        while !self.ended {
            let len =
                Records { rest: &self.pending, line, delimiter, complete: false }.whole_rows()?;
            if len > 0 {
                let mut rest = Vec::with_capacity(self.pending.len() - len + BLOCK_BYTES + 64);
                rest.extend(self.pending.drain(len..));
                return Ok(std::mem::replace(&mut self.pending, rest));
            }
            if self.pending.len() >= limits::CSV_ROW_BYTES {
                let limit = limits::CSV_ROW_BYTES >> 20;
                bail!(
                    "line {line}: a quote is never closed, or the row passes the limit of {limit} MiB"
                );
            }
            self.read_more()?;
        }
        Ok(std::mem::take(&mut self.pending))
    }
}

/// Collects what it needs from some rows.
pub(super) trait Sink: Send + Sized {
    fn row(&mut self, row: &Row) -> Result<(), Stop>;
    /// Takes in the rows that follow its own.
    fn append(&mut self, later: Self) -> Result<()>;
}

/// Why a pass ends early.
pub(super) enum Stop {
    Failed(Error),
    /// A cell showed the decimal mark, so the pass starts again with it.
    Learnt(u8),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

/// What a pass found.
pub(super) struct Scanned<S> {
    pub sink: S,
    pub rows: usize,
    pub mark: Option<u8>,
    /// The line of the last row, if it calls itself a total.
    pub total_line: Option<usize>,
}

/// Passes every row of values to a sink.
pub(super) fn scan<S: Sink>(
    source: &Source,
    mut text: Text,
    head: &Head,
    new_sink: impl Fn() -> S + Sync,
) -> Result<Scanned<S>> {
    let mut notation = Notation { mark: None, usual: head.usual_mark() };
    loop {
        text.pending.drain(..head.body.0.min(text.pending.len()));
        match scan_with(text, head, notation, &new_sink) {
            Ok(scanned) => return Ok(scanned),
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Learnt(mark)) => notation.mark = Some(mark),
        }
        text = Text::open(source)?;
    }
}

fn scan_with<S: Sink>(
    mut text: Text,
    head: &Head,
    notation: Notation,
    new_sink: &(impl Fn() -> S + Sync),
) -> Result<Scanned<S>, Stop> {
    let empty = || Scanned { sink: new_sink(), rows: 0, mark: notation.mark, total_line: None };
    let (mut all, mut line) = (empty(), head.body.1);
    let mut next_blocks = |count: usize| {
        let mut blocks = Vec::new();
        while blocks.len() < count && !(text.ended && text.pending.is_empty()) {
            let block = text.block(head.delimiter, line)?;
            let first_line = line;
            line += count_lines(&block);
            blocks.push((first_line, block));
        }
        Ok::<_, Error>(blocks)
    };
    let parse = |(line, block): &(usize, Vec<u8>)| {
        let mut part = empty();
        part.read(
            Records { rest: block, line: *line, delimiter: head.delimiter, complete: true },
            head,
            notation,
        )?;
        Ok::<_, Stop>(part)
    };
    // The first block goes alone: most tables fit in it, and most others show their mark there.
    let mut parsed: Vec<_> = next_blocks(1)?.iter().map(parse).collect();
    while !parsed.is_empty() {
        parsed.into_iter().try_for_each(|part| all.append(part?).map_err(Stop::from))?;
        let blocks = next_blocks(4 * rayon::current_num_threads())?;
        parsed = blocks.par_iter().map(parse).collect();
    }
    Ok(all)
}

impl<S: Sink> Scanned<S> {
    fn read(&mut self, mut records: Records, head: &Head, notation: Notation) -> Result<(), Stop> {
        let mut cells = Vec::new();
        let is_empty = |it: &&[u8]| cell::content(it).is_empty();
        let needed = head.columns.last().map_or(0, |column| column.position + 1);
        while let Some(line) = records.next(&mut cells)? {
            if head.is_blank(&cells) {
                continue;
            }
            let fits = cells.len() >= needed
                && (cells.len() == needed || head.widths.contains(&cells.len()));
            if !fits || !head.margins.iter().filter_map(|&at| cells.get(at)).all(is_empty) {
                let (found, columns) = (cells.len(), head.columns.len());
                return Err(Error::new(format_args!(
                    "line {line} has {found} cells, and the table {columns} columns"
                ))
                .into());
            }
            self.sink.row(&Row { head, cells: &cells, line, notation })?;
            self.rows += 1;
            let label = cell::content(cells[head.columns[0].position]);
            let is_total = |word: &&str| label.eq_ignore_ascii_case(word.as_bytes());
            self.total_line =
                ["total", "totals", "total:", "grand total"].iter().any(is_total).then_some(line);
        }
        Ok(())
    }

    fn append(&mut self, later: Scanned<S>) -> Result<()> {
        if later.rows > 0 {
            self.total_line = later.total_line;
        }
        self.rows += later.rows;
        self.sink.append(later.sink)
    }
}

/// A row of values. Its errors say where a cell is and what is wrong, never what it holds.
pub(super) struct Row<'a> {
    head: &'a Head,
    cells: &'a [&'a [u8]],
    line: usize,
    notation: Notation,
}

impl Row<'_> {
    /// The number in a column. One that a later cell may yet settle is put down in `doubt`.
    #[inline]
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
                match cell::look(self.cells[self.head.columns[column].position]) {
                    Look::Empty => "is empty",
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

    pub fn text(&self, column: usize) -> Result<String> {
        let cell = self.cells[self.head.columns[column].position];
        match cell::look(cell) {
            Look::Empty => Err(self.fault(column, "is empty")),
            Look::Number => {
                let first = self.head.first_line;
                Err(self.fault(column, &format!("is a number, but on line {first} it is text")))
            }
            _ => cell::text(cell)
                .map_err(|_| self.fault(column, "is not UTF-8: save the file as CSV UTF-8")),
        }
    }

    fn fault(&self, column: usize, cause: &str) -> Error {
        Error::new(format_args!(
            "line {}: the cell in column {:?} {cause}",
            self.line, self.head.names[column]
        ))
    }
}
