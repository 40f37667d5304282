//! Matching sends with receives: first in, first out on rail, tag and source.
//!
//! A send is acknowledged at once while half the memory is free, and otherwise when it has been received. So a rank that
//! runs ahead is held up, and the session does not end for it.

use super::seat::Seats;
use crate::error::{Result, Subject, ensure, error};
use crate::relay::line::{Frame, Meter};
use crate::wire::{ANY_RANK, Header, Opcode};
use std::collections::VecDeque;
use std::time::Duration;

/// One unreceived send of up to this, from one rank to another, never waits.
const EAGER_BYTES: usize = 64 << 10;

struct Waiting {
    line: usize,
    frame: Frame,
    /// Of a send.
    is_acknowledged: bool,
}

/// What waits for one receiver.
#[derive(Default)]
struct Desk {
    sends: VecDeque<Waiting>,
    receives: VecDeque<Waiting>,
    /// Of the sends.
    unacknowledged: usize,
}

pub struct Transfers {
    desks: Vec<Desk>,
    meter: Meter,
}

/// In a receive, the destination field names the source that it wants.
fn matches(send: &Waiting, receive: &Waiting) -> bool {
    let (sent, wanted) = (&send.frame.header, &receive.frame.header);
    (send.line, sent.tag) == (receive.line, wanted.tag) && [ANY_RANK, sent.source].contains(&wanted.destination)
}

fn acknowledge(send: &Waiting, seats: &mut Seats) {
    let Header { source, sequence, tag, .. } = send.frame.header;
    seats.send(
        source as usize,
        send.line,
        Header { source, sequence, tag, ..seats.reply(Opcode::Send, source as usize) },
        &[],
    );
}

fn deliver(send: Waiting, receive: Waiting, seats: &mut Seats) -> Result<()> {
    let (Header { element, count, source, tag, .. }, wanted) = (send.frame.header, receive.frame.header);
    if (element, count) != (wanted.element, wanted.count) {
        let [sent, expected] = [element, wanted.element].map(|element| element.map_or("nothing", |it| it.name()));
        let misfit = error!(
            InvalidUsage,
            "a send and its receive differ: rank {source} called Send(count {count}, {sent}, tag {tag}), but rank {} called \
             Recv(count {}, {expected}); in a relay session both must name the same type and count",
            wanted.source,
            wanted.count
        );
        return Err(misfit.about(Subject::Sender(source as usize)));
    }
    if !send.is_acknowledged {
        acknowledge(&send, seats);
    }
    let header = Header {
        element,
        count,
        source,
        tag,
        sequence: wanted.sequence,
        ..seats.reply(Opcode::Receive, wanted.source as usize)
    };
    seats.send(wanted.source as usize, receive.line, header, &[send.frame.payload]);
    Ok(())
}

impl Transfers {
    pub fn new(ranks: usize, meter: Meter) -> Self {
        Self { desks: (0..ranks).map(|_| Desk::default()).collect(), meter }
    }

    pub fn submit(&mut self, line: usize, frame: Frame, seats: &mut Seats) -> Result<()> {
        let (Header { opcode, source, destination, count, .. }, bytes) = (frame.header, frame.payload.len());
        let mut new = Waiting { line, frame, is_acknowledged: false };
        if opcode == Opcode::Receive {
            let desk = &mut self.desks[source as usize];
            let index = desk.sends.iter().position(|send| matches(send, &new));
            let Some(send) = index.and_then(|index| desk.sends.remove(index)) else {
                desk.receives.push_back(new);
                return Ok(());
            };
            desk.unacknowledged -= usize::from(!send.is_acknowledged);
            return deliver(send, new, seats);
        }
        ensure!(
            destination != ANY_RANK && (bytes > 0 || count == 0),
            Remote,
            "rank {source} sent a message without a destination, or without its data"
        );
        let desk = &mut self.desks[destination as usize];
        let index = desk.receives.iter().position(|receive| matches(&new, receive));
        if let Some(receive) = index.and_then(|index| desk.receives.remove(index)) {
            return deliver(new, receive, seats);
        }
        if seats.all[destination as usize].has_closed() {
            seats.require([destination as usize].into_iter(), Duration::ZERO)?;
        }
        let is_first = || desk.sends.iter().all(|send| send.frame.header.source != source);
        new.is_acknowledged = self.meter.held() <= self.meter.limit / 2 || (bytes <= EAGER_BYTES && is_first());
        if new.is_acknowledged {
            acknowledge(&new, seats)
        } else {
            desk.unacknowledged += 1
        }
        desk.sends.push_back(new);
        Ok(())
    }

    /// Fails if a rank waits for one that has gone.
    pub fn check(&self, seats: &Seats, now: Duration) -> Result<()> {
        for (rank, desk) in self.desks.iter().enumerate() {
            seats.require((desk.unacknowledged > 0).then_some(rank).into_iter(), now)?;
            for wanted in
                desk.receives.iter().map(|it| it.frame.header.destination).filter(|_| !seats.all[rank].has_closed())
            {
                let mut losses = (0..self.desks.len()).filter(|&peer| peer != rank).map(|peer| seats.loss(peer, now));
                ensure!(self.desks.len() > 1, InvalidUsage, "no rank is left to receive from: there is only one rank");
                if wanted != ANY_RANK {
                    seats.require([wanted as usize].into_iter(), now)?;
                } else if let Some(Some(first)) = losses.next().filter(|_| losses.all(|loss| loss.is_some())) {
                    return Err(first.within(format_args!("no rank is left for rank {rank} to receive from")));
                }
            }
        }
        Ok(())
    }
}
