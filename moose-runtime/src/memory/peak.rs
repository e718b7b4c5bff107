//! The most memory that one host needs for a stage of a plan, without listing its tasks.

use std::collections::{HashMap, HashSet};

use moose_core::plan::{
    CHUNK, Group, Inputs, Kernel, Loaded, Stage, Step, StepId, WINDOW, chunk_count,
};
use moose_core::{Graph, HostId, NodeId, Type};

use super::Budget;
use super::overlap::{Ancestors, Total, Unit, sweep};
use super::sizes::{band_scratch, element_bytes, row_scratch, scratch, share_bytes, tensor_bytes};
use crate::Error;
use crate::executor::Blended;

/// A task in the schedule, whose list doubles as it grows.
const TASK_BYTES: u64 = 64;
/// What the executor tracks for a task of its own.
const OWN_TASK_BYTES: u64 = 192;
/// What a task's messages take beyond their payload while they wait.
const MESSAGE_BYTES: u64 = 1 << 10;
/// What each saved file takes on disk beyond its contents: a block, and one for its folder.
const FILE_BYTES: u64 = 8 << 10;

/// A stage, with what sizing it needs to know.
pub(crate) struct Workload<'a> {
    pub graph: &'a Graph,
    pub stage: &'a Stage,
    pub inputs: &'a Inputs,
    /// The type of each op's value, where it is known.
    pub types: &'a dyn Fn(NodeId) -> Option<Type>,
    /// Whether a step runs, which it does not if resident shares stand in for it.
    pub runs: &'a dyn Fn(StepId) -> bool,
    pub blended: &'a Blended,
}

/// What a stage needs.
#[derive(Clone, Default)]
pub(crate) struct Peak {
    /// Memory.
    pub bytes: u64,
    /// The size of what it saves, as binary files.
    pub saved_bytes: u64,
    /// Each op that needs more by itself than any before it, and how much.
    records: Vec<(NodeId, u64)>,
}

impl Peak {
    /// What `hosts` need together. `groups` are the stage's.
    pub fn of(workload: &Workload, groups: &[Group], hosts: impl Iterator<Item = HostId>) -> Peak {
        let tasks: Total = workload.stage.steps.iter().map(|step| step.tasks() as Total).sum();
        let (mut peak, mut total, mut alone) = (Peak::default(), 0, Vec::new());
        for host in hosts {
            let sizer = Sizer { workload, host };
            total += tasks * Total::from(TASK_BYTES) + sizer.peak(groups);
            peak.saved_bytes = peak.saved_bytes.saturating_add(sizer.saved_bytes());
            alone.extend(sizer.own_steps().map(|step| (step.node, sizer.alone(step))));
        }
        alone.sort_by_key(|op| op.0);
        for (node, bytes) in alone {
            if peak.records.last().is_none_or(|record| bytes > record.1) {
                peak.records.push((node, bytes));
            }
        }
        // An allocator rounds sizes up, and cannot reuse every gap.
        peak.bytes = u64::try_from(total + total / 8).unwrap_or(u64::MAX);
        peak
    }

    /// Refuses a run that could never have this much and `more`. It names the first op that is too
    /// large by itself, or else the largest.
    pub fn check(&self, more: u64, budget: &Budget, graph: &Graph) -> Result<(), Error> {
        budget.check(self.bytes.saturating_add(more)).map_err(|error| {
            let too_large = self.records.iter().find(|record| record.1 > budget.total);
            match too_large.or(self.records.last()) {
                Some(&(node, _)) => error.at(graph, node),
                None => error,
            }
        })
    }
}

struct Sizer<'a> {
    workload: &'a Workload<'a>,
    host: HostId,
}

impl Sizer<'_> {
    fn is_own(&self, id: StepId, step: &Step) -> bool {
        step.role(self.host).is_some() && (self.workload.runs)(id)
    }

    fn own_steps(&self) -> impl Iterator<Item = &Step> {
        self.workload.stage.numbered().filter(|(id, step)| self.is_own(*id, step)).map(|it| it.1)
    }

    /// A step of this stage whose value this host makes.
    fn own_step(&self, id: StepId) -> Option<&Step> {
        let stage = self.workload.stage;
        stage.steps.get(id.checked_sub(stage.first)?).filter(|step| self.is_own(id, step))
    }

    fn value_bytes(&self, step: &Step) -> u64 {
        match (&step.kernel, self.workload.inputs.get(&step.node)) {
            (Kernel::Load, Some(Loaded::Tensor(ty))) => tensor_bytes(ty),
            (Kernel::Load, _) => share_bytes(step),
            _ if self.workload.blended.has(step) => share_bytes(step) / 2,
            _ => step.len as u64 * element_bytes(step, self.host),
        }
    }

    fn scratch(&self, step: &Step) -> u64 {
        let Workload { graph, types, .. } = self.workload;
        match &step.kernel {
            _ if step.tasks() > 1 => band_scratch(step),
            // The graph has no types for the ops that a composite one becomes.
            Kernel::Evaluate { op, .. }
                if graph.nodes()[step.node].op.is_composite()
                    && **op != graph.nodes()[step.node].op =>
            {
                2 * size_of::<f64>() as u64 * step.len as u64
            }
            // The rows that are kept, their order, and the sorted copy.
            Kernel::SaveTable(_) => 2 * self.table_bytes(step),
            // The graph has no types for the ops that a relational one becomes.
            Kernel::Evaluate { op, .. } if graph.nodes()[step.node].op.is_relational() => {
                let operands = step.inputs.iter().filter_map(|&input| self.own_step(input));
                let longest = operands.map(|it| it.len).fold(step.len, usize::max);
                longest as u64 * row_scratch(op)
            }
            Kernel::Evaluate { op, .. } => {
                let inputs = &graph.nodes()[step.node].inputs;
                let operands = inputs.iter().take(op.operand_count(inputs.len()));
                let operands: Option<Vec<Type>> = operands.map(|&input| types(input)).collect();
                // An op whose shapes depend on data reserves its memory when it runs.
                let result = types(step.node).filter(|_| operands.is_some());
                scratch(step, self.host, &operands.unwrap_or_default(), result.as_ref())
            }
            _ => scratch(step, self.host, &[], None),
        }
    }

    fn alone(&self, step: &Step) -> u64 {
        self.value_bytes(step).saturating_add(self.scratch(step))
    }

    /// The size of the table that a step saves, if all its rows are there.
    fn table_bytes(&self, step: &Step) -> u64 {
        step.inputs.iter().filter_map(|&id| self.own_step(id)).map(|it| self.value_bytes(it)).sum()
    }

    /// The size of each value that this host saves.
    fn saves(&self) -> impl Iterator<Item = u64> {
        let Workload { graph, types, .. } = self.workload;
        self.own_steps().filter_map(move |step| match step.kernel {
            Kernel::Save => {
                Some(types(graph.nodes()[step.node].inputs[0]).map_or(0, |ty| tensor_bytes(&ty)))
            }
            Kernel::SaveShares(_) => Some(share_bytes(step)),
            Kernel::SaveTable(_) => Some(self.table_bytes(step)),
            _ => None,
        })
    }

    fn saved_bytes(&self) -> u64 {
        let is_state = |step: &&Step| {
            matches!(step.kernel, Kernel::SaveShares(_))
                && self.workload.graph.conversation_state(step.node).is_some()
        };
        let total = |all: u64, bytes: u64| all.saturating_add(bytes + FILE_BYTES);
        let in_memory = self.own_steps().filter(is_state).map(share_bytes).fold(0, total);
        self.saves().fold(0, total) - in_memory
    }

    /// Every load is read before the first stage runs. Gives them all, and the most that reading one
    /// on each thread takes besides: a decoder's buffer, and a copy in row-major order or in the declared dtype.
    fn loads(&self) -> (Total, Total) {
        let Workload { graph, stage, inputs, runs, .. } = self.workload;
        let is_skipped =
            |(id, step): &(StepId, &Step)| matches!(step.kernel, Kernel::Load) && !runs(*id);
        let skipped: HashSet<NodeId> =
            stage.numbered().filter(is_skipped).map(|(_, step)| step.node).collect();
        let mut sizes: Vec<Total> = Vec::new();
        for (&node, loaded) in inputs.iter().filter(|_| stage.first == 0) {
            if graph.members(graph.nodes()[node].on).contains(&self.host)
                && !skipped.contains(&node)
            {
                let len = moose_core::shape::size(loaded.shape()) as Total;
                let planes = 2 + Total::from(graph.checked() == Some(graph.nodes()[node].on));
                let bytes = match loaded {
                    Loaded::Tensor(ty) => tensor_bytes(ty).into(),
                    Loaded::Shares(stored, _) => planes * len * stored.ring.size() as Total,
                    // Later stages may read any part.
                    Loaded::Table { .. } if stage.announcement.is_some() => {
                        let parts = graph.access(node).map(|it| it.dataset.parts().len() + 1);
                        let shared =
                            parts.map(|parts| planes as u64 * (size_of::<u64>() * parts) as u64);
                        len * Total::from(
                            shared.unwrap_or(loaded.element_bytes(&graph.nodes()[node].op)),
                        )
                    }
                    Loaded::Table { .. } => 0,
                };
                sizes.push(bytes);
            }
        }
        let parts = self.own_steps().filter(|step| matches!(step.kernel, Kernel::LoadPart { .. }));
        sizes.extend(parts.map(|step| Total::from(self.value_bytes(step))));
        sizes.sort_unstable();
        (sizes.iter().sum(), sizes.iter().rev().take(crate::threads::count()).sum())
    }

    fn peak(&self, groups: &[Group]) -> Total {
        let units = self.units(groups);
        let (loads, reading) = self.loads();
        // Local kernels need their scratch space only while they have a thread, so either sum holds.
        let mut local: Vec<Total> =
            units.iter().filter(|unit| unit.is_local).map(|unit| unit.scratch).collect();
        local.sort_unstable();
        let busiest: Total = local.iter().rev().take(crate::threads::count()).sum();
        let computing = sweep(&units, loads, |unit| unit.scratch).min(
            busiest + sweep(&units, loads, |unit| if unit.is_local { 0 } else { unit.scratch }),
        );
        // Each output is encoded into a buffer that may double as it grows.
        let (outputs, largest) =
            self.saves().fold((0, 0), |(all, largest): (Total, Total), bytes| {
                (all + Total::from(bytes), largest.max(bytes.into()))
            });
        let stage = self.workload.stage;
        let own =
            stage.numbered().zip(stage.repeats()).filter(|((id, step), _)| self.is_own(*id, step));
        let sent_by = |((_, step), repeats): ((StepId, &Step), u64)| {
            let bytes = step.bytes(step.len);
            // In a loop, many small messages can be under way.
            let overhead = if bytes > 0 && repeats > 1 { MESSAGE_BYTES } else { 0 };
            Total::from((bytes + overhead).saturating_mul(repeats))
        };
        let sent: Total = own.map(sent_by).sum();
        // A window of messages can wait to go out, and another to be read.
        let messages = sent.min(2 * Total::from(WINDOW));
        let tasks: Total = self.own_steps().map(|step| step.tasks() as Total).sum();
        (computing + messages + tasks * Total::from(OWN_TASK_BYTES))
            .max(loads + reading)
            .max(outputs + 2 * largest)
    }

    /// This host's part of each group, with the lifetimes of the values.
    fn units(&self, groups: &[Group]) -> Vec<Unit> {
        let (mut own, mut units, mut position) = (Vec::new(), Vec::new(), 0u64);
        for group in groups {
            let weight: u64 = group.iter().map(|entry| entry.2).sum();
            let chunks = |step: &Step| if step.tasks() == 1 { 1 } else { chunk_count(step.len) };
            let chunks = group.first().map_or(0, |entry| chunks(entry.1)) as u64;
            let (start, end) = (position, position.saturating_add(weight.saturating_mul(chunks)));
            position = end;
            let steps: Vec<(StepId, &Step)> = (group.iter().map(|entry| (entry.0, entry.1)))
                .filter(|(id, step)| self.is_own(*id, step))
                .collect();
            if !steps.is_empty() {
                // The chunks that can be under way at once.
                own.push((steps, chunks.min(WINDOW / weight + 2)));
                units.push(Unit { start, end, ..Unit::default() });
            }
        }
        let (mut maker, mut readers) = (HashMap::new(), HashMap::<StepId, Vec<usize>>::new());
        let mut lasting: HashSet<StepId> = self.workload.stage.keep.iter().copied().collect();
        for (at, (steps, _)) in own.iter().enumerate() {
            for &(id, step) in steps {
                maker.insert(id, at);
                if matches!(
                    step.kernel,
                    Kernel::Save | Kernel::SaveShares(_) | Kernel::SaveTable(_)
                ) {
                    lasting.extend(&step.inputs);
                }
                for input in &step.inputs {
                    if let Some(&source) = maker.get(input).filter(|&&source| source != at) {
                        units[at].sources.push(source);
                        readers.entry(*input).or_default().push(at);
                    }
                }
            }
        }
        self.keep_through_loops(&own, &maker, &mut readers);
        let ancestors = Ancestors::of(&units);
        for (at, (steps, at_once)) in own.iter().enumerate() {
            let outlasts = |id: &StepId| lasting.contains(id) || readers.contains_key(id);
            for &(id, step) in steps {
                let bytes = Total::from(self.value_bytes(step));
                // A load has its memory from the start.
                if outlasts(&id) && !matches!(step.kernel, Kernel::Load | Kernel::LoadPart { .. }) {
                    units[at].kept += bytes;
                }
                if let Some(readers @ [.., last]) =
                    readers.get(&id).map(Vec::as_slice).filter(|_| !lasting.contains(&id))
                {
                    match readers.iter().all(|&reader| ancestors.includes(*last, reader)) {
                        true => units[*last].frees += bytes,
                        false => units[*last].outlasts += bytes,
                    }
                }
            }
            let unit = &mut units[at];
            match steps[..] {
                [(id, step)] if step.tasks() == 1 => {
                    let unread = if outlasts(&id) { 0 } else { self.value_bytes(step) };
                    unit.scratch = Total::from(self.scratch(step)) + Total::from(unread);
                    unit.is_local = step.bytes(step.len) == 0;
                }
                _ => {
                    let bands: Total = steps.iter().map(|it| Total::from(self.scratch(it.1))).sum();
                    unit.scratch = bands + Total::from(at_once * self.chunk_peak(steps, outlasts));
                }
            }
        }
        units
    }

    /// Makes the end of a loop a reader of each value that lasts through its iterations: the carried
    /// ones, and those from outside.
    fn keep_through_loops(
        &self,
        own: &[(Vec<(StepId, &Step)>, u64)],
        maker: &HashMap<StepId, usize>,
        readers: &mut HashMap<StepId, Vec<usize>>,
    ) {
        let loops = self.workload.stage.loops();
        for &(id, step) in own.iter().flat_map(|(steps, _)| steps) {
            let carried = matches!(step.kernel, Kernel::Carry)
                .then(|| (id, loops.iter().find(|span| span.contains(id)).copied()));
            let reread =
                step.inputs.iter().map(|&input| (input, Stage::rereading(&loops, id, input)));
            for (value, span) in reread.chain(carried) {
                if let Some(&end) = span.and_then(|span| maker.get(&span.end)) {
                    let readers = readers.entry(value).or_default();
                    readers.insert(readers.partition_point(|&reader| reader < end), end);
                }
            }
        }
    }

    /// The most that one chunk takes on its way through a group, apart from the values that outlast it.
    fn chunk_peak(&self, steps: &[(StepId, &Step)], outlasts: impl Fn(&StepId) -> bool) -> u64 {
        let chunk = |step: &Step| CHUNK as u64 * element_bytes(step, self.host);
        let mut last_reader = HashMap::new();
        for &(id, step) in steps {
            last_reader.insert(id, id);
            for input in &step.inputs {
                last_reader.entry(*input).and_modify(|last| *last = id);
            }
        }
        let (mut freed, mut held, mut peak) = (HashMap::<StepId, u64>::new(), 0, 0);
        for &(id, step) in steps {
            let bytes = if outlasts(&id) { 0 } else { chunk(step) };
            *freed.entry(last_reader[&id]).or_default() += bytes;
            held += bytes;
            // A protocol that waits for a peer holds masks or wires, about the size of its operand.
            let operands = step.inputs.iter().filter_map(|&input| self.own_step(input));
            let waiting = if step.bytes(CHUNK) > 0 { operands.map(chunk).max() } else { None };
            peak = peak.max(held + waiting.unwrap_or(0));
            held -= freed.remove(&id).unwrap_or(0);
        }
        peak
    }
}
