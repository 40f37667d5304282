//! Tests a network link against a socket whose other end the test holds.

use super::link::NetworkLink;
use super::peer_watch::{AnnouncedExit, BreakCause, RemotePeerWatch};
use crate::error::Result;
use crate::sys::socket::{Address, Socket};
use crate::sys::{View, ViewMut, lock};
use crate::transport::byte_stream::ByteStream;
use crate::transport::connection::{ConnectionManager, LinkId};
use crate::transport::link::{Envelope, Link, PacketKind, Traffic};
use crate::transport::shm::Segment;
use crate::transport::tcp::Connection;
use crate::wire::{self, HEADER_BYTES};
use std::sync::Arc;

const PAYLOAD: [u8; 100] = [9; 100];
const ENVELOPE: Envelope = Envelope { kind: PacketKind::Eager, tag: 5, bytes: PAYLOAD.len() };

struct LivePeer;

impl RemotePeerWatch for LivePeer {
    fn own_progress_count(&self) -> u64 {
        0
    }

    fn announced_exit(&self) -> Option<AnnouncedExit> {
        None
    }

    fn ask_about_break(&mut self) {}

    fn break_cause(&self) -> BreakCause {
        BreakCause::Network
    }
}

/// Returns the link of rank `rank` of two, and the other end of its socket.
fn connected_link(rank: usize) -> (NetworkLink, Socket) {
    let token = u64::from_le_bytes(crate::sys::random().unwrap());
    let listener = Socket::listen(Address::Local(token)).unwrap();
    let far_end = Socket::connect(Address::Local(token)).unwrap();
    let near_end = listener.accept().unwrap().unwrap();

    let segment = Arc::new(Segment::attach(Segment::create(1).unwrap(), 0, [rank].into(), 2, !token).unwrap());
    let manager = Arc::new(ConnectionManager::new([7; 16], rank, 2, segment, Arc::new(|| ())));
    let peer = 1 - rank;
    let link = LinkId { peer, traffic: Traffic::PointToPoint };
    let stream = manager.new_stream(link);
    lock(&stream).resume(Connection::new(near_end), 0, false);
    manager.deliver(link, Ok(ByteStream::over_tcp(stream)));
    let link = NetworkLink::open(manager, peer, Traffic::PointToPoint, Box::new(LivePeer)).unwrap();
    (link, far_end)
}

/// Returns the bytes that rank 0 sends for the test's packet.
fn sent_frame() -> Vec<u8> {
    let (mut sender, far_end) = connected_link(0);
    assert!(sender.send(&ENVELOPE, View::of(&PAYLOAD)).unwrap());
    let mut frame = vec![0; HEADER_BYTES + PAYLOAD.len()];
    assert_eq!(far_end.read(ViewMut::of(&mut frame)).unwrap(), Some(frame.len()));
    frame
}

/// Feeds a frame to rank 1 a few bytes at a time, and returns the packet that it receives.
fn receive_in_pieces(frame: &[u8]) -> Result<Option<(Envelope, [u8; 100])>> {
    let (mut receiver, far_end) = connected_link(1);
    let mut payload = [0; 100];
    for piece in frame.chunks(7) {
        far_end.send(piece, None).unwrap();
        if let Some(envelope) = receiver.peek_envelope()?
            && receiver.receive(ViewMut::of(&mut payload))?
        {
            return Ok(Some((envelope, payload)));
        }
    }
    Ok(None)
}

#[test]
fn a_packet_is_a_valid_frame_and_may_arrive_in_pieces() {
    let frame = sent_frame();
    let (_, payload) = wire::decode(&frame).unwrap();
    assert_eq!(payload, PAYLOAD);
    assert_eq!(receive_in_pieces(&frame).unwrap(), Some((ENVELOPE, PAYLOAD)));
}

#[test]
fn no_flipped_bit_delivers_wrong_data() {
    let good = sent_frame();
    for bit in 0..8 * good.len() {
        let mut frame = good.clone();
        frame[bit / 8] ^= 1 << (bit % 8);
        match receive_in_pieces(&frame) {
            // Some bits of the header mean nothing to a link.
            Ok(delivered) => assert_eq!(delivered, Some((ENVELOPE, PAYLOAD)), "bit {bit}"),
            Err(failure) => assert!(failure.message().contains("rank 0"), "{failure}"),
        }
    }
}
