//! Moving rows, and doing work on cells before they move.
//!
//! A move may bring rows of zeros. A column that is a moved vector is null or absent in those, so a function that
//! is null for nulls can be computed before the move. That is how an owner works on columns that a join has made
//! secret, and the only way to work on their texts.

use super::vectors::{Form, Place, Vector, Vectors};
use crate::op::Running;
use crate::table::faults::DISAGREES;
use crate::{Op, PlacementId, Result};

/// A way to make rows from those of a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Permute(Vector),
    Unpermute(Vector),
    /// The rows at positions that may repeat, where the length names a zero.
    Fetch(Vector),
    /// So many rows from this one, with zeros past either end.
    Window(isize, usize),
    /// The first row of each segment, in all its rows. The vector says where they start.
    CopyDown(Vector),
    Reverse,
    /// The same rows, in a run that fails unless each equals the one before wherever the vector is true.
    Agreeing(Vector),
    /// The one row, as a scalar.
    Only,
}

/// A step, and the placement that takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Move(pub Step, PlacementId);

/// Moves, one after another.
pub(super) type Route = Vec<Move>;

/// What [`Vectors::map_sources`] does to each source. It also gets the mask of the rows that its owner keeps.
pub(super) type OnSource<'a> = &'a dyn Fn(Vector, Vector) -> Result<Vector>;

impl Vectors {
    pub fn route(&self, steps: impl IntoIterator<Item = Step>) -> Route {
        steps.into_iter().map(|step| Move(step, self.on.get())).collect()
    }

    /// The route that undoes a whole permutation.
    pub fn inverse(&self, route: &[Move]) -> Route {
        let undo = |&Move(step, on): &Move| match step {
            Step::Permute(positions) => Move(Step::Unpermute(positions), on),
            other => Move(other, on),
        };
        route.iter().rev().map(undo).collect()
    }

    /// `x` after `route`. A scalar stays as it is, and so gets no zeros.
    pub fn moved(&self, x: Vector, route: &[Move]) -> Vector {
        route.iter().fold(x, |x, &step| match (self.rows(x), step.0) {
            (None, _) => x,
            (Some(rows), Step::Window(0, len)) if rows == len => x,
            (Some(rows), _) => self.on_placement(step.1, || {
                self.formed(self.take(x, rows, step.0), Form::Moved(x, step))
            }),
        })
    }

    pub fn step(&self, x: Vector, step: Step) -> Vector {
        self.moved(x, &self.route([step]))
    }

    fn take(&self, x: Vector, rows: usize, step: Step) -> Vector {
        let slice = |start: Option<isize>, stop: Option<isize>, step: isize| {
            let one = |it: Option<isize>| Some(vec![it.map(|it| it as i64)]);
            let (start, stop, step) = (one(start), one(stop), one(Some(step)));
            self.apply(Op::Slice { start, stop, step, axis: None }, &[x])
        };
        match step {
            Step::Permute(by) => self.apply(Op::Permute { inverse: false }, &[x, by]),
            Step::Unpermute(by) => self.apply(Op::Permute { inverse: true }, &[x, by]),
            Step::Fetch(by) => self.apply(Op::Fetch, &[x, by]),
            Step::CopyDown(starts) => self.apply(Op::Scan { kind: Running::First }, &[x, starts]),
            Step::Agreeing(repeats) => {
                // Texts never move. Each function of them comes this way instead.
                if self.dtype(x) != crate::DType::String {
                    self.forbid(self.all(&[repeats, self.changes(&[x], rows)]), DISAGREES);
                }
                x
            }
            Step::Reverse => slice(None, None, -1),
            Step::Only => self.apply(Op::Reshape { shape: Some(vec![]) }, &[x]),
            Step::Window(start, len) => {
                let [first, end] =
                    [start, start + len as isize].map(|it| it.clamp(0, rows as isize));
                let (before, kept) = (((-start).max(0) as usize).min(len), (end - first) as usize);
                let inside = if kept == rows { x } else { slice(Some(first), Some(end), 1) };
                let zero = self.zero(self.dtype(x));
                let parts = [(zero, before), (inside, kept), (zero, len - before - kept)];
                let parts = parts.into_iter().filter(|part| part.1 > 0);
                match &Vec::from_iter(parts.map(|(x, rows)| self.repeated(x, rows)))[..] {
                    &[only] => only,
                    parts => self.apply(Op::Concat { axis: Some(0) }, parts),
                }
            }
        }
    }

    fn last_move(&self, x: Vector) -> Option<(Vector, Move)> {
        match self.form(x).0 {
            Form::Moved(from, by) => Some((from, by)),
            Form::All(_) | Form::Kept(..) => self.last_move(self.original(x)),
            _ => None,
        }
    }

    /// The shortest route that all of `vectors` took from a place where an op on them runs in the clear, and what
    /// they were there. If there is none, they are as they were.
    pub fn peel(&self, vectors: &[Vector]) -> (Route, Vec<Vector>) {
        let (mut route, mut roots) = (Route::new(), vectors.to_vec());
        while !self.is_clear(&roots) {
            let mut moves = Vec::new();
            for root in roots.iter_mut().filter(|x| self.rows(**x).is_some()) {
                let last = self.last_move(*root);
                moves.push(last.map(|it| it.1));
                *root = last.map_or(*root, |it| it.0);
            }
            moves.dedup();
            let [Some(common)] = moves[..] else { return (Route::new(), vectors.to_vec()) };
            route.insert(0, common);
        }
        (route, roots)
    }

    /// `work` on `vectors`, done before they move if an owner can do it then.
    pub fn early(&self, vectors: &[Vector], work: impl FnOnce(&[Vector]) -> Vector) -> Vector {
        let (route, roots) = self.peel(vectors);
        self.moved(work(&roots), &route)
    }

    /// `x`, unless it has rows of zeros from a move that `valid` does not make null. Then it is a plain vector,
    /// so that no function of it is computed before that move.
    pub fn with_nulls(&self, x: Vector, valid: Vector) -> Vector {
        let mut pair = [x, valid];
        while let Some((from, by)) = self.last_move(pair[0]) {
            match self.last_move(pair[1]) {
                Some((valid, same)) if same == by => pair = [from, valid],
                _ => return self.formed(x, Form::Plain),
            }
        }
        x
    }

    /// The vectors that `x` was moved, chosen and stacked from.
    pub fn sources(&self, x: Vector) -> Vec<Vector> {
        let is_source =
            |&x: &Vector| matches!(self.form(x).0, Form::Plain | Form::All(_) | Form::Ratio(..));
        self.lineage(x).into_iter().filter(is_source).collect()
    }

    /// Those, with `x` and all that lie between.
    pub fn lineage(&self, x: Vector) -> Vec<Vector> {
        let (mut pending, mut seen) = (vec![x], vec![]);
        while let Some(x) = pending.pop() {
            match self.form(x).0 {
                _ if seen.contains(&x) => continue,
                Form::Moved(from, _) | Form::Kept(from, _) => pending.push(from),
                Form::Choice([_, yes, no]) => pending.extend([yes, no]),
                Form::Stacked(parts) => pending.extend(parts.iter().map(|part| part.0)),
                Form::Plain | Form::All(_) | Form::Ratio(..) => {}
            }
            seen.push(x);
        }
        seen
    }

    /// The rows that are moved in secret on the way from the one source of `x`.
    pub fn rows_moved(&self, mut x: Vector) -> usize {
        let mut total = 0;
        while let Some((from, _)) = self.last_move(x).filter(|_| self.place(x) == Place::Secret) {
            total += self.rows(from).max(self.rows(x)).unwrap_or(0);
            x = from;
        }
        total
    }

    /// What `x` would be if `work` had been done to each of its sources, by its owner.
    pub fn map_sources(&self, x: Vector, work: OnSource) -> Result<Vector> {
        let (form, on) = self.form(x);
        let map = |x: Vector| self.map_sources(x, work);
        match form {
            Form::Plain | Form::All(_) | Form::Ratio(..) => {
                self.at_owner(x, || work(x, self.scalar(true)))
            }
            Form::Kept(text, mask) if matches!(self.form(text).0, Form::Plain) => {
                self.at_owner(x, || work(text, mask).map(|it| self.kept(it, mask)))
            }
            Form::Kept(text, _) => map(text),
            Form::Moved(from, by) => self.on_placement(on, || Ok(self.moved(map(from)?, &[by]))),
            Form::Choice([condition, yes, no]) => self.on_placement(on, || {
                let chosen = self.choose(condition, map(yes)?, map(no)?);
                Ok(self.with_nulls(chosen, self.scalar(true)))
            }),
            Form::Stacked(parts) => self.on_placement(on, || {
                let parts = parts.into_iter().map(|(x, rows)| Ok((map(x)?, rows)));
                Ok(self.stack(&parts.collect::<Result<Vec<_>>>()?))
            }),
        }
    }

    /// `x`, and if it is a text that its owner has, a note of which rows that owner knows to be absent.
    pub fn kept(&self, x: Vector, present: Vector) -> Vector {
        let text = if let Form::Kept(text, _) = self.form(x).0 { text } else { x };
        let is_text = self.dtype(x) == crate::DType::String && self.rows(x).is_some();
        if !is_text || !matches!(self.form(text).0, Form::Plain) {
            return x;
        }
        let [known, _] = self.at_owner(x, || self.split(present, self.place(x)));
        self.formed(text, Form::Kept(text, known))
    }
}
