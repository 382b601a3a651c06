//! How a connection opens: each side proves that it knows the cluster secret, without sending it.
//!
//! ```text
//! dialer                        listener
//!   PREAMBLE, version  ------>
//!                      <------  nonce, or a refusal
//!   Hello, with proof  ------>
//!                      <------  proof, or a refusal
//! ```

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use logboom_client::Address;
use logboom_client::env::{Env, Stream};
use logboom_raft::{BrokerEpoch, CallError, ClusterId, NodeId};
use logboom_storage::codec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::channel;
use crate::wire::Chunks;

/// With the version, this reads as a negative size in Kafka's protocol. So peers can share a port with clients.
pub const PREAMBLE: [u8; 3] = *b"\xb0om";
const VERSION: u8 = 1;
const MAX_FRAME_BYTES: u32 = 1024;
pub const TIMEOUT: Duration = Duration::from_secs(2);

type Nonce = [u8; 16];
type Proof = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// Nodes talk before they have a cluster, so here the quorum names cluster and member in each message.
    Control,
    Replication(Replication),
}

/// Names the one run of the one broker whose acknowledgements the leader will count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replication {
    pub cluster: ClusterId,
    pub follower: NodeId,
    pub follower_epoch: BrokerEpoch,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    purpose: Purpose,
    nonce: Nonce,
    proof: Proof,
}

#[derive(Serialize)]
enum Side {
    Dialer,
    Listener,
}

#[derive(Clone)]
pub struct Handshake {
    pub env: Env,
    /// Without one, only peers on loopback are taken.
    pub secret: Option<Vec<u8>>,
}

impl Handshake {
    pub async fn dial(&self, address: &str, purpose: Purpose) -> Result<Box<dyn Stream>, CallError> {
        let address: Address = address.parse().map_err(|error| CallError::Unreachable(format!("{error}")))?;
        let attempt = async {
            let mut stream = self.env.network.connect(&address).await?;
            stream.write_all(&[&PREAMBLE[..], &[VERSION]].concat()).await?;
            let challenge: Nonce = receive::<Result<_, String>>(&mut stream).await?.map_err(denied)?;
            let nonce = self.env.random.next();
            let proof = self.mac(Side::Dialer, purpose, challenge, nonce).finalize().into_bytes().into();
            send(&mut stream, &Hello { purpose, nonce, proof }).await?;
            let proof: Proof = receive::<Result<_, String>>(&mut stream).await?.map_err(denied)?;
            let proven = self.mac(Side::Listener, purpose, challenge, nonce).verify_slice(&proof);
            proven.map(|()| stream).map_err(|_| denied("it does not know the cluster secret".into()))
        };
        let result = tokio::time::timeout(TIMEOUT, attempt).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        result.map_err(|error| match error.kind() {
            io::ErrorKind::ConnectionRefused => CallError::Refused,
            io::ErrorKind::PermissionDenied => CallError::Rejected(error.to_string()),
            _ => CallError::Unreachable(error.to_string()),
        })
    }

    /// Answers a dialer whose preamble and `version` have been read.
    pub async fn accept(&self, stream: &mut Box<dyn Stream>, from: SocketAddr, version: u8) -> io::Result<Purpose> {
        if version != VERSION {
            return refuse(stream, format!("peer protocol versions {version} and {VERSION} differ")).await;
        }
        if self.secret.is_none() && !from.ip().is_loopback() {
            let why = "a node with no cluster secret takes peers on loopback only; set LOGBOOM_CLUSTER_SECRET";
            return refuse(stream, why.into()).await;
        }
        let challenge: Nonce = self.env.random.next();
        send(stream, &Ok::<_, String>(challenge)).await?;
        let Hello { purpose, nonce, proof } = receive(stream).await?;
        if self.mac(Side::Dialer, purpose, challenge, nonce).verify_slice(&proof).is_err() {
            return refuse(stream, "the cluster secrets differ; give every node the same one".into()).await;
        }
        let proof: Proof = self.mac(Side::Listener, purpose, challenge, nonce).finalize().into_bytes().into();
        send(stream, &Ok::<_, String>(proof)).await?;
        Ok(purpose)
    }

    fn mac(&self, side: Side, purpose: Purpose, challenge: Nonce, nonce: Nonce) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(self.secret.as_deref().unwrap_or_default()).expect("any key length will do");
        Mac::chain_update(mac, codec::encode(&(side, purpose, challenge, nonce)))
    }
}

fn denied(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

async fn refuse(stream: &mut Box<dyn Stream>, why: String) -> io::Result<Purpose> {
    send(stream, &Err::<(), _>(&why)).await?;
    Err(denied(why))
}

async fn send(stream: &mut Box<dyn Stream>, message: &(impl Serialize + Sync)) -> io::Result<()> {
    let mut frame = Chunks::default();
    channel::encode(&mut frame, message, &Bytes::new());
    stream.write_all_buf(&mut frame).await
}

/// Reads no further than the frame, since what follows it belongs to the channel.
async fn receive<M: DeserializeOwned>(stream: &mut Box<dyn Stream>) -> io::Result<M> {
    let size = stream.read_u32().await?;
    if size > MAX_FRAME_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it does not speak Logboom's peer protocol"));
    }
    let mut frame = vec![0; size as usize];
    stream.read_exact(&mut frame).await?;
    channel::decode(frame.into()).map(|(message, _)| message)
}
