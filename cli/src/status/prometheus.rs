//! The counters in the text format of Prometheus.

use super::measurement::Measurement;
use super::verdict::Verdict;
use gxcl::{Counters, PeerCounters};

/// A metric's name after `gxcl_`, its help, and its value. A name that ends in `_total` is that of a counter.
type Metric<Of> = (&'static str, &'static str, fn(&Of) -> f64);

const OF_RANK: [Metric<Counters>; 5] = [
    ("calls_total", "Collectives, sends and receives.", |rank| rank.calls as f64),
    ("bytes_total", "The size of each call's larger buffer.", |rank| rank.bytes as f64),
    ("call_seconds_total", "Time in calls, from their first wait.", |rank| rank.time_in_calls.as_secs_f64()),
    ("wait_seconds_total", "Time in calls with nothing to do.", |rank| rank.time_waiting.as_secs_f64()),
    ("reconnects_total", "Connections that have been replaced.", |rank| rank.reconnects as f64),
];

const OF_PEER: [Metric<PeerCounters>; 9] = [
    ("peer_calls_total", "Sends to the peer and receives from it.", |peer| peer.calls as f64),
    ("peer_sent_bytes_total", "Bytes sent to the peer.", |peer| peer.bytes_sent as f64),
    ("peer_received_bytes_total", "Bytes received from the peer.", |peer| peer.bytes_received as f64),
    ("peer_arrival_wait_seconds_total", "Waits for the peer to arrive.", |peer| peer.arrival_wait.as_secs_f64()),
    ("peer_transfer_wait_seconds_total", "Waits for it after that.", |peer| peer.transfer_wait.as_secs_f64()),
    ("peer_late_calls_total", "Calls in which the peer was late.", |peer| peer.late_calls as f64),
    ("peer_reconnects_total", "Connections to the peer that have been replaced.", |peer| peer.reconnects as f64),
    ("peer_link_busy_ratio", "Time with data on its way to the peer.", |peer| peer.link_busy_percent as f64 / 100.0),
    ("peer_round_trip_seconds", "The shortest round trip over TCP.", |peer| peer.round_trip.as_secs_f64()),
];

/// A set of labels, and what they stand for.
type Labelled<Of> = (String, Of);

pub fn metrics(measurements: &[Measurement]) -> String {
    let mut is_active = Vec::new();
    let mut is_straggler = Vec::new();
    let mut ranks = Vec::new();
    let mut peers = Vec::new();
    for measurement in measurements {
        let straggler = Verdict::of(measurement).straggler;
        for (rank, summary) in measurement.status.ranks.iter().enumerate() {
            let host = summary.host.replace('\\', r"\\").replace('"', r#"\""#);
            let labels = format!(r#"communicator="{:08x}",rank="{rank}",host="{host}""#, measurement.status.id);
            is_active.push((labels.clone(), summary.is_active));
            is_straggler.push((labels.clone(), straggler == Some(rank)));
            if let Some(counters) = &summary.counters {
                peers.extend(
                    counters.peers.iter().map(|(peer, &counters)| (format!(r#"{labels},peer="{peer}""#), counters)),
                );
                ranks.push((labels, counters.totals));
            }
        }
    }

    let as_number: fn(&bool) -> f64 = |&is_so| is_so.into();
    let mut text = family(&("rank_active", "Whether the rank answers and takes part.", as_number), &is_active);
    text += &family(&("straggler", "Whether the rank holds up the others.", as_number), &is_straggler);
    text.extend(OF_RANK.iter().map(|metric| family(metric, &ranks)));
    text.extend(OF_PEER.iter().map(|metric| family(metric, &peers)));
    text
}

fn family<Of>((name, help, value_of): &Metric<Of>, samples: &[Labelled<Of>]) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let mut text = format!("# HELP gxcl_{name} {help}\n# TYPE gxcl_{name} {kind}\n");
    for (labels, sample) in samples {
        text += &format!("gxcl_{name}{{{labels}}} {}\n", value_of(sample));
    }
    text
}
