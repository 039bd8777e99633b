//! Connects to a sandbox's port from inside it, through its guest. That reaches a port which is not published, and one
//! that is bound to the sandbox's own loopback.

use crate::guests::{GuestCall, GuestDialler};
use davit_edge::ApiError;
use davit_guest_protocol::{Frame, MAX_FRAME_BYTES, Request, Tag};
use davit_runtime::Stream;
use davit_shared::model::record::Ref;
use davit_shared::model::spec::Protocol;
use davit_shared::store::{Callee, Location};
use std::io;
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

/// Where a sandbox's container was last found. It spares each connection a read of Redis, and outlasts Redis being down.
#[derive(Default)]
pub struct KnownLocation(Mutex<Option<Arc<Location>>>);

pub async fn dial(
    dialler: &GuestDialler,
    sandbox: &Ref,
    known: &KnownLocation,
    (port, protocol): (u16, Protocol),
) -> Result<Box<dyn Stream>, ApiError> {
    let (project, callee) = (sandbox.project(), Callee::sandbox(sandbox.id().to_string()));
    let call = async |location: &Location| dialler.call((&project, &callee), location, Request::Dial { port }).await;
    let last = known.0.lock().expect("no holder panics").clone();
    let mut guest = match async { call(&*last?).await.ok() }.await {
        Some(guest) => guest,
        None => {
            let location = Arc::new(dialler.store.locate(sandbox).await?);
            *known.0.lock().expect("no holder panics") = Some(location.clone());
            call(&location).await?
        }
    };
    guest.receive().await?;
    let (ours, theirs) = tokio::io::duplex(2 * MAX_FRAME_BYTES);
    tokio::spawn(carry(guest, ours, protocol));
    Ok(Box::new(theirs))
}

/// In HTTP, a client that closes its side wants nothing more. In plain TCP, each side closes its own.
async fn carry(mut guest: GuestCall, stream: DuplexStream, protocol: Protocol) -> io::Result<()> {
    let ((mut reader, mut writer), to_guest) = (tokio::io::split(stream), guest.call.sender.clone());
    let inward = async {
        let mut buffer = Vec::with_capacity(MAX_FRAME_BYTES);
        while reader.read_buf(&mut buffer).await? > 0 {
            // If the guest has gone, what it had sent is still passed on.
            let _ = to_guest.send(Tag::Data, &buffer).await;
            buffer.clear();
        }
        to_guest.end().await
    };
    let outward = async {
        while let Ok(Frame { tag: Tag::Data, data }) = guest.receive().await {
            writer.write_all(&data).await?;
        }
        writer.shutdown().await
    };
    if protocol == Protocol::Tcp {
        return tokio::try_join!(inward, outward).map(drop);
    }
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
    }
}
