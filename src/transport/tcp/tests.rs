//! Tests deferred writes, on sockets whose other end the test holds.

use super::{Connection, ResumableStream};
use crate::error::error;
use crate::sys::socket::{Address, Socket};
use crate::sys::{View, ViewMut};

/// This is enough for a write to be deferred.
const MESSAGE_BYTES: usize = 50_000;

fn message() -> Vec<u8> {
    (0..MESSAGE_BYTES).map(|index| (index % 251) as u8).collect()
}

/// Gives the stream a new connection to a peer that has `peers_received` bytes, and returns the peer's end.
fn connect(stream: &mut ResumableStream, peers_received: usize) -> Socket {
    let address = Address::Local(u64::from_le_bytes(crate::sys::random().unwrap()));
    let listener = Socket::listen(address).unwrap();
    let far_end = Socket::connect(address).unwrap();
    let near_end = listener.accept().unwrap().unwrap();
    let is_lower_rank = true;
    let is_proxied = false;
    stream.propose_connection(is_lower_rank);
    stream.resume(Connection::new(near_end), peers_received as u64, is_proxied);
    far_end
}

fn read_all(socket: &Socket) -> Vec<u8> {
    let mut received = Vec::new();
    let mut piece = [0; 4096];
    while let Some(bytes @ 1..) = socket.read(ViewMut::of(&mut piece)).unwrap() {
        received.extend_from_slice(&piece[..bytes]);
    }
    received
}

/// Returns a stream that has sent the message but not reported it, and the peer's end.
fn stream_with_deferred_write(message: &[u8]) -> (ResumableStream, Socket) {
    let mut stream = ResumableStream::new(0, 1, Box::new(|_| ()));
    let far_end = connect(&mut stream, 0);
    stream.socket().unwrap().withhold_acknowledgement(MESSAGE_BYTES);
    assert_eq!(stream.write_or_defer([View::of(message), View::EMPTY]).unwrap(), 0);
    assert!(stream.has_deferred_bytes());
    (stream, far_end)
}

#[test]
fn a_reconnect_before_or_after_the_report_resends_just_what_the_peer_lacks() {
    let message = message();
    let parts = [View::of(&message), View::EMPTY];
    for peers_received in [0, 1, 30_000, MESSAGE_BYTES] {
        let (mut stream, _first_end) = stream_with_deferred_write(&message);
        let second_end = connect(&mut stream, peers_received);
        assert_eq!(stream.write_or_defer(parts).unwrap(), MESSAGE_BYTES);
        assert_eq!(read_all(&second_end), message[peers_received..]);

        let (mut stream, _first_end) = stream_with_deferred_write(&message);
        assert_eq!(stream.write_or_defer(parts).unwrap(), MESSAGE_BYTES);
        let second_end = connect(&mut stream, peers_received);
        assert_eq!(read_all(&second_end), message[peers_received..]);
    }
}

#[test]
fn a_deferred_write_succeeds_if_the_peer_has_read_it_and_exited() {
    let message = message();
    let parts = [View::of(&message), View::EMPTY];
    let (mut stream, far_end) = stream_with_deferred_write(&message);
    assert_eq!(read_all(&far_end), message);
    stream.fail(error!(Remote, "rank 1 has exited"));
    assert_eq!(stream.write_or_defer(parts).unwrap(), MESSAGE_BYTES);
    assert!(stream.write_or_defer(parts).is_err());
}
