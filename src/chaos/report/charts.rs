//! The time line's charts: what the faults did to writes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use maud::{Markup, html};

use super::Report;
use super::measure::{Step, length, number, span};
use super::timeline::{LEFT, Timeline, WIDTH, round_up};

const STEPS: usize = 200;
const STEP_WIDTH: usize = WIDTH as usize / STEPS;
const HEIGHT: i32 = 90;
/// The least distance between two pauses that are both labelled.
const LABEL_SPACING: i32 = 50;

pub fn writes(timeline: &mut Timeline, report: &Report, pauses: &[Duration]) {
    let steps = Step::all(report, &timeline.window, STEPS);
    let step = length(&timeline.window) / STEPS as u32;
    let shade = shade_faults(timeline, report);
    let mut add = |title, legend: &[(&str, &str)], chart: &dyn Fn(&Timeline) -> Markup| {
        timeline.heading(title, legend);
        timeline.add(HEIGHT + 4, html! { path.shade d=(shade) {} (chart(timeline)) });
    };
    let legend = [("area", &*format!("acknowledged, in steps of {}", span(step))), ("shaded", "during a fault")];
    add("Records a second", &legend[..if shade.is_empty() { 1 } else { 2 }], &|_| throughput(&steps, step));
    add("Latency", &[("p50", "median"), ("p99", "99th percentile"), ("p100", "slowest")], &|_| latency(&steps));
    if !pauses.is_empty() {
        add("Longest pause", &[("pause", "for each fault")], &|timeline| longest_pauses(timeline, report, pauses));
    }
}

fn shade_faults(timeline: &Timeline, report: &Report) -> String {
    let shown = report.faults.iter().filter(|fault| timeline.shows(&fault.during) && !timeline.is_crowded);
    let edges = shown.map(|fault| (timeline.x(fault.during.start), timeline.x(fault.during.end)));
    edges.map(|(left, right)| format!("M{left} 0H{right}V{HEIGHT}H{left}z")).collect()
}

/// `share` is of the chart's height, from the bottom.
fn y(share: f64) -> i32 {
    HEIGHT - (share.max(0.0) * f64::from(HEIGHT)).round() as i32
}

fn level(share: f64, label: &str) -> Markup {
    html! {
        path.grid d={ "M" (LEFT) " " (y(share)) "h" (WIDTH) } {}
        text.tick.end x=(LEFT - 10) y=(y(share) + 4) { (label) }
    }
}

/// Round levels from 0 to just above `most`, and the value at the top.
fn linear_levels(most: f64, label: impl Fn(f64) -> String) -> (Markup, f64) {
    let gap = round_up(most / 4.0);
    let count = (most / gap).ceil();
    let levels = (0..=count as u32).map(f64::from).map(|at| level(at / count, &label(at * gap)));
    (html! { @for level in levels { (level) } }, count * gap)
}

/// A filled shape with a flat top for each step.
fn skyline(class: &str, shares: impl Iterator<Item = f64>) -> Markup {
    let tops: String = shares.map(|share| format!("V{}h{STEP_WIDTH}", y(share))).collect();
    html! { path class=(class) d={ "M" (LEFT) " " (HEIGHT) (tops) "V" (HEIGHT) "z" } {} }
}

fn throughput(steps: &[Step], step: Duration) -> Markup {
    let rates: Vec<f64> = steps.iter().map(|writes| writes.records as f64 / step.as_secs_f64()).collect();
    let (levels, top) = linear_levels(rates.iter().copied().fold(10.0, f64::max), |rate| number(rate as usize));
    html! {
        (levels)
        (skyline("area", rates.iter().map(|rate| rate / top)))
    }
}

/// The scale is logarithmic, since a failover takes a thousand times as long as a write.
fn latency(steps: &[Step]) -> Markup {
    let power = |latency: Duration| latency.as_secs_f64().max(1e-4).log10();
    let powers = |percent| steps.iter().filter_map(move |step| step.percentile(percent)).map(power);
    let bottom = (powers(50).fold(-2.0, f64::min) - 0.2).floor();
    let top = powers(100).fold(-1.0, f64::max).ceil();
    let share = |power: f64| (power - bottom) / (top - bottom);
    html! {
        @for power in (bottom as i32..=top as i32).map(f64::from) {
            (level(share(power), &span(Duration::from_secs_f64(10_f64.powf(power)))))
        }
        @for percent in [100, 99, 50] {
            @let shares = steps.iter().map(|step| step.percentile(percent).map(power).map_or(0.0, share));
            (skyline(&format!("p{percent}"), shares))
        }
    }
}

fn longest_pauses(timeline: &Timeline, report: &Report, pauses: &[Duration]) -> Markup {
    let mut by_x: BTreeMap<i32, Duration> = BTreeMap::new();
    for (fault, &pause) in report.faults.iter().zip(pauses).filter(|(fault, _)| timeline.shows(&fault.during)) {
        let longest = by_x.entry(timeline.x(fault.during.start)).or_default();
        *longest = pause.max(*longest);
    }
    let mut longest_first = Vec::from_iter(by_x);
    longest_first.sort_by_key(|&(_, pause)| Reverse(pause));
    let longest = longest_first.first().map_or(0.0, |(_, pause)| pause.as_secs_f64());
    let (levels, top) = linear_levels(longest.max(0.1), |seconds| span(Duration::from_secs_f64(seconds)));
    let height = |pause: Duration| y(pause.as_secs_f64() / top);
    let stems: String =
        longest_first.iter().map(|&(x, pause)| format!("M{x} {HEIGHT}V{}", height(pause) - 1)).collect();
    // A label goes only where no longer stem would cross it.
    let is_clear = |at: usize, x: i32| longest_first[..at].iter().all(|(other, _)| (other - x).abs() >= LABEL_SPACING);
    html! {
        (levels)
        path.stems.dense[timeline.is_crowded] d=(stems) {}
        @for (at, &(x, pause)) in longest_first.iter().enumerate() {
            @if is_clear(at, x) { text.small.middle.haloed x=(x.max(LEFT + 16)) y=(height(pause) - 5) { (span(pause)) } }
        }
    }
}
