//! The checksums that sources give.

use sha2::Digest;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

/// Each holds lowercase hex.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Checksum {
    Sha256(String),
    /// Git's id for a file.
    GitBlob(String),
    /// The ETag of an S3 object that was uploaded in one part.
    Md5(String),
}

/// `text`, if it is this many hex digits.
pub fn hex_of(digits: usize, text: &str) -> Option<String> {
    (text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| text.to_ascii_lowercase())
}

fn hash<D: Digest>(prefix: &str, file: File) -> io::Result<String> {
    let (mut hasher, mut reader) = (D::new_with_prefix(prefix), BufReader::with_capacity(1 << 18, file));
    while let read @ [_, ..] = reader.fill_buf()? {
        hasher.update(read);
        let length = read.len();
        reader.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}

impl Checksum {
    pub fn hex(&self) -> &str {
        let (Self::Sha256(hex) | Self::GitBlob(hex) | Self::Md5(hex)) = self;
        hex
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Sha256(_) => "SHA-256",
            Self::GitBlob(_) => "Git id",
            Self::Md5(_) => "MD5",
        }
    }

    /// The file's own checksum of this kind.
    pub fn measure(&self, path: &Path) -> io::Result<String> {
        let file = File::open(path)?;
        match self {
            Self::Sha256(_) => hash::<sha2::Sha256>("", file),
            Self::GitBlob(_) => hash::<sha1::Sha1>(&format!("blob {}\0", file.metadata()?.len()), file),
            Self::Md5(_) => hash::<md5::Md5>("", file),
        }
    }
}
