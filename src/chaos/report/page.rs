//! The page: the verdict, the time line, what was checked, and how to run it again.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::measure::{Step, length, longest_pause, moment, number, span};
use super::timeline::timeline;
use super::{Fault, Report};
use crate::chaos::Invariant;

/// A longer run gets close-ups, since its faults are too narrow to read on the whole time line.
const LONG_RUN: Duration = Duration::from_secs(180);
const CLOSE_UP: Duration = Duration::from_secs(40);
const MAX_CLOSE_UPS: usize = 4;
/// With more faults than this, the table shows those with the longest pauses, and folds the rest away.
const OPEN_FAULT_ROWS: usize = 15;
const MAX_FAULT_ROWS: usize = 1000;

pub fn page(report: &Report) -> Markup {
    let pauses = report.pauses();
    let mut worst_first = Vec::from_iter(0..pauses.len());
    worst_first.sort_by_key(|&fault| Reverse(pauses[fault]));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Logboom chaos: " (outcome(report)) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                (verdict(report))
                (figures(report))
                h2 { "Time line" }
                (timeline(report, &pauses, Duration::ZERO..report.duration))
                @if report.duration > LONG_RUN { (close_ups(report, &pauses, &worst_first)) }
                @if !pauses.is_empty() { (faults(report, &pauses, &worst_first)) }
                (checks(report))
                @if !report.verdict.passed() { (violations(report)) }
                h2 { "Run it again" }
                pre { (report.command) }
                @if let Some(scenario) = &report.scenario { p { "The scenario:" } pre { (scenario) } }
            }
        }
    }
}

fn outcome(report: &Report) -> &'static str {
    match (report.verdict.passed(), report.is_incomplete) {
        (false, _) => "failed",
        (true, true) => "incomplete",
        (true, false) => "passed",
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

fn verdict(report: &Report) -> Markup {
    let invariants = &report.verdict.invariants;
    let total = |count: fn(&Invariant) -> u64| invariants.iter().map(count).sum::<u64>() as usize;
    html! {
        header class=(outcome(report)) {
            @if report.verdict.passed() && report.is_incomplete {
                h1 { "No verdict: no violation, but a step of the scenario was skipped" }
            } @else if report.verdict.passed() {
                h1 { "✓ Passed: no violation in " (counted(total(|it| it.checked), "check")) }
            } @else {
                h1 { "✗ Failed: " (counted(total(|it| it.violated), "violation")) }
                @for invariant in report.verdict.broken() {
                    p {
                        a href={ "#" (invariant.name) } { b { (invariant.name) } }
                        @if let Some(first) = invariant.violations.first() { ": " (first.summary) }
                    }
                }
            }
            p {
                "Logboom " (env!("CARGO_PKG_VERSION")) " ran on " (counted(report.nodes.len(), "node")) " for "
                (span(report.duration)) ", under " (counted(report.faults.len(), "fault")) "."
            }
            @for remark in &report.remarks { p { (remark) } }
        }
    }
}

fn figures(report: &Report) -> Markup {
    let all = Step::all(report, &(Duration::ZERO..Duration::MAX), 1).remove(0);
    let sent: usize = report.partitions.iter().flat_map(|it| &it.writes).map(|write| write.records).sum();
    let or_dash = |time: Option<Duration>| time.map_or("–".into(), span);
    let figures = [
        (number(all.records), "records acked at acks=all"),
        (number(sent - all.records), "refused or unanswered"),
        (or_dash(all.percentile(50)), "median latency"),
        (or_dash(all.percentile(99)), "99th percentile"),
        (or_dash(report.partitions.iter().map(longest_pause).max()), "longest pause"),
    ];
    html! { div.figures { @for (value, name) in figures { div { b { (value) } (name) } } } }
}

fn close_ups(report: &Report, pauses: &[Duration], worst_first: &[usize]) -> Markup {
    let violation = report.first_violation().map(|at| (at, format!("the first violation, at {}", moment(at))));
    let faults = worst_first.iter().map(|&at| {
        let Fault { label, during, .. } = &report.faults[at];
        (during.start, format!("fault {}, {label}: a pause of {}", at + 1, span(pauses[at])))
    });
    let mut views: Vec<(Range<Duration>, String)> = Vec::new();
    for (at, subject) in violation.into_iter().chain(faults) {
        if views.len() < MAX_CLOSE_UPS && !views.iter().any(|(window, _)| window.contains(&at)) {
            let start = at.saturating_sub(CLOSE_UP / 4).min(report.duration - CLOSE_UP);
            views.push((start..start + CLOSE_UP, subject));
        }
    }
    html! {
        @for (rank, (window, subject)) in views.into_iter().enumerate() {
            details open[rank == 0] { summary { "Close-up of " (subject) } (timeline(report, pauses, window)) }
        }
    }
}

fn faults(report: &Report, pauses: &[Duration], worst_first: &[usize]) -> Markup {
    let table = |rows: &[usize]| {
        html! {
            table {
                tr {
                    @for name in ["Began", "Lasted", "Longest pause"] { th.number { (name) } }
                    th.wide { "Fault" }
                }
                @for &at in rows {
                    @let fault = &report.faults[at];
                    tr {
                        td.number { (moment(fault.during.start)) }
                        td.number { (span(length(&fault.during))) }
                        td.number { (span(pauses[at])) }
                        td { (at + 1) ". " (fault.label) }
                    }
                }
            }
        }
    };
    let in_order = Vec::from_iter(0..pauses.len().min(MAX_FAULT_ROWS));
    html! {
        h2 { "Faults" }
        p.note {
            "A pause is a time in which writes to one partition were waiting and none was acknowledged. "
            "A fault answers for those from its start until it has ended and another begins."
        }
        @if pauses.len() <= OPEN_FAULT_ROWS {
            (table(&in_order))
        } @else {
            p { "The " (OPEN_FAULT_ROWS) " with the longest pauses:" }
            (table(&worst_first[..OPEN_FAULT_ROWS]))
            details {
                @let which = if pauses.len() > MAX_FAULT_ROWS { "The first" } else { "All" };
                summary { (which) " " (number(in_order.len())) ", in order" }
                (table(&in_order))
            }
        }
    }
}

fn checks(report: &Report) -> Markup {
    html! {
        h2 { "What was checked" }
        table {
            tr { th { "Result" } th.number { "Checks" } th { "Invariant" } th.wide { "Meaning" } }
            @for invariant in &report.verdict.invariants {
                tr {
                    @match (invariant.checked, invariant.violated) {
                        (0, 0) => td.whole.note { "not exercised" },
                        (_, 0) => td.whole.good { "✓ held" },
                        (_, found) => td.whole.bad { "✗ " (counted(found as usize, "violation")) },
                    }
                    td.number { (number(invariant.checked as usize)) }
                    td.whole { (invariant.name) }
                    td { (invariant.description) }
                }
            }
        }
    }
}

fn violations(report: &Report) -> Markup {
    html! {
        h2 { "Violations" }
        @for invariant in report.verdict.broken() {
            a id=(invariant.name) {}
            @for violation in &invariant.violations {
                section.violation {
                    h3 { (invariant.name) ": " (violation.summary) }
                    @if !violation.proof.is_empty() { pre { @for event in &violation.proof { (event) "\n" } } }
                }
            }
            @let more = (invariant.violated as usize).saturating_sub(invariant.violations.len());
            @if more > 0 { p { (invariant.name) ": and " (number(more)) " more." } }
        }
    }
}
