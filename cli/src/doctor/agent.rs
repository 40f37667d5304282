//! What a rank does at rank 0's request. Rank 0 carries out its own share through the same code.

use super::control::{Control, PIECE_LIMIT};
use super::host::Findings;
use super::{dial, link_test, memory};
use anyhow::{Context, Result, anyhow};
use gxcl::UniqueId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};
use std::net::SocketAddr;
use std::time::Duration;

/// Each variant's comment names the type of its reply.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The reply is an `Option<u64>` of bytes per second.
    MeasureMemory { cpus: Vec<usize> },
    /// The reply is the rank's `Vec<SocketAddr>`.
    Listen,
    /// The reply has an `Option<Dial>` for each list of addresses.
    Dial { peers: Vec<Vec<SocketAddr>> },
    /// The reply is the `Vec<u8>` of a unique id, whose ranks meet at this one.
    MakeId { spans_hosts: bool },
    /// The reply is a `link_test::Outcome`.
    TestLink { id: Vec<u8>, role: link_test::Role },
    /// This has no reply.
    Finish,
}

/// An error is the text of what kept the rank from carrying out the request.
pub type Reply = Result<Value, String>;

pub fn carry_out(request: Request) -> Reply {
    reply_to(request).map_err(|error| format!("{error:#}"))
}

fn reply_to(request: Request) -> Result<Value> {
    Ok(match request {
        Request::MeasureMemory { cpus } => to_value(memory::read_bandwidth(&cpus))?,
        Request::Listen => to_value(gxcl::host::listen_for_other_hosts()?)?,
        Request::Dial { peers } => to_value(dial::try_all(&peers)?)?,
        Request::MakeId { spans_hosts: true } => to_value(&UniqueId::fresh()?.0[..])?,
        Request::MakeId { spans_hosts: false } => to_value(&gxcl::host::local_unique_id()?.0[..])?,
        Request::TestLink { id, role } => {
            let id = id.try_into().map_err(|_| anyhow!("the unique id has the wrong length"))?;
            to_value(link_test::run(UniqueId(id), role))?
        }
        Request::Finish => Value::Null,
    })
}

/// Joins rank 0, introduces this rank, and serves requests to the end.
pub fn serve(rank: usize, findings: Findings) -> Result<()> {
    let control = Control::join(rank, false)?;
    control.send(&findings, PIECE_LIMIT).context("it has met rank 0, but no data passes between the two")?;
    loop {
        // The other ranks' tests can take any time. The liveness timeout ends these waits if rank 0 is lost.
        match control.receive(Duration::MAX).context("it has lost rank 0")? {
            Request::Finish => return Ok(()),
            request => control.send(&carry_out(request), Duration::MAX).context("it has lost rank 0")?,
        }
    }
}
