//! The shape of a circuit: how wide its digits are, and which of them each gate joins.

use super::{MOST_ROUNDS, Question, WIDEST_DIGIT};

/// The most spans that one gate joins. Its cost doubles with each.
const WIDEST_GATE: usize = 6;
/// The cost of what cannot be done. Sums of a few do not overflow.
const NEVER: u32 = u32::MAX / 8;

/// A span of positions.
#[derive(Clone)]
pub enum Tree {
    /// A digit of so many bits.
    Digit(u32),
    /// Spans, lowest first, that one round joins, and the bits of a magnitude's position that this gives.
    Join(Vec<Tree>, u32),
}

/// What is asked of a span.
#[derive(Clone, Copy)]
enum Kind {
    /// Whether it generates a carry. That is all that is asked of the lowest.
    Generates,
    /// That, and whether it propagates one.
    Both,
    /// Only whether it propagates one, which is whether it is all ones.
    Propagates,
}

impl Kind {
    /// What it asks of all its parts but the lowest.
    fn upper(self) -> Kind {
        if let Kind::Generates = self { Kind::Both } else { self }
    }

    /// The bits to join `count` digits: two for each wire that is opened, and one for each coefficient
    /// that is dealt.
    fn join_bits(self, count: u32) -> u32 {
        let dealt = (1 << count) - count - 2;
        match self {
            Kind::Generates => 2 * (2 * count - 2) + dealt,
            Kind::Both => 2 * (2 * count - 1) + dealt + (1 << (count - 1)) - 2,
            Kind::Propagates => 2 * count + dealt,
        }
    }

    /// The further bits if the lowest part comes from a gate, since P0 then deals the α of its wires.
    /// For any other part that is one bit.
    fn lowest_bits(self) -> u32 {
        if let Kind::Both = self { 2 } else { 1 }
    }
}

/// A way to cut a span: its bits, the number of parts, and the positions of the lowest.
type Cut = (u32, usize, usize);

/// The cheapest ways to cut some positions, for one kind and one number of rounds.
#[derive(Clone, Copy)]
struct Cuts {
    /// Into the parts of one gate.
    joined: Cut,
    /// Into each number of upper parts of a later gate.
    listed: [Cut; WIDEST_GATE],
}

/// For each kind and each number of rounds, the cheapest cuts of each number of positions so far.
#[derive(Default)]
pub struct Trees([[Vec<Cuts>; MOST_ROUNDS + 1]; 3]);

fn table_bits(positions: usize) -> u32 {
    if positions <= WIDEST_DIGIT as usize { (1 << positions) - 1 } else { NEVER }
}

impl Trees {
    /// The tree that sends least in at most `rounds`, if any is so quick.
    pub fn best(&mut self, question: Question, rounds: usize) -> Option<Tree> {
        let (kind, positions) = match question {
            Question::Carry { width } => (Kind::Generates, width as usize - 1),
            Question::AllOnes { width } => (Kind::Propagates, width as usize),
            Question::Magnitude { windows } => return counting(windows, rounds),
        };
        self.grow(kind, rounds, positions);
        (self.part_bits(kind, rounds, positions, 0) < NEVER)
            .then(|| self.tree(kind, rounds, positions, 0))
    }

    fn cuts(&self, kind: Kind, rounds: usize, positions: usize) -> &Cuts {
        &self.0[kind as usize][rounds][positions]
    }

    /// The bits of a part, which costs `extra` more unless it is a digit.
    fn part_bits(&self, kind: Kind, rounds: usize, positions: usize, extra: u32) -> u32 {
        table_bits(positions).min(self.cuts(kind, rounds, positions).joined.0 + extra)
    }

    /// Finds the cuts of up to `most` positions, each from those of fewer positions or fewer rounds.
    fn grow(&mut self, kind: Kind, rounds: usize, most: usize) {
        let (known, never) = (self.0[kind as usize][rounds].len(), (NEVER, 0, 0));
        if let Some(before) = rounds.checked_sub(1).filter(|_| known <= most) {
            [kind, kind.upper()].into_iter().for_each(|kind| self.grow(kind, before, most));
        }
        for positions in known..=most {
            // The ways to cut off a lowest part, with its bits.
            let lowest = |rounds: usize, extra: u32| {
                let this = &*self;
                let bits = move |low| (low, this.part_bits(kind, rounds, low, extra));
                (1..positions).map(bits).take_while(|&(_, bits)| bits < NEVER)
            };
            let mut cuts = Cuts { joined: never, listed: [never; WIDEST_GATE] };
            if let Some(before) = rounds.checked_sub(1) {
                for (low, bits) in lowest(before, kind.lowest_bits()) {
                    let rests = &self.cuts(kind.upper(), before, positions - low).listed;
                    for (count, rest) in (2..).zip(&rests[1..]) {
                        let bits = bits + rest.0 + kind.join_bits(count as u32);
                        cuts.joined = cuts.joined.min((bits, count, low));
                    }
                }
            }
            cuts.listed[1] = (table_bits(positions).min(cuts.joined.0 + 1), 1, positions);
            for (low, bits) in lowest(rounds, 1) {
                let rests = &self.cuts(kind, rounds, positions - low).listed;
                for (count, rest) in (2..WIDEST_GATE).zip(&rests[1..]) {
                    cuts.listed[count] = cuts.listed[count].min((bits + rest.0, count, low));
                }
            }
            self.0[kind as usize][rounds].push(cuts);
        }
    }

    fn tree(&self, kind: Kind, rounds: usize, positions: usize, extra: u32) -> Tree {
        let (bits, count, low) = self.cuts(kind, rounds, positions).joined;
        if table_bits(positions) <= bits + extra {
            return Tree::Digit(positions as u32);
        }
        let (mut parts, mut rest) =
            (vec![self.tree(kind, rounds - 1, low, kind.lowest_bits())], positions - low);
        for count in (1..count).rev() {
            let (.., next) = self.cuts(kind.upper(), rounds - 1, rest).listed[count];
            parts.push(self.tree(kind.upper(), rounds - 1, next, 1));
            rest -= next;
        }
        Tree::Join(parts, 0)
    }
}

/// The tree of a magnitude, over an empty digit for position 0 and then the windows. Each level joins
/// two spans or four, and so gives one or two bits of the position. The upper levels have the fewest
/// gates, so they are the wide ones.
fn counting(windows: u32, rounds: usize) -> Option<Tree> {
    let bits = windows.ilog2() as usize + 1;
    let narrow_levels = (2 * rounds.min(bits)).checked_sub(bits)?;
    let mut spans = vec![Tree::Digit(WIDEST_DIGIT); windows as usize + 1];
    spans[0] = Tree::Digit(0);
    for level in 0..rounds.min(bits) {
        let bits = if level < narrow_levels { 1 } else { 2 };
        spans = spans.chunks(1 << bits).map(|parts| Tree::Join(parts.to_vec(), bits)).collect();
    }
    spans.pop()
}
