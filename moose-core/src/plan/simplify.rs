//! Saves passes over memory: products read transposed operands where they are, routes pad and sum their
//! own rows, sums of sums merge, and steps that nothing reads are dropped.

use std::sync::Arc;

use super::{Bilinear, Kernel, Leg, Step, StepId, Term};

/// A merged sum keeps its operands alive, so it may have only this many.
const MOST_TERMS: usize = 4;

/// The same results from fewer steps. They are numbered from `first`, and no later step reads them.
pub(super) fn simplify(first: StepId, mut steps: Vec<Step>) -> Vec<Step> {
    let index = |id: StepId| id.checked_sub(first);
    for at in 0..steps.len() {
        let (earlier, later) = steps.split_at_mut(at);
        let maker = |id| index(id).map(|input| &earlier[input]);
        read_in_place(&mut later[0], maker);
        pad_on_the_way(&mut later[0], maker);
    }
    let (mut readers, mut is_live) = readers(first, &steps);
    for at in 0..steps.len() {
        let (earlier, later) = steps.split_at_mut(at);
        for id in later[0].inputs.clone() {
            if let Some(input) = index(id).filter(|&input| is_live[at] && readers[input] == 1)
                && let Some(merged) = merge(&later[0], id, &earlier[input])
                    .or_else(|| sum_on_arrival(&later[0], &earlier[input]))
            {
                later[0]
                    .inputs
                    .iter()
                    .chain(&earlier[input].inputs)
                    .filter_map(|&id| index(id))
                    .for_each(|read| readers[read] -= 1);
                merged
                    .inputs
                    .iter()
                    .filter_map(|&id| index(id))
                    .for_each(|read| readers[read] += 1);
                (later[0], is_live[input]) = (merged, false);
            }
        }
    }
    let mut next = first..;
    let ids: Vec<Option<StepId>> = is_live.iter().map(|live| live.then(|| next.next())?).collect();
    let mut live = is_live.iter();
    steps.retain(|_| live.next() == Some(&true));
    for step in &mut steps {
        for id in &mut step.inputs {
            *id = index(*id).and_then(|at| ids[at]).unwrap_or(*id);
        }
    }
    steps
}

/// For each step, how often live steps read it, and whether it is live: read, or run for its own sake.
pub(super) fn readers(first: StepId, steps: &[Step]) -> (Vec<usize>, Vec<bool>) {
    let (mut readers, mut is_live) = (vec![0; steps.len()], vec![true; steps.len()]);
    for (at, step) in steps.iter().enumerate().rev() {
        is_live[at] = readers[at] > 0 || !only_makes_a_value(&step.kernel);
        let inputs = step.inputs.iter().filter_map(|id| id.checked_sub(first));
        inputs.filter(|_| is_live[at]).for_each(|input| readers[input] += 1);
    }
    (readers, is_live)
}

/// Has a matrix product read the source of each operand that is only a transposition.
fn read_in_place<'a>(step: &mut Step, maker: impl Fn(StepId) -> Option<&'a Step>) {
    let Kernel::Product { map, .. } = &mut step.kernel else { return };
    let Bilinear::Matmul(matmul) = &mut **map else { return };
    for (side, [rows, columns]) in
        [[matmul.m, matmul.k], [matmul.k, matmul.n]].into_iter().enumerate()
    {
        // The source may be a transposition too, which undoes the first.
        let is_flipped = &mut matmul.transposed[side];
        while let Some(Step { kernel: Kernel::Rearrange(layout), inputs, .. }) =
            maker(step.inputs[side])
            && match is_flipped {
                false => layout.transposes(rows, columns),
                true => layout.transposes(columns, rows),
            }
        {
            (step.inputs[side], *is_flipped) = (inputs[0], !*is_flipped);
        }
    }
}

/// Has a route add the rows of zeros that its input ends with, since it starts with a copy anyway.
fn pad_on_the_way<'a>(step: &mut Step, maker: impl Fn(StepId) -> Option<&'a Step>) {
    if let (Kernel::Route(route), Some(input)) = (&mut step.kernel, step.inputs.last_mut())
        && let Some(Step { kernel: Kernel::Rearrange(layout), inputs, .. }) = maker(*input)
        && let Some(rows) = layout.rows_before_zeros(route.inner)
        && maker(inputs[0]).is_some_and(|source| source.len == rows * route.inner)
    {
        let route = Arc::make_mut(route);
        route.legs.insert(0, Leg::Pad(std::mem::replace(&mut route.rows, rows)));
        *input = inputs[0];
    }
}

/// A route and a sum of runs of its rows as one step, which never holds those rows in their new order.
fn sum_on_arrival(sum: &Step, moved: &Step) -> Option<Step> {
    let (&Kernel::Sum { lanes, running: false }, Kernel::Route(route)) =
        (&sum.kernel, &moved.kernel)
    else {
        return None;
    };
    let before = route.lengths().nth(route.legs.len().checked_sub(1)?);
    let reorders =
        matches!(route.legs.last(), Some(Leg::Factored { .. })) && before == Some(moved.len);
    let fits =
        (&sum.site, sum.ring, lanes.inner, 1) == (&moved.site, moved.ring, route.inner, route.run);
    (reorders && fits && moved.len > 0).then(|| Step {
        kernel: Kernel::Route(Arc::new(super::Route { run: lanes.len, ..(**route).clone() })),
        len: sum.len,
        ..moved.clone()
    })
}

/// Whether it is on shares, and neither checks, opens nor saves.
fn only_makes_a_value(kernel: &Kernel) -> bool {
    use Kernel::*;
    let is_local = matches!(
        kernel,
        Fill(_)
            | Random
            | Linear { .. }
            | Resize { .. }
            | Shift { .. }
            | Field { .. }
            | Rearrange(_)
            | Sum { .. }
            | Product { .. }
            | Column(_)
    );
    let is_list = matches!(kernel, Arrange(arrange) if !arrange.opens());
    is_local
        || is_list
        || matches!(
            kernel,
            Exchange { .. }
                | Extend { .. }
                | Test { .. }
                | Magnitude { .. }
                | Inject { .. }
                | Select { .. }
                | Index { .. }
                | Unflip { .. }
                | Exp2 { .. }
                | Widen { .. }
                | Multiply { .. }
                | Polynomial { .. }
                | Power { .. }
                | Share { .. }
                | Route(_)
                | Retrieve(_)
        )
}

/// The sum `outer`, with the terms of the sum `inner` in place of its input `id`.
fn merge(outer: &Step, id: StepId, inner: &Step) -> Option<Step> {
    let (
        Kernel::Linear { terms, offset, form },
        Kernel::Linear { terms: parts, offset: shift, .. },
    ) = (&outer.kernel, &inner.kernel)
    else {
        return None;
    };
    if (&outer.site, outer.ring, outer.len) != (&inner.site, inner.ring, inner.len) {
        return None;
    }
    let at = outer.inputs.iter().position(|&input| input == id)?;
    let (mut inputs, mut terms) = (outer.inputs.clone(), terms.clone());
    inputs.remove(at);
    let weight = terms.remove(at).coefficient;
    for (&input, part) in inner.inputs.iter().zip(parts) {
        let coefficient = part.coefficient.wrapping_mul(weight);
        match inputs.iter().zip(&mut terms).find(|(other, _)| **other == input) {
            Some((_, term)) => term.coefficient = term.coefficient.wrapping_add(coefficient),
            None => {
                inputs.push(input);
                terms.push(Term { coefficient, ..*part });
            }
        }
    }
    let offset = offset.wrapping_add(shift.wrapping_mul(weight));
    let kernel = Kernel::Linear { terms, offset, form: *form };
    (inputs.len() <= MOST_TERMS).then(|| Step {
        kernel,
        inputs,
        site: outer.site.clone(),
        after: vec![],
        ..*outer
    })
}
