//! A packet is one GXCL frame. Over TCP its payload goes from the caller's buffer to the kernel, and all but its first bytes
//! from the kernel to the caller's buffer, without a copy of ours.

use super::gauge::Gauge;
use super::{Conduit, Switchboard};
use crate::error::{Error, Result, ensure, error};
use crate::sys::socket::PollSet;
use crate::sys::{Scratch, View, ViewMut, heap};
use crate::transport::shm::Departure;
use crate::transport::{Answer, Envelope, Link, Packet, Standing, Ticket, Traffic};
use crate::types::{ElementType, mix};
use crate::wire::handshake::{Frame, PAYLOAD_LIMIT};
use crate::wire::{self, Flags, FrameError, HEADER_BYTES, Header, Opcode};
use std::ops::Range;
use std::sync::Arc;

/// A frame up to this size takes one system call to read.
const INBOX_BYTES: usize = 20 << 10;
/// Frames that fit in this together leave in one system call.
const OUTBOX_BYTES: usize = 64 << 10;
/// Up to this size, joining a frame's header and payload costs less than having the kernel gather them.
const COPIED_BYTES: usize = 2 << 10;

/// In the order of [`Packet::ALL`].
const OPCODES: [Opcode; 6] =
    [Opcode::Send, Opcode::Ready, Opcode::Receive, Opcode::AllToAll, Opcode::Heartbeat, Opcode::Scatter];

/// The checksum does not cover the header, so a frame's number shares its field with a hash of the envelope.
fn sequence(number: u64, header: &Header) -> u64 {
    let hash = mix(mix(mix(0, header.opcode as u64), header.tag), header.count);
    (hash ^ hash >> 32) << 32 | number & 0xffff_ffff
}

pub struct TcpLink {
    switchboard: Arc<Switchboard>,
    peer: usize,
    traffic: Traffic,
    conduit: Option<Conduit>,
    /// The header of the frame that is leaving, and how much of the frame has left.
    leaving: Option<([u8; HEADER_BYTES], usize)>,
    /// The header of the frame that is arriving, how much of its payload has been delivered, and the CRC of that.
    arriving: Option<(Header, usize, u32)>,
    inbox: Box<[u8]>,
    unread: Range<usize>,
    /// Holds nothing between writes.
    outbox: Scratch,
    frames_sent: u64,
    frames_received: u64,
    activity: u64,
    /// The last read found nothing.
    starved: bool,
    /// Why nothing more can be written, and whether nothing more can be read either.
    loss: Option<Error>,
    ended: bool,
    /// A connection that breaks without a word is explained by the peer's service, or by its absence.
    inquiry: Option<Ticket>,
    gauge: Arc<Gauge>,
}

impl TcpLink {
    pub fn open(switchboard: Arc<Switchboard>, peer: usize, traffic: Traffic) -> Result<Self> {
        Ok(Self {
            inbox: heap::zeroed(INBOX_BYTES)?.into(),
            gauge: switchboard.gauge(peer, traffic),
            switchboard,
            peer,
            traffic,
            conduit: None,
            leaving: None,
            arriving: None,
            unread: 0..0,
            outbox: Scratch::default(),
            frames_sent: 0,
            frames_received: 0,
            activity: 0,
            starved: false,
            loss: None,
            ended: false,
            inquiry: None,
        })
    }

    fn is_connected(&mut self) -> bool {
        if self.conduit.is_none() && !self.ended {
            match self.switchboard.take(self.peer, self.traffic) {
                Some(Ok(conduit)) => (self.conduit, self.activity) = (Some(conduit), self.activity + 1),
                Some(Err(failure)) => (self.loss, self.ended) = (Some(failure), true),
                None => {}
            }
        }
        self.conduit.is_some()
    }

    fn broke(&mut self, cause: impl std::fmt::Display) {
        let peer = self.peer;
        if self.loss.is_none() {
            self.loss = Some(error!(Remote, "the connection to rank {peer} has broken ({cause}); check the network"));
            self.inquiry = Some(self.switchboard.ask(peer));
        }
    }

    /// Reads into `target`, or else the inbox, and returns how much.
    fn read(&mut self, target: Option<ViewMut>) -> usize {
        let Some(conduit) = self.conduit.as_mut().filter(|_| !self.ended) else { return 0 };
        let read =
            conduit.read(target.unwrap_or_else(|| ViewMut::of(&mut self.inbox[self.unread.end..])), self.starved);
        self.starved = matches!(read, Ok(None));
        match read {
            Ok(Some(0)) => (self.broke("the connection was closed"), self.ended = true).1,
            Err(cause) => (self.broke(cause), self.ended = true).1,
            Ok(Some(bytes)) => {
                self.activity += 1;
                self.gauge.count_received(bytes);
                return bytes;
            }
            Ok(None) => {}
        }
        0
    }

    /// Whether the inbox holds `bytes`, after a read if it did not.
    fn fill(&mut self, bytes: usize) -> bool {
        if self.unread.len() < bytes {
            self.inbox.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
            self.unread.end += self.read(None);
        }
        self.unread.len() >= bytes
    }

    fn invalid(&self, fault: impl std::fmt::Display) -> Error {
        error!(
            Remote,
            "an invalid frame came from rank {}: {fault}; check the network between the two hosts", self.peer
        )
    }

    fn header(&self, number: u64, envelope: &Envelope, payload: View) -> [u8; HEADER_BYTES] {
        let ours = &self.switchboard;
        let header = Header {
            element: Some(ElementType::U8),
            flags: if payload.is_empty() { 0 } else { Flags::PAYLOAD },
            destination: self.peer as u32,
            tag: envelope.tag,
            count: envelope.bytes as u64,
            payload_bytes: payload.len() as u64,
            checksum: payload.crc32(0),
            ..Header::new(OPCODES[envelope.packet as usize], ours.id, ours.rank as u32, ours.ranks as u32)
        };
        Header { sequence: sequence(number, &header), ..header }.encode()
    }

    /// Returns how much, or `None` if the connection has broken.
    fn write(&mut self, parts: [View; 2]) -> Result<Option<usize>> {
        match self.conduit.as_mut().expect("the link is connected").write(parts) {
            Ok(written) => {
                let bytes = written.unwrap_or(0);
                self.gauge.count_sent(bytes);
                self.activity += u64::from(bytes > 0);
                Ok(Some(bytes))
            }
            Err(cause) => {
                // The peer may have said why.
                self.peek()?;
                self.broke(cause);
                Ok(None)
            }
        }
    }

    /// Writes copies of the frames at once. One that leaves in part goes on as if [`Link::send`] had begun it.
    fn send_together<'a>(
        &mut self,
        outbox: ViewMut,
        count: usize,
        packet: &dyn Fn(usize) -> (Envelope, View<'a>),
    ) -> Result<usize> {
        let mut end = 0;
        for (number, (envelope, payload)) in (self.frames_sent..).zip((0..count).map(packet)) {
            for part in [View::of(&self.header(number, &envelope, payload)), payload] {
                outbox.slice(end, part.len()).copy_from(part);
                end += part.len();
            }
        }
        let mut written = self.write([*outbox.slice(0, end), View::EMPTY])?.unwrap_or(0);
        for (index, (envelope, payload)) in (0..count).map(packet).enumerate() {
            let Some(rest) = written.checked_sub(HEADER_BYTES + payload.len()) else {
                self.leaving = Some((self.header(self.frames_sent, &envelope, payload), written));
                return Ok(index);
            };
            (written, self.frames_sent) = (rest, self.frames_sent + 1);
        }
        Ok(count)
    }

    fn next_header(&mut self) -> Result<Option<Header>> {
        if !self.is_connected() || !self.fill(HEADER_BYTES) {
            return Ok(None);
        }
        let header = Header::decode(&self.inbox[self.unread.clone()]).map_err(|fault| self.invalid(fault))?;
        if header.opcode == Opcode::Abort && header.id == [0; 16] && header.payload_bytes <= PAYLOAD_LIMIT as u64 {
            let len = HEADER_BYTES + header.payload_bytes as usize;
            if self.fill(len) {
                let (header, payload) =
                    wire::decode(&self.inbox[self.unread.start..][..len]).map_err(|fault| self.invalid(fault))?;
                (self.loss, self.ended) = (Frame { header, payload: payload.to_vec() }.reason(), true);
                self.unread = 0..0;
                self.inquiry = None;
            }
            return Ok(None);
        }
        let ours = &self.switchboard;
        let expected =
            (ours.id, self.peer as u32, ours.rank as u32, ours.ranks as u32, sequence(self.frames_received, &header));
        if (header.id, header.source, header.destination, header.world, header.sequence) != expected {
            return Err(self.invalid("its header is not the one that was sent next on this link"));
        }
        self.unread.start += HEADER_BYTES;
        Ok(Some(header))
    }
}

impl Link for TcpLink {
    fn send(&mut self, envelope: &Envelope, payload: View) -> Result<bool> {
        if !self.is_connected() || self.loss.is_some() {
            return Ok(false);
        }
        let (header, before) = self.leaving.unwrap_or_else(|| (self.header(self.frames_sent, envelope, payload), 0));
        let rest = [
            View::of(&header).clip(before, HEADER_BYTES),
            payload.clip(before.saturating_sub(HEADER_BYTES), usize::MAX),
        ];
        self.leaving = Some((header, before));
        let Some(sent) = self.write(rest)?.map(|bytes| before + bytes) else { return Ok(false) };
        let is_complete =
            sent == HEADER_BYTES + payload.len() && !self.conduit.as_mut().is_some_and(Conduit::is_lending);
        self.leaving = (!is_complete).then_some((header, sent));
        self.frames_sent += u64::from(is_complete);
        self.activity += u64::from(is_complete);
        Ok(is_complete)
    }

    fn send_many<'a>(&mut self, count: usize, packet: &dyn Fn(usize) -> (Envelope, View<'a>)) -> Result<usize> {
        let mut bytes = 0;
        let fits = |&index: &usize| (bytes += HEADER_BYTES + packet(index).1.len(), bytes <= OUTBOX_BYTES).1;
        let together = (0..count).take_while(fits).count();
        let pays = together > 1 || bytes <= COPIED_BYTES;
        if !pays || self.leaving.is_some() || !self.is_connected() || self.loss.is_some() {
            let (envelope, payload) = packet(0);
            return self.send(&envelope, payload).map(usize::from);
        }
        let mut outbox = std::mem::take(&mut self.outbox);
        let sent = outbox.reserve(OUTBOX_BYTES).and_then(|()| self.send_together(outbox.view(), together, packet));
        self.outbox = outbox;
        sent
    }

    fn peek(&mut self) -> Result<Option<Envelope>> {
        if self.arriving.is_none() {
            self.arriving = self.next_header()?.map(|header| (header, 0, 0));
        }
        let Some((header, ..)) = &self.arriving else { return Ok(None) };
        let packet = OPCODES.iter().position(|&opcode| opcode == header.opcode).map(|index| Packet::ALL[index]);
        let packet = packet.ok_or_else(|| self.invalid(format_args!("{:?} has no place here", header.opcode)))?;
        Ok(Some(Envelope { packet, tag: header.tag, bytes: header.count as usize }))
    }

    fn receive(&mut self, payload: ViewMut) -> Result<bool> {
        let (header, before, crc) = self.arriving.expect("a packet is peeked at before it is received");
        let mut delivered = before;
        ensure!(
            header.payload_bytes == payload.len() as u64,
            Remote,
            "{}",
            self.invalid(FrameError::ElementLengthMismatch)
        );
        let buffered = View::of(&self.inbox[self.unread.clone()]).clip(0, payload.len() - delivered);
        payload.slice(delivered, buffered.len()).copy_from(buffered);
        (delivered, self.unread.start) = (delivered + buffered.len(), self.unread.start + buffered.len());
        if delivered < payload.len() {
            delivered += self.read(Some(payload.clip(delivered, usize::MAX)));
        }
        let crc = payload.slice(before, delivered - before).crc32(crc);
        if delivered < payload.len() {
            self.arriving = Some((header, delivered, crc));
            return Ok(false);
        }
        ensure!(crc == header.checksum, Remote, "{}", self.invalid(FrameError::ChecksumMismatch));
        (self.arriving, self.frames_received, self.activity) = (None, self.frames_received + 1, self.activity + 1);
        Ok(true)
    }

    fn activity(&self) -> u64 {
        self.activity
    }

    fn loss(&self) -> Option<Error> {
        let (network, peer) = (&self.switchboard, self.peer);
        let departure = network.with_news(peer, |news| {
            let sent = news.report.as_ref()?.flows[self.traffic as usize].sent;
            // A peer that has failed keeps its links open, and what it had sent is still delivered.
            let is_over = self.loss.is_some() || self.leaving.is_some() || self.gauge.flow(0).received >= sent;
            news.departure(peer).filter(|_| is_over)
        });
        departure.flatten().or_else(|| match self.inquiry.map(|ticket| network.answer(peer, ticket)) {
            Some(None) => None,
            Some(Some(Answer::Gone(reason))) => Some(reason),
            _ => self.loss.clone(),
        })
    }

    fn standing(&self, is_reading: bool) -> Standing {
        let epoch = self.switchboard.board.own_seat().activity.epoch();
        self.gauge.set_reading(epoch, is_reading);
        let backlog = self.leaving.and(self.conduit.as_ref()).map(Conduit::unacknowledged);
        Standing { flow: self.gauge.flow(epoch), is_opening: self.conduit.is_none(), backlog }
    }

    fn watch(&self, set: &mut PollSet, wants_input: bool) {
        let (reading, writing) =
            (wants_input && self.starved && !self.ended, self.leaving.is_some() && self.loss.is_none());
        if let Some(conduit) = self.conduit.as_ref().filter(|_| reading || writing) {
            conduit.watch(set, reading, writing);
        }
    }

    fn let_go(&mut self) {
        self.conduit.iter_mut().for_each(Conduit::let_go);
    }

    fn close(&mut self, departure: &Departure) {
        // The word must not land in the middle of a frame, as it would if writes over RDMA were still to be lost.
        let is_in_order = |conduit: &&Conduit| !conduit.is_rdma() || conduit.unacknowledged() == 0;
        if let (Some(conduit), None) = (self.conduit.as_ref().filter(is_in_order), &self.leaving) {
            let _ =
                conduit.socket.send(&Frame::abort(&departure.clone().into_error(self.switchboard.rank)).encode(), None);
        }
    }

    fn is_delivered(&mut self) -> bool {
        // Closing a socket that holds unread bytes resets it, and discards what has yet to leave.
        for _ in 0..64 {
            self.unread = 0..0;
            if self.read(None) == 0 {
                break;
            }
        }
        let is_unwanted = || self.switchboard.with_news(self.peer, |news| news.departure(self.peer).is_some());
        self.ended || self.conduit.as_ref().is_none_or(|it| it.unacknowledged() == 0) || is_unwanted() == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::socket::{Address, Socket};
    use crate::transport::shm::Board;

    /// Rank `rank` of two, with the test at the other end of its link.
    fn link(rank: usize) -> (TcpLink, Socket) {
        let token = u64::from_le_bytes(crate::sys::random().unwrap());
        let (listener, far) =
            (Socket::listen(Address::Local(token)).unwrap(), Socket::connect(Address::Local(token)).unwrap());
        let board = Arc::new(Board::attach(Board::create(1).unwrap(), 0, [rank].into(), !token).unwrap());
        let switchboard = Arc::new(Switchboard::new([7; 16], rank, 2, board, Box::new(|| ())));
        switchboard.connected(
            1 - rank,
            Traffic::Transfers,
            Ok(Conduit::new(listener.accept().unwrap().unwrap(), None)),
        );
        (TcpLink::open(switchboard, 1 - rank, Traffic::Transfers).unwrap(), far)
    }

    const ENVELOPE: Envelope = Envelope { packet: Packet::Eager, tag: 5, bytes: 100 };

    fn frame() -> Vec<u8> {
        let ((mut sender, far), mut frame) = (link(0), vec![0; HEADER_BYTES + 100]);
        assert!(sender.send(&ENVELOPE, View::of(&[9; 100])).unwrap());
        assert_eq!(far.read(ViewMut::of(&mut frame)).unwrap(), Some(frame.len()));
        frame
    }

    /// Feeds the frame in a few bytes at a time.
    fn deliver(frame: &[u8]) -> Result<Option<(Envelope, [u8; 100])>> {
        let ((mut receiver, far), mut payload) = (link(1), [0; 100]);
        for piece in frame.chunks(7) {
            far.send(piece, None).unwrap();
            if let Some(envelope) = receiver.peek()?
                && receiver.receive(ViewMut::of(&mut payload))?
            {
                return Ok(Some((envelope, payload)));
            }
        }
        Ok(None)
    }

    #[test]
    fn a_packet_is_a_valid_frame_and_may_arrive_in_pieces() {
        assert_eq!(wire::decode(&frame()).unwrap().1, [9; 100]);
        assert_eq!(deliver(&frame()).unwrap(), Some((ENVELOPE, [9; 100])));
    }

    #[test]
    fn no_flipped_bit_delivers_wrong_data() {
        let good = frame();
        for bit in 0..8 * good.len() {
            let mut frame = good.clone();
            frame[bit / 8] ^= 1 << (bit % 8);
            match deliver(&frame) {
                // Some bits of the header mean nothing to a link.
                Ok(delivered) => assert_eq!(delivered, Some((ENVELOPE, [9; 100])), "bit {bit}"),
                Err(failure) => assert!(failure.message().contains("rank 0"), "{failure}"),
            }
        }
    }
}
