//! `GXCL_TRACE`, judged by the tool.

use crate::support::cases::{of_counts, of_every_type_and_operator};
use crate::support::*;
use gxcl::trace::{Label, Side, TraceFile};
use std::path::{Path, PathBuf};

struct Folder(PathBuf);

impl Folder {
    /// With the traces of a job.
    fn of(ranks: usize, body: impl Fn(Comm)) -> Self {
        let folder = Self(std::env::temp_dir().join(format!("gxcl-{}", unique_name())));
        folder.record(ranks, body);
        folder
    }

    fn record(&self, ranks: usize, body: impl Fn(Comm)) -> String {
        log_of(&[("GXCL_TRACE", self.0.to_str().unwrap())], || processes(ranks, &body))
    }

    fn names(&self) -> Vec<String> {
        let mut names =
            Vec::from_iter(self.0.read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()));
        (names.sort(), names).1
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

/// Runs `gxcl trace`, which `cargo test` has built beside this test.
#[track_caller]
fn assert_says(command: &str, paths: &[&Path], status: i32, words: &[&str]) {
    let tool = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("gxcl");
    let output = std::process::Command::new("timeout")
        .arg("100")
        .arg(tool)
        .args(["trace", command])
        .args(paths)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.code() == Some(status) && words.iter().all(|word| text.contains(word)),
        "{}: {text}",
        output.status
    );
}

#[test]
fn every_collective_is_recorded_and_can_be_recomputed() {
    let calls = || of_every_type_and_operator().filter(|call| call.count < 200).chain(of_counts([0, 30_000]));
    let job = |comm: Comm| {
        calls().for_each(|call| call.check(comm));
        let mut values = [[1.0; 3], [2.0; 3]];
        ok(group(|| values.iter_mut().for_each(|values| (ok(comm.sum(values)), ok(comm.barrier())).0)));
        comm.split(comm.rank as i32 / 2, 0).unwrap().assert_sums(5);
        crate::exchange::random_patterns(comm, 6);
    };
    let shared = Folder::of(3, job);
    assert_eq!(
        shared.names(),
        ["rank0-1", "rank0", "rank1-1", "rank1", "rank2-1", "rank2"].map(|it| format!("{it}.mtrc"))
    );
    let counts = [&format!("{} calls on 3 ranks are right", calls().count() + 2 + 8)[..], "1 calls on 2 ranks"];
    assert_says("check", &[&shared.0], 0, &counts);
    let networked = Folder(shared.0.with_extension("tcp"));
    isolated(|| (set_env("GXCL_TRANSPORTS", "tcp"), networked.record(3, job)).0);
    assert_says("diff", &[&shared.0, &networked.0], 0, &["records agree"]);
    let theirs = fxtranslate::trace::Trace::load(shared.0.join("rank1.mtrc")).unwrap();
    assert!(theirs.len() > 2 * calls().count() && (0..theirs.len()).all(|index| theirs.inputs(index).is_ok()));
}

#[test]
fn a_wrong_bit_in_any_output_is_found() {
    let folder = Folder::of(2, |comm| {
        of_counts([5]).for_each(|call| call.check(comm));
        crate::exchange::random_patterns(comm, 4);
    });
    let path = folder.0.join("rank1.mtrc");
    let (good, file) = (std::fs::read(&path).unwrap(), unsafe { TraceFile::open(&path) }.unwrap());
    let outputs = file.records().map(Result::unwrap).filter_map(|record| {
        let label = Label::parse(record.name).filter(|label| label.side == Side::Output && !record.data.is_empty())?;
        Some((label.call, record.data.as_ptr().addr() - file.as_ref().as_ptr().addr()))
    });
    let outputs: Vec<_> = outputs.collect();
    assert!(outputs.len() > 22);
    for (call, at) in outputs {
        std::fs::write(&path, [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat()).unwrap();
        assert_says("check", &[&folder.0], 1, &[&format!("call {call} is wrong on rank 1"), "element 0 is"]);
    }
}

#[test]
fn a_cut_trace_is_read_up_to_the_cut() {
    let job = |comm: Comm| (0..4).for_each(|_| comm.assert_sums(1000));
    let (whole, cut) = (Folder::of(2, job), Folder::of(2, job));
    std::fs::OpenOptions::new().write(true).open(cut.0.join("rank1.mtrc")).unwrap().set_len(18_000).unwrap();
    assert_says(
        "show",
        &[&cut.0],
        0,
        &[
            "warning",
            "cut short in record 5",
            "record 4, AllReduce \"gxcl output call=1 op=sum\", float32[1000], from 3: 3.0",
        ],
    );
    assert_says("check", &[&cut.0], 0, &["warning", "2 calls on 2 ranks are right"]);
    assert_says("diff", &[&whole.0, &cut.0], 1, &["warning", "ends before the expected record 5"]);
    std::fs::remove_file(cut.0.join("rank1.mtrc")).unwrap();
    assert_says("check", &[&cut.0], 2, &["no trace of rank 1"]);
    assert_says("diff", &[&whole.0, &cut.0], 1, &["rank1.mtrc is missing"]);
}

#[test]
fn a_second_run_keeps_the_first() {
    let folder = Folder::of(1, |comm| comm.assert_sums(1));
    let first = std::fs::read(folder.0.join("rank0.mtrc")).unwrap();
    assert!(folder.record(1, |comm| comm.assert_sums(2)).contains("so this trace is rank0.2.mtrc"));
    assert!(std::fs::read(folder.0.join("rank0.mtrc")).unwrap() == first);
}

#[test]
fn a_full_disk_ends_the_trace_and_not_the_job() {
    let folder = Folder::of(1, |_| ());
    let log = folder.record(2, |comm| {
        let limit = libc::rlimit { rlim_cur: 50_000, rlim_max: 50_000 };
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        (0..20).for_each(|_| comm.assert_sums(1000));
    });
    assert_eq!(log.matches("the trace ends here").count(), 2, "{log}");
    log_of(&[("GXCL_TRACE", folder.0.join("rank0.mtrc/x").to_str().unwrap())], || {
        fails(unsafe { gxclCommInitFromEnv(&mut null_mut()) }, gxclSystemError, &["GXCL_TRACE", "rank0.mtrc/x"]);
    });
}
