//! `GXCL_TRACE`: a rank's file, and the records of its collectives.
#![allow(unsafe_code)]

use super::core::Core;
use super::request::Request;
use super::task::Task;
use crate::config::TracePlace;
use crate::engine::{Collective, Exchange};
use crate::error::{OrSystem, Result};
use crate::log;
use crate::sys::{View, lock};
use crate::trace::{Label, Side, Tensor, Writer};
use crate::types::{Descriptor, ElementType, Kind, Progress};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// An extent is an i32, so a longer block takes several records.
const PIECE_BYTES: usize = 1 << 30;

pub struct Recorder {
    writer: Mutex<Writer>,
    place: TracePlace,
    children: AtomicU64,
    calls: AtomicU64,
    has_failed: AtomicBool,
    rank: usize,
    ranks: usize,
}

/// Part of a buffer, with its peer and its number in a payload.
type Block<'a> = (Option<usize>, Option<usize>, View<'a>);

/// A call whose inputs have been recorded.
pub struct Begun {
    descriptor: Descriptor,
    number: u64,
    /// The ids of their records, with their peers.
    inputs: Vec<(Option<usize>, u64)>,
    outputs: Vec<Block<'static>>,
}

impl Recorder {
    pub fn open(place: TracePlace, id: [u8; 16], rank: usize, ranks: usize) -> Result<Self> {
        let (folder, usual) = (place.folder, place.stem.unwrap_or_else(|| format!("rank{rank}")));
        std::fs::create_dir_all(&folder).or_system(format_args!("create {}, for GXCL_TRACE", folder.display()))?;
        let (mut stem, mut copies) = (usual.clone(), 1);
        let mut writer = loop {
            match Writer::create(&folder.join(format!("{stem}.mtrc"))).map_err(|it| it.within("GXCL_TRACE"))? {
                Some(writer) => break writer,
                None => (stem, copies) = (format!("{usual}.{}", copies + 1), copies + 1),
            }
        };
        if copies > 1 {
            log::alert(format_args!("{} has a {usual}.mtrc already, so this trace is {stem}.mtrc", folder.display()));
        }
        let name = &format!("id={:032x} rank={rank} ranks={ranks}", u128::from_be_bytes(id));
        writer.write(&Tensor {
            operation: Label::OPENING,
            name,
            element: ElementType::U8,
            shape: &[0],
            inputs: &[],
            data: &[],
        })?;
        let (place, (children, calls, has_failed)) = (TracePlace { folder, stem: Some(stem) }, Default::default());
        Ok(Self { writer: Mutex::new(writer), place, children, calls, has_failed, rank, ranks })
    }

    /// It is named after this rank's file, so that it is the same in every run.
    pub fn place_of_child(&self) -> TracePlace {
        let number = self.children.fetch_add(1, Relaxed) + 1;
        TracePlace { stem: self.place.stem.as_ref().map(|stem| format!("{stem}-{number}")), ..self.place.clone() }
    }

    pub fn write(&self, tensor: &Tensor) -> Result<u64> {
        lock(&self.writer).write(tensor)
    }

    /// Returns the ids of the block's records. A full disk ends the trace, and not the job.
    fn write_block(&self, call: &Begun, side: Side, (peer, part, block): Block, inputs: &[u64]) -> Vec<u64> {
        let Descriptor { kind, element, operator, root, .. } = call.descriptor;
        let (operation, root) = (&format!("{kind:?}"), kind.has_root().then_some(root as usize));
        let write_piece = |piece| {
            let name = &Label { call: call.number, side, operator, root, peer, part, piece }.to_string();
            let bytes = block.clip(piece * PIECE_BYTES, PIECE_BYTES);
            // SAFETY: the call owns its buffers, and nothing writes them before it begins or after it is complete.
            let data = unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) };
            let written =
                self.write(&Tensor { operation, name, element, shape: &[data.len() / element.bytes()], inputs, data });
            let report = |failure| {
                if !self.has_failed.swap(true, Relaxed) {
                    log::alert(format_args!("on rank {}: the trace ends here: {failure}", self.rank));
                }
            };
            written.map_err(report).ok()
        };
        (0..block.len().div_ceil(PIECE_BYTES).max(1)).filter_map(write_piece).collect()
    }

    fn begin<'a>(&self, descriptor: Descriptor, inputs: impl Iterator<Item = Block<'a>>) -> Begun {
        let number = self.calls.fetch_add(1, Relaxed);
        let mut call = Begun { descriptor, number, inputs: Vec::new(), outputs: Vec::new() };
        for block in inputs {
            let ids = self.write_block(&call, Side::Input, block, &[]);
            call.inputs.extend(ids.into_iter().map(|id| (block.0, id)));
        }
        call
    }

    /// Before the call runs, since it may be in place. A barrier has nothing to record.
    #[cold]
    pub fn begin_collective(&self, call: &Collective) -> Option<Begun> {
        let Descriptor { kind, element, root, .. } = call.descriptor;
        let even = match kind {
            Kind::Barrier => return None,
            Kind::AllGatherv => Kind::AllGather,
            Kind::ReduceScatterv => Kind::ReduceScatter,
            Kind::AlltoAllv => Kind::AlltoAll,
            other => other,
        };
        // With a block for each rank, or for none, the count is that of the peers.
        let (sent, received) = Request::blocks(even, 2, self.rank == root as usize);
        let peers = |blocks| (0..[0, 1, self.ranks][blocks]).map(move |peer| (blocks == 2).then_some(peer));
        let inputs = peers(sent).map(|peer| (peer, None, peer.map_or(call.send, |peer| call.send_block(peer))));
        let mut begun = self.begin(call.descriptor, inputs);
        if let Some(bits) = call.scalar.map(|scalar| scalar.bits().to_le_bytes()) {
            let ids =
                self.write_block(&begun, Side::Scalar, (None, None, View::of(&bits).clip(0, element.bytes())), &[]);
            begun.inputs.extend(ids.into_iter().map(|id| (None, id)));
        }
        for peer in peers(received) {
            let block = peer.map_or(call.recv, |peer| call.recv_block(peer));
            // SAFETY: the buffer is valid until the call is complete, and the view is used no later.
            begun.outputs.push((peer, None, unsafe { View::from_raw(block.as_ptr(), block.len()) }));
        }
        Some(begun)
    }

    #[cold]
    pub fn finish(&self, call: &Begun) {
        for &block in &call.outputs {
            let inputs =
                call.inputs.iter().filter(|input| input.0.is_none() || block.0.is_none() || input.0 == block.0);
            let inputs: Vec<_> = inputs.map(|input| input.1).take(crate::types::MAX_RANKS).collect();
            self.write_block(call, Side::Output, block, &inputs);
        }
    }

    /// At its end, so that the records of its body come before it in every run.
    #[cold]
    pub fn record_exchange(&self, exchange: &Exchange) {
        let descriptor = exchange.descriptor;
        let peer = |peer| (descriptor.kind == Kind::Exchange).then_some(peer);
        let mut call =
            self.begin(descriptor, exchange.sent_parts().map(|(to, part, data)| (peer(to), Some(part), data)));
        // What arrives is not made from what this rank sent.
        call.inputs.clear();
        call.outputs.extend(exchange.received_parts().map(|(from, part, data)| (Some(from), Some(part), data)));
        self.finish(&call);
    }
}

impl Core {
    /// [`Self::advance`], which completes at most one task.
    #[cold]
    pub(super) fn advance_on_record(&mut self) -> Result<Progress> {
        let (control, queued) = (self.control.clone(), self.tasks.len());
        let Some(recorder) = control.recorder.get().filter(|_| control.gpu.is_none() && !self.is_in_init()) else {
            return self.advance();
        };
        control.check()?;
        if let (Some(call), None) = (self.tasks.front().and_then(Task::collective), &self.recorded) {
            self.recorded = recorder.begin_collective(&call);
        }
        let progress = self.advance()?;
        self.recorded.take_if(|_| self.tasks.len() < queued).inspect(|call| recorder.finish(call));
        Ok(progress)
    }
}
