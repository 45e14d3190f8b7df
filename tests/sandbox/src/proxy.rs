//! A network link that can be measured, slowed and broken.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::net::sockopt::set_socket_recv_buffer_size;

use crate::{OrFail, free_port};

const CHUNK: usize = 64 << 10;
/// Chunks on their way in one direction of a delayed connection.
const IN_FLIGHT: usize = 4096;

/// Forwards a loopback port to another. Changes apply to open connections as well as new ones.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    target: u16,
    delay: Duration,
    bytes_per_second: Option<u64>,
    /// Connections with a lower number are stalled.
    stalled_below: u64,
    /// Connections with a lower number are cut.
    cut_below: u64,
    refusing: bool,
    is_narrow: bool,
    dropped: bool,
    accepted: u64,
    links: Vec<Weak<Link>>,
    flows: [Flow; 2],
}

/// One direction of all connections.
#[derive(Default)]
struct Flow {
    bytes: u64,
    /// What happens to the byte at this offset.
    fault: Option<(u64, Fault)>,
    /// When the rate limit next lets bytes through.
    busy_until: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Fault {
    Cut,
    Flip,
}

const TO_SERVER: usize = 0;
const TO_CLIENT: usize = 1;

struct Link {
    number: u64,
    /// Indexed by the direction that is read from it.
    sockets: [TcpStream; 2],
}

impl Proxy {
    pub fn to(target_port: u16) -> Self {
        let (port, shared) = (free_port(), Arc::new(Shared::default()));
        shared.state.lock().target = target_port;
        let listener = TcpListener::bind(("127.0.0.1", port)).or_fail("start a proxy");
        let accepting = shared.clone();
        thread::spawn(move || {
            for client in
                listener.incoming().flatten().take_while(|_| !accepting.state.lock().dropped)
            {
                connect(&accepting, client);
            }
        });
        Self { port, shared }
    }

    /// A proxy that, once stalled, soon blocks the server's writes. Linux may otherwise let its
    /// receive buffer grow to tens of MiB.
    pub fn narrow_to(target_port: u16) -> Self {
        let proxy = Self::to(target_port);
        proxy.change(|state| state.is_narrow = true);
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `url` with the proxy's port in place of its own.
    #[track_caller]
    pub fn url_for(&self, url: &str) -> String {
        let (start, _) = url.rsplit_once(':').expect("the URL should end in a port");
        format!("{start}:{}", self.port)
    }

    pub fn bytes_to_server(&self) -> u64 {
        self.shared.state.lock().flows[TO_SERVER].bytes
    }

    pub fn bytes_to_client(&self) -> u64 {
        self.shared.state.lock().flows[TO_CLIENT].bytes
    }

    /// How many connections it has had, refused ones included.
    pub fn connections(&self) -> u64 {
        self.shared.state.lock().accepted
    }

    /// Delays each direction by this much, without lowering throughput.
    pub fn set_delay(&self, one_way: Duration) {
        self.change(|state| state.delay = one_way);
    }

    /// Limits each direction, over all connections. `None` lifts the limit.
    pub fn set_rate(&self, bytes_per_second: Option<u64>) {
        self.change(|state| state.bytes_per_second = bytes_per_second);
    }

    /// Passes nothing more, on any connection, and closes none.
    pub fn stall(&self) {
        self.change(|state| state.stalled_below = u64::MAX);
    }

    /// Stalls the connections that are open now, as a firewall that has forgotten them would.
    pub fn stall_open(&self) {
        self.change(|state| state.stalled_below = state.accepted);
    }

    /// Closes new connections at once. Open ones go on.
    pub fn refuse(&self) {
        self.change(|state| state.refusing = true);
    }

    /// Ends stalling and refusing.
    pub fn resume(&self) {
        self.change(|state| (state.stalled_below, state.refusing) = (0, false));
    }

    /// Closes the open connections.
    pub fn cut(&self) {
        self.change(|state| {
            state.cut_below = state.accepted;
            state.links.drain(..).filter_map(|link| link.upgrade()).for_each(|link| link.close());
        });
    }

    /// Passes this many more bytes to clients, then closes the connection that carries the next.
    pub fn cut_after(&self, bytes: u64) {
        self.plan(TO_CLIENT, bytes, Fault::Cut);
    }

    /// As [`cut_after`](Self::cut_after), counting bytes to the server.
    pub fn cut_after_to_server(&self, bytes: u64) {
        self.plan(TO_SERVER, bytes, Fault::Cut);
    }

    /// Passes this many more bytes to clients, then inverts one.
    pub fn flip_after(&self, bytes: u64) {
        self.plan(TO_CLIENT, bytes, Fault::Flip);
    }

    /// Whether a planned cut or flip has yet to happen.
    pub fn fault_pending(&self) -> bool {
        self.shared.state.lock().flows.iter().any(|flow| flow.fault.is_some())
    }

    /// Sends new connections to another port. Open ones go on until they are cut.
    pub fn retarget(&self, port: u16) {
        self.change(|state| state.target = port);
    }

    fn plan(&self, direction: usize, bytes: u64, fault: Fault) {
        self.change(|state| {
            state.flows[direction].fault = Some((state.flows[direction].bytes + bytes, fault))
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state.lock());
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.change(|state| state.dropped = true);
        self.cut();
        // Wakes the listener, so that it ends.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Link {
    fn close(&self) {
        for socket in &self.sockets {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Shared {
    fn wait_while_stalled(&self, link: &Link) {
        let stalled =
            |state: &mut State| (state.cut_below..state.stalled_below).contains(&link.number);
        self.changed.wait_while(&mut self.state.lock(), stalled);
    }
}

fn connect(shared: &Arc<Shared>, client: TcpStream) {
    let mut state = shared.state.lock();
    let number = state.accepted;
    state.accepted += 1;
    if state.refusing {
        return;
    }
    let Ok(server) = TcpStream::connect(("127.0.0.1", state.target)) else {
        return;
    };
    if state.is_narrow {
        set_socket_recv_buffer_size(&server, 2 * CHUNK).or_fail("narrow a proxy");
    }
    let link = Arc::new(Link { number, sockets: [client, server] });
    state.links.push(Arc::downgrade(&link));
    for direction in [TO_SERVER, TO_CLIENT] {
        let _ = link.sockets[direction].set_nodelay(true);
        let (shared, link) = (shared.clone(), link.clone());
        thread::spawn(move || forward(&shared, &link, direction));
    }
}

/// Reads one direction until it ends. Delayed chunks go through a second thread, so that reading goes on.
fn forward(shared: &Shared, link: &Link, direction: usize) {
    let (queue, arrivals) = mpsc::sync_channel::<(Instant, Vec<u8>)>(IN_FLIGHT);
    let deliver = |bytes: &[u8]| {
        shared.wait_while_stalled(link);
        (&link.sockets[1 - direction]).write_all(bytes).is_ok()
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for (due, bytes) in arrivals {
                sleep_until(due);
                if !deliver(&bytes) {
                    break;
                }
            }
        });
        let (queue, mut queued) = (queue, false);
        let mut buffer = vec![0; CHUNK];
        loop {
            // Small chunks keep a slow link smooth.
            let limit = shared
                .state
                .lock()
                .bytes_per_second
                .map_or(CHUNK, |rate| (rate as usize / 50).clamp(1, CHUNK));
            let Ok(length @ 1..) = (&link.sockets[direction]).read(&mut buffer[..limit]) else {
                break;
            };
            shared.wait_while_stalled(link);
            let passage = shared.state.lock().pass(direction, &mut buffer[..length]);
            sleep_until(passage.leaves);
            // Once anything has been queued, nothing may overtake it.
            queued |= !passage.delay.is_zero();
            let bytes = &buffer[..passage.length];
            let sent = if queued {
                queue.send((passage.leaves + passage.delay, bytes.to_vec())).is_ok()
            } else {
                deliver(bytes)
            };
            if !sent || passage.length < length {
                break;
            }
        }
    });
    shared.wait_while_stalled(link);
    link.close();
}

/// How much of a chunk gets through, and when.
struct Passage {
    length: usize,
    leaves: Instant,
    delay: Duration,
}

impl State {
    fn pass(&mut self, direction: usize, chunk: &mut [u8]) -> Passage {
        let flow = &mut self.flows[direction];
        let mut length = chunk.len();
        if let Some((offset, fault)) =
            flow.fault.take_if(|(offset, _)| *offset < flow.bytes + length as u64)
        {
            let index = (offset - flow.bytes) as usize;
            match fault {
                Fault::Cut => length = index,
                Fault::Flip => chunk[index] = !chunk[index],
            }
        }
        flow.bytes += length as u64;

        let now = Instant::now();
        flow.busy_until = self.bytes_per_second.map(|rate| {
            // Time that was overslept is made up, within reason.
            let start = flow
                .busy_until
                .filter(|&until| until + Duration::from_millis(20) > now)
                .unwrap_or(now);
            start + Duration::from_secs_f64(length as f64 / rate.max(1) as f64)
        });
        Passage { length, leaves: flow.busy_until.unwrap_or(now), delay: self.delay }
    }
}

fn sleep_until(moment: Instant) {
    thread::sleep(moment.saturating_duration_since(Instant::now()));
}
