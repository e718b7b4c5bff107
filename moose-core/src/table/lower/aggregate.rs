//! Aggregates of groups.

use super::expr::Scope;
use super::groups::Groups;
use super::relation::{Column, Key, Relation};
use super::vectors::{Form, Vector, Vectors};
use crate::op::{Exactly, Running};
use crate::table::{Aggregate, Aggregation, ColumnType, Named, Schema};
use crate::{DType, Op, Result};

/// The order that the rows of a group must be in for `function` of `column`, if it needs one.
fn needed_order(function: Aggregation, column: &Column) -> Option<Key> {
    use Aggregation::*;
    let is_text = matches!(column.ty, ColumnType::Text(_));
    let ordered = Key { descending: function == Max, ..Key::ascending(column.clone()) };
    match function {
        CountDistinct => Some(Key::grouping(column.clone())),
        Median | Quantile => Some(ordered),
        Min | Max if is_text => Some(ordered),
        _ => None,
    }
}

impl Vectors {
    /// The values that `aggregate` reads, which are null in absent rows.
    pub fn aggregated(&self, aggregate: &Aggregate, table: &Relation) -> Result<Column> {
        let Some(of) = &aggregate.of else {
            return Ok(self.column(ColumnType::Bool, self.scalar(true), table.present));
        };
        let mut column = self.evaluate(of, Scope::of(table))?;
        use Aggregation::*;
        if let (false, Some(number)) =
            (matches!(aggregate.function, Count | CountDistinct | Min | Max), column.ty.number())
        {
            column = self.converted(column, &number, table.present)?;
        }
        let column = self.used(column, table.present);
        Ok(Column { valid: self.all(&[column.valid, table.present]), ..column })
    }

    /// The groups of `table`, and each of `aggregates` for them.
    pub fn summarised<'a>(
        &'a self,
        table: &Relation,
        by: &[Column],
        aggregates: &[&Aggregate],
    ) -> Result<(Groups<'a>, Vec<Column>)> {
        let values =
            aggregates.iter().map(|it| self.aggregated(it, table)).collect::<Result<Vec<_>>>()?;
        let pairs = || aggregates.iter().zip(&values);
        let inner =
            pairs().find_map(|(aggregate, column)| needed_order(aggregate.function, column));
        let groups = Groups::new(self, table, by, inner.as_slice())?;
        let results = pairs().map(|(aggregate, column)| groups.aggregate(aggregate, column));
        let results = results.collect::<Result<_>>()?;
        Ok((groups, results))
    }

    /// A `group_by` of `table`, which has `schema`.
    pub fn group_by(
        &self,
        (table, schema): (&Relation, &Schema),
        by: &[String],
        aggregates: &Named<Aggregate>,
    ) -> Result<Relation> {
        let keys = self.used_columns(table, by)?;
        // Keys that tell the rows apart decide the others.
        let whole = by.iter().zip(&keys).filter(|it| self.is_always(it.1.valid, true));
        let whole: Named<Column> =
            Named(whole.map(|(name, key)| (name.clone(), key.clone())).collect());
        let sure = schema.unique.iter().filter(|it| !it.is_presumed && !it.columns.is_empty());
        let mut deciding =
            sure.filter_map(|it| it.columns.iter().map(|name| whole.get(name).cloned()).collect());
        let deciding: Vec<Column> = deciding
            .find(|keys: &Vec<Column>| !self.needs_secret_sort(keys, &[]))
            .unwrap_or_else(|| keys.clone());

        let (groups, results) = self.summarised(
            table,
            &deciding,
            &Vec::from_iter(aggregates.0.iter().map(|it| &it.1)),
        )?;
        let columns = keys.iter().map(|key| groups.key(key)).chain(results);
        let names = by.iter().cloned().chain(aggregates.names().map(String::from));
        let present = if by.is_empty() { self.scalar(true) } else { groups.occurs() };
        Ok(self.relation(groups.count, present, Named(names.zip(columns).collect())))
    }

    /// The floats `sum` over `count`, less `ddof`, or anything where that is not positive.
    pub fn averaged(&self, sum: Vector, count: Vector, ddof: i64) -> Vector {
        let divisor = self.with_int(Op::Maximum, self.affine(count, 1, -ddof), 1);
        self.apply(Op::Divide, &[sum, self.cast(divisor, DType::Float64)])
    }
}

impl Groups<'_> {
    /// `aggregate` of each group. `column` is what [`Vectors::aggregated`] gave.
    fn aggregate(&self, aggregate: &Aggregate, column: &Column) -> Result<Column> {
        let (v, Column { values, valid, .. }) = (self.vectors, column.clone());
        let (count, places) = (self.count_of(valid), -i64::from(column.ty.places()));
        let result = |ty: ColumnType, values: Vector| v.column(ty, values, self.has(valid));
        let total = |as_float: bool| self.total(self.sort(v.mask(valid, values)), as_float);
        let order = needed_order(aggregate.function, column)
            .map(|key| self.ordered_by(&key))
            .transpose()?;
        Ok(match (aggregate.function, order) {
            (Aggregation::Count, _) => v.whole(ColumnType::Int, count),
            (Aggregation::Sum, _) => {
                // The sum of no values is zero already.
                let form = Form::Choice([self.has(valid), total(false), v.zero(v.dtype(values))]);
                result(column.ty.clone(), v.formed(total(false), form))
            }
            (Aggregation::Mean, _) => {
                result(ColumnType::Float, v.shifted(v.averaged(total(true), count, 0), places))
            }
            (Aggregation::Var | Aggregation::Std, _) => {
                let ddof = i64::from(aggregate.ddof.unwrap_or(1));
                let variance = v.averaged(self.squares(column, count), count, ddof);
                let is_root = aggregate.function == Aggregation::Std;
                let spread = match is_root {
                    true if v.must_not_fail(&[variance], valid) => v.checked_root(variance).values,
                    true => v.apply(Op::Sqrt, &[variance]),
                    false => v.shifted(variance, places),
                };
                v.column(
                    ColumnType::Float,
                    v.shifted(spread, places),
                    v.with_int(Op::Greater, count, ddof),
                )
            }
            (function, None) => {
                let kind = if function == Aggregation::Min { Running::Min } else { Running::Max };
                result(column.ty.clone(), self.extreme(kind, values, valid))
            }
            (Aggregation::Min | Aggregation::Max, Some(order)) => result(
                column.ty.clone(),
                v.moved(values, &[order, self.picked(self.starts)].concat()),
            ),
            (Aggregation::CountDistinct, Some(order)) => {
                let words =
                    v.order_words(&[Key::grouping(column.clone())], self.rows, &[self.starts])?;
                let changes = v.changes(
                    &Vec::from_iter(words[1..].iter().map(|&it| v.moved(it, &order))),
                    self.rows,
                );
                let is_new = v.all(&[v.moved(valid, &order), v.any(&[self.starts, changes])]);
                v.whole(ColumnType::Int, self.total(v.repeated(is_new, self.rows), false))
            }
            (_, Some(order)) => {
                let (scaled, scale) = self.quantile(column, &order, aggregate.q.unwrap_or(0.5))?;
                result(
                    ColumnType::Float,
                    v.ratio(scaled, scale as f64 * 10u64.pow(-places as u32) as f64),
                )
            }
        })
    }

    /// The sum of squared deviations from each group's mean. Values are first measured from the group's greatest,
    /// which is exact for integers of any size, and gives zeros for a constant.
    fn squares(&self, &Column { values, valid, .. }: &Column, count: Vector) -> Vector {
        let (v, counts) = (self.vectors, self.sort(valid));
        let greatest = v.moved(self.extreme(Running::Max, values, valid), &self.spread());
        let both = [self.sort(values), greatest];
        let offsets = match v.dtype(values) {
            DType::Float64 => v.subtract(both[0], both[1]),
            _ => {
                let offsets = v.exactly(Exactly::Subtract, both, counts);
                v.forbid(v.all(&[offsets.faulty, counts]), crate::table::faults::OUT_OF_RANGE);
                v.cast(offsets.values, DType::Float64)
            }
        };
        let mean = v.averaged(self.total(v.mask(counts, offsets), true), count, 0);
        let deviations = v.mask(counts, v.subtract(offsets, v.moved(mean, &self.spread())));
        self.total(v.apply(Op::Square, &[deviations]), true)
    }
}
