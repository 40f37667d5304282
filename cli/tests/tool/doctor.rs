//! Tests `gxcl doctor`.

use crate::support::{GXCL, gxcl, run_script};

#[test]
fn it_describes_the_host() {
    let output = gxcl(&["doctor"]);
    output.assert_success();
    assert!(output.prints_all(&["kernels", "interface:  lo", "CUDA:", "RDMA:", "open files"]), "{output:?}");
}

#[test]
fn it_describes_each_pair_of_ranks() {
    let rank_2_on_tcp = format!("[ $GXCL_RANK = 2 ] && export GXCL_TRANSPORTS=tcp; exec '{GXCL}' doctor");
    let output = run_script(3, &rank_2_on_tcp);
    output.assert_success();
    let phrases = ["0 - 1  shm", "0 - 2  tcp 127.0.0.1", "1 - 2  tcp", "rank 2 is on this host but reached by TCP"];
    assert!(output.prints_all(&phrases), "{output:?}");
}
