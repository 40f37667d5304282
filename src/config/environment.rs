//! Finds variables in the environment and in NCCL's configuration files, and parses their values into errors that name the
//! variable.

use super::conf_file::{self, Assignment};
use crate::error::{Error, Result, error};
use std::cell::{OnceCell, RefCell};
use std::ffi::OsString;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

const SYSTEM_CONF_FILE: &str = "/etc/nccl.conf";

/// Returns the value of an environment variable.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// A source of variables. A variable with an empty value counts as unset.
pub(crate) struct Environment<'a> {
    lookup: Lookup<'a>,
    system_conf_file: Option<&'a Path>,
    /// The files are read when an `NCCL_` variable is first missing from the environment. The first assignment counts.
    assignments_in_files: OnceCell<Vec<Assignment>>,
    warnings: RefCell<Vec<String>>,
}

impl<'a> Environment<'a> {
    pub fn of_process() -> Self {
        Self::on_this_host(&|name| std::env::var_os(name))
    }

    /// Returns what a process with these variables would see on this host.
    pub fn on_this_host(lookup: Lookup<'a>) -> Self {
        Self::new(lookup, Some(Path::new(SYSTEM_CONF_FILE)))
    }

    pub(super) fn new(lookup: Lookup<'a>, system_conf_file: Option<&'a Path>) -> Self {
        Self { lookup, system_conf_file, assignments_in_files: OnceCell::new(), warnings: RefCell::default() }
    }

    /// Returns a message for each thing that has been ignored so far.
    pub fn into_warnings(self) -> Vec<String> {
        self.warnings.into_inner()
    }

    fn warn(&self, warning: String) {
        self.warnings.borrow_mut().push(warning);
    }

    /// Deals with a variable that cannot be used. That fails an init only in the `GXCL_` spelling, because NCCL goes on.
    pub fn fail_or_warn(&self, name: &str, failure: Error) -> Result<()> {
        if !has_nccl_spelling(name) {
            return Err(failure);
        }
        self.warn(format!("{}; the variable is ignored", failure.message()));
        Ok(())
    }

    /// As in NCCL, an empty value in the environment hides the one in a file.
    fn raw_value(&self, name: &str) -> Option<OsString> {
        let value = (self.lookup)(name).or_else(|| self.value_in_files(name));
        value.filter(|value| !value.is_empty())
    }

    fn value_in_files(&self, name: &str) -> Option<OsString> {
        if !has_nccl_spelling(name) {
            return None;
        }
        let assignments = self.assignments_in_files.get_or_init(|| {
            self.conf_files().flat_map(|path| conf_file::read(&path, |warning| self.warn(warning))).collect()
        });
        let (_, value) = assignments.iter().find(|(assigned, _)| assigned == name)?;
        Some(value.clone())
    }

    /// Returns the user's file and then the system's. Only one that the user has named is expected to exist.
    fn conf_files(&self) -> impl Iterator<Item = PathBuf> {
        let named = (self.lookup)("NCCL_CONF_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let in_home = || self.path("HOME").map(|home| home.join(".nccl.conf")).filter(|path| path.exists());
        let of_system = self.system_conf_file.filter(|path| path.exists()).map(PathBuf::from);
        named.or_else(in_home).into_iter().chain(of_system)
    }

    /// Returns a variable's value as a path, which need not be UTF-8.
    pub(super) fn path(&self, name: &str) -> Option<PathBuf> {
        self.raw_value(name).map(PathBuf::from)
    }

    /// Returns a variable with its value as it is, surrounding spaces included.
    pub fn exact(&self, name: &str) -> Option<Variable> {
        let value = match self.raw_value(name)?.into_string() {
            Ok(text) => text,
            // Bytes that are not UTF-8 are escaped rather than replaced, so that different secrets stay different.
            Err(raw) => raw.as_encoded_bytes().escape_ascii().to_string(),
        };
        Some(Variable { name: name.to_owned(), value })
    }

    /// Returns a variable without the spaces around its value.
    pub fn trimmed(&self, name: &str) -> Option<Variable> {
        let Variable { name, value } = self.exact(name)?;
        let value = value.trim();
        if value.is_empty() { None } else { Some(Variable { name, value: value.to_owned() }) }
    }

    /// Returns `GXCL_<suffix>`, or `NCCL_<suffix>` if that is unset.
    pub(super) fn gxcl_or_nccl(&self, suffix: &str) -> Option<Variable> {
        self.trimmed(&format!("GXCL_{suffix}")).or_else(|| self.trimmed(&format!("NCCL_{suffix}")))
    }

    /// Parses [`Self::gxcl_or_nccl`] if it is set. A bad value in the `NCCL_` spelling counts as unset.
    pub(super) fn parse<T>(&self, suffix: &str, parse: impl FnOnce(&Variable) -> Result<T>) -> Result<Option<T>> {
        let Some(variable) = self.gxcl_or_nccl(suffix) else { return Ok(None) };
        match parse(&variable) {
            Ok(value) => Ok(Some(value)),
            Err(failure) => self.fail_or_warn(&variable.name, failure).map(|()| None),
        }
    }
}

pub(super) fn has_nccl_spelling(name: &str) -> bool {
    name.starts_with("NCCL_")
}

/// A variable that is set. It keeps its name for error messages.
#[derive(Clone)]
pub(crate) struct Variable {
    pub name: String,
    pub value: String,
}

impl Variable {
    /// Returns the error which says that the value is not what is `expected`.
    pub fn invalid(&self, expected: impl Display) -> Error {
        error!(InvalidArgument, "{}={:?} is not valid: expected {expected}", self.name, self.value)
    }

    /// Parses a number. `expected` describes the valid values, for the error.
    pub fn number<T: FromStr>(&self, expected: &str) -> Result<T> {
        self.value.parse().map_err(|_| self.invalid(expected))
    }

    pub(super) fn flag(&self) -> Result<bool> {
        self.keyword(&[("0", false), ("1", true)])
    }

    /// Returns the meaning of the keyword that the value is, ignoring case.
    pub fn keyword<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.meaning_of(&self.value, choices)
    }

    /// Returns the meanings of the keywords that the value lists with commas, ignoring case and spaces.
    pub(super) fn keywords<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Vec<T>> {
        self.value.split(',').map(|word| self.meaning_of(word, choices)).collect()
    }

    fn meaning_of<T: Copy>(&self, word: &str, choices: &[(&str, T)]) -> Result<T> {
        for &(keyword, meaning) in choices {
            if word.trim().eq_ignore_ascii_case(keyword) {
                return Ok(meaning);
            }
        }
        let keywords: Vec<&str> = choices.iter().map(|&(keyword, _)| keyword).collect();
        Err(self.invalid(format_args!("one of {}", keywords.join(", "))))
    }

    /// Parses `low-high`, or a single port.
    pub(super) fn port_range(&self) -> Result<RangeInclusive<u16>> {
        let (low, high) = self.value.split_once('-').unwrap_or((&self.value, &self.value));
        match (low.trim().parse(), high.trim().parse()) {
            (Ok(low), Ok(high)) if 0 < low && low <= high => Ok(low..=high),
            _ => Err(self.invalid("low-high, with ports from 1 to 65535")),
        }
    }

    /// Parses a number of milliseconds. Zero means no limit, and gives `None`.
    pub(super) fn timeout(&self) -> Result<Option<Duration>> {
        let milliseconds: u32 = self.number("a whole number of milliseconds below 2^32, or 0 for no limit")?;
        Ok((milliseconds > 0).then_some(Duration::from_millis(milliseconds.into())))
    }
}
