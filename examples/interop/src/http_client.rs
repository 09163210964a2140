//! hyper's client.

use aeloop::compat::hyper::{Executor, Io, Timer};
use futures::{AsyncRead, AsyncWrite};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper::client::conn::{http1, http2};
use hyper::header::HOST;
use hyper::{Request, Response};

use crate::Result;

/// One connection. A task drives it until the client is dropped.
#[derive(Debug)]
pub enum Client {
    Http1(http1::SendRequest<Empty<Bytes>>),
    Http2(http2::SendRequest<Empty<Bytes>>),
}

impl Client {
    /// Speaks HTTP/1.1 over `stream`.
    pub async fn http1(stream: impl AsyncRead + AsyncWrite + Unpin + 'static) -> Result<Self> {
        let (sender, connection) = http1::handshake(Io::new(stream)).await?;
        aeloop::spawn(connection);
        Ok(Self::Http1(sender))
    }

    /// Speaks HTTP/2 over `stream`.
    pub async fn http2(stream: impl AsyncRead + AsyncWrite + Unpin + 'static) -> Result<Self> {
        let mut builder = http2::Builder::new(Executor::new());
        let (sender, connection) = builder.timer(Timer::new()).handshake(Io::new(stream)).await?;
        aeloop::spawn(connection);
        Ok(Self::Http2(sender))
    }

    /// Gets `path` from `host`, and reads the whole response.
    pub async fn get(&mut self, host: &str, path: &str) -> Result<Response<Bytes>> {
        let response = match self {
            Self::Http1(sender) => {
                let request = Request::get(path).header(HOST, host);
                sender.ready().await?;
                sender.send_request(request.body(Empty::new())?).await?
            }
            Self::Http2(sender) => {
                let request = Request::get(format!("http://{host}{path}"));
                sender.send_request(request.body(Empty::new())?).await?
            }
        };
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}
