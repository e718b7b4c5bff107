//! Parquet: typed columns, in groups of rows.

mod column;
mod write;

use std::io::BufReader;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use moose_core::{DType, Tensor};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use rayon::prelude::*;

use self::column::{Meaning, Value};
pub(super) use self::write::save;
use crate::error::{Error, Result, bail};
use crate::numbers::{Numeric, with_numeric_type};
use crate::panics::guarded;
use crate::source::{Cursor, Region, unpacks_too_far};
use crate::{Context, Document, Listing, Pick, Source, TensorInfo, alloc, limits, raw, table};

/// The tile of a row-major tensor that is filled at a time, so that it stays in the cache.
const TILE: (usize, usize) = (2048, 8);

struct Parquet {
    reader: SerializedFileReader<Region>,
    region: Region,
    names: Vec<String>,
    /// For each name: its first leaf in the file's schema, and what that holds.
    columns: Vec<(usize, Result<Meaning>)>,
    group_rows: Vec<usize>,
    rows: usize,
}

impl Length for Region {
    fn len(&self) -> u64 {
        Region::len(self)
    }
}

impl ChunkReader for Region {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let rest = self.slice(start, Region::len(self).saturating_sub(start)).map_err(external)?;
        Ok(BufReader::new(rest.cursor()))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        self.slice(start, len as u64).and_then(|region| region.bytes()).map_err(external)
    }
}

fn external(error: Error) -> ParquetError {
    ParquetError::External(error.into())
}

fn failed(error: ParquetError) -> Error {
    Error::new(error)
}

pub(super) fn open(source: Source, _: &Context) -> Result<Box<dyn Document>> {
    Ok(Box::new(guarded(|| Parquet::open(&source))?))
}

impl Parquet {
    fn open(source: &Source) -> Result<Parquet> {
        let region = source.region()?;
        let reader = SerializedFileReader::new(region.clone()).map_err(|error| {
            Error::new(error).at("it is cut short, corrupt or not a Parquet file")
        })?;
        let schema = reader.metadata().file_metadata().schema_descr();
        let (mut names, mut columns) = (Vec::new(), Vec::new());
        for (leaf, column) in schema.columns().iter().enumerate() {
            if leaf == 0 || schema.get_column_root_idx(leaf) != schema.get_column_root_idx(leaf - 1)
            {
                names.push(schema.get_column_root(leaf).name().to_owned());
                columns.push((leaf, Meaning::of(column)));
            }
        }
        let groups = reader.metadata().row_groups().iter();
        let group_rows: Vec<usize> = groups.map(|group| group.num_rows() as usize).collect();
        let rows = group_rows.iter().fold(0usize, |sum, &rows| sum.saturating_add(rows));
        if i64::try_from(rows) != Ok(reader.metadata().file_metadata().num_rows()) {
            bail!("it is corrupt: its counts of rows disagree");
        }
        Ok(Parquet { reader, region, names, columns, group_rows, rows })
    }

    /// The picked columns, and the type that holds them all.
    fn select(&self, pick: Pick) -> Result<(Vec<Picked<'_>>, TensorInfo)> {
        let places = match table::wanted(pick)? {
            Some(wanted) => table::find(&self.names, &wanted)?,
            None if self.names.iter().any(|name| name.starts_with("__index_level_")) => bail!(
                "one of its columns is pandas' row index: name the others in `columns`, or save it \
                 with index=False"
            ),
            None => (0..self.names.len()).collect(),
        };
        let pick_one = |at: usize| {
            let (name, (leaf, meaning)) = (&self.names[at], &self.columns[at]);
            let meaning =
                meaning.clone().map_err(|error| error.at(format_args!("column {name:?}")))?;
            Ok(Picked { name, leaf: *leaf, meaning })
        };
        let picked = places.into_iter().map(pick_one).collect::<Result<Vec<_>>>()?;
        let dtypes = || picked.iter().map(|column| column.meaning.dtype);
        let Some(first) = dtypes().next() else { bail!("it has no columns") };
        let dtype = if dtypes().all(|dtype| dtype == first) {
            first
        } else if let Some(text) = picked.iter().find(|it| it.meaning.dtype == DType::String) {
            bail!(
                "column {:?} is text and others are numbers: name those you need in `columns`",
                text.name
            );
        } else if dtypes().any(DType::is_float) {
            DType::Float64
        } else {
            DType::Int64
        };
        let shape = table::shape(pick, self.rows, picked.len());
        Ok((picked, TensorInfo { dtype, shape }))
    }

    fn strings(&self, picked: &[Picked], count: usize) -> Result<Vec<String>> {
        // A dictionary lets any number of rows repeat one long string.
        let (total, limit) = (AtomicU64::new(0), self.region.unpacked_limit());
        let convert = |value: Value| match value {
            Value::Text(bytes)
                if total.fetch_add(bytes.len() as u64, Ordering::Relaxed) <= limit =>
            {
                str::from_utf8(bytes).ok().map(|text| Some(Box::<str>::from(text)))
            }
            _ => None,
        };
        let strings = self.fill(picked, alloc::zeroed(count)?, convert);
        if total.into_inner() > limit {
            bail!("{}", unpacks_too_far());
        }
        Ok(strings?.into_iter().flatten().map(String::from).collect())
    }

    /// Fills `elements`, row-major, with the groups of rows side by side.
    fn fill<T: Send>(
        &self,
        picked: &[Picked],
        mut elements: Vec<T>,
        convert: impl Fn(Value) -> Option<T> + Sync,
    ) -> Result<Vec<T>> {
        let width = picked.len();
        let (mut parts, mut rest, mut first_row) = (Vec::new(), &mut elements[..], 0);
        for &rows in &self.group_rows {
            let (part, after) = rest.split_at_mut(rows * width);
            parts.push((first_row, part));
            (rest, first_row) = (after, first_row + rows);
        }
        parts.into_par_iter().enumerate().try_for_each(|(group, (first_row, part))| {
            guarded(|| self.fill_group(picked, (group, first_row), part, &convert))
        })?;
        Ok(elements)
    }

    fn fill_group<T>(
        &self,
        picked: &[Picked],
        (group, first_row): (usize, usize),
        elements: &mut [T],
        convert: impl Fn(Value) -> Option<T>,
    ) -> Result<()> {
        let (group, width) = (self.reader.get_row_group(group).map_err(failed)?, picked.len());
        for (band, columns) in picked.chunks(TILE.1).enumerate() {
            let readers = columns.iter().map(|it| group.get_column_reader(it.leaf).map_err(failed));
            let mut readers = readers.collect::<Result<Vec<_>>>()?;
            for (tile, cells) in elements.chunks_mut(TILE.0 * width).enumerate() {
                let rows = (first_row + tile * TILE.0, cells.len() / width);
                for (at, (column, reader)) in columns.iter().zip(&mut readers).enumerate() {
                    let cells = &mut cells[band * TILE.1 + at..];
                    (column.meaning)
                        .read(reader, rows, |row, it| convert(it).map(|it| cells[row * width] = it))
                        .map_err(|error| error.at(format_args!("column {:?}", column.name)))?;
                }
            }
        }
        Ok(())
    }
}

struct Picked<'a> {
    name: &'a str,
    leaf: usize,
    meaning: Meaning,
}

impl Document for Parquet {
    fn list(&self) -> Result<Listing> {
        let info = |meaning: Meaning| TensorInfo { dtype: meaning.dtype, shape: vec![self.rows] };
        let infos = self.columns.iter().map(|(_, meaning)| meaning.clone().map(info));
        let pairs =
            self.reader.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let metadata = (pairs.filter(|pair| !write::describes_columns(pair)))
            .map(|pair| (pair.key.clone(), pair.value.clone().into()));
        Ok(Listing { metadata: metadata.collect(), ..Listing::named(self.names.iter().zip(infos)) })
    }

    fn info(&self, pick: Pick) -> Result<Option<TensorInfo>> {
        Ok(Some(self.select(pick)?.1))
    }

    fn load(&self, pick: Pick) -> Result<Tensor> {
        let (picked, TensorInfo { dtype, shape }) = self.select(pick)?;
        // Run lengths shrink a constant column without bound, so no ratio applies. The buffers'
        // pages stay untouched until rows arrive.
        let limit = limits::UNPACKED_BYTES.max(Region::len(&self.region));
        if raw::byte_len(&shape, dtype.size())? > limit {
            bail!("{}", unpacks_too_far());
        }
        let count = raw::count(&shape)?;
        with_numeric_type!(dtype, T => {
            let convert = |value: Value| match value {
                Value::Number(number) => T::from_number(number),
                Value::Text(_) => None,
            };
            Tensor::new(&shape, self.fill(&picked, alloc::zeroed(count)?, convert)?)
        }, else Tensor::new(&shape, self.strings(&picked, count)?))
        .map_err(Error::new)
    }

    fn is_table(&self) -> bool {
        true
    }
}
