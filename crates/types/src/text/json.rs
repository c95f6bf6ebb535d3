//! JSON's settings, and its strings.

use super::quoting::find;

#[derive(Clone, Copy, Default)]
pub struct JsonStyle {
    pub quote_64bit: bool,
    /// Writes `nan` and `inf` as strings, instead of `null`.
    pub quote_denormals: bool,
    pub quote_decimals: bool,
    pub escape_slashes: bool,
    /// Replaces the bytes that are not UTF-8.
    pub repair_utf8: bool,
}

impl JsonStyle {
    pub fn string(self, bytes: impl AsRef<[u8]>, out: &mut Vec<u8>) {
        super::Style::Json(self).string(bytes.as_ref(), out);
    }

    pub(super) fn escape(self, bytes: &[u8], out: &mut Vec<u8>) {
        let repaired = (self.repair_utf8 && !bytes.is_ascii()).then(|| String::from_utf8_lossy(bytes));
        let mut rest = repaired.as_ref().map_or(bytes, |text| text.as_bytes());
        let slash = if self.escape_slashes { b'/' } else { b'"' };
        while let Some(at) = find(rest, |byte| (byte < 0x20) | (byte == b'"') | (byte == b'\\') | (byte == slash)) {
            crate::kernels::append(out, rest, at);
            match rest[at] {
                byte @ 0x20.. => out.extend_from_slice(&[b'\\', byte]),
                byte if let Some(index) = b"\x08\x0c\n\r\t".iter().position(|&known| known == byte) => {
                    out.extend_from_slice(&[b'\\', b"bfnrt"[index]])
                }
                byte => out.extend(format!("\\u{byte:04X}").bytes()),
            }
            rest = &rest[at + 1..];
        }
        out.extend_from_slice(rest);
    }
}
