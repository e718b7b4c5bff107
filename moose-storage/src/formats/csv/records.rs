//! Splitting text into rows of cells. Lenient readers let a stray quote swallow the rows after it,
//! so here a quote that opens a cell must close it.

use memchr::{memchr, memchr_iter, memchr2, memchr3, memrchr2};
use wide::u8x32;

use crate::error::{Result, bail};

pub(super) struct Records<'a> {
    /// What has not been read.
    pub rest: &'a [u8],
    /// The line on which `rest` starts.
    pub line: usize,
    pub delimiter: u8,
    /// Whether `rest` ends where a row ends. If not, its last row is left unread.
    pub complete: bool,
}

impl<'a> Records<'a> {
    /// Reads a row into `cells`, with their quotes and padding, and gives its line.
    pub fn next(&mut self, cells: &mut Vec<&'a [u8]>) -> Result<Option<usize>> {
        cells.clear();
        let (text, line) = (self.rest, self.line);
        let mut end = memchr3(b'\n', b'\r', b'"', text).unwrap_or(text.len());
        let mut lines = 1;
        if text.get(end) == Some(&b'"') {
            let Some(quoted_end) = self.split_quoted(cells)? else { return Ok(None) };
            end = quoted_end;
            lines +=
                memchr2(b'\n', b'\r', &text[..end]).map_or(0, |at| count_lines(&text[at..end]));
        } else {
            self.split_plain(end, cells);
        }
        // NumPy's `# ` starts a comment, and its space ends no cell.
        if self.delimiter == b' ' && cells.len() > 1 && cells[0] == b"#" {
            let first = cells.remove(1);
            cells[0] = &text[..2 + first.len()];
        }
        self.rest = match &text[end..] {
            _ if text.is_empty() => return Ok(None),
            [] | [b'\r'] if !self.complete => return Ok(None),
            [b'\r', b'\n', rest @ ..] | [_, rest @ ..] => rest,
            [] => &[],
        };
        self.line += lines;
        Ok(Some(line))
    }

    /// Splits a row with no quotes, finding the delimiters in 64 bytes at once.
    fn split_plain(&self, end: usize, cells: &mut Vec<&'a [u8]>) {
        let (text, mut start) = (self.rest, 0);
        for base in (0..end).step_by(64) {
            let mut found = match text[base..].as_chunks::<32>().0 {
                [low, high, ..] => {
                    matches(self.delimiter, low) | matches(self.delimiter, high) << 32
                }
                _ => memchr_iter(self.delimiter, &text[base..]).map(|at| 1 << at).sum(),
            };
            found &= u64::MAX >> 64usize.saturating_sub(end - base);
            while found != 0 {
                let at = base + found.trailing_zeros() as usize;
                cells.push(&text[start..at]);
                (start, found) = (at + 1, found & (found - 1));
            }
        }
        cells.push(&text[start..end]);
    }

    /// Splits a row that has a quote in it, and gives where it ends.
    fn split_quoted(&self, cells: &mut Vec<&'a [u8]>) -> Result<Option<usize>> {
        let (text, mut start) = (self.rest, 0);
        loop {
            let is_padding = |byte: &&u8| **byte == b' ' && self.delimiter != b' ';
            let mut at = start + text[start..].iter().take_while(is_padding).count();
            let is_quoted = text.get(at) == Some(&b'"');
            while text.get(at) == Some(&b'"') {
                match find_quote(&text[at + 1..]) {
                    Some(len) => at += len + 2,
                    None if self.complete => bail!("line {}: a quote is never closed", self.line),
                    None => return Ok(None),
                }
            }
            if text.get(at) == Some(&self.delimiter) {
                cells.push(&text[start..at]);
                start = at + 1;
                continue;
            }
            let end = memchr3(self.delimiter, b'\n', b'\r', &text[at..])
                .map_or(text.len(), |len| at + len);
            if is_quoted && !text[at..end].trim_ascii().is_empty() {
                bail!("line {}: a quote opens a cell and does not end it", self.line);
            }
            cells.push(&text[start..end]);
            if text.get(end) != Some(&self.delimiter) {
                return Ok(Some(end));
            }
            start = end + 1;
        }
    }

    /// How many bytes the whole rows take.
    pub fn whole_rows(mut self) -> Result<usize> {
        let text = self.rest;
        if memchr(b'"', text).is_none() {
            // A last CR may be half of a CRLF.
            let text = text.strip_suffix(b"\r").unwrap_or(text);
            return Ok(memrchr2(b'\n', b'\r', text).map_or(0, |at| at + 1));
        }
        let mut cells = Vec::new();
        while self.next(&mut cells)?.is_some() {}
        Ok(text.len() - self.rest.len())
    }
}

/// A bit for each of `bytes` that is `byte`.
#[inline(always)]
fn matches(byte: u8, bytes: &[u8; 32]) -> u64 {
    u8x32::new(*bytes).simd_eq(u8x32::splat(byte)).to_bitmask().into()
}

/// The first quote. Cells are short, so a call for each would cost more than the search.
#[inline(always)]
fn find_quote(text: &[u8]) -> Option<usize> {
    match text.first_chunk().map_or(0, |near| matches(b'"', near)) {
        0 => memchr(b'"', text),
        found => Some(found.trailing_zeros() as usize),
    }
}

/// Lines end with LF, CRLF or CR.
pub(super) fn count_lines(text: &[u8]) -> usize {
    let lone_returns = memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n'));
    memchr_iter(b'\n', text).count() + lone_returns.count()
}
