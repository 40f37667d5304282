//! The safe interface.

use crate::support::isolated;
use gxcl::{Communicator, ErrorKind, Operator, UniqueId};

fn exercise(comm: &Communicator) -> gxcl::Result<()> {
    let (rank, own) = (comm.rank(), [comm.rank() as i32 + 1, 10 * (comm.rank() as i32 + 1)]);
    let (mut one, mut two, mut four) = ([0], [0; 2], [0; 4]);
    comm.all_reduce(&own, &mut two, Operator::Max)?;
    assert_eq!(two, [2, 20]);
    comm.reduce(&own, if rank == 0 { &mut two } else { &mut [] }, Operator::Sum, 0)?;
    comm.broadcast(&mut two, 0)?;
    assert_eq!(two, [3, 30]);
    comm.all_gather(&own, &mut four)?;
    assert_eq!(four, [1, 10, 2, 20]);
    comm.reduce_scatter(&own, &mut one, Operator::Product)?;
    assert_eq!(one, [[2], [200]][rank]);
    comm.gather(&one, &mut two, 1)?;
    assert_eq!(two, [[3, 30], [2, 200]][rank]);
    comm.scatter(if rank == 1 { &own } else { &[] }, &mut one, 1)?;
    assert_eq!(one, [[2], [20]][rank]);
    comm.all_to_all(&own, &mut two)?;
    assert_eq!(two, [[1, 2], [10, 20]][rank]);
    comm.send(&own, 1 - rank, 9)?;
    assert_eq!((comm.recv(&mut two, None, 9)?, two), [(1, [2, 20]), (0, [1, 10])][rank]);
    assert_eq!(comm.split([None, Some(3)][rank], 0)?.map(|child| child.ranks()), [None, Some(1)][rank]);

    assert_eq!(comm.all_gather(&own, &mut two).unwrap_err().kind(), ErrorKind::InvalidArgument);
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
                scope.spawn(move || exercise(&Communicator::init_rank(id, rank, 2).unwrap()).unwrap());
            }
        });
    });
}
