//! Asks the cost model for each call's schedule, remembers the last answer, and logs the choices.

use crate::config::LogLevel;
use crate::log;
use crate::schedule::cost_model::{LinkParameters, choose_link_schedule};
use crate::schedule::links::{LinkAlgorithm, LinkSchedule, RankCall};
use crate::types::{Descriptor, FastMap};

#[derive(Default)]
pub(super) struct Scheduler {
    /// Programs repeat their calls, and the estimates take a good part of a small call's own time.
    last_choice: Option<(Descriptor, LinkParameters, LinkSchedule)>,
    /// The algorithm that was last logged for calls of one kind, type and operator, and one power of two in size.
    logged: FastMap<(u64, u32), LinkAlgorithm>,
}

impl Scheduler {
    #[inline]
    pub fn choose(&mut self, call: &RankCall, parameters: LinkParameters) -> LinkSchedule {
        // A step on a rail must not be taken for a call of all ranks. It is large, so its estimates cost little.
        if call.has_partial_input {
            return choose_link_schedule(call, parameters);
        }
        if let Some((descriptor, old_parameters, schedule)) = &self.last_choice
            && descriptor == call.descriptor
            && *old_parameters == parameters
            && call.layout.is_none()
        {
            return *schedule;
        }
        let schedule = choose_link_schedule(call, parameters);
        self.last_choice = Some((*call.descriptor, parameters, schedule));
        if log::is_on(LogLevel::Info) {
            self.log_if_new(call, parameters, &schedule);
        }
        schedule
    }

    #[cold]
    fn log_if_new(&mut self, call: &RankCall, parameters: LinkParameters, schedule: &LinkSchedule) {
        let descriptor = call.descriptor;
        let class = (Descriptor { root: 0, ..*descriptor }.packed(), descriptor.bytes().leading_zeros());
        if self.logged.insert(class, schedule.algorithm) == Some(schedule.algorithm) {
            return;
        }
        log::info(format_args!(
            "rank {} runs {descriptor} with the algorithm \"{}\" in {} stripe(s), for {} hosts with {parameters}",
            call.rank,
            schedule.algorithm,
            schedule.stripes,
            call.topology.hosts().groups(),
        ));
    }
}
