//! Getting away from a broker that has fallen silent, without waiting out a timeout.
//!
//! A frozen broker and a slow one look the same from here, but the cluster knows: it stops listing a broker that it has
//! fenced, and a fenced broker leads and coordinates nothing. So while an answer is overdue the client asks the other
//! brokers, and gives up only on their word. A broker that is merely slow gets all of its timeout.

use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kafka_protocol::protocol::Request;
use tokio::time::{Instant, sleep, timeout};

use super::Client;
use crate::{Address, Connection, Error, Topics};

/// Longer than a fetch waits by default, and about as long as Logboom takes to fence a silent broker.
const OVERDUE: Duration = Duration::from_secs(1);
/// However many answers are overdue, the other brokers are asked no more often than this.
const ROLL_CALL_INTERVAL: Duration = Duration::from_millis(100);
/// The pause between roll calls is the wait so far divided by this, so that a long wait costs few of them.
const WAIT_PER_PAUSE: u32 = 8;
/// How long a look-up waits before it asks a second broker too. The wait doubles for each further one.
const SECOND_OPINION: Duration = Duration::from_millis(250);

impl Client {
    /// Closes the connection unless `work` ends within `after`, counted from this call, and before its broker is fenced.
    pub(crate) fn or_close<T, F: Future<Output = Result<T, Error>>>(
        &self,
        connection: &Connection,
        after: Duration,
        work: F,
    ) -> impl Future<Output = Result<T, Error>> + use<T, F> {
        let (client, connection, work) = (self.clone(), connection.clone(), timeout(after, work));
        async move {
            let timed_out = |_| Error::TimedOut { address: connection.address().clone(), after };
            let ended = client.unless_fenced(connection.address(), work).await.and_then(|it| it.map_err(timed_out));
            ended.inspect_err(|_| connection.close())?
        }
    }

    /// Awaits `work`, unless it is overdue and the cluster no longer lists the broker at `address`.
    pub(super) async fn unless_fenced<T>(&self, address: &Address, work: impl Future<Output = T>) -> Result<T, Error> {
        let began = Instant::now();
        let fenced = async {
            sleep(OVERDUE).await;
            // Boxed, so that a request that is answered in time does not carry all this.
            self.call_the_roll_until_missing(address, began).boxed().await;
        };
        tokio::select! {
            biased;
            output = work => Ok(output),
            () = fenced => Err(Error::TimedOut { address: address.clone(), after: began.elapsed() }),
        }
    }

    async fn call_the_roll_until_missing(&self, address: &Address, began: Instant) {
        loop {
            if self.begin_roll_call(Instant::now()) {
                self.refresh_without(Topics::Existing(&[]), Some(address)).await.ok();
            }
            if self.routes.lock().is_missing_after(address, began) {
                return;
            }
            sleep(began.elapsed() / WAIT_PER_PAUSE).await;
        }
    }

    fn begin_roll_call(&self, now: Instant) -> bool {
        let mut routes = self.routes.lock();
        let is_due = routes.last_roll_call.is_none_or(|last| now >= last + ROLL_CALL_INTERVAL);
        if is_due {
            routes.last_roll_call = Some(now);
        }
        is_due
    }

    /// Makes one attempt at a request that every broker can answer and that is safe to repeat. The first answer wins.
    pub(crate) async fn look_up<R: Request>(
        &self,
        request: &R,
        without: Option<&Address>,
    ) -> Result<R::Response, Error> {
        let first = self.any_but(&Vec::from_iter(without.cloned())).await?;
        let mut asked = Vec::from_iter(without.into_iter().chain([first.address()]).cloned());
        let ask = |broker: Connection| async move {
            let after = self.config.request_timeout;
            timeout(after, broker.send(request)).await.unwrap_or_else(|_| {
                broker.close();
                Err(Error::TimedOut { address: broker.address().clone(), after })
            })
        };
        let (mut answers, mut patience) = (FuturesUnordered::from_iter([ask(first)]), SECOND_OPINION);
        loop {
            let another = async {
                sleep(patience).await;
                self.any_but(&asked).await
            };
            let another = tokio::select! {
                biased;
                Some(answer) = answers.next() => return answer,
                another = another => another,
            };
            patience = patience.saturating_mul(2);
            if let Ok(broker) = another {
                asked.push(broker.address().clone());
                answers.push(ask(broker));
            }
        }
    }
}
