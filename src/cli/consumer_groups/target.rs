//! Where `--reset-offsets` is to move a group.

use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{Span, SpanRelativeTo, Timestamp};

use super::offsets_file::{self, Offsets};

#[derive(clap::Args)]
#[command(next_help_heading = "Where to reset to", about = None, long_about = None)]
#[group(multiple = false, conflicts_with_all = ["list", "describe", "delete"])]
pub struct TargetArgs {
    /// The oldest record
    #[arg(long)]
    to_earliest: bool,
    /// Past the newest record
    #[arg(long)]
    to_latest: bool,
    /// Where the group is now. With --export, this saves its offsets
    #[arg(long)]
    to_current: bool,
    /// This offset, or the nearest that the partition has
    #[arg(long, value_name = "OFFSET", allow_negative_numbers = true)]
    to_offset: Option<i64>,
    /// This many records ahead, or back if it is negative
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    shift_by: Option<i64>,
    /// The first record from this time on, as in 2030-01-31T09:00:00.000. UTC, unless it ends in an offset like +02:00
    #[arg(long, value_name = "TIME", value_parser = unix_millis)]
    to_datetime: Option<i64>,
    /// The first record that is no older than this, as in PT30M or P1DT12H
    #[arg(long, value_name = "DURATION", value_parser = millis)]
    by_duration: Option<i64>,
    /// The offsets in a file that --export wrote
    #[arg(long, value_name = "FILE")]
    from_file: Option<PathBuf>,
}

pub enum Target {
    Earliest,
    Latest,
    Current,
    Offset(i64),
    Shift(i64),
    /// In milliseconds since 1970.
    Time(i64),
    /// In milliseconds.
    Ago(i64),
    File(Offsets),
}

impl TargetArgs {
    /// `groups` are those named with `--group`.
    pub fn read(&self, groups: &[String]) -> Result<Target> {
        let file = self.from_file.as_ref().map(|path| offsets_file::read(path, groups)).transpose()?;
        let targets = [
            self.to_earliest.then_some(Target::Earliest),
            self.to_latest.then_some(Target::Latest),
            self.to_current.then_some(Target::Current),
            self.to_offset.map(Target::Offset),
            self.shift_by.map(Target::Shift),
            self.to_datetime.map(Target::Time),
            self.by_duration.map(Target::Ago),
            file.map(Target::File),
        ];
        targets.into_iter().flatten().next().context(
            "say where to reset to, with --to-earliest, --to-latest, --to-current, --to-offset, --shift-by, \
             --to-datetime, --by-duration or --from-file",
        )
    }
}

fn unix_millis(text: &str) -> Result<i64, &'static str> {
    let time = text.parse::<Timestamp>().or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?));
    time.map(Timestamp::as_millisecond).map_err(|_| "write a time as 2030-01-31T09:00:00.000")
}

fn millis(text: &str) -> Result<i64, &'static str> {
    let duration = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let millis = duration.ok().and_then(|duration| duration.as_millis().try_into().ok());
    // A negative one would reach into the future, and skip every unread record.
    let millis = millis.filter(|&millis| millis >= 0);
    millis.ok_or("write a duration as PT30M or P1DT12H; a month or a year has no fixed length")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_only_reaches_back() {
        assert!(millis("1 hour ago").is_err() && millis("-PT1H").is_err());
    }

    #[test]
    fn a_time_is_utc_unless_it_says_otherwise() {
        for time in ["01:00:00.500", "01:00:00.500Z", "03:00:00.500+02:00", "03:00:00.500+0200", "00:00:00.500-01"] {
            assert_eq!(unix_millis(&format!("1970-01-01T{time}")), Ok(3_600_500), "{time}");
        }
        assert!(["2030-02-30T00:00:00.000", "yesterday", ""].iter().all(|time| unix_millis(time).is_err()));
    }

    #[test]
    fn a_day_has_24_hours_and_a_month_is_refused() {
        assert_eq!(["P1DT1H", "pt0.25s", "PT90M"].map(millis), [Ok(90_000_000), Ok(250), Ok(5_400_000)]);
        assert!(["P1M", "10", ""].iter().all(|duration| millis(duration).is_err()));
    }
}
