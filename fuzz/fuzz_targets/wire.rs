use plaudit_protocol::{Decoded, Decoder, binary};

/// The bytes must mean the same whole and a byte at a time, and each request must survive being
/// encoded again.
pub fn check(bytes: &[u8]) {
    assert_eq!(decode(bytes, bytes.len()), decode(bytes, 1));
}

fn decode(bytes: &[u8], step: usize) -> Vec<String> {
    let (mut decoder, mut seen, mut start, mut end) = (Decoder::default(), Vec::new(), 0, 0);
    loop {
        match decoder.decode(&bytes[start..end]) {
            Ok(Some((decoded, length))) => {
                seen.push(format!("{decoded:?}"));
                start += length;
                if let Decoded::Request(request) = decoded {
                    let mut frame = Vec::new();
                    binary::put_request(&mut frame, &request);
                    assert_eq!(
                        binary::read_request(binary::body(&frame).unwrap()),
                        Ok(Ok(request))
                    );
                }
            }
            Ok(None) if end < bytes.len() => end += step,
            other => {
                seen.push(format!("{other:?}"));
                return seen;
            }
        }
    }
}
