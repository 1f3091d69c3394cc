#![no_main]

mod wire;

use plaudit_protocol::{Value, binary};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let length = (bytes.len() as u32).to_le_bytes();
    wire::check(&[&binary::GREETING, &length[..], bytes, bytes].concat());
    Value::from_atoms(&mut binary::Atoms::new(bytes));
});
