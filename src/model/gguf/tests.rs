use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::values::value_type;
use super::write::Layout;
use super::*;
use crate::format::registry;
use crate::model::error::Problem;
use crate::model::file::InputFile;
use crate::model::{Array, Value};

fn sample() -> (Metadata, Layout) {
    let mut metadata = Metadata::default();
    let strings = Array {
        element_type: value_type::STRING,
        len: 2,
        encoded: b"\x02\0\0\0\0\0\0\0\xff\0\0\0\0\0\0\0\0\0".to_vec(),
    };
    #[rustfmt::skip]
    let values = [
        Value::U8(1), Value::I8(-2), Value::U16(3), Value::I16(-4), Value::U32(5), Value::I32(-6), Value::F32(0.5),
        Value::Bool(true), Value::String(b"\xc3".to_vec()), Value::Array(strings), Value::U64(7), Value::I64(-8), Value::F64(0.25),
    ];
    for (index, value) in values.into_iter().enumerate() {
        metadata.set(&format!("key.{index}"), value);
    }
    let tensors = [
        NewTensor { name: b"a", shape: &[32, 3], format: &registry::Q4_0 },
        NewTensor { name: b"empty", shape: &[0, 4], format: &registry::F32 },
        NewTensor { name: b"b", shape: &[128, 1, 2], format: &registry::Q4_POLAR },
    ];
    let layout = lay_out(&metadata, &tensors);
    (metadata, layout)
}

fn parse(bytes: &[u8]) -> Result<Header, Problem> {
    Header::read(bytes, bytes.len() as u64)
}

fn readable(header: &Header, file_bytes: u64) -> Vec<crate::model::Tensor> {
    let file = InputFile::in_memory(vec![0; file_bytes as usize]);
    resolve_tensors(header, &header.metadata, &file).0.into_iter().filter_map(|entry| entry.tensor).collect()
}

#[test]
fn what_is_laid_out_reads_back() {
    let (metadata, layout) = sample();
    let header = parse(&layout.header).unwrap();
    assert_eq!(header.metadata, metadata);
    let Some(Value::Array(strings)) = header.metadata.get("key.9") else { panic!("not an array") };
    assert_eq!(strings.iter().collect::<Vec<_>>(), [Value::String(b"\xff\0".to_vec()), Value::String(Vec::new())]);

    let tensors = readable(&header, layout.file_bytes);
    let places: Vec<_> =
        tensors.iter().map(|tensor| tensor.place().offset..tensor.place().offset + tensor.bytes()).collect();
    assert_eq!(places, layout.places);
    assert_eq!(tensors.iter().map(|tensor| tensor.bytes()).collect::<Vec<_>>(), [54, 0, 164]);
}

#[test]
fn a_header_cut_anywhere_is_refused() {
    let header = sample().1.header;
    for length in 4..header.len() {
        let message = parse(&header[..length]).unwrap_err().to_string();
        assert!(message.contains("cut short"), "{length}: {message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_header_is_refused_or_stays_inside_the_file(damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
        let Layout { mut header, file_bytes, .. } = sample().1;
        for (at, byte) in damage {
            *at.get_mut(&mut header) = byte;
        }
        for tensor in parse(&header).map(|header| readable(&header, file_bytes)).unwrap_or_default() {
            prop_assert!(tensor.bytes() == 0 || tensor.place().offset + tensor.bytes() <= file_bytes);
        }
    }
}
