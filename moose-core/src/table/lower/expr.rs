//! Expressions on columns, with SQL's nulls.

use super::relation::{Column, Relation};
use super::vectors::{Vector, Vectors};
use crate::table::typing::common_type;
use crate::table::{Categories, ColumnType, Expr, Function, Literal};
use crate::{Op, Result};

/// A longer list of literals is looked up, rather than compared with one by one.
const MOST_COMPARED: usize = 8;

/// What the names in an expression stand for.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub table: &'a Relation,
    /// The tensors of the op, by their position among its inputs.
    pub tensors: &'a dyn Fn(usize) -> Result<Column>,
    /// The rows whose values matter. In the others nothing may fail.
    pub needed: Vector,
}

/// What a function gives for arguments that are not null.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub values: Vector,
    /// Where it has a value.
    pub defined: Vector,
    pub faulty: Vector,
}

impl<'a> Scope<'a> {
    /// That of an op with no tensors.
    pub fn of(table: &'a Relation) -> Scope<'a> {
        Scope { table, tensors: &|_| bail!("this op reads no tensors"), needed: table.present }
    }
}

impl Vectors {
    /// Values that are always defined.
    pub fn sure(&self, values: Vector) -> Outcome {
        Outcome { values, defined: self.scalar(true), faulty: self.scalar(false) }
    }

    /// A function that is null where any argument is. `work` gets their values, before they move if an owner has
    /// them there, and the rows that matter.
    pub fn strictly(
        &self,
        ty: ColumnType,
        arguments: &[Column],
        needed: Vector,
        work: impl FnOnce(&[Vector], Vector) -> Result<Outcome>,
    ) -> Result<Column> {
        let each = |field: fn(&Column) -> Vector| Vec::from_iter(arguments.iter().map(field));
        let ((route, roots), valid) =
            (self.peel(&each(|it| it.values)), self.all(&each(|it| it.valid)));
        let needed =
            if self.is_clear(&roots) { self.scalar(true) } else { self.all(&[needed, valid]) };
        let Outcome { values, defined, faulty } = work(&roots, needed)?;
        let [values, defined, faulty] = [values, defined, faulty].map(|x| self.moved(x, &route));
        let faults = [each(|it| it.faulty), vec![self.all(&[faulty, valid])]].concat();
        Ok(Column { ty, values, valid: self.all(&[valid, defined]), faulty: self.any(&faults) })
    }

    pub fn literal(&self, literal: &Literal) -> Column {
        let values = match *literal {
            Literal::Null(ref ty) => return self.nulls(ty),
            Literal::Bool(value) => self.scalar(value),
            Literal::Float(value) => self.scalar(value),
            Literal::Text(ref text) => self.scalar(text.clone()),
            Literal::Int(at) | Literal::Decimal(at, _) => self.int(at),
            Literal::Date(at) | Literal::Datetime(at) => self.int(at),
        };
        self.whole(literal.ty(), values)
    }

    /// Where a condition is true, in a run that fails if it is faulty.
    pub fn holds(&self, condition: &Expr, scope: Scope) -> Result<Vector> {
        let each = condition.conjuncts().into_iter().map(|it| self.evaluate(it, scope));
        let each = each.collect::<Result<Vec<_>>>()?;
        // A row that another conjunct rules out is absent.
        let may_hold = each.iter().map(|it| self.any(&[self.is_true(it), it.faulty]));
        let may_hold = self.all(&Vec::from_iter(may_hold.chain([scope.needed])));
        let each = each.into_iter().map(|it| self.is_true(&self.used(it, may_hold)));
        Ok(self.all(&Vec::from_iter(each)))
    }

    fn is_true(&self, x: &Column) -> Vector {
        self.all(&[x.valid, x.values])
    }

    fn is_false(&self, x: &Column) -> Vector {
        self.all(&[x.valid, self.early(&[x.values], |x| self.not(x[0]))])
    }

    pub fn evaluate(&self, expr: &Expr, scope: Scope) -> Result<Column> {
        let evaluate = || self.evaluate_top(expr, scope);
        evaluate().or_else(|error| self.with_owners_arguments(evaluate).ok_or(error))
    }

    fn evaluate_top(&self, expr: &Expr, scope: Scope) -> Result<Column> {
        match expr {
            Expr::Column(name) => self.as_argument(scope.table.column(name)?),
            Expr::Literal(literal) => Ok(self.literal(literal)),
            Expr::Input(input, ty) => self.converted((scope.tensors)(*input)?, ty, scope.needed),
            Expr::Cast(x, ty) => self.converted(self.evaluate(x, scope)?, ty, scope.needed),
            Expr::Call(Function::If, all) => {
                let condition = self.evaluate(&all[0], scope)?;
                let holds = self.is_true(&condition);
                let scopes = [holds, self.not(holds)]
                    .map(|it| Scope { needed: self.all(&[scope.needed, it]), ..scope });
                let cases =
                    vec![self.evaluate(&all[1], scopes[0])?, self.evaluate(&all[2], scopes[1])?];
                let cases = self.unified(&all[1..], cases, scope.needed)?;
                let chosen = self.either(holds, &cases[0], &cases[1]);
                Ok(Column { faulty: self.any(&[condition.faulty, chosen.faulty]), ..chosen })
            }
            Expr::Call(function, all) => {
                let arguments = all.iter().map(|x| self.evaluate(x, scope));
                self.call(*function, all, arguments.collect::<Result<_>>()?, scope.needed)
            }
        }
    }

    /// `columns`, which are the values of `exprs`, in the type that they have in common.
    fn unified(&self, exprs: &[Expr], columns: Vec<Column>, needed: Vector) -> Result<Vec<Column>> {
        let ty = common_type(exprs, &Vec::from_iter(columns.iter().map(|it| it.ty.clone())))?;
        columns.into_iter().map(|it| self.converted(it, &ty, needed)).collect()
    }

    fn either(&self, condition: Vector, yes: &Column, no: &Column) -> Column {
        let choose = |field: fn(&Column) -> Vector| self.choose(condition, field(yes), field(no));
        let valid = choose(|it| it.valid);
        let values = match [yes, no].map(|it| self.is_always(it.valid, false)) {
            [true, _] => no.values,
            [_, true] => yes.values,
            _ => self.with_nulls(choose(|it| it.values), valid),
        };
        Column { ty: yes.ty.clone(), values, valid, faulty: choose(|it| it.faulty) }
    }

    fn call(
        &self,
        function: Function,
        exprs: &[Expr],
        all: Vec<Column>,
        needed: Vector,
    ) -> Result<Column> {
        use Function::*;
        let ty = function.result(exprs, &Vec::from_iter(all.iter().map(|it| it.ty.clone())))?;
        match function {
            And | Or => Ok(self.connective(function, &all)),
            Not => self.strictly(ty, &all, needed, |x, _| Ok(self.sure(self.not(x[0])))),
            IsNull => {
                Ok(Column { faulty: all[0].faulty, ..self.whole(ty, self.not(all[0].valid)) })
            }
            Coalesce | Least | Greatest => {
                let all = self.unified(exprs, all, needed)?;
                all[1..].iter().try_fold(all[0].clone(), |best, next| {
                    let mut stays = best.valid;
                    if function != Coalesce {
                        let beats = if function == Least { Less } else { Greater };
                        let loses = self.compare(beats, [next.clone(), best.clone()], needed)?;
                        stays = self.all(&[stays, self.not(self.is_true(&loses))]);
                    }
                    let chosen = self.either(stays, &best, next);
                    let valid = self.any(&[best.valid, next.valid]);
                    let faulty = self.any(&[best.faulty, next.faulty]);
                    let values = self.with_nulls(chosen.values, valid);
                    let values = self.limited_by(function, values, &best, next);
                    Ok(Column { values, valid, faulty, ..chosen })
                })
            }
            In => self.is_in(self.unified(exprs, all, needed)?, needed),
            _ if function.is_comparison() => {
                let all = self.unified(exprs, all, needed)?;
                self.compare(function, [all[0].clone(), all[1].clone()], needed)
            }
            _ if function.is_on_text() => self.on_text(function, ty, all, needed),
            _ if all.iter().any(|it| it.ty.is_time()) => self.on_times(function, ty, all, needed),
            _ => self.on_numbers(function, ty, all, needed),
        }
    }

    /// `and` or `or`, in the logic of three values.
    fn connective(&self, function: Function, all: &[Column]) -> Column {
        let each = |test: fn(&Self, &Column) -> Vector| {
            Vec::from_iter(all.iter().map(|it| test(self, it)))
        };
        let (trues, falses) = (each(Self::is_true), each(Self::is_false));
        let (is_true, is_false) = match function {
            Function::And => (self.all(&trues), self.any(&falses)),
            _ => (self.any(&trues), self.all(&falses)),
        };
        let valid = match all.iter().all(|it| self.is_always(it.valid, true)) {
            true => self.scalar(true),
            false => self.any(&[is_true, is_false]),
        };
        let (values, faulty) =
            (self.with_nulls(is_true, valid), self.any(&each(|_, it| it.faulty)));
        Column { ty: ColumnType::Bool, values, valid, faulty }
    }

    /// A comparison of two columns of one type.
    fn compare(&self, function: Function, both: [Column; 2], needed: Vector) -> Result<Column> {
        let op = match function {
            _ if matches!(both[0].ty, ColumnType::Text(_)) => {
                return self.on_text(function, ColumnType::Bool, both.into(), needed);
            }
            Function::Equal => Op::Equal,
            Function::NotEqual => Op::NotEqual,
            Function::Less => Op::Less,
            Function::LessEqual => Op::LessEqual,
            Function::Greater => Op::Greater,
            _ => Op::GreaterEqual,
        };
        self.strictly(
            ColumnType::Bool,
            &both,
            needed,
            |both, _| Ok(self.sure(self.apply(op, both))),
        )
    }

    fn is_in(&self, all: Vec<Column>, needed: Vector) -> Result<Column> {
        let is_listed = |it: &Column| self.is_always(it.valid, true) && it.ty != ColumnType::Float;
        let constant = |it: &Column| {
            self.as_constant(it.values).filter(|x| is_listed(it) && x.shape().is_empty())
        };
        let constants: Vec<_> = all[1..].iter().filter_map(constant).collect();
        let is_long = constants.len() > MOST_COMPARED;
        let others = all[1..].iter().filter(|it| !is_long || constant(it).is_none());
        let equal =
            |it: &Column| self.compare(Function::Equal, [all[0].clone(), it.clone()], needed);
        let mut tests = others.map(equal).collect::<Result<Vec<_>>>()?;
        if is_long {
            let texts = constants.iter().map(|it| Some(it.elements::<String>()?[0].clone()));
            let ints = || constants.iter().map(|it| crate::host::to::<i64>(it)[0]).collect();
            let list = texts
                .collect::<Option<_>>()
                .map_or_else(|| Categories::Ints(ints()), Categories::Texts);
            let [_, is_found] = self.position_in(all[0].values, &list)?;
            tests.push(Column { ty: ColumnType::Bool, values: is_found, ..all[0].clone() });
        }
        Ok(self.connective(Function::Or, &tests))
    }
}
