//! Tells of each record that was not delivered. Kafka's tools log these too, but then exit with 0.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, bail};
use logboom_client::ProduceError;
use logboom_client::producer::{Acknowledgement, Interceptor};

/// How much of a key or value is shown.
const SHOWN_BYTES: usize = 60;

#[derive(Default)]
pub struct Failures(AtomicU64);

impl Failures {
    pub fn report(&self, record: impl Display, error: &ProduceError) {
        self.0.fetch_add(1, Ordering::Relaxed);
        _ = io::stderr().write_all(format!("logboom: {record} failed: {error}\n").as_bytes());
    }

    pub fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn verdict(&self) -> Result<()> {
        match self.count() {
            0 => Ok(()),
            1 => bail!("1 record failed"),
            count => bail!("{count} records failed"),
        }
    }
}

impl Interceptor for Failures {
    fn on_acknowledgement(&self, acknowledgement: &Acknowledgement) {
        let Some(error) = acknowledgement.error() else { return };
        acknowledgement.for_each_record(|record, _| {
            self.report(
                format_args!("the record with key {} and value {}", Shown(record.key), Shown(record.value)),
                error,
            );
        });
    }
}

/// The start of some bytes, in a form that is safe for a terminal.
pub struct Shown<'a>(pub Option<&'a [u8]>);

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(bytes) = self.0 else { return f.write_str("null") };
        write!(f, "{:?}", String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]))?;
        if bytes.len() > SHOWN_BYTES { write!(f, "... ({} bytes)", bytes.len()) } else { Ok(()) }
    }
}
