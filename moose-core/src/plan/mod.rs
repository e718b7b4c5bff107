//! From a graph and its input shapes to steps. Planning is a pure function, so every party gets
//! the same plan.
//!
//! The planner lowers each secret op to a few primitives (see [`Kernel`]) and carries a public
//! bound for every tensor. Where a result could wrap around the ring it has an operand checked
//! first, by its owner if it has one and otherwise in secret.

mod arrange;
mod backend;
mod batch;
mod carries;
mod checked;
mod circuit;
mod clear;
mod compose;
mod cost;
mod exposure;
mod files;
mod inputs;
mod loops;
mod moves;
mod narrow;
mod numeric;
mod pick;
mod planner;
mod polynomial;
mod refusal;
mod retrieval;
mod rounds;
mod route;
mod rows;
mod schedule;
mod scrutiny;
mod simplify;
mod stage;
mod step;
pub mod stops;
mod typing;
mod underflow;

pub use arrange::{Arrange, Matching, Quicksort, position_bits};
pub use checked::{Pass, SEATS, is_side_a, movers, partner, twin, witness};
pub use circuit::{Circuit, Coefficient, Digit, Gate, Level, Question, WIDEST_DIGIT, WINDOW_STEP};
pub use cost::{Cost, packed_len};
pub use inputs::{Inputs, Loaded, StoredSecret, check_declared};
pub use loops::Span;
pub use numeric::simulate::{
    Halt, Outputs, Reference, Rounding, Sample, Samples, Simulation, Watcher, simulate,
};
pub use pick::Picking;
pub use planner::{Planner, ROUND_BYTES};
pub use polynomial::{Polynomial, Scaling};
pub use refusal::refusal;
pub use retrieval::Retrieval;
pub use route::{Holding, Leg, List, Route};
pub use schedule::{
    Block, Group, ITERATION_WEIGHT, Position, Schedule, Task, Then, WINDOW, groups,
};
pub use stage::{Announcement, Stage};
pub use step::{
    Access, Bilinear, CHUNK, FAULT_WORDS, Form, Kernel, Limit, ProductRule, Ring, Site, Step,
    StepId, Term, chunk_count, chunk_range,
};
pub use underflow::Underflow;
