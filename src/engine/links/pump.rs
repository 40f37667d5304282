//! Moving the packets of the current ticks as far as the links allow.

use super::flight::Flight;
use super::{LinkEngine, Queue, Suspect};
use crate::engine::Collective;
use crate::error::Result;
use crate::plan::links::Place;
use crate::transport::{Envelope, Packet};
use crate::types::{Kind, mix, unmix};

/// A packet that has yet to leave or arrive.
#[derive(Clone, Copy)]
pub struct Pending {
    pub peer: usize,
    pub flight: usize,
    /// Among the ops of the tick.
    pub index: usize,
    pub slot: usize,
    pub place: Place,
}

/// AlltoAllv's counts are not in the history, so each pair adds its own to the tag.
fn pair_bytes(call: &Collective, peer: usize, is_sending: bool) -> Option<usize> {
    let bytes = || if is_sending { call.send_block(peer).len() } else { call.recv_block(peer).len() };
    (call.descriptor.kind == Kind::AlltoAllv).then(bytes)
}

fn envelope(flight: &Flight, pair_bytes: Option<usize>, place: Place) -> Envelope {
    let tag = pair_bytes.map_or(flight.history, |bytes| mix(flight.history, bytes as u64));
    Envelope { packet: Packet::Data, tag, bytes: place.len }
}

impl LinkEngine {
    /// Returns whether anything moved.
    pub(super) fn send_all(&mut self, queue: Queue) -> Result<bool> {
        let Self { sends, flights, links, held_up, passes, convoy, .. } = self;
        if convoy.len() > 1 {
            sends.sort_unstable_by_key(|pending| (pending.peer, pending.flight, pending.index));
        }
        *passes += 1;
        let (mut moved, mut next, mut kept) = (false, 0, 0);
        while let Some(&Pending { peer, .. }) = sends.get(next) {
            let run = next..next + sends[next..].iter().take_while(|pending| pending.peer == peer).count();
            let link = links[peer].as_mut().expect("opened with the tick");
            let packet = |index: usize| {
                let Pending { flight, slot, place, .. } = sends[run.start + index];
                let (call, flight) = (queue(flight - convoy.start).expect("it stays queued"), &flights[flight]);
                (envelope(flight, pair_bytes(call, peer, true), place), flight.view(call, slot, place))
            };
            let before = link.activity();
            let sent = if held_up[peer] == *passes { 0 } else { link.send_many(run.len(), &packet)? };
            moved |= link.activity() != before;
            sends[run.clone()][..sent].iter().for_each(|pending| flights[pending.flight].packets -= 1);
            if sent < run.len() {
                sends.copy_within(run.start + sent..run.end, kept);
                (held_up[peer], kept) = (*passes, kept + run.len() - sent);
            }
            next = run.end;
        }
        sends.truncate(kept);
        Ok(moved)
    }

    /// Returns whether anything moved.
    pub(super) fn receive_all(&mut self, queue: Queue) -> Result<bool> {
        self.passes += 1;
        let (mut moved, mut kept) = (false, 0);
        for index in 0..self.recvs.len() {
            let pending = self.recvs[index];
            if self.held_up[pending.peer] != self.passes && self.receive(pending, queue, &mut moved)? {
                self.flights[pending.flight].packets -= 1;
            } else {
                (self.held_up[pending.peer], self.recvs[kept], kept) = (self.passes, pending, kept + 1);
            }
        }
        self.recvs.truncate(kept);
        Ok(moved)
    }

    /// Returns whether all of the packet has arrived.
    fn receive(&mut self, pending: Pending, queue: Queue, moved: &mut bool) -> Result<bool> {
        let Pending { peer, slot, place, .. } = pending;
        let (position, flight) = (pending.flight - self.convoy.start, &self.flights[pending.flight]);
        let (call, link) = (queue(position).expect("it stays queued"), &mut self.links[peer]);
        let (link, expected_bytes) = (link.as_mut().expect("opened with the tick"), pair_bytes(call, peer, false));
        let before = link.activity();
        let is_complete = match link.peek()? {
            Some(arrived) if arrived == envelope(flight, expected_bytes, place) => {
                link.receive(flight.view_mut(call, slot, place))?
            }
            Some(arrived) if position == 0 && self.suspect.is_none() => {
                let (ticket, arrived_bytes) = (self.fabric.glance(peer), unmix(self.history, arrived.tag) as usize);
                self.suspect = Some(Suspect { peer, ticket, expected_bytes, arrived_bytes });
                false
            }
            _ => false,
        };
        *moved |= link.activity() != before;
        Ok(is_complete)
    }
}
