//! The boolean circuits behind comparisons, as data: `moose-mpc` runs them, and the cost model
//! counts them.
//!
//! A circuit reads two addends digit by digit. Its first wires say whether the sum of two digits
//! reaches some thresholds, and a tree of AND gates then finds the highest digit that decides.

use serde::Serialize;

/// The bits that one table lookup adds. Three sends least: 7 bits of table, and 7.5 for the tree.
pub const LEANEST_DIGIT: u32 = 3;
/// The most bits in a digit.
pub const WIDEST_DIGIT: u32 = 4;
/// The bits from one window of [`Question::Magnitude`] to the next.
pub const WINDOW_STEP: u32 = 2;

/// What a circuit says of two addends A and B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Question {
    /// The carry into the top one of `width` bits, from digits of `digit` bits.
    Carry { width: u32, digit: u32 },
    /// Whether A + B is all ones in `width` bits.
    AllOnes { width: u32, digit: u32 },
    /// Of `windows` overlapping digits, the highest at which A and NOT B differ by more than 1
    /// modulo 16. The outputs are the bits of its position, from 1 up or 0 if there is none, and
    /// then whether the difference is negative there.
    Magnitude { windows: u32 },
}

/// Some neighbouring bits of both addends.
#[derive(Clone, Debug)]
pub struct Digit {
    /// The position of the lowest.
    pub start: u32,
    /// How many there are.
    pub bits: u32,
    /// Each wire is set if the two digits' sum reaches an odd number of its thresholds.
    pub wires: Vec<Vec<usize>>,
}

/// `x AND y`, XOR `plus` if there is one. The result is the next wire.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    /// The operands to multiply, as positions among the level's reshared wires.
    pub factors: [usize; 2],
    /// A wire to add, which needs no resharing.
    pub plus: Option<usize>,
}

/// One round.
#[derive(Clone, Debug, Default)]
pub struct Level {
    /// The wires that are reshared first.
    pub reshared: Vec<usize>,
    /// How many of those come from gates, and go first. P0 has no part in the others.
    pub inner: usize,
    /// The gates that then have their operands.
    pub gates: Vec<Gate>,
}

/// The circuit for a question. Wires are numbered digit by digit, and then gate by gate.
#[derive(Clone, Debug, Serialize)]
pub struct Circuit {
    /// What it answers.
    pub question: Question,
    /// The digits, lowest first.
    #[serde(skip)]
    pub digits: Vec<Digit>,
    /// The rounds of the tree.
    #[serde(skip)]
    pub levels: Vec<Level>,
    /// The wires with the answer. A carry into the lowest bit has none.
    #[serde(skip)]
    pub outputs: Vec<usize>,
}

/// Neighbouring digits. A wire that is `None` is zero, or is never read.
#[derive(Clone, Default)]
struct Span {
    /// Whether it leaves the decision to lower digits. Its verdicts are then all zero.
    defers: Option<usize>,
    verdicts: Vec<Option<usize>>,
}

impl Question {
    fn digits(self) -> Vec<Digit> {
        let cut = |positions: u32, digit: u32, generates: bool| {
            let one = |start: u32| {
                let bits = digit.min(positions - start);
                let (propagate, generate) = (vec![(1 << bits) - 1, 1 << bits], vec![1 << bits]);
                let wires = [propagate].into_iter().chain(generates.then_some(generate)).collect();
                Digit { start, bits, wires }
            };
            (0..positions).step_by(digit as usize).map(one).collect()
        };
        match self {
            Question::Carry { width, digit } => cut(width - 1, digit, true),
            Question::AllOnes { width, digit } => cut(width, digit, false),
            Question::Magnitude { windows } => {
                // The sum is 15 more than the difference, so it is near at 0, 14 to 16, and 30.
                let (near, far, negative) = ([0, 1, 14, 17, 30], [1, 14, 17, 30], [7, 14, 23, 30]);
                let window = |index: u32| Digit {
                    start: WINDOW_STEP * index,
                    bits: WIDEST_DIGIT,
                    wires: vec![near.into(), far.into(), negative.into()],
                };
                (0..windows).map(window).collect()
            }
        }
    }
}

impl Circuit {
    /// The circuit that answers `question`.
    pub fn new(question: Question) -> Circuit {
        let (digits, mut wires) = (question.digits(), 0..);
        let leaf = |digit: &Digit| Span {
            defers: wires.next(),
            verdicts: digit.wires[1..].iter().map(|_| wires.next()).collect(),
        };
        let mut spans: Vec<Span> = digits.iter().map(leaf).collect();
        let (leaves, counts) = (wires.start, matches!(question, Question::Magnitude { .. }));
        match (question, spans.first_mut()) {
            (Question::Carry { .. }, Some(lowest)) => lowest.defers = None,
            _ if counts => spans.insert(0, Span { defers: None, verdicts: vec![None; 2] }),
            _ => {}
        }
        let mut levels = Vec::new();
        while spans.len() > 1 {
            let mut gates = Vec::new();
            let join = |pair: &[Span]| {
                let mut span = pair[0].clone();
                let high = pair.get(1);
                if let Some(Span { defers: Some(defers), verdicts }) = high {
                    let mut unless_decided = |low: Option<usize>, plus: Option<usize>| {
                        let Some(low) = low else { return plus };
                        gates.push(Gate { factors: [low, *defers], plus });
                        wires.next()
                    };
                    for (verdict, &plus) in span.verdicts.iter_mut().zip(verdicts) {
                        *verdict = unless_decided(*verdict, plus);
                    }
                    span.defers = unless_decided(span.defers, None);
                }
                if counts {
                    // The position gains a bit: whether the upper half decided. The lowest span is
                    // never an upper half.
                    span.verdicts.push(high.and_then(|high| high.verdicts[0]));
                    span.verdicts[0] = span.verdicts[0].filter(|_| span.defers.is_some());
                }
                span
            };
            spans = spans.chunks(2).map(join).collect();
            levels.extend((!gates.is_empty()).then(|| Level::new(gates, leaves)));
        }
        let Span { defers, verdicts } = spans.pop().unwrap_or_default();
        let mut outputs: Vec<usize> = verdicts.into_iter().chain([defers]).flatten().collect();
        outputs.rotate_left(counts.into());
        Circuit { question, digits, levels, outputs }
    }

    /// The rows of all digits' tables.
    pub fn table_rows(&self) -> usize {
        self.digits.iter().map(|digit| (1 << digit.bits) - 1).sum()
    }

    /// The bits that it sends for each element.
    pub(super) fn bits_sent(&self) -> usize {
        let level = |level: &Level| 2 * level.reshared.len() + level.inner;
        self.table_rows() + self.levels.iter().map(level).sum::<usize>()
    }
}

impl Level {
    /// The level of `gates`, whose factors are wires. Those below `leaves` come from digits.
    fn new(mut gates: Vec<Gate>, leaves: usize) -> Level {
        let mut reshared: Vec<usize> = gates.iter().flat_map(|gate| gate.factors).collect();
        reshared.sort_unstable_by(|a, b| b.cmp(a));
        reshared.dedup();
        for gate in &mut gates {
            gate.factors = gate.factors.map(|wire| reshared.partition_point(|&each| each > wire));
        }
        Level { inner: reshared.partition_point(|&wire| wire >= leaves), reshared, gates }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_the_clear(circuit: &Circuit, a: usize, b: usize) -> usize {
        let mut wires = Vec::new();
        for Digit { start, bits, wires: thresholds } in &circuit.digits {
            let sum = (a >> start) % (1 << bits) + (b >> start) % (1 << bits);
            let reached = |each: &Vec<usize>| each.iter().filter(|&&at| sum >= at).count() % 2;
            wires.extend(thresholds.iter().map(reached));
        }
        for level in &circuit.levels {
            for Gate { factors, plus } in &level.gates {
                let [x, y] = factors.map(|at| wires[level.reshared[at]]);
                wires.push(x & y ^ plus.map_or(0, |wire| wires[wire]));
            }
        }
        circuit.outputs.iter().rev().fold(0, |answer, &wire| 2 * answer + wires[wire])
    }

    #[test]
    fn a_magnitude_brackets_every_value_however_it_is_split() {
        for windows in 1..=5 {
            let circuit = Circuit::new(Question::Magnitude { windows });
            let (top, half) = (WINDOW_STEP * (windows - 1), 1 << (circuit.outputs.len() - 1));
            for x in -7 << top..=7isize << top {
                for c in (0..16usize << top).step_by(if windows < 4 { 1 } else { 23 }) {
                    let class = in_the_clear(&circuit, c.wrapping_add_signed(x), !c);
                    let Some(window) = (class % half).checked_sub(1) else {
                        assert!(x.abs() <= 1 && class == 0, "{x} has no window");
                        continue;
                    };
                    let unit = 1 << (WINDOW_STEP as usize * window);
                    assert!(unit < x.abs() && x.abs() < 8 * unit, "{x} is in window {window}");
                    assert_eq!(class >= half, x < 0);
                }
            }
        }
    }
}
