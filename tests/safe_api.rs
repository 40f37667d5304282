//! What the safe Rust API adds to the blocking calls: variable counts, groups, requests and inits in the background.

use gxcl::{Blocks, Communicator, CudaStream, ErrorKind, Group, HostBuffer, Init, NewCommunicator, Operator};
use gxcl::{OwnedRequest, UniqueId};
use std::sync::mpsc;
use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Two ranks whose calls fail rather than hang.
fn two_ranks() -> [Communicator; 2] {
    let comms = Communicator::init_all(2).unwrap();
    for comm in &comms {
        comm.set_timeout(Some(TIME_LIMIT)).unwrap();
    }
    comms.try_into().unwrap()
}

fn on_each_rank(body: impl Fn(&Communicator) -> gxcl::Result<()> + Sync) {
    let comms = two_ranks();
    std::thread::scope(|threads| {
        for comm in &comms {
            threads.spawn(|| body(comm).unwrap());
        }
    });
}

#[test]
fn variable_counts_put_each_block_in_its_place() {
    on_each_rank(|comm| {
        let rank = comm.rank();
        let send = [[1, 2, 3], [4, 5, 6]][rank];
        let mut recv = [0; 5];
        let send_counts = [[1, 2], [3, 0]][rank];
        let recv_counts = [[1, 3], [2, 0]][rank];
        comm.all_to_all_v(&send, Blocks::packed(&send_counts), &mut recv, Blocks::at(&recv_counts, &[3, 0]))?;
        assert_eq!(recv, [[4, 5, 6, 1, 0], [0, 0, 0, 2, 3]][rank]);

        let mut block = vec![0; rank + 1];
        comm.reduce_scatter_v(&send, &mut block, &[1, 2], Operator::Sum)?;
        assert_eq!(block, [&[5][..], &[7, 9]][rank]);
        comm.all_gather_v(&block, &mut recv, Blocks::at(&[1, 2], &[4, 0]))?;
        assert_eq!([recv[4], recv[0], recv[1]], [5, 7, 9]);
        comm.finalize()
    });
}

#[test]
fn blocks_that_leave_their_buffers_are_refused() {
    let [comm, _peer] = two_ranks();
    let mut recv = [0u8; 3];
    let too_far = [Blocks::packed(&[1, 3]), Blocks::at(&[1, 1], &[0, 3]), Blocks::at(&[1, 1], &[0, usize::MAX])];
    let wrong_count = [Blocks::packed(&[1]), Blocks::at(&[1, 1], &[0]), Blocks::packed(&[2, 1])];
    for blocks in too_far.into_iter().chain(wrong_count) {
        assert_eq!(comm.all_gather_v(&[1], &mut recv, blocks).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    comm.check().unwrap();
}

#[test]
fn a_refused_call_keeps_its_whole_group_from_running() {
    let [comm, _peer] = two_ranks();
    let mut copy = [0];
    let mut group = Group::new();
    group.on(&comm).send(&[7], 0, 0).unwrap();
    group.on(&comm).recv(&mut copy, 0, 0).unwrap();
    group.on(&comm).send(&[7], 2, 0).unwrap_err();
    assert_eq!(group.end().unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(copy, [0]);
}

#[test]
fn a_shared_buffer_serves_no_other_group() {
    let [comm, _peer] = two_ranks();
    let mut values = [1];
    let shared = Group::new().share(&mut values);
    let mut other = Group::new();
    let shared_again = other.share(shared);
    assert!(other.on(&comm).send(shared, 1, 0).is_err());
    assert!(other.on(&comm).send(shared_again, 1, 0).is_err());
    assert!(comm.on_stream(CudaStream::DEFAULT).send(shared, 1, 0).is_err());
}

#[test]
fn a_shared_buffer_makes_a_gather_in_place() {
    on_each_rank(|comm| {
        let rank = comm.rank();
        let mut all = HostBuffer::<u64>::zeroed(2)?;
        all[rank] = 10 + rank as u64;
        let mut group = Group::new();
        let shared = group.share(&mut all[..]);
        group.on(comm).all_gather(shared.slice(rank..rank + 1), shared)?;
        group.end()?;
        assert_eq!(all[..], [10, 11]);
        Ok(())
    });
}

#[test]
fn one_thread_splits_two_ranks_in_a_group() {
    let comms = two_ranks();
    let mut children = [NewCommunicator::default(), NewCommunicator::default()];
    let mut group = Group::new();
    for (comm, child) in comms.iter().zip(&mut children) {
        group.on(comm).split(Some(0), -(comm.rank() as i32), child).unwrap();
    }
    group.end().unwrap();
    assert_eq!(children.map(|mut child| child.take().unwrap().rank()), [1, 0]);
}

#[test]
fn a_scope_waits_for_its_requests_even_after_a_panic() {
    let [receiver, sender] = two_ranks();
    let mut message = [0];
    let mut source = -1;
    std::thread::scope(|threads| {
        threads.spawn(|| {
            std::thread::sleep(Duration::from_millis(50));
            sender.send(&[42], 0, 3).unwrap();
        });
        let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            gxcl::scope::<()>(|scope| {
                let mut group = Group::new();
                group.on(&receiver).recv_from_any(&mut message, 3, Some(&mut source))?;
                scope.start(group)?;
                panic!("the body fails");
            })
        }));
        assert!(panicked.is_err());
        assert_eq!((message, source), ([42], 1));
    });
}

#[test]
fn an_abort_ends_an_owned_request_and_its_callback_has_the_error() {
    let [comm, _peer] = two_ranks();
    let request = OwnedRequest::start([5u8], |group, buffer| group.on(&comm).recv(buffer, 1, 0)).unwrap();
    let (results, result) = mpsc::channel();
    request.on_completion(move |result| results.send(result).unwrap()).unwrap();
    assert!(request.wait_timeout(Duration::from_millis(20)).is_none());
    comm.abort();
    assert_eq!(result.recv_timeout(TIME_LIMIT).unwrap().unwrap_err().kind(), ErrorKind::InvalidUsage);
    let (buffer, outcome) = std::thread::spawn(|| request.wait()).join().unwrap();
    assert!(buffer == [5] && outcome.is_err());
}

#[test]
fn one_thread_makes_two_ranks_with_inits_in_the_background() {
    let id = UniqueId::new().unwrap();
    let pending = [0, 1].map(|rank| Init::rank(id, rank, 2).start().unwrap());
    assert!(pending.iter().all(|init| init.wait_timeout(TIME_LIMIT)));
    let [first, second] = pending.map(|init| init.wait().unwrap());
    let values = first.register(vec![1.5f32]).unwrap();
    first.send(&values, 1, 0).unwrap();
    let mut received = [0.0f32];
    assert_eq!(second.recv(&mut received, None, 0).unwrap(), 0);
    assert_eq!(received, [1.5]);
}
