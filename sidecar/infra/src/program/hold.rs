//! The infra container's side. Its caller is not trusted, and can do no more than rename a namespace that it is in.

use crate::SOCKET;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use rustix::system::{sethostname, uname};
use rustix::thread::{CapabilitySet, CapabilitySets, LinkNameSpaceType, move_into_link_name_space, set_capabilities};
use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

/// Linux's limit for a host name.
const MAX_NAME_BYTES: usize = 64;
/// The caller can write to `/etc/hosts` too.
const MAX_HOSTS_BYTES: u64 = 64 * 1024;

struct Request {
    name: String,
    namespace: OwnedFd,
    init: OwnedFd,
}

fn receive(caller: &UnixStream) -> io::Result<Request> {
    let (mut name, mut space) = ([0; MAX_NAME_BYTES], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let length = recvmsg(caller, &mut [IoSliceMut::new(&mut name)], &mut control, RecvFlags::empty())?.bytes;
    let Some(RecvAncillaryMessage::ScmRights(mut handles)) = control.drain().next() else {
        return Err(ErrorKind::InvalidData.into());
    };
    let (namespace, init) = handles.next().zip(handles.next()).ok_or(ErrorKind::InvalidData)?;
    Ok(Request { name: String::from_utf8_lossy(&name[..length]).into(), namespace, init })
}

/// The two containers share these files, which Docker writes anew at each start of this one.
fn rename(Request { name, namespace, .. }: &Request) -> io::Result<()> {
    let hosts = io::read_to_string(File::open("/etc/hosts")?.take(MAX_HOSTS_BYTES))?;
    fs::write("/etc/hosts", hosts.replace(&*uname().nodename().to_string_lossy(), name))?;
    fs::write("/etc/hostname", format!("{name}\n"))?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::HostNameAndNISDomainName))?;
    Ok(sethostname(name.as_bytes())?)
}

pub fn run() -> io::Result<()> {
    // Where the caller could not make this call, as before Linux 5.3, this container must not pass for a spare.
    pidfd_open(getpid(), PidfdFlags::empty())?;
    let (mut caller, _) = UnixListener::bind_addr(&SocketAddr::from_abstract_name(SOCKET)?)?.accept()?;
    let request = receive(&caller)?;
    rename(&request)?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    caller.write_all(&[0])?;
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&request.init, PollFlags::IN)], None))?;
    Ok(())
}
