//! Which values still tell the rows of someone's data apart.
//!
//! A row is a position on the first axis of a load. That axis is followed through the graph, with no
//! shapes but the declared ones, until an op reduces it. Where it cannot be followed it is taken to
//! survive. This finds what a reader might overlook; it does not prove that a summary hides its rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::axes::{self, Fate, Rank};
use super::{Flow, table_rows};
use crate::table::Policy;
use crate::{Graph, NodeId, Op, PlacementId};

/// What a value shows of the rows of a load, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Exposure {
    /// It can have an element for each row.
    EachRow,
    /// It has a row for each value of a key, and such a group may be one row.
    EachKey,
    /// It shows which of the rows have a match in another table. This is reported beside any other.
    Matches,
    /// Its elements come from rows picked by their rank, in a sort or as a table's maximum or median.
    RankedRows,
    /// It follows from rows that were picked or weighted, and those may be as few as one.
    ChosenRows,
    /// It is a summary if the inputs are tables, but the graph lets them have other shapes.
    AtOtherShapes,
}

/// The rows of one owner in a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mark {
    owner: PlacementId,
    exposure: Exposure,
    /// The axis that they lie along, if that is known and can still be reduced.
    axis: Option<usize>,
    /// Whether they lie along the first axis whatever the ranks of the inputs.
    is_first: bool,
    /// Whether they are of a table with `min_group`, whose rows never become tensors.
    is_guarded: bool,
}

impl Mark {
    /// The rows that a load reads.
    fn loaded(graph: &Graph, load: NodeId) -> Mark {
        let policy = Policy::of(graph, load).ok().flatten();
        let is_guarded = policy.is_some_and(|it| it.allowed.iter().all(|it| it.name() != "rows"));
        Mark {
            owner: graph.nodes()[load].on,
            exposure: Exposure::EachRow,
            axis: Some(0),
            is_first: true,
            is_guarded,
        }
    }
}

#[derive(Clone, Default)]
struct Rows {
    rank: Rank,
    /// With the first load that each mark came from. Owners bound their number, where loads would not.
    marks: Arc<BTreeMap<Mark, NodeId>>,
}

/// For each op in `wanted`, the most that it shows of each owner's rows, with a load that has them.
pub(super) fn exposures(
    graph: &Graph,
    flow: &Flow,
    wanted: impl IntoIterator<Item = NodeId>,
) -> BTreeMap<NodeId, Vec<(Exposure, NodeId)>> {
    let mut found: BTreeMap<_, _> = wanted.into_iter().map(|node| (node, vec![])).collect();
    let mut last_reader = vec![0; graph.nodes().len()];
    for index in 0..graph.nodes().len() {
        graph.reads(index).iter().for_each(|&input| last_reader[input] = index);
    }
    let mut values = vec![Rows::default(); graph.nodes().len()];
    graph.propagate(|index| {
        let (node, reads) = (&graph.nodes()[index], graph.reads(index));
        let value = match node.op.is_marker() {
            true => merge(&reads, &values),
            false if node.op.is_relational() => follow_table(graph, index, &values),
            false if axes::sorts_own_rows(graph, node, |id| values[id].rank) => {
                merge(&reads, &values)
            }
            false => follow(graph, index, &values, flow),
        };
        if let Some(exposures) = found.get_mut(&index) {
            let mut marks: Vec<_> = value.marks.iter().collect();
            marks.sort_by_key(|(mark, _)| (mark.owner, mark.exposure == Exposure::Matches));
            marks.dedup_by_key(|(mark, _)| (mark.owner, mark.exposure == Exposure::Matches));
            *exposures = marks.into_iter().map(|(mark, &load)| (mark.exposure, load)).collect();
            exposures.sort_unstable();
        }
        let has_grown = value.marks.len() != values[index].marks.len();
        values[index] = value;
        // An op in a loop is followed again, and still needs its inputs.
        if graph.region(index).is_none() {
            for &input in reads.iter().filter(|&&input| last_reader[input] == index) {
                values[input].marks = Arc::default();
            }
        }
        has_grown
    });
    found
}

/// The rows in a marker or a reordering, which has the shape of the first op that it `reads` and the rows of all.
fn merge(reads: &[NodeId], values: &[Rows]) -> Rows {
    let Some(&first) = reads.first() else { return Rows::default() };
    let Rows { rank, mut marks } = values[first].clone();
    for other in reads[1..].iter().map(|&read| &values[read]) {
        // An axis that rests on an assumed rank means nothing at another, or at one that is certain.
        let is_alike = rank.axes == other.rank.axes && (rank.is_assumed || !other.rank.is_assumed);
        for (&mark, &load) in other.marks.iter() {
            let axis = mark.axis.filter(|_| is_alike || mark.is_first);
            Arc::make_mut(&mut marks).entry(Mark { axis, ..mark }).or_insert(load);
        }
    }
    Rows { rank, marks }
}

/// The rows in a relational op, which are along the first axis if they are still told apart.
fn follow_table(graph: &Graph, index: NodeId, values: &[Rows]) -> Rows {
    let node = &graph.nodes()[index];
    let (rank, mut marks) = (axes::result_rank(&node.op, &[]), BTreeMap::new());
    marks.extend(node.inputs.is_empty().then(|| (Mark::loaded(graph, index), index)));
    for (position, &input) in node.inputs.iter().enumerate() {
        for (&mark, &load) in values[input].marks.iter() {
            for exposure in
                table_rows::after(graph, index, position, mark.exposure, mark.is_guarded)
            {
                let is_first = rank.axes > 0 && exposure < Exposure::ChosenRows;
                let axis = is_first.then_some(0);
                marks.entry(Mark { exposure, axis, is_first, ..mark }).or_insert(load);
            }
        }
    }
    Rows { rank, marks: Arc::new(marks) }
}

fn follow(graph: &Graph, index: NodeId, values: &[Rows], flow: &Flow) -> Rows {
    let node = &graph.nodes()[index];
    let inputs: Vec<Rank> = node.inputs.iter().map(|&input| values[input].rank).collect();
    let result @ Rank { axes: rank, is_assumed, .. } = axes::result_rank(&node.op, &inputs);
    let mut marks = BTreeMap::new();
    if let (Op::Load { .. }, 1..) = (&node.op, rank) {
        marks.insert(Mark::loaded(graph, index), index);
    }
    if flow.sources(index).is_empty() {
        return Rows { rank: result, marks: Arc::default() };
    }
    // A public tensor can weight all rows but one by zero. This is how many last axes one spans.
    let is_weighting = matches!(
        node.op,
        Op::Multiply | Op::Where | Op::Matmul | Op::Lstsq { .. } | Op::Backward { .. }
    );
    let public = node.inputs.iter().filter(|&&input| flow.sources(input).is_empty());
    let weighted = public.map(|&input| values[input].rank.axes).max().filter(|_| is_weighting);
    let is_number = rank == 0 && !is_assumed;
    let is_uncertain = inputs.iter().any(|input| input.is_assumed);
    let tensors = inputs.iter().filter(|input| input.axes > 0 || input.is_assumed).count();
    let keeps_first = !is_uncertain || axes::keeps_first_axis(&node.op, tensors);
    for (position, &input) in node.inputs.iter().enumerate() {
        for (&mark, &load) in values[input].marks.iter() {
            let mut add = |exposure: Exposure, axis: Option<usize>| {
                let is_first = mark.is_first && keeps_first && axis == Some(0);
                marks.entry(Mark { exposure, axis, is_first, ..mark }).or_insert(load);
            };
            if mark.exposure >= Exposure::ChosenRows {
                // One number is one number at any shapes.
                if mark.exposure == Exposure::ChosenRows || !is_number {
                    add(mark.exposure, None);
                }
                continue;
            }
            let fate =
                mark.axis.and_then(|axis| axes::fate(&node.op, &inputs, position, axis, rank));
            let is_ranked = mark.exposure == Exposure::RankedRows;
            match fate.unwrap_or_else(|| axes::fate_of_any(&node.op, position)) {
                Fate::Moves(axis) => {
                    add(mark.exposure, Some(axis));
                    if node.op != Op::Matmul && weighted.is_some_and(|span| axis + span >= rank) {
                        add(Exposure::ChosenRows, None);
                    }
                }
                Fate::Sorted(axis) => add(Exposure::RankedRows, Some(axis)),
                Fate::Ranked => add(Exposure::RankedRows, None),
                Fate::Grouped => add(Exposure::ChosenRows, None),
                Fate::Unknown if is_number && node.op.is_on_ranks() => {
                    add(Exposure::RankedRows, None)
                }
                // One rank is a summary, as a maximum is.
                Fate::Picked(None) if is_ranked => {}
                Fate::Picked(axis) if is_ranked => add(mark.exposure, axis),
                Fate::Picked(axis) => {
                    add(Exposure::ChosenRows, None);
                    if axis.is_some() {
                        add(mark.exposure, axis);
                    }
                }
                Fate::Reduced if weighted.is_some() => add(Exposure::ChosenRows, None),
                Fate::Reduced | Fate::Unknown if is_number && axes::reduces(&node.op) => {}
                Fate::Reduced
                    if !is_uncertain || (mark.is_first && axes::reduces_first(&node.op)) => {}
                Fate::Reduced => add(Exposure::AtOtherShapes, None),
                Fate::Unknown if axes::picks(&node.op) || weighted.is_some_and(|span| span > 0) => {
                    add(mark.exposure, None);
                    add(Exposure::ChosenRows, None);
                }
                Fate::Unknown => add(mark.exposure, (rank == 1 && !is_assumed).then_some(0)),
            }
        }
    }
    Rows { rank: result, marks: Arc::new(marks) }
}
