//! Ops that apply one real function to each element.

/// What the table says of such an op. From this follow its result's type, its value on a host, the
/// condition that `moose inspect` lists for it, and the tests that hold its secret form to the host's.
#[derive(Debug)]
pub struct RealFunction {
    /// Applies it in float64, to the same bits on every machine.
    pub on_each: fn(&[f64]) -> Vec<f64>,
    /// Where it is finite. Outside this a host gives NaN or an infinity, and a secret op fails the run.
    pub domain: Domain,
}

/// A set of real numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Domain {
    /// Any x.
    All,
    /// x ≠ 0.
    NotZero,
    /// x ≥ 0.
    NotNegative,
    /// x > 0.
    Positive,
    /// x > -1.
    AboveMinusOne,
}

impl Domain {
    /// Whether `x` is in it.
    pub fn contains(self, x: f64) -> bool {
        match self {
            Domain::All => true,
            Domain::NotZero => x != 0.0,
            Domain::NotNegative => x >= 0.0,
            Domain::Positive => x > 0.0,
            Domain::AboveMinusOne => x > -1.0,
        }
    }

    /// What it asks of an operand, in words, if anything.
    pub fn condition(self) -> Option<&'static str> {
        Some(match self {
            Domain::All => return None,
            Domain::NotZero => "the operand is not zero",
            Domain::NotNegative => "the operand is not negative",
            Domain::Positive => "the operand is positive",
            Domain::AboveMinusOne => "the operand is above -1",
        })
    }
}
