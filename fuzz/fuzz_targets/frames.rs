//! Feeds arbitrary bytes to the frame decoder, and to each step of the handshake.
#![no_main]

use gxcl::wire::handshake::{Frame, Hello, Purpose, Transcript, challenge};
use gxcl::wire::{self, Agreement, HEADER_BYTES, Header};

const SECRET: [u8; 16] = [1; 16];
const LISTENER_NONCE: [u8; 16] = [3; 16];
const DIALER_NONCE: [u8; 16] = [4; 16];
const HELLO: Hello = Hello { id: [2; 16], purpose: Purpose::Rendezvous, rank: 0, ranks: 2, parent_rank: None };

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok((header, payload)) = wire::decode(bytes) {
        assert_eq!([&header.encode()[..], payload].concat(), bytes);
    }
    // Anyone can compute a checksum, so the handshake must withstand every frame that has a valid header.
    let Ok(header) = Header::decode(bytes) else { return };
    let frame = Frame { header, payload: bytes[HEADER_BYTES..].to_vec() };
    let _ = Agreement::new(3).submit(header.source, header.sequence, (&header).into());
    assert!(frame.reason().is_none_or(|reason| !reason.message().contains(char::is_control)));

    // Neither side may accept the frame as proof of the secret.
    assert!(Transcript::verify(&frame, LISTENER_NONCE, |_| Some(SECRET)).is_none(), "admitted without the secret");
    let (dialer, _) = Transcript::answer(&challenge(LISTENER_NONCE), HELLO, SECRET, DIALER_NONCE).unwrap();
    assert!(!dialer.is_welcome(&frame), "welcomed without the secret");

    // If the dialer takes the frame for a challenge, the rest of the handshake must succeed.
    if let Some((dialer, answer)) = Transcript::answer(&frame, HELLO, SECRET, DIALER_NONCE) {
        let nonce = frame.payload[..].try_into().unwrap();
        let listener = Transcript::verify(&answer, nonce, |_| Some(SECRET)).unwrap();
        assert!(dialer.is_welcome(&listener.welcome()));
    }
});
