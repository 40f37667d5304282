//! Sums one value over all ranks.
//!
//! ```sh
//! cargo build --release --bins --examples && target/release/gxcl run -n 4 -- target/release/examples/all_reduce
//! ```

use gxcl::{Communicator, Operator};

fn main() -> gxcl::Result<()> {
    let comm = Communicator::init_from_env()?;
    let mut values = [comm.rank() as u32 + 1];
    comm.all_reduce_in_place(&mut values, Operator::Sum)?;

    let ranks = comm.ranks() as u32;
    assert_eq!(values[0], ranks * (ranks + 1) / 2);
    println!("rank {} of {ranks}: the sum is {}", comm.rank(), values[0]);
    Ok(())
}
