//! Tests `gxcl run --nodes`, with all nodes on loopback.

use crate::support::{GXCL, command, gxcl_line, output_of, wait_for_output};
use std::net::TcpListener;

#[test]
fn two_nodes_make_one_job() {
    let master = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let start_node = |node_rank| {
        let mut node = command(&["run", "--nodes", "2", "--node-rank", node_rank, "--master", &master, "-n", "2"]);
        node.args([GXCL, "perf", "-e", "8", "--iters", "1", "--json"]).env("GXCL_SECRET", "sesame").spawn().unwrap()
    };
    let [second, first] = ["1", "0"].map(start_node).map(wait_for_output);
    second.assert_success();
    first.assert_success();
    assert!(first.prints_all(&["\"ranks\": 4"]), "{first:?}");
}

#[test]
fn a_node_gets_its_share_of_the_ranks_and_invents_no_secret() {
    let script = "echo $GXCL_RANK/$GXCL_WORLD_SIZE $GXCL_MASTER ${GXCL_SECRET-none} \
                  $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $MASTER_ADDR $MASTER_PORT";
    let mut node = command(&["run", "--nodes", "3", "--node-rank", "1", "--master", "[::1]:7000", "-n", "2", "--gloo"]);
    let output = output_of(node.args(["sh", "-c", script]).env_remove("GXCL_SECRET"));
    assert_eq!(output.sorted_lines(), ["2/6 [::1]:7000 none 2/6 0/2 ::1 7001", "3/6 [::1]:7000 none 3/6 1/2 ::1 7001"]);

    let one_rank = gxcl_line("run --nodes 3 --node-rank 2 --master localhost:7000 printenv GXCL_RANK GXCL_WORLD_SIZE");
    assert_eq!(one_rank.stdout, "2\n3\n");
}

#[test]
fn bad_options_get_a_message() {
    for (options, message) in [
        ("--nodes 2 --node-rank 0", "--master"),
        ("--nodes 2 --master localhost:1", "--node-rank"),
        ("--nodes 2 --node-rank 2 --master localhost:1", "from 0 to 1"),
        ("--nodes 2 --node-rank 0 --master localhost", "add a port"),
        ("--nodes 2 --node-rank 0 --master localhost:0", "from 1 to 65535"),
        ("--nodes 2 --node-rank 0 --master localhost:1 -n 4096", "the limit is 4096"),
        ("--nodes 2 --node-rank 0 --master localhost:1 --encrypt -x GXCL_SECRET=", "needs GXCL_SECRET"),
        ("--nodes 2 --node-rank 0 --master localhost:1 --hosts localhost", "cannot be used with"),
        ("-n 1 --master localhost:1", "--nodes"),
        ("-n 1 --node-rank 0", "--nodes"),
    ] {
        gxcl_line(&format!("run {options} true")).assert_refusal(message);
    }
}
