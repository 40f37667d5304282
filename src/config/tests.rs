//! Tests of the settings, and a way for other tests to supply variables.

use super::environment::Environment;
use super::log_level::LogLevel;
use super::settings::Settings;
use super::transports::{RdmaSettings, Transports};
use crate::error::Result;
use std::ffi::OsString;

/// Runs `read` on an environment that has only these names and values.
pub fn with_variables<T>(pairs: &[(&str, &str)], read: impl FnOnce(&Environment) -> T) -> T {
    let lookup = |wanted: &str| {
        let (_, value) = pairs.iter().find(|&&(name, _)| name == wanted)?;
        Some(OsString::from(value))
    };
    read(&Environment::new(&lookup, None))
}

fn settings(pairs: &[(&str, &str)]) -> Result<Settings> {
    with_variables(pairs, Settings::read)
}

#[test]
fn keywords_ignore_case_and_spaces_and_secrets_do_not() {
    let read = settings(&[("GXCL_TRANSPORTS", " SHM , rdma"), ("GXCL_SECRET", " a "), ("GXCL_DEBUG", "warn ")]);
    let read = read.unwrap();
    assert_eq!(read.transports, Transports { shm: true, tcp: false, rdma: true, cuda_peer: false, cuda_host: false });
    assert_eq!(read.secret, " a ");
}

#[test]
fn nccl_spelling_counts_where_the_gxcl_one_is_unset() {
    let blocking = |pairs| settings(pairs).unwrap().blocking;
    assert_eq!(blocking(&[("NCCL_COMM_BLOCKING", "0"), ("GXCL_COMM_BLOCKING", "")]), Some(false));
    assert_eq!(blocking(&[("NCCL_COMM_BLOCKING", "0"), ("GXCL_COMM_BLOCKING", "1")]), Some(true));
    assert!(!settings(&[("NCCL_SHM_DISABLE", "1")]).unwrap().transports.shm);
    assert!(settings(&[("NCCL_DEBUG", "chatty")]).is_ok());
}

#[test]
fn a_folder_need_not_be_utf_8() {
    let folder: OsString = std::os::unix::ffi::OsStringExt::from_vec(b"a\xff".to_vec());
    let read = Settings::read(&Environment::new(&|name| (name == "GXCL_TRACE").then(|| folder.clone()), None));
    assert_eq!(read.unwrap().trace.unwrap().folder, folder);
}

#[test]
fn a_timeout_of_zero_is_no_limit() {
    assert_eq!(settings(&[("GXCL_INIT_TIMEOUT_MS", "0")]).unwrap().init_timeout, None);
}

#[test]
fn a_bad_value_names_its_variable() {
    for name in [
        "GXCL_INIT_TIMEOUT_MS",
        "GXCL_LIVENESS_MS",
        "GXCL_TIMEOUT_MS",
        "GXCL_HOP_BUDGET_MS",
        "GXCL_TRANSPORTS",
        "GXCL_DEBUG",
        "GXCL_PORT_RANGE",
        "GXCL_DEVICE",
        "GXCL_IB_GID_INDEX",
        "GXCL_IB_TC",
        "GXCL_IB_SL",
        "GXCL_IB_PKEY",
        "GXCL_IB_PCI_RELAXED_ORDERING",
        "GXCL_IB_TIMEOUT",
        "GXCL_IB_RETRY_CNT",
        "GXCL_IB_DISABLE",
        "GXCL_COMM_BLOCKING",
        "GXCL_GRAPH_MIXING_SUPPORT",
        "GXCL_CPU_BALANCING",
    ] {
        let error = settings(&[(name, "-7")]).err().unwrap();
        assert!(error.message().contains(name), "{error}");
    }
}

#[test]
fn nccl_flags_are_numbers_of_which_only_0_and_1_count() {
    for (value, meaning) in [
        ("0", Some(false)),
        ("00", Some(false)),
        ("0x1", Some(true)),
        ("+1 (the default)", Some(true)),
        ("4294967296", Some(false)),
        ("2", None),
        ("-1", None),
        ("true", None),
        ("99999999999999999999", None),
    ] {
        let read = settings(&[("NCCL_COMM_BLOCKING", value), ("NCCL_GRAPH_MIXING_SUPPORT", value)]).unwrap();
        assert_eq!((read.blocking, read.orders_graphs), (meaning, meaning.unwrap_or(true)), "{value}");
    }
}

#[test]
fn a_bad_value_of_a_variable_that_nccl_lacks_is_a_warning() {
    let defaults = settings(&[]).unwrap();
    for suffix in ["INIT_TIMEOUT_MS", "LIVENESS_MS", "TIMEOUT_MS", "HOP_BUDGET_MS", "PORT_RANGE"] {
        let variable = format!("NCCL_{suffix}");
        let lookup = |name: &str| (name == variable).then(|| "-7".into());
        let environment = Environment::new(&lookup, None);
        let read = Settings::read(&environment).unwrap();
        assert_eq!((read.init_timeout, read.timeouts, read.ports), (defaults.init_timeout, defaults.timeouts, None));
        let warnings = environment.into_warnings();
        assert!(matches!(&warnings[..], [only] if only.contains(&variable)), "{warnings:?}");
    }
}

#[test]
fn every_level_of_nccl_has_a_meaning_and_an_unknown_one_is_a_warning() {
    for (value, level) in [("attn", LogLevel::Warn), ("TRACE", LogLevel::Info), ("3", LogLevel::Alert)] {
        let lookup = |name: &str| (name == "NCCL_DEBUG").then(|| value.into());
        let environment = Environment::new(&lookup, None);
        assert_eq!(LogLevel::read(&environment).unwrap(), level);
        assert_eq!(environment.into_warnings().len(), usize::from(level == LogLevel::Alert), "{value}");
    }
}

#[test]
fn nccl_filters_are_read_as_nccl_reads_them() {
    let interfaces = |name, value| settings(&[(name, value)]).unwrap().interfaces.map(|filter| filter.value);
    for (value, expected) in [("=eth0:1", "=eth0"), ("^=lo:,,:2,docker0", "^=lo,docker0"), ("eth,ib", "eth,ib")] {
        assert_eq!(interfaces("NCCL_SOCKET_IFNAME", value).unwrap(), expected);
        assert_eq!(interfaces("GXCL_SOCKET_IFNAME", value).unwrap(), value);
    }
    for value in ["x", "=", "^", ",,", "=,", ":1"] {
        assert_eq!(interfaces("NCCL_SOCKET_IFNAME", value), None, "{value}");
    }
    assert_eq!(rdma("NCCL_IB_HCA", "=mlx5_0:01;,mlx5_1::0:0,m").devices.unwrap(), "=mlx5_0:1,mlx5_1,m");
    assert_eq!(rdma("NCCL_IB_HCA", "=").devices, None);
}

#[test]
fn an_nccl_address_is_read_as_nccl_reads_it() {
    let address = |name, value| settings(&[(name, value)]).unwrap().comm_id.unwrap().value;
    for (value, expected) in [
        ("head:7000/", "head:7000"),
        ("head: 7000:1", "head:7000"),
        ("10.0.0.1:7000,10.0.0.2:7000", "10.0.0.1:7000"),
        ("head:72536", "head:7000"),
        ("head", "head:65535"),
        ("[fd00::1%eth0]:7000x", "[fd00::1]:7000"),
        ("::1:7000", "::1:7000"),
        ("head:none", "head:none"),
    ] {
        assert_eq!(address("NCCL_COMM_ID", value), expected);
        assert_eq!(address("GXCL_COMM_ID", value), value);
    }
}

fn rdma(name: &str, value: &str) -> RdmaSettings {
    settings(&[(name, value)]).unwrap().rdma
}

#[test]
fn nccl_variables_turn_transports_off_as_they_do_in_nccl() {
    let transports = |name, value| settings(&[(name, value)]).unwrap().transports;
    assert!(!transports("NCCL_NET", "Socket").rdma);
    assert!(!transports("NCCL_NET", "socket").rdma);
    assert!(transports("NCCL_NET", "IB").rdma);
    assert!(transports("NCCL_NET", "AWS Libfabric").rdma);
    assert!(!transports("NCCL_IB_DISABLE", "2").rdma);
    assert!(transports("NCCL_IB_DISABLE", "false").rdma);
    assert!(!transports("NCCL_SHM_DISABLE", "0x1").shm);
    assert!(transports("NCCL_SHM_DISABLE", "2").shm);
    assert!(settings(&[("NCCL_NET", "Socket"), ("GXCL_TRANSPORTS", "rdma")]).unwrap().transports.rdma);
}

#[test]
fn nccl_numbers_for_rdma_never_fail() {
    assert_eq!(rdma("NCCL_IB_TC", "0x6a").traffic_class, 106);
    assert_eq!(rdma("NCCL_IB_TC", "0x16a").traffic_class, 106);
    assert_eq!(rdma("NCCL_IB_SL", "19").service_level, 3);
    assert_eq!(rdma("NCCL_IB_PKEY", "0x102").partition_key_index, 258);
    assert_eq!(rdma("NCCL_IB_TIMEOUT", "22").timeout, Some(22));
    assert_eq!(rdma("NCCL_IB_TIMEOUT", "1000").timeout, Some(0));
    assert_eq!(rdma("NCCL_IB_RETRY_CNT", "1000").retries, Some(7));
    let defaults = settings(&[]).unwrap().rdma;
    assert_eq!(rdma("NCCL_IB_GID_INDEX", "256"), defaults);
    for suffix in ["GID_INDEX", "TC", "SL", "PKEY", "TIMEOUT", "RETRY_CNT"] {
        for value in ["-1", "-7", "auto", "99999999999999999999"] {
            assert_eq!(rdma(&format!("NCCL_IB_{suffix}"), value), defaults, "{suffix}={value}");
        }
    }
}

#[test]
fn gxcl_numbers_for_rdma_are_strict() {
    assert_eq!(rdma("GXCL_IB_SL", "15").service_level, 15);
    assert_eq!(rdma("GXCL_IB_PKEY", "300").partition_key_index, 300);
    assert_eq!(rdma("GXCL_IB_GID_INDEX", "-1").roce_gid_index, None);
    for pair in [("GXCL_IB_SL", "16"), ("GXCL_IB_TC", "0x6a"), ("GXCL_IB_TIMEOUT", "1000"), ("GXCL_IB_DISABLE", "2")] {
        assert!(settings(&[pair]).is_err(), "{pair:?}");
    }
}

#[test]
fn relaxed_ordering_is_on_unless_it_is_turned_off() {
    assert!(settings(&[]).unwrap().rdma.relaxed_ordering);
    assert!(!rdma("GXCL_IB_PCI_RELAXED_ORDERING", "0").relaxed_ordering);
    for (value, is_on) in [("0", false), ("1", true), ("2", true), ("3", false), ("auto", true)] {
        assert_eq!(rdma("NCCL_IB_PCI_RELAXED_ORDERING", value).relaxed_ordering, is_on, "{value}");
    }
}

#[test]
fn cpu_balancing_is_on_unless_it_is_turned_off() {
    assert!(settings(&[]).unwrap().balances_cpus);
    assert!(!settings(&[("GXCL_CPU_BALANCING", "0")]).unwrap().balances_cpus);
}
