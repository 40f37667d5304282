//! The MTRC reader and writer, beside `fxtranslate`'s reader.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use gxcl::ElementType;
use gxcl::trace::{Fault, Index, Records, Tensor, TraceFile, Writer};

const START: &[u8] = b"MTRC\x01\0\0\0";

/// A record that is built without the writer.
fn record(id: u64, operation: &[u8], code: u64, shape: &[i32], children: &[u64], data: &[u8]) -> Vec<u8> {
    let count = |len: usize| (len as u32).to_le_bytes();
    let shape = [count(shape.len()).to_vec(), shape.iter().flat_map(|it| it.to_le_bytes()).collect()].concat();
    let children = [count(children.len()).to_vec(), children.iter().flat_map(|it| it.to_le_bytes()).collect()].concat();
    let texts = [&count(operation.len()), operation, &count(1), b"x"].concat();
    [&id.to_le_bytes()[..], &texts, &code.to_le_bytes(), &shape, &children, &data.len().to_le_bytes(), data].concat()
}

fn first_fault(trace: &[u8]) -> Option<Fault> {
    Records::new(trace).map_or_else(Some, |mut records| records.find_map(Result::err))
}

#[test]
fn fxtranslate_reads_every_type_that_is_written() {
    let path = std::env::temp_dir().join(format!("gxcl-test-{}.mtrc", std::process::id()));
    let (mut writer, data) = (Writer::create(&path).unwrap().unwrap(), Vec::from_iter(0..96));
    for (id, element) in (0u64..).zip(ElementType::ALL) {
        let (inputs, data) = (&Vec::from_iter(id.checked_sub(1)), &data[..6 * element.bytes()]);
        assert_eq!(
            writer.write(&Tensor { operation: "öp", name: "n", element, shape: &[2, 3], inputs, data }).unwrap(),
            id
        );
    }
    let (theirs, ours) = (
        fxtranslate::trace::Trace::load(&path).unwrap(),
        Index::new(unsafe { TraceFile::open(&path) }.unwrap()).unwrap(),
    );
    std::fs::remove_file(&path).unwrap();
    assert_eq!([theirs.len(), ours.count()], [ElementType::ALL.len(); 2]);
    for ((number, element), record) in ElementType::ALL.into_iter().enumerate().zip(&theirs.records) {
        assert_eq!((&record.op_type[..], &record.data[..]), ("öp", &data[..6 * element.bytes()]));
        assert_eq!(
            (record.num_elements() * record.dtype.element_size(), &record.shape[..2]),
            (record.data.len(), &[2, 3][..])
        );
        assert_eq!(record.name != "n", record.dtype.name() != element.name(), "{element}");
        assert_eq!(theirs.inputs(number).unwrap().len(), number.min(1));
        assert_eq!(ours.record(number).unwrap().element(), element);
    }
}

#[test]
fn each_fault_has_an_error_of_its_own() {
    let of = |record: Vec<u8>| first_fault(&[START, &self::record(0, b"a", 0x201, &[], &[], &[7]), &record].concat());
    assert_eq!([b"MTRX\x01\0\0\0", &b""[..]].map(first_fault), [Some(Fault::Magic); 2]);
    assert_eq!(first_fault(b"MTRC\x02\0\0\0"), Some(Fault::Version(2)));
    assert_eq!(of(record(1, b"a", 0x401, &[1], &[], &[0])), Some(Fault::TypeCode(1, 0x401)));
    assert_eq!(of(record(1, b"\xff", 0x201, &[1], &[], &[0])), Some(Fault::Text(1)));
    for shape in [&[3][..], &[-2, -2], &[i32::MAX; 9], &[1 << 16, 1 << 16, 1 << 16, 1 << 16], &[]] {
        assert_eq!(of(record(1, b"a", 0x201, shape, &[], &[0; 4])), Some(Fault::Shape(1)), "{shape:?}");
    }
    assert_eq!(of(record(1, b"a", 0x404, &[i32::MAX, 0], &[], &[])), None);
    assert_eq!(of([&[0; 8][..], &[0xff; 4]].concat()), Some(Fault::Cut(1)));
}

#[test]
fn a_cut_anywhere_keeps_the_records_before_it() {
    let one = record(0, b"op", 0x404, &[2], &[5], &[0; 8]);
    let whole = [START, &one, &one].concat();
    for len in START.len()..=whole.len() {
        let (index, body) = (Index::new(&whole[..len]).unwrap(), len - START.len());
        assert_eq!((index.count(), index.is_cut), (body / one.len(), !body.is_multiple_of(one.len())));
    }
}

#[test]
fn an_input_is_the_nearest_earlier_record_with_its_id() {
    let records = [(5, &[][..]), (6, &[5]), (5, &[5, 6]), (6, &[5, 6, 7]), (7, &[])];
    let records = records.map(|(id, children)| record(id, b"op", 0x4101, &[1], children, &[0xff]));
    let index = Index::new([START, &records.concat()].concat()).unwrap();
    let inputs =
        [(1, 0), (2, 0), (2, 1), (3, 0), (3, 1)].map(|(number, argument)| index.input(number, argument).unwrap());
    assert_eq!(inputs, [0, 0, 1, 2, 1]);
    assert_eq!(index.input(3, 2), Err(Fault::MissingChild(3, 7)));
    assert_eq!(index.input(3, 3), Err(Fault::OutOfRange { index: 3, count: 3 }));
    assert_eq!(index.input(5, 0), Err(Fault::OutOfRange { index: 5, count: 5 }));
    let quantised = index.record(0).unwrap();
    assert_eq!(quantised.data_as(ElementType::I8), Ok(&[0xff][..]));
    assert_eq!(
        quantised.data_as(ElementType::U8),
        Err(Fault::OtherType { asked: ElementType::U8, found: ElementType::I8 })
    );
}
