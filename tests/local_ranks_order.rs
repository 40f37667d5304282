//! The order in a group where one thread drives several ranks, and their calls share buffers.

use gxcl::{Communicator, Group, Init, Operator};
use std::time::Duration;

const TIME_LIMIT: Option<Duration> = Some(Duration::from_secs(30));
/// Large enough that a call takes many polls, so that a missing dependency shows.
const COUNT: usize = 1 << 20;

fn ranks(count: usize) -> Vec<Communicator> {
    let comms = Communicator::init_all(count).unwrap();
    for comm in &comms {
        comm.set_timeout(TIME_LIMIT).unwrap();
    }
    comms
}

#[test]
fn a_send_waits_for_the_last_collective_in_the_sequence_and_not_for_the_last_one_made() -> gxcl::Result<()> {
    let comms = ranks(2);
    let ones = vec![1u32; COUNT];
    let tens = vec![10u32; COUNT];
    let [mut shared, mut first_of_0, mut second_of_1, mut received] = [(); 4].map(|()| vec![0u32; COUNT]);
    let mut group = Group::new();
    let shared = group.share(&mut shared);
    group.on(&comms[0]).all_reduce(&ones, &mut first_of_0, Operator::Sum)?;
    group.on(&comms[0]).all_reduce(&tens, shared, Operator::Sum)?;
    group.on(&comms[1]).all_reduce(&ones, shared, Operator::Sum)?;
    group.on(&comms[1]).all_reduce(&tens, &mut second_of_1, Operator::Sum)?;
    group.on(&comms[1]).send(shared, 1, 0)?;
    group.on(&comms[1]).recv(&mut received, 1, 0)?;
    group.end()?;
    assert!(received.iter().all(|&value| value == 20));
    Ok(())
}

#[test]
fn a_send_to_self_on_one_buffer_can_be_followed_by_a_write_to_it() -> gxcl::Result<()> {
    let comms = ranks(2);
    let (mut first, mut second) = ([1], [2]);
    let mut group = Group::new();
    let shared = group.share(&mut first);
    group.on(&comms[0]).recv(shared, 0, 0)?;
    group.on(&comms[0]).send(shared, 0, 0)?;
    group.on(&comms[0]).all_reduce_in_place(shared, Operator::Sum)?;
    group.on(&comms[1]).all_reduce_in_place(&mut second, Operator::Sum)?;
    group.end()?;
    assert_eq!([first, second], [[3], [3]]);
    Ok(())
}

#[test]
fn two_ranks_can_pass_one_buffer_between_them_and_then_overwrite_it() -> gxcl::Result<()> {
    let comms = ranks(2);
    let mut values = [1];
    let mut group = Group::new();
    let shared = group.share(&mut values);
    group.on(&comms[1]).broadcast(shared, 0)?;
    group.on(&comms[0]).broadcast(shared, 0)?;
    group.on(&comms[1]).recv(shared, 0, 0)?;
    group.on(&comms[0]).send(shared, 1, 0)?;
    group.on(&comms[1]).send(&[7], 0, 1)?;
    group.on(&comms[0]).recv(shared, 1, 1)?;
    group.end()?;
    assert_eq!(values, [7]);
    Ok(())
}

#[test]
fn an_old_rank_and_a_newcomer_number_their_collectives_alike() -> gxcl::Result<()> {
    let parent = ranks(1).remove(0);
    let newcomer = Init::rank(parent.unique_id()?, 1, 2).start()?;
    let comms = [parent.grow(2)?, newcomer.wait()?];
    let mut values = [[1], [2]];
    let mut copy = [0];
    let mut group = Group::new();
    let buffers = values.each_mut().map(|values| group.share(values));
    for (comm, buffer) in comms.iter().zip(buffers) {
        comm.set_timeout(TIME_LIMIT)?;
        group.on(comm).all_reduce_in_place(buffer, Operator::Sum)?;
        group.on(comm).all_reduce_in_place(buffer, Operator::Sum)?;
    }
    group.on(&comms[0]).send(buffers[0], 1, 0)?;
    group.on(&comms[1]).recv(&mut copy, 0, 0)?;
    group.end()?;
    assert_eq!((values, copy), ([[6], [6]], [6]));
    Ok(())
}

#[test]
fn many_overlapping_reads_beside_one_chain_take_little_memory() -> gxcl::Result<()> {
    const SENDS: usize = 20_000;
    let comms = ranks(2);
    let input = vec![5u8; 2 * SENDS];
    let mut chained = [1];
    let mut group = Group::new();
    let shared = group.share(&mut chained);
    group.on(&comms[0]).recv(shared, 1, 0)?;
    group.on(&comms[0]).recv(shared, 1, 0)?;
    for start in 0..SENDS {
        group.on(&comms[0]).send(&input[start..start + SENDS], 1, 0)?;
    }
    // The group is planned before it starts. The abort spares the test the data, which is quadratic by nature.
    let outcome = gxcl::scope(|scope| {
        scope.start(group)?;
        comms[0].abort();
        Ok(())
    });
    assert!(outcome.unwrap_err().message().contains("aborted"));
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: usize = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak_kib < 1 << 20, "{peak_kib} KiB; a list of readers for each interval takes over 3 GB");
    Ok(())
}

/// The second send has the ranks, the tag and the buffer of the first receive, but is not the one that it matches.
#[test]
fn a_send_waits_for_the_receive_of_an_earlier_message_into_its_buffer() -> gxcl::Result<()> {
    let comms = ranks(2);
    let [mut forwarded, mut received] = [[0], [0]];
    let mut group = Group::new();
    let forwarded = group.share(&mut forwarded);
    group.on(&comms[1]).send(&[7], 0, 0)?;
    group.on(&comms[0]).recv(forwarded, 1, 0)?;
    group.on(&comms[1]).send(forwarded, 0, 0)?;
    group.on(&comms[0]).recv(&mut received, 1, 0)?;
    group.end()?;
    assert_eq!(received, [7]);
    Ok(())
}
