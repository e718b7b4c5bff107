//! Joins. A lookup keeps the left rows where they are, and brings each the one right row with its keys.
//!
//! | Who knows the keys | Method |
//! |---|---|
//! | One member knows both | It matches them in the clear. |
//! | A member knows each | `match`, with the third party's help |
//! | Otherwise | Sort both sides together, and copy each right row down to the left ones after it. |
//!
//! A join that repeats on both sides looks up each left row's run of right rows, and then finds the pair in each
//! of `max_rows` places from the running sums of the runs' lengths (Badrinarayanan and others, CCS 2022).

use super::expr::Scope;
use super::groups::Groups;
use super::moves::{Route, Step};
use super::relation::{Column, Keeping, Relation};
use super::vectors::{Place, Vector, Vectors};
use crate::op::Exactly;
use crate::table::faults::{REPEATED, TOO_MANY_PAIRS};
use crate::table::{JoinKind, Named, Query, Trust};
use crate::{Op, Result};

/// The keys of one side.
pub(super) struct Side {
    pub keys: Vec<Column>,
    pub rows: usize,
    /// Whether each row is there, with no null key.
    pub usable: Vector,
    /// Whether it is a client's word that no two are equal. A lie on the left would repeat right rows.
    is_said_unique: bool,
}

/// The route from right rows to the left ones that they match, and whether each left row has one.
type Found = (Route, Vector);

impl Side {
    fn values(&self) -> Vec<Vector> {
        self.keys.iter().map(|key| key.values).collect()
    }
}

impl Vectors {
    /// The op of `query`, a `join`, on its two tables.
    pub fn join(&self, query: &Query, [left, right]: [&Relation; 2]) -> Result<Relation> {
        let Op::Join { how, keys, condition, max_rows } = &query.op else { bail!("not a `join`") };
        // A client's join of protected rows has been taken only if it is sure where that client is honest.
        let is_own =
            query.trust == Trust::None && [left, right].iter().any(|it| self.has_protected(it));
        let (mut sides, is_sure) = ([vec![], vec![]], is_own || query.is_sure_side(1));
        for [own, other] in keys {
            let pair = [left.column(own)?, right.column(other)?];
            let ty = pair[0].ty.unify(&pair[1].ty)?;
            for ((side, key), table) in sides.iter_mut().zip(pair).zip([left, right]) {
                side.push(self.used(self.converted(key, &ty, table.present)?, table.present));
            }
        }
        let [own, other] = sides;
        let mut sides = [self.side(own, left), self.side(other, right)];
        let names = |side: usize| Vec::from_iter(keys.iter().map(|pair| pair[side].as_str()));
        let Query { trust, schema, .. } = &*query.tables[0];
        sides[0].is_said_unique = *trust != Trust::Full
            && schema.is_unique(&names(0))
            && !schema.is_surely_unique(&names(0));

        let (mut pairs, count) = (left.clone(), left.columns.0.len());
        let (route, mut matched) = match *max_rows {
            None => self.look_up(&sides, is_sure)?,
            Some(most) => {
                let (rows, own, found) = self.expand(&sides, most as usize)?;
                pairs =
                    self.relation(rows, self.scalar(true), self.moved_columns(&left.columns, &own));
                found
            }
        };
        let kept = self.filtered(right.clone(), sides[1].usable);
        pairs.columns.0.extend(self.moved_columns(&kept.columns, &route).0);
        if let Some(condition) = condition {
            let scope = Scope { needed: self.all(&[pairs.present, matched]), ..Scope::of(&pairs) };
            matched = self.all(&[matched, self.holds(condition, scope)?]);
        }
        let (own, other) = pairs.columns.0.split_at_mut(count);
        if *how == JoinKind::Left {
            for (_, column) in other {
                [column.valid, column.faulty] =
                    [column.valid, column.faulty].map(|it| self.all(&[it, matched]));
            }
            return Ok(self.relation(pairs.rows, pairs.present, pairs.columns));
        }
        // The keys of a pair are equal and not null, and the left ones may still be known to their owner.
        // A client's texts are only known to have equal hashes.
        for names in keys {
            let own = own.iter_mut().find(|it| it.0 == names[0]);
            if let Some(((_, own), (_, other))) =
                own.zip(other.iter_mut().find(|it| it.0 == names[1]))
            {
                (own.valid, other.valid) = (self.scalar(true), self.scalar(true));
                if own.ty == other.ty && !self.is_claimed_text(own.values) {
                    other.values = own.values;
                }
            }
        }
        Ok(self.filtered(self.relation(pairs.rows, pairs.present, pairs.columns), matched))
    }

    pub fn side(&self, keys: Vec<Column>, table: &Relation) -> Side {
        let usable =
            self.all(&Vec::from_iter(keys.iter().map(|key| key.valid).chain([table.present])));
        Side { keys, rows: table.rows, usable, is_said_unique: false }
    }

    /// The member that knows `keys`. Public ones go with `others`.
    fn knower(&self, keys: &[Vector], others: &[Vector]) -> Option<usize> {
        match [keys, others].map(|it| self.landing(it)) {
            [Place::Host(host), _] => Some(host).filter(|&host| self.is_member(host)),
            [Place::Public, Place::Host(host)] if self.is_member(host) => Some(host),
            [Place::Public, _] => {
                self.graph.members(self.on.get()).into_iter().find(|&host| self.is_member(host))
            }
            [Place::Secret, _] => None,
        }
    }

    /// Unless the right side `is_sure` to be unique, the run fails if it is not.
    fn look_up(&self, sides: &[Side; 2], is_sure: bool) -> Result<Found> {
        let [left, right] = sides;
        let keys_are_valid = self.all(&Vec::from_iter(left.keys.iter().map(|key| key.valid)));
        let ((earlier, own), other) = (self.peel(&left.values()), right.values());
        let (route, matched) = match [self.knower(&own, &other), self.knower(&other, &own)] {
            _ if left.keys.is_empty() => self.only_row(right),
            // An owner cannot tell whether rows that share a cleaned key are both there.
            [Some(asker), Some(owner)]
                if is_sure
                    || self.is_always(self.split(right.usable, Place::Host(owner))[1], true) =>
            {
                let rows = own.iter().find_map(|&key| self.rows(key)).unwrap_or(left.rows);
                let usable = if earlier.is_empty() { left.usable } else { self.scalar(true) };
                let (route, matched) =
                    self.matched([asker, owner], (&own, rows, usable), right, is_sure);
                ([route, earlier.clone()].concat(), self.moved_conditions(matched, &earlier))
            }
            _ => self.merged(sides, is_sure)?,
        };
        Ok((route, self.all(&[matched, keys_are_valid])))
    }

    /// Fails the run where a right row `repeats` a key. If it `is_sure` not to, protected rows are spared the test.
    fn forbid_repeats(&self, repeats: Vector, is_sure: bool) {
        if !(is_sure && self.is_protected(&[repeats])) {
            self.forbid(repeats, REPEATED);
        }
    }

    /// Moves each of the conditions in `x`, so that an owner still knows its own.
    fn moved_conditions(&self, x: Vector, route: &Route) -> Vector {
        self.all(&Vec::from_iter(self.conjuncts(x).into_iter().map(|it| self.moved(it, route))))
    }

    /// Every left row matches the one right row, if there is one.
    fn only_row(&self, right: &Side) -> Found {
        let count = self
            .apply(Op::Exact { kind: Exactly::Sum }, &[self.repeated(right.usable, right.rows)]);
        if right.rows > 1 {
            self.forbid(self.with_int(Op::Greater, count, 1), REPEATED);
        }
        let route =
            [self.sorting(&[self.not(right.usable)], right.rows, 1), self.route([Step::Only])]
                .concat();
        let matched = self.moved(right.usable, &route);
        (route, matched)
    }

    /// A lookup by `hosts` that know the keys of the left side and of the right.
    fn matched(
        &self,
        hosts: [usize; 2],
        left: (&[Vector], usize, Vector),
        right: &Side,
        is_sure: bool,
    ) -> Found {
        let side = |host: usize, (keys, rows, usable): (&[Vector], usize, Vector)| {
            let [known, _] = self.split(usable, Place::Host(host));
            self.on_placement(host, || {
                let keys = Vec::from_iter(keys.iter().map(|&key| self.repeated(key, rows)));
                let hashes =
                    self.apply(Op::Fingerprint, &[&[self.salt(keys[0])], &keys[..]].concat());
                [hashes, self.repeated(known, rows)]
            })
        };
        let (own, other) =
            (side(hosts[0], left), side(hosts[1], (&right.values(), right.rows, right.usable)));
        let [known, hidden] = self.split(right.usable, Place::Host(hosts[1]));
        if !is_sure || !self.is_always(hidden, true) {
            let first = self.apply(Op::Match, &[other, other].concat());
            let is_repeat = self.apply(Op::NotEqual, &[first, self.positions(right.rows)]);
            self.forbid_repeats(self.all(&[known, is_repeat]), is_sure);
        }
        let route = self.route([Step::Fetch(self.apply(Op::Match, &[own, other].concat()))]);
        let brought = |x: Vector| self.moved(self.repeated(x, right.rows), &route);
        let found =
            if hosts[0] == hosts[1] { brought(self.scalar(true)) } else { self.scalar(true) };
        let matched = self.all(&[found, brought(hidden)]);
        (route, matched)
    }

    /// A lookup by one sort. A right row comes first among equal keys, and a row that cannot match stands alone.
    fn merged(&self, [left, right]: &[Side; 2], is_sure: bool) -> Result<Found> {
        let rows = right.rows + left.rows;
        let unusable =
            self.not(self.stack(&[(right.usable, right.rows), (left.usable, left.rows)]));
        let mut words = vec![];
        for (own, other) in left.keys.iter().zip(&right.keys) {
            let both = self.stacked(&[(other.clone(), right.rows), (own.clone(), left.rows)]);
            words.extend(self.words(&both, rows, Keeping::Equality, true)?);
        }
        let sort = self.sorting(&[&[unusable], &words[..]].concat(), rows, rows);
        let changes =
            self.changes(&Vec::from_iter(words.iter().map(|&it| self.moved(it, &sort))), rows);
        let starts = self.any(&[changes, self.moved(unusable, &sort)]);

        let sorted = [self.route([Step::Window(0, rows)]), sort.clone()].concat();
        let is_right = self.moved(self.repeated(self.scalar(true), right.rows), &sorted);
        self.forbid_repeats(self.all(&[is_right, self.not(starts)]), is_sure);
        self.settle_claims(right);
        // The sensitivity of protected rows counts on no presumed key.
        if left.is_said_unique && !self.is_protected(&[starts]) {
            let follows_right = self.step(is_right, Step::Window(-1, rows));
            self.forbid(self.not(self.any(&[starts, follows_right])), REPEATED);
        }
        let rest = [
            self.route([Step::CopyDown(starts)]),
            self.inverse(&sort),
            self.route([Step::Window(right.rows as isize, left.rows)]),
        ];
        let matched = self.moved(is_right, &rest.concat());
        Ok(([sorted, rest.concat()].concat(), matched))
    }

    /// For all pairs with equal keys: the number of places for them, the route from left rows to those, and the
    /// same from right rows. More than `most` fail the run.
    fn expand(&self, [left, right]: &[Side; 2], most: usize) -> Result<(usize, Route, Found)> {
        let keys =
            Vec::from_iter(right.keys.iter().map(|key| self.whole(key.ty.clone(), key.values)));
        let table = self.relation(right.rows, right.usable, Named(vec![]));
        let groups = Groups::ordered(self, &table, &keys, &[])?;
        let to_groups = [groups.sort.clone(), groups.last()].concat();
        let keys = keys.iter().map(|key| self.moved_column(key, &to_groups)).collect();
        let sizes = self.repeated(groups.count_of(right.usable), groups.count);
        let runs =
            Side { keys, rows: groups.count, usable: groups.occurs(), is_said_unique: false };
        let asking = Side { keys: left.keys.clone(), ..*left };
        let (to_left, matched) = self.look_up(&[asking, runs], true)?;

        let counts = self.mask(self.all(&[matched, left.usable]), self.moved(sizes, &to_left));
        let counts = self.repeated(counts, left.rows);
        let [ends, total] = [Exactly::RunningSum, Exactly::Sum]
            .map(|kind| self.apply(Op::Exact { kind }, &[counts]));
        let limit = format!("{TOO_MANY_PAIRS} of {most}");
        self.forbid(self.with_int(Op::Greater, total, most as i64), &limit);
        let rows = most.min(left.rows.saturating_mul(right.rows)).max(1);
        let places = self.positions(rows);
        let own = self.apply(Op::Searchsorted { right: true }, &[ends, places]);
        let own = self.route([Step::Fetch(own)]);

        // A left row's last place has the last row of its run.
        let last = self.moved(self.positions(right.rows), &[groups.last(), to_left].concat());
        let lead = self.moved(self.subtract(last, self.affine(ends, 1, -1)), &own);
        let is_pair = self.apply(Op::Less, &[places, total]);
        let other = self.choose(is_pair, self.add(places, lead), self.int(right.rows as i64));
        let other = self.route([Step::Fetch(self.assume(other, [0, right.rows as i128]))]);
        Ok((rows, own, ([groups.sort.clone(), other].concat(), is_pair)))
    }
}
