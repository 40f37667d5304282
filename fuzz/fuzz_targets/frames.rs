//! Arbitrary bytes, as a frame and as each step of the handshake.
#![no_main]

use gxcl::wire::handshake::{Frame, Hello, Purpose, Transcript, challenge};
use gxcl::wire::{self, Agreement, HEADER_BYTES, Header};

const SECRET: [u8; 16] = [1; 16];
const HELLO: Hello = Hello { id: [2; 16], purpose: Purpose::Rendezvous, rank: 0, ranks: 2, alias: None };

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok((header, payload)) = wire::decode(bytes) {
        assert_eq!([&header.encode()[..], payload].concat(), bytes);
    }
    // A stranger can compute a checksum, so the handshake gets every frame with a valid header.
    let Ok(header) = Header::decode(bytes) else { return };
    let frame = Frame { header, payload: bytes[HEADER_BYTES..].to_vec() };
    let _ = Agreement::new(3).submit(header.source, header.sequence, (&header).into());
    assert!(frame.reason().is_none_or(|reason| !reason.message().contains(char::is_control)));

    assert!(Transcript::verify(&frame, [3; 16], |_| Some(SECRET)).is_none(), "admitted without the secret");
    let (dialer, _) = Transcript::answer(&challenge([3; 16]), HELLO, SECRET, [4; 16]).unwrap();
    assert!(!dialer.is_welcome(&frame), "welcomed without the secret");
    if let Some((dialer, answer)) = Transcript::answer(&frame, HELLO, SECRET, [4; 16]) {
        let listener = Transcript::verify(&answer, frame.payload[..].try_into().unwrap(), |_| Some(SECRET)).unwrap();
        assert!(dialer.is_welcome(&listener.welcome()));
    }
});
