//! The service's side of `gxcl status`.

use super::state::Rank;
use crate::bootstrap::channel::Channel;
use crate::bootstrap::session::Session;
use crate::error::name_ranks;
use crate::health::Survey;
use crate::transport::Fabric;
use crate::wire::Opcode;
use crate::wire::handshake::Frame;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

pub struct Request {
    channel: Channel,
    surveys: Vec<Survey>,
    inits: String,
}

impl Request {
    pub fn new<'a>(
        channel: Channel,
        ranks: impl Iterator<Item = &'a Rank>,
        sessions: impl Iterator<Item = &'a Session>,
        now: Instant,
    ) -> Self {
        let (mut communicators, mut joining) = (BTreeMap::new(), 0);
        for rank in ranks {
            match &rank.fabric {
                Some(fabric) => communicators.entry(fabric.id).or_insert((fabric, Vec::new())).1.push(fabric.rank),
                None => joining += 1,
            }
        }
        let survey = |(fabric, mut here): (&Arc<Fabric>, Vec<_>)| {
            here.sort_unstable();
            Survey::new(fabric.clone(), here, now)
        };
        let hosted =
            sessions.map(|it| format!("init: the rendezvous in this process waits for {}\n", name_ranks(it.missing())));
        let inits = (joining > 0).then(|| format!("init: this process has {joining} of its ranks in a rendezvous\n"));
        Self {
            channel,
            surveys: communicators.into_values().map(survey).collect(),
            inits: inits.into_iter().chain(hosted).collect(),
        }
    }

    pub fn is_complete(&mut self, now: Instant) -> bool {
        self.surveys.iter_mut().map(|survey| survey.is_complete(now)).filter(|is_complete| !is_complete).count() == 0
    }

    pub fn reply(mut self) -> Channel {
        let text: String = self.surveys.iter().map(Survey::text).chain([self.inits]).collect();
        self.channel.send(Frame::from_service(Opcode::Heartbeat, text.into_bytes()).encode());
        self.channel
    }
}
