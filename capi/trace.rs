use super::boundary::{Output, array, call, text};
use super::handles::Handles;
use super::types::*;
use crate::error::{Error, Result, ensure, error};
use crate::sys::lock;
use crate::trace::{Fault, Index, Tensor, TraceFile, Writer};
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

pub struct gxclTrace(());
/// An MTRC file that is open for reading. Any threads may use it at once.
pub type gxclTrace_t = *mut gxclTrace;

pub struct gxclTraceWriter(());
/// An MTRC file that is being written. Any threads may use it at once.
pub type gxclTraceWriter_t = *mut gxclTraceWriter;

/// cbindgen:ignore
static TRACES: Handles<Index<TraceFile>> = Handles::new("trace");
/// cbindgen:ignore
static WRITERS: Handles<Mutex<Writer>> = Handles::new("trace writer");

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
    ensure!(!path.is_null(), InvalidArgument, "the argument `path` is NULL");
    // SAFETY: the conditions are ours.
    Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()).as_ref())
}

/// The pointers, and the tensor's, must be NULL or valid.
unsafe fn record(tensor: *const gxclTensor_t, id: *mut u64, write: impl FnOnce(&Tensor) -> Result<u64>) -> Result<()> {
    // SAFETY: the conditions are ours.
    unsafe {
        let it = array("tensor", tensor, 1)?[0];
        let (element, shape) = (element(it.datatype)?, array("shape", it.shape, it.nDims)?);
        let written = write(&Tensor {
            operation: text("operation", it.operation)?,
            name: if it.name.is_null() { "" } else { text("name", it.name)? },
            element,
            shape,
            inputs: array("inputs", it.inputs, it.nInputs)?,
            data: array("data", it.data.cast(), Tensor::bytes(element, shape)?)?,
        })?;
        Output::new("id", id).iter().for_each(|id| id.set(written));
    }
    Ok(())
}

/// Adds a tensor to this rank's file under GXCL_TRACE, and stores the record's id unless id is NULL. Without GXCL_TRACE
/// it does not look at the tensor, and the id is 0. It keeps nothing, blocks for the write alone, and is safe from any
/// thread at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclTraceTensor(tensor: *const gxclTensor_t, id: *mut u64, comm: gxclComm_t) -> gxclResult_t {
    call("TraceTensor", || {
        let control = handle(comm).control()?;
        // SAFETY: the caller's pointers are NULL or valid.
        unsafe {
            match control.recorder.get() {
                Some(recorder) => record(tensor, id, |it| recorder.write(it)).map_err(|it| control.sign(it)),
                None => Output::new("id", id).map(|id| id.set(0)).or(Ok(())),
            }
        }
    })
}

/// Starts a trace in a file that does not exist yet. The caller owns the writer. It blocks for the file system alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclTraceWriterCreate(writer: *mut gxclTraceWriter_t, path: *const c_char) -> gxclResult_t {
    call("TraceWriterCreate", || {
        // SAFETY: the caller's pointers are NULL or valid.
        let (output, path) = unsafe { (Output::new("writer", writer)?, file_path(path)) };
        output.set(std::ptr::null_mut());
        let path = path?;
        let exists = || error!(InvalidArgument, "{} exists; remove it, or choose another name", path.display());
        output.set(WRITERS.insert(Mutex::new(Writer::create(path)?.ok_or_else(exists)?)));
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
        // SAFETY: the caller's pointers are NULL or valid.
        WRITERS.get(writer).and_then(|writer| unsafe { record(tensor, id, |it| lock(&writer).write(it)) })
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
        // SAFETY: the caller's pointers are NULL or valid.
        let (output, count, is_cut, path) = unsafe {
            (Output::new("trace", trace)?, Output::new("nRecords", nRecords), Output::new("", isCut), file_path(path))
        };
        output.set(std::ptr::null_mut());
        let (count, path) = (count?, path?);
        // SAFETY: the caller leaves the file's bytes as they are.
        let index = Index::new(unsafe { TraceFile::open(path) }?).map_err(|fault| fault.within(path.display()))?;
        match is_cut {
            Ok(is_cut) => is_cut.set(index.is_cut.into()),
            Err(_) if index.is_cut => return Err(Error::from(Fault::Cut(index.count())).within(path.display())),
            Err(_) => {}
        }
        count.set(index.count());
        output.set(TRACES.insert(index));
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
        let it = trace.record(index)?;
        // SAFETY: the caller's pointers are NULL or valid, `shape` for `maxDims` values.
        unsafe {
            let output = Output::new("record", record)?;
            for (dimension, extent) in it.shape().take(maxDims).enumerate() {
                Output::new("shape", shape.wrapping_add(dimension))?.set(extent);
            }
            output.set(gxclTraceRecord_t {
                id: it.id,
                operation: it.operation.as_ptr().cast(),
                operationBytes: it.operation.len(),
                name: it.name.as_ptr().cast(),
                nameBytes: it.name.len(),
                valueType: it.value_type.code(),
                datatype: it.element().c_value(),
                nDims: it.shape().len(),
                nInputs: it.children().len(),
                data: it.data.as_ptr().cast(),
                bytes: it.data.len(),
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
        unsafe { Output::new("inputIndex", inputIndex) }?.set(TRACES.get(trace)?.input(index, argument)?);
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
        let (trace, element) = (TRACES.get(trace)?, element(datatype)?);
        let data = trace.record(index)?.data_as(element)?;
        let needed = data.len() / element.bytes();
        ensure!(needed <= count, InvalidArgument, "the record has {needed} elements, and the buffer room for {count}");
        ensure!(needed == 0 || !buff.is_null(), InvalidArgument, "the argument `buff` is NULL");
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
