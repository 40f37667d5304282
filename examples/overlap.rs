//! Averages each layer's gradients in the background while the next layer's are computed, as data-parallel training does.
//!
//! ```sh
//! cargo build --release --bins --examples && target/release/gxcl run -n 2 -- target/release/examples/overlap
//! ```

use gxcl::{Communicator, Operator, OwnedRequest};

const LAYERS: usize = 8;

/// Stands for a backward pass.
fn compute_gradients(rank: usize, layer: usize) -> Vec<f32> {
    vec![(layer + 2 * rank) as f32; 1 << 18]
}

fn main() -> gxcl::Result<()> {
    let comm = Communicator::init_from_env()?;

    let mut requests = Vec::new();
    for layer in 0..LAYERS {
        let gradients = compute_gradients(comm.rank(), layer);
        requests.push(OwnedRequest::start(gradients, |group, gradients| {
            group.on(&comm).all_reduce_in_place(gradients, Operator::Average)
        })?);
    }

    for (layer, request) in requests.into_iter().enumerate() {
        let (gradients, result) = request.wait();
        result?;
        let average = (layer + comm.ranks() - 1) as f32;
        assert!(gradients.iter().all(|&gradient| gradient == average));
    }
    println!("rank {}: {LAYERS} layers are averaged", comm.rank());
    Ok(())
}
