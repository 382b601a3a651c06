//! The time line's lanes: the faults on each node, and who leads.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use logboom_raft::NodeId;
use maud::{Markup, html};

use super::measure::{length, longest_pause, moment};
use super::timeline::{LEFT, RIGHT, Timeline, WIDTH, shorten, width_of};
use super::{Changes, Fault, Partition, PartitionState, Report};

/// Faults that overlap on one node are stacked this high at most. Any more are left to the table.
const MAX_STACK: usize = 3;
const MAX_PARTITION_LANES: usize = 16;
/// `style.css` has this many colours for nodes.
const NODE_COLOURS: i32 = 9;
const MAX_LABEL_WIDTH: i32 = WIDTH / 2;
/// With less room than this, a label is cut to the fault's number.
const MIN_LABEL_WIDTH: i32 = 56;

struct Bar<'a> {
    number: usize,
    fault: &'a Fault,
    label: String,
    left: i32,
    right: i32,
}

pub fn faults(timeline: &mut Timeline, report: &Report) {
    timeline.heading("Faults", &[]);
    let row_height = if timeline.is_crowded { 14 } else { 26 };
    for &node in &report.nodes {
        let stack = stack_faults(timeline, report, node);
        let height = row_height * stack.len() as i32;
        let lane = html! {
            rect.lane x=(LEFT) width=(WIDTH) height=(height) {}
            text.end x=(LEFT - 28) y=(height / 2 + 4) { "node " (node.0) }
            rect class={ "key " (colour(Some(node))) } x=(LEFT - 22) y=(height / 2 - 6) width=(12) height=(12) {}
            @for (bottom, row) in (1..).map(|row| row * row_height).zip(&stack) {
                @for (at, bar) in row.iter().enumerate() {
                    (fault_bar(bar, bottom))
                    @if !timeline.is_crowded { (fault_label(bar, bottom, row.get(at + 1))) }
                }
            }
        };
        timeline.add(height + 2, lane);
    }
}

fn stack_faults<'a>(timeline: &Timeline, report: &'a Report, node: NodeId) -> Vec<Vec<Bar<'a>>> {
    let mut stack: [Vec<Bar>; MAX_STACK] = Default::default();
    let here = |(_, fault): &(usize, &Fault)| fault.nodes.contains(&node) && timeline.shows(&fault.during);
    for (number, fault) in (1..).zip(&report.faults).filter(here) {
        let (left, label) =
            (timeline.x(fault.during.start), shorten(&format!("{number}. {}", fault.label), MAX_LABEL_WIDTH));
        let bar = Bar { number, fault, label, left, right: timeline.x(fault.during.end).max(left + 1) };
        let is_free = |row: &&mut Vec<Bar>| row.last().is_none_or(|last| last.right <= left);
        let cuts_label = |row: &&mut Vec<Bar>| {
            !timeline.is_crowded && row.last().is_some_and(|last| width_of(&last.label) > last.room(Some(&bar)))
        };
        if let Some(row) = stack.iter_mut().filter(is_free).min_by_key(cuts_label) {
            row.push(bar);
        }
    }
    let used = stack.iter().filter(|row| !row.is_empty()).count();
    stack.into_iter().take(used.max(1)).collect()
}

impl Bar<'_> {
    /// For the label, which may run on past the bar.
    fn room(&self, next: Option<&Bar>) -> i32 {
        next.map_or(RIGHT + 24, |next| next.left - 4) - self.left
    }
}

fn fault_bar(Bar { fault, label, left, right, .. }: &Bar, bottom: i32) -> Markup {
    html! {
        rect.fault x=(left) y=(bottom - 10) width=(right - left) height=(7) {
            title { (label) ", " (moment(fault.during.start)) " to " (moment(fault.during.end)) }
        }
    }
}

fn fault_label(bar: &Bar, bottom: i32, next: Option<&Bar>) -> Markup {
    let room = bar.room(next);
    let shown = if room < MIN_LABEL_WIDTH { bar.number.to_string() } else { shorten(&bar.label, room) };
    html! { @if width_of(&shown) <= room { text.small x=(bar.left) y=(bottom - 14) { (shown) } } }
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Full,
    Shrunk,
    BelowMinimum,
    Leaderless,
}

/// What a lane shows of one state.
#[derive(PartialEq)]
struct Look {
    leader: Option<NodeId>,
    health: Health,
    /// Its members, if some replica is not one.
    isr: Option<String>,
}

impl Look {
    fn of_leader(leader: Option<NodeId>) -> Look {
        Look { leader, health: if leader.is_some() { Health::Full } else { Health::Leaderless }, isr: None }
    }

    fn of_partition(partition: &Partition, PartitionState { leader, isr }: &PartitionState) -> Look {
        let mut look = Look::of_leader(*leader);
        if leader.is_some() && isr.len() < partition.replicas {
            look.health = if isr.len() < partition.min_isr { Health::BelowMinimum } else { Health::Shrunk };
            look.isr = Some(isr.iter().map(|member| format!(" {member}")).collect());
        }
        look
    }

    /// The fullest that fits. A leader that was named already is named again only with its ISR.
    fn label(&self, width: i32, is_named: bool) -> Option<String> {
        let names = self.leader.map_or(vec!["none".into()], |node| vec![format!("node {node}"), node.to_string()]);
        let with_isr = self.isr.iter().map(|isr| format!("{}, ISR{isr}", names[0]));
        with_isr.chain(names.iter().filter(|_| !is_named).cloned()).find(|label| width_of(label) <= width)
    }
}

pub fn leaders(timeline: &mut Timeline, report: &Report) {
    let legend = [("shrunk", "a replica is out of the ISR"), ("below", "below min ISR"), ("nobody", "no leader")];
    timeline.heading("Leaders", &legend);
    let looks = report.controller.iter().map(|&(at, leader)| (at, Look::of_leader(leader)));
    lane(timeline, "controller", looks.collect());

    let mut shown: Vec<(usize, &Partition)> = report.partitions.iter().enumerate().collect();
    shown.sort_by_cached_key(|(_, partition)| Reverse(longest_pause(partition)));
    let hidden = shown.split_off(MAX_PARTITION_LANES.min(shown.len())).len();
    shown.sort_by_key(|&(at, _)| at);
    for (_, partition) in shown {
        let looks = partition.states.iter().map(|(at, state)| (*at, Look::of_partition(partition, state)));
        lane(timeline, &partition.name, looks.collect());
    }
    if hidden > 0 {
        timeline.add(18, html! { text.tick x=(LEFT) y=(12) { "and " (hidden) " more, with no longer pauses" } });
    }
}

fn lane(timeline: &mut Timeline, name: &str, looks: Changes<Look>) {
    // One path for each colour keeps a lane of a thousand changes small.
    let mut paths: BTreeMap<String, String> = BTreeMap::new();
    let mut labels = Vec::new();
    let (mut left, mut named) = (LEFT, None);
    for run in worst_per_pixel(&looks, timeline).chunk_by(PartialEq::eq) {
        let width = run.len() as i32;
        if let Some(look) = run[0] {
            let mut stroke = |class, y| *paths.entry(class).or_default() += &format!("M{left} {y}h{width}");
            stroke(format!("leader {}", colour(look.leader)), 8);
            match look.health {
                Health::Shrunk => stroke("isr shrunk".into(), 19),
                Health::BelowMinimum => stroke("isr below".into(), 20),
                Health::Full | Health::Leaderless => {}
            }
            named = named.filter(|&leader| leader == look.leader);
            if let Some(label) = look.label(width - 6, named.is_some()).filter(|_| !timeline.is_crowded) {
                labels.push((left + 4, label, look.leader.is_none()));
                named = Some(look.leader);
            }
        }
        left += width;
    }
    let lane = html! {
        text.end x=(LEFT - 10) y=(12) { title { (name) } (shorten(name, LEFT - 20)) }
        @for (class, d) in paths { path class=(class) d=(d) {} }
        @for (x, label, inverse) in labels { text.small.inverse[inverse] x=(x) y=(12) { (label) } }
    };
    timeline.add(25, lane);
}

/// Taking the worst means that no outage is too short to be seen.
fn worst_per_pixel<'a>(looks: &'a Changes<Look>, timeline: &Timeline) -> Vec<Option<&'a Look>> {
    let time = |pixel: u32| timeline.window.start + length(&timeline.window) * pixel / WIDTH as u32;
    let worst = |from: Duration, until: Duration| {
        let first = looks.partition_point(|&(at, _)| at <= from).saturating_sub(1);
        let within = looks[first..].iter().take_while(|&&(at, _)| at < until);
        within.map(|(_, look)| look).max_by_key(|look| look.health)
    };
    (0..WIDTH as u32).map(|pixel| worst(time(pixel), time(pixel + 1))).collect()
}

fn colour(node: Option<NodeId>) -> String {
    node.map_or("nobody".into(), |node| format!("n{}", node.0.rem_euclid(NODE_COLOURS)))
}
