//! Answers `gxcl status` on the service thread of the process that is asked.

use super::deadlock::current_warning;
use super::fabric::Fabric;
use super::process_status::ProcessStatus;
use super::status_report::StatusReport;
use crate::transport::connection::FrameSocket;
use crate::wire::Opcode;
use crate::wire::handshake::Frame;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

/// A query that waits for the ranks of each communicator to report.
pub struct StatusQuery {
    connection: FrameSocket,
    reports: Vec<StatusReport>,
    inits: String,
}

impl StatusQuery {
    /// `fabrics` are those of this process's ranks. `inits` describes the inits under way, and ends the reply.
    pub fn new<'a>(
        connection: FrameSocket,
        fabrics: impl Iterator<Item = &'a Arc<Fabric>>,
        inits: String,
        now: Instant,
    ) -> Self {
        let mut by_communicator: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for fabric in fabrics {
            by_communicator.entry(fabric.id).or_default().push(fabric);
        }
        let mut reports = Vec::new();
        for fabrics in by_communicator.into_values() {
            let mut ranks_here: Vec<_> = fabrics.iter().map(|fabric| fabric.rank).collect();
            ranks_here.sort_unstable();
            reports.push(StatusReport::new(fabrics[0].clone(), ranks_here, now));
        }
        Self { connection, reports, inits }
    }

    /// Collects the answers that have come, and returns whether the reply can be sent.
    pub fn is_complete(&mut self, now: Instant) -> bool {
        let mut is_complete = true;
        for report in &mut self.reports {
            is_complete &= report.is_complete(now);
        }
        is_complete
    }

    /// Sends the reply, and returns the connection, which must stay open until the reply has been read.
    pub fn reply(mut self) -> FrameSocket {
        let warning = current_warning().map(|warning| format!("warning: {warning}\n"));
        let status = ProcessStatus {
            communicators: self.reports.iter().map(StatusReport::status).collect(),
            notes: warning.unwrap_or_default() + &self.inits,
        };
        self.connection.send(Frame::from_service(Opcode::Heartbeat, status.encode()).encode());
        self.connection
    }
}
