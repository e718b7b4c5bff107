//! The text files that describe a run.

use std::io::Read;
use std::path::Path;

use moose_core::Graph;

use crate::Error;

/// The largest graph, cluster or key file.
const MOST_BYTES: u64 = 1 << 30;

/// A text file in UTF-8, or in UTF-16 with its byte-order mark, as Windows tools save it.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let fail =
        |cause: &dyn std::fmt::Display| Error::setup(format_args!("{}: {cause}", path.display()));
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| fail(&error))?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(fail(&"the file is past the limit of 1 GiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(fail(&"the file is not UTF-8 text; save it as UTF-8")),
    }
}

/// Reads and checks `graph.json`.
pub fn read_graph(path: &Path) -> Result<Graph, Error> {
    read_text(path)?
        .parse()
        .map_err(|error| Error::setup(format_args!("{}: {error}", path.display())))
}
