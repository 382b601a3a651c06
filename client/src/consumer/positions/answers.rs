//! What each answer does to a partition's place.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::{Errand, Place, Positions, Question, Source, Stamp, Waiting};
use crate::consumer::fetched::{Cursor, Fetched};
use crate::consumer::record::unreadable;
use crate::consumer::{ConsumerError, OffsetReset};
use crate::{Error, TopicPartition};

pub(in crate::consumer) enum Answer {
    Committed(Option<Cursor>),
    /// A search by time may find nothing.
    Reset(Option<i64>),
    /// Where the cursor's epoch ends in the leader's log, if the leader can tell.
    EpochEnd(Option<Cursor>),
    Fetched(Option<Fetched>),
    /// The leader names a replica to fetch from.
    Elsewhere(i32),
}

impl Positions {
    /// Takes in what came of an errand. Only a Fetch may leave questions unanswered.
    pub fn on_answers(
        &mut self,
        errand: Errand,
        questions: Vec<Question>,
        mut answers: Result<BTreeMap<TopicPartition, Result<Answer, Error>>, Error>,
        now: Instant,
    ) {
        self.out.remove(&errand);
        let reply = self.clock.next();
        for question in questions {
            let partition = &*question.partition;
            if self.tracks.get(partition).is_none_or(|track| track.stamp != question.stamp) {
                continue;
            }
            let answer = answers.as_mut().map_err(|error| error.clone()).and_then(|answers| {
                answers.remove(partition).unwrap_or_else(|| match errand {
                    Errand::Fetch(_) => Ok(Answer::Fetched(None)),
                    _ => Err(Error::Protocol(format!("a reply says nothing of {partition}"))),
                })
            });
            let outcome = match answer {
                Ok(answer) => self.apply(&question, answer, reply, now),
                // Only the leader's word counts: a follower that is behind may even call a good offset out of range.
                Err(error) if question.follower.is_some() => {
                    tracing::debug!(%partition, %error, "going back to the leader");
                    self.lacks_route = true;
                    self.track(partition).map(|track| track.source = Source::after_failure(now))
                }
                Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                    let offset = question.cursor.offset;
                    self.start_over(partition, ConsumerError::OutOfRange { partition: partition.clone(), offset })
                }
                // The protocol calls a corrupt message retriable, for the sake of producers.
                Err(error) if error.is_retriable() && error.code() != Some(ResponseError::CorruptMessage) => {
                    tracing::debug!(%partition, %error, "trying again");
                    self.retry_later(partition, now);
                    Ok(())
                }
                Err(error) if matches!(errand, Errand::Fetch(_)) => {
                    Err(unreadable(partition, question.cursor.offset, error))
                }
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                self.tracks.entry(question.partition.clone()).or_default().halted = true;
                self.queue.push_back(Waiting { partition: question.partition, reply: None, content: Err(error) });
            }
        }
    }

    fn apply(&mut self, question: &Question, answer: Answer, reply: Stamp, now: Instant) -> Result<(), Error> {
        let (partition, offset) = (&*question.partition, question.cursor.offset);
        let verified = |cursor| Place::Reading { consumed: cursor, fetched: cursor, verified: true };
        let truncated = |diverges_at| ConsumerError::Truncated { partition: partition.clone(), offset, diverges_at };
        let place = match answer {
            Answer::Committed(Some(cursor)) => Place::at(cursor),
            Answer::Committed(None) => return self.start_over(partition, ConsumerError::NoOffset(partition.clone())),
            Answer::Reset(Some(offset)) => Place::at(Cursor { offset, epoch: None }),
            Answer::Reset(None) if matches!(question.reset, OffsetReset::ByDuration(_)) => {
                Place::Resetting(OffsetReset::Latest)
            }
            Answer::Reset(None) => return Err(Error::Protocol(format!("{partition} is said to have no ends"))),
            Answer::EpochEnd(Some(end)) if end.offset >= offset => verified(question.cursor),
            Answer::EpochEnd(Some(end)) if self.reset.is_none() => return Err(truncated(Some(end.offset)).into()),
            Answer::EpochEnd(Some(end)) => {
                tracing::warn!(
                    "{partition} has lost records that were read; going back from {offset} to {}",
                    end.offset
                );
                verified(end)
            }
            Answer::EpochEnd(None) => return self.start_over(partition, truncated(None)),
            Answer::Fetched(batches) => return self.enqueue(question, batches, reply),
            Answer::Elsewhere(broker) => {
                let source = Source::Follower { broker, until: now + self.follower_lease };
                return self.track(partition).map(|track| track.source = source);
            }
        };
        self.relocate(partition, place);
        Ok(())
    }

    /// Goes by `auto.offset.reset`, or fails if that is `none`.
    fn start_over(&mut self, partition: &TopicPartition, why: ConsumerError) -> Result<(), Error> {
        let Some(reset) = self.reset else { return Err(why.into()) };
        match self.track(partition)?.place {
            // What has been fetched is good. Once the caller has it, the same answer will come again.
            Place::Reading { consumed, fetched, .. } if consumed != fetched => self.track(partition)?.draining = true,
            _ => {
                tracing::info!(%partition, ?reset, "resetting the position");
                self.relocate(partition, Place::Resetting(reset));
            }
        }
        Ok(())
    }

    fn enqueue(&mut self, question: &Question, batches: Option<Fetched>, reply: Stamp) -> Result<(), Error> {
        let track = self.track(&question.partition)?;
        (track.failures, track.draining) = (0, false);
        let (Some(batches), Place::Reading { fetched, .. }) = (batches, &mut track.place) else { return Ok(()) };
        if batches.end.offset <= fetched.offset {
            return Err(unreadable(&question.partition, fetched.offset, Error::protocol("only earlier records came")));
        }
        (*fetched, track.stamp) = (batches.end, reply);
        let reply = Some((question.follower.unwrap_or(question.route.leader), reply));
        self.queue.push_back(Waiting { partition: question.partition.clone(), reply, content: Ok(batches) });
        Ok(())
    }
}
