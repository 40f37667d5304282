//! Ending a rank's part without losing what its completed calls have sent.

use super::engines::Engines;
use crate::health::{self, ExitNotice, Fabric};
use crate::sys::{Deadline, clock};
use crate::transport::{ExitReason, Link, undelivered_data_error};
use std::time::Duration;

const DELIVERY_LIMIT_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Shutdown {
    /// Set while the peers are being told of a failure.
    notice: Option<ExitNotice>,
    /// The links stay open for a while, since closing one can discard what was sent on it.
    links: Vec<Box<dyn Link>>,
    /// How long the network is given to take what was sent.
    delivery_limit: Duration,
}

impl Shutdown {
    pub fn new(delivery_limit: Duration) -> Self {
        Self { notice: None, links: Vec::new(), delivery_limit }
    }

    /// Tells the peers that this rank takes no further part. Only the first reason counts.
    pub fn begin(&mut self, engines: &mut Engines, reason: &ExitReason) {
        if matches!(reason, ExitReason::Aborted) {
            self.delivery_limit = Duration::ZERO;
        }
        let fabric = &engines.membership.fabric;
        if !fabric.own_status().exit_status.has_no_exit() {
            return;
        }
        if !reason.has_dropped_communicator() {
            health::adopt_lost_ranks(fabric);
        }
        fabric.announce_exit(reason);
        self.links.extend(engines.collectives.take_links());
        self.links.extend(engines.p2p.take_links());
        for link in &mut self.links {
            link.release_send_buffer();
        }
        if !reason.has_dropped_communicator() {
            self.notice = Some(ExitNotice::begin(fabric, reason));
            self.delivery_limit = self.delivery_limit.min(DELIVERY_LIMIT_AFTER_FAILURE);
        }
    }

    pub fn is_telling_peers(&self) -> bool {
        self.notice.is_some()
    }

    /// Whether the peers have heard of the exit, or the time limit for telling them has passed.
    pub fn peers_know(&mut self, fabric: &Fabric) -> bool {
        self.notice.take_if(|notice| notice.is_over(fabric, clock::now()));
        self.notice.is_none()
    }

    /// Whether closing the links would lose nothing, or the delivery limit has passed.
    pub fn may_close(&mut self, fabric: &Fabric, waited: Duration) -> bool {
        // Asking a link also drains its input, so every one is asked.
        let mut is_delivered = true;
        for link in &mut self.links {
            is_delivered &= link.drain_for_close();
        }
        self.peers_know(fabric) && (is_delivered || waited >= self.delivery_limit)
    }

    /// Waits for [`Self::may_close`], and closes the links.
    pub fn close(&mut self, fabric: &Fabric) {
        let mut waiting = Deadline::after(None);
        while !self.may_close(fabric, waiting.elapsed()) {
            clock::sleep(Duration::from_micros(200));
        }
        let reason = fabric.own_status().exit_status.read().unwrap_or(ExitReason::Destroyed);
        if matches!(reason, ExitReason::Destroyed)
            && let Some(network) = &fabric.network
            && !self.links.iter_mut().all(|link| link.drain_for_close())
        {
            // A peer that asks later must not be told that this rank has skipped the call.
            network.connections.replace_exit_notice(undelivered_data_error(fabric.rank));
        }
        for mut link in self.links.drain(..) {
            link.send_exit_notice(&reason);
        }
    }
}
