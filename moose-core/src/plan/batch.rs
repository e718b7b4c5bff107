//! Runs like steps on small tensors as one step.
//!
//! A comparison sends each of its wires in words of 64 elements, and every step is a task with
//! messages of its own, so many tiny steps cost several times what one large one does. Their inputs
//! are joined, the step runs once, and its result is cut up again. Where the next steps are batched
//! alike they read that result whole, and the cuts are dropped.
//!
//! It works on steps, after bounds and widths have been chosen, so no result and no limit changes.

use std::collections::HashMap;
use std::sync::Arc;

use super::simplify::simplify;
use super::{Bilinear, CHUNK, Form, Kernel, ProductRule, Ring, Step, StepId};
use crate::PlacementId;
use crate::layout::{Layout, Pick};

/// Larger steps have little overhead to save.
const LONGEST: usize = 1 << 10;
/// Fewer steps than this would gain about as many joins and cuts as they saved.
const FEWEST: usize = 4;

/// When a step's value is ready, and how it is held.
#[derive(Clone, Copy, Default)]
struct Facts {
    /// The longest chain of messages that ends in it.
    round: usize,
    /// The longest chain of batchable steps that ends in it. Steps of one depth never read each other.
    depth: usize,
    has_two_planes: bool,
    /// Whether it is left alone because how it is held is not known here.
    is_unknown: bool,
    /// Whether it is left alone because it waits for a release or a sort. Batching it with a step that
    /// does not could make a check wait for a release that should have waited for the check.
    follows_gate: bool,
}

/// What steps must share to run as one, with no round added.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    /// The markers of loops before them. No step may pass one.
    markers: usize,
    placement: PlacementId,
    /// The number of its kernel among the distinct ones. A table is too long to keep for each step.
    kernel: usize,
    /// Of the result and of each input, the bits of its ring and whether it has two planes.
    holdings: Vec<(Option<u32>, bool)>,
    round: usize,
    depth: usize,
}

/// The same results from fewer messages. The steps are numbered from `first`, and no later step reads them.
/// `is_held_over` says which steps of earlier stages still wait for a release.
pub(super) fn batch(
    first: StepId,
    mut steps: Vec<Step>,
    is_held_over: impl Fn(StepId) -> bool,
) -> Vec<Step> {
    let groups = like_steps(first, &steps, is_held_over);
    if groups.is_empty() {
        return steps;
    }
    // The step that holds each list of values, one after the other, since a marker of a loop.
    let mut joined: HashMap<(usize, Vec<StepId>), StepId> = HashMap::new();
    let markers: Vec<StepId> =
        (first..).zip(&steps).filter(|it| it.1.kernel.is_marker()).map(|it| it.0).collect();
    for members in groups {
        let marker = markers.partition_point(|&marker| marker < members[0]);
        let model = steps[members[0] - first].clone();
        let lens: Vec<[usize; 1]> = members.iter().map(|&id| [steps[id - first].len]).collect();
        let layout =
            Arc::new(Layout::concat(&lens.iter().map(|len| &len[..]).collect::<Vec<_>>(), 0));
        let len = layout.shape[0];
        let mut inputs = Vec::new();
        for position in 0..model.inputs.len() {
            let parts: Vec<StepId> =
                members.iter().map(|&id| steps[id - first].inputs[position]).collect();
            inputs.push(*joined.entry((marker, parts)).or_insert_with_key(|(_, parts)| {
                let (kernel, ring) =
                    (Kernel::Rearrange(layout.clone()), steps[parts[0] - first].ring);
                steps.push(Step { kernel, inputs: parts.clone(), ring, len, ..model.clone() });
                first + steps.len() - 1
            }));
        }
        steps.push(Step { inputs, len, ..model });
        let (whole, mut start) = (first + steps.len() - 1, 0);
        for &id in &members {
            let member = &mut steps[id - first];
            let cut = Layout::pick(&[len], [(0, Pick::Every { start, step: 1, len: member.len })]);
            (member.kernel, member.inputs) = (Kernel::Rearrange(Arc::new(cut)), vec![whole]);
            start += member.len;
        }
        joined.insert((marker, members), whole);
    }
    simplify(first, after_their_inputs(first, steps))
}

/// The groups of steps to batch, shallowest first. Each fits one chunk.
fn like_steps(
    first: StepId,
    steps: &[Step],
    is_held_over: impl Fn(StepId) -> bool,
) -> Vec<Vec<StepId>> {
    let mut facts: Vec<Facts> = Vec::with_capacity(steps.len());
    let (mut open, mut groups) = (HashMap::new(), Vec::<(usize, usize, Vec<StepId>)>::new());
    let mut kernels = HashMap::new();
    let (mut markers, mut latest_marker, mut heads) = (0, 0, Vec::new());
    for (id, step) in (first..).zip(steps) {
        if step.kernel.is_marker() {
            (markers, latest_marker) = (markers + 1, id);
        }
        // All that comes before a marker is ready by then.
        let since_marker = |input: StepId, facts: Facts| match input < latest_marker {
            true => Facts { round: 0, depth: 0, ..facts },
            false => facts,
        };
        let known: Vec<Facts> = step
            .inputs
            .iter()
            .filter_map(|&input| Some(since_marker(input, facts[input.checked_sub(first)?])))
            .collect();
        let (round, depth) = known
            .iter()
            .fold((0, 0), |(round, depth), input| (input.round.max(round), input.depth.max(depth)));
        let is_unknown = known.iter().any(|input| input.is_unknown);
        let follows_gate = known.iter().any(|input| input.follows_gate)
            || step.inputs.iter().any(|&input| input < first && is_held_over(input))
            || !step.receivers().is_empty()
            || step.kernel.is_sort()
            || matches!(step.kernel, Kernel::While);
        let is_batchable = !is_unknown
            && !follows_gate
            && known.len() == step.inputs.len()
            && (1..=LONGEST).contains(&step.len)
            && is_elementwise(&step.kernel);
        let has_two_planes = has_two_planes(
            step,
            known.iter().any(|input| input.has_two_planes),
            known.len() < step.inputs.len(),
        );
        facts.push(Facts {
            round: round + step.rounds(),
            depth: depth + usize::from(is_batchable),
            has_two_planes: has_two_planes.unwrap_or(false),
            is_unknown: is_unknown || has_two_planes.is_none(),
            follows_gate,
        });
        match step.kernel {
            Kernel::Loop { .. } => heads.push(id - first),
            // To the stops a loop is one step, so all of its results wait if any part of it does.
            Kernel::EndLoop => {
                let inside = &mut facts[heads.pop().unwrap_or(0)..];
                let follows_gate = inside.iter().any(|it| it.follows_gate);
                inside.iter_mut().for_each(|it| it.follows_gate = follows_gate);
            }
            _ => {}
        }
        if !is_batchable {
            continue;
        }
        let holding =
            |id: StepId| (steps[id - first].ring.map(Ring::bits), facts[id - first].has_two_planes);
        let (kernel, next) =
            (postcard::to_stdvec(&step.kernel).expect("a plan serialises"), kernels.len());
        let likeness = Likeness {
            markers,
            placement: step.site.placement,
            kernel: *kernels.entry(kernel).or_insert(next),
            holdings: [id].iter().chain(&step.inputs).map(|&id| holding(id)).collect(),
            round,
            depth,
        };
        let group = open.entry(likeness).or_insert(groups.len());
        if groups.get(*group).is_none_or(|(_, len, _)| len + step.len > CHUNK) {
            *group = groups.len();
            groups.push((depth, 0, vec![]));
        }
        groups[*group].1 += step.len;
        groups[*group].2.push(id);
    }
    groups.sort_by_key(|group| group.0);
    groups.into_iter().map(|group| group.2).filter(|members| members.len() >= FEWEST).collect()
}

/// Whether each element of its result comes from the same element of each input, and nothing else.
/// Checks are left alone, since each names its op and its limit.
fn is_elementwise(kernel: &Kernel) -> bool {
    use Kernel::*;
    match kernel {
        Product { map, .. } => matches!(**map, Bilinear::Elementwise),
        Linear { .. } | Resize { .. } | Shift { .. } | Field { .. } | Column(_) => true,
        Exchange { .. } | Extend { .. } | Test { .. } | Magnitude { .. } | Inject { .. } => true,
        Select { .. } | Index { .. } | Unflip { .. } | Exp2 { .. } => true,
        Widen { .. } | Multiply { .. } | Polynomial { .. } | Power { .. } => true,
        _ => false,
    }
}

/// Whether the step's value is `Replicated`, unless that depends on a value from elsewhere.
fn has_two_planes(step: &Step, reads_two: bool, reads_unknown: bool) -> Option<bool> {
    use Kernel::*;
    match step.kernel {
        Linear { form, .. } => Some(form == Form::Replicated),
        Exchange { pair, .. } => Some(pair),
        Extend { .. } | Share { .. } | ShareFromClient => Some(true),
        Resize { .. }
        | Rearrange(_)
        | Pick(_)
        | Carry
        | Sum { .. }
        | Product { rule: ProductRule::Planewise, .. } => (!reads_unknown).then_some(reads_two),
        Constant(_)
        | Evaluate { .. }
        | Encode { .. }
        | Fill(_)
        | Random
        | Loop { .. }
        | Scatter { .. }
        | Guard { .. }
        | Require { .. } => Some(false),
        Product { .. } | Arrange(_) | Summand(_) | Route(_) | Retrieve(_) => Some(false),
        Load | LoadPart { .. } if step.ring.is_none() => Some(false),
        _ => is_elementwise(&step.kernel).then_some(false),
    }
}

/// The steps in their order, except that each comes after what it reads, and renumbered to match.
fn after_their_inputs(first: StepId, steps: Vec<Step>) -> Vec<Step> {
    let mut ids: Vec<Option<StepId>> = vec![None; steps.len()];
    let mut ordered = Vec::with_capacity(steps.len());
    for root in 0..steps.len() {
        // Each entry is a step, and how many of its inputs have been looked at.
        let mut stack = vec![(root, 0)];
        while let Some((at, seen)) = stack.pop() {
            if ids[at].is_some() {
                continue;
            }
            if let Some(&input) = steps[at].inputs.get(seen) {
                stack.push((at, seen + 1));
                stack.extend(input.checked_sub(first).map(|input| (input, 0)));
                continue;
            }
            let renumbered =
                |&id: &StepId| id.checked_sub(first).and_then(|input| ids[input]).unwrap_or(id);
            let inputs = steps[at].inputs.iter().map(renumbered).collect();
            ids[at] = Some(first + ordered.len());
            ordered.push(Step { inputs, ..steps[at].clone() });
        }
    }
    ordered
}
