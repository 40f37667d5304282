//! What a machine on the path sees of a job.

use super::helpers::{on_one_switch, rendezvous_on_host_0, use_own_host_name};
use crate::support::*;
use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;

const PAYLOAD: &[u8] = b"the weights of a secret model";
const HOST_NAME: &[u8] = b"a-telling-host-name";
const ERROR_TEXT: &[u8] = b"every rank must make";

/// Runs a job with data, heartbeats and an error, and counts how many of the three texts above show on the wire.
fn count_visible_texts(encryption: &str) -> u64 {
    let seen = Counter::new();
    on_one_switch(2, |network| {
        let protocol = (libc::ETH_P_ALL as u16).to_be().into();
        let socket = unsafe { libc::socket(libc::AF_PACKET, libc::SOCK_RAW | libc::SOCK_NONBLOCK, protocol) };
        assert!(socket >= 0);
        let mut tap = unsafe { File::from_raw_fd(socket) };
        let finished = Counter::new();
        let listener = Child::spawn(|| {
            let mut is_seen = [false; 3];
            let mut packet = vec![0; 1 << 16];
            loop {
                let was_finished = finished.get() > 0;
                match tap.read(&mut packet) {
                    Ok(len) => {
                        for (is_seen, text) in is_seen.iter_mut().zip([PAYLOAD, HOST_NAME, ERROR_TEXT]) {
                            *is_seen |= packet[..len].windows(text.len()).any(|window| window == text);
                        }
                    }
                    Err(_) if was_finished => break,
                    Err(_) => sleep_ms(1),
                }
            }
            seen.add(is_seen.into_iter().map(u64::from).sum());
        });
        let prepare = |rank| {
            use_own_host_name(HOST_NAME);
            rendezvous_on_host_0(rank);
            set_env("GXCL_SECRET", "sesame");
            set_env("GXCL_ENCRYPTION", encryption);
        };
        network.job(&[0, 1], prepare, |comm| {
            sleep_ms(100);
            ok(comm.transfer(&mut PAYLOAD.to_vec(), 0, 1));
            sleep_ms(100);
            fails(comm.sum(&mut vec![0.0; 1 + comm.rank]), gxclInvalidUsage, &[str::from_utf8(ERROR_TEXT).unwrap()]);
        });
        finished.add(1);
        listener.join();
    });
    seen.get()
}

#[test]
#[ignore = "network tier"]
fn encryption_hides_the_data_the_host_names_and_the_errors() {
    assert_eq!(count_visible_texts("0"), 3);
    assert_eq!(count_visible_texts("1"), 0);
}
