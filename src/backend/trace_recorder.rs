//! `GXCL_TRACE`: a rank's trace file, and the records of its collectives.
#![allow(unsafe_code)]

use super::collective::{BlockCounts, Collective};
use super::exchange::Exchange;
use crate::config::TraceDestination;
use crate::error::{OrSystem, Result};
use crate::log;
use crate::sys::{View, lock};
use crate::trace::{Label, Side, Tensor, Writer};
use crate::types::{CollectiveKind, Descriptor, ElementType, MAX_RANKS};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// An extent is an `i32`, so a longer block takes several records.
const PIECE_BYTES: usize = 1 << 30;

pub struct TraceRecorder {
    writer: Mutex<Writer>,
    destination: TraceDestination,
    /// The count of communicators that have been made from this one.
    children: AtomicU64,
    /// The count of calls that have been recorded.
    calls: AtomicU64,
    has_failed: AtomicBool,
    rank: usize,
    ranks: usize,
}

/// The data of one record.
#[derive(Clone, Copy)]
struct Block<'a> {
    /// The peer that it goes to or comes from, in a buffer that has a block for each.
    peer: Option<usize>,
    /// Its number within an exchange's payload.
    part: Option<usize>,
    data: View<'a>,
}

/// A call whose inputs are in the trace.
pub struct RecordedInputs {
    descriptor: Descriptor,
    call_number: u64,
    records: Vec<InputRecord>,
}

struct InputRecord {
    id: u64,
    peer: Option<usize>,
}

impl TraceRecorder {
    pub fn open(destination: TraceDestination, id: [u8; 16], rank: usize, ranks: usize) -> Result<Self> {
        let folder = destination.folder;
        std::fs::create_dir_all(&folder).or_system(format_args!("create {}, for GXCL_TRACE", folder.display()))?;
        let (mut writer, stem) =
            create_unused_file(&folder, &destination.stem.unwrap_or_else(|| format!("rank{rank}")))?;
        writer.write(&Tensor {
            operation: Label::OPENING,
            name: &format!("id={:032x} rank={rank} ranks={ranks}", u128::from_be_bytes(id)),
            element: ElementType::U8,
            shape: &[0],
            inputs: &[],
            data: &[],
        })?;
        Ok(Self {
            writer: Mutex::new(writer),
            destination: TraceDestination { folder, stem: Some(stem) },
            children: AtomicU64::new(0),
            calls: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
            rank,
            ranks,
        })
    }

    /// A child's file is named after this rank's, so that the name is the same in every run.
    pub fn destination_of_child(&self) -> TraceDestination {
        let number = self.children.fetch_add(1, Relaxed) + 1;
        TraceDestination {
            stem: self.destination.stem.as_ref().map(|stem| format!("{stem}-{number}")),
            ..self.destination.clone()
        }
    }

    /// Returns the id of the record.
    pub fn write(&self, tensor: &Tensor) -> Result<u64> {
        lock(&self.writer).write(tensor)
    }

    /// Must come before the call runs, since it may be in place. A barrier has nothing to record.
    #[cold]
    pub(super) fn record_inputs(&self, call: &Collective) -> Option<RecordedInputs> {
        if call.descriptor.kind == CollectiveKind::Barrier {
            return None;
        }
        let mut inputs = self.start_call(call.descriptor);
        for peer in self.peers_of_blocks(self.block_counts(call).send) {
            let data = peer.map_or(call.send, |peer| call.send_block(peer));
            self.record_input(&mut inputs, Side::Input, Block { peer, part: None, data });
        }
        if let Some(scalar) = call.scalar {
            let bits = scalar.bits().to_le_bytes();
            let data = View::of(&bits).clip(0, call.descriptor.element.bytes());
            self.record_input(&mut inputs, Side::Scalar, Block { peer: None, part: None, data });
        }
        Some(inputs)
    }

    #[cold]
    pub(super) fn record_outputs(&self, inputs: &RecordedInputs, call: &Collective) {
        for peer in self.peers_of_blocks(self.block_counts(call).recv) {
            let data = *peer.map_or(call.recv, |peer| call.recv_block(peer));
            let feeds_block = |input: &&InputRecord| input.peer.is_none() || peer.is_none() || input.peer == peer;
            let sources: Vec<_> = inputs.records.iter().filter(feeds_block).map(|it| it.id).take(MAX_RANKS).collect();
            self.write_block(inputs, Side::Output, Block { peer, part: None, data }, &sources);
        }
    }

    /// An exchange is recorded at its end, so that the records of its body come before it in every run.
    #[cold]
    pub(super) fn record_exchange(&self, exchange: &Exchange) {
        let call = self.start_call(exchange.descriptor);
        let names_receivers = exchange.descriptor.kind == CollectiveKind::Exchange;
        for (to, part, data) in exchange.sent_parts() {
            let block = Block { peer: names_receivers.then_some(to), part: Some(part), data };
            self.write_block(&call, Side::Input, block, &[]);
        }
        // What arrives is not made from what this rank sent, so these records name no inputs.
        for (from, part, data) in exchange.received_parts() {
            self.write_block(&call, Side::Output, Block { peer: Some(from), part: Some(part), data }, &[]);
        }
    }

    fn start_call(&self, descriptor: Descriptor) -> RecordedInputs {
        RecordedInputs { descriptor, call_number: self.calls.fetch_add(1, Relaxed), records: Vec::new() }
    }

    /// The counts for two ranks, so that a block for each rank is told from a single block even where there is one rank.
    fn block_counts(&self, call: &Collective) -> BlockCounts {
        BlockCounts::of(call.descriptor.kind, 2, self.rank == call.descriptor.root as usize)
    }

    /// The peer of each block in a buffer, given its count from [`Self::block_counts`].
    fn peers_of_blocks(&self, count: usize) -> Vec<Option<usize>> {
        match count {
            0 => Vec::new(),
            1 => vec![None],
            _ => (0..self.ranks).map(Some).collect(),
        }
    }

    fn record_input(&self, inputs: &mut RecordedInputs, side: Side, block: Block) {
        for id in self.write_block(inputs, side, block, &[]) {
            inputs.records.push(InputRecord { id, peer: block.peer });
        }
    }

    /// Returns the ids of the block's records. A full disk ends the trace, and not the job.
    fn write_block(&self, call: &RecordedInputs, side: Side, block: Block, inputs: &[u64]) -> Vec<u64> {
        let Descriptor { kind, element, operator, root, .. } = call.descriptor;
        let operation = &format!("{kind:?}");
        let root = kind.has_root().then_some(root as usize);
        let mut ids = Vec::new();
        for piece in 0..block.data.len().div_ceil(PIECE_BYTES).max(1) {
            let label =
                Label { call: call.call_number, side, operator, root, peer: block.peer, part: block.part, piece };
            let bytes = block.data.clip(piece * PIECE_BYTES, PIECE_BYTES);
            // SAFETY: the call owns its buffers, and nothing writes them before it starts or after it has finished.
            let data = unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) };
            let shape = &[data.len() / element.bytes()];
            match self.write(&Tensor { operation, name: &label.to_string(), element, shape, inputs, data }) {
                Ok(id) => ids.push(id),
                Err(failure) => {
                    let has_failed_before = self.has_failed.swap(true, Relaxed);
                    if !has_failed_before {
                        log::alert(format_args!("on rank {}: the trace ends here: {failure}", self.rank));
                    }
                }
            }
        }
        ids
    }
}

/// Creates `stem.mtrc`, or `stem.2.mtrc` and so on if that exists. Returns the stem that it has used.
fn create_unused_file(folder: &Path, wanted_stem: &str) -> Result<(Writer, String)> {
    let mut stem = wanted_stem.to_owned();
    let mut copies = 1;
    loop {
        let created = Writer::create(&folder.join(format!("{stem}.mtrc")));
        if let Some(writer) = created.map_err(|error| error.with_context("GXCL_TRACE"))? {
            if copies > 1 {
                let folder = folder.display();
                log::alert(format_args!("{folder} has a {wanted_stem}.mtrc already, so this trace is {stem}.mtrc"));
            }
            return Ok((writer, stem));
        }
        copies += 1;
        stem = format!("{wanted_stem}.{copies}");
    }
}
