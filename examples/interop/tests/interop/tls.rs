//! `futures-rustls`.

use std::io::{self, ErrorKind};

use aeloop::compat::hyper::Io;
use aeloop_interop::http_client::Client;
use aeloop_interop::{payload, spawn_each, tls};
use futures::AsyncWriteExt;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::{Response, service::service_fn};

use crate::common::MIB;
use crate::{listen, run};

#[test]
fn a_large_body_is_echoed_and_both_ends_close_cleanly() {
    run(async |el| {
        let ((acceptor, connector), (listener, address)) = (tls::self_signed()?, listen()?);
        let server = el.spawn(async move { tls::echo(acceptor, listener.accept().await?.0).await });
        let body = payload(3, 8 * MIB);
        assert!(tls::exchange(tls::connect(&connector, address).await?, &body).await? == body);
        server.await?
    });
}

#[test]
fn a_close_without_close_notify_is_an_error() {
    run(async |el| {
        let ((acceptor, connector), (listener, address)) = (tls::self_signed()?, listen()?);
        let server = el.spawn(async move { tls::echo(acceptor, listener.accept().await?.0).await });
        let (mut socket, _) = tls::connect(&connector, address).await?.into_inner();
        socket.close().await?;
        let error = server.await?.unwrap_err().downcast::<io::Error>()?;
        assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
        Ok(())
    });
}

#[test]
fn hyper_runs_over_tls() {
    run(async |_| {
        let ((acceptor, connector), (listener, address)) = (tls::self_signed()?, listen()?);
        spawn_each(listener, move |stream| {
            let handshake = acceptor.accept(stream);
            let service = service_fn(async |_| {
                hyper::Result::Ok(Response::new(Full::<Bytes>::from(payload(4, 4 * MIB))))
            });
            async move {
                let io = Io::new(handshake.await?);
                Ok(http1::Builder::new().serve_connection(io, service).await?)
            }
        })?;
        let mut client = Client::http1(tls::connect(&connector, address).await?).await?;
        assert!(client.get("localhost", "/").await?.into_body() == payload(4, 4 * MIB));
        Ok(())
    });
}
