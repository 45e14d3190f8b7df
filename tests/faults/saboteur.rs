//! A loopback proxy that understands a plain dump, and so can break it at an exact event.

use std::io::{self, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use binrelay_protocol::event::EventType;
use binrelay_protocol::wire::command::{BINLOG_DUMP, BINLOG_DUMP_GTID};
use binrelay_sandbox::free_port;
use parking_lot::Mutex;

use crate::raw::read_packet;

/// In a packet: its header, a zero, the event's timestamp.
const TYPE_AT: usize = 9;
const GTID_NUMBER_AT: usize = 5 + 19 + 17;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    CutAfter,
    CutInside,
    /// Goes silent inside the event, and closes nothing.
    Stall,
    /// Inverts this byte of the packet.
    Flip(usize),
}

/// A GTID's number, an event of that transaction, and what happens to it.
type Plan = Arc<Mutex<Option<(u64, usize, Fault)>>>;

pub struct Saboteur {
    pub port: u16,
    plan: Plan,
}

impl Saboteur {
    pub fn before(server_port: u16) -> Self {
        let saboteur = Self { port: free_port(), plan: Plan::default() };
        let (listener, plan) =
            (TcpListener::bind(("127.0.0.1", saboteur.port)).unwrap(), saboteur.plan.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let plan = plan.clone();
                thread::spawn(move || {
                    relay(&client, &TcpStream::connect(("127.0.0.1", server_port))?, &plan)
                });
            }
        });
        saboteur
    }

    pub fn plan(&self, transaction: u64, event: usize, fault: Fault) {
        *self.plan.lock() = Some((transaction, event, fault));
    }

    pub fn has_struck(&self) -> bool {
        self.plan.lock().is_none()
    }
}

fn relay(client: &TcpStream, server: &TcpStream, plan: &Plan) -> io::Result<()> {
    let is_dump = AtomicBool::new(false);
    let close = || [client, server].map(|socket| socket.shutdown(Shutdown::Both).is_ok());
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = io::Read::read(&mut &*client, &mut buffer) {
                // A request comes in one read. The length tells it from a compressed frame.
                if matches!(buffer[..len], [_, _, _, 0, BINLOG_DUMP | BINLOG_DUMP_GTID, ..])
                    && usize::from(buffer[0]) + 4 == len
                {
                    is_dump.store(true, SeqCst);
                }
                drop((&*server).write_all(&buffer[..len]));
            }
            close();
        });
        let stalled =
            pass_until(&is_dump, server, client).and_then(|()| pass_dump(server, client, plan));
        if !stalled.is_ok_and(|stalled| stalled) {
            close();
        }
    });
    Ok(())
}

/// Passes bytes on as they are, until the next are the answer to a dump request.
fn pass_until(
    is_dump: &AtomicBool,
    mut server: &TcpStream,
    mut client: &TcpStream,
) -> io::Result<()> {
    let mut buffer = [0; 4096];
    while server.peek(&mut buffer)? > 0 && !is_dump.load(SeqCst) {
        let len = io::Read::read(&mut server, &mut buffer)?;
        client.write_all(&buffer[..len])?;
    }
    Ok(())
}

/// Returns whether the link is to be left open and silent.
fn pass_dump(server: &TcpStream, mut client: &TcpStream, plan: &Plan) -> io::Result<bool> {
    let (mut transaction, mut event) = (0, 0);
    loop {
        let mut packet = read_packet(server)?;
        event += 1;
        if packet.get(TYPE_AT) == Some(&EventType::GTID.0) {
            (transaction, event) =
                (u64::from_le_bytes(*packet[GTID_NUMBER_AT..].first_chunk().unwrap()), 0);
        }
        let due = plan.lock().take_if(|&mut (number, at, _)| (number, at) == (transaction, event));
        match due.map(|(.., fault)| fault) {
            None => {}
            Some(Fault::Flip(at)) => packet[at] = !packet[at],
            Some(Fault::CutAfter) => return client.write_all(&packet).map(|()| false),
            Some(fault) => {
                client.write_all(&packet[..packet.len() - 7])?;
                return Ok(matches!(fault, Fault::Stall));
            }
        }
        client.write_all(&packet)?;
    }
}
