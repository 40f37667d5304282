//! What a communicator that cannot go on sleeps on, and what it looks for when it wakes.

use super::core::Core;
use super::exchange::Overlap;
use super::seated::Seated;
use super::task::Task;
use crate::bootstrap::Join;
use crate::sys::socket::PollSet;
use crate::transport::shm::Awaited;

impl Core {
    /// The rendezvous that this communicator is in, for itself or for a child.
    fn joining(&self) -> Option<&Join> {
        match self.tasks.front() {
            Some(Task::Split(split)) => split.joining(),
            _ => self.join.as_deref(),
        }
    }

    /// Whether spinning gains nothing, since it waits for a service thread or a coordinator; or would take a CPU from an
    /// exchange's body, while the kernel moves the data.
    pub fn sleeps_at_once(&self) -> bool {
        let is_networked = || self.control.fabric().is_some_and(|fabric| fabric.network.is_some());
        (matches!(self.overlap, Overlap::InBackground) && is_networked())
            || self.joining().is_some()
            || self.relay.is_some()
            || self.parting.is_some()
    }

    /// Whether it waits for a kernel, or for a thread that does. Neither can wake it.
    pub fn awaits_gpu(&self) -> bool {
        let staging = self.seated.as_ref().and_then(|seated| seated.staging.as_ref());
        self.front.is_some()
            || self.is_in_init() && self.seated.is_some()
            || staging.is_some_and(|it| !it.copier.rings.is_idle())
    }

    fn awaited(&self) -> Option<Awaited> {
        let Seated { collectives, mailbox, .. } = self.seated.as_ref()?;
        let exchanges = matches!(self.tasks.front(), Some(Task::Exchange(_)));
        Some(if mailbox.is_idle() && !exchanges { collectives.awaited() } else { Awaited::Anyone })
    }

    /// Looks for a reason to stop waiting, which the next poll acts on.
    pub fn look(&mut self) {
        if let (Some(seated), None) = (&mut self.seated, &self.parting) {
            // The time of an exchange's body does not count.
            if matches!(self.overlap, Overlap::InBackground) && !self.control.gate.is_awaited() {
                seated.monitor.rest();
            }
            self.obstacle = seated.obstacle(&mut self.tasks, self.control.limits());
        } else if let Some(front) = &self.front {
            self.obstacle = front.obstacle();
        }
    }

    /// Also asks the peers for a wake-up. A poll must follow before any sleep.
    pub fn lie_down(&mut self) {
        self.look();
        self.lying_down = self.awaited();
        self.seated.iter().zip(self.lying_down).for_each(|(seated, awaited)| seated.board.lie_down(awaited));
    }

    /// Adds what to sleep on. False if the last poll changed whom it waits for, so that it might not be woken.
    pub fn watch(&self, set: &mut PollSet) -> bool {
        self.joining().inspect(|join| join.watch(set));
        self.relay.iter().for_each(|relay| relay.watch(set));
        if let Some(Seated { board, collectives, mailbox, .. }) = &self.seated {
            set.add(&board.doorbell, false);
            collectives.watch(set);
            mailbox.watch(set);
            if let Some(Task::Exchange(exchange)) = self.tasks.front() {
                exchange.watch(collectives, set);
            }
        }
        self.lying_down == self.awaited()
    }

    #[inline]
    pub fn get_up(&mut self) {
        if let (Some(_), Some(seated)) = (self.lying_down.take(), &self.seated) {
            seated.board.get_up();
        }
    }
}
