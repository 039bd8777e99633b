//! Accepts connections, and serves the one request on each.

use crate::account::Account;
use crate::process::{self, Defaults, Processes, Reaper, Sessions};
use crate::{claim, envd, fs, init, ports};
use davit_guest_protocol::channel::{self, LARGEST_WINDOW, Receiver, Sender, Side};
use davit_guest_protocol::{
    Code, Envelope, ON_START, Process, ProcessState, Refusal, Request, Setup, Startup, Tag, handshake, sealed,
};
use serde::Serialize;
use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

/// How many callers may be in the handshake at once. Past that the oldest is cut off, so idle callers shut nobody out.
const HANDSHAKES: usize = 256;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
const AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

pub type Outcome<T = ()> = Result<T, Refusal>;

pub struct Guest {
    key: String,
    is_published: bool,
    pub defaults: Defaults,
    setup: Mutex<Setup>,
    pub reaper: Reaper,
    pub processes: Processes,
    pub sessions: Sessions,
    pub watches: envd::Watches,
    /// Each exec that is running holds a clone.
    pub execs: Arc<()>,
}

impl Guest {
    pub fn new(startup: Startup) -> io::Result<Arc<Self>> {
        let (setup, processes, sessions, watches, execs) = Default::default();
        let (defaults, reaper) = (Defaults::of(&startup), Reaper::start()?);
        let Startup { key, is_published, .. } = startup;
        Ok(Arc::new(Self { key, is_published, defaults, setup, reaper, processes, sessions, watches, execs }))
    }

    pub fn setup(&self) -> MutexGuard<'_, Setup> {
        self.setup.lock().expect("no holder panics")
    }

    /// The owner of new files.
    fn owner(&self) -> Outcome<Account> {
        Account::find(&self.defaults.user)
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

async fn greet(guest: &Guest, stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    let mut stream: Box<dyn Stream> = match guest.is_published {
        true => Box::new(sealed::wrap(stream, Side::Guest, &guest.key).await?),
        false => Box::new(stream),
    };
    let version = guest.setup().version;
    handshake::accept(&mut stream, &guest.key, version).await.map(|()| stream)
}

pub async fn run(guest: Arc<Guest>, listener: TcpListener) -> io::Result<()> {
    let mut handshakes = VecDeque::<oneshot::Sender<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(AFTER_ACCEPT_ERROR).await;
            continue;
        };
        let (guest, (place, cut_off)) = (guest.clone(), oneshot::channel());
        handshakes.retain(|place| !place.is_closed());
        handshakes.push_front(place);
        handshakes.truncate(HANDSHAKES);
        tokio::spawn(async move {
            stream.set_nodelay(true)?;
            let address = stream.local_addr()?.ip();
            let stream = tokio::select! {
                greeted = timeout(HANDSHAKE_DEADLINE, greet(&guest, stream)) => greeted??,
                _ = cut_off => return Ok(()),
            };
            serve(guest, stream, address).await
        });
    }
}

/// `address` is the one at which the container was reached.
async fn serve(guest: Arc<Guest>, stream: Box<dyn Stream>, address: IpAddr) -> io::Result<()> {
    let (sender, mut receiver) = channel::open(stream, Side::Guest, LARGEST_WINDOW);
    let Envelope { setup, request } = receiver.receive_message().await?;
    setup.into_iter().for_each(|setup| *guest.setup() = setup);
    // A connection to a port still has bytes to pass on when its host has left.
    let ends_with_host = !matches!(request, Request::Dial { .. });
    let outcome = tokio::select! {
        biased;
        outcome = answer(&guest, request, address, &sender, receiver) => outcome,
        () = sender.closed(), if ends_with_host => return Ok(()),
    };
    match outcome {
        Ok(()) => Ok(()),
        Err(refusal) => sender.send_json(Tag::Error, &refusal).await,
    }
}

/// Runs a file operation, which blocks, on a new thread. No thread is used twice, since an operation may change its user.
pub async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> Outcome<T> + Send + 'static) -> Outcome<T> {
    let ((done, outcome), runtime) = (oneshot::channel(), Handle::current());
    let started = std::thread::Builder::new().spawn(move || {
        let _runtime = runtime.enter();
        drop(done.send(work()));
    });
    started.map_err(|_| Code::LimitReached.because("the container has as many processes as it may"))?;
    outcome.await.map_err(io::Error::other)?
}

pub async fn reply(sender: &Sender, outcome: Outcome<impl Serialize + Sync>) -> Outcome {
    Ok(sender.send_message(&outcome?).await?)
}

async fn answer(
    guest: &Arc<Guest>,
    request: Request,
    address: IpAddr,
    sender: &Sender,
    mut receiver: Receiver,
) -> Outcome {
    let (processes, to_host) = (&guest.processes, sender.clone());
    match request {
        Request::Ping => reply(sender, Ok(())).await,
        Request::MarkClaimed => reply(sender, claim::mark()).await,
        Request::Exec(exec) => process::exec(guest, exec, sender, receiver).await,
        Request::EndSession { name } => reply(sender, guest.sessions.end(&name)).await,

        Request::Start { id, config } => reply(sender, processes.start(guest, id, &config)).await,
        Request::ListProcesses => reply(sender, Ok(processes.list())).await,
        Request::GetProcess { id } => reply(sender, Ok(processes.get(&id)?.describe())).await,
        Request::DeleteProcess { id } => reply(sender, processes.delete(&id).await).await,
        Request::Output { id, offset, follow } => processes.get(&id)?.attach(offset, follow, sender, receiver).await,
        Request::Input { id, close } => {
            let input = receiver.receive_whole().await?;
            reply(sender, processes.get(&id)?.give_input(&input, close).await).await
        }
        Request::Signal { id, signal } => reply(sender, processes.get(&id)?.signal(signal)).await,
        Request::Resize { id, size } => reply(sender, processes.get(&id)?.resize(size)).await,

        Request::List { path, cursor, limit } => {
            reply(sender, on_thread(move || fs::list(&path, cursor.as_deref(), limit)).await).await
        }
        Request::Stat { path } => reply(sender, on_thread(move || fs::stat(&path)).await).await,
        Request::Search(search) => reply(sender, on_thread(move || fs::search(&search)).await).await,
        Request::Watch { path, recursive } => fs::watch(&path, recursive, sender).await,
        Request::MakeFolder { path, mode } => {
            let owner = guest.owner()?;
            reply(sender, on_thread(move || fs::make_folder(&path, mode, &owner)).await).await
        }
        Request::Move { from, to, overwrite } => {
            let owner = guest.owner()?;
            reply(sender, on_thread(move || fs::rename(&from, &to, overwrite, &owner)).await).await
        }
        Request::Remove { path, recursive } => {
            let user = guest.owner()?;
            reply(sender, on_thread(move || fs::remove(&path, recursive, &user)).await).await
        }

        Request::Download { path, as_tar } => on_thread(move || fs::download(&path, as_tar, to_host)).await,
        Request::Upload { path, mode } => {
            let owner = guest.owner()?;
            let properties = fs::Properties { mode, ..Default::default() };
            reply(sender, on_thread(move || fs::upload(&path, properties, &owner, receiver)).await).await
        }
        Request::Unpack { path } => {
            let owner = guest.owner()?;
            reply(sender, on_thread(move || fs::unpack(&path, &owner, receiver)).await).await
        }

        Request::Ports => reply(sender, Ok(ports::listeners())).await,
        Request::Dial { port } => ports::dial(port, sender, receiver).await,
        Request::CountCommands => {
            let is_command = |it: &Process| it.state == ProcessState::Running && it.tty.is_none() && it.id != ON_START;
            let execs = Arc::strong_count(&guest.execs) - 1;
            reply(sender, Ok(execs + processes.list().into_iter().filter(is_command).count())).await
        }
        Request::CpuUse => reply(sender, Ok(process::table::cpu_use().await)).await,

        Request::Launch => reply(sender, init::requests::launch()).await,
        Request::Address => reply(sender, Ok(address)).await,
        Request::Usage => reply(sender, Ok(init::usage::sample().await)).await,
        Request::SetHosts(hosts) => reply(sender, on_thread(move || init::requests::set_hosts(&hosts)).await).await,

        Request::Envd(request) => envd::answer(guest, request, sender, receiver).await,
    }
}
