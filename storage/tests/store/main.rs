//! The store, through its public interface, on a simulated disk.

mod compaction;
mod crashes;
mod damage;
mod deletion;
mod formats;
mod full;
mod logs;
mod model;
mod repair;
mod restarts;
mod rig;
mod settings;
mod transactions;
