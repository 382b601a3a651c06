use std::ops::Range;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;

use super::*;
use crate::Isolation;
use crate::consumer::fetched::tests::batch;
use crate::metadata::tests::metadata;

/// One partition, `t-0`, which broker 1 leads in epoch 1.
struct Scene {
    positions: Positions,
    partition: TopicPartition,
    now: Instant,
}

type Asked = (Errand, Vec<Question>);

fn records(offsets: Range<i64>) -> Result<Answer, Error> {
    let data = PartitionData::default().with_records(Some(batch(offsets, |_| {})));
    Fetched::new(data, Isolation::ReadUncommitted).map(Answer::Fetched)
}

fn cursor(offset: i64, epoch: i32) -> Cursor {
    Cursor { offset, epoch: Some(epoch) }
}

impl Scene {
    fn new(auto_offset_reset: Option<OffsetReset>) -> Scene {
        let config = ConsumerConfig { auto_offset_reset, ..ConsumerConfig::default() };
        let (mut positions, partition) = (Positions::new(&config, Random::seeded(0)), TopicPartition::new("t", 0));
        positions.assign(&[partition.clone()].into());
        positions.on_metadata(&metadata(1, &[(1, 1)]));
        Scene { positions, partition, now: Instant::now() }
    }

    /// With offsets 0 to 3 consumed.
    fn reading(reset: Option<OffsetReset>) -> Scene {
        let mut scene = Scene::new(reset);
        scene.seek(0);
        scene.expect(Errand::Fetch(1), records(0..4));
        assert_eq!(scene.take(9), Ok(vec![0, 1, 2, 3]));
        scene
    }

    fn seek(&mut self, offset: i64) {
        self.positions.seek(&self.partition, Cursor { offset, epoch: None }).unwrap();
    }

    fn ask(&mut self) -> Option<Asked> {
        self.positions.plan(self.now).pop_first()
    }

    fn answer(&mut self, (errand, questions): Asked, answer: Result<Answer, Error>) {
        self.positions.on_answers(errand, questions, Ok([(self.partition.clone(), answer)].into()), self.now);
    }

    /// Returns the offset that was asked about.
    fn expect(&mut self, errand: Errand, answer: Result<Answer, Error>) -> i64 {
        let asked = self.ask().expect("something is asked");
        assert_eq!(asked.0, errand);
        let offset = asked.1[0].cursor.offset;
        self.answer(asked, answer);
        offset
    }

    fn take(&mut self, max: usize) -> Result<Vec<i64>, Error> {
        Ok(self.positions.take(max)?.iter().map(|record| record.offset).collect())
    }

    fn consumed(&self) -> i64 {
        self.positions.consumed()[&self.partition].offset
    }
}

#[test]
fn a_new_partition_waits_for_a_poll_then_falls_back_from_the_commit_to_the_reset() {
    let mut scene = Scene::new(Some(OffsetReset::Latest));
    assert!(scene.ask().is_none());
    scene.positions.start();
    scene.expect(Errand::Committed, Ok(Answer::Committed(None)));
    assert!(scene.positions.consumed().is_empty());
    scene.expect(Errand::Reset(1), Ok(Answer::Reset(Some(7))));
    assert_eq!(scene.expect(Errand::Fetch(1), records(5..9)), 7);
    assert_eq!(scene.take(9), Ok(vec![7, 8]));
}

#[test]
fn fetches_two_replies_ahead_and_counts_only_what_was_taken() {
    let mut scene = Scene::reading(None);
    scene.expect(Errand::Fetch(1), records(4..6));
    assert_eq!(scene.expect(Errand::Fetch(1), records(6..9)), 6);
    assert!(scene.ask().is_none());
    assert_eq!(scene.consumed(), 4);
    assert_eq!(scene.take(3), Ok(vec![4, 5, 6]));
    assert_eq!(scene.consumed(), 7);
    assert_eq!(scene.expect(Errand::Fetch(1), Ok(Answer::Fetched(None))), 9);
}

#[test]
fn a_seek_drops_what_was_fetched_and_what_is_on_its_way() {
    let mut scene = Scene::reading(None);
    scene.expect(Errand::Fetch(1), records(4..6));
    let overtaken = scene.ask().unwrap();
    scene.seek(1);
    scene.answer(overtaken, records(6..9));
    assert_eq!(scene.take(9), Ok(vec![]));
    assert_eq!(scene.expect(Errand::Fetch(1), records(0..4)), 1);
}

#[test]
fn a_paused_partition_keeps_its_records_and_fetches_no_more() {
    let mut scene = Scene::reading(None);
    scene.expect(Errand::Fetch(1), records(4..6));
    scene.positions.set_paused(&scene.partition, true).unwrap();
    assert!(scene.ask().is_none());
    assert_eq!(scene.take(9), Ok(vec![]));
    scene.positions.set_paused(&scene.partition, false).unwrap();
    assert_eq!(scene.take(9), Ok(vec![4, 5]));
}

#[test]
fn under_a_new_leader_it_goes_back_to_where_the_logs_part() {
    for (epoch_end, resumes_at) in [(2, 2), (4, 4), (9, 4)] {
        let mut scene = Scene::reading(Some(OffsetReset::Latest));
        scene.expect(Errand::Fetch(1), records(4..6));
        scene.positions.on_metadata(&metadata(1, &[(2, 2)]));
        assert_eq!(scene.take(9), Ok(vec![]));
        scene.expect(Errand::Verify(2), Ok(Answer::EpochEnd(Some(cursor(epoch_end, 1)))));
        assert_eq!(scene.expect(Errand::Fetch(2), Ok(Answer::Fetched(None))), resumes_at);
    }
}

#[test]
fn without_a_reset_truncation_is_an_error_until_the_caller_seeks() {
    let mut scene = Scene::reading(None);
    scene.positions.on_metadata(&metadata(1, &[(2, 2)]));
    let truncated = ConsumerError::Truncated { partition: scene.partition.clone(), offset: 4, diverges_at: Some(2) };
    for _ in 0..2 {
        scene.expect(Errand::Verify(2), Ok(Answer::EpochEnd(Some(cursor(2, 1)))));
        assert!(scene.ask().is_none());
        assert_eq!(scene.take(9), Err(truncated.clone().into()));
    }
    scene.seek(2);
    assert_eq!(scene.expect(Errand::Fetch(2), records(2..3)), 2);
}

#[test]
fn a_leader_from_before_the_cursors_epoch_is_not_asked_about_it() {
    let mut scene = Scene::new(None);
    scene.positions.seek(&scene.partition, cursor(4, 5)).unwrap();
    for _ in 0..=MAX_SEARCHES_FOR_EPOCH {
        assert!(scene.ask().is_none() && scene.positions.wants_metadata());
        scene.now = scene.positions.next_retry().unwrap();
    }
    assert_eq!(scene.expect(Errand::Fetch(1), records(4..5)), 4);
}

#[test]
fn records_that_were_fetched_come_before_a_reset() {
    let mut scene = Scene::reading(Some(OffsetReset::Earliest));
    scene.expect(Errand::Fetch(1), records(4..6));
    scene.expect(Errand::Fetch(1), Err(ResponseError::OffsetOutOfRange.into()));
    assert!(scene.ask().is_none());
    assert_eq!(scene.take(9), Ok(vec![4, 5]));
    scene.expect(Errand::Fetch(1), Err(ResponseError::OffsetOutOfRange.into()));
    scene.expect(Errand::Reset(1), Ok(Answer::Reset(Some(100))));
    assert_eq!(scene.consumed(), 100);
}

#[test]
fn a_retriable_failure_brings_a_pause_and_fresh_metadata() {
    let mut scene = Scene::reading(None);
    scene.expect(Errand::Fetch(1), Err(ResponseError::NotLeaderOrFollower.into()));
    assert!(scene.ask().is_none() && scene.positions.wants_metadata());
    scene.now += Duration::from_millis(120);
    assert_eq!(scene.expect(Errand::Fetch(1), records(4..5)), 4);
}

#[test]
fn a_new_topic_of_the_same_name_is_read_afresh() {
    let mut scene = Scene::reading(Some(OffsetReset::Earliest));
    scene.positions.on_metadata(&metadata(2, &[(1, 0)]));
    scene.expect(Errand::Reset(1), Ok(Answer::Reset(Some(0))));
    assert_eq!(scene.consumed(), 0);
}

#[test]
fn a_log_that_the_broker_finds_corrupt_is_reported() {
    let mut scene = Scene::reading(None);
    scene.expect(Errand::Fetch(1), Err(ResponseError::CorruptMessage.into()));
    assert!(scene.take(9).unwrap_err().to_string().contains("cannot read t-0 at offset 4"));
}

#[test]
fn it_reads_from_the_follower_that_the_leader_names_until_the_lease_ends_or_the_follower_is_out_of_sync() {
    let endings: [fn(&mut Scene); 2] =
        [|scene| scene.now += Duration::from_secs(301), |scene| scene.positions.on_metadata(&metadata(1, &[(1, 1)]))];
    for end in endings {
        let mut scene = Scene::reading(None);
        scene.expect(Errand::Fetch(1), Ok(Answer::Elsewhere(3)));
        assert_eq!(scene.expect(Errand::Fetch(3), records(4..6)), 4);
        end(&mut scene);
        assert_eq!(scene.expect(Errand::Fetch(1), records(6..7)), 6);
    }
}

#[test]
fn after_a_followers_error_the_leader_serves_for_a_while_and_nothing_is_reset() {
    for error in [ResponseError::OffsetOutOfRange, ResponseError::ReplicaNotAvailable] {
        let mut scene = Scene::reading(Some(OffsetReset::Latest));
        scene.expect(Errand::Fetch(1), Ok(Answer::Elsewhere(3)));
        scene.expect(Errand::Fetch(3), Err(error.into()));
        for insists in [true, false] {
            let asked = scene.ask().unwrap();
            assert_eq!(
                (asked.0, asked.1[0].cursor.offset, asked.1[0].insists_on_leader),
                (Errand::Fetch(1), 4, insists)
            );
            scene.answer(asked, Ok(Answer::Fetched(None)));
            scene.now += Duration::from_secs(6);
        }
    }
}

#[test]
fn going_back_to_the_commit_drops_what_was_fetched_and_leaves_nothing_to_commit() {
    let mut scene = Scene::reading(None);
    scene.expect(Errand::Fetch(1), records(4..6));
    scene.positions.forget_places();
    assert!(scene.positions.consumed().is_empty() && scene.positions.start());
    scene.expect(Errand::Committed, Ok(Answer::Committed(Some(Cursor { offset: 2, epoch: None }))));
    assert_eq!(scene.take(9), Ok(vec![]));
    assert_eq!(scene.expect(Errand::Fetch(1), records(2..3)), 2);
}
