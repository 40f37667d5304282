//! Ranks on hosts, and the scheduler that runs them.

use super::calls::Step;
use super::rank::{Ending, Failure, Rank, Stage};
use super::world::{Chance, World, with};
use crate::bootstrap::{UniqueId, runner};
use crate::config::Settings;
use crate::config::tests::with_variables;
use std::time::Duration;

pub const LIVENESS: Duration = Duration::from_millis(800);
pub const HOP_BUDGET: Duration = Duration::from_millis(1000);
pub const INIT_TIMEOUT: Duration = Duration::from_secs(3);
/// A job that takes longer has hung.
const TIME_LIMIT: Duration = Duration::from_secs(200);

/// Process r has rank r. One more process makes the unique id, and never fails.
pub struct Job {
    pub chance: Chance,
    pub ranks: Vec<Rank>,
    /// The most words that a call should move.
    pub largest: usize,
    id: UniqueId,
}

pub fn now() -> Duration {
    with(|world| world.now)
}

impl Job {
    /// `needs_network` puts each rank on a host of its own.
    pub fn new(seed: u64, ranks: usize, needs_network: bool) -> Self {
        let (mut chance, micros) = (Chance(seed), Duration::from_micros);
        let (layout, transports) = (chance.within(0..5), if chance.one_in(6) { "tcp" } else { "shm,tcp" });
        let host = |rank: usize| match layout {
            _ if needs_network => rank,
            0 if ranks < 100 => 0,
            1 => rank / 2,
            2 if ranks < 100 => rank % 3,
            _ => rank,
        };
        let mut world = World::new(Chance(chance.word()), (0..ranks).map(host).chain([chance.pick(&[0, ranks])]));
        let is_slow = ranks < 10 && chance.one_in(5);
        world.jitter = micros(chance.pick(&[5, 100, 1500]));
        world.network.latency = micros(if is_slow { 15_000 } else { chance.pick(&[10, 200, 2000]) });
        world.network.piece = chance.pick(&[16 << 10, 64 << 10]);
        world.network.send_buffer = chance.pick(&[16 << 10, 64 << 10, 1 << 20]);
        world.network.writes_are_partial = chance.one_in(2);
        world.current = ranks;
        with(|current| *current = world);

        let [liveness, budget, init] = [LIVENESS, HOP_BUDGET, INIT_TIMEOUT].map(|time| time.as_millis().to_string());
        let variables = [
            ("GXCL_LIVENESS_MS", &liveness[..]),
            ("GXCL_HOP_BUDGET_MS", &budget),
            ("GXCL_INIT_TIMEOUT_MS", &init),
            ("GXCL_TRANSPORTS", transports),
        ];
        let settings = with_variables(&variables, Settings::read).unwrap();
        let id = UniqueId::fresh(Some(&settings)).unwrap();
        let on_failure = [Ending::Stay, Ending::Vanish, Ending::Destroy];
        let rank = |_| {
            let mut rank = Rank::new(ranks, Vec::new(), settings.clone());
            (rank.on_failure, rank.due) = (chance.pick(&on_failure), chance.up_to(micros(3000)));
            rank
        };
        let largest = if ranks > 16 { 300 } else { usize::MAX };
        let ranks: Vec<_> = (0..ranks).map(rank).collect();
        with(|world| (0..=ranks.len()).for_each(|process| world.wake(process, Duration::ZERO)));
        Self { chance, ranks, largest, id }
    }

    pub fn any_rank(&mut self) -> usize {
        self.chance.within(0..self.ranks.len())
    }

    pub fn all_take(&mut self, step: Step) {
        self.ranks.iter_mut().for_each(|rank| rank.steps.push_back(step));
    }

    pub fn add_random_steps(&mut self, count: usize) {
        for _ in 0..count {
            let step = Step::random(&mut self.chance, self.ranks.len(), self.largest);
            self.all_take(step);
        }
    }

    pub fn kill(&mut self, process: usize) {
        with(|world| world.kill(process));
        runner::end(process);
        self.ranks.get_mut(process).into_iter().for_each(|rank| rank.stage = Stage::Ended);
    }

    pub fn stop(&mut self, process: usize, time: Duration) {
        with(|world| world.processes[process].stopped_until = world.now + time);
    }

    /// Gives one process a turn. False if none will ever want one.
    fn step(&mut self) -> bool {
        let Some(process) = with(World::next_process) else { return false };
        assert!(now() < TIME_LIMIT, "a hang");
        let own = self.ranks.get_mut(process).and_then(|rank| rank.step(&self.id));
        if self.ranks.get(process).is_some_and(|rank| rank.has_vanished) {
            self.kill(process);
        } else if let Some(pause) = own.into_iter().chain(runner::step()).min() {
            with(|world| world.wake(process, pause + Duration::from_micros(1)));
        }
        true
    }

    pub fn run_until(&mut self, has_happened: impl Fn(&[Rank]) -> bool) {
        while !has_happened(&self.ranks) && !self.ranks.iter().all(|rank| rank.stage == Stage::Ended) {
            assert!(self.step(), "a hang");
        }
    }

    pub fn run_through_init(&mut self) {
        self.run_until(|ranks| ranks.iter().all(|rank| !matches!(rank.stage, Stage::Unstarted | Stage::Init)));
    }

    /// To a random moment within about so many turns of each rank.
    pub fn run_a_while(&mut self, turns: usize) {
        for _ in 0..self.chance.within(0..turns * self.ranks.len()) {
            self.step();
        }
    }

    pub fn finish(&mut self) {
        self.run_until(|_| false);
    }

    pub fn failures(&self) -> impl Iterator<Item = (usize, &Failure)> {
        self.ranks.iter().enumerate().flat_map(|(process, rank)| rank.failures.iter().map(move |it| (process, it)))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let mut shown = std::collections::BTreeSet::new();
            for (process, rank) in self.ranks.iter().enumerate() {
                let errors: Vec<_> = rank.failures.iter().map(|failure| failure.error.message()).collect();
                if shown.insert(errors.clone()) || process < 8 {
                    let (host, times) =
                        (with(|world| world.host_of(process)), rank.failures.first().map(|it| it.times));
                    eprintln!(
                        "process {process} on host {host}: {:?} before {:?}, {times:?} {errors:?}",
                        rank.stage,
                        rank.steps.front()
                    );
                }
            }
        }
        (0..=self.ranks.len()).for_each(|process| self.kill(process));
    }
}
