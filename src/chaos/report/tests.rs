use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::chaos::check::{Event, Invariant, Violation};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn fault(label: &str, node: i32, millis: Range<u64>) -> Fault {
    Fault { label: label.into(), nodes: vec![NodeId(node)], during: ms(millis.start)..ms(millis.end) }
}

fn state(leader: Option<i32>, isr: &[i32]) -> PartitionState {
    PartitionState { leader: leader.map(NodeId), isr: isr.iter().copied().map(NodeId).collect() }
}

fn partition(name: &str, writes: &[(u64, u64, bool)]) -> Partition {
    let write = |&(start, end, acknowledged)| Write { during: ms(start)..ms(end), records: 1, acknowledged };
    let (states, writes) = (vec![(ms(0), state(Some(1), &[1, 2, 3]))], writes.iter().map(write).collect());
    Partition { name: name.into(), replicas: 3, min_isr: 2, states, writes }
}

/// A made-up run with a fault about every `every` milliseconds, and a failover wherever that hits a leader.
fn eventful(nodes: i32, partitions: i32, seconds: u64, every: u64) -> Report {
    let mut random = StdRng::seed_from_u64(1);
    let mut report = Report {
        command: format!("logboom chaos --nodes {nodes} --duration {seconds}s --seed 1"),
        duration: ms(seconds * 1000),
        nodes: (1..=nodes).map(NodeId).collect(),
        controller: vec![(ms(0), Some(NodeId(1)))],
        ..Report::default()
    };
    for start in (every / 2..seconds * 1000).step_by(every as usize) {
        let node = random.random_range(1..=nodes);
        let kind = ["kill", "freeze", "isolate", "cut clients from"][random.random_range(0..4)];
        report.faults.push(fault(&format!("{kind} node {node}"), node, start..start + random.random_range(1..every)));
        if report.controller.last().unwrap().1 == Some(NodeId(node)) {
            report.controller.extend([(ms(start), None), (ms(start + every / 8), Some(NodeId(node % nodes + 1)))]);
        }
    }
    for index in 0..partitions {
        let replicas: Vec<i32> = (0..nodes.min(3)).map(|at| (index + at) % nodes + 1).collect();
        let (mut leader, mut outages) = (replicas[0], Vec::new());
        let mut states = vec![(ms(0), state(Some(leader), &replicas))];
        for Fault { nodes, during, .. } in report.faults.iter().filter(|fault| replicas.contains(&fault.nodes[0].0)) {
            let isr: Vec<i32> = replicas.iter().copied().filter(|&id| id != nodes[0].0).collect();
            let noticed = during.start + (during.end - during.start).mul_f64(random.random_range(0.05..0.5));
            leader = isr.first().copied().filter(|_| leader == nodes[0].0).unwrap_or(leader);
            states.push((noticed, state(Some(leader).filter(|_| !isr.is_empty()), &isr)));
            states.push((during.end, state(Some(leader), &replicas)));
            outages.push(during.start..noticed);
        }
        let (mut writes, mut now) = (Vec::new(), ms(0));
        while now < report.duration {
            let outage = outages.get(outages.partition_point(|outage| outage.end <= now));
            let served = outage.filter(|outage| outage.contains(&now)).map_or(now, |outage| outage.end);
            let end = served + Duration::from_micros(20_000 / random.random_range(1..20));
            writes.push(Write { during: now..end, records: 10, acknowledged: true });
            now = end + ms(seconds / 10);
        }
        let (name, replicas) = (format!("orders-{index}"), replicas.len());
        report.partitions.push(Partition { name, replicas, min_isr: replicas.min(2), states, writes });
    }
    report
}

fn fail(report: &mut Report, summary: &str, proof: &[&str], count: usize) {
    let mut invariant = Invariant { checked: 12_000, ..Invariant::new("lost", "Nothing acknowledged is lost.") };
    let events = || proof.iter().map(|&what| Event::at(report.duration.as_micros() as u64 / 2, what));
    (0..count).for_each(|_| invariant.demand(false, || Violation::new(summary).with_all(events())));
    report.verdict.invariants.push(invariant);
}

#[test]
fn the_verdict_comes_first_and_a_violation_comes_with_its_proof() {
    let mut report = eventful(3, 3, 20, 4000);
    let headline = |page: &str| page.split_once("<body><header").unwrap().1.split_once("</h1>").unwrap().0.to_owned();
    assert!(headline(&report.render()).contains("Passed"));

    fail(&mut report, "a record is lost", &["acknowledged at offset 7", "the log ends at 7"], 1);
    let page = report.render();
    assert!(headline(&page).ends_with("Failed: 1 violation"));
    for expected in ["acknowledged at offset 7", "the log ends at 7", "12,001", &report.command, "orders-2"] {
        assert!(page.contains(expected), "{expected}");
    }
}

#[test]
fn users_text_stays_text_and_the_page_loads_nothing() {
    let text = "</title></pre><script src=\"x\">&";
    let mut report = eventful(3, 1, 200, 50_000);
    (report.command, report.scenario, report.remarks) = (text.into(), Some(text.into()), vec![text.into()]);
    (report.faults[0].label, report.partitions[0].name) = (text.into(), text.into());
    fail(&mut report, text, &[text], 1);
    let page = report.render();
    assert!(page.contains("&lt;/title&gt;&lt;/pre&gt;&lt;script src=&quot;x&quot;&gt;&amp;"));
    for markup in ["<scr", "</title></pre>", "src=\"", "url(", "@import", "://"] {
        assert!(!page.contains(markup), "{markup}");
    }
}

#[test]
fn a_pause_is_time_spent_waiting_with_nothing_acknowledged() {
    let longest = |writes| measure::longest_pause(&partition("t", writes));
    assert_eq!(longest(&[(0, 5, true), (900, 907, true)]), ms(7), "an idle client waits for nothing");
    assert_eq!(longest(&[(0, 300, true), (1, 400, true), (2, 500, true)]), ms(300), "slow writes that keep coming");
    assert_eq!(longest(&[(0, 5, true), (5, 300, false), (300, 600, false), (600, 605, true)]), ms(600));
    assert_eq!(longest(&[(0, 5, true), (10, 900, false)]), ms(890), "it never recovered");
    assert_eq!(longest(&[]), ms(0));
}

#[test]
fn a_fault_answers_for_its_own_pause_and_its_recovery_and_not_for_the_next() {
    let report = Report {
        faults: vec![fault("a", 1, 1000..2000), fault("b", 2, 2000..3000), fault("c", 3, 5000..5000)],
        partitions: vec![
            partition("t-0", &[(998, 1200, true), (1998, 2900, true), (4998, 5050, true)]),
            partition("t-1", &[(3100, 4100, true)]),
        ],
        ..Report::default()
    };
    assert_eq!(report.pauses(), [ms(202), ms(1000), ms(52)]);
}

#[test]
fn an_outage_shorter_than_a_pixel_is_still_drawn() {
    let mut report = Report { duration: ms(3_600_000), partitions: vec![partition("t", &[])], ..Report::default() };
    assert!(!report.render().contains("leader nobody"));
    report.partitions[0].states.extend([(ms(1_800_100), state(None, &[])), (ms(1_800_110), state(Some(1), &[1]))]);
    assert!(report.render().contains(r#"class="leader nobody" d="M650 8h1""#));
}

#[test]
fn the_page_stays_small_however_much_happened() {
    let mut report = eventful(9, 40, 3600, 1000);
    fail(&mut report, "a record is lost", &["it was acknowledged"], 5000);
    let page = report.render();
    assert!(page.len() < 1_500_000, "{} bytes", page.len());
    assert!(page.contains("and 24 more") && page.contains("and 4,995 more"));
}

#[test]
fn a_run_in_which_nothing_happened_has_a_page_too() {
    let page = Report::default().render();
    assert!(page.contains("Time line") && !page.contains("NaN"));
}
