//! The back end of a communicator that is still joining its peers. It makes the host or the CUDA back end.

use super::cuda::{DeviceInit, DeviceSetup};
use super::interface::Backend;
use super::operation::Operation;
use super::queue::Queue;
use super::shared_state::SharedState;
use super::wait::WaitStyle;
use crate::bootstrap::Join;
use crate::error::{Result, ensure, error};
use crate::log;
use crate::reduce::Kernels;
use crate::service::Membership;
use crate::sys::socket::PollSet;
use crate::sys::{Deadline, clock};
use crate::transport::ExitReason;
use std::sync::Arc;

pub struct InitBackend {
    shared: Arc<SharedState>,
    stage: Stage,
    /// It limits the set-up of the GPU. The rendezvous has a deadline of its own.
    deadline: Deadline,
    /// A child's ranks share their CPUs with the other ranks of the parent.
    parent_is_oversubscribed: bool,
}

enum Stage {
    Rendezvous(Box<Join>, DeviceInit),
    /// The ranks have met, and those with GPUs may be testing the kernel path.
    DeviceSetup(Box<DeviceSetup>),
    /// The successor is waiting to be taken.
    Complete(Box<dyn Backend>),
    Ended,
}

impl InitBackend {
    pub fn new(shared: Arc<SharedState>, join: Join, device: DeviceInit, parent_is_oversubscribed: bool) -> Self {
        let deadline = Deadline::after(join.init_timeout());
        Self { shared, deadline, stage: Stage::Rendezvous(Box::new(join), device), parent_is_oversubscribed }
    }

    fn start_device_setup(&self, mut membership: Membership, device: DeviceInit) -> Result<DeviceSetup> {
        membership.is_oversubscribed |= self.parent_is_oversubscribed;
        // A child counts only its own ranks on each CPU, so it would undo the moves of its parent.
        membership.may_balance_cpus &= !self.parent_is_oversubscribed;
        log_choices(&membership);
        self.shared.set_membership(&membership);
        let id = membership.fabric.id;
        if let Err(error) = self.shared.set_id(id, membership.trace.clone(), membership.timeline.as_deref()) {
            membership.fabric.announce_exit(&ExitReason::Failed(error.clone()));
            return Err(error);
        }
        Ok(DeviceSetup::new(self.shared.clone(), membership, device))
    }
}

fn log_choices(membership: &Membership) {
    let fabric = &membership.fabric;
    let rank = fabric.rank;
    let ranks = fabric.ranks();
    if rank == 0 {
        let version = env!("CARGO_PKG_VERSION");
        let transports = fabric.describe_transports(membership.address_table.has_rdma());
        // It says "1 ranks" too, as release 0.1.0 did, because programs search the log for this line.
        log::version(format_args!("version {version} is in use, for {ranks} ranks; transports: {transports}"));
    }
    let waiting = if membership.is_oversubscribed { "yields at once: ranks outnumber CPUs" } else { "spins first" };
    log::info(format_args!("rank {rank} of {ranks}: {} kernels; waiting {waiting}", Kernels::best().name));
}

impl Backend for InitBackend {
    fn check(&self, _: &Operation) -> Result<()> {
        Err(error!(InvalidUsage, "init is not complete; end its group before using the communicator"))
    }

    fn poll(&mut self, queue: &mut Queue) -> Result<bool> {
        if let Stage::Rendezvous(join, device) = &mut self.stage {
            if !device.describe_to_peers(join)? {
                ensure!(
                    !self.deadline.has_passed(),
                    Timeout,
                    "the GPU has not been set up within GXCL_INIT_TIMEOUT_MS; see what occupies it"
                );
                return Ok(false);
            }
            let Some(membership) = join.poll(clock::now())? else { return Ok(false) };
            let device = std::mem::take(device);
            self.stage = Stage::DeviceSetup(Box::new(self.start_device_setup(membership, device)?));
        }
        let Stage::DeviceSetup(setup) = &mut self.stage else { return Ok(false) };
        let moved = setup.poll()?;
        if !setup.is_complete() {
            return Ok(moved);
        }
        if let Stage::DeviceSetup(setup) = std::mem::replace(&mut self.stage, Stage::Ended) {
            self.stage = Stage::Complete(setup.into_backend()?);
        }
        if let Some(init) = queue.current_collective() {
            queue.complete_collective(init, Ok(()));
        }
        Ok(true)
    }

    fn take_successor(&mut self) -> Option<Box<dyn Backend>> {
        match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Complete(successor) => Some(successor),
            unfinished => {
                self.stage = unfinished;
                None
            }
        }
    }

    fn wait_style(&self, _: &Queue) -> WaitStyle {
        match &self.stage {
            Stage::DeviceSetup(setup) => WaitStyle::for_gpu(setup.host.is_oversubscribed()),
            _ => WaitStyle::Sleep,
        }
    }

    fn check_stall(&mut self, _: &mut Queue) {
        if let Stage::DeviceSetup(setup) = &mut self.stage {
            setup.check_stall(self.deadline.limit());
        }
    }

    fn add_to_poll_set(&self, _: &Queue, set: &mut PollSet) -> bool {
        if let Stage::Rendezvous(join, _) = &self.stage {
            join.add_to_poll_set(set);
        }
        true
    }

    fn exit(&mut self, reason: &ExitReason) {
        match &mut self.stage {
            Stage::DeviceSetup(setup) => setup.exit(reason),
            // Dropping a rendezvous closes its connection, which tells the root.
            _ => self.stage = Stage::Ended,
        }
    }

    fn peers_know_of_exit(&mut self) -> bool {
        match &mut self.stage {
            Stage::DeviceSetup(setup) => setup.host.peers_know_of_exit(),
            _ => true,
        }
    }
}
