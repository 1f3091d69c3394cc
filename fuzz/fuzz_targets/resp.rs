#![no_main]

mod wire;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    wire::check(&[b"\n", bytes].concat());
    _ = plaudit_protocol::resp::read_atom(bytes);
});
