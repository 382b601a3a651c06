//! Real nodes and their clients on one thread, with a simulated network, disks and clocks. A seed decides everything,
//! so a failure can be replayed. See docs/testing.md.
//!
//! | Files | Subject |
//! |---|---|
//! | `world`, `setup`, `fault` | what a test works with: a cluster of some shape, and what can be done to it |
//! | `scenario`, `nemesis`, `seeds` | the random runs: what they demand, how they choose faults, and which are run |
//! | `steps`, `counters` | what is checked after every step, and what is counted |
//! | `disks` | scripted runs with disks that fill or fail |
//! | `process`, `machine`, `network`, `news`, `trace` | what the world is made of |

mod counters;
mod disks;
mod fault;
mod machine;
mod nemesis;
mod network;
mod news;
mod process;
mod regressions;
mod scenario;
mod seeds;
mod setup;
mod steps;
mod stories;
mod trace;
mod world;

/// The node's own allocator, which is also the faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
