//! Tests `gxcl run --hosts` with the real ssh and sshd. `make-cluster` describes the hosts, which are network namespaces.

use crate::support::{
    BackgroundJob, GXCL, INTERRUPTED, Output, command, has_ended, output_of, send_signal, state_of, wait_until,
};
use crate::terminal::{CTRL_C, CTRL_Z, Terminal};
use rustix::process::{Pid, Signal, kill_process};
use std::io::read_to_string;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

const SSH: &str = "ssh -F /run/cluster/ssh_config -i /run/cluster/key";
/// This one asks whether to trust each host, and for the key's passphrase.
const ASKING_SSH: &str = "ssh -F /run/cluster/ssh_config -i /run/cluster/locked_key -o UserKnownHostsFile=/dev/null";

/// With these options, the first ssh to a host leaves a master behind, whose connection the later ones share.
const SHARING: &str = "-o ControlMaster=auto -o ControlPath=/run/master-%h -o ControlPersist=60";

/// With this setting, a session is given up after 12 s of silence.
const SHORT_LIVENESS: &str = "GXCL_LIVENESS_MS=1000";
const SILENCE_LIMIT: Duration = Duration::from_secs(12);

/// This script prints the ids of the rank, of a daemon that it starts, and of the agent.
const LINGER: &str = "setsid sleep 90 & echo $$ $! $PPID; wait";

/// Runs the calling test again, in a process that has a cluster of its own. Only that process runs `test`.
fn in_cluster(test: impl FnOnce()) {
    const MARKER: &str = "TEST_IS_IN_CLUSTER";
    if std::env::var_os(MARKER).is_some() {
        return test();
    }
    // `gxcl run` ends the sshds and all else that the test leaves.
    let mut again = command(&["run", "-n", "1", "--no-pin", "env", "-u", "GXCL_SOCKET_IFNAME", "-u", "GXCL_SECRET"]);
    again.args(["unshare", "-rnm", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tool/sshd/make-cluster")]);
    again.arg(std::env::current_exe().unwrap());
    again.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
    let output = output_of(again.env(MARKER, "1"));
    assert!(output.status == 0 && output.stdout.contains("1 passed"), "{}{}", output.stdout, output.stderr);
}

fn run(hosts: &str, arguments: &[&str]) -> Output {
    output_of(command(&["run", "--ssh", SSH, "--hosts", hosts]).args(arguments))
}

/// Starts a script on `a` and `b`, and returns once each has printed a line.
fn start_script(ssh: &str, script: &str) -> BackgroundJob {
    let mut tool = Command::new(GXCL);
    tool.args(["run", "--ssh", ssh, "--hosts", "a,b", "-x", SHORT_LIVENESS, "sh", "-c", script]);
    BackgroundJob::start_command(tool.stdin(Stdio::null()).stderr(Stdio::piped()))
}

fn shell_line(ssh: &str, script: &str) -> String {
    shlex::try_join([GXCL, "run", "--ssh", ssh, "--hosts", "a,b", "-x", SHORT_LIVENESS, "sh", "-c", script]).unwrap()
}

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
}

#[test]
#[ignore = "ssh tier: needs OpenSSH and user namespaces"]
fn three_hosts_run_a_collective() {
    in_cluster(|| {
        let output = run("a:2,b,tester@10.9.0.3", &["--", "gxcl", "perf", "-e", "8", "--iters", "1", "--json"]);
        output.assert_success();
        assert!(output.stdout.starts_with('{') && output.prints_all(&["\"ranks\": 4"]), "{output:?}");
        assert_eq!(output.stderr, "");

        let awkward = "it's \"$HOME\" `id` \\ ! *";
        let script = r#"echo "$TEST_HOST $(pwd -P) <$1> <$2>""#;
        let output = run("b,a", &["--tag-output", "sh", "-c", script, "sh", awkward, ""]);
        let rest = format!("{} <{awkward}> <>", std::env::current_dir().unwrap().display());
        assert_eq!(output.sorted_lines(), [format!("[0] b {rest}"), format!("[1] a {rest}")]);
    });
}

#[test]
#[ignore = "ssh tier: needs OpenSSH and user namespaces"]
fn each_host_gets_an_address_that_it_can_reach() {
    in_cluster(|| {
        let script = "gxcl perf -e 8 --iters 1 >/dev/null && echo $TEST_HOST $GXCL_MASTER $MASTER_ADDR $MASTER_PORT";
        let settings = ["-x", "GXCL_SOCKET_IFNAME=^eth0,lo", "-x", "GXCL_PORT_RANGE=7000-7002"];
        let output = run("a,b,c", &[&settings[..], &["--gloo", "sh", "-c", script]].concat());
        output.assert_success();
        assert_eq!(output.sorted_lines()[1..], ["b 10.1.2.1:7002 10.1.2.1 7001", "c 10.1.3.1:7002 10.1.3.1 7001"]);

        let unreachable = run("a,b", &["-x", "GXCL_SOCKET_IFNAME=docker0", "true"]);
        unreachable.assert_refusal("gxcl: host b: cannot connect to the first host, a, at port ");
        run("a,10.8.0.1", &["true"]).assert_refusal("gxcl: host 10.8.0.1: ssh exited with status 255");
    });
}

#[test]
#[ignore = "ssh tier: needs OpenSSH and user namespaces"]
fn ssh_can_ask_on_the_terminal_and_ctrl_c_reaches_the_ranks() {
    in_cluster(|| {
        let script = "trap 'echo interrupted; exit 5' INT; setsid sleep 90 & echo pid=$!; wait";
        let mut terminal = Terminal::start(&format!("exec {}", shell_line(ASKING_SSH, script)));
        for _ in ["a", "b"] {
            terminal.expect("continue connecting");
            terminal.type_keys("yes\n");
            terminal.expect("Enter passphrase");
            terminal.type_keys("sesame\n");
        }
        let daemons = [terminal.expect_line("pid="), terminal.expect_line("pid=")];
        terminal.type_keys(CTRL_C);
        terminal.expect("interrupted");
        terminal.expect("interrupted");
        assert_eq!(terminal.wait(), Some(5));
        assert!(daemons.iter().all(|pid| has_ended(pid)));
    });
}

#[test]
#[ignore = "ssh tier: needs OpenSSH and user namespaces"]
fn ctrl_c_at_a_prompt_ends_the_launch_and_leaves_the_echo_on() {
    in_cluster(|| {
        let line = format!("trap : INT; {}; echo status=$?; stty -a", shell_line(ASKING_SSH, "true"));
        let mut terminal = Terminal::start(&line);
        terminal.expect("continue connecting");
        terminal.type_keys("yes\n");
        terminal.expect("Enter passphrase");
        terminal.type_keys(CTRL_C);
        assert_eq!(terminal.expect_line("status="), INTERRUPTED.to_string());
        terminal.expect(" echo ");
    });
}

#[test]
#[ignore = "ssh tier: needs OpenSSH and user namespaces"]
fn a_prompt_gets_no_notice_and_survives_ctrl_z() {
    in_cluster(|| {
        let mut terminal = Terminal::start("PS1='prompt ' exec bash --norc -i");
        terminal.expect("prompt ");
        terminal.type_keys(&format!("{}\n", shell_line(ASKING_SSH, "true")));
        terminal.expect("continue connecting");
        terminal.type_keys("yes\n");
        terminal.expect("Enter passphrase");
        sleep(Duration::from_secs(6));
        terminal.type_keys(CTRL_Z);
        assert!(!terminal.expect("prompt ").contains("still waiting"));

        // The shell must get this line, and not ssh.
        sleep(Duration::from_secs(2));
        terminal.type_keys("echo sum=$((1 + 2)); fg; exit $?\n");
        terminal.expect("sum=3");
        terminal.expect("Enter passphrase");
        terminal.type_keys("sesame\n");
        terminal.expect("continue connecting");
        terminal.type_keys(CTRL_C);
        assert_eq!(terminal.wait(), Some(INTERRUPTED));
    });
}

#[test]
#[ignore = "ssh tier: needs OpenSSH and user namespaces"]
fn ctrl_c_reaches_the_ranks_through_a_shared_connection() {
    in_cluster(|| {
        let script = "trap 'sleep 0.5; echo interrupted; exit 0' INT; echo ready; sleep 90 & wait";
        let line = format!("exec {}", shell_line(&format!("{SSH} {SHARING}"), script));
        // The first job starts the masters, and the second finds them.
        for _ in 0..2 {
            let mut terminal = Terminal::start(&line);
            terminal.expect("ready");
            terminal.expect("ready");
            terminal.type_keys(CTRL_C);
            terminal.expect("interrupted");
            terminal.expect("interrupted");
            assert_eq!(terminal.wait(), Some(0));
        }
    });
}

#[test]
#[ignore = "ssh tier: needs OpenSSH and user namespaces"]
fn a_shared_connection_through_a_proxy_outlives_the_job() {
    in_cluster(|| {
        let ssh = format!("{SSH} {SHARING} -o 'ProxyCommand={SSH} -W %h:%p a'");
        let run_on =
            |host, arguments: &[&str]| output_of(command(&["run", "--ssh", &ssh, "--hosts", host]).args(arguments));
        run_on("b", &["true"]).assert_success();
        // This ssh is ended by the tool while the proxy is still its child.
        std::fs::write("/run/cluster/.bashrc", "sleep 30").unwrap();
        run_on("c", &["-x", "GXCL_INIT_TIMEOUT_MS=4000", "true"]).assert_refusal("the login has not finished");

        sleep(Duration::from_millis(500));
        for host in ["b", "c"] {
            let check = Command::new("sh").args(["-c", &format!("timeout 10 {ssh} -O check {host}")]).output().unwrap();
            assert!(check.status.success(), "{host}: {check:?}");
        }
    });
}

#[test]
#[ignore = "ssh tier: needs OpenSSH and user namespaces"]
fn a_signal_that_the_ranks_have_survived_cuts_off_no_output() {
    in_cluster(|| {
        // Each rank's output fits in a pipe, and that of both does not.
        let script = "trap '' INT; echo ready; sleep 12; head -c 50000 /dev/zero";
        let jobs = [&["-n", "2", "--tag-output"][..], &["--ssh", SSH, "--hosts", "a,b"]].map(|options| {
            let mut tool = Command::new(GXCL);
            tool.arg("run").args(options).args(["sh", "-c", script]).stdin(Stdio::null());
            let job = BackgroundJob::start_command(&mut tool);
            kill_process(Pid::from_child(&job.tool), Signal::INT).unwrap();
            job
        });
        sleep(Duration::from_secs(17));
        for mut job in jobs {
            let output = read_to_string(job.tool.stdout.take().unwrap()).unwrap();
            assert_eq!(output.matches('\0').count(), 100_000);
            assert_eq!(job.wait(), Some(0));
        }
    });
}

#[test]
#[ignore = "ssh tier: needs OpenSSH and user namespaces"]
fn nothing_outlives_a_killed_launcher_a_killed_ssh_or_a_failed_rank() {
    in_cluster(|| {
        let mut job = start_script(SSH, LINGER);
        assert_eq!(job.end_with(Signal::KILL), None);
        let killed_at = Instant::now();
        wait_until(|| job.pids().into_iter().all(has_ended));
        assert!(killed_at.elapsed() < SILENCE_LIMIT / 2);

        let mut job = start_script(&format!("sh -c 'echo $$ >/run/ssh-$0; exec {SSH} \"$0\" \"$1\"'"), LINGER);
        let ssh = std::fs::read_to_string("/run/ssh-b").unwrap();
        send_signal(ssh.trim(), Signal::KILL);
        assert_eq!(job.wait(), Some(1));
        assert!(job.pids().into_iter().all(has_ended));

        let mut job = start_script(SSH, "setsid sleep 90 & echo $$ $!; [ $GXCL_RANK = 1 ] && exit 7; wait");
        assert_eq!(job.wait(), Some(7));
        assert!(job.pids().into_iter().all(has_ended));
    });
}

#[test]
#[ignore = "ssh tier: needs OpenSSH and user namespaces"]
fn a_lost_network_ends_the_ranks_on_both_sides() {
    in_cluster(|| {
        let mut job = start_script(SSH, LINGER);
        ip("link set port-b nomaster");
        sleep(SILENCE_LIMIT / 2);
        assert!(!job.pids().into_iter().any(has_ended));
        assert_eq!(job.wait(), Some(1));
        wait_until(|| job.pids().into_iter().all(has_ended));
        let message = job.read_stderr();
        assert!(message.ends_with("gxcl: lost host b: it has not answered for 12 s\n"), "{message}");
    });
}

#[test]
#[ignore = "ssh tier: needs OpenSSH and user namespaces"]
fn a_job_outlives_an_outage_and_a_long_suspension() {
    in_cluster(|| {
        let mut terminal = Terminal::start("PS1='prompt ' exec sh -i");
        terminal.expect("prompt ");
        let script = r#"printf "%s=%s\n" pid $$; until [ -e /run/done ]; do sleep 0.2; done"#;
        terminal.type_keys(&format!("{}\n", shell_line(SSH, script)));
        let ranks = [terminal.expect_line("pid="), terminal.expect_line("pid=")];

        ip("link set port-b nomaster");
        terminal.type_keys(CTRL_Z);
        terminal.expect("prompt ");
        sleep(Duration::from_secs(1));
        ip("link set port-b master switch");
        sleep(SILENCE_LIMIT);
        // A shell that has just forked waits for its stopped child instead of stopping.
        assert!(ranks.iter().all(|pid| matches!(state_of(pid), Some('T' | 'D'))));

        std::fs::write("/run/done", "").unwrap();
        terminal.type_keys("fg; exit $?\n");
        assert_eq!(terminal.wait(), Some(0));
    });
}
