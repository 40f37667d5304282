//! Tests `gxcl coordinator`.

use crate::support::{command, gxcl, wait_for_output};
use gxcl::wire::{Header, Opcode};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

const SESSION_ID: [u8; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
const SESSION_ID_TEXT: &str = "000102030405060708090a0b0c0d0e0f";
const HEADER_BYTES: usize = 80;

#[test]
fn it_prints_its_address_and_fails_when_a_rank_drops_out() {
    let mut coordinator = command(&["coordinator", "-n", "1", "--id", SESSION_ID_TEXT]).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(coordinator.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let (address, id) = line.trim_end().split_once(' ').unwrap();
    assert!(address.starts_with("127.0.0.1:"), "{line}");
    assert_eq!(id, SESSION_ID_TEXT);
    gxcl(&["coordinator", "-n", "1", "--listen", address]).assert_refusal("in use");

    let mut rank = TcpStream::connect(address).unwrap();
    rank.write_all(&Header::new(Opcode::Join, SESSION_ID, 0, 1).encode()).unwrap();
    let mut reply = [0; HEADER_BYTES];
    rank.read_exact(&mut reply).unwrap();
    assert_eq!(Header::decode(&reply).unwrap().opcode, Opcode::Ready);
    drop(rank);
    wait_for_output(coordinator).assert_failure(1, "rank 0");
}

#[test]
fn bad_options_get_a_message() {
    for (option, value) in [("--id", "12"), ("--memory", "5"), ("--listen", "no port")] {
        gxcl(&["coordinator", "-n", "2", option, value]).assert_refusal(option);
    }
}
