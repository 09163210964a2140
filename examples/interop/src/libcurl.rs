//! libcurl's multi-socket interface: callbacks drive it, and tasks await its transfers.
//!
//! libcurl assumes level triggering, reads only part of what has arrived, and changes
//! its interest from inside the call that reports readiness. A watch allows all three,
//! so each of libcurl's requests maps to the loop as it stands.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use aeloop::compat::ThreadBound;
use aeloop::time::TimerId;
use aeloop::{Handle, Ready, Watch};
use curl::MultiError;
use curl::easy::{Easy2, Handler, WriteError};
use curl::multi::{Events, Multi, Socket, SocketEvents};
use futures::channel::oneshot;
use slab::Slab;

use crate::Result;

/// A multi handle on a loop. Clones share it.
#[derive(Clone, Debug)]
pub struct Curl(Rc<Transfers>);

impl Curl {
    /// Puts a new multi handle on `el`.
    pub fn new(el: &Handle) -> Result<Self> {
        let mut registered = Ok(());
        let transfers = Rc::new_cyclic(|transfers| {
            let mut multi = Multi::new();
            registered = register(&mut multi, el, transfers);
            Transfers { multi, waiting: RefCell::default() }
        });
        registered?;
        Ok(Self(transfers))
    }

    /// Runs a transfer to its end. Dropping the future cancels it.
    pub async fn perform<H>(&self, easy: Easy2<H>) -> Result<Easy2<H>> {
        let Transfers { multi, waiting } = &*self.0;
        let (finish, finished) = oneshot::channel();
        let token = waiting.borrow_mut().insert(Some(finish));
        scopeguard::defer!(drop(waiting.borrow_mut().remove(token)));
        let mut transfer = multi.add2(easy)?;
        transfer.set_token(token)?;
        finished.await??;
        Ok(multi.remove2(transfer)?)
    }
}

/// Collects a response's body.
#[derive(Debug, Default)]
pub struct Body(pub Vec<u8>);

impl Handler for Body {
    fn write(&mut self, data: &[u8]) -> std::result::Result<usize, WriteError> {
        self.0.extend_from_slice(data);
        Ok(data.len())
    }
}

/// Prepares a download that ignores the environment's proxy, and fails on an HTTP error.
pub fn download(url: &str) -> Result<Easy2<Body>> {
    let mut easy = Easy2::new(Body::default());
    easy.url(url)?;
    easy.proxy("")?;
    easy.fail_on_error(true)?;
    Ok(easy)
}

#[derive(Debug)]
struct Transfers {
    multi: Multi,
    /// Indexed by token. A slot is empty once its transfer has ended.
    waiting: RefCell<Slab<Option<oneshot::Sender<Result>>>>,
}

impl Transfers {
    /// Lets libcurl work, and wakes the tasks whose transfers have ended.
    fn advance(&self, work: impl FnOnce(&Multi) -> std::result::Result<u32, MultiError>) {
        if let Err(error) = work(&self.multi) {
            return self.fail_all(&error.to_string());
        }
        self.multi.messages(|message| {
            if let (Ok(token), Some(result)) = (message.token(), message.result())
                && let Some(finish) = self.waiting.borrow_mut()[token].take()
            {
                let _ = finish.send(result.map_err(Into::into));
            }
        });
    }

    /// For an error that libcurl does not tie to one transfer.
    fn fail_all(&self, reason: &str) {
        for finish in self.waiting.borrow_mut().iter_mut().filter_map(|(_, slot)| slot.take()) {
            let _ = finish.send(Err(reason.into()));
        }
    }
}

fn register(multi: &mut Multi, el: &Handle, transfers: &Weak<Transfers>) -> Result {
    // The curl crate demands that its callbacks be `Send`.
    let mut sockets = ThreadBound::new(Sockets {
        el: el.clone(),
        transfers: transfers.clone(),
        watches: HashMap::new(),
    });
    multi.socket_function(move |socket, wanted, _| {
        if let Err(error) = sockets.update(socket, &wanted)
            && let Some(transfers) = sockets.transfers.upgrade()
        {
            transfers.fail_all(&format!("cannot watch a socket of libcurl: {error}"));
        }
    })?;

    let mut alarm =
        ThreadBound::new(Alarm { el: el.clone(), transfers: transfers.clone(), timer: None });
    multi.timer_function(move |delay| {
        alarm.set(delay);
        true
    })?;
    Ok(())
}

/// One watch for each socket that libcurl waits on.
struct Sockets {
    el: Handle,
    transfers: Weak<Transfers>,
    watches: HashMap<Socket, Watch<Socket>>,
}

impl Sockets {
    fn update(&mut self, socket: Socket, wanted: &SocketEvents) -> io::Result<()> {
        let mut interest = Ready::empty();
        interest.set(Ready::READABLE, wanted.input());
        interest.set(Ready::WRITABLE, wanted.output());
        if interest.is_empty() {
            // libcurl may close the socket next, and open another with the same number.
            self.watches.remove(&socket).inspect(Watch::remove);
            return Ok(());
        }
        let watch = match self.watches.entry(socket) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.el.watch_raw(socket)?),
        };
        let transfers = self.transfers.clone();
        watch.on_ready(interest, move |_, _, ready| {
            let mut events = Events::new();
            events.input(ready.contains(Ready::READABLE)).output(ready.contains(Ready::WRITABLE));
            if let Some(transfers) = transfers.upgrade() {
                transfers.advance(|multi| multi.action(socket, &events));
            }
        })?;
        watch.clear(!interest);
        Ok(())
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        self.watches.values().for_each(Watch::remove);
    }
}

/// The one timer that libcurl asks for.
struct Alarm {
    el: Handle,
    transfers: Weak<Transfers>,
    timer: Option<TimerId>,
}

impl Alarm {
    fn set(&mut self, delay: Option<Duration>) {
        if let Some(timer) = self.timer {
            self.el.cancel_timer(timer);
        }
        let transfers = self.transfers.clone();
        self.timer = delay.map(|delay| {
            self.el.add_timer(delay, move |_, _| {
                transfers.upgrade()?.advance(Multi::timeout);
                None
            })
        });
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.set(None);
    }
}
