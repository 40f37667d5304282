//! Tests the ranks' input and output.

use super::{arguments, launcher, launcher_line, run_script, start_script};
use crate::support::{BackgroundJob, GXCL, TERMINATED, command, has_ended, test_folder, wait_for_output};
use crate::terminal::Terminal;
use rustix::process::Signal;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

fn shell_output(line: &str) -> String {
    let output = Command::new("timeout").args(["100", "bash", "-c", line]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn rank_0_gets_the_input_and_every_byte_comes_back() {
    let bytes: Vec<u8> = (0..5_000_000_u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let path = test_folder().join("input");
    std::fs::write(&path, &bytes).unwrap();
    let mut tool = launcher("a:2,b");
    tool.args(["sh", "-c", "cat; printf e >&2"]).stdin(std::fs::File::open(path).unwrap());
    let output = tool.output().unwrap();
    assert!(output.stdout == bytes, "{} bytes came back", output.stdout.len());
    assert_eq!(output.stderr, b"eee");
}

#[test]
fn a_prompt_needs_no_newline() {
    let mut tool = launcher("a").args(["sh", "-c", "printf '> '; read word; echo got $word"]).spawn().unwrap();
    let mut prompt = [0; 2];
    tool.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
    assert_eq!(&prompt, b"> ");
    tool.stdin.as_mut().unwrap().write_all(b"hello\n").unwrap();
    assert_eq!(wait_for_output(tool).stdout, "got hello\n");
}

#[test]
fn tagged_lines_stay_whole() {
    let script = "for i in 1 2 3; do head -c 100000 /dev/zero | tr '\\0' $GXCL_RANK; echo; done; printf end >&2";
    let output = run_script("a:2,b", &["--tag-output"], script);
    let expected =
        ["0", "0", "0", "1", "1", "1", "2", "2", "2"].map(|rank| format!("[{rank}] {}", rank.repeat(100_000)));
    assert!(output.sorted_lines() == expected);
    assert!((0..3).all(|rank| output.stderr.contains(&format!("[{rank}] end\n"))), "{}", output.stderr);
}

#[test]
fn streams_that_share_a_file_keep_their_order() {
    let line = format!("{} sh -c 'for i in 1 2 3; do printf o; printf e >&2; done' 2>&1", launcher_line("a"));
    assert_eq!(shell_output(&line), "oeoeoe");
}

#[test]
fn a_reader_that_leaves_gives_the_ranks_sigpipe() {
    let line = format!("{} yes | head -n 1; echo ${{PIPESTATUS[0]}}", launcher_line("a,b"));
    assert_eq!(shell_output(&line), "y\n141\n");
}

#[test]
fn a_reader_that_stalls_holds_up_the_ranks_and_no_signal() {
    let go = test_folder().join("go");
    let script = "echo $$; until [ -e \"$GO\" ]; do sleep 0.02; done; exec yes";
    let mut job = start_script(&["-x", &format!("GO={}", go.display())], script);
    std::fs::write(&go, "").unwrap();
    std::thread::sleep(std::time::Duration::from_millis(300));
    for pid in job.pids() {
        let counters = std::fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
        let written = counters.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap();
        assert!(written.parse::<u64>().unwrap() < 4 << 20, "{written}");
    }
    assert_eq!(job.end_with(Signal::TERM), Some(TERMINATED));
    assert!(job.pids().into_iter().all(has_ended));
}

/// Returns the arguments for both kinds of job in which the tool copies the output, each with two ranks.
fn jobs_with_copied_output() -> [Vec<&'static str>; 2] {
    [vec!["run", "-n", "2", "--tag-output"], arguments("a,b").to_vec()]
}

#[test]
fn output_that_is_dropped_after_a_signal_fails_the_job() {
    // Each rank's output fits in a pipe, and that of both does not.
    let script = "trap 'head -c 50000 /dev/zero; exit 0' TERM; echo ready; sleep 60 & wait";
    for arguments in jobs_with_copied_output() {
        let mut tool = Command::new(GXCL);
        tool.args(arguments).args(["sh", "-c", script]).stdin(Stdio::null()).stderr(Stdio::piped());
        let mut job = BackgroundJob::start_command(&mut tool);
        assert_eq!(job.end_with(Signal::TERM), Some(TERMINATED));
        let message = job.read_stderr();
        assert!(message.starts_with("gxcl: dropped the rest of the output"), "{message}");
    }
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    for arguments in jobs_with_copied_output() {
        let full_disk = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let script = "[ $GXCL_RANK = 1 ] || echo lost";
        let tool = command(&arguments).args(["sh", "-c", script]).stdout(full_disk).spawn().unwrap();
        wait_for_output(tool).assert_failure(1, "gxcl: cannot write the output: No space left");
    }
}

#[test]
fn ranks_see_a_terminal_only_where_the_user_has_one() {
    let script = "[ -t 1 ] && echo out $(stty size <&3); [ -t 2 ] || echo no error";
    let line = format!("stty rows 7 cols 99; {} sh -c 'exec 3>&1; {script}' 2>/dev/null", launcher_line("a"));
    let mut terminal = Terminal::start(&line);
    assert_eq!(terminal.expect("no error\r\n"), "out 7 99\r\n");
}
