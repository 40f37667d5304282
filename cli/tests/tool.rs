//! The `gxcl` tool, as a user runs it.

use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const GXCL: &str = env!("CARGO_BIN_EXE_gxcl");

/// The status, stdout and stderr.
fn gxcl(arguments: &[&str], input: &str) -> (i32, String, String) {
    let mut command = Command::new("timeout");
    command.args(["-s", "KILL", "100", GXCL]).args(arguments);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap_or(-1), text(output.stdout), text(output.stderr))
}

fn shell(ranks: &str, script: &str) -> (i32, String, String) {
    gxcl(&["run", "-n", ranks, "--", "sh", "-c", script], "")
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30));
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn is_gone(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

/// Starts two ranks, and returns once each has printed a line.
fn start(script: &str) -> (Child, Vec<String>) {
    let mut child =
        Command::new(GXCL).args(["run", "-n", "2", "sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().take(2).map(Result::unwrap).collect();
    (child, lines)
}

fn status_after(signal: Signal, mut tool: Child) -> Option<i32> {
    kill_process(Pid::from_child(&tool), signal).unwrap();
    eventually(|| tool.try_wait().unwrap().is_some());
    tool.wait().unwrap().code()
}

#[test]
fn each_rank_gets_its_place_and_only_the_first_gets_the_input() {
    let (status, out, _) =
        gxcl(&["run", "-n", "3", "--", "sh", "-c", "echo $GXCL_RANK/$GXCL_WORLD_SIZE $(cat)"], "hello");
    assert_eq!((status, sorted_lines(&out)), (0, vec!["0/3 hello", "1/3", "2/3"]));
}

#[test]
fn ranks_get_equal_and_separate_shares_of_the_cpus() {
    let cpus = rustix::thread::sched_getaffinity(None).unwrap().count();
    let report = "echo $(nproc) $(grep Cpus_allowed_list /proc/self/status)";
    let out = shell(&cpus.to_string(), report).1;
    let mut shares = sorted_lines(&out);
    shares.dedup();
    assert!(shares.len() == cpus as usize && shares.iter().all(|share| share.starts_with("1 ")), "{out}");
    let unpinned = gxcl(&["run", "-n", "2", "--no-pin", "nproc"], "").1;
    assert_eq!(unpinned, format!("{cpus}\n").repeat(2));
}

#[test]
fn a_failing_rank_ends_the_job_with_its_status() {
    let (status, _, errors) = shell("3", "[ $GXCL_RANK = 1 ] && exit 7; trap '' TERM; sleep 90");
    assert_eq!((status, errors.trim()), (7, "gxcl: rank 1 exited with status 7"));
    assert_eq!(shell("2", "kill -KILL $$").0, 128 + 9);
    let (status, _, errors) = gxcl(&["run", "-n", "2", "--", "./no such program"], "");
    assert!(status == 127 && errors.contains("no such program"), "{errors}");
}

#[test]
fn signals_are_passed_on() {
    let (tool, _) = start("trap 'exit 0' USR1; echo ready; sleep 60 & wait");
    assert_eq!(status_after(Signal::USR1, tool), Some(0));
    let (tool, _) = start("echo ready; exec sleep 60");
    assert_eq!(status_after(Signal::TERM, tool), Some(128 + 15));
}

#[test]
fn no_descendant_is_left_behind() {
    let (status, out, _) = shell("2", "setsid sleep 60 >/dev/null 2>&1 & echo $!");
    assert!(status == 0 && out.lines().count() == 2 && out.lines().all(is_gone));
    let (tool, lines) = start("setsid sleep 60 & echo $$ $!; wait");
    assert_eq!(status_after(Signal::KILL, tool), None);
    eventually(|| lines.iter().flat_map(|line| line.split(' ')).all(is_gone));
}

#[test]
fn children_that_a_shell_left_to_the_tool_are_spared() {
    let script = format!("(sleep 1; echo spared) & exec '{GXCL}' run -n 1 true");
    assert_eq!(Command::new("sh").args(["-c", &script]).output().unwrap().stdout, b"spared\n");
}

#[test]
fn perf_prints_the_columns_of_nccl_tests() {
    let (status, out, errors) = gxcl(&["perf", "-b", "1K", "-e", "1M", "-f", "32", "-d", "half", "-o", "max"], "");
    assert_eq!(status, 0, "{errors}");
    let rows: Vec<Vec<_>> =
        out.lines().filter(|line| !line.starts_with('#')).map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows.iter().map(|row| row[0]).collect::<Vec<_>>(), ["1024", "32768", "1048576"]);
    assert_eq!((&rows[0][1..5], rows[0].len()), (&["512", "half", "max", "-1"][..], 13));
    assert!(out.contains("busbw") && out.contains("0 OK"), "{out}");
}

#[test]
fn perf_checks_every_collective_and_joins_a_launcher() {
    let bus_factors = [
        ("all_reduce", 4.0 / 3.0),
        ("all_gather", 2.0 / 3.0),
        ("reduce_scatter", 2.0 / 3.0),
        ("alltoall", 2.0 / 3.0),
        ("gather", 2.0 / 3.0),
        ("scatter", 2.0 / 3.0),
        ("broadcast", 1.0),
        ("reduce", 1.0),
        ("sendrecv", 1.0),
    ];
    for (collective, factor) in bus_factors {
        let options = "--json --iters 1 -w 1 -b 100 -e 2M -f 15000 -r 2 -d all -o sum,mulsum --memory malloc,host-alloc --rewrite";
        let arguments = ["run", "-n", "3", GXCL, "perf", collective].into_iter().chain(options.split(' '));
        let (status, out, errors) = gxcl(&arguments.collect::<Vec<_>>(), "");
        assert_eq!(status, 0, "{collective}: {errors}");
        let report: serde_json::Value = serde_json::from_str(&out).unwrap();
        assert_eq!((&report["ranks"], &report["wrong"]), (&3.into(), &0.into()));
        let (row, number) = (&report["results"][0], |value: &serde_json::Value| value.as_f64().unwrap());
        let bus = number(&row["size"]) / number(&row["in_place"]["time_us"]) / 1e3 * factor;
        assert!((number(&row["in_place"]["busbw_gb_s"]) / bus - 1.0).abs() < 1e-9, "{collective}");
    }
}

#[test]
fn bad_options_get_a_message() {
    let cases = [
        ("perf -b 2M -e 1M", "above"),
        ("perf -e 9999T", "more than"),
        ("perf -e 900T", "lower -e"),
        ("perf -f 1", "stepfactor"),
        ("perf -d quad", "bfloat16"),
        ("perf -o bxor", "no meaning"),
        ("perf broadcast -r 2", "root 2"),
        ("run -n 0 true", "1..=4096"),
        ("run -n 2", "PROGRAM"),
    ];
    for (arguments, words) in cases {
        let (status, out, errors) = gxcl(&arguments.split(' ').collect::<Vec<_>>(), "");
        assert!(matches!(status, 1 | 2) && out.is_empty() && errors.contains(words), "{arguments}: {errors}");
    }
}

#[test]
fn doctor_describes_the_host_and_each_pair() {
    let (status, out, _) = gxcl(&["doctor"], "");
    assert!(
        status == 0 && ["kernels", "interface:  lo", "CUDA:", "RDMA:", "open files"].iter().all(|it| out.contains(it)),
        "{out}"
    );
    let last_on_tcp = format!("[ $GXCL_RANK = 2 ] && export GXCL_TRANSPORTS=tcp; exec '{GXCL}' doctor");
    let (status, out, errors) = shell("3", &last_on_tcp);
    assert_eq!(status, 0, "{errors}");
    for words in ["0 - 1  shm", "0 - 2  tcp 127.0.0.1", "1 - 2  tcp", "rank 2 is on this host but reached by TCP"] {
        assert!(out.contains(words), "{out}");
    }
}

#[test]
fn mpirun_across_hosts_without_an_address_fails_at_once() {
    let variables = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2";
    let (status, _, errors) = shell("1", &format!("GXCL_RANK= GXCL_WORLD_SIZE= {variables} '{GXCL}' perf"));
    assert!(status == 1 && errors.contains("set GXCL_COMM_ID"), "{errors}");
}

/// In a network namespace, because mpirun listens on every interface.
#[test]
#[ignore = "launchers tier: needs Open MPI, MPICH and user namespaces"]
fn perf_joins_real_mpiruns() {
    for mpirun in ["mpirun.openmpi --allow-run-as-root --oversubscribe", "mpirun.mpich -hosts localhost"] {
        let perf = format!("{mpirun} -n 3 sh -c \"'{GXCL}' perf -e 1K --json; exit\"");
        let script = format!("ip link set lo up && {perf} && GXCL_TRANSPORTS=tcp GXCL_COMM_ID=127.0.0.1:7000 {perf}");
        let output = Command::new("timeout").args(["100", "unshare", "-rn", "sh", "-c", &script]).output().unwrap();
        let out = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && out.matches("\"ranks\": 3").count() == 2, "{mpirun}: {output:?}");
    }
}

#[test]
fn with_keep_going_the_others_outlive_a_failure_and_a_crash_alone_is_none() {
    let run = |script| gxcl(&["run", "-n", "2", "--keep-going", "--", "sh", "-c", script], "");
    let (status, out, errors) = run("[ $GXCL_RANK = 1 ] || kill -9 $$; sleep 2.5; echo through");
    assert!((status, &out[..]) == (0, "through\n") && errors.contains("rank 0"), "{errors}");
    assert_eq!(run("exit $((3 * GXCL_RANK))").0, 3);
    assert_eq!(run("kill -9 $$").0, 137);
}

#[test]
fn status_finds_a_job_by_its_launcher_and_shows_a_stopped_rank() {
    let perf =
        format!("echo $GXCL_RANK $$; exec timeout --foreground 60 {GXCL} perf -b 8 -e 8 --iters 1000000000 >/dev/null");
    let (tool, mut lines) = start(&perf);
    let launcher = tool.id().to_string();
    eventually(|| gxcl(&["status", &launcher], "").1.contains("AllReduce"));
    lines.sort_unstable();
    let rank_of = |line: &String| {
        let wrapper = &line[2..];
        std::fs::read_to_string(format!("/proc/{wrapper}/task/{wrapper}/children")).unwrap().trim().to_owned()
    };
    let (running, stopped) = (rank_of(&lines[0]), rank_of(&lines[1]));
    kill_process(Pid::from_raw(stopped.parse().unwrap()).unwrap(), Signal::STOP).unwrap();
    let words = ["2 ranks on shm", "rank 0: in ", "waits for rank 1", "rank 1: does not answer"];
    eventually(|| Some(gxcl(&["status", &running], "").1).is_some_and(|out| words.iter().all(|it| out.contains(it))));
    let (status, _, errors) = gxcl(&["status", &stopped], "");
    assert!(status == 1 && errors.contains("may be stopped"), "{errors}");
    status_after(Signal::KILL, tool);
}

#[test]
fn status_says_when_there_is_no_job() {
    let mut idle = Command::new("sleep").arg("60").spawn().unwrap();
    assert!(gxcl(&["status", &idle.id().to_string()], "").2.contains("uses gxcl"));
    idle.kill().unwrap();
    idle.wait().unwrap();
    assert!(gxcl(&["status", "4000000000"], "").2.contains("no process"));
}

#[test]
fn a_coordinator_prints_where_it_is_and_ends_with_its_session() {
    use gxcl::wire::{Header, Opcode};
    use std::io::Read;
    let id = "000102030405060708090a0b0c0d0e0f";
    let arguments = ["-s", "KILL", "60", GXCL, "coordinator", "-n", "1", "--id", id];
    let mut child =
        Command::new("timeout").args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (address, printed) = line.split_once(' ').unwrap();
    assert!(address.starts_with("127.0.0.1:") && printed == id, "{line}");
    assert!(gxcl(&["coordinator", "-n", "1", "--listen", address], "").2.contains("in use"));
    let (mut rank, mut ready) = (std::net::TcpStream::connect(address).unwrap(), [0; 80]);
    rank.write_all(&Header::new(Opcode::Join, std::array::from_fn(|at| at as u8), 0, 1).encode()).unwrap();
    rank.read_exact(&mut ready).unwrap();
    assert_eq!(Header::decode(&ready).unwrap().opcode, Opcode::Ready);
    drop(rank);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("rank 0"));
    for (option, value) in [("--id", "12"), ("--memory", "5"), ("--listen", "no port")] {
        let (status, _, complaint) = gxcl(&["coordinator", "-n", "2", option, value], "");
        assert!(status > 0 && complaint.contains(option), "{complaint}");
    }
}
