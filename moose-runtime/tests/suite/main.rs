//! Whole runs in one process, with the real planner, protocols and executor.

mod accuracy;
mod harness;
mod operators;
