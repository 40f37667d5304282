//! Tests what the ranks are started with, and what happens if they cannot be.

use super::{STAND_IN_SSH, launcher, run_script};
use crate::support::{GXCL, command, output_of, test_folder};
use std::ffi::OsStr;
use std::fs;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[test]
fn the_ranks_meet() {
    let output = output_of(launcher("a:2,noisy").args(["gxcl", "perf", "-e", "8", "--iters", "1", "--json"]));
    output.assert_success();
    assert!(output.stdout.starts_with('{') && output.prints_all(&["\"ranks\": 3"]), "{output:?}");
    assert_eq!(output.stderr, "");
}

#[test]
fn ranks_are_numbered_host_by_host() {
    let placement = |hosts, options| run_script(hosts, options, "echo $GXCL_RANK/$GXCL_WORLD_SIZE=$TEST_HOST");
    assert_eq!(placement("a:2,me@b,me@[::1]:1", &[]).sorted_lines(), ["0/4=a", "1/4=a", "2/4=me@b", "3/4=me@::1"]);
    assert_eq!(placement(" a , b,a, ", &[]).sorted_lines(), ["0/3=a", "1/3=a", "2/3=b"]);
    assert_eq!(placement("a,b", &["-n", "3"]).sorted_lines(), ["0/3=a", "1/3=a", "2/3=b"]);
    assert_eq!(placement("a,b:2", &["-n", "3"]).sorted_lines(), ["0/3=a", "1/3=b", "2/3=b"]);
}

#[test]
fn only_the_gxcl_spelling_of_a_bad_setting_stops_the_launch() {
    for suffix in ["INIT_TIMEOUT_MS", "LIVENESS_MS", "PORT_RANGE"] {
        run_script("a,b", &["-x", &format!("NCCL_{suffix}=soon")], "true").assert_success();
        run_script("a,b", &["-x", &format!("GXCL_{suffix}=soon")], "true").assert_refusal(&format!("GXCL_{suffix}"));
    }
}

#[test]
fn bad_host_lists_get_a_message() {
    for (hosts, message) in [
        (",", "names no host"),
        (":2", "names no host"),
        ("a,-oProxyCommand=true", "for an option"),
        ("a b", "commas"),
        ("a:0", "number of ranks"),
        ("a:", "number of ranks"),
        ("fd00::1", "brackets"),
        ("[::1", "lacks a ]"),
        ("a:4096,b", "the limit is 4096"),
    ] {
        run_script(hosts, &[], "true").assert_refusal(message);
    }
    run_script("a:2,b", &["-n", "2"], "true").assert_refusal("contradicts the 3 ranks");
    run_script("a,b", &["-n", "1"], "true").assert_refusal("too few");
}

#[test]
fn arguments_variables_and_the_folder_arrive_unchanged() {
    let awkward = OsStr::from_bytes(b"a  'b' \"c\" $(exit) `d` \\ ! * ; \n \xff\xfe");
    let folder = test_folder().join(awkward);
    fs::create_dir(&folder).unwrap();
    let script = r#"printf '<%s>' "$CHOSEN" "$GXCL_A" "$NCCL_A" "$GIVEN" "${OTHER-unset}" "$@" >seen$GXCL_RANK"#;
    let mut tool = launcher("a,b");
    tool.args(["-x", "CHOSEN", "--env", "GIVEN=x=y", "sh", "-c", script, "sh", "", "--hosts"]).arg(awkward);
    tool.envs(["CHOSEN", "GXCL_A", "NCCL_A", "OTHER"].map(|name| (name, awkward)));
    output_of(tool.current_dir(&folder)).assert_success();

    let awkward = awkward.as_bytes();
    let words = [awkward, awkward, awkward, b"x=y", b"unset", b"", b"--hosts", awkward];
    let expected = words.map(|word| [b"<", word, b">"].concat()).concat();
    assert_eq!(fs::read(folder.join("seen0")).unwrap(), expected);
    assert_eq!(fs::read(folder.join("seen1")).unwrap(), expected);
}

#[test]
fn each_job_has_a_fresh_secret_that_is_on_no_command_line() {
    // The pattern goes through a pipe, or grep's own command line would have it.
    let script = "echo $GXCL_SECRET $GXCL_ENCRYPTION; echo $GXCL_SECRET | grep -lsf - /proc/[0-9]*/cmdline; true";
    let secret_of_job = || {
        let output = run_script("a,b", &["--encrypt", "-x", "GXCL_SECRET="], script);
        let [first, second] = output.sorted_lines()[..] else { panic!("{output:?}") };
        assert_eq!(first, second);
        first.strip_suffix(" 1").unwrap().to_owned()
    };
    let secret = secret_of_job();
    assert_eq!(secret.len(), 32);
    assert_ne!(secret, secret_of_job());

    let given = output_of(launcher("a").args(["printenv", "GXCL_SECRET"]).env("GXCL_SECRET", "sesame"));
    assert_eq!(given.stdout, "sesame\n");
}

#[test]
fn each_host_divides_its_own_cpus() {
    let cpus = rustix::thread::sched_getaffinity(None).unwrap().count() as usize;
    let hosts = format!("a:{cpus},b");
    let script = "echo $TEST_HOST $(nproc)";
    let mut expected = vec!["a 1".to_owned(); cpus];
    expected.push(format!("b {cpus}"));
    assert_eq!(run_script(&hosts, &[], script).sorted_lines(), expected);
    assert_eq!(run_script(&hosts, &["--no-pin"], "nproc").stdout, format!("{cpus}\n").repeat(cpus + 1));
}

#[test]
fn gloo_gets_the_variables_of_torchrun_and_free_ports_within_the_range() {
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let top = busy.local_addr().unwrap().port();
    let range = format!("GXCL_PORT_RANGE={}-{top}", top - 50);
    let script = "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GXCL_REPLACE_GLOO $MASTER_ADDR \
                  $MASTER_PORT,${GXCL_MASTER#127.0.0.1:}";
    let output = run_script("a,b:2", &["--gloo", "-x", &range], script);
    let (_, ports) = output.sorted_lines()[0].rsplit_once(' ').unwrap();
    let expected = ["0/3 0/1", "1/3 0/2", "2/3 1/2"].map(|place| format!("{place} 1 127.0.0.1 {ports}"));
    assert_eq!(output.sorted_lines(), expected);
    let ports: Vec<u16> = ports.split(',').map(|port| port.parse().unwrap()).collect();
    assert!(ports[0] != ports[1] && ports.iter().all(|port| (top - 50..top).contains(port)), "{ports:?}");

    run_script("a,b", &["-x", &format!("GXCL_PORT_RANGE={top}")], "true")
        .assert_refusal("host a: every port is in use");
}

#[test]
fn master_names_the_rendezvous() {
    let output =
        run_script("a,b", &["--gloo", "--master", "localhost:7000"], "echo $GXCL_MASTER $MASTER_ADDR $MASTER_PORT");
    assert_eq!(output.stdout, "localhost:7000 localhost 7001\n".repeat(2));
}

/// Makes an installation of the tool, with an empty file for each of the libraries.
fn install(prefix: &Path, libraries: &[&str]) {
    fs::create_dir_all(prefix.join("bin")).unwrap();
    // Unlike a symbolic link, a hard one is where the tool thinks it is.
    fs::hard_link(GXCL, prefix.join("bin/gxcl")).unwrap();
    for library in libraries {
        let path = prefix.join(library);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
    }
}

#[test]
fn nccl_and_ggml_come_from_each_hosts_installation() {
    let root = test_folder();
    for host in ["a", "b"] {
        install(&root.join(host), &["lib/libggml-gxcl.so", "lib/gxcl/nccl/lib/libnccl.so.2"]);
    }
    install(&root.join("bare"), &[]);
    let run_on = |hosts| {
        let mut tool = launcher(hosts);
        tool.args(["--remote-gxcl", "bin/gxcl", "--nccl", "--ggml", "sh", "-c", "echo $LD_PRELOAD $GGML_BACKEND_PATH"]);
        output_of(tool.env("TEST_ROOT", &root))
    };
    let output = run_on("a,b");
    assert_eq!(output.sorted_lines().len(), 2, "{output:?}");
    for (line, host) in output.sorted_lines().into_iter().zip(["a", "b"]) {
        let has_nccl = line.contains(&format!("/{host}/lib/gxcl/nccl/lib/libnccl.so.2 "));
        assert!(has_nccl && line.ends_with(&format!("/{host}/lib/libggml-gxcl.so")), "{output:?}");
    }
    run_on("a,bare").assert_refusal("host bare: there is no");
}

#[test]
fn the_tool_is_found_at_its_own_path_or_else_on_the_hosts_path() {
    let root = test_folder();
    install(&root.join("a"), &[]);
    let prefix = root.join("it's a \"path\"!");
    install(&prefix, &[]);
    let tool = prefix.join("bin/gxcl");
    let run_through = |ssh: &str| {
        let mut command = std::process::Command::new("timeout");
        command.arg("100").arg(&tool).args(["run", "--ssh", ssh, "--hosts", "a", "--master", "localhost:1"]);
        let output = command.args(["sh", "-c", "readlink /proc/$PPID/exe"]).env("TEST_ROOT", &root).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(run_through(STAND_IN_SSH).ends_with("path\"!/bin/gxcl\n"));

    let removes_tool = ["sh", "-c", r#"rm "$0" && exec "$@""#, tool.to_str().unwrap(), STAND_IN_SSH];
    assert!(run_through(&shlex::try_join(removes_tool).unwrap()).ends_with("/a/bin/gxcl\n"));
}

#[test]
fn a_host_that_cannot_start_is_named_once() {
    let assert_fails = |hosts, options: &[&str], status, message: &str| {
        let output = output_of(launcher(hosts).args(options));
        output.assert_failure(status, message);
        assert_eq!(output.stderr.matches("gxcl: ").count(), 1, "{output:?}");
        assert_eq!(output.stdout, "");
    };
    assert_fails("a,down,hung", &["echo"], 1, "no route\ngxcl: host down: ");
    assert_fails("a,locked", &["echo"], 1, "status 1, after printing \"This account is not available.\"");
    assert_fails("a,other-version", &["echo"], 1, "host other-version: its gxcl has version 0.0.1/0");
    assert_fails("hung", &["-x", "GXCL_INIT_TIMEOUT_MS=100", "echo"], 1, "host hung: the login has not finished");
    assert_fails("a", &["--remote-gxcl", "/no/gxcl", "echo"], 1, "host a: found no gxcl");
    assert_fails("a,b", &["--workdir", "/no/folder", "echo"], 1, ": cannot enter /no/folder");
    assert_fails("a,b", &["./no program"], 127, "host a: cannot run ./no program");
    output_of(&mut command(&["run", "--ssh", "/no/ssh -v", "--hosts", "a", "true"]))
        .assert_refusal("cannot run /no/ssh");
}

#[test]
fn a_slow_launch_names_the_hosts_and_their_steps() {
    let output = run_script("a,stuck,hung", &["-x", "GXCL_INIT_TIMEOUT_MS=6000"], "true");
    let notices = "gxcl: still waiting for the login on hung\n\
                   gxcl: still waiting for the check of the working folder and the installation on stuck\n";
    output.assert_failure(1, notices);
    assert_eq!(output.stderr.matches("still waiting").count(), 2, "{output:?}");
}

#[test]
fn a_step_after_the_login_has_a_limit_too() {
    run_script("stuck", &["-x", "GXCL_INIT_TIMEOUT_MS=2000", "-x", "GXCL_LIVENESS_MS=0"], "true")
        .assert_refusal("host stuck: the check of the working folder and the installation has not finished within 2 s");
}

#[test]
fn a_program_that_a_later_host_lacks_ends_the_ranks_that_have_started() {
    let root = test_folder();
    fs::create_dir(root.join("a")).unwrap();
    std::os::unix::fs::symlink("/bin/sleep", root.join("a/sleep")).unwrap();
    let output = output_of(launcher("a,b").args(["--workdir", ".", "./sleep", "200"]).env("TEST_ROOT", &root));
    output.assert_failure(127, "host b: cannot run ./sleep");
}
