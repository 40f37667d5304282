//! The blocking calls of the safe Rust API.

use crate::support::isolated;
use gxcl::{Communicator, ErrorKind, Operator, UniqueId};

/// Makes each call once, on one of two ranks. A list that is indexed by `rank` holds each rank's expected result.
fn make_every_call(comm: &Communicator) -> gxcl::Result<()> {
    let rank = comm.rank();
    let input = [[1, 10], [2, 20]][rank];
    let mut one = [0];
    let mut two = [0; 2];
    let mut four = [0; 4];

    comm.all_reduce(&input, &mut two, Operator::Max)?;
    assert_eq!(two, [2, 20]);
    let reduce_output: &mut [i32] = if rank == 0 { &mut two } else { &mut [] };
    comm.reduce(&input, reduce_output, Operator::Sum, 0)?;
    comm.broadcast(&mut two, 0)?;
    assert_eq!(two, [3, 30]);
    comm.all_gather(&input, &mut four)?;
    assert_eq!(four, [1, 10, 2, 20]);
    comm.reduce_scatter(&input, &mut one, Operator::Product)?;
    assert_eq!(one, [[2], [200]][rank]);
    comm.gather(&one, &mut two, 1)?;
    assert_eq!(two, [[3, 30], [2, 200]][rank]);
    let scatter_input: &[i32] = if rank == 1 { &input } else { &[] };
    comm.scatter(scatter_input, &mut one, 1)?;
    assert_eq!(one, [[2], [20]][rank]);
    comm.all_to_all(&input, &mut two)?;
    assert_eq!(two, [[1, 2], [10, 20]][rank]);

    comm.send(&input, 1 - rank, 9)?;
    let source = comm.recv(&mut two, None, 9)?;
    assert_eq!(source, 1 - rank);
    assert_eq!(two, [[2, 20], [1, 10]][rank]);

    let color = if rank == 0 { None } else { Some(3) };
    let child_size = comm.split(color, 0)?.map(|child| child.ranks());
    assert_eq!(child_size, [None, Some(1)][rank]);

    // Slices of the wrong length are refused without effect.
    assert_eq!(comm.all_gather(&input, &mut two).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(comm.all_to_all(&one, &mut [0]).unwrap_err().kind(), ErrorKind::InvalidArgument);
    comm.barrier()?;
    comm.abort();
    assert_eq!(comm.barrier().unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

#[test]
fn every_call_works_and_checks_its_slices() {
    isolated(|| {
        let id = UniqueId::new().unwrap();
        std::thread::scope(|scope| {
            for rank in 0..2 {
                scope.spawn(move || {
                    let comm = Communicator::init_rank(id, rank, 2).unwrap();
                    make_every_call(&comm).unwrap();
                });
            }
        });
    });
}
