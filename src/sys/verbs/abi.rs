//! As much of `infiniband/verbs.h` as gxcl uses. A test has the C compiler check all of it against that header.
#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

/// Each field has its name in C, or says what that is. A struct is `whole`, or only the `start` of one that the library
/// allocates.
macro_rules! structs {
    ($($extent:ident $name:ident { $($field:ident $(= $path:literal)?: $type:ty),* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type),* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: it holds only numbers, raw pointers and optional functions.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        fn layouts() -> Vec<String> {
            let mut claims = Vec::new();
            $(
                let (name, relation) = (stringify!($name), if stringify!($extent) == "whole" { "==" } else { ">=" });
                claims.push(format!("sizeof(struct {name}) {relation} {}", size_of::<$name>()));
                $(
                    let (path, offset) = ([$($path,)? stringify!($field)][0], std::mem::offset_of!($name, $field));
                    if !path.starts_with('_') {
                        claims.push(format!("offsetof(struct {name}, {path}) == {offset}"));
                        claims.push(format!("sizeof(((struct {name} *)0)->{path}) == {}", size_of::<$type>()));
                    }
                )*
            )*
            claims
        }
    };
}

type Opaque = *mut c_void;
type PollCq = Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>;
type RequestNotice = Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>;
type Post<Request> = Option<unsafe extern "C" fn(*mut ibv_qp, *mut Request, *mut *mut Request) -> c_int>;

#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct Gid(pub [u8; 16]);

structs! {
    start ibv_context {
        device: Opaque, _before: [Opaque; 11], poll_cq = "ops.poll_cq": PollCq,
        req_notify_cq = "ops.req_notify_cq": RequestNotice, _between: [Opaque; 12],
        post_send = "ops.post_send": Post<ibv_send_wr>, post_recv = "ops.post_recv": Post<ibv_recv_wr>
    }
    start ibv_device_attr { _before: [u64; 28], _more: [u8; 3], phys_port_cnt: u8 }
    start ibv_port_attr {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: c_int, port_cap_flags: u32, max_msg_sz: u32,
        _counters: [u16; 5], lid: u16, _subnet: [u8; 7], active_width: u8, active_speed: u8, phys_state: u8, link_layer: u8
    }
    start ibv_mr { context: Opaque, pd: Opaque, addr: Opaque, length: usize, handle: u32, lkey: u32, rkey: u32 }
    start ibv_comp_channel { context: Opaque, fd: c_int }
    start ibv_cq { context: Opaque }
    start ibv_qp { _owners: [Opaque; 6], handle: u32, qp_num: u32 }
    whole ibv_qp_cap { max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32 }
    whole ibv_qp_init_attr {
        qp_context: Opaque, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: Opaque, cap: ibv_qp_cap, qp_type: u32,
        sq_sig_all: c_int
    }
    whole ibv_global_route { dgid: Gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8 }
    whole ibv_ah_attr { grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8 }
    whole ibv_qp_attr {
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32, rq_psn: u32, sq_psn: u32,
        dest_qp_num: u32, qp_access_flags: u32, cap: ibv_qp_cap, ah_attr: ibv_ah_attr, alt_ah_attr: ibv_ah_attr,
        pkey_index: u16, _drain: [u8; 4], max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8,
        timeout: u8, retry_cnt: u8, rnr_retry: u8, _alternative: [u8; 2], rate_limit: u32
    }
    whole ibv_sge { addr: u64, length: u32, lkey: u32 }
    whole ibv_send_wr {
        wr_id: u64, next: Opaque, sg_list: *const ibv_sge, num_sge: c_int, opcode: u32, send_flags: u32, imm_data: u32,
        remote_addr = "wr.rdma.remote_addr": u64, rkey = "wr.rdma.rkey": u32, _others: [u64; 9]
    }
    whole ibv_recv_wr { wr_id: u64, next: Opaque, sg_list: Opaque, num_sge: c_int }
    whole ibv_wc { wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32, _rest: [u32; 5] }
}

macro_rules! constants {
    ($($name:ident = $value:expr),*) => {
        $(pub const $name: u32 = $value;)*

        #[cfg(test)]
        const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $value)),*];
    };
}

constants!(
    IBV_PORT_ACTIVE = 4,
    IBV_LINK_LAYER_ETHERNET = 2,
    IBV_FORK_DISABLED = 0,
    IBV_QPT_RC = 2,
    IBV_QPS_INIT = 1,
    IBV_QPS_RTR = 2,
    IBV_QPS_RTS = 3,
    IBV_ACCESS_LOCAL_WRITE = 1,
    IBV_ACCESS_REMOTE_WRITE = 2,
    IBV_WR_RDMA_WRITE_WITH_IMM = 1,
    IBV_SEND_SIGNALED = 2,
    IBV_SEND_INLINE = 8,
    IBV_WC_SUCCESS = 0,
    IBV_QP_STATE = 1,
    IBV_QP_ACCESS_FLAGS = 1 << 3,
    IBV_QP_PKEY_INDEX = 1 << 4,
    IBV_QP_PORT = 1 << 5,
    IBV_QP_AV = 1 << 7,
    IBV_QP_PATH_MTU = 1 << 8,
    IBV_QP_TIMEOUT = 1 << 9,
    IBV_QP_RETRY_CNT = 1 << 10,
    IBV_QP_RNR_RETRY = 1 << 11,
    IBV_QP_RQ_PSN = 1 << 12,
    IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
    IBV_QP_MIN_RNR_TIMER = 1 << 15,
    IBV_QP_SQ_PSN = 1 << 16,
    IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
    IBV_QP_DEST_QPN = 1 << 20
);

/// Many names also exist in an older version, with other structs.
macro_rules! functions {
    ($($version:literal $name:ident($($type:ty),*) -> $result:ty;)*) => {
        pub struct Library {
            /// Newer than the rest.
            pub ibv_is_fork_initialized: Option<unsafe extern "C" fn() -> u32>,
            $(pub $name: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl Library {
            /// `None` unless it is there, with all that is needed.
            #[allow(clippy::missing_transmute_annotations)]
            pub fn load() -> Option<Self> {
                // SAFETY: the names end in NUL, the library is never closed, and its symbols have these types.
                unsafe {
                    let library = Some(libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW)).filter(|it| !it.is_null())?;
                    let find = |name: &str, version: &str| libc::dlvsym(library, name.as_ptr().cast(), version.as_ptr().cast());
                    Some(Self {
                        ibv_is_fork_initialized: std::mem::transmute(find("ibv_is_fork_initialized\0", "IBVERBS_1.13\0")),
                        $($name: std::mem::transmute::<_, Option<_>>(find(concat!(stringify!($name), "\0"), concat!("IBVERBS_", $version, "\0")))?,)*
                    })
                }
            }
        }

        /// Each with the sizes of its result and parameters.
        #[cfg(test)]
        const SIGNATURES: &[(&str, &[usize])] = &[$((stringify!($name), &[size_of::<$result>(), $(size_of::<$type>()),*])),*];
    };
}

functions! {
    "1.1" ibv_fork_init() -> c_int;
    "1.1" ibv_get_device_list(*mut c_int) -> *mut Opaque;
    "1.1" ibv_free_device_list(*mut Opaque) -> ();
    "1.1" ibv_get_device_name(Opaque) -> *const c_char;
    "1.1" ibv_open_device(Opaque) -> *mut ibv_context;
    "1.1" ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    "1.1" ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    "1.1" ibv_query_gid(*mut ibv_context, u8, c_int, *mut Gid) -> c_int;
    "1.1" ibv_close_device(*mut ibv_context) -> c_int;
    "1.1" ibv_alloc_pd(*mut ibv_context) -> Opaque;
    "1.1" ibv_reg_mr(Opaque, Opaque, usize, u32) -> *mut ibv_mr;
    "1.1" ibv_dereg_mr(*mut ibv_mr) -> c_int;
    "1.0" ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    "1.0" ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    "1.1" ibv_create_cq(*mut ibv_context, c_int, Opaque, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    "1.1" ibv_destroy_cq(*mut ibv_cq) -> c_int;
    "1.1" ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut Opaque) -> c_int;
    "1.1" ibv_ack_cq_events(*mut ibv_cq, u32) -> ();
    "1.1" ibv_create_qp(Opaque, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    "1.1" ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, u32) -> c_int;
    "1.1" ibv_destroy_qp(*mut ibv_qp) -> c_int;
    "1.1" ibv_wc_status_str(u32) -> *const c_char;
}

#[test]
#[ignore = "needs libibverbs-dev and a C++ compiler"]
fn the_binding_matches_verbs_h() {
    use std::io::Write;
    const PRELUDE: &str = "#include <infiniband/verbs.h>\n#include <array>\n\
        template <class T> constexpr size_t size = sizeof(T);\ntemplate <> constexpr size_t size<void> = 0;\n\
        template <class R, class... A> constexpr auto sizes(R (*)(A...)) { return std::array{size<R>, size<A>...}; }\n";
    let constants = CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}"));
    let signatures = SIGNATURES.iter().flat_map(|(name, sizes)| {
        let each = sizes.iter().enumerate().map(move |(index, size)| format!("sizes({name})[{index}] == {size}"));
        each.chain([format!("sizes({name}).size() == {}", sizes.len())])
    });
    let room = ["ibv_device_attr", "ibv_port_attr"]
        .map(|name| format!("sizeof(struct {name}) <= {}", size_of::<super::Roomy<u64>>()));
    let claims = layouts().into_iter().chain(constants).chain(signatures).chain(room);
    let program = claims.fold(PRELUDE.to_owned(), |program, claim| program + &format!("static_assert({claim});\n"));
    let mut compiler = std::process::Command::new("c++");
    let mut compiler = compiler
        .args(["-std=c++17", "-fsyntax-only", "-xc++", "-"])
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    compiler.stdin.take().unwrap().write_all(program.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
