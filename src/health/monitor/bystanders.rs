//! Ranks that a call depends on without waiting for any one of them at present.

use super::{Look, Monitor};
use crate::error::Error;
use crate::health::probe::SUSPICIOUS;
use crate::transport::report::Task;

const MOST_BYSTANDERS: usize = 8;

impl Monitor {
    /// Over links a rank waits for a few peers at a time, so behind a late rank nobody may be waiting for a lost one.
    /// Each rank therefore probes the ranks after it: all, if they are few, or else up to the first that does the same.
    pub(super) fn lost_bystander(&mut self, look: &Look, absent: Option<usize>) -> Option<Error> {
        let Look { fabric, pace, calls, .. } = *look;
        let late = absent.filter(|_| look.needs_everyone())?;
        let probe = self.probe(look, late);
        // A rank that went before this time cannot have finished the call.
        let late_at = probe.report().filter(|report| report.reach < calls).map(|_| probe.asked_at);
        for peer in fabric.peers().take(MOST_BYSTANDERS) {
            let probe = self.probe(look, peer);
            let gone = probe.gone().filter(|_| late_at > Some(probe.heard_at)).cloned();
            let was_silent_before = late_at > Some(pace.now - probe.silence(pace.now));
            if let Some(loss) = gone.or_else(|| probe.expiry(fabric, peer, pace).filter(|_| was_silent_before)) {
                return Some(loss);
            }
            let takes_over = match probe.report() {
                Some(report) => {
                    report.calls() == calls && report.stall.is_some_and(|stall| stall.task == Task::Collective)
                }
                None => probe.gone().is_none(),
            };
            if takes_over && fabric.ranks() > MOST_BYSTANDERS + 1 && probe.silence(pace.now) < SUSPICIOUS {
                break;
            }
        }
        None
    }

    /// For a receive from any source: every peer has departed or is silent, and some are silent.
    pub(super) fn no_sender_left(&mut self, look: &Look) -> Option<Error> {
        look.wait.any_source?;
        let (mut expiry, mut is_in_doubt, mut all_are_lost) = (None, false, true);
        for peer in look.fabric.peers() {
            let probe = self.probe(look, peer);
            if probe.gone().is_some() || probe.report().is_some_and(|report| report.departure.is_some()) {
                continue;
            }
            let is_silent = probe.silence(look.pace.now) >= SUSPICIOUS;
            let expired = probe.expiry(look.fabric, peer, look.pace);
            // One live peer is enough. Once one is in doubt, the rest are asked at once.
            if !is_silent && expired.is_none() && (probe.report().is_some() || !is_in_doubt) {
                return None;
            }
            (is_in_doubt, all_are_lost) = (true, all_are_lost && expired.is_some());
            expiry = expiry.or(expired);
        }
        Some(expiry.filter(|_| all_are_lost)?.within("no rank is left to receive from"))
    }
}
