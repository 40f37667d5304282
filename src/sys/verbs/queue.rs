//! A reliable connection, with its completion queue and the channel to sleep on.

use super::abi::*;
use super::{Port, check, made};
use crate::sys::View;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;

/// Tried in turn, since no query tells what a card takes. The first holds a frame of a small call.
const INLINE_BYTES: [u32; 3] = [208, 96, 0];
const RECEIVE: u64 = u64::MAX;

/// The way to the other end.
#[derive(Clone, Copy)]
pub struct Path {
    pub queue: u32,
    pub lid: u16,
    /// With the index of our own. Within an InfiniBand subnet there is no need for them.
    pub gid: Option<([u8; 16], u8)>,
    pub mtu: u8,
    pub traffic_class: u8,
    pub timeout: u8,
    pub retries: u8,
}

/// An RDMA write with an immediate.
pub struct Write<'a> {
    /// Each with its local key.
    pub parts: [(View<'a>, u32); 2],
    pub address: u64,
    pub key: u32,
    pub immediate: u32,
}

pub enum Completion {
    /// The oldest write that had none.
    Written,
    /// With the immediate.
    Received(u32),
    Failed(io::Error),
}

pub struct QueuePair {
    port: Port,
    channel: *mut ibv_comp_channel,
    completions: *mut ibv_cq,
    raw: *mut ibv_qp,
    /// The functions that the header calls inline.
    fast: ibv_context,
    inline_bytes: usize,
}

// SAFETY: verbs objects may be used from any thread.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// For `depth` writes and as many receives, which are posted already.
    pub fn new(port: Port, depth: u32) -> io::Result<Self> {
        let (library, context) = (port.device.library, port.device.context);
        // SAFETY: each object is checked before it is used, and the drop frees those that were made.
        unsafe {
            let mut it = Self {
                port,
                channel: null_mut(),
                completions: null_mut(),
                raw: null_mut(),
                fast: *context,
                inline_bytes: 0,
            };
            it.channel = made((library.ibv_create_comp_channel)(context))?;
            rustix::io::ioctl_fionbio(&it, true)?;
            it.completions = made((library.ibv_create_cq)(context, 2 * depth as i32, null_mut(), it.channel, 0))?;
            let mut creations = INLINE_BYTES.into_iter().map(|max_inline_data| {
                let cap = ibv_qp_cap {
                    max_send_wr: depth,
                    max_recv_wr: depth,
                    max_send_sge: 2,
                    max_recv_sge: 1,
                    max_inline_data,
                };
                let (send_cq, recv_cq) = (it.completions, it.completions);
                let mut wish = ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type: IBV_QPT_RC, ..Default::default() };
                made((library.ibv_create_qp)(port.device.domain, &mut wish)).map(|raw| (raw, max_inline_data as usize))
            });
            (it.raw, it.inline_bytes) = creations.find_map(Result::ok).ok_or_else(io::Error::last_os_error)?;
            let access =
                ibv_qp_attr { port_num: port.number, qp_access_flags: IBV_ACCESS_REMOTE_WRITE, ..Default::default() };
            it.enter(IBV_QPS_INIT, access, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
            (0..depth).try_for_each(|_| it.post_receive()).map(|()| it)
        }
    }

    fn enter(&self, qp_state: u32, attributes: ibv_qp_attr, mask: u32) -> io::Result<()> {
        let mut attributes = ibv_qp_attr { qp_state, ..attributes };
        // SAFETY: the queue pair is ours, and the attributes are a local.
        check(unsafe { (self.port.device.library.ibv_modify_qp)(self.raw, &mut attributes, mask | IBV_QP_STATE) })
    }

    pub fn number(&self) -> u32 {
        // SAFETY: it is ours.
        unsafe { (*self.raw).qp_num }
    }

    /// Each end starts its packet numbers at `first_packet`.
    pub fn connect(&self, path: Path, first_packet: u32) -> io::Result<()> {
        let ((dgid, sgid_index), traffic_class) = (path.gid.unwrap_or_default(), path.traffic_class);
        let grh = ibv_global_route { dgid: Gid(dgid), flow_label: 0, sgid_index, hop_limit: 255, traffic_class };
        let attributes = ibv_qp_attr {
            ah_attr: ibv_ah_attr {
                grh,
                dlid: path.lid,
                is_global: path.gid.is_some().into(),
                port_num: self.port.number,
                ..Default::default()
            },
            path_mtu: path.mtu.into(),
            dest_qp_num: path.queue,
            rq_psn: first_packet,
            sq_psn: first_packet,
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            min_rnr_timer: 12,
            timeout: path.timeout,
            retry_cnt: path.retries,
            rnr_retry: 7,
            ..Default::default()
        };
        let receiving = IBV_QP_AV
            | IBV_QP_PATH_MTU
            | IBV_QP_DEST_QPN
            | IBV_QP_RQ_PSN
            | IBV_QP_MAX_DEST_RD_ATOMIC
            | IBV_QP_MIN_RNR_TIMER;
        // RoCE looks up the peer's hardware address here, which can time out the first time.
        self.enter(IBV_QPS_RTR, attributes, receiving).or_else(|cause| match cause.kind() {
            io::ErrorKind::TimedOut => self.enter(IBV_QPS_RTR, attributes, receiving),
            _ => Err(cause),
        })?;
        self.enter(
            IBV_QPS_RTS,
            attributes,
            IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
        )
    }

    /// A write of up to this is copied at once, and needs no keys.
    pub fn inline_bytes(&self) -> usize {
        self.inline_bytes
    }

    fn post_receive(&self) -> io::Result<()> {
        let mut request = ibv_recv_wr { wr_id: RECEIVE, ..Default::default() };
        // SAFETY: the request names no memory.
        check(self.fast.post_recv.map_or(libc::ENOSYS, |post| unsafe { post(self.raw, &mut request, &mut null_mut()) }))
    }

    /// Unless it is inline, the card reads the parts until the write is complete.
    pub fn write(&self, Write { parts, address, key, immediate }: Write) -> io::Result<()> {
        let list = parts.map(|(part, lkey)| ibv_sge { addr: part.address() as u64, length: part.len() as u32, lkey });
        // To some cards a length of 0 means 2 GiB.
        let list = &list[usize::from(list[0].length == 0)..];
        let list = &list[..list.iter().filter(|part| part.length > 0).count()];
        let is_inline = (1..=self.inline_bytes).contains(&(parts[0].0.len() + parts[1].0.len()));
        let mut request = ibv_send_wr {
            sg_list: list.as_ptr(),
            num_sge: list.len() as i32,
            opcode: IBV_WR_RDMA_WRITE_WITH_IMM,
            send_flags: IBV_SEND_SIGNALED | if is_inline { IBV_SEND_INLINE } else { 0 },
            imm_data: immediate.to_be(),
            remote_addr: address,
            rkey: key,
            ..Default::default()
        };
        // SAFETY: inline parts are readable, and the card checks the others against their keys.
        check(self.fast.post_send.map_or(libc::ENOSYS, |post| unsafe { post(self.raw, &mut request, &mut null_mut()) }))
    }

    /// Hands over all completions so far. A receive is posted again before it is.
    pub fn poll(&self, mut take: impl FnMut(Completion)) {
        let mut batch = [ibv_wc::default(); 16];
        loop {
            // SAFETY: the batch has room.
            let count = self.fast.poll_cq.map_or(-1, |poll| unsafe { poll(self.completions, 16, batch.as_mut_ptr()) });
            let Ok(count) = usize::try_from(count) else {
                return take(Completion::Failed(io::Error::other("polling failed")));
            };
            for &ibv_wc { wr_id, status, imm_data, .. } in &batch[..count] {
                if status != IBV_WC_SUCCESS {
                    // SAFETY: it gives a static string for any status.
                    let cause = unsafe { CStr::from_ptr((self.port.device.library.ibv_wc_status_str)(status)) };
                    take(Completion::Failed(io::Error::other(cause.to_string_lossy())));
                } else if wr_id == RECEIVE {
                    let reposted = self.post_receive();
                    take(Completion::Received(u32::from_be(imm_data)));
                    reposted.unwrap_or_else(|cause| take(Completion::Failed(cause)));
                } else {
                    take(Completion::Written);
                }
            }
            if count < batch.len() {
                return;
            }
        }
    }

    /// Makes the descriptor readable at the next completion. One more poll must follow before any sleep.
    pub fn arm(&self) {
        let (library, mut queue, mut context) = (self.port.device.library, null_mut(), null_mut());
        // SAFETY: the objects are ours, and the channel does not block.
        unsafe {
            while (library.ibv_get_cq_event)(self.channel, &mut queue, &mut context) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
            }
            self.fast.req_notify_cq.map(|request| request(self.completions, 0));
        }
    }
}

impl AsFd for QueuePair {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is open until the drop.
        unsafe { BorrowedFd::borrow_raw((*self.channel).fd) }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        let library = self.port.device.library;
        // SAFETY: they are ours, and every event has been acknowledged.
        unsafe {
            (!self.raw.is_null()).then(|| (library.ibv_destroy_qp)(self.raw));
            (!self.completions.is_null()).then(|| (library.ibv_destroy_cq)(self.completions));
            (!self.channel.is_null()).then(|| (library.ibv_destroy_comp_channel)(self.channel));
        }
    }
}
