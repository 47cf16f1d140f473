//! A file's text, and the way back to the same bytes.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

const BOM: char = '\u{feff}';
/// In damaged UTF-8, a stray byte is held as the private character this far above it, so that it is written back.
const STRAY_BYTES_FROM: u32 = 0x10FF00;

pub struct Text {
    /// With its own line ends, and no BOM.
    pub content: String,
    encoding: &'static Encoding,
    has_bom: bool,
    is_damaged: bool,
}

impl Default for Text {
    fn default() -> Self {
        Self { content: String::new(), encoding: UTF_8, has_bom: false, is_damaged: false }
    }
}

impl Text {
    /// `None` for a binary file. What is not Unicode is read as Windows-1252, which keeps any bytes as they are.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (marked, bom_bytes) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let text = match marked.decode_without_bom_handling_and_without_replacement(&bytes[bom_bytes..]) {
            Some(content) => Self {
                content: content.into_owned(),
                encoding: marked,
                has_bom: bom_bytes > 0,
                is_damaged: false,
            },
            None if marked != UTF_8 => return None,
            None if is_mostly_utf8(bytes) => Self {
                content: with_strays(&bytes[bom_bytes..])?,
                encoding: UTF_8,
                has_bom: bom_bytes > 0,
                is_damaged: true,
            },
            None => {
                let content = WINDOWS_1252.decode_without_bom_handling(bytes).0.into_owned();
                Self { content, encoding: WINDOWS_1252, has_bom: false, is_damaged: false }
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
        if self.is_damaged {
            let bytes = |character: char| {
                stray_byte(character).map_or_else(|| character.to_string().into_bytes(), |byte| vec![byte])
            };
            return Ok(whole.chars().flat_map(bytes).collect());
        }
        match self.encoding.encode(&whole) {
            (bytes, _, false) => Ok(bytes.into_owned()),
            _ => Err("it is not Unicode, and its encoding (read as Windows-1252) lacks a character of the new text; convert it with iconv".into()),
        }
    }

    pub fn remark(&self) -> &'static str {
        match self.encoding == WINDOWS_1252 {
            true => "[This file is not Unicode, and is read and written as Windows-1252.]\n",
            false if self.is_damaged => {
                "[This file has bytes that are not UTF-8. They are shown as odd characters, and kept.]\n"
            }
            false => "",
        }
    }
}

fn is_mostly_utf8(bytes: &[u8]) -> bool {
    let sound = bytes
        .utf8_chunks()
        .flat_map(|chunk| chunk.valid().chars())
        .filter(|character| !character.is_ascii())
        .count();
    bytes.starts_with(BOM.to_string().as_bytes())
        || sound >= bytes.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count()
}

/// `None` if the file has those private characters itself.
fn with_strays(bytes: &[u8]) -> Option<String> {
    let mut content = String::new();
    for chunk in bytes.utf8_chunks() {
        content += Some(chunk.valid())
            .filter(|text| text.chars().all(|character| stray_byte(character).is_none()))?;
        content.extend(
            chunk.invalid().iter().filter_map(|&byte| char::from_u32(STRAY_BYTES_FROM + u32::from(byte))),
        );
    }
    Some(content)
}

fn stray_byte(character: char) -> Option<u8> {
    u32::from(character).checked_sub(STRAY_BYTES_FROM)?.try_into().ok()
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn whatever_is_read_as_text_is_written_back_the_same(start in "(\u{feff})?[aé日]{0,6}", rest in proptest::collection::vec(32_u8.., 0..6)) {
        let bytes = [start.as_bytes(), &rest].concat();
        if let Some(text) = Text::decode(&bytes).filter(|text| !text.content.starts_with(BOM)) {
            proptest::prop_assert_eq!(text.encode(&text.content), Ok(bytes));
        }
    }
}
