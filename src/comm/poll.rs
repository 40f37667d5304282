//! A communicator as one state machine: init first, then whatever calls have been queued.

use super::control::Control;
use super::core::Core;
use super::seated::Seated;
use super::task::Task;
use super::{device, relayed};
use crate::error::{Error, Result};
use crate::sys::clock;
use crate::types::Progress;
use std::sync::atomic::Ordering::Release;

impl Core {
    pub fn poll(&mut self) -> Result<Progress> {
        let obstacle = self.obstacle.take();
        let advanced = if self.control.recorder.get().is_some() { self.advance_on_record() } else { self.advance() };
        match (advanced, obstacle) {
            (Err(failure), _) if self.is_harmless(&failure) => {
                self.drop_queue();
                self.note(Progress::Done);
                self.setback = Some(failure.clone());
                Err(failure)
            }
            (Err(failure), _) | (Ok(Progress::Idle), Some(failure)) => self.part(failure),
            (Ok(Progress::Idle), None) => Ok(Progress::Idle),
            (Ok(progress), _) => {
                self.note(progress);
                Ok(progress)
            }
        }
    }

    #[inline]
    fn note(&mut self, progress: Progress) {
        self.get_up();
        if let Some(seated) = &mut self.seated {
            seated.board.wake_watchers();
            seated.board.own_seat().activity.note_progress(progress == Progress::Done);
            if progress == Progress::Done {
                seated.rest();
            }
        }
    }

    /// A grow that fails for its newcomers leaves the ranks in step. Only a blocking call has a way to say so.
    #[cold]
    fn is_harmless(&self, failure: &Error) -> bool {
        if let Some(front) = &self.front {
            return front.had_setback && self.control.check().is_ok();
        }
        let Control { blocking, ranks, .. } = *self.control;
        let is_alone = self.tasks.len() == 1 && self.seated.as_ref().is_some_and(|seated| seated.mailbox.is_idle());
        let grows = matches!(self.tasks.front(), Some(Task::Split(split)) if split.awaits_newcomers());
        blocking
            && is_alone
            && grows
            && self.control.check().is_ok()
            && failure.lost_rank().is_none_or(|lost| lost >= ranks)
    }

    /// Fails, and holds the error back until the peers have heard it, since the caller may exit at once.
    #[cold]
    fn part(&mut self, failure: Error) -> Result<Progress> {
        let failure = self.parting.take().unwrap_or_else(|| self.fail(failure));
        if self.seated.as_mut().is_none_or(|seated| seated.has_said_farewell(clock::now())) {
            return Err(failure);
        }
        self.parting = Some(failure);
        Ok(Progress::Idle)
    }

    pub(super) fn advance(&mut self) -> Result<Progress> {
        self.control.check()?;
        if let Some(relay) = &mut self.relay {
            self.transfers.drain(..).try_for_each(|transfer| relay.start(transfer))?;
            self.finalized |= matches!(self.tasks.front(), Some(Task::Finalize));
            let progress = relayed::advance(relay, &mut self.tasks, &self.control)?;
            if self.outfit.take_if(|_| progress == Progress::Done).is_some() {
                self.control.has_started.store(true, Release);
            }
            return Ok(progress);
        }
        if let Some(join) = &mut self.join {
            match join.poll(clock::now())? {
                Some(membership) => self.seat(membership)?,
                None => return Ok(Progress::Idle),
            }
        }
        if self.outfit.is_some() && !matches!(self.tasks.front(), Some(Task::Collective(..))) {
            return device::fit_out(self)
                .map(|progress| if self.tasks.is_empty() { progress } else { Progress::Moved });
        }
        match (self.advance_calls()?, &mut self.seated) {
            (Progress::Done, _) if self.outfit.is_some() => Ok(Progress::Moved),
            (Progress::Done, Some(Seated { staging: Some(staging), .. })) => Ok(staging.finish()),
            (progress, _) => Ok(progress),
        }
    }

    fn advance_calls(&mut self) -> Result<Progress> {
        let Some(Seated { collectives, mailbox, membership, staging, .. }) = &mut self.seated else {
            return self.front.as_mut().map_or(Ok(Progress::Done), |front| front.poll());
        };
        let started = !self.transfers.is_empty();
        self.transfers.drain(..).try_for_each(|transfer| mailbox.start(transfer))?;
        let mut had_mail = started || !mailbox.is_idle();
        let mut mail = if had_mail { mailbox.advance()? } else { Progress::Done };
        if let Some(carried) =
            staging.as_mut().map(|it| it.carry(mailbox)).transpose()?.filter(|&it| it != Progress::Done)
        {
            (had_mail, mail) = (true, mail.and(carried));
        }
        let task = match self.tasks.front_mut() {
            None => return Ok(mail),
            Some(Task::Collective(..)) => {
                let call = self.tasks[0].collective().expect("matched above");
                match staging {
                    Some(staging) => staging.advance(&call, collectives),
                    // A trace needs each call's inputs before the call touches them.
                    None if self.control.recorder.get().is_some() => collectives.advance(&call),
                    None => collectives.advance_before(&call, |index| match self.tasks.get(index) {
                        Some(Task::Collective(call, None)) => Some(call),
                        _ => None,
                    }),
                }?
            }
            Some(Task::Exchange(exchange)) => {
                let flowed = exchange.advance(collectives, &membership.fabric)?;
                return Ok(match self.follow_exchange(flowed) {
                    Progress::Done if mail != Progress::Done => Progress::Moved,
                    Progress::Idle if had_mail && mail != Progress::Idle => Progress::Moved,
                    progress => progress,
                });
            }
            Some(Task::Split(split)) => split.advance(collectives, membership, self.crowded)?,
            Some(Task::Finalize) => {
                self.finalized = true;
                collectives.settle(&membership.fabric)?
            }
        };
        if task != Progress::Done {
            return Ok(Progress::moved_if(task == Progress::Moved || (had_mail && mail != Progress::Idle)));
        }
        if let Some(Task::Collective(_, Some(layout))) = self.tasks.pop_front()
            && self.control.gpu.is_none()
        {
            self.spare_layouts.push(layout);
        }
        Ok(if self.tasks.is_empty() && mail == Progress::Done { Progress::Done } else { Progress::Moved })
    }
}
