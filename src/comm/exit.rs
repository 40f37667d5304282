//! A process that exits without destroying its communicators must not lose what its completed calls have sent.
#![allow(unsafe_code)]

use super::registry::Handle;
use super::seated::Seated;
use crate::error::error;
use crate::transport::shm::Departure;

/// Destructors run after the program's exit handlers, which may still use communicators.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = deliver;

extern "C" fn deliver() {
    let _ = std::panic::catch_unwind(|| {
        for mut core in Handle::all().filter_map(|handle| handle.enter().ok()) {
            core.relay.iter_mut().for_each(|relay| relay.part(None));
            if core.relay.is_some() || core.control.fabric().is_some_and(|fabric| fabric.network.is_some()) {
                let (control, exiting) = (core.control.clone(), error!(InvalidUsage, "the process is exiting"));
                core.with_seated(|seated| {
                    seated.depart(&Departure::Died);
                    seated.close();
                    control.interrupt(exiting.clone());
                });
                core.fail(exiting);
                // For a device communicator whose thread was in a batch.
                core.with_seated(Seated::close);
            }
        }
    });
}
