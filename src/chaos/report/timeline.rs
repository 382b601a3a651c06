//! One SVG for a stretch of the run. Its rows are stacked from the top, and share one time axis.

use std::ops::Range;
use std::time::Duration;

use maud::{Markup, html};

use super::measure::{length, number};
use super::{Report, charts, lanes};

/// The rows' names take the room to the left of the plot.
pub const LEFT: i32 = 150;
pub const WIDTH: i32 = 1000;
pub const RIGHT: i32 = LEFT + WIDTH;
const MARGIN: i32 = 26;
/// With more faults than this in view, labels and shading would only be noise.
const CROWD: usize = 60;
/// A generous width for a character of a label, since the font is the reader's.
const CHAR_WIDTH: f64 = 6.4;

pub struct Timeline {
    pub window: Range<Duration>,
    pub is_crowded: bool,
    rows: Vec<Markup>,
    height: i32,
}

/// `pauses` has one entry for each fault.
pub fn timeline(report: &Report, pauses: &[Duration], window: Range<Duration>) -> Markup {
    let window = window.start..window.end.max(window.start + Duration::from_secs(1));
    let mut timeline = Timeline { window, is_crowded: false, rows: Vec::new(), height: MARGIN };
    timeline.is_crowded = report.faults.iter().filter(|fault| timeline.shows(&fault.during)).count() > CROWD;
    lanes::faults(&mut timeline, report);
    lanes::leaders(&mut timeline, report);
    charts::writes(&mut timeline, report, pauses);
    let bottom = timeline.height;
    html! {
        div.timeline {
            svg viewBox={ "0 0 " (RIGHT + MARGIN) " " (bottom + MARGIN) } role="img" aria-label="Time line of the run" {
                @for second in timeline.ticks() {
                    @let x = timeline.x(Duration::from_secs(second));
                    path.grid d={ "M" (x) " " (MARGIN - 6) "V" (bottom + 4) } {}
                    @for y in [MARGIN - 12, bottom + 18] {
                        text.tick.middle x=(x) y=(y) { (number(second as usize)) " s" }
                    }
                }
                @for row in &timeline.rows { (row) }
                @if let Some(first) = report.first_violation().filter(|at| timeline.window.contains(at)) {
                    @let x = timeline.x(first);
                    path.violation d={ "M" (x) " " (MARGIN) "V" (bottom) } {}
                    text.violation.end x=(x - 5) y=(MARGIN + 12) { "first violation" }
                }
            }
        }
    }
}

impl Timeline {
    /// Times outside the window go to its edges.
    pub fn x(&self, at: Duration) -> i32 {
        let share = at.saturating_sub(self.window.start).div_duration_f64(length(&self.window));
        LEFT + (share.min(1.0) * f64::from(WIDTH)).round() as i32
    }

    pub fn shows(&self, during: &Range<Duration>) -> bool {
        during.start < self.window.end && during.end >= self.window.start
    }

    /// `row` is drawn with its top at 0.
    pub fn add(&mut self, height: i32, row: Markup) {
        self.rows.push(html! { g transform={ "translate(0 " (self.height) ")" } { (row) } });
        self.height += height;
    }

    /// `legend` has the class that colours each key, and its meaning.
    pub fn heading(&mut self, title: &str, legend: &[(&str, &str)]) {
        let heading = html! {
            text.heading x=(0) y=(26) { (title) }
            text.legend.end x=(RIGHT) y=(26) {
                @for (class, meaning) in legend { tspan dx=(14) class={ "key " (class) } { "■ " } (meaning) }
            }
        };
        self.add(40, heading);
    }

    fn ticks(&self) -> impl Iterator<Item = u64> {
        let step = round_up(length(&self.window).as_secs_f64() / 12.0).max(1.0) as u64;
        let first = (self.window.start.as_secs_f64().ceil() as u64).next_multiple_of(step);
        (first..=self.window.end.as_secs()).step_by(step as usize)
    }
}

/// To 1, 2 or 5 times a power of ten.
pub fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|&round| round >= value).unwrap_or(10.0 * power)
}

pub fn width_of(text: &str) -> i32 {
    (text.chars().count() as f64 * CHAR_WIDTH).ceil() as i32
}

/// As much of `text` as fits.
pub fn shorten(text: &str, width: i32) -> String {
    if width_of(text) <= width {
        return text.to_owned();
    }
    let room = (f64::from(width) / CHAR_WIDTH) as usize;
    text.chars().take(room.saturating_sub(1)).chain(['…']).collect()
}
