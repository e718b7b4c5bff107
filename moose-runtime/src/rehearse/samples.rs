//! Reading every party's sample data.

use std::collections::BTreeMap;
use std::sync::Arc;

use moose_core::dataset::Dataset;
use moose_core::plan::{Inputs, Loaded, Sample, Samples};
use moose_core::table::Frame;
use moose_core::{Graph, NodeId, Op, shape};
use moose_storage::{Storage, TableOptions};

use crate::executor::Data;
use crate::memory::Budget;
use crate::run::load::Reader;
use crate::{Error, Failure};

/// Gives each role its sample data.
pub type Storages<'a> = &'a dyn Fn(&str) -> Arc<dyn Storage>;

/// The most bytes that an element of a stored secret takes: two planes of the wide ring at each of
/// three parties, and their sum.
const SECRET_BYTES: u64 = 7 * 16;

/// Calls `f` with a reader for each host.
fn with_readers<T>(graph: &Graph, storages: Storages, f: impl FnOnce(&[Reader]) -> T) -> T {
    let storages: Vec<_> = graph.hosts().iter().map(|host| storages(host)).collect();
    let readers = storages.iter().enumerate().map(|(host, it)| Reader::new(graph, host, &**it));
    f(&readers.collect::<Vec<_>>())
}

fn unreadable(graph: &Graph, node: NodeId, cause: impl std::fmt::Display) -> Error {
    Error::new(Failure::Load, "the sample of its data set cannot be used")
        .privately(cause)
        .at(graph, node)
}

/// If `node` reads the table of a data set, that and its sample: `NAME.parquet` or `NAME.csv`, in a folder with the name
/// of its placement.
fn sample_of_dataset<'a>(
    graph: &'a Graph,
    storages: Storages,
    node: NodeId,
) -> Option<Result<(&'a Dataset, Frame), Error>> {
    let dataset = graph.access(node)?.dataset;
    let (columns, keep) = (dataset.columns.as_ref()?, &vec![true; dataset.column_types().len()]);
    let table = storages(&dataset.on)
        .load_table(&format!("{}.parquet", dataset.name), TableOptions { columns, keep });
    Some(table.map(|table| (dataset, table)).map_err(|error| unreadable(graph, node, error)))
}

/// What each `load` would find, from headers alone where the format allows.
pub fn peek(graph: &Graph, storages: Storages) -> BTreeMap<NodeId, Result<Loaded, Error>> {
    with_readers(graph, storages, |readers| {
        let describe = |(index, node): (NodeId, &moose_core::Node)| {
            if let Some(table) = sample_of_dataset(graph, storages, index) {
                return (index, table.map(|(_, table)| Loaded::Table { rows: table.rows() }));
            }
            let mut found = Err(Error::new(Failure::Load, "nobody holds it").at(graph, index));
            // Any member's share describes a stored secret.
            for host in graph.members(node.on) {
                found = found.or_else(|_| readers[host].describe(index));
            }
            (index, found)
        };
        let nodes = graph.nodes().iter().enumerate();
        nodes
            .filter(|(_, node)| matches!(node.op, Op::Load { .. } | Op::LoadTable { .. }))
            .map(describe)
            .collect()
    })
}

/// Reads `inputs` if they fit in memory, and gives the bytes that are left beside them.
pub(super) fn read(
    graph: &Graph,
    storages: Storages,
    inputs: &Inputs,
) -> Result<(Samples, u64), Error> {
    let (budget, mut total) = (Budget::of_process(), 0u64);
    for (&node, loaded) in inputs {
        let element = match loaded {
            Loaded::Shares(..) => SECRET_BYTES,
            _ => loaded.element_bytes(&graph.nodes()[node].op),
        };
        total = total.saturating_add(shape::size(loaded.shape()) as u64 * element);
        budget.check(total).map_err(|error| error.at(graph, node))?;
    }
    let samples = with_readers(graph, storages, |readers| {
        let read = |&node: &NodeId| match sample_of_dataset(graph, storages, node).transpose()? {
            Some((dataset, table)) => {
                let parts =
                    dataset.sample(&table).map_err(|error| unreadable(graph, node, error))?;
                Ok((node, Sample::Table(parts)))
            }
            None => Ok((node, read_one(graph, readers, node)?)),
        };
        inputs.keys().map(read).collect::<Result<Samples, Error>>()
    })?;
    Ok((samples, budget.total - total))
}

/// A host's tensor, or the sum of every member's share.
fn read_one(graph: &Graph, readers: &[Reader], node: NodeId) -> Result<Sample, Error> {
    let (mut found, mut pieces) = (Vec::new(), Vec::new());
    for host in graph.members(graph.nodes()[node].on) {
        match readers[host].read(node).map_err(|error| error.by(graph.name(host)))? {
            (_, Data::Tensor(tensor)) => return Ok(Sample::Tensor(tensor)),
            (_, Data::Table(parts)) => return Ok(Sample::Table(parts)),
            (loaded, data) => {
                found.push(loaded);
                pieces.extend(if let Data::Stored(share) = data { Some(share) } else { None });
            }
        }
    }
    found.dedup();
    let [Loaded::Shares(stored, _)] = &found[..] else {
        let detail = "the parties' shares come from different saves";
        return Err(Error::new(Failure::Mismatch, detail).at(graph, node));
    };
    Ok(Sample::Secret(stored.clone(), moose_mpc::Stored::reconstruct(&pieces)))
}
