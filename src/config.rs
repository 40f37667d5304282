//! Settings from the environment, read once for each communicator.

use crate::error::{Error, Result, ensure, error};
use std::ffi::OsString;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

/// The program has asked for encryption. If it overlooks the refusal, it must not go on in plain text.
pub(crate) static WANTS_ENCRYPTION: AtomicBool = AtomicBool::new(false);

/// One variable that is set, with its name for messages.
#[derive(Clone)]
pub(crate) struct Variable {
    pub name: String,
    pub value: String,
}

/// Where variables come from; tests supply their own.
pub(crate) struct Environment<'a>(pub &'a dyn Fn(&str) -> Option<OsString>);

impl Environment<'_> {
    pub const PROCESS: Environment<'static> = Environment(&|name| std::env::var_os(name));

    /// Empty means unset.
    fn path(&self, name: &str) -> Option<PathBuf> {
        (self.0)(name).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    /// The variable with exactly this name. Empty means unset.
    pub fn exact(&self, name: &str) -> Option<Variable> {
        let value = (self.0)(name).filter(|value| !value.is_empty())?.into_string();
        // Escaped rather than replaced, so that different secrets stay different.
        let value = value.unwrap_or_else(|raw| raw.as_encoded_bytes().escape_ascii().to_string());
        Some(Variable { name: name.to_owned(), value })
    }

    /// Like [`Self::exact`], for a value that surrounding spaces do not change.
    pub fn trimmed(&self, name: &str) -> Option<Variable> {
        let Variable { name, value } = self.exact(name)?;
        Some(Variable { name, value: value.trim().to_owned() }).filter(|variable| !variable.value.is_empty())
    }

    /// `GXCL_<suffix>`, or else `NCCL_<suffix>`.
    fn either(&self, suffix: &str) -> Option<Variable> {
        self.trimmed(&format!("GXCL_{suffix}")).or_else(|| self.trimmed(&format!("NCCL_{suffix}")))
    }
}

impl Variable {
    pub fn invalid(&self, expected: impl Display) -> Error {
        error!(InvalidArgument, "{}={:?} is not valid: expected {expected}", self.name, self.value)
    }

    pub fn number<T: std::str::FromStr>(&self, expected: &str) -> Result<T> {
        self.value.parse().map_err(|_| self.invalid(expected))
    }

    fn flag(&self) -> Result<bool> {
        self.keyword(&[("0", false), ("1", true)])
    }

    fn keyword<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.keyword_in(&self.value, choices)
    }

    fn keyword_in<T: Copy>(&self, word: &str, choices: &[(&str, T)]) -> Result<T> {
        let found = choices.iter().find(|(name, _)| word.trim().eq_ignore_ascii_case(name));
        let names = || choices.iter().map(|choice| choice.0).collect::<Vec<_>>().join(", ");
        found.map(|choice| choice.1).ok_or_else(|| self.invalid(format_args!("one of {}", names())))
    }

    fn ports(&self) -> Result<RangeInclusive<u16>> {
        let (low, high) = self.value.split_once('-').unwrap_or((&self.value, &self.value));
        let ports = low.trim().parse().ok().zip(high.trim().parse().ok()).filter(|(low, high)| 0 < *low && low <= high);
        ports.map(|(low, high)| low..=high).ok_or_else(|| self.invalid("low-high, with ports from 1 to 65535"))
    }

    /// Milliseconds, where 0 switches the clock off.
    fn clock(&self) -> Result<Option<Duration>> {
        let millis: u32 = self.number("a whole number of milliseconds below 2^32, or 0 for no limit")?;
        Ok((millis > 0).then(|| Duration::from_millis(millis.into())))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LogLevel {
    None = 1,
    Alert,
    Version,
    Warn,
    Info,
}

/// As of the last init, or 0. gxcl's own threads must not read the environment, which the program may be changing.
static LOG_LEVEL: AtomicU8 = AtomicU8::new(0);

impl LogLevel {
    fn read(environment: &Environment) -> Result<Self> {
        use LogLevel::*;
        let Some(variable) = environment.either("DEBUG") else { return Ok(Alert) };
        let levels =
            [("NONE", None), ("VERSION", Version), ("WARN", Warn), ("INFO", Info), ("ABORT", Info), ("TRACE", Info)];
        let level = variable.keyword(&levels);
        if variable.name.starts_with("NCCL") { Ok(level.unwrap_or(Alert)) } else { level }
    }

    fn refresh() {
        LOG_LEVEL.store(Self::read(&Environment::PROCESS).unwrap_or(Self::Alert) as u8, Relaxed);
    }

    pub fn is_on(self) -> bool {
        if LOG_LEVEL.load(Relaxed) == 0 {
            Self::refresh();
        }
        LOG_LEVEL.load(Relaxed) >= self as u8
    }
}

/// The clocks of a communicator. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub liveness: Option<Duration>,
    pub arrival: Option<Duration>,
    pub hop_budget: Option<Duration>,
}

/// The transports that `GXCL_TRANSPORTS` allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transports {
    pub shm: bool,
    pub tcp: bool,
    pub rdma: bool,
    pub cuda_peer: bool,
}

impl Transports {
    fn read(environment: &Environment) -> Result<Self> {
        let Some(variable) = environment.trimmed("GXCL_TRANSPORTS") else {
            let allows =
                |suffix| Ok::<_, Error>(environment.either(suffix).map(|it| it.flag()).transpose()? != Some(true));
            return Ok(Self { shm: allows("SHM_DISABLE")?, tcp: true, rdma: allows("IB_DISABLE")?, cuda_peer: false });
        };
        let mut allowed = Self { shm: false, tcp: false, rdma: false, cuda_peer: false };
        for word in variable.value.split(',') {
            let names = ["shm", "tcp", "rdma", "cuda-peer"].map(|name| (name, name));
            let name = variable.keyword_in(word, &names)?;
            // The ranks agree on each call over peer memory through shared memory.
            allowed.shm |= name == "shm" || name == "cuda-peer";
            allowed.cuda_peer |= name == "cuda-peer";
            allowed.tcp |= name == "tcp";
            allowed.rdma |= name == "rdma";
        }
        Ok(allowed)
    }
}

/// NCCL's syntax for lists of interfaces and devices: prefixes with commas; a leading `^` excludes them, and `=` makes
/// them whole names. `is_named` gets each word, and the way to compare a name with one.
pub(crate) fn selects(filter: &str, is_named: impl Fn(&str, &dyn Fn(&str, &str) -> bool) -> bool) -> bool {
    let (excludes, filter) = filter.strip_prefix('^').map_or((false, filter), |rest| (true, rest));
    let (exact, filter) = filter.strip_prefix('=').map_or((false, filter), |rest| (true, rest));
    let mut words = filter.split(',').map(str::trim).filter(|word| !word.is_empty());
    words.any(|word| is_named(word, &|name, word| if exact { name == word } else { name.starts_with(word) }))
        != excludes
}

/// The `GXCL_IB_` variables.
#[derive(Clone)]
pub(crate) struct RdmaSettings {
    pub devices: Option<String>,
    pub gid_index: Option<u8>,
    pub traffic_class: u8,
    pub timeout: u8,
    pub retries: u8,
}

impl RdmaSettings {
    fn read(environment: &Environment) -> Result<Self> {
        // To NCCL, -1 means unset.
        let number = |suffix| {
            let read = |variable: Variable| variable.number::<u8>("a number from 0 to 255");
            environment.either(suffix).filter(|it| it.value != "-1").map(read).transpose()
        };
        Ok(Self {
            devices: environment.either("IB_HCA").map(|variable| variable.value),
            gid_index: number("IB_GID_INDEX")?,
            traffic_class: number("IB_TC")?.unwrap_or(0),
            // To NCCL, 32 and more mean no limit, as 0 does.
            timeout: number("IB_TIMEOUT")?.map_or(20, |timeout| if timeout < 32 { timeout } else { 0 }),
            retries: number("IB_RETRY_CNT")?.unwrap_or(7).min(7),
        })
    }
}

/// What `GXCL_DEVICE` says.
pub(crate) fn wants_cuda(environment: &Environment) -> Result<Option<bool>> {
    environment.trimmed("GXCL_DEVICE").map(|device| device.keyword(&[("host", false), ("cuda", true)])).transpose()
}

/// Where `GXCL_TRACE` puts a rank's file.
#[derive(Clone)]
pub(crate) struct TracePlace {
    pub folder: PathBuf,
    /// For a communicator that is made from another.
    pub stem: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub init_timeout: Option<Duration>,
    pub limits: Limits,
    pub transports: Transports,
    pub rdma: RdmaSettings,
    /// `host:port` of the rendezvous, for ranks that exchange no id.
    pub comm_id: Option<Variable>,
    pub secret: String,
    /// `GXCL_SOCKET_IFNAME`.
    pub interfaces: Option<Variable>,
    pub ports: Option<RangeInclusive<u16>>,
    /// Overrides the config's `blocking`.
    pub blocking: Option<bool>,
    /// `GXCL_DEVICE`.
    pub wants_cuda: Option<bool>,
    /// Captured calls wait for the communicator's other launches, through nodes in their graphs.
    pub orders_graphs: bool,
    pub trace: Option<TracePlace>,
}

impl Settings {
    pub fn from_process() -> Result<Self> {
        LogLevel::refresh();
        let remedy = "set the mode to none if the network is trusted";
        ensure!(
            !WANTS_ENCRYPTION.load(Relaxed),
            InvalidUsage,
            "encryption has been requested, and gxcl has none; {remedy}"
        );
        Self::read(&Environment::PROCESS)
    }

    pub fn read(environment: &Environment) -> Result<Self> {
        LogLevel::read(environment)?;
        let flag = |suffix| environment.either(suffix).map(|variable| variable.flag()).transpose();
        let clock = |suffix, default: Option<u64>| {
            environment.either(suffix).map_or(Ok(default.map(Duration::from_secs)), |variable| variable.clock())
        };
        Ok(Self {
            init_timeout: clock("INIT_TIMEOUT_MS", Some(600))?,
            limits: Limits {
                liveness: clock("LIVENESS_MS", Some(30))?,
                arrival: clock("TIMEOUT_MS", None)?,
                hop_budget: clock("HOP_BUDGET_MS", Some(30))?,
            },
            transports: Transports::read(environment)?,
            rdma: RdmaSettings::read(environment)?,
            interfaces: environment.either("SOCKET_IFNAME"),
            ports: environment.either("PORT_RANGE").map(|variable| variable.ports()).transpose()?,
            comm_id: environment.either("COMM_ID"),
            secret: environment.exact("GXCL_SECRET").map(|variable| variable.value).unwrap_or_default(),
            blocking: flag("COMM_BLOCKING")?,
            wants_cuda: wants_cuda(environment)?,
            orders_graphs: flag("GRAPH_MIXING_SUPPORT")? != Some(false),
            trace: environment.path("GXCL_TRACE").map(|folder| TracePlace { folder, stem: None }),
        })
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn with_variables<T>(pairs: &[(&str, &str)], read: impl FnOnce(&Environment) -> T) -> T {
        read(&Environment(&|name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into())))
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
    fn nccl_spelling_counts_where_ours_is_unset() {
        let blocking = |pairs| settings(pairs).unwrap().blocking;
        assert_eq!(blocking(&[("NCCL_COMM_BLOCKING", "0"), ("GXCL_COMM_BLOCKING", "")]), Some(false));
        assert_eq!(blocking(&[("NCCL_COMM_BLOCKING", "0"), ("GXCL_COMM_BLOCKING", "1")]), Some(true));
        assert!(!settings(&[("NCCL_SHM_DISABLE", "1")]).unwrap().transports.shm);
        assert!(settings(&[("NCCL_DEBUG", "chatty")]).is_ok());
    }

    #[test]
    fn a_folder_need_not_be_utf_8() {
        let folder: OsString = std::os::unix::ffi::OsStringExt::from_vec(b"a\xff".to_vec());
        let read = Settings::read(&Environment(&|name| (name == "GXCL_TRACE").then(|| folder.clone())));
        assert_eq!(read.unwrap().trace.unwrap().folder, folder);
    }

    #[test]
    fn zero_switches_a_clock_off() {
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
}
