//! From a tree to the gates of a circuit.
//!
//! A span either *defers* to lower digits, and then its *verdicts* are all zero, or decides. So joined
//! spans defer if all do, and have the sum of each one's verdict times whether all above it defer.

use std::collections::{BTreeMap, HashMap};

use super::tree::Tree;
use super::{Circuit, Coefficient, Digit, Gate, Level, Question, WINDOW_STEP};

/// A wire or zero, and whether it is negated.
type Signal = (Option<usize>, bool);
const ZERO: Signal = (None, false);

/// A sum of monomials modulo 2. Each is a set of the wires that one join reads, as bits.
type Polynomial = Vec<u64>;

struct Span {
    defers: Signal,
    verdicts: Vec<Signal>,
}

enum Node {
    Ready(Span),
    /// A join that is yet to be made.
    Waiting(Vec<Node>, u32),
}

struct Builder {
    circuit: Circuit,
    /// The wires that come from digits.
    leaves: usize,
    /// The level that is being built.
    level: Level,
    /// For each wire that has been opened, its monomial and how many were opened before it.
    opened: HashMap<usize, (usize, usize)>,
    /// The position of each sum that is dealt.
    dealt: HashMap<Vec<usize>, usize>,
    /// The wires that the current join reads, and the monomials that it has made of them.
    read: Vec<usize>,
    made: HashMap<u64, usize>,
}

/// The circuit of `tree`, which was the best in `rounds`.
pub fn circuit(question: Question, rounds: usize, tree: Tree) -> Circuit {
    let (digits, levels, dealt, outputs) = Default::default();
    let mut circuit =
        Circuit { question, rounds, digits, levels, dealt, wires: 0, monomials: 0, outputs };
    let mut root = add_digits(&mut circuit, &tree);
    let (level, opened, dealt, read, made) = Default::default();
    let mut builder = Builder { leaves: circuit.wires, circuit, level, opened, dealt, read, made };
    let Span { defers, mut verdicts } = loop {
        if let Node::Ready(span) = root {
            break span;
        }
        builder.advance(&mut root);
        let level = std::mem::take(&mut builder.level);
        builder.circuit.levels.extend((!level.gates.is_empty()).then_some(level));
    };
    match question {
        Question::Carry { .. } => {}
        Question::AllOnes { .. } => verdicts.push(defers),
        Question::Magnitude { .. } => verdicts.rotate_left(1),
    }
    let outputs =
        verdicts.iter().filter_map(|&(wire, is_negated)| Some((wire?, is_negated))).collect();
    Circuit { outputs, ..builder.circuit }
}

/// Adds the digits of `tree`, lowest first.
fn add_digits(circuit: &mut Circuit, tree: &Tree) -> Node {
    let bits = match *tree {
        Tree::Digit(bits) => bits,
        Tree::Join(ref parts, place_bits) => {
            return Node::Waiting(
                parts.iter().map(|it| add_digits(circuit, it)).collect(),
                place_bits,
            );
        }
    };
    if bits == 0 {
        return Node::Ready(Span { defers: ZERO, verdicts: vec![ZERO] });
    }
    let after = |step: Option<u32>| {
        circuit.digits.last().map_or(0, |it| it.start + step.unwrap_or(it.bits))
    };
    let (propagates, generates) = (vec![(1 << bits) - 1, 1 << bits], vec![1 << bits]);
    let (start, defers, verdict) = match circuit.question {
        Question::Carry { .. } if circuit.digits.is_empty() => (0, None, Some(generates)),
        Question::Carry { .. } => (after(None), Some(propagates), Some(generates)),
        Question::AllOnes { .. } => (after(None), Some(propagates), None),
        // The sum is 15 more than the difference, so that is within 1 at 0, 14 to 16, and 30, and is
        // lower at 7 to 13 and 23 to 29.
        Question::Magnitude { .. } => {
            (after(Some(WINDOW_STEP)), Some(vec![0, 1, 14, 17, 30]), Some(vec![7, 14, 23, 30]))
        }
    };
    let mut wires = Vec::new();
    let mut wire = |thresholds: Vec<usize>| {
        wires.push(thresholds);
        (Some(circuit.wires + wires.len() - 1), false)
    };
    let span = Span {
        defers: defers.map_or(ZERO, &mut wire),
        verdicts: verdict.map(wire).into_iter().collect(),
    };
    circuit.wires += wires.len();
    circuit.digits.push(Digit { start, bits, wires });
    Node::Ready(span)
}

/// Adds the product of `x` and `y` to `sum`.
fn add_product(sum: &mut Polynomial, x: &[u64], y: &[u64]) {
    for monomial in x.iter().flat_map(|x| y.iter().map(move |y| x | y)) {
        match sum.binary_search(&monomial) {
            Ok(at) => _ = sum.remove(at),
            Err(at) => sum.insert(at, monomial),
        }
    }
}

impl Builder {
    /// Makes every join whose parts were ready before this level.
    fn advance(&mut self, node: &mut Node) {
        let Node::Waiting(parts, place_bits) = node else { return };
        let ready =
            parts.iter().map(|it| if let Node::Ready(span) = it { Some(span) } else { None });
        match ready.collect::<Option<Vec<&Span>>>() {
            Some(spans) => *node = Node::Ready(self.join(&spans, *place_bits)),
            None => parts.iter_mut().for_each(|part| self.advance(part)),
        }
    }

    fn join(&mut self, parts: &[&Span], place_bits: u32) -> Span {
        self.read.clear();
        self.made.clear();
        let mut verdicts = vec![Polynomial::new(); parts[0].verdicts.len() + place_bits as usize];
        let mut all_defer = vec![0];
        for (place, part) in parts.iter().enumerate().rev() {
            // The new bits of the position are those of the part that decides.
            let decides = (part.defers.0, !part.defers.1);
            let places =
                (0..place_bits).map(|bit| if place >> bit & 1 == 1 { decides } else { ZERO });
            for (sum, verdict) in
                verdicts.iter_mut().zip(part.verdicts.iter().copied().chain(places))
            {
                add_product(sum, &all_defer, &self.polynomial(verdict));
            }
            let above = std::mem::take(&mut all_defer);
            add_product(&mut all_defer, &above, &self.polynomial(part.defers));
        }
        Span {
            verdicts: verdicts.iter().map(|it| self.signal(it)).collect(),
            defers: self.signal(&all_defer),
        }
    }

    fn polynomial(&mut self, (wire, is_negated): Signal) -> Polynomial {
        let variable = wire.map(|wire| {
            self.read.extend((!self.read.contains(&wire)).then_some(wire));
            1 << self.read.iter().take_while(|&&it| it != wire).count()
        });
        is_negated.then_some(0).into_iter().chain(variable).collect()
    }

    /// The lowest wire of a monomial.
    fn wire(&self, monomial: u64) -> usize {
        self.read[monomial.trailing_zeros() as usize]
    }

    /// The value of a polynomial, from a new gate if it needs one.
    fn signal(&mut self, polynomial: &[u64]) -> Signal {
        let is_negated = polynomial.first() == Some(&0);
        let wire = match polynomial[is_negated.into()..] {
            [] => None,
            [only] if only.is_power_of_two() => Some(self.wire(only)),
            ref monomials => {
                let gate = self.gate(monomials);
                self.level.gates.push(gate);
                self.circuit.wires += 1;
                Some(self.circuit.wires - 1)
            }
        };
        (wire, is_negated)
    }

    fn gate(&mut self, monomials: &[u64]) -> Gate {
        let mut gate = Gate::default();
        // A product of sums α + β is the sum, over each set of its wires, of their β times the others' α.
        let mut coefficients = BTreeMap::<u64, Polynomial>::new();
        for &monomial in monomials {
            if monomial.is_power_of_two() {
                gate.plus.push(self.wire(monomial));
                continue;
            }
            gate.kept.push(self.monomial(monomial));
            let smaller = |set: &u64| Some((set - 1) & monomial).filter(|&set| set != 0);
            for set in std::iter::successors(Some(monomial), smaller) {
                coefficients.entry(set).or_default().push(monomial ^ set);
            }
        }
        for (set, coefficient) in coefficients {
            let (monomial, has_one) = (self.monomial(set), coefficient[0] == 0);
            gate.terms.extend(has_one.then_some((monomial, Coefficient::One)));
            let rest = self.coefficient(&coefficient[has_one.into()..]);
            gate.terms.extend(rest.map(|rest| (monomial, rest)));
        }
        gate
    }

    /// How P1 and P2 get a polynomial in the α, unless it is zero.
    fn coefficient(&mut self, polynomial: &[u64]) -> Option<Coefficient> {
        let sum: Vec<usize> = polynomial.iter().map(|&it| self.monomial(it)).collect();
        Some(match *polynomial {
            [] => return None,
            [only] if only.is_power_of_two() && self.wire(only) < self.leaves => {
                Coefficient::Masks(self.opened[&self.wire(only)].1)
            }
            _ => Coefficient::Dealt(*self.dealt.entry(sum).or_insert_with_key(|sum| {
                self.circuit.dealt.push(sum.clone());
                self.circuit.dealt.len() - 1
            })),
        })
    }

    /// The number of a monomial, whose wires are opened if they have not been.
    fn monomial(&mut self, set: u64) -> usize {
        let (wire, rest) = (self.wire(set), set & (set - 1));
        let known =
            if rest == 0 { self.opened.get(&wire).map(|it| &it.0) } else { self.made.get(&set) };
        if let Some(&known) = known {
            return known;
        }
        let factors = (rest != 0).then(|| [set ^ rest, rest].map(|it| self.monomial(it)));
        let number = self.circuit.monomials;
        self.circuit.monomials += 1;
        if let Some(factors) = factors {
            self.made.insert(set, number);
            self.level.products.push((number, factors));
        } else {
            self.opened.insert(wire, (number, self.opened.len()));
            self.level.opened.push((wire, number));
        }
        number
    }
}
