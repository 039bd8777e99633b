//! Answers questions over UDP. Each name with two labels is a zone, whose name server is `ns.test`.

use super::{NAME_SERVER, Shared, State};
use hickory_resolver::proto::op::{Message, Query};
use hickory_resolver::proto::rr::rdata::{NS, TXT};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use std::net::Ipv4Addr;
use std::time::Instant;
use tokio::net::UdpSocket;

fn texts(state: &mut State, name: &str, is_resolver: bool) -> Vec<RData> {
    let served = state.named(name).into_iter().filter(|record| record.served_from <= Instant::now());
    let texts: Vec<_> =
        served.map(|it| RData::TXT(TXT::try_from(it.content.trim_matches('"').to_owned()).unwrap())).collect();
    if is_resolver && texts.is_empty() {
        state.known_missing.insert(name.into());
    }
    if is_resolver && state.known_missing.contains(name) { Vec::new() } else { texts }
}

fn answers(state: &mut State, query: &Query, is_resolver: bool) -> Vec<RData> {
    let name = query.name().to_ascii().trim_end_matches('.').to_lowercase();
    match query.query_type() {
        RecordType::TXT => texts(state, &name, is_resolver),
        RecordType::NS if query.name().num_labels() == 2 => vec![RData::NS(NS("ns.test.".parse().unwrap()))],
        RecordType::A if name == "ns.test" => vec![RData::A(NAME_SERVER.parse().unwrap())],
        RecordType::A => {
            let wildcard = || state.addresses.get(&format!("*.{}", name.split_once('.')?.1));
            vec![RData::A(state.addresses.get(&name).or_else(wildcard).copied().unwrap_or(Ipv4Addr::LOCALHOST).into())]
        }
        _ => Vec::new(),
    }
}

pub(super) async fn serve(socket: UdpSocket, shared: Shared, is_resolver: bool) {
    let mut buffer = [0; 4096];
    while let Ok((length, asker)) = socket.recv_from(&mut buffer).await {
        let question = Message::from_vec(&buffer[..length]).unwrap();
        let (query, mut reply) = (&question.queries[0], Message::response(question.id, question.op_code));
        reply.metadata.authoritative = !is_resolver;
        reply.metadata.recursion_available = is_resolver;
        let found = answers(&mut shared.state(), query, is_resolver);
        reply.add_query(query.clone());
        reply.add_answers(found.into_iter().map(|data| Record::from_rdata(query.name().clone(), 60, data)));
        socket.send_to(&reply.to_vec().unwrap(), asker).await.unwrap();
    }
}
