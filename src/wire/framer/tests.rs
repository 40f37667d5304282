//! Runs the framer over streams that deliver and accept a few bytes at a time.

use super::{FramePart, FrameReader, IncomingFrame, OutgoingFrame, PayloadBuffer, WriteQueue};
use crate::sys::{View, ViewMut};
use crate::wire::frame::{FrameError, HEADER_BYTES, Header, MAX_PAYLOAD, Opcode};
use std::io::{self, ErrorKind};

fn payload(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

fn header(payload: &[u8]) -> Header {
    Header::new(Opcode::Send, [3; 16], 0, 2).carrying(payload)
}

fn frame(payload: &[u8]) -> Vec<u8> {
    [&header(payload).encode()[..], payload].concat()
}

/// Reads from `stream`, which would block once it is empty.
fn read_from<Buffer: PayloadBuffer + Default>(
    reader: &mut FrameReader<Buffer>,
    stream: &mut &[u8],
    payload_limit: u64,
) -> io::Result<Option<(Header, Buffer)>> {
    reader.read_frame(payload_limit, Buffer::default, |room, _| match io::Read::read(stream, room)? {
        0 => Ok(None),
        len => Ok(Some(len)),
    })
}

/// Appends at most `limit` bytes of `parts` to `stream`, and returns how many.
fn write_to(stream: &mut Vec<u8>, parts: [View; 2], limit: usize) -> usize {
    let mut written = 0;
    for part in parts {
        let part = part.clip(0, limit - written);
        let mut bytes = vec![0; part.len()];
        ViewMut::of(&mut bytes).copy_from(part);
        stream.extend(bytes);
        written += part.len();
    }
    written
}

#[test]
fn frames_are_reassembled_however_the_stream_is_cut() {
    let payloads = [0, 1, 200, 0, 150_000].map(payload);
    let bytes: Vec<u8> = payloads.iter().flat_map(|payload| frame(payload)).collect();
    for chunk_len in [7, HEADER_BYTES, 4096, bytes.len()] {
        let mut reader = FrameReader::<Vec<u8>>::default();
        let mut received = Vec::new();
        for mut chunk in bytes.chunks(chunk_len) {
            while let Some((read_header, payload)) = read_from(&mut reader, &mut chunk, MAX_PAYLOAD).unwrap() {
                assert_eq!(read_header, header(&payload));
                received.push(payload);
            }
        }
        assert_eq!(received, payloads);
    }
}

#[test]
fn each_read_stays_inside_one_part_of_one_frame() {
    let bytes = [frame(&payload(10)), frame(&[])].concat();
    let mut stream = &bytes[..];
    let mut reads = Vec::new();
    let read = |room: &mut [u8], part| {
        reads.push((part, room.len()));
        io::Read::read(&mut stream, room).map(Some)
    };
    assert!(FrameReader::default().read_frame(10, Vec::new, read).unwrap().is_some());
    assert_eq!(reads, [(FramePart::Header, HEADER_BYTES), (FramePart::Payload, 10)]);
}

#[test]
fn memory_is_taken_only_as_bytes_arrive() {
    const QUOTA: usize = 256 << 10;

    #[derive(Debug, Default)]
    struct Limited(Vec<u8>);

    impl AsMut<[u8]> for Limited {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }

    impl PayloadBuffer for Limited {
        fn grow(&mut self, len: usize) -> io::Result<()> {
            if len > QUOTA { Err(ErrorKind::OutOfMemory.into()) } else { self.0.grow(len) }
        }
    }

    let huge = Header { count: MAX_PAYLOAD, payload_bytes: MAX_PAYLOAD, ..header(&[0]) };
    let bytes = [&huge.encode()[..], &payload(QUOTA - 1)].concat();
    let mut reader = FrameReader::<Limited>::default();
    assert!(read_from(&mut reader, &mut &bytes[..], MAX_PAYLOAD).unwrap().is_none());
    assert_eq!(read_from(&mut reader, &mut &[0][..], MAX_PAYLOAD).unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn a_long_payload_a_wrong_checksum_and_a_closed_stream_are_errors() {
    let failure =
        |mut bytes: &[u8], limit| read_from(&mut FrameReader::<Vec<u8>>::default(), &mut bytes, limit).unwrap_err();
    let mut bytes = frame(&payload(10));
    let too_long = failure(&bytes[..HEADER_BYTES], 9);
    assert_eq!(too_long.kind(), ErrorKind::InvalidData);
    assert_eq!(too_long.to_string(), "an invalid frame arrived: a payload of 10 bytes is over the limit");

    bytes[HEADER_BYTES] ^= 1;
    assert!(failure(&bytes, 10).to_string().contains("checksum"));
    assert!(failure(&Header { checksum: 1, ..header(&[]) }.encode(), 10).to_string().contains("checksum"));

    let closed = FrameReader::default().read_frame(10, Vec::new, |_, _| Ok(Some(0)));
    assert_eq!(closed.unwrap_err().kind(), ErrorKind::UnexpectedEof);
}

#[test]
fn a_payload_is_checked_in_the_callers_buffer() {
    let payload = payload(100);
    let mut incoming = IncomingFrame::begin(&frame(&payload), 100).unwrap();
    assert_eq!(*incoming.header(), header(&payload));
    assert_eq!(incoming.advance(View::of(&payload[..30])), Ok(false));
    assert_eq!(incoming.received_bytes(), 30);
    assert_eq!(incoming.advance(View::of(&payload)), Err(FrameError::FrameLengthMismatch));
    assert_eq!(incoming.advance(View::of(&payload[30..])), Ok(true));
}

#[test]
fn a_payload_in_parts_gets_the_header_of_the_whole() {
    let payload = payload(100);
    let blank = Header { flags: 0, payload_bytes: 0, checksum: 0, ..header(&payload) };
    assert_eq!(blank.with_payload(payload.chunks(33).map(View::of)), header(&payload));
    assert_eq!(header(&payload).with_payload([]), blank);
}

#[test]
fn a_frame_survives_partial_writes() {
    let payload = payload(100);
    for limit in [1, 7, HEADER_BYTES, 1000] {
        let mut outgoing = OutgoingFrame::begin(&header(&payload));
        let mut stream = Vec::new();
        while !outgoing.is_written() {
            let written = write_to(&mut stream, outgoing.unwritten(View::of(&payload)), limit);
            outgoing.advance(written);
        }
        assert_eq!(stream, frame(&payload));
    }
}

#[test]
fn a_queue_resumes_where_the_stream_was_full() {
    let buffers = [80, 0, 5, 80, 300].map(payload);
    for limit in [1, 7, 80, 85, 1000] {
        let mut queue = WriteQueue::default();
        for buffer in &buffers {
            queue.push(&buffer[..]);
        }
        let mut stream = Vec::new();
        while !queue.is_empty() {
            let mut room = Some(limit);
            queue.flush(|parts| Ok(room.take().map(|room| write_to(&mut stream, parts, room)))).unwrap();
        }
        assert_eq!(stream, buffers.concat());
    }
}

#[test]
fn a_failed_write_empties_the_queue() {
    let mut queue = WriteQueue::default();
    queue.push(payload(10));
    assert!(queue.flush(|_| Err(ErrorKind::BrokenPipe.into())).is_err());
    assert!(queue.is_empty());
}
