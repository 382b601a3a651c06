//! A [`Host`] in memory. A message takes one step of the simulation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use logboom_raft::{CallError, Host, Inbox};
use logboom_storage::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

const DEAD_CONNECTION: Duration = Duration::from_secs(3);

type Call = (Bytes, oneshot::Sender<Bytes>);

#[derive(Default)]
pub struct Wires {
    pub now: Timestamp,
    listeners: BTreeMap<String, mpsc::UnboundedSender<Call>>,
    /// Whatever the first address sends to the second is lost.
    pub cut: BTreeSet<(String, String)>,
    /// The first address finds the second's port closed, as behind a firewall that rejects.
    pub refusing: BTreeSet<(String, String)>,
    /// The answers to calls that are now made to this address take this long.
    pub slow_answers: Option<(String, Duration)>,
    /// While this is set, it gets a copy of every request and its address, even of one that is lost.
    pub copies: Option<Vec<(String, Bytes)>>,
    pub calls: u64,
    /// Sums up every request, with its time.
    pub trace: u64,
}

impl Wires {
    /// Delivers a request whose sender is no longer waiting.
    pub fn deliver(&self, address: &str, request: Bytes) {
        self.listeners[address].send((request, oneshot::channel().0)).unwrap();
    }
}

#[derive(Clone)]
pub struct Port {
    pub wires: Arc<Mutex<Wires>>,
    pub address: String,
}

impl Port {
    /// Serves calls until the host crashes, which breaks those in progress and refuses later ones.
    pub fn listen(&self, inbox: Inbox) {
        let (listener, mut calls) = mpsc::unbounded_channel::<Call>();
        self.wires.lock().listeners.insert(self.address.clone(), listener);
        tokio::spawn(async move {
            while let Some((request, reply)) = calls.recv().await {
                tokio::spawn(inbox.handle(request).map(|answer| reply.send(answer).ok()));
            }
        });
    }
}

impl Host for Port {
    fn call(&self, address: &str, request: Bytes) -> BoxFuture<'static, Result<Bytes, CallError>> {
        let (there, back) = ((self.address.clone(), address.to_owned()), (address.to_owned(), self.address.clone()));
        let mut wires = self.wires.lock();
        wires.calls += 1;
        let mix = |hash: u64, value: u64| (hash ^ value).wrapping_mul(0x100_0000_01b3);
        wires.trace = request.iter().map(|&byte| byte.into()).fold(mix(wires.trace, wires.now.0 as u64), mix);
        if let Some(copies) = &mut wires.copies {
            copies.push((address.into(), request.clone()));
        }
        if wires.cut.contains(&there) {
            return time_out().boxed();
        }
        let (reply, answer) = oneshot::channel();
        let listener = wires.listeners.get(address).filter(|_| !wires.refusing.contains(&there));
        let connected = listener.is_some_and(|listener| listener.send((request, reply)).is_ok());
        let delay = wires.slow_answers.clone().filter(|(slow, _)| slow == address).map(|(_, delay)| delay);
        let wires = self.wires.clone();
        async move {
            let answer = match connected {
                true => answer.await.map_err(|_| CallError::Unreachable("the connection was reset".into())),
                false => Err(CallError::Refused),
            };
            if let Some(delay) = delay {
                sleep(delay).await;
            }
            let is_lost = wires.lock().cut.contains(&back);
            if is_lost { time_out().await } else { answer }
        }
        .boxed()
    }

    fn now(&self) -> Timestamp {
        self.wires.lock().now
    }
}

async fn time_out() -> Result<Bytes, CallError> {
    sleep(DEAD_CONNECTION).await;
    Err(CallError::Unreachable("nothing arrived".into()))
}
