//! A `private_group_by`: caps each unit's rows, puts values on their grid, sums each group, and adds noise.
//!
//! Each of the three parties draws a part of the noise in the clear (`host/noise.rs`) and shares it, so noise costs one
//! input of a word from each, for each total. A party that takes its own part off a result is left with the other two,
//! which are discrete Laplace noise of scale sensitivity / epsilon (Ghosh, Roughgarden and Sundararajan, STOC 2009).
//! A party that may cheat could give anything as its part, so a checked placement draws all of it in secret.
//! Means and floats are worked out from the noisy whole numbers alone.

use std::cell::RefCell;

use super::Lowering;
use super::groups::Groups;
use super::ranges;
use super::relation::{Column, Key, Relation};
use super::vectors::{Vector, Vectors};
use crate::table::optimise::optimise;
use crate::table::private::{Estimate, Grid, Measure, Mechanism, Protected};
use crate::table::{Aggregation, ColumnType, Named, Query};
use crate::typed::{Source, TypedGraph, ValueId};
use crate::{DType, Op, Result};

impl Lowering<'_> {
    /// The table of `query`, a `private_group_by`. All its readers get the same one, since two totals under one
    /// noise would show their difference.
    pub(super) fn private(&self, query: &Query) -> Result<Relation> {
        let v = self.vectors;
        if let Some(known) = v.privacy.results.borrow().get(&query.node) {
            return Ok(known.clone());
        }
        let mechanism = Mechanism::of(&v.graph, &Protected::of(&v.graph), query.node)?;
        let rows = optimise(&v.graph, &mechanism.rows, &|node| self.length(node))?;
        let table = Lowering { known: RefCell::default(), ..*self }.relation(&rows)?;
        self.enter(query.on, query.node)?;
        let noisy = || v.noisy_groups(table, &mechanism, &query.schema.columns);
        let result = v.with_texts(mechanism.rows.texts, noisy)?;
        v.privacy.results.borrow_mut().insert(query.node, result.clone());
        Ok(result)
    }
}

impl Vectors {
    /// The result of `mechanism` on `table`, in columns of these `types`.
    fn noisy_groups(
        &self,
        mut table: Relation,
        mechanism: &Mechanism,
        types: &Named<ColumnType>,
    ) -> Result<Relation> {
        let Mechanism { capped_by, max_rows, by, groups: count, measures, share, .. } = mechanism;
        if let Some(ids) = capped_by {
            table = self.capped(table, ids, *max_rows)?;
        }
        let keys = self.used_columns(&table, by)?;
        table.present =
            self.all(&Vec::from_iter(keys.iter().map(|key| key.valid).chain([table.present])));
        let groups = self.declared_groups(table.rows, &keys, *count)?;
        let mut noisy = Vec::new();
        for (at, measure) in measures.iter().enumerate() {
            let terms = self.terms(measure, &table)?;
            let terms = self.stack(&[(terms, table.rows), (self.zero(self.dtype(terms)), *count)]);
            let totals = groups.total(groups.sort(terms), false);
            ensure!(
                ranges::is_narrow(self.range(totals)),
                "a sum of {} rows within these bounds could overflow; narrow them, or cast the values to float",
                table.rows
            );
            let noise = self.noise(at, measure.sensitivity, *share, *count);
            noisy.push(self.cleared(self.apply(Op::Add, &[totals, noise])));
        }

        let (mut columns, mut stride) = (Vec::new(), *count);
        for (name, ty) in &types.0 {
            let values = match mechanism.estimates.get(name) {
                Some(&estimate) => self.estimate(estimate, measures, &noisy, ty),
                None => {
                    let choices = ty.range()[1] as usize + 1;
                    stride /= choices;
                    let codes = (0..*count).map(|group| (group / stride % choices) as i64);
                    self.cast(self.listed(codes.collect()), ty.dtype())
                }
            };
            columns.push((name.clone(), self.whole(ty.clone(), values)));
        }
        Ok(self.relation(*count, self.scalar(true), Named(columns)))
    }

    /// `table` with at most `most` rows for each value of `ids`. They are a uniform sample of that value's rows,
    /// whatever the others are, so the order of a file biases nothing.
    fn capped(&self, table: Relation, ids: &[String], most: i64) -> Result<Relation> {
        // No other shuffle has so low an id.
        let shuffle = Op::Shuffle { len: table.rows as i64, id: i64::MIN + self.node.get() as i64 };
        let lots = self.assume(self.apply(shuffle, &[]), [0, table.rows as i128 - 1]);
        let order = [Key::ascending(self.whole(ColumnType::Int, lots))];
        let units = Groups::ordered(self, &table, &self.used_columns(&table, ids)?, &order)?;
        let is_kept = self.with_int(Op::Less, units.index(), most);
        Ok(self.filtered(table, self.moved(is_kept, &self.inverse(&units.sort))))
    }

    /// The `count` groups of `keys`, over their `rows` and then one more row for each, so that all occur.
    fn declared_groups(&self, rows: usize, keys: &[Column], count: usize) -> Result<Groups<'_>> {
        let mut group = self.int(0);
        for key in keys {
            let code = self.mask(key.valid, self.cast(key.values, DType::Int64));
            group = self.add(self.affine(group, key.ty.range()[1] + 1, 0), code);
        }
        let all = self.stack(&[(group, rows), (self.positions(count), count)]);
        let key = self.whole(ColumnType::Int, self.assume(all, [0, count as i128 - 1]));
        let table = self.relation(rows + count, self.scalar(true), Named(vec![]));
        Groups::new(self, &table, (count > 1).then_some(key).as_slice(), &[])
    }

    /// What each row of `table` adds to `measure`.
    fn terms(&self, Measure { of, grid, .. }: &Measure, table: &Relation) -> Result<Vector> {
        let function = if grid.is_some() { Aggregation::Sum } else { Aggregation::Count };
        let Column { values, valid, .. } = self.aggregated(&function.of(of.clone()), table)?;
        Ok(grid.map_or(valid, |grid| {
            self.mask(valid, self.early(&[values], |x| self.on_grid(x[0], &grid)))
        }))
    }

    /// The numbers `x`, in steps from the origin of `grid`.
    fn on_grid(&self, mut x: Vector, grid: &Grid) -> Vector {
        if self.dtype(x).is_float() {
            let [least, most] = grid.bounds().map(|end| self.scalar(end));
            x = self.apply(Op::Minimum, &[self.apply(Op::Maximum, &[x, least]), most]);
            x = self.apply(Op::Round, &[self.apply(Op::Multiply, &[x, self.scalar(grid.steps)])]);
            x = self.cast(x, DType::Int64);
        }
        // Floats are clipped again, so that the sensitivity rests on integers alone.
        let ([least, most], [low, high]) = (grid.ends, self.range(x));
        for (may_pass, op, end) in
            [(low < least.into(), Op::Maximum, least), (high > most.into(), Op::Minimum, most)]
        {
            if may_pass {
                x = self.with_int(op, x, end);
            }
        }
        let ends = [low, high].map(|end| end.clamp(least.into(), most.into()));
        self.affine(self.assume(x, ends), 1, -grid.origin)
    }

    /// The sum of all parties' parts for the `len` totals of the measure at `position`.
    fn noise(
        &self,
        position: usize,
        sensitivity: i64,
        [numerator, denominator]: [i64; 2],
        len: usize,
    ) -> Vector {
        let (node, measure, len) = (self.node.get() as i64, position as i64, len as i64);
        let draw = Op::NoisePart { len, sensitivity, numerator, denominator, node, measure };
        if self.graph.checked() == Some(self.on.get()) {
            return self.apply(draw, &[]);
        }
        let parties = self.graph.members(self.on.get()).into_iter();
        let parts = parties.map(|party| self.on_placement(party, || self.apply(draw.clone(), &[])));
        parts.fold(self.int(0), |sum, part| self.add(part, sum))
    }

    /// A column of type `ty`, from the `noisy` totals of `measures`.
    fn estimate(
        &self,
        estimate: Estimate,
        measures: &[Measure],
        noisy: &[Vector],
        ty: &ColumnType,
    ) -> Vector {
        let (Estimate::Total(sum) | Estimate::Mean { sum, .. }) = estimate;
        match (estimate, measures[sum].grid) {
            (Estimate::Mean { count, .. }, Some(grid)) => {
                let offset = self.averaged(self.cast(noisy[sum], DType::Float64), noisy[count], 0);
                let steps = self.add(offset, self.scalar(grid.origin as f64));
                let mean = self.apply(Op::Divide, &[steps, self.scalar(grid.steps)]);
                let [least, most] = grid.bounds().map(|end| self.scalar(end));
                self.apply(Op::Minimum, &[self.apply(Op::Maximum, &[mean, least]), most])
            }
            (_, Some(grid)) if *ty == ColumnType::Float => self.ratio(noisy[sum], grid.steps),
            _ => noisy[sum],
        }
    }
}

/// A new stage or the end of a loop has tables lowered again, and a second draw would spend the epsilon twice.
pub(super) fn ensure_one_draw(typed: &TypedGraph, value: ValueId) -> Result<()> {
    let draw = |source: &Source| match source {
        Source::Op { op, on, .. } if matches!(**op, Op::NoisePart { .. }) => {
            Some((op.clone(), *on))
        }
        _ => None,
    };
    let own = draw(&typed[value].source);
    ensure!(
        own.is_none() || typed.values()[..value].iter().all(|it| draw(&it.source) != own),
        "a noisy table is read on both sides of a loop or of a `select`; take all that is needed of it before that"
    );
    Ok(())
}
