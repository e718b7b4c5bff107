//! What the graph alone says of a table: its columns, and which of them tell its rows apart.

use std::collections::{BTreeSet, HashSet};

use super::{
    ColumnType, Expr, Function, JoinKind, Literal, MOST_COLUMNS, MOST_DEPTH, MOST_ROWS, Named,
    SortKey, Windowing, private,
};
use crate::{Op, Result, closest};

/// No more sets of unique columns than this are kept, the smallest first.
const MOST_UNIQUE: usize = 32;

/// The type of a table.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    /// Its columns, whose names are distinct.
    pub columns: Named<ColumnType>,
    /// The sets of columns that tell its rows apart.
    pub unique: Vec<Unique>,
    /// The most relational ops between it and an input.
    depth: usize,
}

/// Columns in which no two rows agree, among those with no null there. With none, there is at most one row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unique {
    /// Their names.
    pub columns: BTreeSet<String>,
    /// Whether two could be equal after all, as cleaned keys and a client's can, or in rows that their owner does
    /// not know to be absent. A join that counts on it checks.
    pub is_presumed: bool,
}

impl Unique {
    fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Unique {
        Unique { columns: names.into_iter().map(String::from).collect(), is_presumed: false }
    }

    fn is_within(&self, names: &[&str]) -> bool {
        self.columns.iter().all(|name| names.contains(&name.as_str()))
    }

    /// Leaves out an integer column that has one value wherever `condition` is true and the others are not
    /// null. So the rows that are numbered 1 in their groups are unique on the groups' keys.
    fn narrow(&mut self, condition: &Expr, table: &Schema) {
        let arms = match condition {
            Expr::Call(Function::Or, arms) => &arms[..],
            _ => std::slice::from_ref(condition),
        };
        let is_own = |x: &Expr| x.as_column().is_some_and(|name| self.columns.contains(name));
        let (nulls, others): (Vec<&Expr>, Vec<&Expr>) = (arms.iter()).partition(
            |arm| matches!(arm, Expr::Call(Function::IsNull, x) if x.iter().all(is_own)),
        );
        if let [Expr::Call(Function::Equal, pair)] = others[..]
            && let [Expr::Column(name), Expr::Literal(Literal::Int(_))] = &pair[..]
            && table.columns.get(name) == Some(&ColumnType::Int)
            && nulls.iter().all(|arm| arm.columns().all(|other| other != name))
        {
            // The owner of the keys may not know which of their copies are left.
            self.is_presumed |= self.columns.remove(name) && !self.columns.is_empty();
        }
    }

    fn with(&self, other: &Unique) -> Unique {
        let is_presumed = self.is_presumed || other.is_presumed;
        Unique { columns: &self.columns | &other.columns, is_presumed }
    }
}

impl Op {
    /// Whether it is one of the relational ops.
    pub fn is_relational(&self) -> bool {
        self.definition().family == "Tables"
    }

    /// The expressions in its attributes.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Op::Filter { condition } => vec![condition],
            Op::Project { columns } => columns.0.iter().map(|it| &it.1).collect(),
            Op::Join { condition: expr, .. } | Op::LoadTable { cleaning: expr, .. } => {
                expr.iter().collect()
            }
            Op::GroupBy { aggregates, .. } => aggregates.0.iter().flat_map(|it| &it.1.of).collect(),
            Op::PrivateGroupBy { aggregates, .. } => {
                aggregates.0.iter().flat_map(|it| &it.1.of).collect()
            }
            Op::Over { columns, .. } => columns.0.iter().flat_map(|it| &it.1.of).collect(),
            Op::ToTensor { of, fill, .. } => [of].into_iter().chain(fill).collect(),
            _ => vec![],
        }
    }

    /// How many of its inputs, which come first, are tables.
    fn table_inputs(&self, inputs: &[Option<&Schema>]) -> usize {
        match self {
            Op::Identity => inputs.iter().flatten().count(),
            Op::Union => inputs.len(),
            Op::Join { .. } => 2,
            Op::LoadTable { .. } | Op::MakeTable { .. } => 0,
            _ => usize::from(self.is_relational()),
        }
    }
}

impl Schema {
    /// The schema of the value of any `op`, if that is a table. `inputs` has those of its inputs.
    pub fn of(op: &Op, inputs: &[Option<&Schema>]) -> Result<Option<Schema>> {
        let count = op.table_inputs(inputs);
        let tables: Vec<&Schema> = inputs.iter().map_while(|input| *input).collect();
        ensure!(tables.len() >= count, "input {} must be a table", tables.len() + 1);
        ensure!(
            inputs[count..].iter().all(Option::is_none),
            "a table was given in place of a tensor; use `to_tensor`"
        );
        for part in op.expressions().into_iter().flat_map(Expr::walk) {
            if let Expr::Input(input, _) = part {
                ensure!((count..inputs.len()).contains(input), "input {input} is not a tensor");
            }
        }
        let Some((columns, mut unique)) = Schema::parts(op, &tables, inputs.len())? else {
            return Ok(None);
        };
        let mut seen = HashSet::new();
        if let Some(name) = columns.names().find(|&name| !seen.insert(name)) {
            bail!("two columns are called {name:?}; rename one");
        }
        ensure!(seen.len() <= MOST_COLUMNS, "a table has at most {MOST_COLUMNS} columns");
        let depth = 1 + tables.iter().map(|table| table.depth).max().unwrap_or(0);
        ensure!(depth <= MOST_DEPTH, "over {MOST_DEPTH} relational ops follow one another");
        unique.sort_by_key(|it| (it.columns.len(), it.clone()));
        unique.dedup_by(|later, earlier| later.columns == earlier.columns);
        unique.truncate(MOST_UNIQUE);
        Ok(Some(Schema { columns, unique, depth }))
    }

    /// The type of the column called `name`.
    pub fn column(&self, name: &str) -> Result<&ColumnType> {
        let missing = || error!("no column is called {name:?}; {}", closest(name, self.names()));
        self.columns.get(name).ok_or_else(missing)
    }

    /// The names of its columns.
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.names()
    }

    /// Whether a join on `names` may count on meeting at most one row, and fail the run if it does not.
    pub fn is_unique(&self, names: &[&str]) -> bool {
        self.unique.iter().any(|it| it.is_within(names))
    }

    /// Whether no two rows agree in `names`, among those with no null there.
    pub fn is_surely_unique(&self, names: &[&str]) -> bool {
        self.unique.iter().any(|it| it.is_within(names) && !it.is_presumed)
    }

    /// Whether no two rows of one `side` of `tables` have `keys` that their join finds equal.
    pub(crate) fn is_sure_side(tables: [&Schema; 2], keys: &[[String; 2]], side: usize) -> bool {
        let [own, other] = [tables[side], tables[1 - side]];
        let exact = keys.iter().filter(|pair| !own.is_rounded(&pair[side], other, &pair[1 - side]));
        own.is_surely_unique(&Vec::from_iter(exact.map(|pair| pair[side].as_str())))
    }

    /// Whether a join compares its column `own` with `other`'s column `theirs` as floats, which can make two of its
    /// values equal.
    pub(crate) fn is_rounded(&self, own: &str, other: &Schema, theirs: &str) -> bool {
        let is_float = |table: &Schema, name| table.columns.get(name) == Some(&ColumnType::Float);
        is_float(other, theirs) && !is_float(self, own)
    }

    fn pick(&self, names: &[String]) -> Result<Vec<(String, ColumnType)>> {
        names.iter().map(|name| Ok((name.clone(), self.column(name)?.clone()))).collect()
    }

    fn check_order(&self, keys: &[SortKey]) -> Result<()> {
        keys.iter().try_for_each(|key| self.column(&key.column).map(drop))
    }

    fn parts(op: &Op, tables: &[&Schema], inputs: usize) -> Result<Option<Parts>> {
        let Some(&table) = tables.first() else { return Schema::source(op, inputs) };
        let (own, mut unique) = (table.columns.clone(), table.unique.clone());
        let columns = match op {
            Op::SaveTable { index, .. } => {
                table.pick(index).map_err(|error| error.within("field `index`"))?;
                ensure!(!own.0.is_empty(), "a table with no columns cannot be saved");
                return Ok(None);
            }
            Op::ToTensor { .. } => return table.tensor_type(op).map(|_| None),
            Op::Filter { condition } => {
                for part in condition.conjuncts() {
                    unique.iter_mut().for_each(|it| it.narrow(part, table));
                }
                condition.check_condition(table).map(|()| own)?
            }
            Op::Project { columns } => {
                unique = unique.iter().flat_map(|it| projected(it, columns, table)).collect();
                columns.try_map(|expr| expr.ty(table))?
            }
            Op::Join { .. } => return joined(op, table, tables[1]).map(Some),
            Op::GroupBy { by, aggregates } => {
                unique = vec![Unique::of(by.iter().map(String::as_str))];
                Named([table.pick(by)?, aggregates.try_map(|it| it.ty(table))?.0].concat())
            }
            Op::PrivateGroupBy { by, .. } => {
                unique = vec![Unique::of(by.iter().map(String::as_str))];
                Named([table.pick(by)?, private::result_columns(op, table)?.0].concat())
            }
            Op::Distinct => {
                unique.push(Unique::of(table.names()));
                own
            }
            Op::Unique { by } => {
                let keys = Unique::of(by.iter().map(String::as_str));
                unique.push(Unique { is_presumed: true, ..keys });
                table.pick(by).map(|_| own)?
            }
            Op::Union => {
                unique.retain(|_| tables.len() == 1);
                tables.iter().try_fold(own, |all, table| united(all, table))?
            }
            Op::OrderBy { by, limit, offset } => {
                ensure!(limit.unwrap_or(0).min(*offset) >= 0, "a limit or offset is negative");
                unique.extend(limit.filter(|&limit| limit <= 1).map(|_| Unique::of([])));
                table.check_order(by).map(|()| own)?
            }
            Op::Over { by, order, columns } => {
                table.pick(by).and(table.check_order(order))?;
                let numbers = columns.0.iter().filter(|it| it.1.function == Windowing::RowNumber);
                let keys = by.iter().map(String::as_str);
                unique.extend(numbers.map(|it| Unique::of(keys.clone().chain([it.0.as_str()]))));
                Named([own.0, columns.try_map(|it| it.ty(table, !order.is_empty()))?.0].concat())
            }
            _ => own,
        };
        Ok(Some((columns, unique)))
    }

    fn source(op: &Op, inputs: usize) -> Result<Option<Parts>> {
        match op {
            Op::LoadTable {
                columns,
                unique,
                pad_to,
                min_group,
                unit,
                cleaning,
                contributor,
                position,
                ..
            } => {
                ensure!(!columns.0.is_empty(), "field `columns` is empty");
                let mut schema = Schema { columns: columns.clone(), unique: vec![], depth: 0 };
                schema.pick(unique).map_err(|error| error.within("field `unique`"))?;
                check_rows("pad_to", *pad_to)?;
                ensure!(min_group.is_none_or(|least| least >= 1), "field `min_group` is under 1");
                if let Some(unit) = unit {
                    private::Unit::check(unit, &columns.0, false)?;
                    ensure!(
                        pad_to.is_some(),
                        "field `unit` needs `pad_to`, or the number of rows would be public"
                    );
                    ensure!(min_group.is_none(), "field `unit` does not go with `min_group`");
                }
                if let Some(cleaning) = cleaning {
                    let ty =
                        cleaning.ty(&schema).map_err(|error| error.within("field `cleaning`"))?;
                    ensure!(ty != ColumnType::Float, "field `cleaning`: a float is no id");
                }
                let keys = (!unique.is_empty()).then(|| unique.iter().map(String::as_str));
                schema.unique.extend(keys.map(Unique::of));
                schema.columns.0.extend(contributor.clone().map(|name| (name, ColumnType::Int)));
                if let Some(name) = position {
                    schema.columns.0.push((name.clone(), ColumnType::Int));
                    schema.unique.push(Unique::of([name.as_str()]));
                }
                Ok(Some((schema.columns, schema.unique)))
            }
            Op::MakeTable { columns, present } => {
                let needed = columns.0.len() + usize::from(*present);
                ensure!(inputs == needed, "field `inputs`: expected {needed}, found {inputs}");
                columns.try_map(|ty| {
                    ensure!(!matches!(ty, ColumnType::Text(_)), "a tensor holds no text");
                    Ok(())
                })?;
                Ok(Some((columns.clone(), vec![])))
            }
            _ => Ok(None),
        }
    }

    /// What `op`, a `to_tensor` of this table, gives: bool, int or float.
    pub fn tensor_type(&self, op: &Op) -> Result<ColumnType> {
        let Op::ToTensor { of, fill, scalar } = op else { bail!("not a `to_tensor`") };
        ensure!(!scalar || self.is_surely_unique(&[]), "a scalar needs a table of one row");
        // An absent row still has cells, such as those of a group that `min_group` dropped.
        ensure!(
            fill.iter().flat_map(Expr::columns).next().is_none(),
            "field `fill` stands for absent rows, so it cannot read a column; use `coalesce` in `of`"
        );
        let ty = Function::Coalesce.of([of].into_iter().chain(fill).cloned()).ty(self)?;
        Ok(match ty.plain() {
            ColumnType::Text(_) | ColumnType::Date | ColumnType::Datetime => {
                bail!("a tensor holds numbers, not {ty}; take a part of it, or compare it")
            }
            ColumnType::Decimal(_) => ColumnType::Float,
            // Only a float can be NaN.
            _ if *scalar && fill.is_none() => ColumnType::Float,
            plain => plain,
        })
    }
}

type Parts = (Named<ColumnType>, Vec<Unique>);

fn check_rows(field: &str, rows: Option<i64>) -> Result<()> {
    let is_valid = rows.is_none_or(|rows| (0..=MOST_ROWS).contains(&rows));
    ensure!(is_valid, "field `{field}` must be from 0 to {MOST_ROWS}");
    Ok(())
}

fn united(all: Named<ColumnType>, table: &Schema) -> Result<Named<ColumnType>> {
    ensure!(all.names().eq(table.names()), "the tables must have the same columns, in one order");
    let mut others = table.columns.0.iter();
    all.try_map(|ty| others.next().map_or(Ok(ty.clone()), |other| ty.unify(&other.1)))
}

/// The column that `expr` copies or cleans, and whether that could make two values equal.
fn key_behind<'a>(expr: &'a Expr, table: &Schema) -> Option<(&'a str, bool)> {
    use Function::*;
    let (inner, cleans) = match expr {
        Expr::Column(name) => return Some((name, false)),
        Expr::Cast(x, to) => {
            let from = x.ty(table).ok()?;
            let keeps_all = to.is_text() || (from.unify(to).ok()? == *to);
            (keeps_all.then_some(&**x)?, *to == ColumnType::Float)
        }
        Expr::Call(Digits, all) => (&all[0], false),
        Expr::Call(
            Lower | Upper | Strip | Lstrip | Rstrip | Replace | ReplaceMatches | PadStart,
            all,
        ) if all.iter().skip(1).all(|x| matches!(x, Expr::Literal(_))) => (all.first()?, true),
        _ => return None,
    };
    key_behind(inner, table).map(|(name, cleaned)| (name, cleaned || cleans))
}

/// Each way in which `columns` keep all of `unique`.
fn projected(unique: &Unique, columns: &Named<Expr>, table: &Schema) -> Vec<Unique> {
    let mut ways = vec![Unique { columns: BTreeSet::new(), ..*unique }];
    for name in &unique.columns {
        let copies = columns.0.iter().filter_map(|(new, expr)| {
            let (old, is_presumed) = key_behind(expr, table)?;
            (old == name).then(|| Unique { is_presumed, ..Unique::of([new.as_str()]) })
        });
        let longer = copies.flat_map(|copy| Vec::from_iter(ways.iter().map(|it| it.with(&copy))));
        ways = longer.take(MOST_UNIQUE).collect();
    }
    ways
}

fn joined(op: &Op, left: &Schema, right: &Schema) -> Result<Parts> {
    let Op::Join { how, keys, condition, max_rows } = op else { bail!("not a `join`") };
    check_rows("max_rows", *max_rows)?;
    if let Some(name) = left.names().find(|&name| right.columns.get(name).is_some()) {
        bail!("both tables have a column {name:?}; rename one");
    }
    for [own, other] in keys {
        let common = left.column(own)?.unify(right.column(other)?);
        common.map_err(|error| error.within(format_args!("keys {own:?} and {other:?}")))?;
    }
    let columns = Named([&left.columns.0[..], &right.columns.0].concat());
    let both = Schema { columns, unique: vec![], depth: 0 };
    condition.iter().try_for_each(|it| it.check_condition(&both))?;
    if let JoinKind::Semi | JoinKind::Anti = how {
        return Ok((left.columns.clone(), left.unique.clone()));
    }
    let (mut unique, is_rounded) = (
        Vec::new(),
        keys.iter().any(|[a, b]| left.is_rounded(a, right, b) || right.is_rounded(b, left, a)),
    );
    for (side, (own, other)) in [(left, right), (right, left)].into_iter().enumerate() {
        // A row that meets at most one other stays one row, and a row with no match has nulls there.
        let names: Vec<&str> = keys.iter().map(|pair| pair[1 - side].as_str()).collect();
        let met = other.unique.iter().filter(|it| it.is_within(&names));
        // One row may be a secret choice among many, which all look up their keys.
        let is_doubted = |it: &Unique| {
            it.is_presumed || is_rounded || (it.columns.is_empty() && !keys.is_empty())
        };
        let Some(is_presumed) = met.map(is_doubted).min() else { continue };
        let keeps_all = *how == JoinKind::Inner || (*how, side) == (JoinKind::Left, 0);
        for kept in own.unique.iter().filter(|it| keeps_all || !it.columns.is_empty()) {
            let kept = Unique { is_presumed: is_presumed || kept.is_presumed, ..kept.clone() };
            // An inner join's keys are equal, so either name will do.
            let twin = |name: &String| {
                keys.iter()
                    .find(|pair| pair[side] == *name)
                    .map_or(name, |it| &it[1 - side])
                    .clone()
            };
            let twins = Unique { columns: kept.columns.iter().map(twin).collect(), ..kept };
            unique.extend([kept].into_iter().chain((*how == JoinKind::Inner).then_some(twins)));
        }
    }
    for own in left.unique.iter().filter(|_| *how != JoinKind::Full) {
        unique.extend(right.unique.iter().map(|other| own.with(other)));
    }
    Ok((both.columns, unique))
}
