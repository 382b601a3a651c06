//! One connection to each address, dialled when it is first needed and again when it has closed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, WeakShared};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::env::Env;
use crate::{Address, ClientConfig, Connection, Error};

/// How long an address has to itself before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(100);
/// After this long without an answer the user hears of it, though the attempt goes on.
const SILENCE_WORTH_A_WARNING: Duration = Duration::from_secs(3);

type Dial = BoxFuture<'static, Result<Connection, Error>>;

#[derive(Clone)]
pub(crate) struct Pool {
    env: Env,
    config: Arc<ClientConfig>,
    lines: Arc<Mutex<BTreeMap<Address, Line>>>,
}

enum Line {
    /// Shared by all who wait for it, and abandoned with the last of them.
    Dialling(WeakShared<Dial>, Option<Outage>),
    Open(Connection),
    Down(Outage),
}

/// A run of failed attempts.
#[derive(Clone)]
struct Outage {
    error: Error,
    failures: u32,
    retry_at: Instant,
}

impl Pool {
    pub fn new(env: Env, config: Arc<ClientConfig>) -> Pool {
        Pool { env, config, lines: Arc::default() }
    }

    /// During the back-off after a failure this fails at once in the same way, so that the caller can turn elsewhere.
    pub async fn connect(&self, address: &Address) -> Result<Connection, Error> {
        let dial = {
            let mut lines = self.lines.lock();
            let (running, outage) = match lines.get(address) {
                Some(Line::Open(connection)) if !connection.is_closed() => return Ok(connection.clone()),
                Some(Line::Down(outage)) if Instant::now() < outage.retry_at => return Err(outage.error.clone()),
                Some(Line::Down(outage)) => (None, Some(outage.clone())),
                Some(Line::Dialling(dial, outage)) => (dial.upgrade(), outage.clone()),
                Some(Line::Open(_)) | None => (None, None),
            };
            running.unwrap_or_else(|| {
                let dial = self.clone().dial(address.clone(), outage.clone()).boxed().shared();
                lines.insert(address.clone(), Line::Dialling(dial.downgrade().expect("it has not begun"), outage));
                dial
            })
        };
        dial.await
    }

    /// The first of these addresses to answer. One that is dead costs nothing, and one that is silent very little.
    pub async fn connect_to_first(&self, addresses: &[&Address]) -> Result<Connection, Error> {
        let (mut untried, mut attempts, mut failures) = (addresses.iter(), FuturesUnordered::new(), Vec::new());
        loop {
            attempts.extend(untried.next().map(|address| self.connect(address)));
            tokio::select! {
                biased;
                attempt = attempts.next() => match attempt {
                    Some(Ok(connection)) => return Ok(connection),
                    Some(Err(error)) => failures.push(error),
                    None => return Err(Error::Unreachable(failures)),
                },
                () = sleep(HEAD_START), if untried.len() > 0 => {}
            }
        }
    }

    /// Why the last finished attempt to connect failed, if it did.
    pub fn failure(&self, address: &Address) -> Option<Error> {
        match self.lines.lock().get(address)? {
            Line::Down(outage) | Line::Dialling(_, Some(outage)) => Some(outage.error.clone()),
            Line::Open(_) | Line::Dialling(_, None) => None,
        }
    }

    async fn dial(self, address: Address, outage: Option<Outage>) -> Result<Connection, Error> {
        let after = self.config.connection_setup_timeout;
        let mut open = std::pin::pin!(timeout(after, Connection::open_with(&self.env, &address, &self.config)));
        let opened = match timeout(SILENCE_WORTH_A_WARNING, &mut open).await {
            Ok(opened) => opened,
            Err(_) => {
                tracing::warn!("{address} has not answered for {SILENCE_WORTH_A_WARNING:?}; still trying");
                open.await
            }
        };
        let opened = opened.unwrap_or_else(|_| Err(Error::TimedOut { address: address.clone(), after }));
        let line = match &opened {
            Ok(connection) => Line::Open(connection.clone()),
            Err(error) => {
                let failures = outage.map_or(1, |outage| outage.failures.saturating_add(1));
                if failures == 1 {
                    tracing::warn!("{error}");
                }
                let retry_at = Instant::now() + self.config.reconnect_backoff.after(failures, self.env.random.next());
                Line::Down(Outage { error: error.clone(), failures, retry_at })
            }
        };
        self.lines.lock().insert(address.clone(), line);
        opened
    }
}
