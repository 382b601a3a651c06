//! Cuts input into lines where Java does: at LF, CR or CRLF. Only a line that spans two chunks is copied.

#[derive(Debug, PartialEq, Eq)]
pub enum Line<'a> {
    Whole(&'a [u8]),
    TooLong { size: usize, limit: usize },
}

pub struct Lines {
    /// A longer line is only counted, so that input without line ends cannot fill memory.
    limit: usize,
    /// What earlier chunks held of the current line, and its size had nothing been dropped.
    start: Vec<u8>,
    start_size: usize,
    follows_cr: bool,
}

impl Lines {
    pub fn new(limit: usize) -> Lines {
        Lines { limit, start: Vec::new(), start_size: 0, follows_cr: false }
    }

    /// Takes the next line off `chunk`. At `None` the chunk is used up.
    #[inline]
    pub fn next<'a, 'c: 'a>(&'a mut self, chunk: &mut &'c [u8]) -> Option<Line<'a>> {
        if !chunk.is_empty() && std::mem::take(&mut self.follows_cr) {
            *chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
        }
        let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) else {
            self.keep(std::mem::take(chunk));
            return None;
        };
        let mut line = &chunk[..end];
        self.follows_cr = chunk[end] == b'\r';
        *chunk = &chunk[end + 1..];
        let size = self.start_size + end;
        if self.start_size > 0 {
            self.keep(line);
            self.start_size = 0;
            line = &self.start;
        }
        Some(if size > self.limit { Line::TooLong { size, limit: self.limit } } else { Line::Whole(line) })
    }

    /// A last chunk, which ends the last line if the input did not.
    pub fn ending(&self) -> &'static [u8] {
        if self.start_size > 0 { b"\n" } else { b"" }
    }

    fn keep(&mut self, piece: &[u8]) {
        self.start.truncate(self.start_size);
        self.start_size += piece.len();
        if self.start_size <= self.limit {
            self.start.extend_from_slice(piece);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_input_is_cut() {
        let input = b"one\r\n\ntwo\rmuch too long\n\xff\x00\r\r\nlast";
        for size in 1..=input.len() {
            let (mut lines, mut found) = (Lines::new(4), Vec::new());
            for chunk in input.chunks(size).map(Some).chain([None]) {
                let mut rest = chunk.unwrap_or(lines.ending());
                while let Some(line) = lines.next(&mut rest) {
                    found.push(match line {
                        Line::Whole(line) => line.escape_ascii().to_string(),
                        Line::TooLong { size, .. } => size.to_string(),
                    });
                }
            }
            assert_eq!(found, ["one", "", "two", "13", r"\xff\x00", "", "last"], "chunks of {size}");
        }
    }
}
