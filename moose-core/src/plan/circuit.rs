//! The boolean circuit behind comparisons, as data: `moose-mpc` runs it, and the cost model counts it.

/// The bits that one table lookup adds. Three sends least: 7 bits of table, and 7.5 for the tree.
pub const LEANEST_DIGIT: u32 = 3;

/// `x AND y`, XOR `plus` if there is one. The result is the next wire.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    /// The wires to multiply, which their level has reshared.
    pub factors: [usize; 2],
    /// A wire to add, which needs no resharing.
    pub plus: Option<usize>,
}

/// One round.
#[derive(Clone, Debug, Default)]
pub struct Level {
    /// The wires that are reshared first.
    pub reshared: Vec<usize>,
    /// The gates that then have their operands.
    pub gates: Vec<Gate>,
}

/// A tree over the digits of two addends. Digit j has wires 2j (it generates a carry) and 2j + 1
/// (it propagates one).
#[derive(Clone, Debug)]
pub struct Circuit {
    /// The size of each digit, lowest first.
    pub digits: Vec<u32>,
    /// The rounds of the tree.
    pub levels: Vec<Level>,
    /// The wire with the answer, unless there are no digits.
    pub output: Option<usize>,
}

impl Circuit {
    /// The digit size that takes fewest rounds without sending much more.
    pub fn quickest_digit(width: u32, zero: bool) -> u32 {
        let leaves = |digit: u32| (width - u32::from(!zero)).div_ceil(digit).next_power_of_two();
        LEANEST_DIGIT + u32::from(leaves(LEANEST_DIGIT + 1) < leaves(LEANEST_DIGIT))
    }

    /// For a sum of `width` bits in digits of 3 or 4: whether every digit propagates if `zero`, or else
    /// the carry into the top bit.
    pub fn new(width: u32, zero: bool, digit: u32) -> Circuit {
        let positions = width - u32::from(!zero);
        let starts = (0..positions).step_by(digit as usize);
        let digits: Vec<u32> = starts.map(|start| digit.min(positions - start)).collect();
        // No carry enters the lowest span, so whether it propagates one does not matter.
        let leaf = |j: usize| [(!zero).then_some(2 * j), (zero || j > 0).then_some(2 * j + 1)];
        let mut spans: Vec<[Option<usize>; 2]> = (0..digits.len()).map(leaf).collect();
        let mut wires = 2 * digits.len()..;
        let mut levels = Vec::new();
        while spans.len() > 1 {
            let mut level = Level::default();
            let mut join = |pair: &[[Option<usize>; 2]]| {
                let &[low, [generates, Some(propagates)]] = pair else { return pair[0] };
                level.reshared.extend(low.iter().flatten().chain([&propagates]));
                [(low[0], generates), (low[1], None)].map(|(wire, plus)| {
                    level.gates.push(Gate { factors: [wire?, propagates], plus });
                    wires.next()
                })
            };
            spans = spans.chunks(2).map(&mut join).collect();
            levels.push(level);
        }
        Circuit { digits, levels, output: spans.first().and_then(|span| span[usize::from(zero)]) }
    }

    /// The rows of all digits' tables.
    pub fn table_rows(&self) -> usize {
        self.digits.iter().map(|bits| (1 << bits) - 1).sum()
    }

    /// Whether `wire` comes from a gate. P0 has no part in the wires that come from tables.
    pub fn is_inner(&self, wire: usize) -> bool {
        wire >= 2 * self.digits.len()
    }
}
