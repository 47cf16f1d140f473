//! A file's text, and the way back to the same bytes.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

const BOM: char = '\u{feff}';

pub struct Text {
    /// With its own line ends, and no BOM.
    pub content: String,
    encoding: &'static Encoding,
    has_bom: bool,
}

impl Default for Text {
    fn default() -> Self {
        Self { content: String::new(), encoding: UTF_8, has_bom: false }
    }
}

impl Text {
    /// `None` for a binary file. What is not Unicode is read as Windows-1252, which keeps any bytes as they are.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (marked, bom_bytes) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let text = match marked.decode_without_bom_handling_and_without_replacement(&bytes[bom_bytes..]) {
            Some(content) => Self { content: content.into_owned(), encoding: marked, has_bom: bom_bytes > 0 },
            None => {
                let content = WINDOWS_1252.decode_without_bom_handling(bytes).0.into_owned();
                Self { content, encoding: WINDOWS_1252, has_bom: false }
            }
        };
        let controls = text.content.bytes().filter(|byte| matches!(byte, 1..=6 | 14..=26 | 28..=31)).count();
        let is_noise = text.encoding == WINDOWS_1252 && controls * 50 > bytes.len();
        (!text.content.contains('\0') && !is_noise).then_some(text)
    }

    /// `content` as this file would hold it.
    pub fn encode(&self, content: &str) -> Result<Vec<u8>, String> {
        let whole = if self.has_bom {
            format!("{BOM}{}", content.trim_start_matches(BOM))
        } else {
            content.to_owned()
        };
        if whole.contains('\0') {
            return Err("a NUL would make it a binary file".into());
        }
        if self.encoding == UTF_16LE || self.encoding == UTF_16BE {
            let bytes = if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            return Ok(whole.encode_utf16().flat_map(bytes).collect());
        }
        match self.encoding.encode(&whole) {
            (bytes, _, false) => Ok(bytes.into_owned()),
            _ => Err("it is not Unicode, and its encoding (read as Windows-1252) lacks a character of the new text".into()),
        }
    }

    pub fn remark(&self) -> Option<&'static str> {
        (self.encoding == WINDOWS_1252)
            .then_some("[This file is not Unicode, and is read as Windows-1252.]\n")
    }
}
