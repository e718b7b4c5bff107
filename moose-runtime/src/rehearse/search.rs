//! Searching for a type that suits a sample.

use std::borrow::Borrow;

use moose_core::{Fixed, NodeId};

use super::{Rehearsal, Scale};
use crate::{Error, Failure};

/// More fraction bits than this are too many for the functions that use tables.
const MOST_FRACTION: u32 = 48;

/// What a type must do on a sample.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    /// The worst error that an output may have.
    pub tolerance: f64,
    /// What that error is relative to.
    pub scale: Scale,
    /// Whether the sample must still run with every limit halved.
    pub needs_room: bool,
}

/// A type that suits the sample.
#[derive(Clone, Copy, Debug)]
pub struct Recommendation {
    /// The type.
    pub fixed: Fixed,
    /// The worst error of any output with it.
    pub error: f64,
}

/// What a search found.
#[derive(Debug, Default)]
pub struct Choice {
    /// The first candidate that suits the sample.
    pub found: Option<Recommendation>,
    /// Those before it, each with the reason.
    pub rejected: Vec<(Fixed, String)>,
}

/// Whether another type could cure a failure, as more fraction bits do a divisor that rounded to zero.
/// No type cures a lack of memory, or excuses a fault of Moose.
pub fn is_about_type(error: &Error) -> bool {
    matches!(error.kind, Failure::Range | Failure::Plan)
}

impl Search {
    /// Tries `candidates` in turn. `rehearsal` gives the graph to try a type on, since an imported
    /// model's graph depends on its type.
    pub fn run<R: Borrow<Rehearsal>, E: From<Error>>(
        self,
        candidates: impl IntoIterator<Item = Fixed>,
        mut rehearsal: impl FnMut(Fixed) -> Result<R, E>,
    ) -> Result<Choice, E> {
        let mut choice = Choice::default();
        for fixed in candidates {
            let reason = match self.error_at(rehearsal(fixed)?.borrow(), Some(fixed)) {
                Ok(error) if error <= self.tolerance => {
                    choice.found = Some(Recommendation { fixed, error });
                    break;
                }
                Ok(error) => format!("the largest error is {error:.1e}"),
                Err(error) if !is_about_type(&error) => {
                    return Err(error.into());
                }
                Err(error) => error.to_string(),
            };
            choice.rejected.push((fixed, reason));
        }
        Ok(choice)
    }

    /// The worst error with floats in place of a fixed-point type, if they suit the sample.
    pub fn with_floats(self, rehearsal: &Rehearsal) -> Result<Option<f64>, Error> {
        match self.error_at(rehearsal, None) {
            Ok(error) => Ok((error <= self.tolerance).then_some(error)),
            Err(error) if is_about_type(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn error_at(self, rehearsal: &Rehearsal, fixed: Option<Fixed>) -> Result<f64, Error> {
        let mut worst = 0.0;
        for error in rehearsal.trials_at(fixed, self.scale) {
            worst = error?.max(worst);
            if worst > self.tolerance {
                return Ok(worst);
            }
        }
        if let Some(fixed) = fixed.filter(|_| self.needs_room) {
            // One more fraction bit halves the limits of products, and one fewer integer bit the others.
            let tighter =
                Fixed { integer: fixed.integer.saturating_sub(1), fraction: fixed.fraction + 1 };
            rehearsal.simulate(Some(tighter), 0, None)?;
        }
        Ok(worst)
    }
}

impl Rehearsal {
    /// Types whose integer bits hold the sample's secret floats with room to spare, fastest first.
    pub fn candidates(&self) -> impl Iterator<Item = Fixed> + use<> {
        let graph = &self.graph;
        let is_real =
            |node: &NodeId| self.types[*node].as_ref().is_some_and(|ty| ty.scalar.dtype.is_float());
        let met = (graph.nodes().iter().enumerate())
            .filter(|(_, node)| graph.placements()[node.on].is_secret())
            .flat_map(|(index, node)| node.inputs.iter().copied().chain([index]))
            .filter(is_real);
        let largest = met.filter_map(|node| self.largest[node]).fold(1.0, f64::max);
        // One bit to hold the largest value, and two more so that half the limit holds twice that.
        let integer = (largest.log2().floor() as u32).saturating_add(3);
        // The bits of each ring, and the fewest fraction bits that are worth trying in it.
        let rings = [(Fixed::NARROW_BITS, 12), (Fixed::MOST_BITS, 20)];
        rings.into_iter().flat_map(move |(bits, least)| {
            let most = bits.saturating_sub(integer).min(MOST_FRACTION);
            let fractions =
                (least..most).step_by(4).chain([most]).filter(|&fraction| fraction >= 8);
            fractions.map(move |fraction| Fixed { integer, fraction })
        })
    }
}
