//! A column that a load has picked, which the file either stores or describes.

use moose_core::DType;
use parquet::column::reader::ColumnReader;
use parquet::file::metadata::RowGroupMetaData;

use super::column::{Meaning, Value};
use super::pandas::RangeIndex;
use super::{failed, pages};
use crate::error::{Error, Result};
use crate::numbers::Number;
use crate::source::Region;

pub(super) struct Picked<'a> {
    pub name: &'a str,
    pub dtype: DType,
    pub values: Values<'a>,
}

/// Where a column's values are.
pub(super) enum Values<'a> {
    Stored { leaf: usize, meaning: Meaning },
    Range(&'a RangeIndex),
}

/// Reads a column within one group of rows.
pub(super) enum Reader<'a> {
    Stored(Box<ColumnReader>, Meaning),
    Range(&'a RangeIndex),
}

impl Values<'_> {
    pub fn reader(&self, region: &Region, group: &RowGroupMetaData) -> Result<Reader<'_>> {
        Ok(match *self {
            Values::Stored { leaf, meaning } => {
                let pages = pages::reader(region, group, leaf).map_err(failed)?;
                Reader::Stored(Box::new(pages), meaning)
            }
            Values::Range(range) => Reader::Range(range),
        })
    }
}

impl Reader<'_> {
    /// As [`Meaning::read`].
    pub fn read(
        &mut self,
        (first_row, count): (usize, usize),
        misfit: &str,
        mut take: impl FnMut(usize, Value) -> Option<()>,
    ) -> Result<()> {
        match self {
            Reader::Stored(pages, meaning) => meaning.read(pages, (first_row, count), misfit, take),
            Reader::Range(range) => (0..count).try_for_each(|at| {
                let row = first_row + at;
                take(at, Value::Number(Number::Int(range.label(row)))).ok_or_else(|| {
                    Error::new(format_args!("the value in row {} {misfit}", row + 1))
                })
            }),
        }
    }
}
