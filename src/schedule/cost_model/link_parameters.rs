//! The latency and the bandwidth of the links between hosts, in the form in which ranks agree on them.

use std::fmt;
use std::time::Duration;

/// What the cost model assumes of every link between hosts. Where links differ, it describes the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkParameters {
    /// The time that a small packet takes in one direction.
    pub latency_nanos: u64,
    /// How fast a host can send to all others together. It is never 0. Each rank measures only its own connections, so
    /// where several ranks of a host send at once, this can be too low.
    pub bytes_per_second: u64,
}

impl LinkParameters {
    /// Gigabit Ethernet is assumed for TCP between hosts, until the traffic shows something else.
    pub const ETHERNET: Self = Self { latency_nanos: 50_000, bytes_per_second: 125_000_000 };
    /// TCP within one host is as fast as a core can copy.
    pub const LOOPBACK: Self = Self { latency_nanos: 5_000, bytes_per_second: 3_000_000_000 };
    /// RDMA is not measured.
    pub const RDMA: Self = Self { latency_nanos: 3_000, bytes_per_second: 10_000_000_000 };

    /// Replaces each parameter that some rank has measured.
    pub fn updated_by(self, measured: Measurement) -> Self {
        Self {
            latency_nanos: measured.latency.map_or(self.latency_nanos, decode),
            bytes_per_second: measured.bandwidth.map_or(self.bytes_per_second, decode),
        }
    }

    pub fn round_trip(self) -> Duration {
        Duration::from_nanos(2 * self.latency_nanos)
    }

    /// How long a host takes to send so many bytes, in nanoseconds.
    pub fn nanos_for(self, bytes: u64) -> u64 {
        let nanos = u128::from(bytes) * 1_000_000_000 / u128::from(self.bytes_per_second);
        u64::try_from(nanos).unwrap_or(u64::MAX)
    }

    pub fn bytes_in(self, time: Duration) -> usize {
        (time.as_nanos() * u128::from(self.bytes_per_second) / 1_000_000_000) as usize
    }
}

impl fmt::Display for LinkParameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let micros = self.latency_nanos.div_ceil(1000);
        let megabits = (8 * self.bytes_per_second).div_ceil(1_000_000);
        write!(f, "a latency of {micros} us and a bandwidth of {megabits} Mbit/s")
    }
}

/// The worst parameters that some ranks have measured, each rounded to one byte so that both fit in a packet's tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Measurement {
    latency: Option<Code>,
    bandwidth: Option<Code>,
}

/// A number on a logarithmic scale, with four steps for each power of two.
type Code = std::num::NonZeroU8;

const STEP_BITS: u32 = 2;
/// Parameters are kept in this range, so that no cost overflows, whatever a peer has sent.
const SMALLEST_PARAMETER: u64 = 1 << 8;
const LARGEST_PARAMETER: u64 = 1 << 40;

fn encode(parameter: u64) -> Option<Code> {
    let parameter = parameter.clamp(SMALLEST_PARAMETER, LARGEST_PARAMETER);
    let exponent = parameter.ilog2() - STEP_BITS;
    let step = (parameter >> exponent) as u32 % (1 << STEP_BITS);
    Code::new(((exponent << STEP_BITS) + step) as u8)
}

fn decode(code: Code) -> u64 {
    let exponent = u32::from(code.get()) >> STEP_BITS;
    let mantissa = (1 << STEP_BITS) + u128::from(code.get()) % (1 << STEP_BITS);
    (mantissa << exponent).clamp(SMALLEST_PARAMETER.into(), LARGEST_PARAMETER.into()) as u64
}

impl Measurement {
    pub fn new(latency: Option<Duration>, bytes_per_second: Option<u64>) -> Self {
        Self {
            latency: latency.and_then(|latency| encode(latency.as_nanos() as u64)),
            bandwidth: bytes_per_second.and_then(encode),
        }
    }

    /// Keeps the worse of each parameter. The order in which measurements are merged makes no difference.
    pub fn merged_with(self, other: Self) -> Self {
        let bandwidths = self.bandwidth.into_iter().chain(other.bandwidth);
        Self { latency: self.latency.max(other.latency), bandwidth: bandwidths.min() }
    }

    pub fn to_bits(self) -> u16 {
        u16::from_le_bytes([self.latency, self.bandwidth].map(|code| code.map_or(0, Code::get)))
    }

    pub fn from_bits(bits: u16) -> Self {
        let [latency, bandwidth] = bits.to_le_bytes().map(Code::new);
        Self { latency, bandwidth }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_loses_at_most_a_fifth_on_its_way_to_a_peer() {
        for parameter in (8..40).flat_map(|exponent| [1u64 << exponent, (5 << exponent) / 4 - 1, (2 << exponent) - 1]) {
            let sent = Measurement::new(Some(Duration::from_nanos(parameter)), Some(parameter));
            let parameters = LinkParameters::ETHERNET.updated_by(Measurement::from_bits(sent.to_bits()));
            assert_eq!(parameters.latency_nanos, parameters.bytes_per_second);
            assert!((parameter * 4 / 5..=parameter).contains(&parameters.latency_nanos), "{parameter}");
        }
    }

    #[test]
    fn the_worst_link_counts_and_a_rank_without_a_measurement_does_not() {
        let near_and_slow = Measurement::new(Some(Duration::from_nanos(1 << 10)), Some(1 << 20));
        let far_and_fast = Measurement::new(Some(Duration::from_nanos(1 << 20)), Some(1 << 30));
        let merged = Measurement::default().merged_with(near_and_slow).merged_with(far_and_fast);
        let worst = LinkParameters { latency_nanos: 1 << 20, bytes_per_second: 1 << 20 };
        assert_eq!(LinkParameters::RDMA.updated_by(merged.merged_with(Measurement::default())), worst);
        assert_eq!(LinkParameters::RDMA.updated_by(Measurement::default()), LinkParameters::RDMA);
    }
}
