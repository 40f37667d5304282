//! `gxcl._native`, the extension module of the Python package. It is built on [`gxcl::raw`].
//!
//! A method of `communicator.rs` borrows the memory of its arguments (`array`), and describes its call (`call.rs`). That
//! call then blocks, or joins the thread's open group (`group.rs`), which may end as a request (`request.rs`). Read those
//! files in that order. `python/gxcl/_native.pyi` has the types and the documentation for users.
//!
//! Every wait releases the GIL. A call that does not wait keeps it, so Python's threads take turns to start requests.
//! Such a call may wait for a communicator's lock while one of gxcl's own threads has it, so those threads never need the
//! GIL there. The main thread does take the GIL within a blocking call, to run signal handlers. That is safe because
//! gxcl refuses a second caller instead of making it wait.

mod arguments;
mod array;
mod call;
mod communicator;
mod counters;
mod errors;
mod group;
mod interrupts;
mod logging;
mod request;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    use super::*;
    use std::ffi::OsString;

    #[pymodule_export]
    use super::communicator::Communicator;
    #[pymodule_export]
    use super::counters::Range;
    #[pymodule_export]
    use super::group::Group;
    #[pymodule_export]
    use super::logging::send_logs_to;
    #[pymodule_export]
    use super::request::Request;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn unique_id(py: Python<'_>) -> PyResult<[u8; 128]> {
        let id = py.detach(gxcl::UniqueId::fresh).map_err(|error| errors::to_python(py, &error, None))?;
        Ok(id.0)
    }

    #[pyfunction]
    fn run_tool(program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        gxcl_cli::main(&gxcl_cli::Invocation { program, arguments })
    }

    #[pymodule_init]
    fn init() {
        gxcl::raw::set_interrupt_check(interrupts::run_signal_handlers);
    }
}
