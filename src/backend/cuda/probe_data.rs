//! The calls of one round of the probe, and the check of what they have brought.
//!
//! A round has a small all-to-all in lines, a large one whose tiles reuse each buffer several times, and a send and a
//! receive. Every word depends on the round, the two ranks and its place, so one that is lost, stale or misplaced shows.

use super::commands::StagingArea;
use super::work::{DirectWork, Direction, GpuGroup, KernelCall, KernelTransfer, Region};
use crate::schedule::cost_model::{GpuAlgorithm, GpuSchedule, choose_gpu_schedule};
use crate::sys::ViewMut;
use crate::types::{CollectiveKind, Descriptor, ElementType, mix};

/// The buffers of a round lie in the staging slots, this far apart. Before the first is the vote.
const BUFFER_STRIDE: usize = 1 << 20;
const TESTED_CHANNELS: usize = 2;
const STEPS_PER_CHANNEL: usize = 8;
/// The first rounds are short, so that a GPU that many processes share gets through them in time.
const SHORT_ROUNDS: usize = 4;

#[derive(Clone, Copy)]
enum Test {
    Lines,
    Tiles,
    Message,
}

#[derive(Clone, Copy)]
pub struct Round<'a> {
    pub number: usize,
    pub group: GpuGroup,
    pub area: &'a StagingArea,
}

fn all_to_all(bytes: usize) -> Descriptor {
    Descriptor::new(CollectiveKind::AlltoAll, ElementType::U8, bytes)
}

impl Round<'_> {
    /// Fills the inputs, and returns the work for the kernel.
    pub fn prepare(self) -> DirectWork {
        let own = self.group.member;
        let mut work = DirectWork::default();
        for test in [Test::Lines, Test::Tiles] {
            for peer in 0..self.group.size {
                self.fill(test, self.block(test, false, peer), own, peer);
            }
            let schedule = self.schedule(test);
            let region = |is_output| Region {
                address: self.address(test, is_output),
                len: self.group.size * schedule.block_bytes,
            };
            let call = all_to_all(schedule.block_bytes);
            work.add_call(&KernelCall::with_schedule(&call, schedule, region(false), region(true), self.group));
        }

        let (receiver, sender) = self.neighbours();
        let message = self.block(Test::Message, false, 0);
        self.fill(Test::Message, message, own, receiver);
        let len = message.len();
        let from = self.address(Test::Message, false);
        let to = self.address(Test::Message, true);
        let send = KernelTransfer { direction: Direction { member: receiver, is_send: true }, to: 0, from, len };
        let receive = KernelTransfer { direction: Direction { member: sender, is_send: false }, to, from: 0, len };
        work.add_transfer(send, self.group);
        work.add_transfer(receive, self.group);
        work
    }

    /// Returns a rank whose data has arrived wrong, once the kernel has ended.
    pub fn first_wrong_sender(self) -> Option<usize> {
        let is_wrong = |test, index, sender| {
            let block = self.block(test, true, index);
            (0..block.len() / 8).any(|word| block.word(word) != self.word(test, sender, self.group.member, word))
        };
        let (_, message_sender) = self.neighbours();
        let has_sent_wrong = |&sender: &usize| {
            is_wrong(Test::Lines, sender, sender)
                || is_wrong(Test::Tiles, sender, sender)
                || (sender == message_sender && is_wrong(Test::Message, 0, sender))
        };
        (0..self.group.size).find(has_sent_wrong).map(|member| self.group.rank_of(member))
    }

    /// Returns the member that gets this rank's message, and the one that sends it its own. They change with the round.
    fn neighbours(self) -> (usize, usize) {
        let GpuGroup { member, size, .. } = self.group;
        let distance = 1 + self.number / 2 % (size - 1);
        ((member + distance) % size, (member + size - distance) % size)
    }

    fn schedule(self, test: Test) -> GpuSchedule {
        let channels = self.group.max_channels.min(TESTED_CHANNELS);
        let (algorithm, tile_bytes, steps) = match test {
            Test::Tiles if self.number < SHORT_ROUNDS => (GpuAlgorithm::OneShot, 1 << 10, STEPS_PER_CHANNEL),
            Test::Tiles => (GpuAlgorithm::OneShot, 8 << 10, STEPS_PER_CHANNEL),
            _ => (GpuAlgorithm::LowLatency, choose_gpu_schedule(&all_to_all(1), self.group.size, 1).tile_bytes, 1),
        };
        GpuSchedule { algorithm, block_bytes: channels * steps * tile_bytes, tile_bytes, channels }
    }

    fn block(&self, test: Test, is_output: bool, index: usize) -> ViewMut<'_> {
        let len = match test {
            // Messages take turns in lines and in a tile.
            Test::Message if self.number.is_multiple_of(2) => 1 << 10,
            Test::Message => 24 << 10,
            _ => self.schedule(test).block_bytes,
        };
        let buffer = 1 + 2 * test as usize + usize::from(is_output);
        self.area.slots().slice(buffer * BUFFER_STRIDE + index * len, len)
    }

    fn address(self, test: Test, is_output: bool) -> u64 {
        self.area.to_device_address(self.block(test, is_output, 0).address())
    }

    fn word(self, test: Test, sender: usize, receiver: usize, index: usize) -> u64 {
        [self.number, test as usize, sender, receiver, index].into_iter().fold(0, |hash, part| mix(hash, part as u64))
    }

    fn fill(self, test: Test, block: ViewMut, sender: usize, receiver: usize) {
        for index in 0..block.len() / 8 {
            block.set_word(index, self.word(test, sender, receiver, index));
        }
    }
}
