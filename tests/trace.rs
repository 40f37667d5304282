//! Checks the trace writer against `fxtranslate`'s independent reader, and the reader against records built by hand.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use gxcl::ElementType;
use gxcl::trace::{Fault, Index, Records, Tensor, TraceFile, Writer};

const FILE_HEADER: &[u8] = b"MTRC\x01\0\0\0";

const UINT8: u64 = 0x201;
const FLOAT32: u64 = 0x404;
const QUANTISED_INT8: u64 = 0x4101;

/// A record that is encoded without the writer, so that it can be invalid.
#[derive(Clone, Copy)]
struct RawRecord<'a> {
    id: u64,
    operation: &'a [u8],
    type_code: u64,
    shape: &'a [i32],
    children: &'a [u64],
    data: &'a [u8],
}

/// This valid record holds one byte. Tests change the fields that matter to them.
const SCALAR: RawRecord =
    RawRecord { id: 0, operation: b"op", type_code: UINT8, shape: &[], children: &[], data: &[7] };

impl RawRecord<'_> {
    fn encode(self) -> Vec<u8> {
        let count = |len: usize| (len as u32).to_le_bytes();
        let mut bytes = self.id.to_le_bytes().to_vec();
        for text in [self.operation, b"name"] {
            bytes.extend(count(text.len()));
            bytes.extend(text);
        }
        bytes.extend(self.type_code.to_le_bytes());
        bytes.extend(count(self.shape.len()));
        bytes.extend(self.shape.iter().flat_map(|extent| extent.to_le_bytes()));
        bytes.extend(count(self.children.len()));
        bytes.extend(self.children.iter().flat_map(|id| id.to_le_bytes()));
        bytes.extend(self.data.len().to_le_bytes());
        bytes.extend(self.data);
        bytes
    }
}

fn trace_of(records: &[RawRecord]) -> Vec<u8> {
    let mut trace = FILE_HEADER.to_vec();
    for record in records {
        trace.extend(record.encode());
    }
    trace
}

fn first_fault(trace: &[u8]) -> Option<Fault> {
    match Records::new(trace) {
        Ok(mut records) => records.find_map(Result::err),
        Err(fault) => Some(fault),
    }
}

#[test]
fn fxtranslate_reads_every_type_that_is_written() {
    let path = std::env::temp_dir().join(format!("gxcl-test-{}.mtrc", std::process::id()));
    let bytes: Vec<u8> = (0..96).collect();
    let six_elements = |element: ElementType| &bytes[..6 * element.bytes()];

    // Each record but the first has the one before it as its input.
    let mut writer = Writer::create(&path).unwrap().unwrap();
    let mut previous_id = None;
    for (number, element) in (0..).zip(ElementType::ALL) {
        let data = six_elements(element);
        let tensor =
            Tensor { operation: "öp", name: "n", element, shape: &[2, 3], inputs: previous_id.as_slice(), data };
        let id = writer.write(&tensor).unwrap();
        assert_eq!(id, number);
        previous_id = Some(id);
    }

    let theirs = fxtranslate::trace::Trace::load(&path).unwrap();
    let ours = Index::new(unsafe { TraceFile::open(&path) }.unwrap()).unwrap();
    std::fs::remove_file(&path).unwrap();
    assert_eq!(theirs.len(), ElementType::ALL.len());
    assert_eq!(ours.count(), ElementType::ALL.len());
    for (number, element) in ElementType::ALL.into_iter().enumerate() {
        let record = &theirs.records[number];
        assert_eq!(record.op_type, "öp");
        assert_eq!(&record.data[..], six_elements(element));
        assert_eq!(record.shape[..2], [2, 3]);
        assert_eq!(record.num_elements() * record.dtype.element_size(), record.data.len());
        // The name gains a field for the type exactly if the format has no code for it.
        assert_eq!(record.name != "n", record.dtype.name() != element.name(), "{element}");
        assert_eq!(theirs.inputs(number).unwrap().len(), number.min(1));
        assert_eq!(ours.record(number).unwrap().element(), element);
    }
}

#[test]
fn each_fault_has_an_error_of_its_own() {
    assert_eq!(first_fault(b""), Some(Fault::Magic));
    assert_eq!(first_fault(b"MTRX\x01\0\0\0"), Some(Fault::Magic));
    assert_eq!(first_fault(b"MTRC\x02\0\0\0"), Some(Fault::Version(2)));

    let fault_as_second = |record| first_fault(&trace_of(&[SCALAR, record]));
    assert_eq!(fault_as_second(RawRecord { type_code: 0x401, ..SCALAR }), Some(Fault::TypeCode(1, 0x401)));
    assert_eq!(fault_as_second(RawRecord { operation: b"\xff", ..SCALAR }), Some(Fault::Text(1)));
    for shape in [&[3][..], &[-2, -2], &[i32::MAX; 9], &[1 << 16, 1 << 16, 1 << 16, 1 << 16], &[]] {
        assert_eq!(fault_as_second(RawRecord { shape, data: &[0; 4], ..SCALAR }), Some(Fault::Shape(1)), "{shape:?}");
    }
    assert_eq!(fault_as_second(RawRecord { type_code: FLOAT32, shape: &[i32::MAX, 0], data: &[], ..SCALAR }), None);

    // The second record has an id, and then claims an operation that is 4 GiB long.
    let mut trace = trace_of(&[SCALAR]);
    trace.extend(0u64.to_le_bytes());
    trace.extend(u32::MAX.to_le_bytes());
    assert_eq!(first_fault(&trace), Some(Fault::Cut(1)));
}

#[test]
fn a_cut_anywhere_keeps_the_records_before_it() {
    let record = RawRecord { type_code: FLOAT32, shape: &[2], children: &[5], data: &[0; 8], ..SCALAR };
    let record_bytes = record.encode().len();
    let trace = trace_of(&[record, record]);
    for bytes_kept in 0..=2 * record_bytes {
        let index = Index::new(&trace[..FILE_HEADER.len() + bytes_kept]).unwrap();
        assert_eq!(index.count(), bytes_kept / record_bytes);
        assert_eq!(index.is_cut, !bytes_kept.is_multiple_of(record_bytes));
    }
}

#[test]
fn an_input_is_the_nearest_earlier_record_with_its_id() {
    let trace = trace_of(&[
        RawRecord { id: 5, ..SCALAR },
        RawRecord { id: 6, children: &[5], ..SCALAR },
        RawRecord { id: 5, children: &[5, 6], ..SCALAR },
        RawRecord { id: 6, children: &[5, 6, 7], ..SCALAR },
        RawRecord { id: 7, ..SCALAR },
    ]);
    let index = Index::new(trace).unwrap();
    assert_eq!(index.input(1, 0), Ok(0));
    assert_eq!(index.input(2, 0), Ok(0));
    assert_eq!(index.input(2, 1), Ok(1));
    assert_eq!(index.input(3, 0), Ok(2));
    assert_eq!(index.input(3, 1), Ok(1));
    assert_eq!(index.input(3, 2), Err(Fault::MissingChild(3, 7)));
    assert_eq!(index.input(3, 3), Err(Fault::OutOfRange { index: 3, count: 3 }));
    assert_eq!(index.input(5, 0), Err(Fault::OutOfRange { index: 5, count: 5 }));
}

#[test]
fn a_quantised_tensor_is_read_as_signed_integers() {
    let trace = trace_of(&[RawRecord { type_code: QUANTISED_INT8, shape: &[1], data: &[0xff], ..SCALAR }]);
    let index = Index::new(trace).unwrap();
    let record = index.record(0).unwrap();
    assert_eq!(record.data_as(ElementType::I8), Ok(&[0xff][..]));
    let wrong_type = Fault::OtherType { asked: ElementType::U8, found: ElementType::I8 };
    assert_eq!(record.data_as(ElementType::U8), Err(wrong_type));
}
