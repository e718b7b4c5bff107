//! Whole runs, with the real planner, protocols and executor.

mod accuracy;
mod checks;
mod clients;
mod consent;
mod consent_loops;
mod constants;
mod costs;
mod failures;
mod harness;
mod known_faults;
mod limits;
mod loop_ends;
mod loops;
mod operators;
mod placements;
mod privacy;
mod programs;
mod random_graphs;
mod shortcuts;
mod steps;
mod stop_order;
mod stops;
mod ties;
