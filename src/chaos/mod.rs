//! Puts a cluster under load and faults, and judges what its clients saw.
//!
//! A workload writes a [`History`], and [`check`] turns any history into a [`Verdict`]. The simulator, `logboom chaos`
//! and outside clients differ only in how they cause faults. See docs/checker.md.

pub mod check;
pub mod history;
pub mod local;
pub mod report;
pub mod run;
pub mod scenario;
pub mod workload;

pub use check::{Invariant, Verdict, Violation, check};
pub use history::History;
