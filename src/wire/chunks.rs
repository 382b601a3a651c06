//! Bytes on their way out.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};
use logboom_storage::Batch;

/// Below this, a copy costs less than another entry in a vectored write.
const SHARE_FROM_BYTES: usize = 4096;

/// A queue of bytes in which small pieces are copied together and large ones are shared, so that one system call
/// sends many frames and bulk records are never copied.
#[derive(Default)]
pub struct Chunks {
    sealed: VecDeque<Bytes>,
    sealed_bytes: usize,
    tail: BytesMut,
}

impl Chunks {
    pub fn with_capacity(bytes: usize) -> Chunks {
        Chunks { tail: BytesMut::with_capacity(bytes), ..Chunks::default() }
    }

    /// Where to write the next small piece.
    pub fn tail(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    pub fn put(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARE_FROM_BYTES {
            self.tail.extend_from_slice(bytes);
        } else {
            self.seal_tail();
            self.seal(bytes.clone());
        }
    }

    pub fn put_batch(&mut self, batch: &Batch) {
        self.tail.extend_from_slice(batch.header());
        self.put(batch.body());
    }

    pub fn append(&mut self, mut other: Chunks) {
        if self.has_remaining() {
            self.seal_tail();
            other.sealed.drain(..).for_each(|chunk| self.seal(chunk));
            self.tail = other.tail;
        } else {
            *self = other;
        }
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            let tail = self.tail.split().freeze();
            self.seal(tail);
        }
    }

    fn seal(&mut self, chunk: Bytes) {
        self.sealed_bytes += chunk.len();
        self.sealed.push_back(chunk);
    }
}

impl Buf for Chunks {
    fn remaining(&self) -> usize {
        self.sealed_bytes + self.tail.len()
    }

    fn chunk(&self) -> &[u8] {
        self.sealed.front().map_or(&self.tail, |chunk| chunk)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let chunks = self.sealed.iter().map(|chunk| &chunk[..]).chain([&self.tail[..]]).filter(|c| !c.is_empty());
        slices.iter_mut().zip(chunks).map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(front) = self.sealed.front_mut() {
            let taken = count.min(front.len());
            front.advance(taken);
            self.sealed_bytes -= taken;
            count -= taken;
            if !front.is_empty() {
                return;
            }
            self.sealed.pop_front();
        }
        self.tail.advance(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_order_and_shares_large_pieces() {
        let (small, large) = (Bytes::from(vec![1; 10]), Bytes::from(vec![2; SHARE_FROM_BYTES]));
        let mut chunks = Chunks::default();
        for _ in 0..2 {
            let mut more = Chunks::default();
            [&small, &large, &small].into_iter().for_each(|piece| more.put(piece));
            chunks.append(more);
        }
        chunks.advance(10);
        assert_eq!(chunks.chunk().as_ptr(), large.as_ptr());
        chunks.advance(5);
        let expected = [&large[5..], &small, &small, &large, &small].concat();
        assert_eq!(chunks.copy_to_bytes(chunks.remaining()), expected);
    }
}
