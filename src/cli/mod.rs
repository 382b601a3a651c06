//! A file for each subcommand.

pub mod dev;
pub mod serve;

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Ends on SIGTERM or Ctrl-C. Both are caught from this call on.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
