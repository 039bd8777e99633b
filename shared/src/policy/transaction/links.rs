//! Links name the values that Redis sends along with a record, so that one round trip has all that its view will read.
//!
//! A link that is missing costs a round trip, and changes no answer. `lua/lib/facts.lua` has the format.

use super::{Depth, Read, named, owned_by};
use crate::model::record::{Details, Record, Ref};
use crate::model::vocabulary::Kind;
use crate::policy::kinds::{fleet, node, pool};
use crate::policy::queue::wait_queue;
use crate::policy::{quota, route, usage};
use std::fmt::Write;

struct Links<'a> {
    id: &'a str,
    text: String,
}

impl Links<'_> {
    fn record(&mut self, from: Depth, reference: &Ref, depth: Depth) {
        _ = writeln!(self.text, "{}{}{reference}", from as u8, depth as u8);
    }

    fn read(&mut self, from: Depth, read: Read) {
        let from = from as u8;
        // The short form is only for words that JSON does not escape, since Lua makes the read's text from it again.
        _ = match serde_json::from_str(&read.0) {
            Ok(("HGET", hash, field)) if !read.0.contains([' ', '$']) => {
                let (hash, field): (&str, &str) = (hash, field);
                match field.strip_prefix(self.id) {
                    Some(rest) => writeln!(self.text, "{from}={hash} ${rest}"),
                    None => writeln!(self.text, "{from}={hash} {field}"),
                }
            }
            _ => writeln!(self.text, "{from}-{}", read.0),
        };
    }

    fn view(&mut self, reads: impl IntoIterator<Item = Read>) {
        reads.into_iter().for_each(|read| self.read(Depth::View, read));
    }

    fn of_details(&mut self, record: &Record) {
        match &record.details {
            Details::Sandbox(sandbox) => {
                sandbox.member.iter().for_each(|member| self.record(Depth::Work, &member.template, Depth::Brief));
            }
            Details::Node(_) => self.read(Depth::Brief, node::free_read(&record.id)),
            Details::Fleet(_) => self.view([fleet::nodes_read(&record.id)]),
            Details::Template(_) => self.view(pool::summary_reads(record)),
            Details::Project(_) => self.view([quota::used_read(&record.name.as_str().into())]),
            Details::Flow(_) if record.workload.has_route => self.view([route::gateways_read()]),
            Details::Service(service) => {
                self.view([owned_by(record, &Kind::Replica)]);
                self.view(service.awaits.iter().map(|name| named(&record.project, &Kind::Service, name, Depth::View)));
                for home in service.homes.values() {
                    self.record(Depth::View, &node::reference(&home.node.id), Depth::Brief);
                }
            }
            _ => {}
        }
    }
}

pub fn of(record: &Record) -> String {
    let mut links = Links { id: record.id.as_str(), text: String::new() };
    record.job_ref().iter().for_each(|job| links.record(Depth::View, job, Depth::Whole));
    for group in &record.groups {
        let node = node::reference(&group.node.id);
        links.record(Depth::Work, &node, Depth::Whole);
        if matches!(record.kind, Kind::Replica | Kind::Service) {
            links.record(Depth::Brief, &node, Depth::Brief);
        }
        if group.reserved {
            links.read(Depth::Brief, node::note_read(&group.node.id));
        }
    }
    wait_queue::outlook_read(record).into_iter().for_each(|read| links.read(Depth::Brief, read));
    if route::shows_tcp_host(record) {
        links.view([route::tcp_host_read(), route::gateways_read()]);
    }
    if record.workload.drain_deadline.is_some() {
        links.view([route::withdrawn_read(&record.reference), route::gateways_read()]);
    }
    usage::closing_reads(record).into_iter().for_each(|read| links.read(Depth::Work, read));
    if record.workload.owns_volumes {
        links.read(Depth::Work, owned_by(record, &Kind::Volume));
    }
    links.of_details(record);
    links.text
}
