//! The type of an expression.

use super::{Categories, ColumnType, Expr, Function, Literal, Schema};
use crate::Result;

/// The most bytes that a character takes.
const CHARACTER: usize = 4;

impl Expr {
    /// Its type in a table of `schema`.
    pub fn ty(&self, schema: &Schema) -> Result<ColumnType> {
        match self {
            Expr::Column(name) => schema.column(name).cloned(),
            Expr::Literal(literal) => Ok(literal.ty()),
            Expr::Input(_, ty @ (ColumnType::Bool | ColumnType::Int | ColumnType::Float)) => {
                Ok(ty.clone())
            }
            Expr::Input(_, ty) => bail!("a tensor is read as bool, int or float, and not as {ty}"),
            Expr::Cast(x, to) => check_cast(&x.ty(schema)?, to).map(|()| to.clone()),
            Expr::Call(function, all) => {
                let types = all.iter().map(|x| x.ty(schema)).collect::<Result<Vec<_>>>()?;
                let ty = function.result(all, &types);
                ty.map_err(|error| error.within(format_args!("`{}`", function.name())))
            }
        }
    }

    /// Checks that it is a condition.
    pub(super) fn check_condition(&self, schema: &Schema) -> Result<()> {
        let ty = self.ty(schema)?;
        ensure!(ty == ColumnType::Bool, "a condition must be bool, not {ty}");
        Ok(())
    }

    pub(super) fn as_int(&self) -> Option<i64> {
        if let Expr::Literal(Literal::Int(value)) = self { Some(*value) } else { None }
    }

    /// Whether it is a literal that a column of these categories could hold.
    fn is_among(&self, list: &Categories) -> bool {
        match (self, list) {
            (Expr::Literal(Literal::Text(text)), Categories::Texts(all)) => all.contains(text),
            (Expr::Literal(Literal::Int(int)), Categories::Ints(all)) => all.contains(int),
            (other, _) => matches!(other, Expr::Literal(Literal::Null(_))),
        }
    }
}

fn check_cast(from: &ColumnType, to: &ColumnType) -> Result<()> {
    let is_possible = (from.number().is_some() && to.number().is_some())
        || (from.is_time() && to.is_time())
        || (to.is_text() && (from.is_text() || from.plain() == ColumnType::Int));
    let advice = match from.number().is_some() && to.is_text() {
        true => "cast it to an int first",
        false => "declare the column as that",
    };
    ensure!(is_possible, "{from} cannot be cast to {to}; {advice}");
    Ok(())
}

/// The type that `all` are compared or chosen in. A category stays one beside literals that it lists, and
/// a null takes any type.
pub(super) fn common_type(all: &[Expr], types: &[ColumnType]) -> Result<ColumnType> {
    let fits = |ty: &&ColumnType| {
        let ColumnType::Category(list) = ty else { return false };
        all.iter().zip(types).all(|(x, own)| own == *ty || x.is_among(list))
    };
    if let Some(category) = types.iter().find(fits) {
        return Ok(category.clone());
    }
    let is_null = |x: &Expr| matches!(x, Expr::Literal(Literal::Null(_)));
    let mut typed = all.iter().zip(types).filter(|(x, _)| !is_null(x)).map(|(_, ty)| ty);
    let first = typed.next().unwrap_or(&types[0]).clone();
    typed.try_fold(first, |common, ty| common.unify(ty))
}

fn number(ty: &ColumnType) -> Result<ColumnType> {
    ty.number().ok_or_else(|| error!("it takes numbers, not {ty}"))
}

impl Function {
    /// The type of its value for `all` its arguments, which have these `types`.
    pub(super) fn result(self, all: &[Expr], types: &[ColumnType]) -> Result<ColumnType> {
        use ColumnType::{Bool, Decimal, Float, Int};
        use Function::*;
        ensure!(self.arity().contains(&all.len()), "it cannot take {} arguments", all.len());
        let (x, last) = (&types[0], &types[types.len() - 1]);
        let both = || number(x)?.unify(&number(last)?);
        let is_int = |ty: &ColumnType| ty.plain() == Int;
        Ok(match self {
            _ if self.is_on_text() => self.result_on_text(all, types)?,
            Add | Subtract if x.is_time() && is_int(last) => x.clone(),
            Add if is_int(x) && last.is_time() => last.clone(),
            Subtract if x.is_time() && last.is_time() => Int,
            Add | Subtract | Remainder | TruncRemainder | Negative | Abs => both()?,
            Multiply => match (both()?, x.places() + last.places()) {
                (Decimal(_), places) => {
                    let most = ColumnType::MOST_PLACES;
                    ensure!(places <= most, "the product has over {most} places; cast to float");
                    Decimal(places)
                }
                (other, _) => other,
            },
            FloorDivide | TruncDivide | Floor | Ceil => match both()? {
                Decimal(_) => Decimal(0),
                other => other,
            },
            Sign => both().map(|_| Int)?,
            Round | RoundAway => {
                let most = i64::from(ColumnType::MOST_PLACES);
                let Some(places) = all[1].as_int().filter(|it| (-most..=most).contains(it)) else {
                    bail!("the places must be a literal from -{most} to {most}")
                };
                match number(x)? {
                    Decimal(own) => Decimal(own.min(places.max(0) as u32)),
                    other => other,
                }
            }
            Divide | Sqrt | Exp | Log | Pow => both().map(|_| Float)?,
            And | Or | Not => {
                let other = types.iter().find(|&ty| *ty != Bool);
                other.map_or(Ok(Bool), |ty| Err(error!("it takes bools, not {ty}")))?
            }
            IsNull => Bool,
            Coalesce | Least | Greatest => common_type(all, types)?,
            If => {
                ensure!(*x == Bool, "a condition must be bool, not {x}");
                common_type(&all[1..], &types[1..])?
            }
            _ if self == In || self.is_comparison() => common_type(all, types).map(|_| Bool)?,
            _ => {
                ensure!(x.is_time(), "it takes a date or a datetime, not {x}");
                ensure!(self != AddMonths || is_int(last), "the months are an int, not {last}");
                if self == AddMonths { x.clone() } else { Int }
            }
        })
    }

    /// The bytes of a text are what its usual inputs need. One that is longer fails when it must travel.
    fn result_on_text(self, all: &[Expr], types: &[ColumnType]) -> Result<ColumnType> {
        use Function::*;
        let mut bytes = Vec::new();
        for (index, ty) in types.iter().enumerate() {
            let wants_int = matches!((self, index), (Slice, 1..) | (PadStart, 1) | (Digits, _));
            bytes.push(match (ty.plain(), wants_int) {
                (ColumnType::Text(bytes), false) => bytes,
                (ColumnType::Int, true) => 0,
                (_, true) => bail!("it takes an int, not {ty}"),
                _ => bail!("it takes text, not {ty}"),
            });
        }
        if let Matches | ReplaceMatches = self {
            let Expr::Literal(Literal::Text(pattern)) = &all[1] else {
                bail!("the regular expression must be a literal")
            };
            regex::Regex::new(pattern).map_err(|cause| error!("{cause}"))?;
        }
        let literal = |index: usize| all.get(index).and_then(Expr::as_int);
        let characters = |count: i64| CHARACTER.saturating_mul(count.max(1) as usize);
        let bytes = match (self, literal(1), literal(2)) {
            (Length, ..) => return Ok(ColumnType::Int),
            (Like | StartsWith | EndsWith | Contains | Matches, ..) => return Ok(ColumnType::Bool),
            (Digits, ..) => i64::MIN.to_string().len(),
            (Concat, ..) => bytes.iter().sum(),
            (Replace | ReplaceMatches, ..) => bytes[0].max(ColumnType::STR_BYTES).max(bytes[2]),
            (Slice, Some(start @ 0..), Some(stop @ 0..)) => bytes[0].min(characters(stop - start)),
            (PadStart, Some(width), _) => {
                bytes[0].max(bytes[2].saturating_mul(width.max(0) as usize))
            }
            _ => bytes[0],
        };
        Ok(ColumnType::Text(bytes.min(ColumnType::MOST_BYTES)))
    }
}
