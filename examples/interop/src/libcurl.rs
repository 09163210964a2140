//! libcurl's multi-socket interface: callbacks drive it, and tasks await its transfers.
//!
//! libcurl assumes level triggering, reads only part of what has arrived, and changes
//! its interest from inside the call that reports readiness. A watch allows all three,
//! so each of libcurl's requests maps to the loop as it stands.

use std::cell::{LazyCell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{c_int, c_long, c_void};
use std::rc::{Rc, Weak};
use std::time::Duration;
use std::{io, panic};

use aeloop::time::TimerId;
use aeloop::{Handle, Ready, Watch};
use curl::MultiError;
use curl::easy::{Easy, Easy2, Handler, WriteError};
use curl::multi::{Events, Multi, Socket};
use curl_sys::{CURL_POLL_IN, CURL_POLL_INOUT, CURL_POLL_OUT, curl_multi_setopt};
use futures::channel::oneshot;
use slab::Slab;

use crate::Result;

/// A multi handle on a loop. Clones share it.
#[derive(Clone, Debug)]
pub struct Curl(Rc<Transfers>);

impl Curl {
    /// Puts a new multi handle on `el`.
    pub fn new(el: &Handle) -> Result<Self> {
        let transfers = Rc::new_cyclic(|transfers: &Weak<_>| {
            let sockets =
                Sockets { el: el.clone(), transfers: transfers.clone(), watches: HashMap::new() };
            let alarm = Alarm { el: el.clone(), transfers: transfers.clone(), timer: None };
            let callbacks = Rc::new(Callbacks { sockets: sockets.into(), alarm: alarm.into() });
            Transfers { multi: Multi::new(), callbacks, waiting: RefCell::default() }
        });
        transfers.register_callbacks()?;
        Ok(Self(transfers))
    }

    /// Runs a transfer to its end. Dropping the future cancels it.
    ///
    /// A panic of its handler is its error. It is also that of any other transfer whose
    /// handler was due in the same call to libcurl.
    pub async fn perform<H>(&self, easy: Easy2<H>) -> Result<Easy2<H>> {
        let Transfers { multi, waiting, .. } = &*self.0;
        let (finish, finished) = oneshot::channel();
        let token = waiting.borrow_mut().insert(Some(finish));
        scopeguard::defer!(drop(waiting.borrow_mut().remove(token)));
        // A handler that logs is called even while its transfer is being removed.
        scopeguard::defer!(drop(take_panic()));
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
    /// Declared after `multi`, so as to outlive it: dropping `multi` calls these.
    callbacks: Rc<Callbacks>,
    /// Indexed by token. A slot is empty once its transfer has ended.
    waiting: RefCell<Slab<Option<oneshot::Sender<Result>>>>,
}

impl Transfers {
    /// Lets libcurl work, and wakes the tasks whose transfers have ended.
    fn advance(&self, work: impl FnOnce(&Multi) -> std::result::Result<u32, MultiError>) {
        if let Err(error) = work(&self.multi) {
            return self.fail_all(&error.to_string());
        }
        // A handler's panic shows only as the failure of its transfer.
        let panicked = LazyCell::new(take_panic);
        self.multi.messages(|message| {
            let (Ok(token), Some(result)) = (message.token(), message.result()) else { return };
            let result = result.map_err(|error| panicked.clone().map_or(error.into(), Into::into));
            if let Some(finish) = self.waiting.borrow_mut()[token].take() {
                let _ = finish.send(result);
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

/// Takes the panic of a handler from the curl crate, which keeps it for the thread, and
/// skips every callback until a blocking transfer has passed it on.
fn take_panic() -> Option<String> {
    // Without a URL the transfer ends at once.
    let payload = panic::catch_unwind(|| Easy::new().perform()).err()?;
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Some(format!("a transfer's handler panicked: {text}"))
}

/// What libcurl's callbacks work on.
#[derive(Debug)]
struct Callbacks {
    sockets: RefCell<Sockets>,
    alarm: RefCell<Alarm>,
}

impl Transfers {
    /// Registers with libcurl directly. The curl crate skips callbacks after a handler's panic, so the
    /// loop would keep a closed socket, and libcurl would abort every transfer.
    fn register_callbacks(&self) -> Result {
        let (multi, data) = (self.multi.raw(), Rc::as_ptr(&self.callbacks));
        let on_socket: curl_sys::curl_socket_callback = on_socket;
        let on_timer: curl_sys::curl_multi_timer_callback = on_timer;
        // SAFETY: each option is given the type that libcurl documents for it. `callbacks`
        // outlives `multi`, and neither can leave the thread.
        let codes = unsafe {
            [
                curl_multi_setopt(multi, curl_sys::CURLMOPT_SOCKETDATA, data),
                curl_multi_setopt(multi, curl_sys::CURLMOPT_SOCKETFUNCTION, on_socket),
                curl_multi_setopt(multi, curl_sys::CURLMOPT_TIMERDATA, data),
                curl_multi_setopt(multi, curl_sys::CURLMOPT_TIMERFUNCTION, on_timer),
            ]
        };
        let failure = codes.into_iter().find(|&code| code != curl_sys::CURLM_OK);
        failure.map_or(Ok(()), |code| Err(MultiError::new(code).into()))
    }
}

extern "C" fn on_socket(
    _: *mut curl_sys::CURL,
    socket: Socket,
    wanted: c_int,
    data: *mut c_void,
    _: *mut c_void,
) -> c_int {
    // SAFETY: this is the pointer of `register_callbacks`.
    let mut sockets = unsafe { &*data.cast::<Callbacks>() }.sockets.borrow_mut();
    if let Err(error) = sockets.update(socket, wanted)
        && let Some(transfers) = sockets.transfers.upgrade()
    {
        transfers.fail_all(&format!("cannot watch a socket of libcurl: {error}"));
    }
    0
}

extern "C" fn on_timer(_: *mut curl_sys::CURLM, milliseconds: c_long, data: *mut c_void) -> c_int {
    // SAFETY: this is the pointer of `register_callbacks`.
    let mut alarm = unsafe { &*data.cast::<Callbacks>() }.alarm.borrow_mut();
    alarm.set(milliseconds.try_into().ok().map(Duration::from_millis));
    0
}

/// One watch for each socket that libcurl waits on.
#[derive(Debug)]
struct Sockets {
    el: Handle,
    transfers: Weak<Transfers>,
    watches: HashMap<Socket, Watch<Socket>>,
}

impl Sockets {
    fn update(&mut self, socket: Socket, wanted: c_int) -> io::Result<()> {
        let mut interest = Ready::empty();
        interest.set(Ready::READABLE, matches!(wanted, CURL_POLL_IN | CURL_POLL_INOUT));
        interest.set(Ready::WRITABLE, matches!(wanted, CURL_POLL_OUT | CURL_POLL_INOUT));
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
#[derive(Debug)]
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
