//! The entry points for streams and events.

use super::entry::{exports, store};
use crate::device::Device;
use crate::graph::Action;
use crate::handle::{Handle, new_handle};
use crate::job::{Completion, Work};
use crate::status::*;
use crate::streams::{Event, Recorded, Stream, Streams, check_allowed_by_captures, synchronize, tail_of};

/// With this flag, a record or a wait in a capture becomes a node that reaches outside the graph.
const EXTERNAL: u32 = 1;

exports! {
    fn cuStreamCreate(stream: *mut Handle, flags: u32) {
        let device = Device::current()?;
        let key = new_handle();
        Streams::lock().streams.insert(key, Stream { is_blocking: flags == 0, ..Stream::blocking(device) });
        store(stream, key)
    }

    fn cuStreamGetCtx(stream: Handle, context: *mut Handle) {
        let mut streams = Streams::lock();
        let stream = streams.find(stream)?;
        require(stream.green_multiprocessors.is_none(), NOT_SUPPORTED)?;
        store(context, stream.device.context())
    }

    fn cuStreamSynchronize(stream: Handle) {
        check_allowed_by_captures()?;
        synchronize(stream)
    }

    fn cuStreamQuery(stream: Handle) {
        check_allowed_by_captures()?;
        require(tail_of(stream)?.iter().all(Completion::is_done), NOT_READY)
    }

    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) {
        let mut streams = Streams::lock();
        let key = streams.resolve(stream)?;
        streams.event(event)?;
        if flags == EXTERNAL {
            streams.add_node(key, Action::WaitForEvent(event))
        } else {
            streams.wait_for_event(key, event)
        }
    }

    fn cuEventCreate(event: *mut Handle, _flags: u32) {
        let device = Device::current()?;
        let handle = new_handle();
        Streams::lock().events.insert(handle, Event { device, recorded: Recorded::Never });
        store(event, handle)
    }

    fn cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32) {
        let device = Device::current()?;
        let key = Streams::lock().resolve(stream)?;
        require(Streams::lock().event(event)?.device.ordinal == device.ordinal, INVALID_HANDLE)?;
        if flags == EXTERNAL {
            return Streams::lock().add_node(key, Action::RecordEvent(event));
        }
        let captured_tail = Streams::lock().stream(key).captured_tail.clone();
        let recorded = match captured_tail {
            Some(tail) => Recorded::InCapture(tail),
            None => {
                let _submission = device.lock_for_submission()?;
                Recorded::Job(Streams::lock().submit(key, Work::Nothing))
            }
        };
        Streams::lock().event(event)?.recorded = recorded;
        Ok(())
    }

    fn cuEventQuery(event: Handle) {
        check_allowed_by_captures()?;
        let Event { device, recorded } = Streams::lock().event(event)?.clone();
        let outcome = match recorded {
            Recorded::Never => Ok(()),
            Recorded::Job(completion) => require(completion.is_done(), NOT_READY),
            Recorded::InCapture(_) => Err(CAPTURED_EVENT),
        };
        // A fault also ends jobs, so it is checked after the completion.
        device.check_fault()?;
        outcome
    }
}
