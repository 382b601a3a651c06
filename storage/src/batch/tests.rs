use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;

const NOW: Timestamp = Timestamp(1_000_000);
const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

/// Records with these timestamps and values of `value_bytes`. Only the first has a key.
fn batch(timestamps: &[i64], value_bytes: usize) -> Batch {
    let mut builder = BatchBuilder::new(Offset(0), LeaderEpoch(0));
    for (offset, &timestamp) in (0..).zip(timestamps) {
        let key = (offset == 0).then_some(&b"key"[..]);
        builder.push(Offset(offset), Timestamp(timestamp), key, Some(&vec![b'v'; value_bytes]));
    }
    builder.finish(Offset(timestamps.len() as i64))
}

fn with<const N: usize>(mut batch: Batch, field: usize, value: [u8; N]) -> Batch {
    batch.set(field, value);
    batch.seal();
    batch
}

fn with_body(batch: Batch, codec: Compression, body: Vec<u8>) -> Batch {
    with(Batch { body: body.into(), ..batch }, ATTRIBUTES, (codec as i16).to_be_bytes())
}

fn wire(batch: &Batch) -> Vec<u8> {
    [&batch.header[..], &batch.body].concat()
}

/// Takes the batch over the wire and through validation, and checks that the result has a good CRC.
fn produce(batch: &Batch, rules: &BatchRules) -> Result<Batch, BatchError> {
    let valid = Batch::split(&mut wire(batch).into())?.validate(rules, NOW)?;
    Ok(Batch::split(&mut wire(&valid).into()).unwrap())
}

fn timestamps(batch: &Batch) -> Vec<i64> {
    let mut timestamps = Vec::new();
    batch.for_each_record(|record| timestamps.push(record.timestamp.0)).unwrap();
    timestamps
}

#[test]
fn records_come_back_with_their_gaps_and_nulls() {
    let records = [
        Record {
            offset: Offset(7),
            timestamp: Timestamp(9),
            key: Some(b"k"),
            value: None,
            headers: Headers::default(),
        },
        Record {
            offset: Offset(400),
            timestamp: Timestamp(2),
            key: None,
            value: Some(b""),
            headers: Headers::default(),
        },
    ];
    let mut builder = BatchBuilder::new(Offset(5), LeaderEpoch(3));
    records.iter().for_each(|record| builder.push(record.offset, record.timestamp, record.key, record.value));
    let batch = Batch::split(&mut wire(&builder.finish(Offset(500))).into()).unwrap();
    assert_eq!(
        (batch.base_offset(), batch.end_offset(), batch.max_timestamp()),
        (Offset(5), Offset(500), Timestamp(9))
    );
    let mut expected = records.iter();
    batch.for_each_record(|record| assert_eq!(Some(&record), expected.next())).unwrap();
    assert_eq!(expected.next(), None);
}

#[test]
fn every_flipped_bit_is_caught_except_in_the_offset_and_epoch() {
    let bytes = wire(&batch(&[1, 2], 10));
    for bit in (LENGTH * 8..LEADER_EPOCH * 8).chain(MAGIC * 8..bytes.len() * 8) {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(Batch::split(&mut damaged.into()).is_err(), "bit {bit}");
    }
    for length in 0..bytes.len() {
        assert!(Batch::split(&mut bytes[..length].to_vec().into()).is_err(), "length {length}");
    }
}

#[test]
fn the_greatest_timestamp_is_recomputed_or_replaced_by_the_leaders() {
    let unset = with(batch(&[5, 9, 7], 1), MAX_TIMESTAMP, (-1_i64).to_be_bytes());
    assert_eq!(produce(&unset, &BatchRules::default()).unwrap().max_timestamp(), Timestamp(9));
    let stamped = produce(&unset, &BatchRules { log_append_time: true, ..BatchRules::default() }).unwrap();
    assert_eq!((stamped.log_append_time(), timestamps(&stamped)), (Some(NOW), vec![NOW.0; 3]));
}

#[test]
fn poison_batches_are_refused() {
    let (good, rules) = (batch(&[1, 2], 10), BatchRules::default());
    let counted = |count: i32| {
        with(with(good.clone(), RECORD_COUNT, count.to_be_bytes()), LAST_OFFSET_DELTA, (count - 1).to_be_bytes())
    };
    for bad in [
        counted(0),
        counted(1),
        counted(3),
        with(good.clone(), LAST_OFFSET_DELTA, 5_i32.to_be_bytes()),
        with(good.clone(), ATTRIBUTES, CONTROL.to_be_bytes()),
        with(good.clone(), PRODUCER_ID, 1_i64.to_be_bytes()),
        with_body(good.clone(), Compression::Snappy, vec![0xff, 0xff, 0xff, 0xff, 0x0f, 0]),
    ] {
        assert!(matches!(produce(&bad, &rules), Err(BatchError::Invalid { record: None, .. })), "{bad:?}");
    }
    let keyless = produce(&good, &BatchRules { require_keys: true, ..rules.clone() });
    assert!(matches!(keyless, Err(BatchError::Invalid { record: Some(1), .. })));
    assert!(matches!(produce(&batch(&[-1, i64::MAX], 1), &rules), Err(BatchError::Timestamp { record: 1, .. })));
    assert!(matches!(produce(&batch(&[1], 2 << 20), &rules), Err(BatchError::TooLarge { .. })));
    assert_eq!(produce(&with(good, MAGIC, [1]), &rules), Err(BatchError::OldFormat { magic: 1 }));
}

#[test]
fn a_batch_that_inflates_without_bound_is_refused() {
    let frame = Compression::Zstd.compress(batch(&[1], 1 << 20).body.clone(), None).to_vec();
    let bomb = with_body(batch(&[1], 0), Compression::Zstd, frame.repeat(1000));
    let refusal = with(bomb, RECORD_COUNT, 1000_i32.to_be_bytes()).for_each_record(|_| {}).unwrap_err();
    assert!(refusal.to_string().contains("256 MiB"), "{refusal}");
}

#[test]
fn a_topic_can_force_any_codec_on_any_other() {
    let force = |codec| BatchRules { compression: Some(codec), ..BatchRules::default() };
    let plain = batch(&[1, 2, 3], 100_000);
    for codec in CODECS {
        let compressed = produce(&plain, &force(codec)).unwrap();
        assert_eq!(compressed.compression(), codec);
        assert_eq!(produce(&compressed, &BatchRules::default()).unwrap(), compressed);
        assert_eq!(produce(&compressed, &force(Compression::None)).unwrap(), plain);
    }
}

#[test]
fn snappy_is_also_read_in_the_java_clients_framing() {
    let plain = batch(&[1, 2, 3], 100);
    let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for piece in plain.body.chunks(70) {
        let block = Compression::Snappy.compress(piece.to_vec().into(), None);
        framed.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
    }
    assert_eq!(timestamps(&with_body(plain, Compression::Snappy, framed)), [1, 2, 3]);
}

#[test]
fn a_mangled_body_never_panics_or_spoils_the_next_batch() {
    let (mut rng, plain, rules) = (SmallRng::seed_from_u64(1), batch(&[1, 2, 3], 20), BatchRules::default());
    for codec in CODECS {
        let body = codec.compress(plain.body.clone(), None).to_vec();
        for _ in 0..500 {
            let mut mangled = body[..rng.random_range(body.len() - 8..=body.len())].to_vec();
            let position = rng.random_range(0..mangled.len());
            mangled[position] = rng.random();
            let _either_way = produce(&with_body(plain.clone(), codec, mangled), &rules);
            produce(&with_body(plain.clone(), codec, body.clone()), &rules).unwrap();
        }
    }
}
