use super::*;

const BOUNDS: Bounds = Bounds { nodes: 3, duration: Some(Duration::from_secs(90)), partitions: Some(3) };

fn read(text: impl AsRef<[u8]>) -> Result<Scenario, String> {
    Scenario::read(text.as_ref(), BOUNDS).map_err(|error| format!("{error:#}"))
}

#[test]
fn every_classic_parses_and_every_file_is_a_classic() {
    for classic in CLASSICS {
        assert!(read(classic.text).is_ok(), "{}: {:?}", classic.name, read(classic.text));
        assert!(classic.summary().ends_with('.'), "{} opens with no summary", classic.name);
    }
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/chaos/scenario/classics")).unwrap();
    assert_eq!(files.count(), CLASSICS.len());
}

#[test]
fn a_fault_has_several_spellings() {
    for (written, meant) in [
        ("kill 2", "kill node 2"),
        ("Freeze Brokers 1,2, and 3.", "freeze nodes 1, 2 and 3"),
        ("stop every node", "stop all nodes"),
        ("wipe leader of partition 0", "wipe the leader"),
        ("rot a follower of Orders-2 and the controller", "rot a follower of Orders-2 and the controller"),
        ("partition 1,2 from 3", "cut nodes 1 and 2 from node 3"),
        ("split a minority with the controller", "cut a minority with the controller from the rest"),
        ("cut the link between the leader and a follower", "cut the leader from a follower"),
        ("cut the clients off from another node", "cut the clients from a node"),
        ("cut from 1 to the others", "cut from node 1 to the rest"),
    ] {
        assert_eq!(written.parse::<Fault>().unwrap().to_string(), meant);
    }
}

#[test]
fn the_way_a_file_was_typed_or_saved_makes_no_difference() {
    let plain = "at 5 s isolate the controller\nat 75 s heal\n";
    let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16).unwrap().to_string(), plain);
    for text in [
        "at 5s isolate the controller; at 1m15s heal",
        "\u{feff}at 5 s isolate the controller\r\n\r\nat 75 s heal\r\n",
        "at 5 s isolate the controller\rat 75 s heal",
        "  AT 5 S\tIsolate\u{a0}The Controller ;; # at 6 s; nothing\n# more\nAt 1 min 15 sec: heal.",
        "at 1.25 minutes heal; at 5000 ms, isolate controller",
    ] {
        assert_eq!(read(text).unwrap().to_string(), plain, "{text:?}");
    }
}

#[test]
fn a_bad_step_is_refused_with_its_line_and_the_way_out() {
    for (step, advice) in [
        ("kill node 2", "begins with its time"),
        ("at 5 kill node 2", "a time with its unit"),
        ("at -5 s heal", "a time with its unit"),
        ("at 1,5 s heal", "a time with its unit"),
        ("at 99999999999999999999 h heal", "a time with its unit"),
        ("at 2 min heal", "pass a longer --duration"),
        ("at 5 s", "a fault is missing"),
        ("at 5 s isolte node 2", "did you mean \"isolate\"?"),
        ("at 5 s defenestrate node 2", "write one of isolate, kill"),
        ("at 5 s kill", "a target is missing"),
        ("at 5 s kill the controler", "did you mean \"controller\"?"),
        ("at 5 s kill node two", "write a whole number"),
        ("at 5 s kill node 0", "from 1 to 3"),
        ("at 5 s kill node 4", "--nodes"),
        ("at 5 s kill the leader of partition 3", "from 0 to 2"),
        ("at 5 s kill the leader of", "a partition is missing"),
        ("at 5 s kill the clients", "can only be cut off"),
        ("at 5 s cut 1 to 2", "for one direction"),
        ("at 5 s cut 1 and 2 from 2", "both sides"),
        ("at 5 s kill 1 at 6 s heal", "on a new line"),
        ("\0\u{1}", "not text"),
    ] {
        let error = read(format!("# fine\r\nat 1 s heal\r\n{step}")).unwrap_err();
        assert!(error.starts_with("line 3: ") && error.contains(advice), "{step:?}: {error}");
    }
    assert!(read("# nothing\n\n").unwrap_err().contains("no steps"));
    assert!(Scenario::read(std::io::repeat(b' '), BOUNDS).unwrap_err().to_string().contains("1 MiB"));
}

#[test]
fn a_drawn_scenario_follows_from_its_seed_and_reads_back() {
    for (seed, nodes) in (0..50).zip([1, 2, 3, 5].into_iter().cycle()) {
        let [short, long] = [60, 600].map(|seconds| Scenario::drawn(seed, nodes, Duration::from_secs(seconds)));
        assert!(long.0.starts_with(&short.0));
        assert_ne!(short, Scenario::drawn(seed + 1, nodes, Duration::from_secs(60)));
        assert_eq!(
            Scenario::read(long.to_string().as_bytes(), Bounds { nodes, duration: None, ..BOUNDS }).unwrap(),
            long
        );
    }
}

#[test]
fn a_drawn_scenario_leaves_a_good_copy_of_everything() {
    for (seed, nodes) in (0..50).zip([2, 3, 5].into_iter().cycle()) {
        let Scenario(steps) = Scenario::drawn(seed, nodes, Duration::from_hours(1));
        let mut rotting = None;
        for (position, step) in steps.iter().enumerate() {
            match &step.fault {
                Fault::Each(Verb::Wipe, _) => assert!(nodes > 2 && steps[position - 1].fault == Fault::Recover),
                Fault::Each(Verb::Rot, target) => assert!(nodes > 2 && *rotting.get_or_insert(target) == target),
                _ => {}
            }
        }
        assert_eq!(rotting.is_some(), nodes > 2);
    }
}
