//! Commands the collectives that the kernels carry out among themselves, by writing into each other's scratch memory.
//!
//! The cost model's `gpu.rs` chooses the algorithm, and says what each one costs. `run_peer_collective` in
//! `device/kernel.cu` carries it out.

use super::copier::Copier;
use crate::backend::collective::Collective;
use crate::backend::cuda::commands::{Command, PEER_REGION_BYTES, PeerCollective, PeerFormat};
use crate::schedule::cost_model::choose_gpu_schedule;
use crate::types::{CollectiveKind, Descriptor, Operator};

/// Returns whether the kernel has an algorithm for the call.
pub fn can_carry(call: &Descriptor) -> bool {
    if call.is_empty() {
        return false;
    }
    match call.kind {
        CollectiveKind::AllGather => true,
        CollectiveKind::AllReduce | CollectiveKind::ReduceScatter => {
            PeerFormat::of(call.element).is_some() && matches!(call.operator, Some(Operator::Sum | Operator::Average))
        }
        _ => false,
    }
}

/// Queues the commands for a call that [`can_carry`] accepts. All ranks must pass the same `max_channels`.
pub fn queue(call: &Collective, ranks: usize, max_channels: usize, copier: &mut Copier) {
    let descriptor = &call.descriptor;
    let schedule = choose_gpu_schedule(descriptor, ranks, max_channels, PEER_REGION_BYTES);
    let collective = PeerCollective {
        schedule,
        format: PeerFormat::of(descriptor.element).unwrap_or_default(),
        averages: descriptor.operator == Some(Operator::Average),
    };
    let command = Command {
        opcode: collective.encode(),
        to: copier.area.to_device_address(call.recv.address()),
        from: copier.area.to_device_address(call.send.address()),
        len: descriptor.bytes() as u64,
    };
    for channel in 0..schedule.channels {
        copier.rings.queue(channel, command);
    }
}
