//! Follows the [unit](super::units) through a join.

use std::collections::{BTreeMap, BTreeSet};

use super::units::{Note, Units, are_alike};
use crate::table::{ColumnType, Expr, Function, JoinKind, Query, Trust};
use crate::{Op, Result};

/// A join, of which each side `is_unique` on the keys or not.
pub(super) fn joined(
    query: &Query,
    sides: [Option<&Units>; 2],
    is_unique: [bool; 2],
) -> Result<Units> {
    let Op::Join { how, keys, condition, max_rows } = &query.op else { bail!("not a `join`") };
    ensure!(
        max_rows.is_none(),
        "a join with `max_rows` fails or not by its rows. Make one side unique on the keys"
    );
    let names = |side: usize| Vec::from_iter(keys.iter().map(|pair| pair[side].as_str()));
    let only_tests = matches!(how, JoinKind::Semi | JoinKind::Anti);
    ensure!(
        only_tests || is_unique.contains(&true),
        "neither side of this join is sure to be unique on its keys, so it could fail by the rows. Group one side by them"
    );
    let mut notes = BTreeMap::new();
    for (side, units) in sides.iter().enumerate() {
        let Some(units) = units else { continue };
        units
            .check_reads(names(side).into_iter().chain(condition.iter().flat_map(Expr::columns)))?;
        // A row with no match has a null in place of that side's id.
        let is_whole = *how == JoinKind::Inner || (side == 0 && *how != JoinKind::Full);
        let kept =
            units.notes.iter().filter(|it| is_whole || !matches!(it.1, Note::Id | Note::Uncleaned));
        notes.extend(
            kept.filter(|_| side == 0 || !only_tests).map(|(name, &note)| (name.clone(), note)),
        );
    }
    let is_on_unit = |pair: &&[String; 2]| {
        let [left, right] = [0, 1].map(|side| query.tables[side].schema.columns.get(&pair[side]));
        // A client could give a text one value where it is matched, and another where it is capped.
        let is_claimed = |side: usize, ty: &ColumnType| {
            matches!(ty, ColumnType::Text(_))
                && query.trust != Trust::None
                && query.tables[side].has_loose_texts()
        };
        left.zip(right)
            .is_some_and(|(a, b)| are_alike(a, b) && !is_claimed(0, a) && !is_claimed(1, b))
            && sides.iter().zip(*pair).all(|(units, key)| units.is_none_or(|it| it.is_id(key)))
    };
    let on_unit = keys.iter().find(is_on_unit);
    let twins = on_unit.iter().flat_map(|pair| match how {
        JoinKind::Inner => &pair[..],
        JoinKind::Full => &[],
        _ => &pair[..1],
    });
    notes.extend(twins.map(|key| (key.clone(), Note::Id)));

    let stays_one = |side: usize| (only_tests || is_unique[1 - side]) && !query.may_repeat_rows();
    // Each row of the result may come from one protected row, and then has its unit.
    let carrier = match sides {
        [Some(left), None] if *how != JoinKind::Full => Some((0, left)),
        [None, Some(right)] if *how == JoinKind::Inner => Some((1, right)),
        _ => None,
    };
    if let Some((side, units)) = carrier {
        let mut tables = query.tables.clone();
        tables[side] = units.query.clone();
        let ids =
            units.ids.iter().map(|(name, most)| (name.clone(), most.filter(|_| stays_one(side))));
        return Ok(Units {
            query: query.with_tables(tables)?,
            ids: ids.collect(),
            notes,
            ..units.clone()
        });
    }

    // Otherwise a unit bears on rows of the other side, which must be just those with its id.
    let kinds = BTreeSet::from_iter(sides.iter().flatten().flat_map(|it| it.ids.keys()));
    let (Some([left, right]), Some(name), 1) = (on_unit, kinds.first(), kinds.len()) else {
        bail!(
            "in this join one unit could change any number of other rows. Make the unit's column one of its keys"
        )
    };
    let bare = |side: usize| sides[side].map_or(Ok(query.tables[side].clone()), Units::bare);
    let rows = query.with_tables(vec![bare(0)?, bare(1)?])?;
    let most = |side: usize, key: &str| match sides[side] {
        Some(units) => units.most_rows(),
        None => query.tables[side].schema.is_surely_unique(&[key]).then_some(1),
    };
    let (id, most) = match how {
        JoinKind::Full => (Function::Coalesce.of([left, right].map(|key| Expr::column(key))), None),
        _ if stays_one(0) => (Expr::column(left), most(0, left)),
        _ if only_tests => (Expr::column(left), None),
        _ => (
            Expr::column(left),
            most(0, left).zip(most(1, right)).map(|(a, b)| a.saturating_mul(b)),
        ),
    };
    Ok(Units { notes, ..Units::marked(&rows, name, id, most)? })
}
