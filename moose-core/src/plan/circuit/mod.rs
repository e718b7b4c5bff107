//! The boolean circuits behind comparisons, as data: `moose-mpc` runs them, and the cost model
//! counts them.
//!
//! A circuit reads two addends digit by digit. Its first wires say whether the sum of two digits
//! reaches some thresholds, and a tree of gates then finds the highest digit that decides.
//!
//! Each level of the tree is a round, which *opens* some wires: each becomes α XOR β, with α at P0 and β
//! at the others. A gate is any polynomial in opened wires. Multiplied out, that is a sum of *monomials*
//! in the β, each times a polynomial in the α which P0 deals. So wider gates save rounds and cost bits.

mod build;
mod tree;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use serde::Serialize;

/// The most bits in a digit.
pub const WIDEST_DIGIT: u32 = 4;
/// The bits from one window of [`Question::Magnitude`] to the next.
pub const WINDOW_STEP: u32 = 2;
/// Gates of two inputs join the digits of any word in this many rounds.
const MOST_ROUNDS: usize = 6;

/// What a circuit says of two addends A and B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Question {
    /// The carry into the top one of `width` bits.
    Carry { width: u32 },
    /// Whether A + B is all ones in `width` bits.
    AllOnes { width: u32 },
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

/// How P1 and P2 come by their summands of a polynomial in the α.
#[derive(Clone, Copy, Debug)]
pub enum Coefficient {
    /// It is 1.
    One,
    /// It is the α of the wire that was opened n-th. P0 had no part in that wire, so its α is just the
    /// two masks that opened it.
    Masks(usize),
    /// It is the n-th of [`Circuit::dealt`].
    Dealt(usize),
}

/// A polynomial in wires. The result is the next wire.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    /// Wires to add, which need not be opened.
    pub plus: Vec<usize>,
    /// The monomials in the α that P0 adds.
    pub kept: Vec<usize>,
    /// The monomials in the β that the others add, with their coefficients.
    pub terms: Vec<(usize, Coefficient)>,
}

/// One round.
#[derive(Clone, Debug, Default)]
pub struct Level {
    /// The wires that are opened, each with the monomial that it becomes.
    pub opened: Vec<(usize, usize)>,
    /// Further monomials, each with the two earlier ones that it is the product of.
    pub products: Vec<(usize, [usize; 2])>,
    /// The gates that then have their operands.
    pub gates: Vec<Gate>,
}

/// The circuit for a question. Wires are numbered digit by digit, and then gate by gate.
#[derive(Clone, Debug, Serialize)]
pub struct Circuit {
    /// What it answers.
    pub question: Question,
    /// The rounds that it was allowed, which with the question decide all the rest.
    rounds: usize,
    /// The digits, lowest first.
    #[serde(skip)]
    pub digits: Vec<Digit>,
    /// The rounds of the tree.
    #[serde(skip)]
    pub levels: Vec<Level>,
    /// The sums of monomials in the α that P0 deals.
    #[serde(skip)]
    pub dealt: Vec<Vec<usize>>,
    /// The number of wires.
    #[serde(skip)]
    pub wires: usize,
    /// The number of monomials.
    #[serde(skip)]
    pub monomials: usize,
    /// The wires with the answer, and whether each is negated. A carry into the lowest bit has none.
    #[serde(skip)]
    pub outputs: Vec<(usize, bool)>,
}

impl Circuit {
    /// The circuit that sends least in at most `rounds`, if any is so quick.
    pub fn within(question: Question, rounds: usize) -> Option<Arc<Circuit>> {
        type Circuits = HashMap<(Question, usize), Option<Arc<Circuit>>>;
        static BUILT: LazyLock<Mutex<(Circuits, tree::Trees)>> = LazyLock::new(Mutex::default);
        let (built, trees) = &mut *crate::lock(&BUILT);
        let rounds = rounds.min(MOST_ROUNDS);
        let build =
            || Some(Arc::new(build::circuit(question, rounds, trees.best(question, rounds)?)));
        built.entry((question, rounds)).or_insert_with(build).clone()
    }

    /// The circuit that takes the least time for `len` elements, if a round takes as long as `round_bytes`.
    pub fn fastest(question: Question, len: usize, round_bytes: u64) -> Arc<Circuit> {
        let time = |circuit: &Circuit| {
            let bytes = len.div_ceil(64) as u128 * 8 * circuit.bits_sent() as u128;
            bytes + circuit.levels.len() as u128 * u128::from(round_bytes)
        };
        // Past the rounds of gates of two inputs on digits of three bits, another saves only a bit or two.
        let digits = match question {
            Question::Carry { width } => (width - 1).div_ceil(3),
            Question::AllOnes { width } => width.div_ceil(3),
            Question::Magnitude { windows } => windows + 1,
        };
        let most = digits.next_power_of_two().ilog2() as usize;
        let mut all = (0..=most).filter_map(|rounds| Circuit::within(question, rounds));
        let mut best = all.next().expect("gates of two inputs take no more rounds");
        // Once the rounds alone would take longer, no later circuit need be built.
        while time(&best) > (best.levels.len() as u128 + 1) * u128::from(round_bytes)
            && let Some(next) = all.next()
        {
            best = std::cmp::min_by_key(best, next, |circuit| time(circuit));
        }
        best
    }

    /// The rows of all digits' tables.
    pub fn table_rows(&self) -> usize {
        self.digits.iter().map(|digit| (1 << digit.bits) - 1).sum()
    }

    /// The wires that all levels open.
    pub fn opened(&self) -> usize {
        self.levels.iter().map(|level| level.opened.len()).sum()
    }

    /// The bits that it sends for each element.
    fn bits_sent(&self) -> usize {
        self.table_rows() + self.dealt.len() + 2 * self.opened()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a circuit with no P0, so that every α is zero.
    fn in_the_clear(circuit: &Circuit, a: usize, b: usize) -> usize {
        let (mut wires, mut monomials) = (Vec::new(), vec![0; circuit.monomials]);
        for Digit { start, bits, wires: thresholds } in &circuit.digits {
            let sum = (a >> start) % (1 << bits) + (b >> start) % (1 << bits);
            let reached = |each: &Vec<usize>| each.iter().filter(|&&at| sum >= at).count() % 2;
            wires.extend(thresholds.iter().map(reached));
        }
        for Level { opened, products, gates } in &circuit.levels {
            opened.iter().for_each(|&(wire, monomial)| monomials[monomial] = wires[wire]);
            products.iter().for_each(|&(it, [x, y])| monomials[it] = monomials[x] & monomials[y]);
            for Gate { plus, kept, .. } in gates {
                let terms =
                    plus.iter().map(|&it| wires[it]).chain(kept.iter().map(|&it| monomials[it]));
                wires.push(terms.sum::<usize>() % 2);
            }
        }
        let bit = |&(wire, is_negated): &(usize, bool)| wires[wire] ^ usize::from(is_negated);
        circuit.outputs.iter().rev().fold(0, |answer, output| 2 * answer + bit(output))
    }

    #[test]
    fn a_magnitude_brackets_every_value_however_it_is_split() {
        for (windows, rounds) in (1..=5).flat_map(|windows| [(windows, 2), (windows, 3)]) {
            let circuit = Circuit::within(Question::Magnitude { windows }, rounds).unwrap();
            let (top, half) = (WINDOW_STEP * (windows - 1), 1 << (circuit.outputs.len() - 1));
            for x in -7 << top..=7isize << top {
                for c in (0..16usize << top).step_by(if windows < 4 { 1 } else { 53 }) {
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

    #[test]
    fn the_more_a_round_is_worth_the_fewer_there_are() {
        let cost = |question, round_bytes| {
            let circuit = Circuit::fastest(question, 1 << 20, round_bytes);
            (circuit.levels.len(), circuit.bits_sent())
        };
        for width in [13, 18, 30, 46, 64, 128] {
            let windows = width / 2 - 1;
            for question in [
                Question::Carry { width },
                Question::AllOnes { width },
                Question::Magnitude { windows },
            ] {
                let [lean, quick] = [0, u64::MAX].map(|round_bytes| cost(question, round_bytes));
                assert!(quick.0 < lean.0 && lean.1 < quick.1, "{question:?}: {lean:?}, {quick:?}");
            }
            assert_eq!(
                cost(Question::Carry { width }, u64::MAX).0,
                if width <= 25 { 1 } else { 2 }
            );
        }
    }
}
