//! Lists one rank's rounds, as if every packet left and arrived at once.

use crate::schedule::links::{LinkSchedule, Op, Pipeline, RankCall};

/// Calls `visit` with the number and the ops of every round of every stripe, in the order in which they start.
pub fn for_each_round(call: &RankCall, schedule: &LinkSchedule, mut visit: impl FnMut(usize, &[Op])) {
    let mut pipeline = Pipeline::default();
    pipeline.reset(schedule);
    while let Some(slot) = pipeline.start_round(call, schedule) {
        let ops = pipeline.ops_of_round(slot).to_vec();
        visit(pipeline.round(slot), &ops);
        for op in ops {
            match op {
                Op::Send { .. } => pipeline.note_sent(slot),
                Op::Recv { .. } => pipeline.note_received(slot),
                Op::Before(_) | Op::After(_) => {}
            }
        }
        pipeline.finish_round(slot);
    }
    assert!(pipeline.is_finished());
}
