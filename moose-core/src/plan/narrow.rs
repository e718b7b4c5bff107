//! Sends only the bits that something reads.
//!
//! The back end cannot see a value's readers, so it keeps every bit that they might want. This pass goes
//! from the last step to the first, and lowers each width to what the readers ask for. Where a value is
//! extended, the bits between its bound and the extension's width can be either carried from upstream or
//! found again, and it takes the cheaper. An extension that only a product reads becomes part of it.

use std::sync::Arc;

use super::simplify::readers;
use super::{
    Bilinear, Kernel, ProductRule, Question, Ring, Step, StepId, WIDEST_DIGIT, WINDOW_STEP,
};

/// More bits than any ring has.
const ALL: u32 = 1 << 8;
/// The bits that each way of finding one more high bit sends.
const EXTEND: u64 = 3;
const MULTIPLY: u64 = 2;
const WIDEN: u64 = 1;

/// The same results from fewer bits and rounds. The steps are numbered from `first`, and no later step
/// reads them. If `keeps_inputs`, those are shared in full, since other plans may reuse their shares.
pub(super) fn narrow(first: StepId, mut steps: Vec<Step>, keeps_inputs: bool) -> Vec<Step> {
    let (readers, is_live) = readers(first, &steps);
    join_extensions(first, &mut steps, &readers);
    let prices = prices(first, &steps);
    // The low bits of each value that are read, and the widths that extensions could have had.
    let (mut wanted, mut choices) = (vec![0; steps.len()], Vec::new());
    for (at, step) in steps.iter_mut().enumerate().rev().filter(|(at, _)| is_live[*at]) {
        if wanted[at] == 0 && readers[at] > 0 {
            continue;
        }
        let (inputs, len) = (step.inputs.clone(), step.len as u64);
        let index = |position: usize| inputs[position].checked_sub(first);
        let bits = if readers[at] == 0 { ALL } else { wanted[at] };
        let bits = step.ring.map_or(ALL, Ring::bits).min(bits);
        lower(&mut step.kernel, bits, keeps_inputs);
        for (position, (width, least, price)) in extended(&mut step.kernel).into_iter().enumerate()
        {
            if let Some(input) = index(position).filter(|&input| prices[input] >= price * len) {
                choices.push((at, position, input, *width));
                *width = least.min(*width);
            }
        }
        for (position, input) in (0..inputs.len()).filter_map(|it| Some((it, index(it)?))) {
            wanted[input] = read(&step.kernel, position, bits).clamp(1, ALL).max(wanted[input]);
        }
    }
    // Bits that another reader asked for are there anyway.
    for (at, position, input, most) in choices {
        *extended(&mut steps[at].kernel)[position].0 = wanted[input].min(most);
    }
    steps
}

/// Turns each elementwise product into a [`Kernel::Multiply`] of the operands that are extended for it
/// alone, in the same part of a loop.
fn join_extensions(first: StepId, steps: &mut [Step], readers: &[usize]) {
    let mut since_marker = first;
    for at in 0..steps.len() {
        let step = &steps[at];
        if step.kernel.is_marker() {
            since_marker = first + at;
        }
        let (Kernel::Product { map, rule: ProductRule::Exact }, &[x, y], Some(ring)) =
            (&step.kernel, &step.inputs[..], step.ring)
        else {
            continue;
        };
        let extension = |id: StepId| {
            let source = steps.get(id.checked_sub(first).filter(|_| id >= since_marker)?)?;
            let Kernel::Extend { width, least, to } = source.kernel else { return None };
            let is_only_reader = readers[id - first] == 1 + usize::from(x == y);
            (is_only_reader && least < to).then(|| (source.inputs[0], [width, least], to))
        };
        let operands = if x == y { vec![x] } else { vec![x, y] };
        let (mut inputs, mut splits, mut to) = (Vec::new(), Vec::new(), ring.bits());
        for (input, split, extended) in operands.iter().filter_map(|&id| extension(id)) {
            inputs.push(input);
            splits.push(split);
            to = to.min(extended);
        }
        if matches!(**map, Bilinear::Elementwise) && !splits.is_empty() {
            inputs.extend(operands.into_iter().filter(|&id| extension(id).is_none()));
            (steps[at].kernel, steps[at].inputs) = (Kernel::Multiply { splits, to }, inputs);
        }
    }
}

/// About how many more bits the steps up to each one send, if its value has one more valid bit.
fn prices(first: StepId, steps: &[Step]) -> Vec<u64> {
    use Kernel::*;
    let mut prices: Vec<u64> = Vec::with_capacity(steps.len());
    for step in steps {
        let (own, inherited) = match &step.kernel {
            kernel if passes_low_bits(kernel) => (0, &step.inputs[..]),
            Exchange { .. } => (2, &step.inputs[..]),
            Route(route) => (
                8 * step.bytes(step.len) / (u64::from(route.width) * step.len.max(1) as u64),
                &step.inputs[..],
            ),
            Unflip { .. } => (1, &step.inputs[..1]),
            Select { unflips, .. } => (2 + u64::from(*unflips), &step.inputs[1..2]),
            Extend { .. } => (1 + EXTEND, &[][..]),
            Multiply { splits, .. } => {
                ((1 + MULTIPLY) * splits.len() as u64, &step.inputs[splits.len()..])
            }
            Widen { .. } | Inject { .. } | Exp2 { .. } => (1, &[][..]),
            Polynomial { .. } | Power { .. } => (2, &[][..]),
            _ => (0, &[][..]),
        };
        let upstream = inherited.iter().filter_map(|id| Some(prices[id.checked_sub(first)?]));
        prices.push(upstream.fold(own * step.len as u64, u64::saturating_add));
    }
    prices
}

/// Whether it is local, and the low bits of its value follow from about as many of its inputs'.
fn passes_low_bits(kernel: &Kernel) -> bool {
    use Kernel::*;
    matches!(
        kernel,
        Linear { .. } | Resize { .. } | Shift { .. } | Rearrange(_) | Sum { .. } | Product { .. }
    )
}

/// For each of the first inputs whose high bits it finds: the bits that it reads, the fewest that would
/// do, and what each bit fewer costs.
fn extended(kernel: &mut Kernel) -> Vec<(&mut u32, u32, u64)> {
    match kernel {
        Kernel::Extend { width, least, .. } => vec![(width, *least, EXTEND)],
        Kernel::Widen { width, least, .. } => vec![(width, *least, WIDEN)],
        Kernel::Multiply { splits, .. } => {
            splits.iter_mut().map(|[width, least]| (width, *least, MULTIPLY)).collect()
        }
        _ => vec![],
    }
}

/// Has a kernel make only the low `bits` of its value.
fn lower(kernel: &mut Kernel, bits: u32, keeps_inputs: bool) {
    use Kernel::*;
    let (to, least) = match kernel {
        Share { width, .. } if !keeps_inputs => (width, 1),
        Exchange { width, .. } | Select { width, .. } => (width, 1),
        Inject { width } | Unflip { width } | Exp2 { width, .. } => (width, 1),
        Extend { to, .. } | Widen { to, .. } | Multiply { to, .. } => (to, 1),
        Polynomial { to, table } => (to, table.precision + 2),
        Power { to, .. } => (to, 2),
        Route(route) => (&mut Arc::make_mut(route).width, 1),
        _ => return,
    };
    *to = bits.max(least).min(*to);
    let to = *to;
    extended(kernel).into_iter().for_each(|(width, ..)| *width = to.min(*width));
}

/// The low bits of the input at `position` that a kernel needs, to make `bits` of its value.
fn read(kernel: &Kernel, position: usize, bits: u32) -> u32 {
    use Kernel::*;
    match *kernel {
        // Multiplying by 2^n makes n more low bits right.
        Linear { ref terms, .. } => {
            bits.saturating_sub(terms[position].coefficient.trailing_zeros())
        }
        Shift { bits: dropped } => bits + dropped,
        _ if passes_low_bits(kernel) => bits,
        Field { bits } => bits,
        Retrieve(retrieval) => [bits, retrieval.bits()][position],
        Route(ref route) => route.width,
        Arrange(ref arrange) => arrange.route().map_or(ALL, |route| route.width),
        Exchange { width, .. } | Extend { width, .. } | Widen { width, .. } => width,
        Select { width, .. } | Unflip { width } | Guard { width, .. } | Reveal { width, .. } => {
            width
        }
        Multiply { ref splits, to } => splits.get(position).map_or(to, |split| split[0]),
        Test { skip, ref circuit, .. } => match circuit.question {
            Question::Carry { width } | Question::AllOnes { width } => skip + width,
            Question::Magnitude { .. } => ALL,
        },
        Magnitude { first, ref circuit, .. } => (WINDOW_STEP * (circuit.digits.len() as u32 - 1)
            + WIDEST_DIGIT)
            .saturating_add_signed(first),
        Index { skip, bits, .. } | Power { skip, bits, .. } => skip + bits,
        Exp2 { fraction, .. } => fraction,
        Polynomial { ref table, .. } => table.skip,
        _ => ALL,
    }
}
