//! Measures one direction of the link between two ranks, on a communicator of their own.
//!
//! A ping-pong gives the latency. Then the sender doubles the size of a message, which the receiver acknowledges with one
//! byte, until it takes long enough to give the bandwidth. A path that drops large packets shows as a size that never arrives.

use super::time_limit::{Interruption, within};
use gxcl::{Communicator, Init, Route, UniqueId};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// The init and the first round trip each get this long.
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// A message gets this long, plus [`STALL_FACTOR`] times as long as the one before it has taken.
const STALL_LIMIT: Duration = Duration::from_secs(2);
const STALL_FACTOR: u32 = 10;

const MAX_ROUND_TRIPS: u32 = 101;
/// A batch of round trips is cut to about this time on a long link.
const BATCH_TIME: Duration = Duration::from_millis(50);
const BATCHES: usize = 5;

pub const FIRST_BYTES: usize = 256;
const MAX_BYTES: usize = 16 << 20;
/// A message that takes this long, and also [`LONG_ROUND_TRIPS`], shows the bandwidth rather than the latency.
const LONG_TIME: Duration = Duration::from_millis(100);
const LONG_ROUND_TRIPS: u32 = 4;
/// The best of so many messages counts, so that neither a lost packet nor a busy CPU does.
const REPEATS: usize = 3;
const TAG: u64 = 0;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Role {
    pub is_sender: bool,
    /// The rank that has made the unique id accepts the connection, and the other one dials.
    pub has_made_id: bool,
}

/// What a rank has found. The receiver fills in only `failure`.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub transport: Option<Transport>,
    /// The receiver's address, if the transport is TCP.
    pub address: Option<IpAddr>,
    pub latency_us: Option<f64>,
    pub bytes_per_second: Option<u64>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    Shm,
    Tcp,
    Rdma,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// A message of this size was not acknowledged in time, although the smaller ones were.
    Stalled {
        bytes: usize,
    },
    Other(String),
}

impl From<Interruption> for Failure {
    fn from(interruption: Interruption) -> Self {
        Self::Other(interruption.to_string())
    }
}

/// Both ranks of the pair must call this.
pub fn run(id: UniqueId, role: Role) -> Outcome {
    let mut outcome = Outcome::default();
    outcome.failure = connect_and_test(id, role, &mut outcome).err();
    outcome
}

fn connect_and_test(id: UniqueId, role: Role, outcome: &mut Outcome) -> Result<(), Failure> {
    let pair = Pair::connect(id, role)?;
    let result = if role.is_sender { pair.measure(outcome) } else { pair.answer().map_err(Failure::from) };
    if result.is_err() {
        // A destroy would wait for data that cannot be delivered.
        pair.comm.abort();
    }
    result
}

/// The sender announces each step, so that the receiver need not guess what it has measured.
#[derive(Clone, Copy)]
struct Step {
    bytes: usize,
    /// With no messages, the step ends the test.
    messages: u32,
    limit: Duration,
}

impl Step {
    const END: Self = Self { bytes: 0, messages: 0, limit: Duration::ZERO };

    fn encode(self) -> [u64; 3] {
        [self.bytes as u64, self.messages.into(), self.limit.as_millis() as u64]
    }

    fn decode([bytes, messages, limit_ms]: [u64; 3]) -> Self {
        Self { bytes: MAX_BYTES.min(bytes as usize), messages: messages as u32, limit: Duration::from_millis(limit_ms) }
    }
}

struct Pair {
    comm: Communicator,
    peer: usize,
}

impl Pair {
    fn connect(id: UniqueId, role: Role) -> Result<Self, Interruption> {
        let rank = usize::from(!role.has_made_id);
        let pending = Init::rank(id, rank, 2).start().map_err(Interruption::Failed)?;
        if !pending.wait_timeout(CONNECT_LIMIT) {
            return Err(Interruption::TimedOut(CONNECT_LIMIT));
        }
        let pair = Self { comm: pending.wait().map_err(Interruption::Failed)?, peer: 1 - rank };
        // The rank that is known to be able to dial sends first, and so opens the link.
        let opened = within(CONNECT_LIMIT, &pair.comm, || {
            if role.has_made_id { pair.acknowledge(&mut [0]) } else { pair.time_message(&[0]).map(drop) }
        });
        opened.map(|()| pair)
    }

    fn time_message(&self, message: &[u8]) -> gxcl::Result<Duration> {
        let start = Instant::now();
        self.comm.send(message, self.peer, TAG)?;
        self.comm.recv(&mut [0u8], Some(self.peer), TAG)?;
        Ok(start.elapsed())
    }

    fn acknowledge(&self, message: &mut [u8]) -> gxcl::Result<()> {
        self.comm.recv(message, Some(self.peer), TAG)?;
        self.comm.send(&[0u8], self.peer, TAG)
    }

    /// The receiver's part.
    fn answer(&self) -> Result<(), Interruption> {
        let mut buffer = Vec::new();
        loop {
            let mut words = [0u64; 3];
            within(CONNECT_LIMIT, &self.comm, || self.comm.recv(&mut words, Some(self.peer), TAG))?;
            let step = Step::decode(words);
            if step.messages == 0 {
                return Ok(());
            }
            // Filling the buffer maps its pages before the timing starts.
            buffer.resize(step.bytes, 1);
            // The sender must be the first to give up, or it would see an error and not a stall.
            within(step.limit + STALL_LIMIT, &self.comm, || {
                self.comm.send(&[0u8], self.peer, TAG)?;
                (0..step.messages).try_for_each(|_| self.acknowledge(&mut buffer))
            })?;
        }
    }

    /// The sender's part.
    fn measure(&self, outcome: &mut Outcome) -> Result<(), Failure> {
        match self.comm.route_to(self.peer).map_err(Interruption::Failed)? {
            Route::SharedMemory => outcome.transport = Some(Transport::Shm),
            Route::Rdma => outcome.transport = Some(Transport::Rdma),
            Route::Tcp(address) => {
                outcome.transport = Some(Transport::Tcp);
                outcome.address = address;
            }
            _ => {}
        }
        let round_trip = self.round_trip()?;
        outcome.latency_us = Some(round_trip.as_secs_f64() / 2.0 * 1e6);
        outcome.bytes_per_second = Some(self.bandwidth(round_trip)?);
        self.comm.send(&Step::END.encode(), self.peer, TAG).map_err(Interruption::Failed)?;
        Ok(())
    }

    /// Returns the time from sending each message to its acknowledgement, the shortest first.
    fn run_step(&self, step: Step) -> Result<Vec<Duration>, Interruption> {
        let message = vec![1u8; step.bytes];
        let mut times = within(step.limit, &self.comm, || {
            self.comm.send(&step.encode(), self.peer, TAG)?;
            self.comm.recv(&mut [0u8], Some(self.peer), TAG)?;
            (0..step.messages).map(|_| self.time_message(&message)).collect::<gxcl::Result<Vec<_>>>()
        })?;
        times.sort();
        Ok(times)
    }

    /// Returns the lowest median of a few batches, since the scheduler may at first keep both ranks on one CPU.
    fn round_trip(&self) -> Result<Duration, Interruption> {
        let first = self.run_step(Step { bytes: 1, messages: 1, limit: CONNECT_LIMIT })?[0];
        let messages = (BATCH_TIME.div_duration_f64(first) as u32).clamp(1, MAX_ROUND_TRIPS);
        let batch = Step { bytes: 1, messages, limit: CONNECT_LIMIT + first * messages * STALL_FACTOR };
        let mut lowest = Duration::MAX;
        for _ in 0..BATCHES {
            let times = self.run_step(batch)?;
            lowest = lowest.min(times[times.len() / 2]);
        }
        Ok(lowest)
    }

    fn bandwidth(&self, round_trip: Duration) -> Result<u64, Failure> {
        let long_time = LONG_TIME.max(round_trip * LONG_ROUND_TRIPS);
        let mut bytes = FIRST_BYTES;
        let mut time = round_trip;
        loop {
            let limit = STALL_LIMIT + time * STALL_FACTOR;
            let is_last = |time| time >= long_time || bytes == MAX_BYTES;
            time = Duration::MAX;
            for _ in 0..REPEATS {
                time = match self.run_step(Step { bytes, messages: 1, limit }) {
                    Ok(times) => time.min(times[0]),
                    Err(Interruption::TimedOut(_)) => return Err(Failure::Stalled { bytes }),
                    Err(failure) => return Err(failure.into()),
                };
                if !is_last(time) {
                    break;
                }
            }
            if is_last(time) {
                // Where the round trip is most of the time, subtracting all of it would magnify its noise.
                let transfer_time = time - round_trip.min(time / 2);
                return Ok((bytes as f64 / transfer_time.as_secs_f64()) as u64);
            }
            bytes *= 2;
        }
    }
}
