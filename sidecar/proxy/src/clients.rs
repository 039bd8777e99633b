//! The containers that the proxy has a policy for. Each is known by its MAC address, which it has no way to change.

use crate::node;
use davit_egress::control::{Change, Entry, Refusals, Versions};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, io};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// These limits are on open connections and look-ups together. They keep one tenant from using up the node's ports.
const PER_CONTAINER: usize = 1024;
const PER_PROJECT: usize = 4096;
const REMEMBERED_ADDRESSES: usize = 1024;
const MAX_DESTINATIONS: usize = 10;
/// Bounds the memory that refusals take while no sidecar collects them.
const MAX_REFUSED_RESOURCES: usize = 10_000;

pub struct Client {
    /// `None` once the container's policy has been removed.
    entry: watch::Sender<Option<Arc<Entry>>>,
    /// The addresses that the container was last given, each with the name that it asked for.
    looked_up: Mutex<VecDeque<(Ipv4Addr, String)>>,
    own_share: Arc<Semaphore>,
    project_share: Arc<Semaphore>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl Client {
    pub fn entry(&self) -> Option<Arc<Entry>> {
        self.entry.borrow().clone()
    }

    /// Ends once the container's policy is gone, or fails the test.
    pub async fn until_not(&self, holds: impl Fn(&Entry) -> bool) {
        _ = self.entry.subscribe().wait_for(|entry| !entry.as_deref().is_some_and(&holds)).await;
    }

    /// `None` if the container or its project is at its limit.
    pub fn admit(&self) -> Option<[OwnedSemaphorePermit; 2]> {
        Some([self.own_share.clone().try_acquire_owned().ok()?, self.project_share.clone().try_acquire_owned().ok()?])
    }

    pub fn note_lookup(&self, address: Ipv4Addr, name: &str) {
        let mut looked_up = lock(&self.looked_up);
        looked_up.retain(|(known, for_name)| (*known, for_name.as_str()) != (address, name));
        looked_up.truncate(REMEMBERED_ADDRESSES - 1);
        looked_up.push_front((address, name.into()));
    }

    /// The names for which the container was given an address, newest first.
    pub fn names_of(&self, address: Ipv4Addr) -> Vec<String> {
        lock(&self.looked_up).iter().filter(|(known, _)| *known == address).map(|(_, name)| name.clone()).collect()
    }
}

pub struct Clients {
    folder: PathBuf,
    by_mac: Mutex<HashMap<String, Arc<Client>>>,
    refusals: Mutex<BTreeMap<String, Refusals>>,
}

fn insert(by_mac: &mut HashMap<String, Arc<Client>>, mac: String, entry: Entry) {
    let is_sibling = |other: &&Arc<Client>| other.entry().is_some_and(|other| other.project == entry.project);
    let shared = by_mac.values().find(is_sibling).map(|sibling| sibling.project_share.clone());
    let new = || Client {
        entry: watch::Sender::new(None),
        looked_up: Mutex::default(),
        own_share: Semaphore::new(PER_CONTAINER).into(),
        project_share: shared.unwrap_or_else(|| Semaphore::new(PER_PROJECT).into()),
    };
    by_mac.entry(mac).or_insert_with(|| new().into()).entry.send_replace(Some(entry.into()));
}

impl Clients {
    /// A file that a power cut has torn is passed over, which leaves its container with no access.
    pub fn load(folder: PathBuf) -> io::Result<Self> {
        let mut by_mac = HashMap::new();
        fs::create_dir_all(&folder)?;
        for file in fs::read_dir(&folder)? {
            let file = file?;
            if let Ok(entry) = serde_json::from_slice(&fs::read(file.path())?) {
                insert(&mut by_mac, file.file_name().to_string_lossy().into(), entry);
            }
        }
        Ok(Self { folder, by_mac: by_mac.into(), refusals: Mutex::default() })
    }

    /// The container that has an address.
    pub fn at(&self, address: IpAddr) -> Option<Arc<Client>> {
        let mac = node::mac_of(address)?;
        lock(&self.by_mac).get(&mac).cloned()
    }

    pub fn versions(&self) -> Versions {
        let version = |(mac, client): (&String, &Arc<Client>)| Some((mac.clone(), client.entry()?.version.clone()));
        lock(&self.by_mac).iter().filter_map(version).collect()
    }

    /// Answers with the containers that had another version than their change expected, and so were left as they were.
    pub fn change(&self, changes: Vec<Change>) -> Vec<String> {
        let (mut by_mac, mut passed_over) = (lock(&self.by_mac), Vec::new());
        for Change { mac, from, to } in changes {
            if by_mac.get(&mac).and_then(|client| client.entry()).map(|entry| entry.version.clone()) != from {
                passed_over.push(mac);
                continue;
            }
            // The old file goes first, so that a full disk never leaves an old policy for the next start to load.
            let path = self.folder.join(&mac);
            _ = fs::remove_file(&path);
            match to {
                Some(entry) => {
                    _ = fs::write(path, serde_json::to_vec(&entry).expect("a policy is plain data"));
                    insert(&mut by_mac, mac, entry);
                }
                None => drop(by_mac.remove(&mac).map(|client| client.entry.send_replace(None))),
            }
        }
        passed_over
    }

    pub fn note_refusal(&self, client: &Client, destination: &str) {
        let (Some(entry), mut all) = (client.entry(), lock(&self.refusals)) else { return };
        if all.len() < MAX_REFUSED_RESOURCES || all.contains_key(&entry.resource) {
            let Refusals { count, destinations } = all.entry(entry.resource.clone()).or_default();
            *count += 1;
            if destinations.len() < MAX_DESTINATIONS || destinations.contains_key(destination) {
                *destinations.entry(destination.into()).or_default() += 1;
            }
        }
    }

    pub fn take_refusals(&self) -> BTreeMap<String, Refusals> {
        std::mem::take(&mut lock(&self.refusals))
    }
}
