//! One client's connection.
//!
//! Replies keep the order of their requests. A run of Produce requests is pipelined: each is appended while those
//! before it await their acknowledgements. Any other request runs alone, as in Kafka, so it sees what came before it.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;

use anyhow::Result;
use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::future::{Fuse, FusedFuture};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::Request;
use logboom_client::env::Stream;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use tracing::{debug, info};

use super::{Context, Reply};
use crate::wire::{Chunks, FrameReader};

/// Past either limit the connection is not read, which slows its client down.
const MAX_PIPELINED: usize = 1024;
const MAX_UNSENT_BYTES: usize = 1 << 20;

/// `start` is what was already read from `stream`.
pub async fn serve(stream: Box<dyn Stream>, start: &[u8], context: Context) {
    let Err(error) = run(stream, start, &context).await;
    let from = context.client_address;
    match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() != io::ErrorKind::InvalidData => {
            debug!("the connection from {from} ended: {error}")
        }
        _ => info!("closed the connection from {from}: {error:#}"),
    }
}

async fn run(stream: Box<dyn Stream>, start: &[u8], context: &Context) -> Result<std::convert::Infallible> {
    let (mut input, mut output) = tokio::io::split(stream);
    let mut reader = FrameReader::new(context.broker.config.max_request_bytes, start);
    let store = &context.broker.replicas.store;
    let mut next: Option<Bytes> = None;
    // A transactional Produce may wait for its coordinator before it appends. Earlier replies go out meanwhile.
    let mut starting = pin!(Fuse::terminated());
    let mut replies: VecDeque<Reply> = VecDeque::new();
    let (mut producing, mut has_waited) = (false, false);
    let mut unsent = Chunks::default();
    let mut ended: Option<io::Error> = None;
    // Setting a timer for every request would cost more than looking once in a while.
    let max_idle = context.broker.config.max_idle;
    let (mut idle_check, mut was_active) = (pin!(sleep(max_idle)), false);
    loop {
        // A client may close its side after its last request, and still wait for the replies.
        if let Some(error) =
            ended.take_if(|_| starting.is_terminated() && replies.is_empty() && !unsent.has_remaining())
        {
            return Err(error.into());
        }
        let is_produce = next.as_ref().is_some_and(|frame| frame.starts_with(&ProduceRequest::KEY.to_be_bytes()));
        let pipelines = is_produce && producing && replies.len() < MAX_PIPELINED;
        let has_turn =
            starting.is_terminated() && (replies.is_empty() || pipelines) && unsent.remaining() < MAX_UNSENT_BYTES;
        if let Some(frame) =
            next.take_if(|_| has_turn && (!is_produce || std::mem::take(&mut has_waited) || store.has_room()))
        {
            starting.set(super::start(context, frame).fuse());
            (producing, was_active) = (is_produce, true);
        }
        tokio::select! {
            biased;
            reply = &mut starting, if !starting.is_terminated() => {
                replies.push_back(reply?);
                // Frames that are already buffered take no system call, which is where a task would otherwise yield.
                tokio::task::consume_budget().await;
            }
            reply = async { (&mut replies[0]).await }, if !replies.is_empty() => {
                replies.pop_front();
                unsent.append(reply?);
            }
            written = output.write_buf(&mut unsent), if unsent.has_remaining() => { written?; }
            frame = reader.next(&mut input), if next.is_none() && ended.is_none() => match frame {
                Ok(frame) => next = Some(frame),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => ended = Some(error),
                Err(error) => return Err(error.into()),
            },
            () = store.room(), if is_produce && has_turn => has_waited = true,
            () = &mut idle_check => {
                if !std::mem::take(&mut was_active) && (replies.is_empty() || ended.is_some()) {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, "it was idle").into());
                }
                idle_check.set(sleep(max_idle));
            }
        }
    }
}
