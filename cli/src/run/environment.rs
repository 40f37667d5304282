//! The environment variables that the user gives the ranks.
#![allow(unsafe_code)]

use anyhow::{Context, Result, ensure};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

pub const SECRET: &str = "GXCL_SECRET";

/// A list of variables, in which a later entry overrides an earlier one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Variables(Vec<(OsString, OsString)>);

impl Variables {
    /// Collects this process's `GXCL_*` and `NCCL_*` variables, and those that the `-x` options choose.
    pub fn collect(chosen: &[OsString]) -> Result<Self> {
        let is_setting = |name: &OsStr| name.as_bytes().starts_with(b"GXCL_") || name.as_bytes().starts_with(b"NCCL_");
        let mut variables: Vec<_> = std::env::vars_os().filter(|(name, _)| is_setting(name)).collect();
        for option in chosen {
            variables.push(parse_option(option)?);
        }
        Ok(Self(variables))
    }

    /// Returns `None` for an empty value too, as the library does.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.last_value(name).filter(|value| !value.is_empty())
    }

    fn last_value(&self, name: &str) -> Option<&OsStr> {
        let (_, value) = self.0.iter().rfind(|(candidate, _)| candidate == name)?;
        Some(value)
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.push((name.into(), value.into()));
    }

    /// Puts the variables in this process's environment, for the ranks to inherit. It must have no other thread.
    pub fn export(&self) {
        for (name, value) in &self.0 {
            // SAFETY: no other thread exists that could read the environment.
            unsafe { std::env::set_var(name, value) };
        }
    }

    /// Returns the value that a rank on this host would have, which may be one that it inherits.
    pub fn value_for_rank(&self, name: &str) -> Option<OsString> {
        self.last_value(name).map(OsStr::to_owned).or_else(|| std::env::var_os(name))
    }
}

pub fn non_empty_variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Parses `NAME` or `NAME=VALUE`.
fn parse_option(option: &OsStr) -> Result<(OsString, OsString)> {
    let mut parts = option.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    ensure!(!name.is_empty(), "-x {option:?} names no variable");
    let value = parts.next().map(OsStr::to_owned).or_else(|| std::env::var_os(name));
    let value = value.with_context(|| format!("-x names {}, which is not set", name.display()))?;
    Ok((name.to_owned(), value))
}

/// Returns 128 random bits as hexadecimal digits.
pub fn random_hex() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
