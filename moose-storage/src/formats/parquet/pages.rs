//! Reading a column's pages. The Parquet library allocates whatever a page's header claims, and
//! would abort where that fails, so each claim is checked first.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::external;
use crate::alloc;
use crate::source::Region;

pub(super) fn reader(file: &Region, group: &RowGroupMetaData, leaf: usize) -> Result<ColumnReader> {
    let (chunk, headers) = (group.column(leaf), Arc::new(Headers(file.clone())));
    let pages = SerializedPageReader::new(headers, chunk, group.num_rows() as usize, None)?;
    Ok(get_column_reader(chunk.column_descr_ptr(), Box::new(Pages(pages))))
}

/// A file as the page reader sees it, which calls `get_read` at the start of each page's header.
struct Headers(Region);

impl Length for Headers {
    fn len(&self) -> u64 {
        self.0.len()
    }
}

impl ChunkReader for Headers {
    type T = std::io::Chain<std::io::Cursor<Vec<u8>>, <Region as ChunkReader>::T>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let (mut rest, mut first) = (self.0.get_read(start)?, Vec::new());
        rest.by_ref().take(8).read_to_end(&mut first)?;
        alloc::check_room(unpacked_len(&first).unwrap_or(0)).map_err(external)?;
        Ok(std::io::Cursor::new(first).chain(rest))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes> {
        self.0.get_bytes(start, len)
    }
}

/// A header starts with the page's kind and then its unpacked length. In Thrift's compact protocol
/// each is a tag and then twice the number, seven bits to a byte, with the lowest bits first.
fn unpacked_len(header: &[u8]) -> Option<usize> {
    const NEXT_FIELD_IS_I32: u8 = 0x15;
    let [NEXT_FIELD_IS_I32, _, NEXT_FIELD_IS_I32, number @ ..] = header else { return None };
    let last = number.iter().position(|byte| byte & 0x80 == 0)?;
    Some(number[..=last].iter().rfold(0, |high, byte| high << 7 | usize::from(byte & 0x7f)) / 2)
}

struct Pages(SerializedPageReader<Headers>);

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let page = self.0.get_next_page()?;
        if let Some(Page::DictionaryPage { buf, num_values, .. }) = &page {
            let count = *num_values as usize;
            if count > 8 * buf.len() {
                let cause = "it is corrupt: a dictionary has more values than bits";
                return Err(ParquetError::General(cause.into()));
            }
            alloc::check_room(count * size_of::<ByteArray>()).map_err(external)?;
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.skip_next_page()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
