//! What ends a run from outside.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use rustix::fs::FileType;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::printer::stdout_is;

/// How long a signal leaves for committing and leaving the group. A second signal leaves no time at all.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

/// Why a run ended, if not by failing.
pub enum End {
    Done,
    ClosedPipe,
    Signal(SignalKind),
}

/// Ends on Ctrl-C or SIGTERM, or when the reader of standard output has gone, even if there is nothing to write.
pub fn interruption() -> Result<impl Future<Output = End>> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let (mut interrupt, mut terminate) = (signal(kinds[0])?, signal(kinds[1])?);
    let (tell, told) = oneshot::channel();
    // A task of its own, because the main thread may be stuck in a write.
    tokio::spawn(async move {
        let first = tokio::select! { _ = interrupt.recv() => kinds[0], _ = terminate.recv() => kinds[1] };
        _ = tell.send(first);
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, () = tokio::time::sleep(SHUTDOWN_GRACE) => {} }
        die_of(first)
    });
    Ok(async move {
        tokio::select! {
            Ok(signal) = told => End::Signal(signal),
            Some(()) = pipe_closed() => End::ClosedPipe,
        }
    })
}

/// `None` if standard output is not a pipe.
async fn pipe_closed() -> Option<()> {
    let pipe = io::stdout().as_fd().try_clone_to_owned().ok().filter(|_| stdout_is(FileType::Fifo))?;
    // The checked form would make the pipe non-blocking for everyone who writes to it.
    pipe::Sender::from_owned_fd_unchecked(pipe).ok()?.ready(Interest::ERROR).await.ok().map(drop)
}

/// With the status that a shell gives a process which that signal killed, as the JVM does.
pub fn die_of(signal: SignalKind) -> ! {
    std::process::exit(128 + signal.as_raw_value())
}
