//! Devices, their ports, and registered memory.

use super::abi::*;
use super::{Roomy, check, made};
use crate::sys::process::PerProcess;
use crate::sys::{View, lock};
use std::ffi::{CStr, c_void};
use std::io;
use std::sync::{Mutex, OnceLock};

/// A queue pair names its GID in one byte.
const MOST_GIDS: i32 = 256;

/// It stays open for good.
pub struct Device {
    pub name: String,
    pub(super) library: &'static Library,
    pub(super) context: *mut ibv_context,
    pub(super) domain: *mut c_void,
}

// SAFETY: verbs objects may be used from any thread.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

/// One that is up.
#[derive(Clone, Copy)]
pub struct Port {
    pub device: &'static Device,
    pub number: u8,
    pub is_ethernet: bool,
    pub lid: u16,
    /// In verbs' own code, which grows with it.
    pub mtu: u8,
    pub largest_message: u32,
    /// In Mbit/s, roughly.
    pub speed: u32,
    gids: i32,
}

fn library() -> Option<&'static Library> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    let load = || {
        // On an old kernel, a fork would leave the card with pages that the process no longer sees.
        // SAFETY: neither takes an argument.
        Library::load().inspect(|library| unsafe {
            if library.ibv_is_fork_initialized.is_none_or(|status| status() == IBV_FORK_DISABLED) {
                (library.ibv_fork_init)();
            }
        })
    };
    LIBRARY.get_or_init(load).as_ref()
}

impl Device {
    /// Opens those that are wanted, by name. The error says why there is none.
    pub fn open_all(is_wanted: impl Fn(&str) -> bool) -> Result<Vec<&'static Self>, String> {
        static OPEN: PerProcess<Mutex<Vec<&'static Device>>> = PerProcess::new();
        if !std::path::Path::new("/dev/infiniband").exists() {
            return Err("there is no /dev/infiniband".into());
        }
        let library = library().ok_or("libibverbs.so.1 cannot be loaded")?;
        let (open, mut count, mut absence) = (&mut *lock(OPEN.get()), 0, "libibverbs finds no device".to_owned());
        // SAFETY: the list has `count` devices with names, and is freed only after those have been opened.
        let devices: Vec<_> = unsafe {
            let list = made((library.ibv_get_device_list)(&mut count)).map_err(|_| absence.clone())?;
            let devices = (0..count as usize).map(|index| *list.add(index)).filter_map(|device| {
                let name = CStr::from_ptr((library.ibv_get_device_name)(device)).to_string_lossy().into_owned();
                if !is_wanted(&name) {
                    absence = "GXCL_IB_HCA matches no device".into();
                    return None;
                } else if let Some(&known) = open.iter().find(|known| known.name == name) {
                    return Some(known);
                }
                let opened = made((library.ibv_open_device)(device)).and_then(|context| {
                    let domain = made((library.ibv_alloc_pd)(context));
                    Ok((context, domain.inspect_err(|_| _ = (library.ibv_close_device)(context))?))
                });
                let (context, domain) =
                    opened.map_err(|cause| absence = format!("cannot open {name}: {cause}")).ok()?;
                open.push(Box::leak(Box::new(Self { name, library, context, domain })));
                open.last().copied()
            });
            (devices.collect(), (library.ibv_free_device_list)(list)).0
        };
        if devices.is_empty() { Err(absence) } else { Ok(devices) }
    }

    pub fn ports(&'static self) -> impl Iterator<Item = Port> {
        let mut device = Roomy::<ibv_device_attr>::default();
        // SAFETY: the result has room.
        unsafe { (self.library.ibv_query_device)(self.context, (&raw mut device).cast()) };
        (1..=device.0.phys_port_cnt).filter_map(move |number| {
            let mut port = Roomy::<ibv_port_attr>::default();
            // SAFETY: as above.
            check(unsafe { (self.library.ibv_query_port)(self.context, number, (&raw mut port).cast()) }).ok()?;
            let ibv_port_attr {
                state,
                active_mtu,
                gid_tbl_len,
                max_msg_sz,
                lid,
                active_width,
                active_speed,
                link_layer,
                ..
            } = port.0;
            let by_bit =
                |bits: u8, values: &[u32]| values.get(bits.trailing_zeros() as usize).copied().unwrap_or(values[0]);
            let lane_speed = by_bit(active_speed, &[2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000]);
            (state == IBV_PORT_ACTIVE).then(|| Port {
                device: self,
                number,
                is_ethernet: u32::from(link_layer) == IBV_LINK_LAYER_ETHERNET,
                lid,
                mtu: active_mtu as u8,
                largest_message: max_msg_sz,
                speed: by_bit(active_width, &[1, 4, 8, 12, 2]) * lane_speed,
                gids: gid_tbl_len.min(MOST_GIDS),
            })
        })
    }

    /// Pins the memory, for the card to read, or for a peer to write.
    ///
    /// # Safety
    /// If it is `writable`, it must be so for as long as the region lives.
    pub unsafe fn register(&self, memory: View, writable: bool) -> io::Result<Region> {
        let access = if writable { IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE } else { 0 };
        // SAFETY: the conditions are ours.
        let raw = made(unsafe { (self.library.ibv_reg_mr)(self.domain, memory.address() as _, memory.len(), access) })?;
        // SAFETY: it has just been made.
        let ibv_mr { lkey, rkey, .. } = unsafe { *raw };
        Ok(Region { library: self.library, raw, local_key: lkey, remote_key: rkey })
    }
}

impl Port {
    /// With their indices. In a container, some entries cannot be read.
    pub fn gids(self) -> impl Iterator<Item = (u8, [u8; 16])> {
        (0..self.gids).filter_map(move |index| {
            let (Device { library, context, .. }, mut gid) = (self.device, Gid::default());
            // SAFETY: the result is a local.
            check(unsafe { (library.ibv_query_gid)(*context, self.number, index, &mut gid) }).ok()?;
            (gid.0[8..] != [0; 8]).then_some((index as u8, gid.0))
        })
    }

    /// The kind that is carried over UDP, and can be routed.
    pub fn is_roce_v2(self, gid_index: u8) -> bool {
        let path =
            format!("/sys/class/infiniband/{}/ports/{}/gid_attrs/types/{gid_index}", self.device.name, self.number);
        std::fs::read_to_string(path).is_ok_and(|kind| kind.trim() == "RoCE v2")
    }
}

pub struct Region {
    library: &'static Library,
    raw: *mut ibv_mr,
    pub local_key: u32,
    pub remote_key: u32,
}

// SAFETY: verbs objects may be used from any thread.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is ours. A request that still names it would only fail.
        unsafe { (self.library.ibv_dereg_mr)(self.raw) };
    }
}
