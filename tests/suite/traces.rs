//! `GXCL_TRACE` records every collective, and `gxcl trace` checks and compares the records.

use crate::exchange::patterns::check_random_exchanges;
use crate::support::call::Call;
use crate::support::cases::{of_counts, of_every_type_and_operator};
use crate::support::tool::run_tool;
use crate::support::*;
use gxcl::trace::{Label, Side, TraceFile};
use std::path::{Path, PathBuf};

/// A temporary folder for traces.
struct TraceFolder(TempFolder);

impl TraceFolder {
    fn new() -> Self {
        Self(TempFolder::not_yet_made())
    }

    /// Makes a folder that holds the traces of a job.
    fn of_job(ranks: usize, body: impl Fn(Comm)) -> Self {
        let folder = Self::new();
        folder.record(ranks, body);
        folder
    }

    /// Runs a job that traces into this folder, and returns what it wrote to stderr.
    fn record(&self, ranks: usize, body: impl Fn(Comm)) -> String {
        log_of(&[("GXCL_TRACE", self.0.as_str())], || processes(ranks, &body))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn sorted_file_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for entry in self.0.path().read_dir().unwrap() {
            names.push(entry.unwrap().file_name().into_string().unwrap());
        }
        names.sort();
        names
    }
}

/// Runs `gxcl trace <command> <folders>`, and asserts its exit status and that its output contains all of `words`.
#[track_caller]
fn assert_tool_says(command: &str, folders: &[&TraceFolder], exit_status: i32, words: &[&str]) {
    let paths = folders.iter().map(|folder| folder.0.as_str());
    let (status, text) = run_tool(["trace", command].into_iter().chain(paths));
    assert_eq!(status, exit_status, "{text}");
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in: {text}");
}

#[test]
fn every_collective_is_recorded_and_can_be_recomputed() {
    const GROUPED_SUMS: usize = 2;
    const EXCHANGES: usize = 6;
    const SUMS_BETWEEN_EXCHANGES: usize = 2;
    let small_calls = of_every_type_and_operator().filter(|call| call.count < 200);
    let calls: Vec<Call> = small_calls.chain(of_counts([0, 30_000])).collect();
    let job = |comm: Comm| {
        for call in &calls {
            call.check(comm);
        }
        let mut buffers: [_; GROUPED_SUMS] = [[1.0; 3], [2.0; 3]];
        ok(group(|| {
            for values in &mut buffers {
                ok(comm.sum(values));
                ok(comm.barrier());
            }
        }));
        comm.split(comm.rank as i32 / 2, 0).unwrap().assert_sums(5);
        check_random_exchanges(comm, EXCHANGES);
    };

    let on_shm = TraceFolder::of_job(3, job);
    let expected_names = ["rank0-1", "rank0", "rank1-1", "rank1", "rank2-1", "rank2"];
    assert_eq!(on_shm.sorted_file_names(), expected_names.map(|name| format!("{name}.mtrc")));
    let recorded_calls = calls.len() + GROUPED_SUMS + EXCHANGES + SUMS_BETWEEN_EXCHANGES;
    let verdict = format!("{recorded_calls} calls on 3 ranks are right");
    assert_tool_says("check", &[&on_shm], 0, &[&verdict, "1 calls on 2 ranks"]);

    let on_tcp = TraceFolder::new();
    over_tcp(|| {
        on_tcp.record(3, job);
    });
    assert_tool_says("diff", &[&on_shm, &on_tcp], 0, &["records agree"]);

    // The crate that defines the format can read the trace too.
    let trace = fxtranslate::trace::Trace::load(on_shm.file("rank1.mtrc")).unwrap();
    assert!(trace.len() > 2 * calls.len());
    assert!((0..trace.len()).all(|index| trace.inputs(index).is_ok()));
}

/// Each all-reduce's input is written by an earlier call of its request, so it may be recorded only when the call runs.
#[test]
fn the_collectives_of_a_request_are_recorded_with_the_inputs_that_they_really_had() {
    let folder = TraceFolder::of_job(2, |comm| {
        let sent = comm.own_values(1000);
        let mut values = vec![0.0; 1000];
        let mut later_values = comm.own_values(5);
        let chain = request::Request::start(|| {
            ok(comm.send_values(&sent, comm.next(), 0));
            ok(comm.recv_values(&mut values, comm.next(), 0));
            ok(comm.sum(&mut values));
            ok(comm.sum(&mut values));
        });
        ok(comm.sum(&mut later_values));
        ok(chain.wait());
        assert_all(&values, 6.0);
    });
    assert_tool_says("check", &[&folder], 0, &["3 calls on 2 ranks are right"]);
}

/// Where the output of one call lies in a trace file.
struct RecordedOutput {
    call: u64,
    file_offset: usize,
}

/// Lists the outputs in a trace that are not empty.
fn recorded_outputs(path: &Path) -> Vec<RecordedOutput> {
    let file = unsafe { TraceFile::open(path) }.unwrap();
    let file_start = file.as_ref().as_ptr().addr();
    let mut outputs = Vec::new();
    for record in file.records() {
        let record = record.unwrap();
        let Some(label) = Label::parse(record.name) else { continue };
        if label.side == Side::Output && !record.data.is_empty() {
            outputs.push(RecordedOutput { call: label.call, file_offset: record.data.as_ptr().addr() - file_start });
        }
    }
    outputs
}

#[test]
fn a_wrong_bit_in_any_output_is_found() {
    let folder = TraceFolder::of_job(2, |comm| {
        for call in of_counts([5]) {
            call.check(comm);
        }
        check_random_exchanges(comm, 4);
    });
    let path = folder.file("rank1.mtrc");
    let intact = std::fs::read(&path).unwrap();
    let outputs = recorded_outputs(&path);
    assert!(outputs.len() > 22);
    for RecordedOutput { call, file_offset } in outputs {
        let mut corrupted = intact.clone();
        corrupted[file_offset] ^= 1;
        std::fs::write(&path, corrupted).unwrap();
        assert_tool_says("check", &[&folder], 1, &[&format!("call {call} is wrong on rank 1"), "element 0 is"]);
    }
}

#[test]
fn a_truncated_trace_is_read_as_far_as_it_goes() {
    let job = |comm: Comm| {
        for _ in 0..4 {
            comm.assert_sums(1000);
        }
    };
    let whole = TraceFolder::of_job(2, job);
    let truncated = TraceFolder::of_job(2, job);
    let path = truncated.file("rank1.mtrc");
    std::fs::OpenOptions::new().write(true).open(&path).unwrap().set_len(18_000).unwrap();
    let last_whole_record = "record 4, AllReduce \"gxcl output call=1 op=sum\", float32[1000], from 3: 3.0";
    assert_tool_says("show", &[&truncated], 0, &["warning", "cut short in record 5", last_whole_record]);
    assert_tool_says("check", &[&truncated], 0, &["warning", "2 calls on 2 ranks are right"]);
    assert_tool_says("diff", &[&whole, &truncated], 1, &["warning", "ends before the expected record 5"]);

    std::fs::remove_file(&path).unwrap();
    assert_tool_says("check", &[&truncated], 2, &["no trace of rank 1"]);
    assert_tool_says("diff", &[&whole, &truncated], 1, &["rank1.mtrc is missing"]);
}

#[test]
fn a_second_run_keeps_the_traces_of_the_first() {
    let folder = TraceFolder::of_job(1, |comm| comm.assert_sums(1));
    let first = std::fs::read(folder.file("rank0.mtrc")).unwrap();
    let log = folder.record(1, |comm| comm.assert_sums(2));
    assert!(log.contains("so this trace is rank0.2.mtrc"), "{log}");
    assert!(std::fs::read(folder.file("rank0.mtrc")).unwrap() == first);
}

#[test]
fn a_full_disk_ends_the_trace_and_not_the_job() {
    let log = TraceFolder::new().record(2, |comm| {
        set_resource_limit(libc::RLIMIT_FSIZE as _, 50_000);
        for _ in 0..20 {
            comm.assert_sums(1000);
        }
    });
    assert_eq!(log.matches("the trace ends here").count(), 2, "{log}");
}

#[test]
fn a_folder_that_cannot_be_made_fails_the_init() {
    let folder = TraceFolder::of_job(1, |_| ());
    let below_a_file = folder.file("rank0.mtrc/x");
    log_of(&[("GXCL_TRACE", below_a_file.to_str().unwrap())], || {
        fails(unsafe { gxclCommInitFromEnv(&mut null_mut()) }, gxclSystemError, &["GXCL_TRACE", "rank0.mtrc/x"]);
    });
}
