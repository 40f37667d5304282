//! Collectives over links: runs a plan, tick by tick.
//!
//! Every packet's tag is the hash of the sender's calls so far, and is compared before the payload is touched.
//!
//! Small calls that are queued behind the current one go with it, as a *convoy*, so that their packets share system calls
//! and round trips. Each link still carries the packets of one call after those of another, so peers need not group
//! their calls alike. A follower enters the journal, and the clocks' view, only when it comes to the front.

mod flight;
mod pump;
mod stall;

use super::Collective;
use crate::error::Result;
use crate::plan::links::{Call, Deadline, Op, Plan, Topology, Tuning};
use crate::transport::{Fabric, Link, Ticket, Traffic};
use crate::types::Progress;
use flight::{Flight, Workshop};
use pump::Pending;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

const LONGEST_CONVOY: usize = 64;
/// Of a follower's buffers. Beyond this the bytes cost more than the round trip.
const FOLLOWER_BYTES: usize = 16 << 10;

/// The queued calls, from the current one, for as far as they may run together.
pub type Queue<'a> = &'a dyn Fn(usize) -> Option<&'a Collective<'a>>;

pub struct LinkEngine {
    fabric: Arc<Fabric>,
    topology: Topology,
    workshop: Workshop,
    pub links: Vec<Option<Box<dyn Link>>>,
    pub(super) history: u64,
    /// Kept for reuse. Those in `convoy` are under way, and the first of them is the current call.
    flights: Vec<Flight>,
    convoy: Range<usize>,
    is_in_call: bool,
    sends: Vec<Pending>,
    recvs: Vec<Pending>,
    /// For each peer, the last pass in which its link held a packet back, so that later ones keep their order.
    held_up: Vec<u64>,
    passes: u64,
    /// A packet that is not the expected one. Its sender is being asked for its calls.
    suspect: Option<Suspect>,
    /// Of the tick's ops, as of the last stall.
    deadlines: Vec<Option<Deadline>>,
}

#[derive(Clone, Copy)]
struct Suspect {
    peer: usize,
    ticket: Ticket,
    /// What this rank's call takes from the peer in all, if that is all that could differ.
    expected_bytes: Option<usize>,
    arrived_bytes: usize,
}

fn describe<'a>(call: &'a Collective, topology: &'a Topology, fabric: &Fabric) -> Call<'a> {
    let in_place = call.send.overlaps(*call.recv);
    Call { descriptor: &call.descriptor, layout: call.layout, topology, rank: fabric.rank, in_place }
}

fn may_be_in_convoy(call: &Collective, plan: &Plan) -> bool {
    plan.uses_links_once()
        && call.layout.is_none()
        && call.scalar.is_none()
        && call.send.len().max(call.recv.len()) <= FOLLOWER_BYTES
}

fn are_independent(a: &Collective, b: &Collective) -> bool {
    !(a.recv.overlaps(b.send) | a.recv.overlaps(*b.recv) | a.send.overlaps(*b.recv))
}

impl LinkEngine {
    pub fn new(fabric: Arc<Fabric>) -> Self {
        Self {
            topology: Topology::new(&fabric.hosts),
            workshop: Workshop::new(fabric.ranks()),
            links: (0..fabric.ranks()).map(|_| None).collect(),
            history: 0,
            flights: Vec::new(),
            convoy: 0..0,
            is_in_call: false,
            sends: Vec::new(),
            recvs: Vec::new(),
            held_up: vec![0; fabric.ranks()],
            passes: 0,
            suspect: None,
            deadlines: Vec::new(),
            fabric,
        }
    }

    /// Advances the first call of the queue, and begins it if none is under way.
    pub fn advance(&mut self, queue: Queue) -> Result<Progress> {
        if !std::mem::replace(&mut self.is_in_call, true) {
            let call = queue(0).expect("there is a call").recorded();
            self.history = call.chain(self.history);
            self.fabric.board.own_seat().journal.record(call, self.history);
            if self.convoy.is_empty() {
                self.form_convoy(queue)?;
            }
        }
        let front = self.convoy.start;
        if !self.flights[front].is_over {
            let moved = self.send_all(queue)? | self.receive_all(queue)?;
            let moved = self.turn_ticks(queue)? | moved;
            if !self.flights[front].is_over {
                return Ok(Progress::moved_if(moved));
            }
        }
        let seat = self.fabric.board.own_seat();
        seat.done.set(seat.journal.calls());
        (self.convoy.start, self.is_in_call) = (front + 1, false);
        Ok(Progress::Done)
    }

    /// A follower has the leader's algorithm and root, so it uses each link in the same round.
    fn form_convoy(&mut self, queue: Queue) -> Result<()> {
        self.convoy = 0..0;
        for (index, call) in (0..LONGEST_CONVOY).map_while(queue).enumerate() {
            let plan = Plan::choose(&describe(call, &self.topology, &self.fabric), &Tuning::DEFAULT);
            let history = match index.checked_sub(1).and_then(|before| Some((&self.flights[before], queue(before)?))) {
                None => self.history,
                Some((flight, before)) => {
                    let follows = (may_be_in_convoy(before, &flight.plan) && may_be_in_convoy(call, &plan))
                        && (plan.algorithm, call.descriptor.root) == (flight.plan.algorithm, before.descriptor.root)
                        && (0..index).filter_map(queue).all(|earlier| are_independent(earlier, call));
                    if !follows {
                        break;
                    }
                    call.recorded().chain(flight.history)
                }
            };
            match self.flights.get_mut(index) {
                Some(flight) => flight.reuse(plan, history),
                None => self.flights.push(Flight::new(plan, history)),
            }
            self.convoy.end += 1;
            self.start_tick(index, call)?;
        }
        let seat = self.fabric.board.own_seat();
        seat.activity.reach.store(seat.journal.calls() - 1 + self.convoy.end as u64, Release);
        Ok(())
    }

    /// Moves on each flight whose packets have all left and arrived. None overtakes the one before it.
    fn turn_ticks(&mut self, queue: Queue) -> Result<bool> {
        let (mut moved, mut ticks_ahead) = (false, usize::MAX);
        for (index, call) in self.convoy.clone().zip((0..).map_while(queue)) {
            let flight = &self.flights[index];
            if !flight.is_over && flight.packets == 0 && flight.ticks < ticks_ahead {
                flight.finish_tick(call, &mut self.workshop);
                self.start_tick(index, call)?;
                moved = true;
            }
            ticks_ahead = self.flights[index].ticks;
        }
        Ok(moved)
    }

    fn start_tick(&mut self, number: usize, call: &Collective) -> Result<()> {
        let flight = &mut self.flights[number];
        flight.start_tick(call, &describe(call, &self.topology, &self.fabric), &mut self.workshop)?;
        for (index, (slot, op)) in flight.pipeline.ops().enumerate() {
            let (list, peer, place) = match *op {
                Op::Send(peer, place) => (&mut self.sends, peer, place),
                Op::Recv(peer, place) => (&mut self.recvs, peer, place),
                _ => continue,
            };
            list.push(Pending { peer, flight: number, index, slot, place });
            flight.packets += 1;
            if self.links[peer].is_none() {
                self.links[peer] = Some(self.fabric.open(peer, Traffic::Collectives)?);
            }
        }
        Ok(())
    }
}
