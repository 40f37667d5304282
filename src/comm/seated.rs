//! A communicator's engines and links, from the end of init until it goes.

use crate::bootstrap::Membership;
use crate::engine::{Collectives, Mailbox};
use crate::transport::Link;
use crate::transport::shm::{Board, Departure};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long destroy and exit wait for the network to take what completed calls have sent.
const DELIVERY_LIMIT: Duration = Duration::from_secs(30);

pub struct Seated {
    pub board: Arc<Board>,
    pub collectives: Collectives,
    pub mailbox: Mailbox,
    pub membership: Membership,
}

impl Seated {
    pub fn new(membership: Membership) -> Self {
        let fabric = &membership.fabric;
        Self {
            board: fabric.board.clone(),
            collectives: Collectives::new(fabric),
            mailbox: Mailbox::new(fabric.clone()),
            membership,
        }
    }

    /// Tells the peers that this rank takes no further part, and closes its links. Only the first departure counts.
    pub fn depart(&mut self, departure: &Departure) {
        self.membership.fabric.depart(departure);
        if let Departure::Failed { sender: Some(_), .. } = departure {
            self.board.raise_alarm();
        }
        let mut links: Vec<Box<dyn Link>> =
            self.collectives.take_links().into_iter().chain(self.mailbox.take_links()).collect();
        let deadline = Instant::now()
            + if let Departure::Destroyed | Departure::Died = departure { DELIVERY_LIMIT } else { Duration::ZERO };
        while links.iter_mut().filter_map(|link| (!link.is_delivered()).then_some(())).count() > 0
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_micros(200));
        }
        links.iter_mut().for_each(|link| link.close(departure));
    }
}

impl Drop for Seated {
    fn drop(&mut self) {
        self.depart(&Departure::Destroyed);
    }
}
