//! `GXCL_TIMELINE` records each rank's calls and ranges, and `gxcl timeline` merges them.

use crate::support::tool::{output_of_tool, run_tool};
use crate::support::*;
use gxcl::timeline::RankTimeline;
use serde_json::Value;
use std::ffi::CStr;
use std::path::PathBuf;

/// A temporary folder for timelines.
struct TimelineFolder(TempFolder);

impl TimelineFolder {
    fn new() -> Self {
        Self(TempFolder::not_yet_made())
    }

    /// Runs `job` with the timeline on, and returns what it wrote to stderr.
    fn record(&self, job: impl FnOnce()) -> String {
        log_of(&[("GXCL_TIMELINE", self.0.as_str())], job)
    }

    fn file_of(&self, rank: usize) -> PathBuf {
        let mut paths = self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.find(|path| path.file_name().unwrap().to_str().unwrap().starts_with(&format!("rank{rank}-"))).unwrap()
    }

    /// Returns the tool's summary, and the slices of the merged timeline.
    fn merge(&self) -> (String, Vec<Value>) {
        let output = self.0.path_of("job.json");
        let summary = output_of_tool(["timeline", self.0.as_str(), "-o", &output]);
        let merged: Value = serde_json::from_slice(&std::fs::read(output).unwrap()).unwrap();
        let events = merged["traceEvents"].as_array().unwrap();
        let slices: Vec<_> = events.iter().filter(|event| event["ph"] == "X").cloned().collect();
        assert_slices_nest(&slices);
        (summary, slices)
    }
}

fn nanos(micros: &Value) -> u64 {
    (micros.as_f64().unwrap() * 1000.0).round() as u64
}

fn start_of(slice: &Value) -> u64 {
    nanos(&slice["ts"])
}

fn end_of(slice: &Value) -> u64 {
    start_of(slice) + nanos(&slice["dur"])
}

/// Perfetto drops a slice that overlaps another of its track in part.
fn assert_slices_nest(slices: &[Value]) {
    for (index, earlier) in slices.iter().enumerate() {
        for later in slices[index + 1..].iter().take(50).filter(|later| later["tid"] == earlier["tid"]) {
            assert!(end_of(later) <= end_of(earlier) || start_of(later) >= end_of(earlier), "{earlier} {later}");
        }
    }
}

fn of_category<'a>(slices: &'a [Value], category: &'a str, rank: usize) -> Vec<&'a Value> {
    slices.iter().filter(|slice| slice["cat"] == category && slice["pid"] == rank).collect()
}

fn in_range(comm: Comm, name: &CStr, body: impl FnOnce()) {
    ok(unsafe { gxclRangePush(name.as_ptr(), comm.raw) });
    body();
    ok(gxclRangePop(comm.raw));
}

/// Makes a rank's file look as if its host had another clock, which is off by so much and runs 0.01% fast.
fn move_to_other_clock(path: PathBuf, offset: Duration) {
    let mut bytes = std::fs::read(&path).unwrap();
    let (words, _) = bytes.as_chunks_mut::<8>();
    let init_end = u64::from_le_bytes(words[6]) as i64;
    let shift = |word: &mut [u8; 8]| {
        let time = i64::from_le_bytes(*word);
        *word = if time == 0 { 0 } else { time + offset.as_nanos() as i64 + (time - init_end) / 10_000 }.to_le_bytes();
    };
    let (header, events) = words.split_at_mut(24);
    header[4][0] ^= 1;
    header[5..7].iter_mut().for_each(shift);
    header[7] = (u64::from_le_bytes(header[7]) + offset.as_nanos() as u64).to_le_bytes();
    events.chunks_mut(24).flat_map(|event| &mut event[1..3]).for_each(shift);
    std::fs::write(path, bytes).unwrap();
}

fn layers_with_slow_rank_2(comm: Comm) {
    for _ in 0..10 {
        in_range(comm, c"layer", || sleep_ms(if comm.rank == 2 { 40 } else { 1 }));
        comm.assert_sums(1000);
        ok(group(|| {
            ok(comm.send(&[0; 8], comm.next(), 3));
            ok(comm.recv_any(&mut [0; 8], 3, &mut 0));
        }));
    }
}

#[test]
fn a_planted_delay_shows_on_its_rank_and_no_receive_ends_before_its_send_although_a_clock_is_off() {
    on_each_transport(|_| {
        let folder = TimelineFolder::new();
        folder.record(|| processes(3, layers_with_slow_rank_2));
        let (_, true_slices) = folder.merge();
        move_to_other_clock(folder.file_of(2), Duration::from_secs(7));
        let (summary, slices) = folder.merge();
        assert_eq!(summary.matches("aligned within").count(), 1, "{summary}");

        for rank in 0..3 {
            let sends = of_category(&slices, "send", rank);
            let receives = of_category(&slices, "receive", (rank + 1) % 3);
            assert_eq!((sends.len(), receives.len(), of_category(&slices, "range", rank).len()), (10, 10, 10));
            for (send, receive) in sends.into_iter().zip(receives) {
                assert!(receive["args"]["from"] == rank && receive["args"]["number"] == send["args"]["number"]);
                assert!(end_of(receive) > start_of(send), "{send} {receive}");
            }
        }
        let waits_for_2 = of_category(&slices, "waiting", 0).into_iter().filter(|wait| wait["args"]["rank"] == 2);
        assert!(waits_for_2.map(|wait| nanos(&wait["dur"])).sum::<u64>() > 200_000_000);
        let time_of_last_range = |slices| start_of(of_category(slices, "range", 2)[9]);
        assert!(time_of_last_range(&slices).abs_diff(time_of_last_range(&true_slices)) < 20_000_000);
    });
}

#[test]
fn a_killed_job_leaves_all_its_events_and_shows_the_rank_that_never_came() {
    let folder = TimelineFolder::new();
    folder.record(|| {
        let ranks = start_processes(2, |comm| {
            ok(comm.barrier());
            in_range(comm, c"stuck", || if comm.rank == 0 { ok(comm.barrier()) } else { sleep_until_killed() });
        });
        crate::status::assert_status_shows(
            &ranks[0],
            &["waits for rank 1", "#1 Barrier", "rank 1: in no call for 0.2"],
        );
    });
    let (_, slices) = folder.merge();
    assert_eq!(of_category(&slices, "range", 1)[0]["args"]["outcome"], "unfinished");
    assert_eq!(of_category(&slices, "collective", 0).len(), 2);
    assert_eq!(of_category(&slices, "waiting", 0).last().unwrap()["name"], "waiting for rank 1");
}

#[test]
fn names_stay_text() {
    let hostile = c"\"},{\"ph\":\\ \n\x1b[0m <b>";
    let too_long = std::ffi::CString::new(format!("x{}", "é".repeat(100))).unwrap();
    let folder = TimelineFolder::new();
    folder.record(|| {
        processes(1, |comm| {
            in_range(comm, hostile, || in_range(comm, &too_long, || in_range(comm, c"\xff", || {})));
            ok(gxclRangePop(comm.raw));
        })
    });
    let names: Vec<_> = folder.merge().1.iter().map(|slice| slice["name"].clone()).collect();
    assert_eq!(names, [hostile.to_str().unwrap(), &format!("x{}", "é".repeat(63)), "\u{fffd}"]);
}

#[test]
fn a_file_keeps_the_latest_events_in_a_bounded_size_or_in_what_room_there_is() {
    for (size_limit, events, largest_size) in [(usize::MAX, 140_000, 24 * MIB), (100 * KIB, 1000, 100 * KIB)] {
        let folder = TimelineFolder::new();
        let log = folder.record(|| {
            processes(1, |comm| {
                set_resource_limit(libc::RLIMIT_FSIZE, size_limit);
                in_range(comm, c"overwritten", || (2..events).for_each(|_| ok(comm.barrier())));
                in_range(comm, c"last", || {});
            })
        });
        let timeline = RankTimeline::read(&folder.file_of(0)).unwrap();
        assert!(folder.file_of(0).metadata().unwrap().len() <= largest_size as u64);
        assert!(timeline.lost_events > 0 && timeline.lost_events + timeline.events.len() as u64 == events);
        assert!(
            timeline.events.is_sorted_by_key(|event| event.start) && timeline.events.last().unwrap().name == "last"
        );
        assert_eq!(log.contains("cannot grow"), size_limit != usize::MAX, "{log}");
    }
}

#[test]
fn bad_folders_and_files_are_refused_by_name() {
    let folder = TimelineFolder::new();
    let refusal = || {
        let (status, output) = run_tool(["timeline", folder.0.as_str(), "-o", "/dev/null"]);
        assert_eq!(status, 1, "{output}");
        output
    };
    assert!(refusal().contains("cannot read the folder"));
    std::fs::create_dir(folder.0.path()).unwrap();
    assert!(refusal().contains("GXCL_TIMELINE"));
    let newer = [b"GXTL\x02\0\0\0".as_slice(), &[0; 184]].concat();
    for (content, cause) in [(vec![], "before its header"), (vec![b'x'; 500], "not a timeline"), (newer, "version 2")] {
        std::fs::write(folder.0.path_of("bad.gxtl"), content).unwrap();
        assert!(refusal().contains("bad.gxtl") && refusal().contains(cause), "{}", refusal());
    }

    log_of(&[("GXCL_TIMELINE", "/dev/null/folder")], || {
        fails(unsafe { gxclCommInitFromEnv(&mut null_mut()) }, gxclSystemError, &["GXCL_TIMELINE"]);
    });
}

#[test]
fn in_a_broadcast_the_ranks_wait_only_for_the_root() {
    let folder = TimelineFolder::new();
    folder.record(|| {
        processes(3, |comm| {
            sleep_ms([0, 100, 100][comm.rank]);
            ok(comm.broadcast(&mut vec![0; 8 * MIB], 1));
        })
    });
    let (_, slices) = folder.merge();
    assert!(matches!(of_category(&slices, "waiting", 0)[..], [wait] if wait["args"]["rank"] == 1));
}

#[test]
fn missing_ranks_damaged_files_and_several_runs_are_noted() {
    let folder = TimelineFolder::new();
    folder.record(|| threads(3, |comm| comm.duplicate().assert_sums(5)));
    std::fs::write(folder.file_of(1), "").unwrap();
    let (summary, _) = folder.merge();
    assert!(
        summary.contains("2 of the 3 ranks") && summary.contains("left out") && !summary.contains("runs"),
        "{summary}"
    );
    folder.record(|| processes(2, |comm| comm.assert_sums(5)));
    assert!(folder.merge().0.contains("several runs"));
}
