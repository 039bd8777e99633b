//! The resolver, by section 4 of RFC 1035. It answers a question for an IPv4 address, and any other with no address.

use super::{ELSEWHERE, PUBLIC, Shared};
use crate::lab::HOST;
use std::net::Ipv4Addr;
use tokio::net::UdpSocket;

const HEADER_BYTES: usize = 12;

fn address_of(name: &str) -> Ipv4Addr {
    let address = match name {
        "rebound.test" => HOST,
        _ if name.ends_with(".apps.test") => "127.0.0.1",
        _ if name.ends_with("evil.test") => ELSEWHERE,
        _ => PUBLIC,
    };
    address.parse().unwrap()
}

pub(super) async fn resolve(socket: UdpSocket, shared: Shared) {
    let mut query = [0; 512];
    while let Ok((_, asker)) = socket.recv_from(&mut query).await {
        let (mut labels, mut at) = (Vec::new(), HEADER_BYTES);
        while query[at] != 0 {
            labels.push(String::from_utf8_lossy(&query[at + 1..][..query[at].into()]).to_lowercase());
            at += 1 + usize::from(query[at]);
        }
        let (name, end, is_ipv4) = (labels.join("."), at + 5, query[at + 1..at + 3] == [0, 1]);
        let counts = [0, 1, 0, is_ipv4.into(), 0, 0, 0, 0];
        let mut reply = [&query[..2], &[0x81, 0x80], &counts, &query[HEADER_BYTES..end]].concat();
        if is_ipv4 {
            reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
            reply.extend(address_of(&name).octets());
        }
        shared.site().heard.push(format!("DNS {name}"));
        socket.send_to(&reply, asker).await.unwrap();
    }
}
