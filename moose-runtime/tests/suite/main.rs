//! Whole runs, with the real planner, protocols and executor.

mod accuracy;
mod analyses;
mod checks;
mod clients;
mod consent;
mod consent_loops;
mod constants;
mod costs;
mod failures;
mod float_programs;
mod harness;
mod known_faults;
mod limits;
mod loop_ends;
mod loops;
mod operators;
mod placements;
mod privacy;
mod program;
mod programs;
mod random_graphs;
mod shortcuts;
mod steps;
mod stop_order;
mod stops;
mod ties;
