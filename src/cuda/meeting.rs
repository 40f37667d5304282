//! Ranks in one context, with a thread each, meet on the host before a collective, and the last one launches for all.
//!
//! Otherwise one rank's kernel could wait for another's that is queued behind it, or for a thread that is itself
//! waiting for the device.

use super::rig::Event;
use super::{Launch, Lease, Part};
use crate::error::{Result, ensure};
use crate::sys::lock;
use std::sync::{Arc, Mutex, OnceLock};

struct Offer {
    parts: Vec<Part>,
    /// Follows what its streams held before.
    ready: Event,
    outcome: OnceLock<Result<()>>,
}

/// The offers that wait for others.
#[derive(Default)]
pub(super) struct Meeting(Mutex<Vec<Arc<Offer>>>);

/// A launch that has been made, or is waiting for other threads.
pub struct Arrival {
    launch: Launch,
    offer: Option<Arc<Offer>>,
    /// A rank that it waits for.
    pub absent: usize,
}

fn part_of<'a>(parts: &'a [Part], lease: &Arc<Lease>) -> Option<&'a Part> {
    parts.iter().find(|part| Arc::ptr_eq(&part.lease, lease))
}

/// The siblings that `parts` need and lack, with their ranks.
fn missing(parts: &[Part]) -> impl Iterator<Item = (usize, Arc<Lease>)> {
    let siblings = parts.iter().filter(|part| part.collectives > 0).flat_map(|part| part.siblings.iter());
    siblings.filter_map(|it| Some((it.rank, it.if_present()?))).filter(|(_, lease)| part_of(parts, lease).is_none())
}

/// A launch ends only when all its calls have, so it cannot serve a call that a sibling makes after it.
fn check_alike(parts: &[Part]) -> Result<()> {
    for (own, sibling) in parts.iter().flat_map(|own| own.siblings.iter().map(move |sibling| (own, sibling))) {
        let theirs =
            sibling.if_present().and_then(|lease| part_of(parts, &lease)).map_or(own.collectives, |it| it.collectives);
        ensure!(
            theirs == own.collectives,
            InvalidUsage,
            "rank {} has {theirs} collectives in its group, and another rank on the same GPU in this process has {}; such \
             ranks must group their collectives alike",
            sibling.rank,
            own.collectives
        );
    }
    Ok(())
}

impl Arrival {
    /// Whether a launch of these parts is complete without other threads, or else why it cannot be captured.
    pub fn check_capturable(parts: &[Part]) -> Result<()> {
        let absent = missing(parts).next().map(|(rank, _)| rank);
        ensure!(
            absent.is_none(),
            InvalidUsage,
            "rank {} is on the same GPU in this process, so its call must be captured with this one: in one group, into one graph",
            absent.unwrap_or(0)
        );
        Ok(())
    }

    pub fn new(launch: Launch) -> Result<Self> {
        let _current = launch.gpu.context.enter()?;
        let Some((absent, _)) = missing(&launch.parts).next() else {
            check_alike(&launch.parts)?;
            return launch.go().map(|()| Self { launch, offer: None, absent: 0 });
        };
        launch.gather()?;
        launch.offer()?;
        let offer = Arc::new(Offer { parts: launch.parts.clone(), ready: launch.joint(), outcome: OnceLock::new() });
        lock(&launch.gpu.meeting.0).push(offer.clone());
        Ok(Self { launch, offer: Some(offer), absent })
    }

    /// Whether the launch is on the streams. Only the thread that named those may ask.
    pub fn poll(&mut self) -> Result<bool> {
        let Some(own) = self.offer.clone() else { return Ok(true) };
        if let Some((party, parts)) = self.convene(&own) {
            // No lock is held, since a launch can block.
            let outcome = self.launch.gpu.context.enter().and_then(|_current| {
                check_alike(&parts)?;
                party[1..].iter().try_for_each(|offer| self.launch.accept(offer.ready))?;
                self.launch.fire(&parts)
            });
            party.iter().for_each(|offer| _ = offer.outcome.set(outcome.clone()));
        }
        let Some(outcome) = own.outcome.get() else { return Ok(false) };
        self.offer = None;
        let _current = self.launch.gpu.context.enter()?;
        outcome.clone().and_then(|()| self.launch.follow()).map(|()| true)
    }

    /// Takes this thread's offer and all that it needs, if they are there.
    fn convene(&mut self, own: &Arc<Offer>) -> Option<(Vec<Arc<Offer>>, Vec<Part>)> {
        let mut offers = lock(&self.launch.gpu.meeting.0);
        offers.iter().find(|offer| Arc::ptr_eq(offer, own))?;
        let (mut party, mut parts) = (vec![own.clone()], own.parts.clone());
        while let Some((rank, lease)) = { missing(&parts).next() } {
            self.absent = rank;
            let theirs = offers.iter().find(|offer| part_of(&offer.parts, &lease).is_some())?;
            parts.extend_from_slice(&theirs.parts);
            party.push(theirs.clone());
        }
        offers.retain(|offer| !party.iter().any(|taken| Arc::ptr_eq(offer, taken)));
        Some((party, parts))
    }
}

impl Drop for Arrival {
    /// If another thread has taken the offer, its launch will mark this thread's outputs: the streams must wait for that.
    fn drop(&mut self) {
        let Some(own) = self.offer.clone() else { return };
        if lock(&self.launch.gpu.meeting.0).extract_if(.., |offer| Arc::ptr_eq(offer, &own)).count() == 0 {
            while !self.poll().unwrap_or(true) {
                std::thread::yield_now();
            }
        }
    }
}
