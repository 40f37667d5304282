//! Reads budgets, bandwidths and latencies as people type them. Each needs a unit wherever one could be in doubt.

use crate::size;

/// A smaller budget without a unit is refused, since the user has most likely meant gigabytes.
const MIN_BARE_BYTES: usize = 1024;
const DECIMAL_PREFIXES: &[(&str, f64)] = &[("k", 1e3), ("m", 1e6), ("g", 1e9), ("t", 1e12)];
const TIME_UNITS: &[(&str, f64)] = &[("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];

pub fn parse_budget(text: &str) -> Result<usize, String> {
    let bytes = size::parse(text)?;
    match text.trim().parse::<f64>() {
        Ok(number) if number > 0.0 && bytes < MIN_BARE_BYTES => {
            Err(format!("did you mean {number}G? Give a unit; {number}B means bytes"))
        }
        _ => Ok(bytes),
    }
}

fn split_unit(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    Some((number.parse().ok().filter(|number: &f64| *number < 1e15)?, unit.trim_start()))
}

/// Returns bytes a second. The prefixes are powers of 1000, as on data sheets, unless they are written as in `GiB/s`.
fn parse_rate(text: &str, bare_prefix_means_bytes: bool) -> Option<f64> {
    let (number, unit) = split_unit(text)?;
    let lower = unit.to_ascii_lowercase();
    let (index, (prefix, factor)) =
        DECIMAL_PREFIXES.iter().enumerate().find(|(_, (prefix, _))| lower.starts_with(prefix))?;
    let has_capital_b = unit.contains('B');
    let bytes_in_unit = match lower[prefix.len()..].trim_end_matches("/s").trim_end_matches("ps") {
        "bit" | "bits" | "be" => factor / 8.0,
        "ib" => 1024f64.powi(index as i32 + 1),
        "b" if has_capital_b || bare_prefix_means_bytes => *factor,
        "b" => factor / 8.0,
        "" if bare_prefix_means_bytes => *factor,
        _ => return None,
    };
    Some(number * bytes_in_unit).filter(|&rate| rate >= 1.0)
}

pub fn parse_memory_bandwidth(text: &str) -> Result<f64, String> {
    parse_rate(text, true).ok_or("expected a rate such as 50GB/s or 1.2TB/s".to_owned())
}

/// A bare `10G` is refused, since it could mean bits or bytes.
pub fn parse_link_bandwidth(text: &str) -> Result<f64, String> {
    parse_rate(text, false).ok_or("expected a rate in bits or bytes, such as 10Gbit or 125MB/s".to_owned())
}

/// Returns seconds.
pub fn parse_latency(text: &str) -> Result<f64, String> {
    let seconds = split_unit(text).and_then(|(number, unit)| {
        let (_, factor) = TIME_UNITS.iter().find(|(name, _)| unit.eq_ignore_ascii_case(name))?;
        Some(number * factor)
    });
    seconds.ok_or("expected a time with a unit, such as 50us or 2ms".to_owned())
}

#[test]
fn rates_tell_bits_from_bytes() {
    for text in ["1Gbit", "1gbit/s", "1 Gbps", "1Gb/s", "1GbE", "1000mbit", "125MB/s"] {
        assert_eq!(parse_link_bandwidth(text), Ok(125e6), "{text}");
    }
    for text in ["50G", "50GB/s", "50 gb/s", "0.05TB"] {
        assert_eq!(parse_memory_bandwidth(text), Ok(50e9), "{text}");
    }
    assert_eq!(parse_memory_bandwidth("1GiB/s"), Ok(f64::from(1 << 30)));
    for bad in ["", "10", "10G", "0Gbit", "-1Gbit", "1Xbit"] {
        assert!(parse_link_bandwidth(bad).is_err(), "{bad}");
    }
}
