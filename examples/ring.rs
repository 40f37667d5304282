//! Passes a large buffer once round a ring of ranks.
//!
//! Each step sends the buffer and receives into it, in one group. The send comes first, so it takes the old contents.
//!
//! ```sh
//! cargo build --release --bins --examples && target/release/gxcl run -n 4 -- target/release/examples/ring
//! ```

use gxcl::{Communicator, Group};

fn main() -> gxcl::Result<()> {
    let comm = Communicator::init_from_env()?;
    let next = (comm.rank() + 1) % comm.ranks();
    let previous = (comm.rank() + comm.ranks() - 1) % comm.ranks();
    let mut block = vec![comm.rank() as u32; 1 << 18];

    for step in 1..=comm.ranks() {
        let mut group = Group::new();
        let shared = group.share(&mut block);
        group.on(&comm).send(shared, next, 0)?;
        group.on(&comm).recv(shared, previous, 0)?;
        group.end()?;

        let owner = (comm.rank() + comm.ranks() - step) % comm.ranks();
        assert!(block.iter().all(|&value| value == owner as u32));
    }
    println!("rank {}: the block has come back", comm.rank());
    Ok(())
}
