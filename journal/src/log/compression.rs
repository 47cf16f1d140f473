//! How bytes are packed in the log: one byte that names the method, and then the data.

use zstd::bulk::Compressor;

const PLAIN: u8 = 0;
/// The unpacked length follows, and then one zstd frame.
const ZSTD: u8 = 1;
const LEVEL: i32 = 1;
const COMPRESS_FROM_BYTES: usize = 256;

pub struct Packer(Compressor<'static>);

impl Packer {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self(Compressor::new(LEVEL)?))
    }

    /// Adds the packed form of `bytes` to `out`.
    pub fn pack(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> std::io::Result<()> {
        if bytes.len() >= COMPRESS_FROM_BYTES {
            let frame = self.0.compress(bytes)?;
            if frame.len() + size_of::<u64>() < bytes.len() {
                out.push(ZSTD);
                out.extend((bytes.len() as u64).to_le_bytes());
                out.extend_from_slice(&frame);
                return Ok(());
            }
        }
        out.push(PLAIN);
        out.extend_from_slice(bytes);
        Ok(())
    }
}

/// The caller has checked the checksum of `packed`, so the length in it can be trusted.
pub fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    match packed.split_first()? {
        (&PLAIN, bytes) => Some(bytes.to_vec()),
        (&ZSTD, rest) => {
            let (length, frame) = rest.split_first_chunk()?;
            zstd::bulk::decompress(frame, u64::from_le_bytes(*length) as usize).ok()
        }
        _ => None,
    }
}
