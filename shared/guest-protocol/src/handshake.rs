//! Each side proves that it has the container's key, without sending it. The guest goes first, so a host tells nothing
//! to another program that has taken the guest's port, or to another container that has taken its address.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use std::io;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The protocol's name and version. A guest of another version fails the handshake, and is replaced.
const GREETING: [u8; 8] = *b"davit\0\0\x01";

type Nonce = [u8; 16];
type Proof = [u8; 32];

pub(crate) fn nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(nonce)
}

fn mac(key: &str, side: &str, nonces: [&Nonce; 2]) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
    mac.chain_update(side).chain_update(nonces[0]).chain_update(nonces[1])
}

async fn read<const N: usize>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

fn wrong_key() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "it does not have the container's key")
}

/// The host's half. Returns the version of the guest's [`crate::Setup`]. The caller sets the deadline.
pub async fn greet(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), key: &str) -> io::Result<u64> {
    let ours = nonce()?;
    stream.write_all(&[&GREETING[..], &ours].concat()).await?;
    stream.flush().await?;
    let (theirs, proof, version): (Nonce, Proof, _) = (read(stream).await?, read(stream).await?, read(stream).await?);
    mac(key, "guest", [&ours, &theirs]).verify_slice(&proof).map_err(|_| wrong_key())?;
    stream.write_all(&mac(key, "host", [&ours, &theirs]).finalize().into_bytes()).await?;
    Ok(u64::from_be_bytes(version))
}

/// The guest's half. The caller sets the deadline.
pub async fn accept(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), key: &str, version: u64) -> io::Result<()> {
    if read(stream).await? != GREETING {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let (theirs, ours) = (read(stream).await?, nonce()?);
    let proof = mac(key, "guest", [&theirs, &ours]).finalize().into_bytes();
    stream.write_all(&[&ours[..], &proof, &version.to_be_bytes()].concat()).await?;
    let proof: Proof = read(stream).await?;
    mac(key, "host", [&theirs, &ours]).verify_slice(&proof).map_err(|_| wrong_key())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn meet(host_key: &str, guest_key: &str) -> (io::Result<u64>, io::Result<()>) {
        let (mut host, mut guest) = tokio::io::duplex(1024);
        tokio::join!(async move { greet(&mut host, host_key).await }, accept(&mut guest, guest_key, 7))
    }

    #[tokio::test]
    async fn both_sides_need_the_same_key() {
        assert!(matches!(meet("a", "a").await, (Ok(7), Ok(()))));
        let (host, guest) = meet("a", "b").await;
        assert_eq!((host.unwrap_err().kind(), guest.is_err()), (io::ErrorKind::PermissionDenied, true));
    }

    #[tokio::test]
    async fn the_guests_own_proof_does_not_let_a_caller_in() {
        let (mut caller, mut guest) = tokio::io::duplex(1024);
        let echo = async {
            caller.write_all(&[&GREETING[..], &Nonce::default()].concat()).await.unwrap();
            let answer = read::<56>(&mut caller).await.unwrap();
            caller.write_all(&answer[16..48]).await.unwrap();
        };
        assert_eq!(tokio::join!(accept(&mut guest, "a", 0), echo).0.unwrap_err().kind(), wrong_key().kind());
    }
}
