//! Chooses faults as a run goes on, aims each at whoever matters at that moment, and lets them pile up.
//!
//! # What it may destroy
//!
//! Any node may lose what it has not synced, at any time. Only one node in a run, its *bad disk*, loses more: a bit, a
//! file or everything, as often as chance has it. That can always be survived, because a run has a bad disk only if
//! the other voters are a quorum, and then has only topics that commit on two replicas or more. Records that
//! retention is removing are spared.

mod ambushes;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::fault::{Damage, Fault};
use crate::setup::{Host, topic_of_segment};
use crate::world::World;

const HOUR_MS: i64 = 3_600_000;
/// How long it waits for something to happen that is worth striking at.
const MAX_LURK: Duration = Duration::from_millis(600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Kill,
    Stop,
    PowerCut,
    /// A power cut of several nodes, or of all.
    Blackout,
    Pause,
    ClockJump,
    Isolate,
    Split,
    /// A split that one node sees across.
    Bridge,
    CutLink,
    OneWay,
    Flap,
    /// Strikes at a follower and its leader in the middle of an ISR change.
    AmbushProposal,
    /// Strikes at a leader, and at its successor as that takes over.
    AmbushSuccession,
    /// Strikes at the controller, and at a voter in the election that follows.
    AmbushVote,
    CutClients,
    Delay,
    Reset,
    SlowDisk,
    StalledDisk,
    FullDisk,
    FailSync,
    Wipe,
    Rot,
    ShortenFile,
    DeleteFile,
}

const WEIGHTS: &[(Kind, u32)] = &[
    (Kind::Kill, 6),
    (Kind::Stop, 3),
    (Kind::PowerCut, 6),
    (Kind::Blackout, 4),
    (Kind::Pause, 4),
    (Kind::ClockJump, 1),
    (Kind::Isolate, 4),
    (Kind::Split, 2),
    (Kind::Bridge, 2),
    (Kind::CutLink, 2),
    (Kind::OneWay, 3),
    (Kind::Flap, 2),
    (Kind::AmbushProposal, 6),
    (Kind::AmbushSuccession, 4),
    (Kind::AmbushVote, 2),
    (Kind::CutClients, 1),
    (Kind::Delay, 2),
    (Kind::Reset, 3),
    (Kind::SlowDisk, 2),
    (Kind::StalledDisk, 2),
    (Kind::FullDisk, 3),
    (Kind::FailSync, 2),
    (Kind::Wipe, 3),
    (Kind::Rot, 8),
    (Kind::ShortenFile, 3),
    (Kind::DeleteFile, 3),
];

pub struct Nemesis {
    world: Rc<World>,
    rng: StdRng,
    /// A run has only some kinds, so that those meet each other often.
    kinds: Vec<(Kind, u32)>,
    /// The nodes that may lose unsynced writes.
    fragile: Vec<Host>,
    bad_disk: Option<Host>,
    /// Each ends its fault.
    in_force: JoinSet<()>,
}

impl Nemesis {
    pub fn new(world: Rc<World>) -> Nemesis {
        let (setup, mut rng) =
            (&world.setup, StdRng::seed_from_u64(world.setup.seed ^ u64::from_be_bytes(*b"nemesis!")));
        let bad_disk = setup.bad_disk;
        // Some runs spare all but one node, so that buffered data has a promise to keep.
        let only = bad_disk.or(setup.nodes().choose(&mut rng).copied()).filter(|_| rng.random_ratio(1, 3));
        let fragile = only.map_or(setup.nodes(), |node| vec![node]);

        let destroys = |kind| matches!(kind, Kind::Wipe | Kind::Rot | Kind::ShortenFile | Kind::DeleteFile);
        let (destructive, mild): (Vec<_>, Vec<_>) = WEIGHTS.iter().copied().partition(|&(kind, _)| destroys(kind));
        let count = *[4, 8, WEIGHTS.len()].choose(&mut rng).unwrap();
        let mut kinds = mild.into_iter().choose_multiple(&mut rng, count);
        if bad_disk.is_some() {
            kinds.extend(destructive.into_iter().choose_multiple(&mut rng, count / 4));
        }
        Nemesis { world, rng, kinds, fragile, bad_disk, in_force: JoinSet::new() }
    }

    /// Whether at most one node loses any write.
    pub fn spares_buffered_data(&self) -> bool {
        self.fragile.len() == 1
    }

    /// In some runs, strikes while the cluster is forming. Nothing has a second copy yet, so the bad disk waits.
    pub async fn hinder_forming(&mut self) {
        let bad_disk = self.bad_disk.take();
        if self.rng.random_ratio(1, 4) {
            for _ in 0..self.rng.random_range(1..=2) {
                sleep(self.millis(&[0..=50, 50..=300])).await;
                let (target, lasts) = (self.any_node(), self.millis(&[1..=500]));
                self.strike(target, lasts);
            }
        }
        self.bad_disk = bad_disk;
        self.relent().await;
    }

    /// Returns once the last fault is over.
    pub async fn rage(&mut self) {
        for _ in 0..self.rng.random_range(4..=10) {
            let target = self.stalk().await;
            // Too short to be noticed, about as long as the failure detectors take, or longer.
            let lasts = self.millis(&[1..=30, 1..=300, 1..=300, 700..=1500, 1000..=2500, 2000..=3500]);
            self.strike(target, lasts);
        }
        self.relent().await;
    }

    async fn relent(&mut self) {
        std::mem::take(&mut self.in_force).join_all().await;
    }

    /// Waits for a moment to strike, and says at whom.
    async fn stalk(&mut self) -> Host {
        let mut events = self.world.events();
        if self.rng.random_ratio(1, 2) {
            // Events come in bursts, so some are let by.
            while let Ok(Ok((host, _))) = timeout(MAX_LURK, events.recv()).await {
                if self.rng.random() {
                    sleep(self.millis(&[0..=0, 0..=10, 0..=100])).await;
                    return host;
                }
            }
        } else {
            sleep(self.millis(&[0..=30, 30..=300, 300..=1200])).await;
        }
        self.someone_who_matters().unwrap_or_else(|| self.any_node())
    }

    fn someone_who_matters(&mut self) -> Option<Host> {
        let image = self.world.image();
        let mut partitions: Vec<_> = image.topics().flat_map(|topic| topic.partitions.values()).collect();
        partitions.shuffle(&mut self.rng);
        let node = match self.rng.random_range(0..6) {
            0 => return None,
            1 | 2 => return self.world.controller(),
            3 => partitions.first()?.leader?,
            4 => *partitions.first()?.isr.choose(&mut self.rng)?,
            // One of the last that may lead a partition.
            _ => {
                let weakest = partitions.iter().max_by_key(|state| state.replicas.len() - state.isr.len())?;
                *weakest.isr.first().or(weakest.elr.first())?
            }
        };
        Some(node.into())
    }

    fn strike(&mut self, target: Host, lasts: Duration) {
        let kind = self.kinds.choose_weighted(&mut self.rng, |&(_, weight)| weight).unwrap().0;
        let mut others: Vec<Host> = self.world.setup.nodes().into_iter().filter(|&node| node != target).collect();
        others.shuffle(&mut self.rng);
        let other = others.first().copied().filter(|_| self.rng.random_ratio(4, 5)).unwrap_or(Host::CLIENTS);
        let (from, to) = if self.rng.random() { (target, other) } else { (other, target) };
        let fragile = if self.fragile.contains(&target) { target } else { self.fragile[0] };

        let fault = match kind {
            Kind::Kill => Fault::Kill(target),
            Kind::Stop => Fault::Stop(target),
            Kind::PowerCut => Fault::PowerCut(fragile),
            Kind::Blackout => {
                let all = self.rng.random_ratio(2, 3);
                for node in self.fragile.clone() {
                    if all || node == fragile || self.rng.random() {
                        let lasts = lasts.mul_f64(self.rng.random());
                        self.hold(Fault::PowerCut(node), lasts);
                    }
                }
                return;
            }
            Kind::Pause => Fault::Pause(target),
            // After a day, a partition may forget a producer, and take its retry for a new batch.
            Kind::ClockJump => {
                let most = *[2000, 60_000, 11 * HOUR_MS].choose(&mut self.rng).unwrap();
                Fault::Clock(from, self.rng.random_range(-most..=most))
            }
            Kind::Isolate => {
                others.extend(self.rng.random::<bool>().then_some(Host::CLIENTS));
                Fault::Split(vec![target], others)
            }
            Kind::Split | Kind::Bridge => {
                others.truncate(others.len().saturating_sub((kind == Kind::Bridge).into()));
                let far = others.split_off(self.rng.random_range(0..others.len().max(1)));
                Fault::Split([vec![target], others].concat(), far)
            }
            Kind::CutLink => Fault::Split(vec![from], vec![to]),
            Kind::OneWay => match self.rng.random_range(0..3) {
                0 => Fault::OneWay(vec![target], others),
                1 => Fault::OneWay(others, vec![target]),
                _ => Fault::OneWay(vec![from], vec![to]),
            },
            Kind::Flap => {
                let far = if self.rng.random() { others } else { vec![other] };
                return self.flap(Fault::Split(vec![target], far), lasts);
            }
            Kind::AmbushProposal => return self.ambush_proposal(fragile),
            Kind::AmbushSuccession => return self.ambush_succession(target),
            Kind::AmbushVote => return self.ambush_vote(),
            Kind::CutClients => Fault::Split(vec![Host::CLIENTS], vec![target]),
            Kind::Delay => Fault::Delay(from, to, self.millis(&[20..=200, 200..=1500])),
            // What the cut held back is lost with its connections.
            Kind::Reset => {
                return self.hold_then(Fault::OneWay(vec![from], vec![to]), lasts / 4, Fault::Reset(from, to));
            }
            Kind::SlowDisk => Fault::SlowDisk(target, self.millis(&[5..=30, 30..=500])),
            // Long enough, at times, for the node to give up on the disk.
            Kind::StalledDisk => return self.hold(Fault::StalledDisk(target), 2 * lasts),
            Kind::FullDisk => Fault::FullDisk(target),
            Kind::FailSync => Fault::FailSync(fragile),
            Kind::Wipe if self.rng.random() => return self.wipe_a_witness(),
            Kind::Wipe => self.bad_disk.map_or(Fault::Kill(target), Fault::Wipe),
            Kind::Rot | Kind::ShortenFile | Kind::DeleteFile => return self.damage(kind, lasts),
        };
        self.hold(fault, lasts);
    }

    /// Damages a file of the bad disk, while its node runs or just after it has gone down.
    fn damage(&mut self, kind: Kind, lasts: Duration) {
        let Some(node) = self.bad_disk else { return };
        let setting = self.rng.random_range(0..5);
        match setting {
            0 | 1 => self.hold(Fault::Kill(node), lasts),
            2 => self.hold(Fault::PowerCut(node), lasts),
            _ => {}
        }
        // Segments and their indexes far outnumber the rest, so the kind of file is chosen first.
        let mut files = self.world.disk(node).files();
        files.retain(|(path, size)| *size > 0 && !self.may_be_the_last_copy(path));
        // Only damage to what follows the last checkpoint makes recovery cut a log short. Later names replace earlier
        // ones below, so unshuffled it is the newest segments that are left.
        if setting == 0 {
            files.retain(|(path, _)| path.extension().is_some_and(|extension| extension == "log"));
        } else {
            files.shuffle(&mut self.rng);
        }
        let sort = |path: &Path| path.to_string_lossy().replace(|letter: char| letter.is_ascii_digit(), "");
        let sorts: BTreeMap<_, _> = files.into_iter().map(|file| (sort(&file.0), file)).collect();
        let Some((path, size)) = sorts.into_values().choose(&mut self.rng) else { return };
        let damage = match kind {
            Kind::Rot => Damage::FlipBit(self.rng.random_range(0..8 * size)),
            Kind::ShortenFile => Damage::ShortenTo(self.rng.random_range(0..size)),
            _ => Damage::Delete,
        };
        self.hold(Fault::Damage(node, path, damage), Duration::ZERO);
    }

    /// Each replica trims at its own segments' ends, so the others may drop those records before they are asked.
    fn may_be_the_last_copy(&self, file: &Path) -> bool {
        topic_of_segment(&self.world.image(), file).is_some_and(|topic| topic.configs.contains_key("retention.bytes"))
    }

    fn hold(&mut self, fault: Fault, lasts: Duration) {
        let world = self.world.clone();
        world.cause(fault.clone());
        self.in_force.spawn_local(async move {
            sleep(lasts).await;
            world.end(&fault);
        });
    }

    fn hold_then(&mut self, fault: Fault, lasts: Duration, last: Fault) {
        let world = self.world.clone();
        self.in_force.spawn_local(async move {
            world.suffer(fault, lasts).await;
            world.cause(last.clone());
            world.end(&last);
        });
    }

    fn flap(&mut self, fault: Fault, lasts: Duration) {
        let (world, flaps) = (self.world.clone(), self.rng.random_range(2..=5));
        let up = self.millis(&[5..=50, 50..=400]);
        self.in_force.spawn_local(async move {
            for _ in 0..flaps {
                world.suffer(fault.clone(), lasts / 2).await;
                sleep(up).await;
            }
        });
    }

    fn any_node(&mut self) -> Host {
        *self.world.setup.nodes().choose(&mut self.rng).unwrap()
    }

    fn millis(&mut self, ranges: &[RangeInclusive<u64>]) -> Duration {
        let range = ranges.choose(&mut self.rng).unwrap().clone();
        Duration::from_millis(self.rng.random_range(range))
    }
}
