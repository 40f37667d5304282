//! Matching sends with receives takes time in proportion to the number of calls, in every pattern.
//!
//! Each message is its own index, so a wrong match shows. Each rank has a limit on its CPU time, which other load on the
//! machine hardly uses up. The limit is generous, so it catches a search through all waiting calls for each match most
//! surely in the tests with more than 100,000 messages.

use crate::support::request::{Request, wait_all};
use crate::support::*;

/// A rank may use this much CPU time for each call.
const CPU_MICROSECONDS_PER_CALL: usize = 100;

/// The messages of one test. Rank 0 sends message i, and rank 1 receives it into `received[i]`.
struct Messages {
    comm: Comm,
    sent: Vec<[u8; 8]>,
    received: Vec<[u8; 8]>,
}

impl Messages {
    fn new(comm: Comm, count: usize) -> Self {
        Self { comm, sent: (0..count).map(usize::to_le_bytes).collect(), received: vec![[0xff; 8]; count] }
    }

    fn indices(&self) -> std::ops::Range<usize> {
        0..self.sent.len()
    }

    fn send(&self, index: usize, to: usize, tag: usize) {
        ok(self.comm.send(&self.sent[index], to, tag as u64));
    }

    fn recv(&mut self, index: usize, from: usize, tag: usize) {
        ok(self.comm.recv(&mut self.received[index], from, tag as u64));
    }

    fn recv_any(&mut self, index: usize, tag: usize) {
        let buffer = self.received[index].as_mut_ptr().cast();
        let comm = self.comm.raw;
        ok(unsafe { gxclRecvTagged(buffer, 8, U8, GXCL_ANY_SOURCE, tag as u64, null_mut(), comm, null_mut()) });
    }

    /// Sends all messages to rank 1 in one group.
    fn send_in_one_group(&self, tag_of: fn(usize) -> usize) {
        ok(group(|| {
            for index in self.indices() {
                self.send(index, 1, tag_of(index));
            }
        }));
    }

    #[track_caller]
    fn assert_received(&self) {
        let first_wrong = self.indices().find(|&index| self.received[index] != self.sent[index]);
        assert_eq!(first_wrong, None);
    }
}

fn one_tag(_index: usize) -> usize {
    0
}

fn own_tag(index: usize) -> usize {
    index
}

/// These tags differ only in their upper half, which a weak hash ignores.
fn own_tag_in_the_upper_bits(index: usize) -> usize {
    index << 32
}

fn grouped_sends_received_one_by_one(messages: &mut Messages) {
    if messages.comm.rank == 0 {
        return messages.send_in_one_group(one_tag);
    }
    for index in messages.indices() {
        messages.recv(index, 0, 0);
    }
    messages.assert_received();
}

fn grouped_sends_received_one_by_one_in_reverse(messages: &mut Messages) {
    if messages.comm.rank == 0 {
        return messages.send_in_one_group(own_tag);
    }
    for index in messages.indices().rev() {
        messages.recv(index, 0, own_tag(index));
    }
    messages.assert_received();
}

fn grouped_sends_received_in_a_group_in_reverse(messages: &mut Messages) {
    if messages.comm.rank == 0 {
        return messages.send_in_one_group(own_tag_in_the_upper_bits);
    }
    ok(group(|| {
        for index in messages.indices().rev() {
            messages.recv(index, 0, own_tag_in_the_upper_bits(index));
        }
    }));
    messages.assert_received();
}

fn grouped_receives_sent_one_by_one_in_reverse(messages: &mut Messages) {
    if messages.comm.rank == 0 {
        for index in messages.indices().rev() {
            messages.send(index, 1, own_tag(index));
        }
        return;
    }
    ok(group(|| {
        for index in messages.indices() {
            messages.recv(index, 0, own_tag(index));
        }
    }));
    messages.assert_received();
}

fn receives_from_any_source_one_by_one_in_reverse(messages: &mut Messages) {
    if messages.comm.rank == 0 {
        return messages.send_in_one_group(own_tag);
    }
    for index in messages.indices().rev() {
        messages.recv_any(index, own_tag(index));
    }
    messages.assert_received();
}

/// Receives with and without a source alternate on one tag, and must still match in the order of their issue.
fn grouped_receives_from_any_source_among_others(messages: &mut Messages) {
    if messages.comm.rank == 0 {
        return messages.send_in_one_group(one_tag);
    }
    ok(group(|| {
        for index in messages.indices() {
            if index % 3 == 0 {
                messages.recv(index, 0, 0);
            } else {
                messages.recv_any(index, 0);
            }
        }
    }));
    messages.assert_received();
}

/// All of the sender's requests are outstanding before the receiver starts its own, in the opposite order.
fn a_request_for_each_call(messages: &mut Messages) {
    let comm = messages.comm;
    let mut requests = Vec::new();
    if comm.rank == 0 {
        for index in messages.indices() {
            requests.push(Request::start(|| messages.send(index, 1, own_tag(index))));
        }
        ok(comm.barrier());
        wait_all(requests);
        return;
    }
    ok(comm.barrier());
    for index in messages.indices().rev() {
        requests.push(Request::start(|| messages.recv(index, 0, own_tag(index))));
    }
    wait_all(requests.into_iter().rev());
    messages.assert_received();
}

/// Blocking sends and barriers run while most of the receive requests are still outstanding.
fn blocking_calls_beside_outstanding_requests(messages: &mut Messages) {
    const MESSAGES_PER_BARRIER: usize = 10;
    let comm = messages.comm;
    let mut requests = Vec::new();
    if comm.rank == 1 {
        for index in messages.indices() {
            requests.push(Request::start(|| messages.recv(index, 0, own_tag(index))));
        }
    }
    for index in messages.indices().rev() {
        if comm.rank == 0 {
            messages.send(index, 1, own_tag(index));
        } else {
            ok(requests[index].wait());
        }
        if index % MESSAGES_PER_BARRIER == 0 {
            ok(comm.barrier());
        }
    }
    if comm.rank == 1 {
        messages.assert_received();
    }
}

fn sends_to_oneself_received_in_reverse(messages: &mut Messages) {
    let rank = messages.comm.rank;
    ok(group(|| {
        for index in messages.indices() {
            messages.send(index, rank, own_tag(index));
        }
        for index in messages.indices().rev() {
            messages.recv(index, rank, own_tag(index));
        }
    }));
    messages.assert_received();
}

/// Every receive writes the same buffer, so each depends on all earlier ones, and the last message must win.
fn a_chain_of_receives_into_one_buffer(messages: &mut Messages) {
    if messages.comm.rank == 0 {
        return messages.send_in_one_group(own_tag);
    }
    ok(group(|| {
        for index in messages.indices().rev() {
            messages.recv(0, 0, own_tag(index));
        }
    }));
    assert_eq!(messages.received[0], messages.sent[0]);
}

/// Many sends read one buffer, and many receives that follow them each overwrite it.
fn many_readers_of_one_buffer_and_then_many_writers(messages: &mut Messages) {
    let comm = messages.comm;
    let half = messages.sent.len() / 2;
    if comm.rank == 0 {
        let mut buffer = [7; 8];
        ok(group(|| {
            for _ in 0..half {
                ok(comm.send(&buffer, 1, 0));
            }
            for _ in 0..half {
                ok(comm.recv(&mut buffer, 1, 0));
            }
        }));
        assert_eq!(buffer, messages.sent[half - 1]);
        return;
    }
    ok(group(|| {
        for index in 0..half {
            messages.send(index, 0, 0);
            messages.recv(index, 0, 0);
        }
    }));
    assert_all(&messages.received[..half], [7; 8]);
}

/// A value is copied from each buffer to the next.
fn a_chain_of_sends_to_oneself(messages: &mut Messages) {
    let comm = messages.comm;
    let buffers = &mut messages.received;
    buffers[0] = [7; 8];
    ok(group(|| {
        for index in 1..buffers.len() {
            ok(comm.send(&buffers[index - 1], comm.rank, 0));
            ok(comm.recv(&mut buffers[index], comm.rank, 0));
        }
    }));
    assert_all(buffers, [7; 8]);
}

fn a_request_for_each_collective(messages: &mut Messages) {
    let comm = messages.comm;
    if comm.rank == 0 {
        messages.received.copy_from_slice(&messages.sent);
    } else {
        ok(comm.recv(&mut [0], 0, 0));
    }
    let requests: Vec<_> = messages.received.iter_mut().map(|bytes| Request::of(|| comm.broadcast(bytes, 0))).collect();
    if comm.rank == 0 {
        ok(comm.send(&[0], 1, 0));
    }
    wait_all(requests);
    messages.assert_received();
}

/// Runs a pattern with so many messages on two ranks. The kernel kills a rank that exceeds its CPU time.
fn check_pattern(pattern: fn(&mut Messages), count: usize) {
    on_each_transport(|_| {
        processes(2, |comm| {
            set_resource_limit(libc::RLIMIT_CPU as _, count * CPU_MICROSECONDS_PER_CALL / 1_000_000);
            pattern(&mut Messages::new(comm, count));
            ok(comm.barrier());
        });
    });
}

/// Defines two tests for each pattern: one with 100,000 messages, and one in the slow tier with 500,000.
macro_rules! test_patterns {
    ($($pattern:ident),* $(,)?) => {$(
        mod $pattern {
            #[test]
            fn with_100_000_messages() {
                super::check_pattern(super::$pattern, 100_000);
            }

            #[test]
            #[ignore = "slow tier"]
            fn with_500_000_messages() {
                super::check_pattern(super::$pattern, 500_000);
            }
        }
    )*};
}

test_patterns![
    grouped_sends_received_one_by_one,
    grouped_sends_received_in_a_group_in_reverse,
    grouped_receives_sent_one_by_one_in_reverse,
    grouped_receives_from_any_source_among_others,
    a_request_for_each_call,
    sends_to_oneself_received_in_reverse,
    many_readers_of_one_buffer_and_then_many_writers,
    a_chain_of_sends_to_oneself,
    a_request_for_each_collective,
];

/// These patterns take a round trip for each message. On a busy machine each of those waits for the scheduler, so this
/// module's name puts them in the timed tier.
mod timed {
    use super::check_pattern;

    const MESSAGES: usize = 200_000;

    #[test]
    #[ignore = "timed tier"]
    fn grouped_sends_received_one_by_one_in_reverse() {
        check_pattern(super::grouped_sends_received_one_by_one_in_reverse, MESSAGES);
    }

    #[test]
    #[ignore = "timed tier"]
    fn receives_from_any_source_one_by_one_in_reverse() {
        check_pattern(super::receives_from_any_source_one_by_one_in_reverse, MESSAGES);
    }

    #[test]
    #[ignore = "timed tier"]
    fn blocking_calls_beside_outstanding_requests() {
        check_pattern(super::blocking_calls_beside_outstanding_requests, MESSAGES);
    }

    #[test]
    #[ignore = "timed tier"]
    fn a_chain_of_receives_into_one_buffer() {
        check_pattern(super::a_chain_of_receives_into_one_buffer, MESSAGES);
    }
}
