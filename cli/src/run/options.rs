//! The options of `gxcl run`.

use super::address::Address;
use super::hosts::HostList;
use std::ffi::OsString;
use std::path::PathBuf;

const SEVERAL_HOSTS: &str = "Several hosts";

/// Starts a program as the ranks of one job, on this host or on several.
///
/// Each rank gets GXCL_RANK, GXCL_WORLD_SIZE, GXCL_JOB_ID and GXCL_SECRET, which gxclCommInitFromEnv reads; rank 0 gets
/// standard input. Signals are passed on. If a rank fails, the others are ended, and its status is the tool's.
#[derive(clap::Args, Default)]
#[command(group = clap::ArgGroup::new("job_size").args(["ranks", "hosts", "nodes"]).multiple(true))]
#[command(group = clap::ArgGroup::new("several_hosts").args(["hosts", "nodes"]))]
pub struct Options {
    /// The number of ranks that this command starts: on all of --hosts together, or on this one of --nodes. With --nccl
    /// or --gloo it may be left out, for a program that starts its own.
    #[arg(short = 'n', long, value_parser = rank_count(), required_unless_present_any = ["nccl", "gloo", "hosts", "nodes"])]
    pub ranks: Option<usize>,
    /// Make a program that was built for NCCL use gxcl.
    #[arg(long)]
    pub nccl: bool,
    /// Make llama.cpp, or another program that uses ggml, see the ranks as the devices GXCL0, GXCL1 and so on.
    #[arg(long, requires = "job_size")]
    pub ggml: bool,
    /// Make a PyTorch program that asks for Gloo use gxcl. With -n, --hosts or --nodes, the ranks also get the variables
    /// that torchrun sets.
    #[arg(long)]
    pub gloo: bool,
    /// Do not give each rank its own share of the CPUs.
    #[arg(long)]
    pub no_pin: bool,
    /// Let the others run on when a rank fails, for a program that shrinks. A rank that a signal ends is then no
    /// failure of the job, unless all are.
    #[arg(long)]
    pub keep_going: bool,
    /// Encrypt the traffic between hosts. This sets GXCL_ENCRYPTION=1.
    #[arg(long)]
    pub encrypt: bool,
    /// Give the ranks a variable, with its value here or with VALUE. GXCL_* and NCCL_* reach them anyway, except
    /// GXCL_MASTER and GXCL_LAUNCHER, which would describe another job.
    #[arg(short = 'x', long = "env", value_name = "NAME[=VALUE]")]
    pub variables: Vec<OsString>,
    /// Start each line of the ranks' output with the rank, as in "[3] ".
    #[arg(long, requires = "job_size")]
    pub tag_output: bool,

    /// Start the ranks on these hosts through ssh, as in a:2,user@b,[fd00::3]:4. A host has one rank unless a count or
    /// -n says otherwise.
    #[arg(long, value_name = "HOST[:COUNT],...", help_heading = SEVERAL_HOSTS)]
    pub hosts: Option<HostList>,
    /// The command that reaches a host, with any arguments. It is run as COMMAND HOST REMOTE_COMMAND. [default: ssh]
    #[arg(long, value_name = "COMMAND", requires = "hosts", conflicts_with = "nodes", help_heading = SEVERAL_HOSTS)]
    pub ssh: Option<OsString>,
    /// The path of gxcl on the hosts. [default: the same as here, or else the one on their PATH]
    #[arg(long, value_name = "PATH", requires = "hosts", conflicts_with = "nodes", help_heading = SEVERAL_HOSTS)]
    pub remote_gxcl: Option<PathBuf>,
    /// The ranks' working folder on the hosts. [default: the same as here]
    #[arg(long, value_name = "FOLDER", requires = "hosts", conflicts_with = "nodes", help_heading = SEVERAL_HOSTS)]
    pub workdir: Option<PathBuf>,
    /// Start one host's ranks of a job on N hosts, without ssh. Run the command on each, with the same GXCL_SECRET.
    #[arg(long, value_name = "N", value_parser = rank_count(), requires_all = ["node_rank", "master"])]
    #[arg(help_heading = SEVERAL_HOSTS)]
    pub nodes: Option<usize>,
    /// Which of --nodes this host is, from 0.
    #[arg(long, value_name = "K", requires = "nodes", conflicts_with = "hosts", help_heading = SEVERAL_HOSTS)]
    pub node_rank: Option<usize>,
    /// The first host and a free port, where the ranks meet. --gloo also takes the next port. --hosts finds one itself.
    #[arg(long, value_name = "HOST:PORT", requires = "several_hosts", help_heading = SEVERAL_HOSTS)]
    pub master: Option<Address>,

    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

/// The parser of every `-n` option.
pub fn rank_count() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=gxcl::MAX_RANKS as u64).into()
}
