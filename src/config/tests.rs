//! Tests of the settings, and a way for other tests to supply variables.

use super::environment::Environment;
use super::settings::Settings;
use super::transports::Transports;
use crate::error::Result;
use std::ffi::OsString;

/// Runs `read` on an environment that has only these names and values.
pub fn with_variables<T>(pairs: &[(&str, &str)], read: impl FnOnce(&Environment) -> T) -> T {
    let lookup = |wanted: &str| {
        let (_, value) = pairs.iter().find(|&&(name, _)| name == wanted)?;
        Some(OsString::from(value))
    };
    read(&Environment { lookup: &lookup })
}

fn settings(pairs: &[(&str, &str)]) -> Result<Settings> {
    with_variables(pairs, Settings::read)
}

#[test]
fn keywords_ignore_case_and_spaces_and_secrets_do_not() {
    let read = settings(&[("GXCL_TRANSPORTS", " SHM , rdma"), ("GXCL_SECRET", " a "), ("GXCL_DEBUG", "warn ")]);
    let read = read.unwrap();
    assert_eq!(read.transports, Transports { shm: true, tcp: false, rdma: true, cuda_peer: false });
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
    let read = Settings::read(&Environment { lookup: &|name| (name == "GXCL_TRACE").then(|| folder.clone()) });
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
        "NCCL_IB_TC",
        "NCCL_COMM_BLOCKING",
    ] {
        let error = settings(&[(name, "-7")]).err().unwrap();
        assert!(error.message().contains(name), "{error}");
    }
}
