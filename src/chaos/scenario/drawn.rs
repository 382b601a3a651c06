//! Draws a scenario from a seed.
//!
//! It is a run of episodes, each of which ends in healing. Cuts, crashes and freezes may take the cluster down, but
//! must never cost it a record, so they are drawn freely. Only lost files can, and they are rationed: a node is wiped
//! only when the cluster has just recovered, and all rot strikes one node. So a good copy of everything remains.

use std::ops::RangeInclusive;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{Fault, Pick, Scenario, Step, Target, Verb, Which};

/// In tenths of a second. Faults last from less than failure detection takes to several times as long.
const FAULT: RangeInclusive<u64> = 5..=50;
const CALM: RangeInclusive<u64> = 10..=30;
const FLAP: RangeInclusive<u64> = 3..=15;

impl Scenario {
    /// A longer scenario begins with the shorter one of the same seed.
    pub fn drawn(seed: u64, nodes: i32, duration: Duration) -> Scenario {
        let mut random = StdRng::seed_from_u64(seed);
        let rotting = random.random_range(1..=nodes);
        let mut draft = Draft { random, nodes, rotting, now: Duration::ZERO, steps: Vec::new() };
        while draft.now < duration {
            draft.episode();
        }
        draft.steps.retain(|step| step.at < duration);
        Scenario(draft.steps)
    }
}

struct Draft {
    random: StdRng,
    nodes: i32,
    rotting: i32,
    now: Duration,
    steps: Vec<Step>,
}

impl Draft {
    fn episode(&mut self) {
        self.pass(CALM);
        let has_spare_copies = self.nodes >= 3;
        match self.random.random_range(0..12) {
            0 if has_spare_copies => {
                self.add(Fault::Recover);
                let target = self.node();
                self.add(Fault::Each(Verb::Wipe, target));
            }
            1 if has_spare_copies => self.add(Fault::Each(Verb::Rot, Pick::Node(self.rotting).into())),
            2 => self.add(Fault::Each(Verb::Kill, Pick::All.into())),
            3 => {
                let cut = self.cut();
                for _ in 0..self.random.random_range(2..=4) {
                    self.add(cut.clone());
                    self.pass(FLAP);
                    self.add(Fault::Heal);
                    self.pass(FLAP);
                }
                return;
            }
            // The second strikes while the cluster deals with the first. It names no role, as there may be none.
            4 | 5 => {
                self.add_any();
                self.pass(FLAP);
                let verb = self.one_of(&[Verb::Kill, Verb::Freeze]);
                self.add(Fault::Each(verb, Pick::Any.into()));
            }
            _ => self.add_any(),
        }
        self.pass(FAULT);
        let end = self.one_of(&[Fault::Heal, Fault::Recover]);
        self.add(end);
    }

    fn add_any(&mut self) {
        let fault = if self.random.random() {
            self.cut()
        } else {
            Fault::Each(self.one_of(&[Verb::Kill, Verb::Kill, Verb::Freeze, Verb::Stop, Verb::Restart]), self.node())
        };
        self.add(fault);
    }

    fn cut(&mut self) -> Fault {
        let node = self.node();
        let other = match self.random.random_range(0..5) {
            _ if self.nodes == 1 => Pick::Clients,
            0 => Pick::Clients,
            1 => Pick::Any,
            2 => Pick::Rest,
            3 if self.nodes > 3 => {
                let minority = Target([vec![Pick::Minority], node.0].concat());
                return Fault::Cut { sides: [minority, Pick::Rest.into()], one_way: false };
            }
            _ => return Fault::Each(Verb::Isolate, node),
        };
        let mut sides = [node, other.into()];
        let one_way = self.random.random();
        if one_way && self.random.random() {
            sides.reverse();
        }
        Fault::Cut { sides, one_way }
    }

    fn node(&mut self) -> Target {
        let numbered = Pick::Node(self.random.random_range(1..=self.nodes));
        self.one_of(&[Pick::Controller, Pick::Leader(Which::Index(0)), numbered]).into()
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).expect("there are choices").clone()
    }

    fn pass(&mut self, tenths: RangeInclusive<u64>) {
        self.now += Duration::from_millis(100 * self.random.random_range(tenths));
    }

    fn add(&mut self, fault: Fault) {
        self.steps.push(Step { at: self.now, fault });
    }
}
