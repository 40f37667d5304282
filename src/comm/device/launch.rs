//! Putting the queued calls of device communicators on their streams.

use super::front::{Prepared, check_same_capture};
use crate::comm::core::Core;
use crate::comm::registry::Entered;
use crate::cuda::{Arrival, Capture, Gpu, Launch, Part, Stream};
use crate::error::{Result, error};
use crate::health::Stopwatch;
use crate::log;
use crate::sys::clock;
use std::time::Duration;

/// A sibling that is in step comes within this.
const YIELD: Duration = Duration::from_millis(1);
const WARN_AFTER: Duration = Duration::from_secs(60);

/// The communicators of a group in one context.
struct Party<'a> {
    gpu: &'static Gpu,
    capture: Option<Capture>,
    members: Vec<(&'a mut Core, Option<Prepared>)>,
}

/// Launches what the device communicators among `cores` have queued, with one kernel for each context. If it refuses
/// the calls, the caller must drop the queues. Any other error ends the communicators.
pub fn launch(cores: &mut [Option<Entered>]) -> Result<()> {
    // All that can be refused, or can allocate, comes before the first kernel, which waits for the others.
    let mut parties: Vec<Party> = Vec::new();
    for core in cores.iter_mut().flatten().filter(|core| core.front.is_some()) {
        let (tasks, transfers) = core.take_queue();
        let prepared = core.front.as_mut().expect("filtered").prepare(tasks, transfers);
        let prepared = prepared.map_err(|refusal| core.control.sign(refusal))?;
        let (gpu, capture) = (prepared.part.lease.gpu, prepared.capture);
        let index = parties.iter().position(|party| std::ptr::eq(party.gpu, gpu));
        let index =
            index.unwrap_or_else(|| (parties.push(Party { gpu, capture, members: Vec::new() }), parties.len() - 1).1);
        check_same_capture(parties[index].capture, capture).map_err(|refusal| core.control.sign(refusal))?;
        parties[index].members.push((core, Some(prepared)));
    }
    for party in parties.iter().filter(|party| party.capture.is_some()) {
        let parts: Vec<_> = party.members.iter().flat_map(|it| &it.1).map(|it| it.part.clone()).collect();
        Arrival::check_capturable(&parts).map_err(|refusal| party.members[0].0.control.sign(refusal))?;
    }
    let arrivals: Result<Vec<_>> = parties.iter_mut().map(Party::arrive).collect();
    arrivals.and_then(|arrivals| await_siblings(arrivals, &parties)).map_err(|failure| {
        let members = parties.into_iter().flat_map(|party| party.members);
        let failures: Vec<_> = members
            .map(|(core, _)| (core.fail(failure.clone()), core))
            .map(|(it, core)| core.control.sign(it))
            .collect();
        failures.into_iter().next().unwrap_or(failure)
    })
}

impl Party<'_> {
    fn arrive(&mut self) -> Result<Arrival> {
        let (mut parts, mut streams): (Vec<Part>, Vec<Stream>) = Default::default();
        for (core, prepared) in &mut self.members {
            let prepared = prepared.take().expect("a party arrives once");
            for &stream in &prepared.streams {
                streams.extend((!streams.contains(&stream)).then_some(stream));
            }
            core.finalized |= prepared.finalizes();
            parts.push(core.front.as_mut().expect("only those join a party").file(prepared)?);
        }
        Arrival::new(Launch::new(parts, streams, self.capture))
    }
}

fn await_siblings(mut arrivals: Vec<Arrival>, parties: &[Party]) -> Result<()> {
    let (mut stopwatch, mut has_warned) = (Stopwatch::default(), false);
    loop {
        let mut first_absent = None;
        for (arrival, party) in arrivals.iter_mut().zip(parties) {
            if !arrival.poll()? {
                party.members.iter().try_for_each(|(core, _)| core.control.check())?;
                first_absent.get_or_insert((arrival.absent, &party.members[0].0.control));
            }
        }
        let Some((absent, control)) = first_absent else { return Ok(()) };
        let waited = stopwatch.read(clock::now());
        let absence = || {
            let millis = waited.as_millis();
            format!(
                "a collective has waited {millis} ms for a call of rank {absent}, which is on the same GPU in this process"
            )
        };
        if control.limits().arrival.is_some_and(|limit| waited >= limit) {
            return Err(error!(Timeout, "{}; check the control flow there, or raise GXCL_TIMEOUT_MS", absence()));
        } else if waited >= WARN_AFTER && !std::mem::replace(&mut has_warned, true) {
            log::alert(format_args!(
                "on rank {}: {}; one thread must put such ranks' calls in a group",
                control.rank,
                absence()
            ));
        }
        if waited < YIELD { std::thread::yield_now() } else { clock::sleep((waited / 16).min(YIELD)) }
    }
}
