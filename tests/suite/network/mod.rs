//! Jobs on several hosts, which network namespaces simulate. `scripts/test network` runs these tests; they need user
//! namespaces and iproute2.
//!
//! Each rank is a process in its host's namespace. Read `support/virtual_network.rs` first, and then `layouts.rs`.

mod addresses;
mod doctor;
mod eavesdropping;
mod environment;
mod firewalls;
mod helpers;
mod interfaces;
mod layouts;
mod long_links;
mod outages;
mod resets;
mod starting;
mod verdicts;
