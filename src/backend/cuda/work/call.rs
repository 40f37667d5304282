//! One rank's part in a collective, as the kernel takes it. `Call` in `kernels/layout.cuh` explains the fields.
#![allow(unsafe_code)]

use super::buffers::BufferMap;
use super::group::GpuGroup;
use crate::backend::collective::{Collective, Scalar};
use crate::backend::cuda::commands::{CALL_WORDS, CALL_WORDS_WITH_SPANS, MAX_GROUP_RANKS};
use crate::schedule::Layout;
use crate::schedule::cost_model::{GpuAlgorithm, GpuSchedule, choose_gpu_schedule};
use crate::types::{CollectiveKind, Descriptor, ElementType, Operator};

/// A buffer, by the GPU's address.
#[derive(Clone, Copy)]
pub struct Region {
    pub address: u64,
    pub len: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelCall {
    send: u64,
    recv: u64,
    send_len: u64,
    recv_len: u64,
    block_len: u64,
    scalar: u64,
    hash_inputs: [u64; 2],
    descriptor: [u64; 3],
    tile_len: u32,
    channels: u8,
    algorithm: u8,
    operator: u8,
    format: u8,
    element_len: u8,
    targets: u8,
    sources: u8,
    result_targets: u8,
    root: u8,
    splits_send: bool,
    splits_recv: bool,
    has_spans: bool,
    exchanges_counts: bool,
    has_scalar_address: bool,
    keeps_f32: bool,
    padding: [u8; 5],
    /// Each span is an offset and a length.
    send_spans: [[u64; 2]; MAX_GROUP_RANKS],
    recv_spans: [[u64; 2]; MAX_GROUP_RANKS],
}

const _: () = assert!(size_of::<KernelCall>() == 8 * CALL_WORDS_WITH_SPANS);

/// Returns the number of the kernel's `Operator`.
fn operator_code(operator: Operator) -> u8 {
    match operator {
        Operator::Sum => 1,
        Operator::Average => 2,
        Operator::PreMulSum => 3,
        Operator::Product => 4,
        Operator::Min => 5,
        Operator::Max => 6,
        Operator::BitAnd => 7,
        Operator::BitOr => 8,
        Operator::BitXor => 9,
        Operator::Bf16Sum | Operator::Int8Sum => unreachable!("compressed sums are staged"),
    }
}

/// Returns the number of the kernel's `Format`. A complex number is reduced as two floats.
fn format_code(element: ElementType) -> u8 {
    use ElementType::*;
    match element {
        F32 | Complex64 => 0,
        F16 => 1,
        Bf16 => 2,
        F8E4M3Fn => 3,
        F8E5M2 => 4,
        F64 | Complex128 => 5,
        I8 | I16 | I32 | I64 => 6,
        _ => 7,
    }
}

impl KernelCall {
    /// Encodes a call that [`GpuGroup::carries_collective`] accepts.
    pub fn of(call: &Collective, group: GpuGroup, buffers: &BufferMap) -> Self {
        let send = Region { address: buffers.gpu_address(call.send), len: call.send.len() };
        let recv = Region { address: buffers.gpu_address(*call.recv), len: call.recv.len() };
        let mut encoded = Self::new(&call.descriptor, send, recv, group);
        if let Some(layout) = call.layout {
            encoded.set_spans(call.descriptor.kind, layout, group);
        }
        encoded.set_scalar(call.scalar, buffers);
        encoded
    }

    /// Encodes a call with fixed counts. A buffer may be short, and its last blocks are then cut off.
    pub fn new(call: &Descriptor, send: Region, recv: Region, group: GpuGroup) -> Self {
        Self::with_schedule(call, choose_gpu_schedule(call, group.size, group.max_channels), send, recv, group)
    }

    pub fn with_schedule(
        call: &Descriptor,
        schedule: GpuSchedule,
        send: Region,
        recv: Region,
        group: GpuGroup,
    ) -> Self {
        let mut encoded = Self {
            send: send.address,
            recv: recv.address,
            send_len: send.len as u64,
            recv_len: recv.len as u64,
            block_len: schedule.block_bytes as u64,
            hash_inputs: call.hash_inputs(),
            descriptor: [call.packed(), call.count as u64, call.layout_hash],
            tile_len: schedule.tile_bytes as u32,
            channels: schedule.channels as u8,
            algorithm: schedule.algorithm as u8,
            operator: call.operator.map_or(0, operator_code),
            format: format_code(call.element),
            element_len: (call.element.bytes() / call.element.parts()) as u8,
            root: call.root as u8,
            ..Self::default()
        };
        encoded.set_pattern(call.kind, schedule.algorithm, group);
        encoded
    }

    /// Says to whom the rank sends, from whom it gets, and which buffers have a block for each rank.
    fn set_pattern(&mut self, kind: CollectiveKind, algorithm: GpuAlgorithm, group: GpuGroup) {
        use CollectiveKind::*;
        let everyone = u8::MAX >> (MAX_GROUP_RANKS - group.size);
        let root = 1 << self.root;
        let everyone_at_root = if group.member == usize::from(self.root) { everyone } else { 0 };
        (self.targets, self.sources) = match kind {
            Broadcast | Scatter => (everyone_at_root, root),
            Reduce if algorithm == GpuAlgorithm::TwoShot => (everyone, everyone),
            Reduce | Gather => (root, everyone_at_root),
            _ => (everyone, everyone),
        };
        self.result_targets = match kind {
            Reduce => root,
            Broadcast => everyone & !root,
            _ => everyone,
        };
        let has_two_shots = algorithm == GpuAlgorithm::TwoShot;
        self.splits_send = has_two_shots || matches!(kind, Scatter | ReduceScatter | AlltoAll);
        self.splits_recv = has_two_shots || matches!(kind, Gather | AllGather | AlltoAll);
    }

    fn set_spans(&mut self, kind: CollectiveKind, layout: &Layout, group: GpuGroup) {
        self.has_spans = true;
        for member in 0..group.size {
            // An AllGatherv sends the same block to everyone.
            let send = layout.send[if kind == CollectiveKind::AllGatherv { group.member } else { member }];
            let recv = layout.recv[member];
            self.send_spans[member] = [send.offset as u64, send.len as u64];
            self.recv_spans[member] = [recv.offset as u64, recv.len as u64];
        }
        if kind == CollectiveKind::AlltoAllv {
            self.exchanges_counts = true;
            self.block_len = layout.send.iter().map(|span| span.len as u64).max().unwrap_or(0);
        }
    }

    /// A scalar that the GPU cannot reach is read here, so the call must be due.
    pub fn set_scalar(&mut self, scalar: Option<Scalar>, buffers: &BufferMap) {
        match scalar {
            Some(Scalar::At(element)) if buffers.is_reachable(element) => {
                self.has_scalar_address = true;
                self.scalar = buffers.gpu_address(element);
            }
            Some(scalar) => self.scalar = scalar.bits(),
            None => {}
        }
    }

    /// Makes the kernel leave a narrow float's result in f32. The output must be aligned, and have room for whole vectors.
    pub fn keep_f32(&mut self) {
        self.keeps_f32 = true;
    }

    pub fn channels(&self) -> usize {
        self.channels.into()
    }

    pub fn words(&self) -> &[u64] {
        let len = if self.has_spans { CALL_WORDS_WITH_SPANS } else { CALL_WORDS };
        // SAFETY: the struct is aligned for words, has no implicit padding, and is at least this long.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), len) }
    }
}
