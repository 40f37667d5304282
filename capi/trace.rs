//! Writing and reading traces.

use super::boundary::{Output, array, call, check_not_null, text};
use super::handles::Handles;
use super::types::*;
use crate::error::{Error, Result, ensure, error};
use crate::sys::lock;
use crate::trace::{Fault, Index, Tensor, TraceFile, Writer};
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

pub struct gxclTrace(());
/// An MTRC file that is open for reading. Any threads may use it at once.
pub type gxclTrace_t = *mut gxclTrace;

pub struct gxclTraceWriter(());
/// An MTRC file that is being written. Any threads may use it at once.
pub type gxclTraceWriter_t = *mut gxclTraceWriter;

/// cbindgen:ignore
static TRACES: Handles<Arc<Index<TraceFile>>> = Handles::new("trace");
/// cbindgen:ignore
static WRITERS: Handles<Arc<Mutex<Writer>>> = Handles::new("trace writer");

/// A tensor in host memory, to be recorded. It has up to 64 dimensions, each below 2^31, up to 2^16 bytes in each text,
/// and up to 2^16 inputs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gxclTensor_t {
    /// What made it, in UTF-8.
    pub operation: *const c_char,
    /// In UTF-8; it may be NULL.
    pub name: *const c_char,
    pub data: *const c_void,
    pub datatype: RawDataType,
    /// Outermost first.
    pub shape: *const usize,
    pub nDims: usize,
    /// The ids of the records that it was made from.
    pub inputs: *const u64,
    pub nInputs: usize,
}

/// A record of an open trace. The pointers are valid until that is closed. The texts do not end with a NUL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gxclTraceRecord_t {
    pub id: u64,
    pub operation: *const c_char,
    pub operationBytes: usize,
    pub name: *const c_char,
    pub nameBytes: usize,
    /// The format's code.
    pub valueType: u64,
    /// The type that the name gives, or else the code's.
    pub datatype: RawDataType,
    pub nDims: usize,
    pub nInputs: usize,
    /// Little-endian, and not aligned.
    pub data: *const c_void,
    pub bytes: usize,
}

/// The pointer must be NULL, or to a string.
unsafe fn file_path<'a>(path: *const c_char) -> Result<&'a Path> {
    check_not_null("path", path)?;
    // SAFETY: this function's caller guarantees the same.
    Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()).as_ref())
}

/// The pointer, and those in the tensor, must be NULL or valid for as long as the result is used.
unsafe fn read_tensor<'a>(tensor: *const gxclTensor_t) -> Result<Tensor<'a>> {
    // SAFETY: this function's caller guarantees the same.
    unsafe {
        let tensor = array("tensor", tensor, 1)?[0];
        let element = element(tensor.datatype)?;
        let shape = array("shape", tensor.shape, tensor.nDims)?;
        Ok(Tensor {
            operation: text("operation", tensor.operation)?,
            name: if tensor.name.is_null() { "" } else { text("name", tensor.name)? },
            element,
            shape,
            inputs: array("inputs", tensor.inputs, tensor.nInputs)?,
            data: array("data", tensor.data.cast(), Tensor::bytes(element, shape)?)?,
        })
    }
}

/// Stores a record's id, unless the pointer is NULL. It must otherwise be writable.
unsafe fn store_id(place: *mut u64, id: u64) {
    if !place.is_null() {
        // SAFETY: this function's caller guarantees the same.
        unsafe { place.write_unaligned(id) };
    }
}

/// Adds a tensor to this rank's file under GXCL_TRACE, and stores the record's id unless id is NULL. Without GXCL_TRACE
/// it does not look at the tensor, and the id is 0. It keeps nothing, blocks for the write alone, and is safe from any
/// thread at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclTraceTensor(tensor: *const gxclTensor_t, id: *mut u64, comm: gxclComm_t) -> gxclResult_t {
    call("TraceTensor", || {
        let mut record_id = None;
        if handle(comm).is_traced()? {
            record_id = check_arguments(comm, || {
                // SAFETY: the caller's pointers are NULL or valid.
                let tensor = unsafe { read_tensor(tensor) }?;
                handle(comm).trace_tensor(&tensor)
            })?;
        }
        // SAFETY: the caller's pointer is NULL or valid.
        unsafe { store_id(id, record_id.unwrap_or(0)) };
        Ok(())
    })
}

/// Starts a trace in a file that does not exist yet. The caller owns the writer. It blocks for the file system alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclTraceWriterCreate(writer: *mut gxclTraceWriter_t, path: *const c_char) -> gxclResult_t {
    call("TraceWriterCreate", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("writer", writer) }?;
        output.set(std::ptr::null_mut());
        // SAFETY: the caller's pointer is NULL, or to a string.
        let path = unsafe { file_path(path) }?;
        let Some(writer) = Writer::create(path)? else {
            return Err(error!(InvalidArgument, "{} exists; remove it, or choose another name", path.display()));
        };
        output.set(WRITERS.insert(Arc::new(Mutex::new(writer))));
        Ok(())
    })
}

/// Appends a tensor, and stores the record's id unless id is NULL. It keeps nothing, and blocks until the kernel has the
/// record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclTraceWrite(
    writer: gxclTraceWriter_t,
    tensor: *const gxclTensor_t,
    id: *mut u64,
) -> gxclResult_t {
    call("TraceWrite", || {
        let writer = WRITERS.get(writer)?;
        // SAFETY: the caller's pointers are NULL or valid.
        let tensor = unsafe { read_tensor(tensor) }?;
        let record_id = lock(&writer).write(&tensor)?;
        // SAFETY: the caller's pointer is NULL or valid.
        unsafe { store_id(id, record_id) };
        Ok(())
    })
}

/// Closes the file and frees the writer, which may be NULL. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclTraceWriterDestroy(writer: gxclTraceWriter_t) -> gxclResult_t {
    call("TraceWriterDestroy", || WRITERS.remove(writer))
}

/// Maps a trace, and blocks while it checks and indexes the records. The caller owns the handle. The file may grow while
/// it is open, but must not otherwise change. One that ends within a record is read up to there, and sets isCut to 1; if
/// isCut is NULL, that is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclTraceOpen(
    trace: *mut gxclTrace_t,
    path: *const c_char,
    nRecords: *mut usize,
    isCut: *mut c_int,
) -> gxclResult_t {
    call("TraceOpen", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("trace", trace) }?;
        output.set(std::ptr::null_mut());
        // SAFETY: the caller's pointers are NULL or valid.
        let (count, path) = unsafe { (Output::new("nRecords", nRecords)?, file_path(path)?) };
        // SAFETY: the caller leaves the file's bytes as they are.
        let file = unsafe { TraceFile::open(path) }?;
        let index = Index::new(file).map_err(|fault| fault.with_context(path.display()))?;
        if !isCut.is_null() {
            // SAFETY: the caller's pointer is valid, since it is not NULL.
            unsafe { isCut.write_unaligned(index.is_cut.into()) };
        } else if index.is_cut {
            return Err(Error::from(Fault::Cut(index.count())).with_context(path.display()));
        }
        count.set(index.count());
        output.set(TRACES.insert(Arc::new(index)));
        Ok(())
    })
}

/// Describes the record at index in the caller's struct, and stores its first maxDims extents in shape. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclTraceGetRecord(
    trace: gxclTrace_t,
    index: usize,
    record: *mut gxclTraceRecord_t,
    shape: *mut usize,
    maxDims: usize,
) -> gxclResult_t {
    call("TraceGetRecord", || {
        let trace = TRACES.get(trace)?;
        let found = trace.record(index)?;
        // SAFETY: the caller's pointers are NULL or valid, `shape` for `maxDims` values.
        unsafe {
            let output = Output::new("record", record)?;
            for (dimension, extent) in found.shape().take(maxDims).enumerate() {
                Output::new("shape", shape.wrapping_add(dimension))?.set(extent);
            }
            output.set(gxclTraceRecord_t {
                id: found.id,
                operation: found.operation.as_ptr().cast(),
                operationBytes: found.operation.len(),
                name: found.name.as_ptr().cast(),
                nameBytes: found.name.len(),
                valueType: found.value_type.code(),
                datatype: found.element().c_value(),
                nDims: found.shape().len(),
                nInputs: found.children().len(),
                data: found.data.as_ptr().cast(),
                bytes: found.data.len(),
            });
        }
        Ok(())
    })
}

/// Stores the index of a record's input number `argument`: the nearest earlier record with that id. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclTraceGetInput(
    trace: gxclTrace_t,
    index: usize,
    argument: usize,
    inputIndex: *mut usize,
) -> gxclResult_t {
    call("TraceGetInput", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("inputIndex", inputIndex) }?;
        output.set(TRACES.get(trace)?.input(index, argument)?);
        Ok(())
    })
}

/// Copies a record's elements to the caller's buffer, which has room for count. It refuses another type than the
/// record's; quantised integers count as plain ones. It blocks for the file system alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclTraceRead(
    trace: gxclTrace_t,
    index: usize,
    buff: *mut c_void,
    count: usize,
    datatype: RawDataType,
) -> gxclResult_t {
    call("TraceRead", || {
        let trace = TRACES.get(trace)?;
        let element = element(datatype)?;
        let data = trace.record(index)?.data_as(element)?;
        let needed = data.len() / element.bytes();
        ensure!(needed <= count, InvalidArgument, "the record has {needed} elements, and the buffer room for {count}");
        if needed != 0 {
            check_not_null("buff", buff)?;
        }
        // SAFETY: the caller's buffer has room, and is not the mapping, which cannot be written.
        unsafe { buff.cast::<u8>().copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(())
    })
}

/// Unmaps the file and frees the handle, which may be NULL. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclTraceClose(trace: gxclTrace_t) -> gxclResult_t {
    call("TraceClose", || TRACES.remove(trace))
}
