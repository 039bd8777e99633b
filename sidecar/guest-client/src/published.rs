//! Reaches a guest's port that is published on the private network. A loader may be listening there in the guest's place.

use davit_guest_protocol::channel::Side;
use davit_guest_protocol::sealed;
use davit_runtime::{Fault, FaultKind, Stream};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// A loader serves one caller at a time, and gives each 5 s.
const GREETING_DEADLINE: Duration = Duration::from_secs(8);
const UPLOAD_DEADLINE: Duration = Duration::from_secs(30);

pub enum Listener {
    /// The stream is sealed, and the handshake is still to come.
    Guest(Box<dyn Stream>),
    Loader(Loader),
    Nothing,
}

impl Listener {
    pub fn into_guest(self) -> Option<Box<dyn Stream>> {
        if let Self::Guest(stream) = self { Some(stream) } else { None }
    }
}

pub struct Loader(TcpStream);

impl Loader {
    /// Returns once the loader has let go of the connection, whether or not it has taken the program.
    pub async fn send(mut self, program: &[u8]) -> io::Result<()> {
        let send = async {
            self.0.write_u32(program.len() as u32).await?;
            self.0.write_all(program).await?;
            self.0.read(&mut [0]).await.map(drop)
        };
        timeout(UPLOAD_DEADLINE, send).await?
    }
}

/// Fails with `GuestUnavailable` if there is no route to the address, or what listens there is silent.
pub async fn dial(address: SocketAddr, key: &str) -> Result<Listener, Fault> {
    let dial = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        io::Result::Ok(match stream.read_u8().await? {
            sealed::GREETING => Listener::Guest(Box::new(sealed::wrap(stream, Side::Host, key).await?)),
            davit_loader::GREETING => Listener::Loader(Loader(stream)),
            _ => Listener::Nothing,
        })
    };
    // Docker's proxy accepts a connection and then closes it, if the container is not listening.
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, UnexpectedEof};
    match timeout(GREETING_DEADLINE, dial).await.map_err(io::Error::from).flatten() {
        Err(error) if matches!(error.kind(), ConnectionRefused | ConnectionReset | UnexpectedEof) => {
            Ok(Listener::Nothing)
        }
        found => found.map_err(|error| {
            Fault::new(FaultKind::GuestUnavailable, format!("its guest cannot be reached at {address}: {error}"))
        }),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_loader_leaves_the_guest_its_own_port_and_path() {
        assert_eq!(davit_loader::PORT, davit_guest_protocol::PORT);
        assert_eq!(davit_loader::PROGRAM_PATH.to_str(), Ok(davit_guest_protocol::PROGRAM_PATH));
    }
}
