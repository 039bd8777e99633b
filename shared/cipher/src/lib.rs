//! XChaCha20-Poly1305, which is fast in Wasm, where AES has no help from the processor.
//!
//! Whole files go through this code. It is a crate of its own so that it is compiled for speed where its callers are
//! not: a generic function is compiled with the settings of the crate that uses it.

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

pub const NONCE_BYTES: usize = 24;
/// How much longer sealing makes a message.
pub const OVERHEAD: usize = NONCE_BYTES + 16;

/// Returns the nonce, which must be random, followed by the ciphertext. It opens only in the same `context`.
#[inline(never)]
pub fn seal(key: &[u8; 32], nonce: [u8; NONCE_BYTES], context: &[u8], message: &[u8]) -> Vec<u8> {
    let sealed = XChaCha20Poly1305::new(key.into()).encrypt(&nonce.into(), Payload { msg: message, aad: context });
    [&nonce[..], &sealed.expect("a message is far below the cipher's limit")].concat()
}

/// `None` if the bytes have been altered, or were sealed with another key or context.
#[inline(never)]
pub fn open(key: &[u8; 32], context: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
    let (nonce, ciphertext) = sealed.split_first_chunk::<NONCE_BYTES>()?;
    XChaCha20Poly1305::new(key.into()).decrypt(nonce.into(), Payload { msg: ciphertext, aad: context }).ok()
}
