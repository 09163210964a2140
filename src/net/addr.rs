//! Socket addresses, and resolving names off the loop.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};

use crate::task::{run_lookup, spend_budget};
use sealed::Sealed;
pub(super) use sealed::Target;

/// An address or a name, in the forms that [`std::net::ToSocketAddrs`] takes:
/// `"host:port"`, `(host, port)`, a socket address or a slice of them. White space
/// around text is ignored. This trait is sealed.
pub trait ToSocketAddrs: Sealed {}

impl<T: Sealed + ?Sized> ToSocketAddrs for T {}

#[allow(unreachable_pub)]
mod sealed {
    #[derive(Debug)]
    pub enum Target {
        Addresses(Vec<std::net::SocketAddr>),
        Name(String, u16),
    }

    pub trait Sealed {
        fn target(&self) -> std::io::Result<Target>;
    }
}

macro_rules! literal_addresses {
    ($($literal:ty),*) => {$(
        impl Sealed for $literal {
            fn target(&self) -> io::Result<Target> {
                Ok(Target::Addresses(vec![SocketAddr::from(*self)]))
            }
        }
    )*};
}

literal_addresses!(
    SocketAddr,
    SocketAddrV4,
    SocketAddrV6,
    (IpAddr, u16),
    (Ipv4Addr, u16),
    (Ipv6Addr, u16)
);

impl Sealed for [SocketAddr] {
    fn target(&self) -> io::Result<Target> {
        Ok(Target::Addresses(self.to_vec()))
    }
}

impl Sealed for (&str, u16) {
    fn target(&self) -> io::Result<Target> {
        let (host, port) = (self.0.trim(), self.1);
        host.parse::<IpAddr>()
            .map_or_else(|_| Ok(Target::Name(host.to_owned(), port)), |ip| (ip, port).target())
    }
}

impl Sealed for (String, u16) {
    fn target(&self) -> io::Result<Target> {
        (self.0.as_str(), self.1).target()
    }
}

impl Sealed for str {
    fn target(&self) -> io::Result<Target> {
        let text = self.trim();
        if let Ok(address) = text.parse::<SocketAddr>() {
            return address.target();
        }
        let parts =
            text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?)));
        let message = || format!("{text:?} is not of the form host:port, with a port up to 65535");
        parts.ok_or_else(|| io::Error::new(ErrorKind::InvalidInput, message()))?.target()
    }
}

impl Sealed for String {
    fn target(&self) -> io::Result<Target> {
        self.as_str().target()
    }
}

impl<T: Sealed + ?Sized> Sealed for &T {
    fn target(&self) -> io::Result<Target> {
        (**self).target()
    }
}

fn resolve_blocking(target: Target) -> io::Result<Vec<SocketAddr>> {
    match target {
        Target::Addresses(addresses) => Ok(addresses),
        Target::Name(host, port) => {
            std::net::ToSocketAddrs::to_socket_addrs(&(host.as_str(), port))
                .map(Iterator::collect)
                .map_err(|error| {
                    io::Error::new(error.kind(), format!("could not resolve {host:?}: {error}"))
                })
        }
    }
}

/// Resolves `host`. A name is looked up on another thread, and never waits behind the jobs
/// of [`spawn_blocking`](crate::task::spawn_blocking). A literal address needs no thread.
///
/// # Errors
///
/// If the text has no port, or the name does not resolve.
///
/// # Panics
///
/// If there is no current loop.
///
/// # Cancel safety
///
/// A lookup that has not begun never does. One that has goes on, and its result is dropped.
///
/// ```
/// # let el = aeloop::EventLoop::new()?;
/// let mut addresses = el.block_on(aeloop::net::lookup_host("localhost:6379"))?;
/// assert!(addresses.all(|address| address.ip().is_loopback()));
/// # std::io::Result::Ok(())
/// ```
pub async fn lookup_host(host: impl ToSocketAddrs) -> io::Result<impl Iterator<Item = SocketAddr>> {
    Ok(resolve(host.target()).await?.into_iter())
}

pub(super) async fn resolve(target: io::Result<Target>) -> io::Result<Vec<SocketAddr>> {
    spend_budget().await;
    match target? {
        Target::Addresses(addresses) => Ok(addresses),
        name => run_lookup(|| resolve_blocking(name)).await?,
    }
}

pub(super) fn no_address() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "there is no address to use")
}

/// Tries each address in turn. Binding happens at start-up, so a name is resolved on this thread.
pub(super) fn bind_first<T>(
    address: &impl ToSocketAddrs,
    bind: impl Fn(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut bound = Err(no_address());
    for address in resolve_blocking(address.target()?)? {
        bound = bound.or_else(|_| bind(address));
    }
    bound
}
