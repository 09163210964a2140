//! Chooses the server for a workload and a runtime.
//!
//! - `aeloop` runs the plain code with deferred flushes, and `aeloop-default` without them.
//! - `tokio` runs the plain code, and `tokio-tuned` flushes once for each batch of input, as does
//!   `aeloop-tuned`.

mod computing;
mod cores;
#[path = "../../handler.rs"]
mod handler;
mod http;
#[path = "../../listener.rs"]
mod listener;
mod messages;
#[path = "../../mode.rs"]
mod mode;

use std::net::TcpListener;
use std::sync::Arc;

use aeloop::EventLoop;
use aeloop::compat::hyper::Io;
use hyper_util::rt::TokioIo;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_util::compat::TokioAsyncReadCompatExt;

#[derive(Clone, Copy, PartialEq)]
enum Flush {
    EachReply,
    EachBatch,
}

fn on_aeloop<F: Future + 'static>(
    el: &EventLoop,
    listener: TcpListener,
    serve: impl Fn(aeloop::net::TcpStream) -> F,
) {
    el.block_on(async {
        let listener = aeloop::net::TcpListener::from_std(listener).unwrap();
        loop {
            aeloop::spawn(serve(listener.accept().await.unwrap().0));
        }
    })
}

fn on_tokio<F: Future + 'static>(
    listener: TcpListener,
    serve: impl Fn(tokio::net::TcpStream) -> F,
) {
    tokio::runtime::LocalRuntime::new().unwrap().block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        loop {
            tokio::task::spawn_local(serve(listener.accept().await.unwrap().0));
        }
    })
}

/// Returns the certificate too, which the load is told to trust.
fn self_signed() -> (TlsAcceptor, Vec<u8>) {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let chain = vec![identity.cert.der().clone()];
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is quick to build")]
    let provider = Arc::new(ring::default_provider());
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key);
    (Arc::new(config.unwrap()).into(), identity.cert.der().to_vec())
}

pub fn serve() {
    let [_, _, workload, runtime] = &Vec::from_iter(std::env::args())[..] else {
        panic!("this is a part of `cargo bench -p aeloop-benches --bench versus`");
    };
    let runtime = mode::choose(runtime);
    let (library, router) = (workload.split('-').next().unwrap(), http::router());
    if (library, runtime) == ("cores", "aeloop") {
        return cores::on_loops(&router);
    }
    let (listener, (tls, certificate)) = (listener::on_loopback(), self_signed());
    let certificate: Vec<_> = certificate.iter().map(u8::to_string).collect();
    println!("{} {}", listener.local_addr().unwrap(), certificate.join(" "));

    let flush = if runtime.ends_with("-tuned") { Flush::EachBatch } else { Flush::EachReply };
    if runtime.starts_with("aeloop") {
        let el = &mode::builder().defer_flush(runtime != "aeloop-default").build().unwrap();
        match library {
            "codec" => on_aeloop(el, listener, |io| messages::lines(io, flush)),
            "tls" => on_aeloop(el, listener, |io| messages::tls_lines(tls.accept(io), flush)),
            "websocket" => on_aeloop(el, listener, |io| messages::websocket(io, flush)),
            "http" => on_aeloop(el, listener, |io| http::on_hyper(Io::new(io), &router, flush)),
            "bridge" => http::on_bridge(el, listener, router),
            "latency" => computing::on_bridge(el, listener),
            _ => panic!("unknown workload {workload}"),
        }
    } else {
        match library {
            "codec" => on_tokio(listener, |io| messages::lines(io, flush)),
            "tls" => on_tokio(listener, |io| messages::tls_lines(tls.accept(io), flush)),
            "websocket" => on_tokio(listener, |io| messages::websocket(io.compat(), flush)),
            "bridge" if flush == Flush::EachReply => http::on_tokio(listener, router),
            "cores" => cores::on_tokio(listener, router),
            // `axum::serve` has no setting for flushes, so an expert drives hyper directly.
            "http" | "bridge" => {
                on_tokio(listener, |io| http::on_hyper(TokioIo::new(io), &router, flush));
            }
            _ => panic!("unknown workload {workload}"),
        }
    }
}
