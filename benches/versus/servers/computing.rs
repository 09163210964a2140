//! The servers of the latency rows. Each writes a reply as soon as it has computed it.

use std::net::TcpListener;

use crate::handler::{REQUEST, compute};
use crate::runtimes::{Runtime, Stream, on_runtime};
use crate::{listener, mode};

pub fn serve(runtime: &str) {
    let listener = listener::on_loopback();
    println!("{}", listener.local_addr().unwrap());
    if runtime == "aeloop-callbacks" {
        with_callbacks(listener);
    } else {
        on_runtime!(runtime, with_tasks(listener));
    }
}

fn with_tasks<R: Runtime>(listener: TcpListener) {
    R::run(async move {
        let listener = R::listen(listener);
        loop {
            R::detach(answer(R::accept(&listener).await));
        }
    });
}

async fn answer(mut stream: impl Stream) {
    let mut buffer = vec![0; super::READ_BUFFER];
    while let (Ok(REQUEST), request) = stream.read(buffer).await {
        compute(&request);
        buffer = stream.send_front(request, REQUEST).await;
    }
}

fn with_callbacks(listener: TcpListener) {
    let el = mode::builder().build().unwrap();
    let on_accept = |_: &_, stream: aeloop::net::TcpStream, _| {
        stream.on_data(|_, conn, request| {
            compute(request);
            conn.write_all(request)?;
            Ok(request.len())
        });
    };
    aeloop::net::TcpListener::from_std(listener).unwrap().on_accept(on_accept).unwrap();
    el.run().unwrap();
}
