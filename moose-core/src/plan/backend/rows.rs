//! Permutations as lists, and the routes that columns take under them.

use std::ops::Range;
use std::sync::Arc;

use super::{Backend, Held};
use crate::plan::numeric::{Arrangement, Arranging, Bound, Clear, Secret};
use crate::plan::{
    Arrange, Circuit, Form, Holding, Kernel, Leg, Matching, Question, Quicksort, Ring, Route,
    StepId, Term, position_bits,
};

/// Who has the lists of an arrangement.
#[derive(Clone, Copy, Default)]
pub(super) enum Knowledge {
    /// The first role has the permutation, and the second its first factor.
    Owned([usize; 2]),
    #[default]
    Hidden,
    /// It is the inverse of a hidden one.
    HiddenInverse,
    Matched(Matching),
}

impl Knowledge {
    /// The roles that should hold the summands as a route begins, the one that can do most first.
    fn pair(self) -> [usize; 2] {
        match self {
            Knowledge::Owned(pair) => pair,
            Knowledge::Hidden => [0, 1],
            Knowledge::HiddenInverse => [1, 2],
            Knowledge::Matched(Matching { owners: [left, right], .. }) => [right, left],
        }
    }

    /// Applies the permutation of `rows` rows that is the step's `input`, and keeps `range` of them.
    fn apply(self, route: Route, input: usize, rows: usize, range: Range<usize>) -> Route {
        match self {
            Knowledge::Owned(pair) => route.factored(pair, [input, 0], range),
            Knowledge::Hidden => route.hidden(input, rows, range),
            Knowledge::HiddenInverse => route.hidden_inverse(input, rows, range),
            Knowledge::Matched(_) => unreachable!("a match is no permutation"),
        }
    }
}

impl Backend {
    fn knowledge(&self, of: Arrangement) -> (Knowledge, usize) {
        (self.values[of.0].knowledge, self.values[of.0].len)
    }

    /// The start of a route for `width` bits of a holding of `rows` rows, and the step that it reads.
    /// A member's input starts from that member, and so need never be shared.
    fn route(&self, held: Held, pair: [usize; 2], size: [usize; 2], width: u32) -> (Route, StepId) {
        let maker = held.step.checked_sub(self.first).map(|at| &self.steps[at]);
        let (holding, step) = match maker.map(|step| (&step.kernel, &step.inputs)) {
            Some((&Kernel::Share { owner, .. }, source)) => {
                (Holding::Only([0, 1, 2].map(|role| role == owner)), source[0])
            }
            Some((Kernel::Route(earlier), _)) => (Holding::Only(earlier.holders), held.step),
            _ => (Holding::Form(held.form), held.step),
        };
        let route = Route::new((holding, held.ring), pair, size, width);
        (route.without(3 - pair[0] - pair[1]), step)
    }

    /// As `route`, for the holding of `x` that needs the fewest messages.
    fn route_of(&mut self, x: Secret, by: Knowledge, rows: usize, width: u32) -> (Route, StepId) {
        let size = [rows, self[x].len / rows.max(1)];
        if self.is_checked() {
            let split = self.split_up_to(x, width, width);
            return (Route::checked(split.ring, size, width), split.step);
        }
        let widest = self.held_in(x, width);
        let usable = self[x].held.iter().copied().filter(|held| held.width >= width);
        let routes = usable.chain([widest]).map(|held| self.route(held, by.pair(), size, width));
        let cost = |(route, _): &(Route, StepId)| {
            (route.legs.len(), route.holders.iter().filter(|&&holds| holds).count())
        };
        routes.min_by_key(cost).expect("a number is held somehow")
    }

    /// Moves the `rows` rows of `x` along the route that `finish` completes, by the lists of `inputs`.
    fn move_rows(
        &mut self,
        own: Secret,
        (x, rows): (Secret, usize),
        inputs: &[Arrangement],
        finish: impl FnOnce(Route) -> Route,
    ) -> Held {
        let bound = self[own].bound;
        // One more bit lets the difference of two such results use them as they are.
        let most = self.held_in(x, bound.width()).width.min(bound.ring().bits());
        let width = most.min(bound.width() + u32::from(matches!(bound, Bound::Max(_))));
        let (route, source) = self.route_of(x, self.knowledge(inputs[0]).0, rows, width);
        let (route, ring) = (finish(route), bound.ring());
        let inputs: Vec<StepId> = inputs.iter().map(|it| self.step(it.0)).chain([source]).collect();
        let form = route.form();
        let step = self.emit(Kernel::Route(Arc::new(route)), &inputs, ring, self[own].len);
        Held { step, form, ring, width }
    }

    pub(super) fn permute(&mut self, own: Secret, x: Secret, by: Arrangement, keep: usize) -> Held {
        let (knowledge, rows) = self.knowledge(by);
        self.move_rows(own, (x, rows), &[by], |route| knowledge.apply(route, 0, rows, 0..keep))
    }

    /// The differences of the rows are merged with a zero for each position, just before the row that it
    /// names. The sum from there to the end is that row (Laud, 2015).
    pub(super) fn fetch(
        &mut self,
        own: Secret,
        x: Secret,
        by: [Arrangement; 2],
        count: usize,
    ) -> Held {
        let [(there, all), (back, _)] = by.map(|it| self.knowledge(it));
        self.move_rows(own, (x, all - count), &by, |route| {
            let route = route.then(Leg::Differences).then(Leg::Pad(all));
            let route = there.apply(route, 0, all, 0..all).then(Leg::Sums);
            back.apply(route, 1, all, all - count..all)
        })
    }

    /// Each query takes its row from the shuffled ones, and that is copied to the left rows with its key as
    /// in [`Backend::fetch`]. Spare queries come last and find zeros, so their differences fill the gaps.
    pub(super) fn matched(&mut self, own: Secret, x: Secret, by: Arrangement) -> Held {
        let (Knowledge::Matched(matching), queries) = self.knowledge(by) else {
            unreachable!("only a match has matched rows")
        };
        let ([left, right], all) = (matching.owners, matching.total());
        self.move_rows(own, (x, matching.rows[1]), &[by], |route| {
            route
                .then(Leg::Pad(all))
                .factored([right, left], [0, Matching::SHUFFLED], 0..all)
                .without(right)
                .then(Leg::Gather { list: [0, Matching::FOUND], range: 0..queries })
                .then(Leg::Differences)
                .factored([left, matching.helper()], [0, Matching::SPREAD], 0..queries)
                .then(Leg::Sums)
                .factored([left, right], [0, Matching::RESTORED], 0..queries)
        })
    }

    fn lists(&mut self, arrange: Arrange, inputs: Vec<StepId>, len: usize) -> StepId {
        let site = self.placements[self.on].site.clone();
        self.push(site, Kernel::Arrange(Arc::new(arrange)), inputs, None, len)
    }

    pub(super) fn arrange(&mut self, own: Secret, arranging: &Arranging) {
        let (len, mut knowledge) = (self[own].len, Knowledge::Hidden);
        let (arrange, inputs) = match *arranging {
            Arranging::Given { positions, owner, fetched } => {
                // P0 comes first, since a route that ends without it gives the more useful form.
                let owner = self.site_with(owner).0;
                let first = usize::from(owner == 0);
                knowledge = Knowledge::Owned([owner, first]);
                (Arrange::Given { owner, first, fetched }, vec![self.step(positions.0)])
            }
            Arranging::Inverse(of) => {
                knowledge = match self.knowledge(of).0 {
                    Knowledge::Owned([owner, first]) => {
                        Knowledge::Owned([owner, 3 - owner - first])
                    }
                    Knowledge::Hidden => Knowledge::HiddenInverse,
                    _ => Knowledge::Hidden,
                };
                (Arrange::Inverse, vec![self.step(of.0)])
            }
            Arranging::Shuffle => (Arrange::Shuffle, vec![]),
            Arranging::Sort { keys, width, lane, ref wanted } => {
                let (route, source) = self.route_of(keys, knowledge, len, width);
                let circuit = self.circuit(Question::Carry { width }, keys);
                // A comparison sends about five bits for each of its own. A last level may send half of
                // what one round is worth.
                let few = (self.round_bytes / u64::from(width)).min(1 << 20) as usize * 4 / 5;
                let quicksort = Quicksort { lane, wanted: wanted.clone(), few, circuit };
                (Arrange::Sort(route.hidden(0, len, 0..len), quicksort), vec![source])
            }
            Arranging::Destinations(places) => {
                let (route, source) = self.route_of(places, knowledge, len, position_bits(len));
                // On a checked placement all four see the places, so they are shuffled by both sides.
                let route = if route.is_checked {
                    route.hidden(0, len, 0..len)
                } else {
                    route.by_p0(0, len)
                };
                (Arrange::Destinations(route), vec![source])
            }
            Arranging::Match { sides, owners, rows } => {
                let matching = Matching { owners: owners.map(|it| self.site_with(it).0), rows };
                knowledge = Knowledge::Matched(matching);
                self.seek(matching, sides)
            }
        };
        let step = self.lists(arrange, inputs, len);
        (self[own].step, self[own].knowledge) = (Some(step), knowledge);
    }

    /// Emits a match up to its last step, and gives that. A query whose tag is zero moves from its own row
    /// of zeros to the row that it found.
    fn seek(&mut self, matching: Matching, sides: [Clear; 4]) -> (Arrange, Vec<StepId>) {
        let (len, ring, [tag_bits, width]) = (matching.rows[0], Ring::Z64, matching.value_bits());
        let sides = sides.map(|tensor| self.step(tensor.0)).into();
        let sought = self.lists(Arrange::Seek(matching), sides, matching.total());
        let [tags, distances, zeros] = [Matching::TAGS, Matching::DISTANCES, Matching::ZEROS]
            .map(|index| self.emit(Kernel::Summand(index), &[sought], ring, len));
        let split = |this: &mut Self, sum: StepId, ring: Ring, width: u32| {
            this.emit(Kernel::Exchange { width, pair: false }, &[sum], ring, len)
        };
        let (tags, distances) =
            (split(self, tags, ring, tag_bits), split(self, distances, ring, width));
        let question = Question::AllOnes { width: tag_bits };
        let circuit = Circuit::fastest(question, len, self.round_bytes / 3);
        let test = Kernel::Test { ring, offset: 0, skip: 0, circuit };
        let is_found = self.emit(test, &[tags], Ring::Bit, len);
        let is_found = split(self, is_found, Ring::Bit, 1);
        let select = Kernel::Select { width, replicated: false, unflips: false };
        let moves = self.emit(select, &[is_found, distances], ring, len);
        let (form, [left, right]) = (Form::Sum, matching.owners);
        let sum = Kernel::Linear { terms: vec![Term { coefficient: 1, form }; 2], offset: 0, form };
        let positions = self.emit(sum, &[zeros, moves], ring, len);
        let pair = [left, matching.helper()];
        let route = Route::new((Holding::Form(form), ring), pair, [len, 1], width).without(right);
        (Arrange::Found(route), vec![sought, positions])
    }
}
