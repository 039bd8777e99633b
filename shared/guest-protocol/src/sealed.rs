//! Encrypts a connection to a guest whose port is published, and so is not reached through SSH.
//!
//! The guest sends [`GREETING`] and a nonce, and the host a nonce. From those and the container's key come one key for
//! each direction. The rest is records: a length in two bytes, and a sealed piece whose context is its number.

use crate::channel::Side;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use std::io;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::time::timeout;

pub const GREETING: u8 = b'G';
const PIECE_BYTES: usize = 32 * 1024;
/// How long the other side has to take a record, and to close its end after this side has.
const PATIENCE: Duration = Duration::from_secs(60);

type Key = [u8; 32];

async fn seal_all(mut plain: impl AsyncRead + Unpin, mut wire: impl AsyncWrite + Unpin, key: Key) -> io::Result<()> {
    let mut piece = vec![0; PIECE_BYTES];
    for number in 0u64.. {
        let count @ 1.. = plain.read(&mut piece).await? else { break };
        // No key is used for two connections, so a counter serves as the nonce.
        let mut nonce = [0; davit_cipher::NONCE_BYTES];
        nonce[..8].copy_from_slice(&number.to_be_bytes());
        let sealed = davit_cipher::seal(&key, nonce, &number.to_be_bytes(), &piece[..count]);
        timeout(PATIENCE, wire.write_all(&[&(sealed.len() as u16).to_be_bytes()[..], &sealed].concat())).await??;
    }
    wire.shutdown().await
}

/// Ends only with an error, which is also how the connection's end shows.
async fn open_all(mut wire: impl AsyncRead + Unpin, mut plain: impl AsyncWrite + Unpin, key: Key) -> io::Result<()> {
    for number in 0u64.. {
        let mut sealed = vec![0; wire.read_u16().await?.into()];
        wire.read_exact(&mut sealed).await?;
        let piece = davit_cipher::open(&key, &number.to_be_bytes(), &sealed).ok_or(io::ErrorKind::InvalidData)?;
        plain.write_all(&piece).await?;
    }
    Ok(())
}

/// Returns the plain end of the connection, which closes at the first record that does not open. A host has already
/// read the [`GREETING`]. The caller sets the deadline.
pub async fn wrap(
    mut wire: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    side: Side,
    key: &str,
) -> io::Result<DuplexStream> {
    let (ours, mut theirs, is_host) = (crate::handshake::nonce()?, [0; 16], side == Side::Host);
    wire.write_all(&[if is_host { &[][..] } else { &[GREETING] }, &ours].concat()).await?;
    wire.read_exact(&mut theirs).await?;
    let key_of = |is_host: bool, senders: &[u8], receivers: &[u8]| -> Key {
        let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
        let mac = mac.chain_update(if is_host { "sealed by the host" } else { "sealed by the guest" });
        mac.chain_update(senders).chain_update(receivers).finalize().into_bytes().into()
    };
    let (sending, receiving) = (key_of(is_host, &ours, &theirs), key_of(!is_host, &theirs, &ours));
    let (near, far) = tokio::io::duplex(PIECE_BYTES);
    let ((from_plain, mut to_plain), (mut from_wire, to_wire)) = (tokio::io::split(far), tokio::io::split(wire));
    tokio::spawn(async move {
        let receive = async {
            let _ = open_all(&mut from_wire, &mut to_plain, receiving).await;
            let _ = to_plain.shutdown().await;
            // A socket that is closed with bytes unread is reset, and the other side then loses the last of ours.
            tokio::io::copy(&mut from_wire, &mut tokio::io::sink()).await
        };
        let (mut send, mut receive) = (std::pin::pin!(seal_all(from_plain, to_wire, sending)), std::pin::pin!(receive));
        tokio::select! {
            sent = &mut send => if sent.is_ok() { drop(timeout(PATIENCE, receive).await) },
            _ = &mut receive => drop(send.await),
        }
    });
    Ok(near)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the guest reads of a message, and what crossed the wire. `meddle` may change what the host has sent.
    async fn pass(host_key: &str, message: &[u8], meddle: fn(&mut Vec<u8>)) -> (Vec<u8>, Vec<u8>) {
        let ((host, mut near), (mut far, guest)) = (tokio::io::duplex(1 << 20), tokio::io::duplex(1 << 20));
        let send = async {
            let mut plain = wrap(host, Side::Host, host_key).await.unwrap();
            plain.write_all(message).await.and(plain.shutdown().await).unwrap();
            plain
        };
        let relay = async {
            let (mut opening, mut sent) = ([0; 17], Vec::new());
            far.read_exact(&mut opening).await.and(near.write_all(&opening[1..]).await).unwrap();
            near.read_to_end(&mut sent).await.unwrap();
            meddle(&mut sent);
            far.write_all(&sent).await.and(far.shutdown().await).unwrap();
            sent
        };
        let receive = async {
            let mut received = Vec::new();
            wrap(guest, Side::Guest, "key").await.unwrap().read_to_end(&mut received).await.unwrap();
            received
        };
        let (_, sent, received) = tokio::join!(send, relay, receive);
        (received, sent)
    }

    #[tokio::test]
    async fn only_what_the_keys_holder_sent_is_read_and_none_of_it_shows_on_the_wire() {
        let message = b"a secret, ".repeat(10_000);
        let (received, sent) = pass("key", &message, |_| {}).await;
        assert!(received == message && !sent.windows(6).any(|bytes| bytes == b"secret"));
        assert_eq!(pass("another key", &message, |_| {}).await.0, b"");
        assert_eq!(pass("key", &message, |sent| sent[100] ^= 1).await.0, b"");
        let repeat_record = |sent: &mut Vec<u8>| sent.extend(sent[16..].to_vec());
        assert_eq!(pass("key", b"once", repeat_record).await.0, b"once");
    }
}
